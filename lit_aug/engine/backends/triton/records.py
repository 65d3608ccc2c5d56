"""What all kernels share: how they are declared, and how they find a sample's pixels. See `engine.table`.

A program takes three channels at a time, as `red`, `green` and `blue` whatever they hold. Where fewer are left, the
last one stands in for the others. With `LANES` of 1 there is only `red`.
"""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from lit_aug.engine import table

DIGIT, SLOT_HEADER = tl.constexpr(table.DIGIT), tl.constexpr(table.SLOT_HEADER)


def kernel(function: Callable[..., None]) -> Any:
    """Sizes and addresses differ from batch to batch, and each that Triton specialised on would be another compile."""
    parameters = inspect.signature(function).parameters
    names = [name for name, each in parameters.items() if "constexpr" not in str(each.annotation)]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def read_layout(record: tl.tensor) -> tl.tuple:
    """A sample's width, height and depth, and the pixels before it."""
    before = tl.load(record + 3).to(tl.int64) * DIGIT + tl.load(record + 4).to(tl.int64)
    return tl.load(record).to(tl.int32), tl.load(record + 1).to(tl.int32), tl.load(record + 2).to(tl.int32), before


@triton.jit
def find_sample(
    pixels: tl.tensor, strides: tl.tuple, record: tl.tensor, sample: tl.tensor, channels: tl.tensor
) -> tl.tuple:
    """Its first value, and its strides along channels, x, y and z. A negative batch stride means a flat buffer."""
    width, height, depth, before = read_layout(record)
    is_flat = strides[0] < 0
    return (
        pixels + tl.where(is_flat, before * channels, sample.to(tl.int64) * strides[0]),
        tl.where(is_flat, width * height * depth, strides[1]).to(tl.int64),
        tl.where(is_flat, 1, strides[2]),
        tl.where(is_flat, width, strides[3]),
        tl.where(is_flat, width * height, strides[4]),
    )


@triton.jit
def find_flat(pixels: tl.tensor, record: tl.tensor, channels: tl.tensor) -> tl.tuple:
    """`find_sample` in a buffer that is known to be flat."""
    width, height, depth, before = read_layout(record)
    return pixels + before * channels, (width * height * depth).to(tl.int64), width * 0 + 1, width, width * height


@triton.jit
def block_of(
    block: tl.tensor, width: tl.tensor, height: tl.tensor, count: tl.tensor, DIMS: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tuple:
    """Some pixels' x, y, z and place in their plane, and whether they exist. Those that do not repeat the last."""
    places = tl.arange(0, BLOCK) + block * BLOCK
    place = tl.minimum(places, count - 1)
    line = place // width
    if DIMS == 2:
        return place - line * width, line, line * 0, place, places < count
    return place - line * width, line % height, line // height, place, places < count


@triton.jit
def load_pixel(source: tl.tuple, lanes: tl.tuple, offset: tl.tensor, LANES: tl.constexpr) -> tl.tuple:
    """As float32, on the working scale."""
    red = working(tl.load(source[0] + lanes[0] * source[1] + offset))
    if LANES == 1:
        return red, red, red
    green = working(tl.load(source[0] + lanes[1] * source[1] + offset))
    return red, green, working(tl.load(source[0] + lanes[2] * source[1] + offset))


@triton.jit
def working(value: tl.tensor) -> tl.tensor:
    if value.dtype == tl.uint8:
        return tl.math.div_rn(value.to(tl.float32), 255.0)
    return value.to(tl.float32)


@triton.jit
def unit(value: tl.tensor) -> tl.tensor:
    """Clamped to 0..1. NaN stays, as in torch."""
    return tl.where(value < 0, 0.0, tl.where(value > 1, 1.0, value))


@triton.jit
def number(terms: tl.tensor) -> tl.tensor:
    """The table may hold doubles, which only nearest-neighbour sampling wants."""
    return tl.load(terms).to(tl.float32)


@triton.jit
def in_box(corners: tl.tensor, pixels: tl.tuple, DIMS: tl.constexpr) -> tl.tensor:
    inside = pixels[0] >= 0
    for axis in tl.static_range(DIMS):
        start, stop = tl.load(corners + axis).to(tl.int32), tl.load(corners + DIMS + axis).to(tl.int32)
        inside = inside & (pixels[axis] >= start) & (pixels[axis] < stop)
    return inside
