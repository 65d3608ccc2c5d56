"""The kernel that measures what a slot's op needs to know of each sample.

One program takes one channel of one sample. That needs no atomics, so the same seed gives the same bits.
"""

from __future__ import annotations

import triton
import triton.language as tl

from lit_aug.engine.backends.triton.formulas import from_level, grey_weight, level_of
from lit_aug.engine.backends.triton.records import block_of, find_sample, kernel, read_layout, working
from lit_aug.engine.backends.triton.values import (
    AUTOCONTRAST,
    BY_MEAN,
    CONTRAST,
    EQUALIZE,
    ROUNDED_CONTRAST,
    STATISTICS,
)
from lit_aug.functional import _tones

_FLAT_SPAN = tl.constexpr(_tones.FLAT_SPAN)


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
    OPS: tl.constexpr,
    DIMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample, channel = tl.program_id(0) // channels, tl.program_id(0) % channels
    row, out = table + sample.to(tl.int64) * row_length, statistics + tl.program_id(0).to(tl.int64) * STATISTICS
    code = tl.load(row + at).to(tl.int32)
    bit = (code * 0 + 1) << code
    picture = find_sample(
        source, (batch_stride, channel_stride, x_stride, y_stride, z_stride), row + source_at, sample, channels
    )
    width, height, depth, _ = read_layout(row + source_at)
    count = width * height * depth
    shape, blocks = (width, height, count), (count + (BLOCK - 1)) // BLOCK

    if (CONTRAST | BY_MEAN) & OPS != 0 and bit & (CONTRAST | BY_MEAN) != 0:
        sums = tl.full([BLOCK], 0, tl.float32)
        for block in range(blocks):
            values, exists = _load(picture, channel, block, shape, DIMS, BLOCK)
            sums += tl.where(exists, values, 0.0)
        tl.store(out, tl.sum(sums) / count)

    if ROUNDED_CONTRAST & OPS != 0 and bit == ROUNDED_CONTRAST:  # every channel gets the mean of the grey levels
        levels = tl.full([BLOCK], 0, tl.int64)
        for block in range(blocks):
            grey, shown = tl.full([BLOCK], 0, tl.float32), tl.full([BLOCK], 0, tl.int1)
            for each in range(channels):
                plane, shown = _load(picture, channel * 0 + each, block, shape, DIMS, BLOCK)
                grey += plane * grey_weight(channel * 0 + each, channels)
            levels += tl.where(shown, level_of(grey), 0)
        tl.store(out, from_level(level_of(tl.sum(levels).to(tl.float32) / count / 255)))

    if AUTOCONTRAST & OPS != 0 and bit == AUTOCONTRAST:
        lows, highs = tl.full([BLOCK], 3e38, tl.float32), tl.full([BLOCK], -3e38, tl.float32)
        for block in range(blocks):
            values, exists = _load(picture, channel, block, shape, DIMS, BLOCK)
            lows, highs = tl.minimum(lows, values), tl.maximum(highs, values)
        low = tl.min(lows)
        span = tl.max(highs) - low
        tl.store(out, tl.where(span > _FLAT_SPAN, low, 0.0))
        tl.store(out + 1, tl.where(span > _FLAT_SPAN, span, 1.0))

    if EQUALIZE & OPS != 0 and bit == EQUALIZE:
        each_level, counts = tl.arange(0, STATISTICS), tl.full([STATISTICS], 0, tl.int32)
        for block in range(blocks):
            values, exists = _load(picture, channel, block, shape, DIMS, BLOCK)
            counts += tl.histogram(tl.where(exists, level_of(values), 0), STATISTICS)
        counts -= tl.where(each_level == 0, blocks * BLOCK - count, 0)
        below = tl.cumsum(counts, 0) - counts
        # As Pillow does: all but the pixels of the brightest level are spread out. -1 leaves the channel as it is.
        step = tl.max(tl.where(counts > 0, below, 0)) // 255
        curve = from_level(tl.minimum((below + step // 2) // tl.maximum(step, 1), 255))
        tl.store(out + each_level, tl.where(step > 0, curve, -1.0))


@triton.jit
def _load(
    picture: tl.tuple, channel: tl.tensor, block: tl.tensor, shape: tl.tuple, DIMS: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    x, y, z, _, exists = block_of(block, shape[0], shape[1], shape[2], DIMS, BLOCK)
    return working(
        tl.load(picture[0] + channel * picture[1] + (x * picture[2] + y * picture[3] + z * picture[4]))
    ), exists
