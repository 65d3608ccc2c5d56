"""The kernels that make images and masks. `programs` of them share the blocks of one sample, whatever its size."""

from __future__ import annotations

import triton.language as tl

from lit_aug.engine.backends.triton.neighbours import BLUR, CUTMIX, MIXUP, SHARPEN, blurred, mixed, offset_of, sharpened
from lit_aug.engine.backends.triton.records import (
    SLOT_HEADER,
    block_of,
    find_flat,
    find_sample,
    in_box,
    kernel,
    load_pixel,
    read_layout,
)
from lit_aug.engine.backends.triton.resampling import STAGED, nearest, resample
from lit_aug.engine.backends.triton.values import STATISTICS, apply_slots


@kernel
def make_images(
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
    programs: tl.tensor,
    target: tl.tensor,
    staged: tl.tensor,
    target_at: tl.tensor,
    staged_at: tl.tensor,
    head_at: tl.tensor,
    bounds: tl.tensor,
    fill_at: tl.tensor,
    slots_at: tl.tensor,
    slots_end: tl.tensor,
    statistics: tl.tensor,
    RADIUS: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    PADDING: tl.constexpr,
    HAS_STAGED: tl.constexpr,
    BLUR_AXIS: tl.constexpr,
    OPS: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Get each pixel by the record at `head_at`, apply the slots from `slots_at` up to `slots_end`, and store it.

    That record is a pass if `RADIUS` is 0 or more, and else the first slot. `staged` holds what an earlier launch has
    made of the samples that needed one: a first pass, or the blur along the axes before `BLUR_AXIS`.
    """
    sample, strides = tl.program_id(0) // programs, (batch_stride, channel_stride, x_stride, y_stride, z_stride)
    row, channel = table + sample.to(tl.int64) * row_length, tl.program_id(1) * 3
    lanes = channel, tl.minimum(channel + 1, channels - 1), tl.minimum(channel + 2, channels - 1)
    width, height, depth, before = read_layout(row + target_at)
    count, size, head = width * height * depth, (width, height, depth), row + head_at
    own = find_sample(source, strides, row + source_at, sample, channels)
    code, terms = tl.load(head).to(tl.int32), head + SLOT_HEADER
    bit, blocks = (code * 0 + 1) << code, (count + (BLOCK - 1)) // BLOCK
    if BLUR & OPS != 0 and BLUR_AXIS < DIMS - 1:
        blocks = tl.where(bit == BLUR, blocks, 0)

    for block in range(tl.program_id(0) % programs, blocks, programs):
        pixels = block_of(block, width, height, count, DIMS, BLOCK)
        if RADIUS >= 0:
            if HAS_STAGED and code & STAGED != 0:
                first = find_flat(staged, row + staged_at, channels)
                red, green, blue = resample(
                    first, lanes, pixels, head, bounds, row + fill_at, RADIUS, ANTIALIAS, PADDING, DIMS, LANES
                )
            else:
                red, green, blue = resample(
                    own, lanes, pixels, head, bounds, row + fill_at, RADIUS, ANTIALIAS, PADDING, DIMS, LANES
                )
        elif BLUR & OPS != 0 and bit == BLUR:
            if HAS_STAGED:
                red, green, blue = blurred(
                    find_flat(staged, row + staged_at, channels), lanes, pixels, size, terms, BLUR_AXIS, DIMS, LANES
                )
            else:
                red, green, blue = blurred(own, lanes, pixels, size, terms, BLUR_AXIS, DIMS, LANES)
        else:
            red, green, blue = load_pixel(own, lanes, offset_of(own, pixels), LANES)
            if SHARPEN & OPS != 0 and bit == SHARPEN:
                red, green, blue = sharpened((red, green, blue), own, lanes, pixels, size, terms, LANES)
            if (MIXUP | CUTMIX) & OPS != 0 and code != 0:
                other = tl.load(terms).to(tl.int32)
                partner = find_sample(
                    source, strides, table + other.to(tl.int64) * row_length + source_at, other, channels
                )
                red, green, blue = mixed((red, green, blue), partner, lanes, pixels, bit, terms, OPS, DIMS, LANES)
        if OPS != 0:
            facts = channels, count, statistics + sample.to(tl.int64) * channels * STATISTICS
            red, green, blue = apply_slots(
                (red, green, blue), row, slots_at, slots_end, lanes, pixels, facts, OPS, DIMS, LANES
            )

        place = pixels[3].to(tl.int64)
        out = target + before * channels + (place * channels if CHANNELS_LAST else place)
        step = (count * 0 + 1 if CHANNELS_LAST else count).to(tl.int64)
        tl.store(out + lanes[0] * step, red, pixels[4])
        if LANES == 3:
            tl.store(out + lanes[1] * step, green, pixels[4])
            tl.store(out + lanes[2] * step, blue, pixels[4])


@kernel
def make_masks(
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
    programs: tl.tensor,
    target: tl.tensor,
    staged: tl.tensor,
    target_at: tl.tensor,
    staged_at: tl.tensor,
    head_at: tl.tensor,
    bounds: tl.tensor,
    fill: tl.tensor,
    PASTES: tl.constexpr,
    PADDING: tl.constexpr,
    HAS_STAGED: tl.constexpr,
    DIMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Copy values of any dtype as their bits: by the pass at `head_at`, or if it `PASTES` by the CutMix there."""
    sample, strides = tl.program_id(0) // programs, (batch_stride, channel_stride, x_stride, y_stride, z_stride)
    row = table + sample.to(tl.int64) * row_length
    width, height, depth, before = read_layout(row + target_at)
    count, code = width * height * depth, tl.load(row + head_at).to(tl.int32)
    own = find_sample(source, strides, row + source_at, sample, channels)
    if HAS_STAGED and code & STAGED != 0:
        own = find_flat(staged, row + staged_at, channels)

    for block in range(tl.program_id(0) % programs, (count + (BLOCK - 1)) // BLOCK, programs):
        pixels = block_of(block, width, height, count, DIMS, BLOCK)
        if PASTES:
            terms = row + head_at + SLOT_HEADER
            other = tl.where(code != 0, tl.load(terms).to(tl.int32), sample)
            partner = find_sample(source, strides, table + other.to(tl.int64) * row_length + source_at, other, channels)
            offset, shown = offset_of(own, pixels), ~in_box(terms + 1, pixels, DIMS)
        else:
            offset, shown = nearest(own, pixels, row + head_at, bounds, PADDING, DIMS)
        for channel in range(channels):
            value = tl.load(own[0] + own[1] * channel + offset)
            if PASTES:
                value = tl.where(shown, value, tl.load(partner[0] + partner[1] * channel + offset))
            else:
                value = tl.where(shown, value, fill.to(value.dtype))
            tl.store(target + before * channels + count.to(tl.int64) * channel + pixels[3], value, pixels[4])
