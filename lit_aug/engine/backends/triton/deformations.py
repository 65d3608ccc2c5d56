"""Resampling by a homography or an elastic field. `engine.table` has their record."""

import triton
import triton.language as tl

from lit_aug.engine.backends.triton.filters import exact_white, faded, interpolated, with_fill
from lit_aug.engine.backends.triton.records import load_pixel, number, unit
from lit_aug.engine.backends.triton.resampling import linear

HOMOGRAPHY, FIELD = tl.constexpr(1), tl.constexpr(2)


@triton.jit
def sources_of(
    pixels: tl.tuple,
    size: tl.tuple,
    record: tl.tensor,
    knots: tl.tensor,
    sample: tl.tensor,
    DEFORMATION: tl.constexpr,
    DIMS: tl.constexpr,
) -> tl.tuple:
    """The point that each pixel shows."""
    return (
        _projected(pixels, record)
        if DEFORMATION == HOMOGRAPHY
        else _displaced(pixels, size, record, knots, sample, DIMS)
    )


@triton.jit
def _projected(pixels: tl.tuple, record: tl.tensor) -> tl.tuple:
    depth = linear(record + 7, pixels, 2)
    y = tl.math.div_rn(linear(record + 4, pixels, 2), depth)
    return tl.math.div_rn(linear(record + 1, pixels, 2), depth), y, y


@triton.jit
def _displaced(
    pixels: tl.tuple, size: tl.tuple, record: tl.tensor, knots: tl.tensor, sample: tl.tensor, DIMS: tl.constexpr
) -> tl.tuple:
    counts = record + 2 + DIMS
    columns, rows = tl.load(counts).to(tl.int32), tl.load(counts + 1).to(tl.int32)
    count = columns * rows * tl.load(counts + 2).to(tl.int32) if DIMS == 3 else columns * rows
    across, down = _knot(record, pixels, size, 0, DIMS), _knot(record, pixels, size, 1, DIMS)
    behind, own = _knot(record, pixels, size, DIMS - 1, DIMS), knots + sample.to(tl.int64) * count * DIMS
    x = tl.full(pixels[0].shape, 0, tl.float32)
    y, z = x, x
    for line in range(16 if DIMS == 3 else 4):
        start, share = (down[0] + line % 4) * columns + across[0], _spline(down[1], line % 4)
        if DIMS == 3:
            start, share = start + (behind[0] + line // 4) * rows * columns, share * _spline(behind[1], line // 4)
        for tap in tl.static_range(4):
            weight = share * _spline(across[1], tap)
            x, y = x + tl.load(own + tap + start) * weight, y + tl.load(own + count + tap + start) * weight
            if DIMS == 3:
                z += tl.load(own + 2 * count + tap + start) * weight
    return x + (pixels[0] + 0.5), y + (pixels[1] + 0.5), z + (pixels[2] + 0.5)


@triton.jit
def _knot(record: tl.tensor, pixels: tl.tuple, size: tl.tuple, AXIS: tl.constexpr, DIMS: tl.constexpr) -> tl.tuple:
    """Along one axis: the first of four knots, and how far past the second the pixel lies."""
    scale, spacing, count = number(record + 1), number(record + 2 + AXIS), number(record + 2 + DIMS + AXIS)
    position = tl.minimum(tl.maximum((pixels[AXIS] + 0.5) / scale - 0.5, 0.0), size[AXIS] / scale - 1) / spacing
    cell = tl.minimum(position, count - 4).to(tl.int32)
    return cell, position - cell


@triton.jit
def _spline(past: tl.tensor, tap: tl.tensor) -> tl.tensor:
    distance = tl.abs(past + 1 - tap)
    outer, inner = 2 - distance, tl.maximum(1 - distance, 0.0)
    return (outer * outer * outer - 4 * inner * inner * inner) * (1 / 6)


@triton.jit
def _depth(point: tl.tensor, side: tl.tensor) -> tl.tensor:
    """How far inside the picture, which fades into the fill over one pixel. NaN is outside."""
    depth = side * 0.5 + 0.5 - tl.abs(point - side * 0.5)
    return tl.where(depth > 0, tl.minimum(depth, 1.0), 0.0)


@triton.jit
def _inside(position: tl.tensor, side: tl.tensor) -> tl.tensor:
    return tl.where(position > 0, tl.minimum(position, side - 1), 0.0)


@triton.jit
def nearest_to(source: tl.tuple, points: tl.tuple, size: tl.tuple, DIMS: tl.constexpr) -> tl.tuple:
    """Each point's offset in a source plane, and whether it shows that and not fill."""
    offset, shown = tl.full(points[0].shape, 0, tl.int32), tl.full(points[0].shape, 1, tl.int1)
    for axis in tl.static_range(DIMS):
        offset += _inside(points[axis], size[axis]).to(tl.int32) * source[2 + axis]
        shown = shown & (_depth(points[axis], size[axis]) >= 0.5)
    return offset, shown


@triton.jit
def _line(point: tl.tensor, side: tl.tensor) -> tl.tuple:
    return _inside(point - 0.5, side), (side * 0, side - 1, side * 0, side - 1)


@triton.jit
def colour_at(
    source: tl.tuple,
    lanes: tl.tuple,
    points: tl.tuple,
    size: tl.tuple,
    fill: tl.tensor,
    RADIUS: tl.constexpr,
    CLAMPS: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    if RADIUS == 0:
        offset, shown = nearest_to(source, points, size, DIMS)
        colour = with_fill(load_pixel(source, lanes, offset, LANES), shown, fill, lanes)
    else:
        lines = _line(points[0], size[0]), _line(points[1], size[1]), _line(points[2], size[2])
        colour, cover = interpolated(source, lanes, lines, RADIUS, 0, DIMS, LANES)
        for axis in tl.static_range(DIMS):
            cover *= _depth(points[axis], size[axis])
        colour = exact_white(faded(colour, cover, cover, fill, lanes), False)
    return (unit(colour[0]), unit(colour[1]), unit(colour[2])) if CLAMPS else colour
