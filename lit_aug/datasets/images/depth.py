"""Brings samples of any depth and sign to 8 bits, linearly and on a scale that similar files share."""

import warnings

import numpy as np
from numpy.typing import NDArray

Range = tuple[int, int]  # the values of black and of white

FEW_LEVELS = 16  # what is left of 12-bit data in a 16-bit file

_OVERSHOOT, _MAX_OVERSHOOT = 0.1, 32  # resampling leaves floats outside their range: a share of their span, a value
_ADVICE = "To choose the scale, read the files in a dataset of your own, which may return uint16 or float tensors"


def _unsigned_and_signed(*depths: int) -> list[Range]:
    return [each for bits in depths for each in ((0, 2**bits - 1), (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))]


# These types are too wide to be filled, so the first range that holds the samples is taken.
_FLOAT_RANGES = [(0, 1), (-1, 1), *_unsigned_and_signed(8, 16, 24, 32)]
_WIDE_INTEGER_RANGES = _unsigned_and_signed(16, 24, 32)


def to_eight_bits(samples: NDArray, bits: int | None = None, *, is_alpha: bool = False) -> NDArray:
    """`samples` as uint8. `bits` is their depth in the file, where that is less than their type's."""
    bits = bits or 8 * samples.itemsize
    if samples.dtype == np.uint8 and bits == 8:
        return samples
    is_float = samples.dtype.kind == "f"
    low, high = _extremes(samples)
    if is_float or bits not in range(1, 25):
        black, white = _usual_range(samples.dtype, low, high)
    else:
        black, white = _unsigned_and_signed(bits)[samples.dtype.kind == "i"]
    if (is_float or bits > 8) and not is_alpha and 0 < 255 * (high - low) / (white - black) <= FEW_LEVELS:
        warn_of_few_levels(samples.dtype.name, (black, white))
    if samples.dtype == np.uint16 and bits == 16 and samples.ndim == 3 and samples.shape[2] > 1:
        return (samples >> 8).astype(np.uint8)  # as Pillow reads 16-bit colour, so that all layouts agree
    levels = samples.astype(np.float32 if is_float and samples.itemsize <= 4 else np.float64).clip(black, white)
    levels -= black
    levels *= 255 / (white - black)
    return np.nan_to_num(np.rint(levels, out=levels), copy=False).astype(np.uint8)


def warn_of_few_levels(kind: str, scale: Range) -> None:
    # No file's name is in these warnings, so that Python shows each once.
    warnings.warn(
        f"Some {kind} images use so little of {scale[0]}..{scale[1]} that about {FEW_LEVELS} of 256 levels or fewer "
        f"are left in 8 bits. {_ADVICE}",
        stacklevel=1,
    )


def _extremes(samples: NDArray) -> tuple[float, float]:
    """Of the finite samples."""
    if samples.dtype.kind == "f" and not (is_finite := np.isfinite(samples)).all():
        warnings.warn("Some float images hold NaN, which is read as the lowest level, or infinity", stacklevel=1)
        samples = samples[is_finite]
    return (samples.min().item(), samples.max().item()) if samples.size else (0, 0)


def _usual_range(dtype: np.dtype, low: float, high: float) -> Range:
    ranges = _FLOAT_RANGES if dtype.kind == "f" else _WIDE_INTEGER_RANGES
    margin = min(_OVERSHOOT * (high - low), _MAX_OVERSHOOT) if dtype.kind == "f" else 0
    found = next(((black, white) for black, white in ranges if black - margin <= low and high <= white + margin), None)
    if found is None:
        raise ValueError(f"its {dtype.name} samples run from {low:g} to {high:g}; more than 32 bits are not supported")
    if found != ranges[0]:
        warnings.warn(
            f"Some {dtype.name} images lie outside {ranges[0][0]}..{ranges[0][1]}, and are read with {found[0]} as "
            f"black and {found[1]} as white. That is a guess from each file's values. {_ADVICE}",
            stacklevel=1,
        )
    return found
