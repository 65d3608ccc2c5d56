"""What all kernels share: how they are declared, and how they find a sample's pixels. See `engine.table`.

A program takes three channels at a time, as `red`, `green` and `blue` whatever they hold. Where fewer are left, the
last one stands in for the others. With `LANES` of 1 there is only `red`.

It takes a tile of `BLOCK` pixels at a time, which is as wide as a warp. So each thread stays in one column, and a warp
reads and writes along a row.
"""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from lit_aug.engine import table

DIGIT, SLOT_HEADER = tl.constexpr(table.DIGIT), tl.constexpr(table.SLOT_HEADER)
COLUMNS, QUAD = tl.constexpr(32), tl.constexpr(4)  # a tile's width, and how many of a thread's rows are neighbours
# 1/255 in two parts. A byte times the first is exact, so the sum rounds as the division would, which is slower.
_COARSE, _FINE = tl.constexpr(257 / 65536), tl.constexpr(1 / 255 - 257 / 65536)


def kernel(function: Callable[..., None]) -> Any:
    """Sizes and addresses differ from batch to batch, and each that Triton specialised on would be another compile."""
    parameters = inspect.signature(function).parameters
    names = [name for name, each in parameters.items() if "constexpr" not in str(each.annotation)]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def read_layout(record: tl.tensor) -> tl.tuple:
    """A sample's size as width, height and depth, and the pixels before it."""
    before = tl.load(record + 3).to(tl.int64) * DIGIT + tl.load(record + 4).to(tl.int64)
    return (tl.load(record).to(tl.int32), tl.load(record + 1).to(tl.int32), tl.load(record + 2).to(tl.int32)), before


@triton.jit
def find_sample(
    pixels: tl.tensor, strides: tl.tuple, record: tl.tensor, sample: tl.tensor, channels: tl.tensor
) -> tl.tuple:
    """Its first value, and its strides along channels, x, y and z. A negative batch stride means a flat buffer."""
    size, before = read_layout(record)
    width, height, depth = size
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
    size, before = read_layout(record)
    width, height, depth = size
    return pixels + before * channels, (width * height * depth).to(tl.int64), width * 0 + 1, width, width * height


@triton.jit
def tile_count(size: tl.tuple, BLOCK: tl.constexpr) -> tl.tensor:
    return tl.cdiv(size[0], COLUMNS) * tl.cdiv(size[1], BLOCK // COLUMNS) * size[2]


@triton.jit
def tile_of(tile: tl.tensor, size: tl.tuple, DIMS: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """Its pixels' x, y, z and place in their plane, whether they exist, and the tile's two corners.

    Those that do not exist repeat the picture's edge. z is one number for the whole tile.
    """
    ROWS: tl.constexpr = BLOCK // COLUMNS
    across = tl.cdiv(size[0], COLUMNS)
    band, z = tile // across, across * 0
    left = (tile - band * across) * COLUMNS
    if DIMS == 3:
        z = band // tl.cdiv(size[1], ROWS)
        band -= z * tl.cdiv(size[1], ROWS)
    quarter, thread = tl.arange(0, BLOCK) // (BLOCK // QUAD), tl.arange(0, BLOCK) & (BLOCK // QUAD - 1)
    columns, rows = left + (thread & (COLUMNS - 1)), band * ROWS + thread // COLUMNS * QUAD + quarter
    x, y = tl.minimum(columns, size[0] - 1), tl.minimum(rows, size[1] - 1)
    corners = (left, band * ROWS, z), (left + COLUMNS, band * ROWS + ROWS, z + 1)
    return x, y, z, y * size[0] + (x + z * size[1] * size[0]), (columns < size[0]) & (rows < size[1]), corners


@triton.jit
def offset_of(source: tl.tuple, pixels: tl.tuple) -> tl.tensor:
    return pixels[1] * source[3] + (pixels[0] * source[2] + pixels[2] * source[4])


@triton.jit
def op_at(slot: tl.tensor) -> tl.tensor:
    """The bit of the sample's op."""
    code = tl.load(slot).to(tl.int64)
    return (code * 0 + 1) << code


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
        return from_level(value)
    return value.to(tl.float32)


@triton.jit
def from_level(level: tl.tensor) -> tl.tensor:
    return level.to(tl.float32) * _COARSE + level.to(tl.float32) * _FINE


@triton.jit
def unit(value: tl.tensor) -> tl.tensor:
    """Clamped to 0..1. NaN stays, as in torch."""
    return tl.clamp(value, 0.0, 1.0, tl.PropagateNan.ALL)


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


@triton.jit
def meets_box(corners: tl.tensor, pixels: tl.tuple, DIMS: tl.constexpr) -> tl.tensor:
    """Whether any of the tile lies in the box."""
    first, end = pixels[5]
    meets = end[0] > 0
    for axis in tl.static_range(DIMS):
        meets = meets & (end[axis] > number(corners + axis)) & (first[axis] < number(corners + DIMS + axis))
    return meets
