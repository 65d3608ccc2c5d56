"""The photographs that are open in some tab, each with its encoder's work done."""

import io
import secrets
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from lit_aug.core.errors import DataError
from lit_aug.datasets.images.decode import format_and_size, read_with_size, to_tensor
from lit_aug.datasets.images.depth import ValueRange
from lit_aug.tasks import Colorizer
from lit_aug.tasks.painting import Painting

MAX_BYTES = 200_000_000  # of an upload
MAX_PIXELS = 110_000_000  # a phone's 108 million fit
PREVIEW_SIDE = 1024  # the longer one
_KEPT = 4  # uploads; a tab sends its photograph again if it was dropped

Point = tuple[int, int, str]  # x, y and colour


class Photo:
    """One photograph. It holds no hints, so tabs can share it.

    Args:
        name: Of its file.
        painting: The photograph under the colorizer.
        small: A uint8 copy `(3, h, w)` for the preview.
    """

    def __init__(self, name: str, painting: Painting, small: Tensor) -> None:
        self.name, self.key = name, secrets.token_urlsafe()
        self._painting, self._small = painting, small

    def description(self) -> dict[str, Any]:
        """What the page needs to know. Lengths are in the upright photograph's pixels."""
        (height, width), hint_size = self._painting.photo.shape[1:], self._painting.hint_size
        return {"key": self.key, "name": self.name, "width": width, "height": height, "hintSize": hint_size}

    def preview(self, hints: Sequence[Point]) -> bytes:
        """A small JPEG of the photograph coloured with `hints`."""
        return _encoded(self._painting.colored(hints, self._small), "JPEG", quality=92, subsampling=0)

    def picture(self, hints: Sequence[Point]) -> bytes:
        """The full-size PNG that `lit-aug colorize` writes for `hints`."""
        return _encoded(self._painting.colored(hints), "PNG", compress_level=3)


class Photos:
    """Opens photographs, and keeps those that were used last.

    Args:
        model: The colorizer, in evaluation mode.
        first: A file that every new tab starts with.
        image_size: The side at which the network works; by default that of training.
        apply_profile: Convert files from their colour profile to sRGB.
        value_range: The values of black and white in deep files.
    """

    def __init__(
        self,
        model: Colorizer,
        first: Path | None = None,
        *,
        image_size: int | None = None,
        apply_profile: bool = False,
        value_range: ValueRange = None,
    ) -> None:
        self._model, self._image_size, self._apply_profile = model, image_size, apply_profile
        self._value_range = value_range
        self._uploads: OrderedDict[str, Photo] = OrderedDict()
        self._lock = threading.Lock()
        self.first = None if first is None else self._read(first, first.name)

    def add(self, contents: bytes, name: str) -> Photo:
        """Open an uploaded file. A `DataError` says why it cannot be used.

        Args:
            contents: The file's bytes.
            name: For messages and downloads. It is never used as a path.
        """
        try:
            photo = self._read(contents, name)
        except DataError as error:  # the decoder knows no name for bytes
            raise DataError(str(error).replace(f"an image of {len(contents):,} bytes", name)) from error
        with self._lock:
            self._uploads[photo.key] = photo
            if len(self._uploads) > _KEPT:
                self._uploads.popitem(last=False)
        return photo

    def get(self, key: str) -> Photo | None:
        """The photograph with this `key`, or None if it was dropped."""
        if self.first is not None and key == self.first.key:
            return self.first
        with self._lock:
            if key in self._uploads:
                self._uploads.move_to_end(key)
            return self._uploads.get(key)

    def _read(self, source: Path | bytes, name: str) -> Photo:
        _, (width, height) = format_and_size(source)
        if width * height > MAX_PIXELS:
            raise DataError(f"{name} is too large: it has {width * height:,} pixels, and the limit is {MAX_PIXELS:,}")
        picture, _ = read_with_size(source, None, apply_profile=self._apply_profile, value_range=self._value_range)
        painting = self._model.painting(to_tensor(picture), image_size=self._image_size)
        picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
        return Photo(name, painting, to_tensor(picture))


def _encoded(pixels: Tensor, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file, kind, **options)
    return file.getvalue()
