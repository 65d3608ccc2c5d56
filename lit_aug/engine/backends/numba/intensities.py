"""The kernel for gamma and the intensities of scans, in place. `functional._intensity` is the reference."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import Vector, exp, larger, log, smaller, total, unit
from lit_aug.engine.backends.numba.lanes import LANES, absolute, counting, floats, lane, where
from lit_aug.engine.backends.numba.loads import load, store
from lit_aug.engine.backends.numba.records import Place, sample_of
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional._intensity import DIGIT_BITS
from lit_aug.functional._pixelwise import ROUNDING

OPS = (
    *(ops.gamma, ops.gamma_between_extremes, ops.scale_about_mean),
    *(ops.standardize, ops.standardize_nonzero, ops.percentiles, ops.channel_percentiles),
    *(ops.scale_within_extremes, ops.gamma_keeping_statistics),
)
_CODES = tuple(op.code for op in OPS)
_GAMMA, _BETWEEN_EXTREMES, _ABOUT_MEAN, _STANDARDIZE, _STANDARDIZE_NONZERO, _PERCENTILES = _CODES[:6]
_WITHIN_EXTREMES, _KEEPING_STATISTICS = _CODES[-2:]
_BLOCK = 1024  # values that are added up in single precision
_HALF_BITS = 16


@kernel
def change_intensities(table: NDArray, at: int, dims: int, out: NDArray, place: Place, first: int, last: int) -> None:
    for b in range(first, last):
        code, terms, image = int(table[b, at]), table[b, at + SLOT_HEADER :], sample_of(out, table, place, b)[0]
        if code not in _CODES:
            continue
        is_pooled = code in (_GAMMA, _BETWEEN_EXTREMES, _PERCENTILES)
        for values in image.reshape(1 if is_pooled else len(image), -1):
            if code == _GAMMA:
                _raise(values, 0.0, 1.0, terms[0])
            elif code == _BETWEEN_EXTREMES:
                low, high = _moments(values, 0.0, False)[3:]
                _raise(values, low, high - low, terms[0])
            elif code == _ABOUT_MEAN:
                mean = _moments(values, 0.0, False)[1] / len(values)
                _shift_and_scale(values, mean, terms[0], mean, False)
            elif code == _WITHIN_EXTREMES:
                _scale_within_extremes(values, terms[0])
            elif code == _KEEPING_STATISTICS:
                _raise_keeping_statistics(values, terms[0])
            elif code in (_STANDARDIZE, _STANDARDIZE_NONZERO):
                _standardize(values, code == _STANDARDIZE_NONZERO)
            else:
                _between_quantiles(values, terms)


@routine
def _moments(values: NDArray, pivot: float, nonzero: bool) -> tuple[float, float, float, float, float]:
    """How many values count, the sums of their distances from `pivot` and of those squared, and their extremes."""
    count = distances = squares = 0.0
    lows, highs = floats(math.inf), floats(-math.inf)
    for start in range(0, len(values), _BLOCK):
        end, counts, sums, square_sums = min(start + _BLOCK, len(values)), floats(0), floats(0), floats(0)
        for x in range(start, end, LANES):
            value, counted = load(values, x), counting() < end - x
            if nonzero:
                counted &= (value < 0) | (value > 0)
            distance = where(counted, value - pivot, 0)
            counts, sums, square_sums = (
                counts + where(counted, 1, 0),
                sums + distance,
                square_sums + distance * distance,
            )
            lows, highs = smaller(where(counted, value, lows), lows), larger(where(counted, value, highs), highs)
        count, distances, squares = count + total(counts), distances + total(sums), squares + total(square_sums)
    low, high = math.inf, -math.inf
    for position in range(LANES):
        low, high = min(low, lane(lows, position)), max(high, lane(highs, position))
    return count, distances, squares, low, high


@routine
def _standardize(values: NDArray, nonzero: bool) -> None:
    count, distances, _, low, high = _moments(values, 0.0, nonzero)
    if not count:
        return
    pivot = np.float64(np.float32(distances / count))
    _, distances, squares, _, _ = _moments(values, pivot, nonzero)
    rest, mean = distances / count, pivot + distances / count
    variance = squares / count - rest * rest
    varies = max(high - mean, mean - low) > ROUNDING * max(abs(low), abs(high)) and variance > 0
    scale = 1 / math.sqrt(variance) if varies else 0.0
    _shift_and_scale(values, pivot, scale, -rest * scale, nonzero)


@routine
def _shift_and_scale(values: NDArray, pivot: float, scale: float, shift: float, nonzero: bool) -> None:
    for x in range(0, len(values), LANES):
        value = load(values, x)
        result = (value - pivot) * scale + shift
        store(values, x, where(value == 0, 0, result) if nonzero else result)


@inlined
def _power(base: Vector, exponent: float) -> Vector:
    """Clamped to 0..1, and 0 for a base that is not above 0."""
    return unit(where(base > 0, exp(log(base) * exponent), base * 0))


@routine
def _raise(values: NDArray, low: float, span: float, exponent: float) -> None:
    divisor = span if span > 0 else 1.0
    for x in range(0, len(values), LANES):
        store(values, x, _power((load(values, x) - low) / divisor, exponent) * span + low)


@routine
def _scale_within_extremes(values: NDArray, factor: float) -> None:
    count, distances, _, low, high = _moments(values, 0.0, False)
    mean = distances / count
    for x in range(0, len(values), LANES):
        store(values, x, smaller(high, larger(low, (load(values, x) - mean) * factor + mean)))


@routine
def _raise_keeping_statistics(values: NDArray, exponent: float) -> None:
    count, distances, _, low, high = _moments(values, 0.0, False)
    if not high - low > ROUNDING * max(abs(low), abs(high)):
        return
    # Variances are summed about points near the means, so that single precision will do.
    pivot, per_span = np.float64(np.float32(distances / count)), 1 / (high - low)
    new_pivot = np.float64(np.float32(min(max((pivot - low) * per_span, 0.0), 1.0) ** exponent))
    distances = squares = new_distances = new_squares = 0.0
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        _, first, second, _, _ = _moments(block, pivot, False)
        for x in range(0, len(block), LANES):
            store(block, x, _power((load(block, x) - low) * per_span, exponent))
        _, new_first, new_second, _, _ = _moments(block, new_pivot, False)
        distances, squares = distances + first, squares + second
        new_distances, new_squares = new_distances + new_first, new_squares + new_second
    gain = math.sqrt((squares - distances**2 / count) / (new_squares - new_distances**2 / count))
    _shift_and_scale(values, new_pivot + new_distances / count, gain, pivot + distances / count, False)


@allocating
def _between_quantiles(values: NDArray, terms: NDArray) -> None:
    words, last = values.view(np.uint32), len(values) - 1
    counts = np.zeros(2**_HALF_BITS, np.int64)
    for word in words:
        counts[_sort_key(word) >> _HALF_BITS] += 1
    ends, found = counts.cumsum(), np.empty(2)
    for n in range(2):
        place = last * int(terms[2 * n]) + ((last * int(terms[2 * n + 1]) + 2 ** (DIGIT_BITS - 1)) >> DIGIT_BITS)
        rank, share = place >> DIGIT_BITS, place % 2**DIGIT_BITS / 2**DIGIT_BITS
        below, above = _neighbours(words, ends, rank, counts)
        found[n] = below + (above - below) * share if share else below
    low, high = found[0], found[1]
    noise = ROUNDING * max(abs(low), abs(high))
    for x in range(0, len(values), LANES):
        above = load(values, x) - low
        scaled = above / (high - low) if high - low > noise else where(absolute(above) <= noise, 0, above)
        store(values, x, unit(scaled) if terms[4] else scaled)


@inlined
def _sort_key(word: int) -> Any:
    """A whole number that sorts as the float with these bits does."""
    return np.int64(word) ^ (0xFFFFFFFF if word >> 31 else 0x80000000)


@allocating
def _neighbours(words: NDArray, ends: NDArray, rank: int, counts: NDArray) -> tuple[float, float]:
    """The values of `rank` and of the next. `ends` has how many keys come up to each value of their upper half."""
    upper, following = _first_above(ends, rank), 2**32 - 1
    counts[:] = 0
    for word in words:
        key = _sort_key(word)
        if key >> _HALF_BITS == upper:
            counts[key % 2**_HALF_BITS] += 1
        following = min(following, key if key >> _HALF_BITS > upper else following)
    own, keys = counts.cumsum() + (ends[upper - 1] if upper else 0), np.empty(2, np.uint32)
    for n in range(2):
        key = upper << _HALF_BITS | _first_above(own, rank + n) if rank + n < ends[upper] else following
        keys[n] = key ^ (0x80000000 if key >> 31 else 0xFFFFFFFF)
    return np.float64(keys.view(np.float32)[0]), np.float64(keys.view(np.float32)[1])


@routine
def _first_above(ascending: NDArray, limit: int) -> int:
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if ascending[middle] > limit else (middle + 1, high)
    return low
