"""The kernels that make images and masks. `programs` of them share the tiles of one sample, whatever its size."""

from __future__ import annotations

import triton.language as tl

from lit_aug.engine.backends.triton.deformations import colour_at, nearest_to, sources_of
from lit_aug.engine.backends.triton.neighbours import (
    BLUR,
    CUTMIX,
    FIRST_CHANNEL,
    MIXUP,
    SHARPEN,
    blurred,
    mixed,
    sharpened,
)
from lit_aug.engine.backends.triton.records import (
    SLOT_HEADER,
    find_flat,
    find_sample,
    in_box,
    kernel,
    load_pixel,
    offset_of,
    op_at,
    read_layout,
    tile_count,
    tile_of,
)
from lit_aug.engine.backends.triton.resampling import STAGED, nearest, resample
from lit_aug.engine.backends.triton.values import STATISTICS, apply_slots, takes_an_op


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
    source_channels: tl.tensor,
    programs: tl.tensor,
    target: tl.tensor,
    staged: tl.tensor,
    extra: tl.tensor,
    target_at: tl.tensor,
    staged_at: tl.tensor,
    head_at: tl.tensor,
    bounds: tl.tensor,
    fill_at: tl.tensor,
    slots_at: tl.tensor,
    slots_end: tl.tensor,
    is_in_place: tl.tensor,
    RADIUS: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    PADDING: tl.constexpr,
    TURNS: tl.constexpr,
    DEFORMATION: tl.constexpr,
    CLAMPS: tl.constexpr,
    HAS_STAGED: tl.constexpr,
    BLUR_AXIS: tl.constexpr,
    OPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Get each pixel by the record at `head_at`, apply the slots from `slots_at` up to `slots_end`, and store it.

    That record is a `DEFORMATION`, or a pass if `RADIUS` is 0 or more, and else the first slot. `staged` holds what an
    earlier launch has made of the samples that needed one: a first pass, or the blur along the axes before `BLUR_AXIS`.
    `extra` holds the statistics for the first slot, or the knots of a field.
    """
    sample, strides = tl.program_id(0) // programs, (batch_stride, channel_stride, x_stride, y_stride, z_stride)
    row, channels = table + sample.to(tl.int64) * row_length, sample * 0 + CHANNELS
    channel = tl.program_id(1) * (3 if CHANNELS > 3 else 0)
    lanes = channel, tl.minimum(channel + 1, channels - 1), tl.minimum(channel + 2, channels - 1)
    size, before = read_layout(row + target_at)
    count, tiles, head, fill = size[0] * size[1] * size[2], tile_count(size, BLOCK), row + head_at, row + fill_at
    own = find_sample(source, strides, row + source_at, sample, source_channels)
    earlier = find_flat(staged, row + staged_at, channels) if HAS_STAGED else own
    code, terms = tl.load(head).to(tl.int32), head + SLOT_HEADER
    if RADIUS < 0 and OPS != 0:
        bit = op_at(head)
        if BLUR & OPS != 0 and BLUR_AXIS < DIMS - 1:
            tiles = tl.where(bit == BLUR, tiles, 0)
        elif is_in_place != 0:
            tiles = tl.where(takes_an_op(row, slots_at, slots_end), tiles, 0)

    for tile in range(tl.program_id(0) % programs, tiles, programs):
        pixels = tile_of(tile, size, DIMS, BLOCK)
        if DEFORMATION != 0:
            if code != 0:
                points = sources_of(pixels, size, head, extra, sample, DEFORMATION, DIMS)
                colour = colour_at(own, lanes, points, size, fill, RADIUS, CLAMPS, DIMS, LANES)
            else:
                colour = load_pixel(own, lanes, offset_of(own, pixels), LANES)
        elif RADIUS >= 0:
            if HAS_STAGED and code & STAGED != 0:
                colour = resample(
                    earlier, lanes, pixels, head, bounds, fill, RADIUS, ANTIALIAS, PADDING, TURNS, DIMS, LANES
                )
            else:
                colour = resample(
                    own, lanes, pixels, head, bounds, fill, RADIUS, ANTIALIAS, PADDING, TURNS, DIMS, LANES
                )
        elif FIRST_CHANNEL & OPS != 0:
            colour = load_pixel(own, (channel * 0, channel, channel), offset_of(own, pixels), 1)
        elif BLUR & OPS != 0 and bit == BLUR:
            colour = blurred(earlier, lanes, pixels, size, terms, BLUR_AXIS, DIMS, LANES)
        else:
            colour = load_pixel(own, lanes, offset_of(own, pixels), LANES)
            if SHARPEN & OPS != 0 and bit == SHARPEN:
                colour = sharpened(colour, own, lanes, pixels, size, terms, LANES)
            if (MIXUP | CUTMIX) & OPS != 0 and code != 0:
                other = tl.load(terms).to(tl.int32)
                layout = table + other.to(tl.int64) * row_length + source_at
                partner = find_sample(source, strides, layout, other, channels)
                colour = mixed(colour, partner, lanes, pixels, bit, terms, OPS, DIMS, LANES)
        if OPS != 0:
            facts = channels, count, extra + sample.to(tl.int64) * channels * STATISTICS
            colour = apply_slots(colour, row, slots_at, slots_end, lanes, pixels, facts, OPS, DIMS, LANES)

        out, step = target + before * channels, (count * 0 + 1 if CHANNELS_LAST else count).to(tl.int64)
        place = pixels[3].to(tl.int64) * channels if CHANNELS_LAST else pixels[3]
        for lane in tl.static_range(LANES):
            tl.store(out + lanes[lane] * step + place, colour[lane], pixels[4])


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
    knots: tl.tensor,
    target_at: tl.tensor,
    staged_at: tl.tensor,
    head_at: tl.tensor,
    bounds: tl.tensor,
    fill: tl.tensor,
    PASTES: tl.constexpr,
    PADDING: tl.constexpr,
    TURNS: tl.constexpr,
    DEFORMATION: tl.constexpr,
    HAS_STAGED: tl.constexpr,
    DIMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Copy values of any dtype as their bits, by the record at `head_at`: a pass, a `DEFORMATION` or a CutMix."""
    sample, strides = tl.program_id(0) // programs, (batch_stride, channel_stride, x_stride, y_stride, z_stride)
    row = table + sample.to(tl.int64) * row_length
    size, before = read_layout(row + target_at)
    count, head = size[0] * size[1] * size[2], row + head_at
    own, code = find_sample(source, strides, row + source_at, sample, channels), tl.load(head).to(tl.int32)
    if HAS_STAGED and code & STAGED != 0:
        own = find_flat(staged, row + staged_at, channels)

    for tile in range(tl.program_id(0) % programs, tile_count(size, BLOCK), programs):
        pixels = tile_of(tile, size, DIMS, BLOCK)
        if PASTES:
            other = tl.where(code != 0, tl.load(head + SLOT_HEADER).to(tl.int32), sample)
            partner = find_sample(source, strides, table + other.to(tl.int64) * row_length + source_at, other, channels)
            offset, shown = offset_of(own, pixels), ~in_box(head + SLOT_HEADER + 1, pixels, DIMS)
        elif DEFORMATION == 0:
            offset, shown = nearest(own, pixels, head, bounds, PADDING, TURNS, True, DIMS)
        elif code != 0:
            offset, shown = nearest_to(
                own, sources_of(pixels, size, head, knots, sample, DEFORMATION, DIMS), size, DIMS
            )
        else:
            offset, shown = offset_of(own, pixels), pixels[4]
        for channel in range(channels):
            value = tl.load(own[0] + own[1] * channel + offset)
            if PASTES:
                value = tl.where(shown, value, tl.load(partner[0] + partner[1] * channel + offset))
            else:
                value = tl.where(shown, value, fill.to(value.dtype))
            tl.store(target + before * channels + count.to(tl.int64) * channel + pixels[3], value, pixels[4])
