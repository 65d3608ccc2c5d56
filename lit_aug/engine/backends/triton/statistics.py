"""The kernel that measures what a slot's op needs to know of each sample.

A plane is cut into parts by its own size alone. In each round, a program first sums up one part, and then the plane's
first program adds the parts in order. That needs no atomics, so the same seed gives the same bits. Where every plane is
one part, a single launch takes all steps.
"""

from __future__ import annotations

import triton
import triton.language as tl

from lit_aug.engine.backends.triton.formulas import grey_weight, level_of
from lit_aug.engine.backends.triton.records import (
    SLOT_HEADER,
    find_sample,
    from_level,
    kernel,
    number,
    offset_of,
    op_at,
    read_layout,
    tile_count,
    tile_of,
    working,
)
from lit_aug.engine.backends.triton.values import (
    EQUALIZE,
    HIGH,
    KEEPS_STATISTICS,
    LOW,
    MEAN,
    NONZERO,
    PERCENTILES,
    POOLED_PERCENTILES,
    ROUNDED_CONTRAST,
    SCALE,
    SHIFT,
    STANDARDIZE,
    STATISTICS,
    USES_EXTREMES,
    curved,
)
from lit_aug.functional import _intensity, _pixelwise

MOST_PARTS = tl.constexpr(128)
_ROUNDING, _DIGIT = tl.constexpr(_pixelwise.ROUNDING), tl.constexpr(2**_intensity.DIGIT_BITS)
_RANKS = tl.constexpr(4)  # the values on both sides of two percentiles
_KEYS = tl.constexpr(8)  # where their keys lie among a plane's statistics


