"""The photographs that are open in some tab, each with its encoder's work done."""

import hashlib
import io
import re
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from lit_aug.core.errors import DataError, InputError
from lit_aug.datasets import Hint
from lit_aug.datasets.images.decode import format_and_size, read_with_size, to_tensor
from lit_aug.datasets.images.depth import ValueRange
from lit_aug.tasks import Colorizer
from lit_aug.tasks.painting import Painting

MAX_PIXELS = 110_000_000  # a phone's 108 million fit
_KEPT = 4  # uploads; a tab sends its photograph again if it was dropped
_PLAINER = {  # than what the decoder tells a programmer
    "an image that Pillow opens": "a photograph",
    ", or (register a Pillow plugin|read them in a dataset).*": "",
    "say which values are black and white.*": "save it with 8 bits a channel",
}


class Photo:
    """One photograph. It has no name and no hints, so tabs can share it.

    Args:
        key: A hash of its pixels, by which a browser knows it again.
        painting: The photograph under the colorizer.
    """

    def __init__(self, key: str, painting: Painting) -> None:
        self.key, self._painting = key, painting
        self._height, self._width = painting.photo.shape[1:]

    def description(self) -> dict[str, Any]:
        """What the page needs to know. Lengths are in the upright photograph's pixels."""
        return {
            "key": self.key,
            "width": self._width,
            "height": self._height,
            "hintSize": self._painting.hint_size,
            "objectSize": self._painting.object_size,
        }

    def pixels(self) -> bytes:
        """A PNG that opens as this photograph, without the metadata of its file."""
        return _encoded(self._painting.photo, "PNG", compress_level=1)

    def preview(self, hints: Sequence[Hint], box: tuple[int, int, int, int], size: tuple[int, int]) -> bytes:
        """A JPEG of a part of the coloured photograph. The arguments are those of `Painting.view`."""
        (left, top, right, bottom), (width, height) = box, size
        if not (0 <= left < left + width <= right <= self._width and 0 <= top < top + height <= bottom <= self._height):
            raise InputError(f"box must be inside the photograph and no smaller than size, got {box} and {size}")
        return _encoded(self._painting.view(hints, box, size), "JPEG", quality=95, subsampling=0)

    def picture(self, hints: Sequence[Hint]) -> bytes:
        """The full-size PNG that `lit-aug colorize` writes for `hints`."""
        return _encoded(self._painting.colored(hints), "PNG", compress_level=3)


class Photos:
    """Opens photographs, and keeps those that were used last.

    Args:
        model: The colorizer, in evaluation mode.
        first: A file for the page to start with.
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
        self.first: Photo | None = None
        self.first_name = ""
        if first is not None:
            self.first, self.first_name = self._read(first, first.name), first.name

    def add(self, contents: bytes, name: str) -> Photo:
        """Open an uploaded file. A `DataError` says why it cannot be used.

        Args:
            contents: The file's bytes.
            name: For messages. It is never used as a path.
        """
        try:
            photo = self._read(contents, name)
        except DataError as error:
            message = str(error)
            for pattern, words in _PLAINER.items():
                message = re.sub(pattern, words, message)
            # The decoder knows no name for bytes.
            raise DataError(message.replace(f"an image of {len(contents):,} bytes", name)) from error
        with self._lock:
            self._uploads[photo.key] = photo
            if len(self._uploads) > _KEPT:
                self._uploads.popitem(last=False)
        return photo

    def get(self, key: str) -> Photo | None:
        """The photograph with this `key`, or None if it is not open."""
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
        pixels = to_tensor(picture)
        key = f"{hashlib.sha256(pixels.numpy().data).hexdigest()}-{picture.width}"
        return self.get(key) or Photo(key, self._model.painting(pixels, image_size=self._image_size))


def _encoded(pixels: Tensor, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy()).save(file, kind, **options)
    return file.getvalue()
