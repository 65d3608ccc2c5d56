"""A dataset of image files."""

import copy
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.datasets.cache.memory import MemoryCache, key_of
from lit_aug.datasets.cache.records import cached_photo
from lit_aug.datasets.images.decode import checked_load_size, read_image, read_picture
from lit_aug.datasets.images.depth import ValueRange, checked_value_range
from lit_aug.datasets.images.jpeg import open_photo
from lit_aug.datasets.images.unread import Encoded, Unread
from lit_aug.datasets.parallel import in_threads


class Photos(Dataset):
    """A dataset of image files, which are decoded as `read_image` does.

    A sample is a `(3, H, W)` uint8 tensor, or `(image, label)` when there are labels.

    Args:
        paths: The files, relative to `root`.
        labels: A class number for each file, or for several labels a row of 0 and 1, which comes as float32.
        root: The folder that `paths` start from; by default the current one.
        load_size: Larger images are shrunk, uncropped, to this short side in pixels.
        apply_profile: Convert from each file's embedded colour profile to sRGB.
        value_range: The values of black and white in every file of deep, signed or float samples.

    Examples:
        >>> from PIL import Image
        >>> from lit_aug.datasets import Photos
        >>> Image.new("RGB", (400, 300)).save("cat.jpg")
        >>> image, label = Photos(["cat.jpg"], [7], load_size=60)[0]
        >>> image.shape, label
        (torch.Size([3, 60, 80]), 7)
    """

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        labels: Sequence[int] | None = None,
        *,
        root: str | os.PathLike[str] = "",
        load_size: int | None = None,
        apply_profile: bool = False,
        value_range: ValueRange = None,
    ) -> None:
        if isinstance(paths, str | os.PathLike):
            raise InputTypeError(f"paths must be a list of files, got the one path {os.fspath(paths)!r}")
        self._keep_names(paths)
        self.labels = None if labels is None else _class_numbers(labels, len(self))
        self.root = Path(root)
        self.load_size = checked_load_size(load_size)
        self.apply_profile = bool(apply_profile)
        self.value_range = checked_value_range(value_range)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Any:
        image = self.image(index)
        if self.labels is None:
            return image
        return image, int(self.labels[index]) if self.labels.ndim == 1 else torch.tensor(self.labels[index])

    def image(self, index: int) -> Tensor:
        """The `(3, H, W)` uint8 image of sample `index`, without its label."""
        return read_image(self.path(index), load_size=self.load_size, **self._colours)

    def fingerprint(self) -> str:
        """A hash of the names, their order and the labels, but not of `root`. No file is read."""
        labels = b"" if self.labels is None else self.labels.astype("<i8").tobytes()
        return hashlib.blake2b(self._names + self._ends.astype("<i8").tobytes() + labels, digest_size=16).hexdigest()

    def name(self, index: int) -> str:
        """The file of sample `index`, as it was given in `paths`."""
        index = range(len(self))[index]
        return os.fsdecode(self._names[self._ends[index] : self._ends[index + 1]])

    def path(self, index: int) -> Path:
        """The file of sample `index`, with `root` in front."""
        return self.root / self.name(index)

    @property
    def _colours(self) -> dict[str, Any]:
        """The options that decide a pixel's value."""
        return {"apply_profile": self.apply_profile, "value_range": self.value_range}

    def _open(self, indices: list[int], cache: MemoryCache | None = None) -> tuple[Any, Tensor | None]:
        """What `gather` gives for these samples."""
        images = Unread(self._pictures(indices, cache), torch.uint8)
        sizes = torch.from_numpy(images.sizes[:, ::-1].copy()) if (images.sizes != images.sizes[0]).any() else None
        return images if self.labels is None else [images, torch.from_numpy(self.labels[indices])], sizes

    def _pictures(self, indices: list[int], cache: MemoryCache | None) -> list[NDArray | Encoded]:
        root, rows = os.fsencode(self.root), np.asarray(indices)
        names = zip(self._ends[rows].tolist(), self._ends[rows + 1].tolist(), strict=True)
        paths = [os.path.join(root, self._names[start:end]) for start, end in names]  # noqa: PTH118

        def opened(path: bytes) -> NDArray | Encoded:
            return open_photo(Path(os.fsdecode(path)), self.load_size, **self._colours)

        if cache is None:
            return list(map(opened, paths))
        settings = key_of(self.load_size, self._colours)
        return [cached_photo(cache, path, settings, opened) for path in paths]

    def _damaged(self, indices: Sequence[int]) -> dict[int, str]:
        """What is wrong with those of these files that cannot be read. Each is decoded, as small as it can be."""
        problems = in_threads(self._problem, indices, "Checking")
        return {index: problem for index, problem in zip(indices, problems, strict=True) if problem}

    def _subset(self, indices: list[int]) -> Self:
        other = copy.copy(self)
        other._keep_names([self.name(index) for index in indices])
        other.labels = None if self.labels is None else self.labels[indices]
        return other

    def _keep_names(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        # Flat arrays: a forked worker that touches a list of strings ends up with its own copy of them.
        encoded = [os.fsencode(path) for path in paths]
        self._names = b"".join(encoded)
        self._ends = np.cumsum([0, *map(len, encoded)])

    def _problem(self, index: int) -> str | None:
        try:
            read_picture(self.path(index), 1, **self._colours)
        except DataError as error:
            return str(error)
        return None


def _class_numbers(labels: Sequence[int], count: int) -> NDArray:
    array = np.asarray(labels)
    if array.ndim == 2 and len(array) == count and np.isin(array, (0, 1)).all():
        return array.astype(np.float32)
    if array.shape != (count,):
        raise InputError(f"labels must have one entry for each of the {count} paths, got shape {array.shape}")
    if count and array.dtype.kind not in "iub":
        raise InputTypeError(f"labels must be whole numbers, got {array.dtype} such as {array.tolist()[0]!r}")
    return array.astype(np.int64)