@kernel
def measure(
    table: tl.tensor,
    row_length: tl.tensor,
    source: tl.tensor,
    batch_stride: tl.tensor,
    channel_stride: tl.tensor,
    x_stride: tl.tensor,
    y_stride: tl.tensor,
    z_stride: tl.tensor,
    source_at: tl.tensor,
    channels: tl.tensor,
    at: tl.tensor,
    statistics: tl.tensor,
    partials: tl.tensor,
    most_parts: tl.tensor,
    first_step: tl.tensor,
    end_step: tl.tensor,
    OPS: tl.constexpr,
    PART_TILES: tl.constexpr,
    PARTIAL: tl.constexpr,
    DIMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The grid is planes by parts. `partials` has `PARTIAL` whole numbers for each of a plane's `most_parts`."""
    plane, part = tl.program_id(0), tl.program_id(1)
    sample, channel = plane // channels, plane % channels
    row, out = table + sample.to(tl.int64) * row_length, statistics + plane.to(tl.int64) * STATISTICS
    bit, own = op_at(row + at), partials + plane.to(tl.int64) * most_parts * PARTIAL
    strides = batch_stride, channel_stride, x_stride, y_stride, z_stride
    size, _ = read_layout(row + source_at)
    picture, tiles = find_sample(source, strides, row + source_at, sample, channels), tile_count(size, BLOCK)
    parts = tl.minimum((tiles + (PART_TILES - 1)) // PART_TILES, MOST_PARTS)
    # The first channel's programs take a statistic that is of all channels together.
    is_pooled = bit & (ROUNDED_CONTRAST | POOLED_PERCENTILES) != 0
    share = picture, size, channel, tl.where(is_pooled, channels, channel + 1), part, tiles, parts
    takes_part = (bit & OPS != 0) & (part < parts) & ((channel == 0) | ~is_pooled)

    for step in range(first_step, tl.where(takes_part, end_step, 0)):
        if EQUALIZE & OPS != 0 and bit == EQUALIZE:
            if step % 2 == 0:
                _count_levels(share, own + part * PARTIAL, DIMS, BLOCK)
            else:
                _write_curve(_added(own, parts, PARTIAL), out)
        elif PERCENTILES & OPS != 0 and bit & PERCENTILES != 0:
            for n in range(_RANKS):
                if step % 2 == 0:
                    _count_digits(share, own + part * PARTIAL + n * STATISTICS, out + _KEYS + n, step // 2, DIMS, BLOCK)
                else:
                    last = (size[0] * size[1] * size[2]).to(tl.int64) * (share[3] - channel) - 1
                    counts = _added(own + n * STATISTICS, parts, PARTIAL)
                    _choose_digit(counts, last, row + at + SLOT_HEADER, out, n, step // 2)
        elif KEEPS_STATISTICS & OPS != 0 and step > 1:
            if step == 2:
                _sum_up_curve(share, own + part * PARTIAL, out, number(row + at + SLOT_HEADER), DIMS, BLOCK)
            else:
                _write_gain(own, parts, out, number(row + at + SLOT_HEADER), PARTIAL)
        elif step % 2 == 0:
            pivot = tl.load(out + MEAN, step > 0, 0.0)
            _sum_up(share, own + part * PARTIAL, pivot, bit, OPS, DIMS, BLOCK)
        else:
            _write_moments(own, parts, out, step > 1, PARTIAL)
        tl.debug_barrier()  # the next step reads what other threads have written


@triton.jit
def _load(picture: tl.tuple, channel: tl.tensor, pixels: tl.tuple) -> tl.tensor:
    return working(tl.load(picture[0] + channel * picture[1] + offset_of(picture, pixels)))


@triton.jit
def _sum_up(
    share: tl.tuple,
    out: tl.tensor,
    pivot: tl.tensor,
    bit: tl.tensor,
    OPS: tl.constexpr,
    DIMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """How many values count, the sums of their distances from `pivot` and of those squared, and their extremes."""
    picture, size, channel, end, part, tiles, parts = share
    counts, sums = tl.full([BLOCK], 0, tl.int32), tl.full([BLOCK], 0, tl.float32)
    squares, lows, highs = sums, sums + 3e38, sums - 3e38
    for tile in range(part, tiles, parts):
        pixels = tile_of(tile, size, DIMS, BLOCK)
        values, counted = _load(picture, channel, pixels), pixels[4]
        if ROUNDED_CONTRAST & OPS != 0 and bit == ROUNDED_CONTRAST:
            values *= grey_weight(channel, end)
            for other in range(1, end):
                values += _load(picture, channel + other, pixels) * grey_weight(channel + other, end)
            values = level_of(values).to(tl.float32)
        if NONZERO & OPS != 0:
            counted = counted & (values != 0)
            lows = tl.minimum(lows, tl.where(counted, values, lows))
            highs = tl.maximum(highs, tl.where(counted, values, highs))
        elif USES_EXTREMES & OPS != 0:  # pixels that do not exist repeat one that does
            lows, highs = tl.minimum(lows, values), tl.maximum(highs, values)
        distances = tl.where(counted, values - pivot if STANDARDIZE & OPS != 0 else values, 0.0)
        counts, sums = counts + counted.to(tl.int32), sums + distances
        if STANDARDIZE & OPS != 0:
            squares += distances * distances
    tl.store(out, tl.sum(counts))
    tl.store(out + 1, tl.sum(sums).to(tl.int32, bitcast=True))
    tl.store(out + 2, tl.sum(squares).to(tl.int32, bitcast=True))
    tl.store(out + 3, tl.min(lows).to(tl.int32, bitcast=True))
    tl.store(out + 4, tl.max(highs).to(tl.int32, bitcast=True))


@triton.jit
def _write_moments(
    partials: tl.tensor, parts: tl.tensor, out: tl.tensor, is_centred: tl.tensor, PARTIAL: tl.constexpr
) -> None:
    """The second round, about the mean of the first, gives what standardizes the plane."""
    exists = tl.arange(0, MOST_PARTS) < parts
    own = partials + tl.where(exists, tl.arange(0, MOST_PARTS), 0) * PARTIAL
    count = tl.maximum(tl.sum(tl.where(exists, tl.load(own), 0)), 1).to(tl.float32)
    mean = _total(own + 1, exists) / count
    low, high = (
        tl.min(tl.load(own + 3).to(tl.float32, bitcast=True)),
        tl.max(tl.load(own + 4).to(tl.float32, bitcast=True)),
    )
    if is_centred:
        variance = _total(own + 2, exists) / count - mean * mean
        reach = tl.maximum(high - tl.load(out + MEAN) - mean, tl.load(out + MEAN) - low + mean)
        varies = (reach > tl.maximum(tl.abs(low), tl.abs(high)) * _ROUNDING) & (variance > 0)
        scale = tl.where(varies, 1 / tl.sqrt(variance), 0.0)
        tl.store(out + SCALE, scale)
        tl.store(out + SHIFT, -mean * scale)
    else:
        tl.store(out + MEAN, mean)
        tl.store(out + LOW, low)
        tl.store(out + HIGH, high)


@triton.jit
def _sum_up_curve(
    share: tl.tuple, out: tl.tensor, known: tl.tensor, exponent: tl.tensor, DIMS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """The second round for a gamma: sums of the values about their mean, and of the curved ones about its image."""
    picture, size, channel, _, part, tiles, parts = share
    mean, sums = tl.load(known + MEAN), tl.full([BLOCK], 0, tl.float32)
    pivot, squares, new_sums, new_squares = curved(mean, known, exponent), sums, sums, sums
    for tile in range(part, tiles, parts):
        pixels = tile_of(tile, size, DIMS, BLOCK)
        values = _load(picture, channel, pixels)
        before = tl.where(pixels[4], values - mean, 0.0)
        after = tl.where(pixels[4], curved(values, known, exponent) - pivot, 0.0)
        sums, squares = sums + before, squares + before * before
        new_sums, new_squares = new_sums + after, new_squares + after * after
    tl.store(out + 1, tl.sum(sums).to(tl.int32, bitcast=True))
    tl.store(out + 2, tl.sum(squares).to(tl.int32, bitcast=True))
    tl.store(out + 3, tl.sum(new_sums).to(tl.int32, bitcast=True))
    tl.store(out + 4, tl.sum(new_squares).to(tl.int32, bitcast=True))


@triton.jit
def _write_gain(
    partials: tl.tensor, parts: tl.tensor, out: tl.tensor, exponent: tl.tensor, PARTIAL: tl.constexpr
) -> None:
    """What gives the curved values the plane's mean and deviation. A scale of 0 leaves the plane as it is."""
    exists = tl.arange(0, MOST_PARTS) < parts
    own = partials + tl.where(exists, tl.arange(0, MOST_PARTS), 0) * PARTIAL
    count = tl.sum(tl.where(exists, tl.load(own), 0)).to(tl.float32)  # as the first round left it
    rest, new_rest = _total(own + 1, exists) / count, _total(own + 3, exists) / count
    variance = _total(own + 2, exists) / count - rest * rest
    new_variance = _total(own + 4, exists) / count - new_rest * new_rest
    mean, low, high = tl.load(out + MEAN), tl.load(out + LOW), tl.load(out + HIGH)
    varies = (high - low > tl.maximum(tl.abs(low), tl.abs(high)) * _ROUNDING) & (variance > 0) & (new_variance > 0)
    scale = tl.where(varies, tl.sqrt(variance / tl.where(varies, new_variance, 1.0)), 0.0)
    tl.store(out + SCALE, scale)
    tl.store(out + SHIFT, mean + rest - (curved(mean, out, exponent) + new_rest) * scale)


@triton.jit
def _total(words: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """Of the parts' floats."""
    return tl.sum(tl.where(exists, tl.load(words).to(tl.float32, bitcast=True), 0.0))


@triton.jit
def _added(partials: tl.tensor, parts: tl.tensor, PARTIAL: tl.constexpr) -> tl.tensor:
    """The parts' histograms as one."""
    counts = tl.full([STATISTICS], 0, tl.int64)
    for part in range(parts):
        counts += tl.load(partials + part * PARTIAL + tl.arange(0, STATISTICS))
    return counts


@triton.jit
def _count_levels(share: tl.tuple, out: tl.tensor, DIMS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    picture, size, channel, _, part, tiles, parts = share
    counts, missing = tl.full([STATISTICS], 0, tl.int32), tl.full([BLOCK], 0, tl.int32)
    for tile in range(part, tiles, parts):
        pixels = tile_of(tile, size, DIMS, BLOCK)
        counts += tl.histogram(tl.where(pixels[4], level_of(_load(picture, channel, pixels)), 0), STATISTICS)
        missing += tl.where(pixels[4], 0, 1)
    levels = tl.arange(0, STATISTICS)
    tl.store(out + levels, counts - tl.where(levels == 0, tl.sum(missing), 0))


@triton.jit
def _write_curve(counts: tl.tensor, out: tl.tensor) -> None:
    """As Pillow does: all but the pixels of the brightest level are spread out. -1 leaves the channel as it is."""
    counts = counts.to(tl.int32)
    below = tl.cumsum(counts, 0) - counts
    step = tl.max(tl.where(counts > 0, below, 0)) // 255
    curve = from_level(tl.minimum((below + step // 2) // tl.maximum(step, 1), 255))
    tl.store(out + tl.arange(0, STATISTICS), tl.where(step > 0, curve, -1.0))


@triton.jit
def _sort_key(bits: tl.tensor) -> tl.tensor:
    """Between a float's bits and a whole number that sorts as the float does, in either direction."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _known_digits(key: tl.tensor, digit: tl.tensor) -> tl.tensor:
    """The lowest key that the rounds so far have left, without the digits below this round's."""
    return tl.where(digit > 0, tl.load(key).to(tl.int32, bitcast=True) << 8, -128)


@triton.jit
def _count_digits(
    share: tl.tuple, out: tl.tensor, key: tl.tensor, digit: tl.tensor, DIMS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """One round of a radix selection. Keys below those that are left count as 0, and keys above them as 255."""
    picture, size, first, end, part, tiles, parts = share
    counts, lowest = tl.full([STATISTICS], 0, tl.int32), _known_digits(key, digit)
    for channel in range(first, end):
        for tile in range(part, tiles, parts):
            pixels = tile_of(tile, size, DIMS, BLOCK)
            keys = _sort_key(_load(picture, first * 0 + channel, pixels).to(tl.int32, bitcast=True)) >> (24 - 8 * digit)
            digits = tl.minimum(tl.maximum(keys, lowest), lowest + 255) - lowest
            counts += tl.histogram(tl.where(pixels[4], digits, 255), STATISTICS)
    tl.store(out + tl.arange(0, STATISTICS), counts)


@triton.jit
def _choose_digit(
    counts: tl.tensor, last: tl.tensor, terms: tl.tensor, out: tl.tensor, n: tl.tensor, digit: tl.tensor
) -> None:
    """For the value below or above one percentile. After the last digit, it adds its share to that percentile."""
    coarse, fine = tl.load(terms + n // 2 * 2).to(tl.int64), tl.load(terms + n // 2 * 2 + 1).to(tl.int64)
    place = last * coarse + (last * fine + _DIGIT // 2) // _DIGIT
    rest = place % _DIGIT
    rank = place // _DIGIT + tl.where(rest > 0, n % 2, 0)
    key = _known_digits(out + _KEYS + n, digit) + tl.sum(tl.where(tl.cumsum(counts, 0) <= rank, 1, 0))
    tl.debug_barrier()
    tl.store(out + _KEYS + n, key.to(tl.float32, bitcast=True))
    if digit == 3:
        value, percentile = _sort_key(key).to(tl.float32, bitcast=True), out + LOW + n // 2
        below = tl.where(n % 2 == 0, value, tl.load(percentile))
        tl.debug_barrier()
        tl.store(percentile, below + (value - below) * (rest.to(tl.float32) / _DIGIT))
