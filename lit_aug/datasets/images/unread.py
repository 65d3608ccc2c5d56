"""A batch's pictures before they are copied. Whatever holds them, they tell their sizes and give any window."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from lit_aug.compat.tv_tensors import as_kind
from lit_aug.core.images import bits_of
from lit_aug.core.lazy import compiled
from lit_aug.core.nested import leaves_in, with_leaves
from lit_aug.core.ragged import Picture, Ragged

Batch = TypeVar("Batch")

_ALIGNMENT = 64


class Encoded(NamedTuple):
    """A picture that is decoded only when it is copied."""

    shape: tuple[int, ...]
    decode: Callable[[], NDArray]  # its result may be overwritten by the next picture's


class Unread(Ragged):
    """It stands in a batch for `pictures`, which have their spatial axes last and any strides."""

    def __init__(self, pictures: Sequence[NDArray | Encoded], dtype: torch.dtype, dims: int = 2) -> None:
        sizes = np.array([picture.shape[: -dims - 1 : -1] for picture in pictures], np.int64)
        super().__init__(torch.empty(0, dtype=dtype, device="cpu"), pictures[0].shape[:-dims], sizes)
        self.pictures = pictures

    def first(self, count: int) -> "Unread":
        other = Unread(self.pictures[:count], self.dtype, self.sizes.shape[1])
        other.kind = self.kind
        return other

    def on_host(self, rows: Sequence[int]) -> list[NDArray]:
        return [self.pictures[row] for row in rows]  # type: ignore[misc]  # only photographs are encoded

    def byte_count(self, windows: NDArray | None) -> int:
        return int(self._sizes_in(windows).prod(axis=1).sum()) * math.prod(self.leading) * self.dtype.itemsize

    def read(self, windows: NDArray | None, memory: NDArray) -> Picture:
        """Copy the `(B, 2, n)` windows into `memory`. Whole pictures of one size come as an ordinary tensor."""
        sizes, bits = self._sizes_in(windows), bits_of(self.pixels).dtype
        corners = np.zeros_like(sizes) if windows is None else windows[:, 0]
        values, ends = memory.view(bits), (math.prod(self.leading) * sizes.prod(axis=1)).cumsum().tolist()
        is_rgb = (self.leading, sizes.shape[1], self.dtype) == ((3,), 2, torch.uint8)
        places = zip([0, *ends], ends, corners.tolist(), sizes[:, ::-1].tolist(), strict=False)
        for picture, (start, end, corner, size) in zip(self.pictures, places, strict=True):
            source = picture.decode() if type(picture) is Encoded else picture
            _copy(source, corner, values[start:end].reshape(*self.leading, *size), is_rgb)  # type: ignore[arg-type]
        pixels = torch.from_numpy(values).view(self.dtype)
        if windows is None and (sizes == sizes[0]).all():
            return as_kind(pixels.view(self.shape), self.kind)
        return Ragged(pixels, self.leading, sizes, self.kind, self.sizes)

    def _sizes_in(self, windows: NDArray | None) -> NDArray:
        return self.sizes if windows is None else windows[:, 1] - windows[:, 0]


def read_pictures(
    batch: Batch, windows: NDArray | None = None, whole: Any = None, allocate: Callable[[int], NDArray] | None = None
) -> Batch:
    """`batch` with its `Unread` pictures copied into one block of bytes. Those of the sizes `whole` give `windows`."""
    unread = [each for _, each in leaves_in(batch, Unread)]
    if not unread:
        return batch
    own = [windows if np.array_equal(each.sizes, whole) else None for each in unread]
    counts = list(map(Unread.byte_count, unread, own))
    *starts, total = itertools.accumulate((count + -count % _ALIGNMENT for count in counts), initial=0)
    memory = np.empty(total, np.uint8) if allocate is None else allocate(total)
    places = (memory[start : start + count] for start, count in zip(starts, counts, strict=True))
    pictures = map(Unread.read, unread, own, places)
    return with_leaves(batch, Unread, lambda _: next(pictures))


def _copy(picture: NDArray, corner: list[int], out: NDArray, is_rgb: bool) -> None:
    if is_rgb and picture.strides == (1, 3 * picture.shape[2], 3) and (split_channels := _compiled_copy()):
        split_channels(picture.transpose(1, 2, 0), *corner, out)
        return
    sides = zip(corner[::-1], out.shape[-len(corner) :], strict=True)
    window: Any = (..., *(slice(first, first + side) for first, side in sides))
    out[...] = picture[window]


@functools.cache
def _compiled_copy() -> Callable[..., None] | None:
    """None where numba cannot load. As plain Python it would be far slower than NumPy."""
    if compiled("lit_aug.core.compiler").numba is None:
        return None
    return compiled("lit_aug.datasets.images.planes").split_channels
