"""torchvision's spellings of options, shared by the functions and the transforms."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError

Fill = float | Sequence[float] | None
MaskFill = float | dict[Any, float]
Size = int | Sequence[int]

# Far beyond any use. Larger arguments would only hang the machine or fill its memory.
MAX_STEPS = 100  # of a policy, for one sample
MAX_COUNT = 1000  # of views, holes, strokes, tiles, taps and the like
MAX_CHANNELS = 10_000
MAX_PIXELS = 2**30  # of a sample that a transform enlarges

BYTE_SCALE_MEAN = 16  # a mean above this was measured on 0..255
_PILLOW_CODES: dict[Hashable, str] = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class InterpolationMode(StrEnum):
    """torchvision's names of the interpolations. Every `interpolation` argument also takes them as strings.

    `NEAREST` and `NEAREST_EXACT` both sample at pixel centres, as torchvision's `NEAREST_EXACT` does.

    Examples:
        >>> import lit_aug.transforms as T
        >>> T.Resize(8, T.InterpolationMode.BICUBIC)
        Resize(size=8, interpolation='bicubic')
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


def interpolation_name(interpolation: Any) -> str:
    """Accepts a name, torchvision's `InterpolationMode` or Pillow's code."""
    value = getattr(interpolation, "value", interpolation)
    name: Any = value.lower() if isinstance(value, str) else value
    name = _PILLOW_CODES.get(name, name) if isinstance(name, Hashable) else name
    name = "nearest" if name == "nearest-exact" else name
    return checks.one_of("interpolation", name, _PILLOW_CODES.values())


def padding_mode_name(padding_mode: Any) -> str:
    return checks.one_of("padding_mode", padding_mode, ("constant", "edge", "reflect", "symmetric"))


def padding_widths(padding: Any) -> tuple[int, ...]:
    widths = tuple(checks.count("padding", side, -checks.MAX_SIDE) for side in checks.items(padding))
    if len(widths) not in (1, 2, 3, 4, 6):
        raise InputError(
            "padding must be one number, (horizontal, vertical) or (left, top, right, bottom), or for volumes "
            f"(x, y, z) or (left, top, front, right, bottom, back), got {padding!r}"
        )
    return widths


def padding_sides(padding: Any, dims: int = 2) -> NDArray:
    """`(2, dims)`: the widths before and after, in (x, y, z) order."""
    return _sides(padding_widths(padding), dims)


@functools.lru_cache(64)
def _sides(padding: tuple[int, ...], dims: int) -> NDArray:
    given = np.reshape(padding * dims if len(padding) == 1 else padding, (1 + (len(padding) > 3), -1))
    if given.shape[1] > dims:
        raise InputError(f"padding must have 1, 2 or 4 numbers for pictures, got {padding!r}")
    sides = np.zeros((2, dims), np.int64)
    sides[:, : given.shape[1]] = given
    sides.flags.writeable = False
    return sides


def mask_fills(mask_fill: Any) -> MaskFill:
    """One number, or a plain dict of them by key."""
    if not isinstance(mask_fill, Mapping):
        return checks.number("mask_fill", mask_fill)
    return {key: checks.number(f"mask_fill[{key!r}]", fill) for key, fill in mask_fill.items()}


def fill_values(fill: Any, name: str = "fill") -> tuple[float, ...]:
    return (0,) if fill is None or (type(fill) is int and not fill) else checks.numbers(name, fill)


def per_channel(name: str, values: Sequence[float], channels: int) -> NDArray:
    if len(values) not in (1, channels):
        raise InputError(
            f"{name} must have one value, or one for each of the image's {channels} channels, "
            f"got {len(values)}: {tuple(values)}"
        )
    return np.array(tuple(values) * (channels // len(values)), np.float64)


def scaled_fill(values: Sequence[float], channels: int, scale: float, name: str = "fill") -> NDArray:
    """Per-channel fill on the working scale, from values on the input's."""
    if scale > 1 and not all(value == 0 or 1 <= value <= scale for value in values):
        raise InputError(
            f"{name} must be on the input's scale, 0..{scale:g} ({scale // 2 + 1:g} is grey), got {values}"
        )
    return per_channel(name, values, channels) / scale


def normalization(mean: Any, std: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    means, stds = checks.numbers("mean", mean), checks.numbers("std", std)
    if 0 in stds:
        raise InputError(f"std must not be zero, got {std!r}")
    if len({len(means), len(stds)} - {1}) > 1:
        raise InputError(f"mean and std must have the same length, got {len(means)} and {len(stds)}")
    return means, stds


def check_statistics_scale(means: Sequence[float], scale: float) -> None:
    if scale > 1 and min(means) > BYTE_SCALE_MEAN:
        raise InputError(
            f"mean and std must be on a 0..1 scale for unsigned images, got mean={means}; divide both by {scale:g}"
        )


def resize_target(size: Any, max_size: Any) -> tuple[int | tuple[int, ...] | None, int | None]:
    """Validated `size` (the short side, or height and width) and `max_size`."""
    if max_size is not None:
        max_size = checks.count("max_size", max_size, 1)
    if size is None:
        if max_size is None:
            raise InputError("size and max_size are both None; give at least one")
        return None, max_size
    target = checks.size("size", size)
    if max_size is not None and not isinstance(target, int):
        raise InputError(f"max_size needs size to be one side, got size={size!r}")
    if max_size is not None and isinstance(target, int) and max_size <= target:
        raise InputError(f"max_size must be larger than size {target}, got {max_size}")
    return target, max_size


def resized_sizes(sizes: NDArray, size: int | tuple[int, ...] | None, max_size: int | None) -> NDArray:
    """The `(B, 2)` widths and heights that `resize` gives, rounded as torchvision rounds them."""
    if isinstance(size, tuple):
        if len(size) != sizes.shape[1]:
            raise InputError(f"size must be one side, or one for each of the image's {sizes.shape[1]} axes, got {size}")
        return np.full_like(sizes, size[::-1])
    if size is not None:
        sizes = size * sizes // sizes.min(1, keepdims=True)
    if max_size is not None:
        longest = sizes.max(1, keepdims=True)
        sizes = np.where((longest > max_size) | (size is None), max_size * sizes // longest, sizes)
    return sizes.clip(1)


def centred_corner(sizes: NDArray, crop: Any) -> NDArray:
    """The (x, y) corner of a centred crop, negative where the crop is the larger, as in torchvision."""
    spare = sizes - crop
    return np.where(spare >= 0, np.round(spare / 2).astype(np.int64), -(-spare // 2))


def expanded_canvas(matrix: NDArray, sizes: NDArray) -> tuple[NDArray, NDArray]:
    """For a rotation with `expand`: the matrix and sizes that keep the whole image in view."""
    half = (np.abs(matrix[:, :-1, :-1]) * sizes[:, None]).sum(2) / 2
    expanded = np.ceil(np.round(sizes / 2 + half, 6)) - np.floor(np.round(sizes / 2 - half, 6))
    # Pillow's rounding adds a half-empty pixel on each side of a quarter turn; a whole size needs none.
    expanded = np.where(np.round(2 * half, 6) % 1 == 0, np.round(2 * half), expanded)
    matrix = matrix.copy()
    matrix[:, :-1, -1] = expanded / 2 - (matrix[:, :-1, :-1] * sizes[:, None] / 2).sum(2)
    return matrix, expanded.astype(np.int64)
