"""The kernel that turns RGB images into a colorizer's inputs and target."""

from __future__ import annotations

import triton
import triton.language as tl

from lit_aug.engine.backends.triton.formulas import to_lab
from lit_aug.engine.backends.triton.records import kernel, load_pixel
from lit_aug.functional import _lab

_L_MIDDLE, _L_SCALE, _AB_SCALE = map(tl.constexpr, (_lab.L_MIDDLE, _lab.L_SCALE, _lab.AB_SCALE))
_PATCH_BLOCK = tl.constexpr(128)


@kernel
def make_hints(
    table: tl.tensor,
    row_length: tl.tensor,
    source: tl.tensor,
    batch_stride: tl.tensor,
    channel_stride: tl.tensor,
    x_stride: tl.tensor,
    y_stride: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    at: tl.tensor,
    patches: tl.tensor,
    inputs: tl.tensor,
    target: tl.tensor,
    MASK: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program makes one block. It works out the mean colour of each patch that crosses its lines."""
    count = width * height
    blocks = (count + (BLOCK - 1)) // BLOCK
    sample, block = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    record, zero = table + sample * row_length + at, width * 0
    picture, lanes = (source + sample * batch_stride, channel_stride.to(tl.int64)), (zero, zero + 1, zero + 2)
    x, y, place, exists = _block_of(block, width, count, BLOCK)
    lightness, a, b = _lab_at(picture, lanes, x * x_stride + y * y_stride)

    revealed = tl.load(record + 2) != 0
    hinted_a, hinted_b, hinted = (
        tl.where(revealed, a, 0.0),
        tl.where(revealed, b, 0.0),
        tl.where(revealed, 1.0, x * 0.0),
    )
    first = tl.load(record).to(tl.int32)
    for hint in range(first, tl.where(revealed, first, tl.load(record + 1).to(tl.int32))):
        patch = patches + hint * 3
        top, left, side = tl.load(patch), tl.load(patch + 1), tl.load(patch + 2)
        if (top * width < (block + 1) * BLOCK) & ((top + side) * width > block * BLOCK):
            sum_a, sum_b = tl.full([_PATCH_BLOCK], 0, tl.float32), tl.full([_PATCH_BLOCK], 0, tl.float32)
            for part in range((side * side + (_PATCH_BLOCK - 1)) // _PATCH_BLOCK):
                across, down, _place, counted = _block_of(part, side, side * side, _PATCH_BLOCK)
                _lightness, own_a, own_b = _lab_at(picture, lanes, (left + across) * x_stride + (top + down) * y_stride)
                sum_a, sum_b = sum_a + tl.where(counted, own_a, 0.0), sum_b + tl.where(counted, own_b, 0.0)
            covered = (x >= left) & (x < left + side) & (y >= top) & (y < top + side)
            hinted_a = tl.where(covered, tl.sum(sum_a) / (side * side), hinted_a)
            hinted_b = tl.where(covered, tl.sum(sum_b) / (side * side), hinted_b)
            hinted = tl.where(covered, 1.0, hinted)

    step = (zero + 1 if CHANNELS_LAST else count).to(tl.int64)
    out = inputs + sample * count * (3 + MASK) + (place * (3 + MASK) if CHANNELS_LAST else place)
    tl.store(out, lightness, exists)
    tl.store(out + step, hinted_a, exists)
    tl.store(out + step * 2, hinted_b, exists)
    if MASK:
        tl.store(out + step * 3, hinted, exists)
    truth = target + sample * count * 2 + (place * 2 if CHANNELS_LAST else place)
    tl.store(truth, a, exists)
    tl.store(truth + step, b, exists)


@triton.jit
def _block_of(block: tl.tensor, width: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Some pixels' x, y and place, and whether they exist. Those that do not repeat the last."""
    places = tl.arange(0, BLOCK) + block * BLOCK
    place = tl.minimum(places, count - 1)
    return place % width, place // width, place, places < count


@triton.jit
def _lab_at(picture: tl.tuple, lanes: tl.tuple, offset: tl.tensor) -> tl.tuple:
    """On the scale that a network sees."""
    red, green, blue = load_pixel(picture, lanes, offset, 3)
    lightness, a, b = to_lab(red, green, blue)
    return (lightness - _L_MIDDLE) / _L_SCALE, a / _AB_SCALE, b / _AB_SCALE
