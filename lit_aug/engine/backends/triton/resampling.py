"""Resampling by a pass of the table. Threads work out their own taps, so none are stored or sent."""

import triton
import triton.language as tl

from lit_aug.engine import table
from lit_aug.engine.backends.triton.antialiasing import antialiased
from lit_aug.engine.backends.triton.filters import CONSTANT, exact_white, faded, folded, interpolated, with_fill
from lit_aug.engine.backends.triton.records import load_pixel, number, offset_of

ALIGNED, EXACT, STAGED, UNMOVED = map(tl.constexpr, (table.ALIGNED, table.EXACT, table.STAGED, table.UNMOVED))
_UNBOUNDED = tl.constexpr(table.UNBOUNDED)


@triton.jit
def resample(
    source: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    record: tl.tensor,
    bounds: tl.tensor,
    fill: tl.tensor,
    RADIUS: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    PADDING: tl.constexpr,
    TURNS: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """Without `TURNS`, every pass is aligned."""
    route = tl.load(record).to(tl.int32)
    if route & UNMOVED != 0:
        colour = load_pixel(source, lanes, offset_of(source, pixels), LANES)
    elif RADIUS == 0 or route & EXACT != 0:
        offset, shown = nearest(source, pixels, record, bounds, PADDING, TURNS, RADIUS == 0, DIMS)
        colour = load_pixel(source, lanes, offset, LANES)
        if PADDING == CONSTANT:
            colour = with_fill(colour, shown, fill, lanes)
    elif not TURNS or route & ALIGNED != 0:
        colour = _smooth(source, lanes, pixels, record, bounds, fill, RADIUS, ANTIALIAS, PADDING, True, DIMS, LANES)
    else:
        colour = _smooth(source, lanes, pixels, record, bounds, fill, RADIUS, False, PADDING, False, DIMS, LANES)
    return colour


@triton.jit
def _ends(record: tl.tensor, AXIS: tl.constexpr, DIMS: tl.constexpr) -> tl.tuple:
    """The first and the last pixel of the extent, and of the window."""
    at = record + (1 + DIMS * (DIMS + 2) + AXIS)
    first, end, low, high = tl.load(at), tl.load(at + DIMS), tl.load(at + 2 * DIMS), tl.load(at + 3 * DIMS)
    return first.to(tl.int32), end.to(tl.int32) - 1, low.to(tl.int32), high.to(tl.int32) - 1


@triton.jit
def _term(plane: tl.tensor, DOUBLE: tl.constexpr) -> tl.tensor:
    """Only the nearest pixel needs the table's doubles, if it has any."""
    return tl.load(plane) if DOUBLE else number(plane)


@triton.jit
def _along(
    plane: tl.tensor, pixels: tl.tuple, AXIS: tl.constexpr, DOUBLE: tl.constexpr, DIMS: tl.constexpr
) -> tl.tensor:
    """A linear function of one axis, at the pixels' centres."""
    slope = _term(plane + AXIS, DOUBLE)
    return (pixels[AXIS].to(slope.dtype) + 0.5) * slope + _term(plane + DIMS, DOUBLE)


@triton.jit
def _rounded(
    plane: tl.tensor, pixels: tl.tuple, reach: tl.tensor, SIGN: tl.constexpr, DOUBLE: tl.constexpr, DIMS: tl.constexpr
) -> tl.tensor:
    """A linear function of all axes. Its terms are rounded as in torch, so that both pick the same pixel."""
    for axis in tl.static_range(DIMS):
        term = (pixels[axis].to(reach.dtype) + 0.5) * (_term(plane + axis, DOUBLE) * SIGN)
        if axis == DIMS - 1:
            term += _term(plane + DIMS, DOUBLE) * SIGN + reach
        if axis == 0:  # noqa: SIM108
            total = term.to(tl.float32)
        else:
            total = total + term.to(tl.float32)
    return total


@triton.jit
def nearest(
    source: tl.tuple,
    pixels: tl.tuple,
    record: tl.tensor,
    bounds: tl.tensor,
    PADDING: tl.constexpr,
    TURNS: tl.constexpr,
    DOUBLE: tl.constexpr,
    DIMS: tl.constexpr,
) -> tl.tuple:
    """Each pixel's offset in a source plane, and whether it shows that and not fill."""
    offset, shown, zero = pixels[0] * 0, pixels[0] >= 0, _term(record, DOUBLE) * 0
    planes = record + (1 + DIMS * (DIMS + 6))
    reaches = planes + bounds * (DIMS + 1)
    if not TURNS or tl.load(record).to(tl.int32) & ALIGNED != 0:
        for axis in tl.static_range(DIMS):
            first, last, low, high = _ends(record, axis, DIMS)
            position = tl.floor(_along(record + (1 + axis * (DIMS + 1)), pixels, axis, DOUBLE, DIMS)).to(tl.float32)
            position = tl.minimum(tl.maximum(position, first), last).to(tl.int32)
            index = folded(position, low, high, PADDING)
            offset += index * source[2 + axis]
            if PADDING == CONSTANT:
                shown = shown & (index == position)
                for k in range(axis, bounds, DIMS):
                    reach = _term(reaches + k, DOUBLE)
                    if reach < _UNBOUNDED:
                        away = tl.abs(_along(planes + k * (DIMS + 1), pixels, axis, DOUBLE, DIMS))
                        shown = shown & (reach - away >= 0.5)
    else:
        for axis in tl.static_range(DIMS):
            first, last, low, high = _ends(record, axis, DIMS)
            centre = _rounded(record + (1 + axis * (DIMS + 1)), pixels, zero - low, 1, DOUBLE, DIMS)
            offset += (tl.minimum(tl.maximum(centre, 0.0), high - low).to(tl.int32) + low) * source[2 + axis]
        for k in range(bounds):
            plane, reach = planes + k * (DIMS + 1), _term(reaches + k, DOUBLE)
            if reach < _UNBOUNDED:
                shown = shown & (_rounded(plane, pixels, reach, 1, DOUBLE, DIMS) >= 0.5)
                shown = shown & (_rounded(plane, pixels, reach, -1, DOUBLE, DIMS) >= 0.5)
    return offset, shown


@triton.jit
def linear(plane: tl.tensor, pixels: tl.tuple, DIMS: tl.constexpr) -> tl.tensor:
    """A linear function of all axes, at the pixels' centres."""
    value = number(plane + DIMS)
    for axis in tl.static_range(DIMS):
        value = (pixels[axis].to(tl.float32) + 0.5) * number(plane + axis) + value
    return value


@triton.jit
def _axis(record: tl.tensor, AXIS: tl.constexpr, DIMS: tl.constexpr) -> tl.tuple:
    """For `antialiased`."""
    plane, ends = record + (1 + AXIS * (DIMS + 1)), _ends(record, AXIS, DIMS)
    return number(plane + AXIS), number(plane + DIMS), number(record + (1 + DIMS * (DIMS + 1) + AXIS)), ends


@triton.jit
def _line(
    record: tl.tensor, pixels: tl.tuple, AXIS: tl.constexpr, IS_ALIGNED: tl.constexpr, DIMS: tl.constexpr
) -> tl.tuple:
    """For `interpolated`. A general pass stops at its window, and an aligned one where no tap is left in its extent."""
    plane, ends = record + (1 + AXIS * (DIMS + 1)), _ends(record, AXIS, DIMS)
    if IS_ALIGNED:
        return tl.minimum(tl.maximum(_along(plane, pixels, AXIS, False, DIMS) - 0.5, ends[0] - 2), ends[1] + 2), ends
    return tl.minimum(tl.maximum(linear(plane, pixels, DIMS) - 0.5, ends[2]), ends[3]), ends


@triton.jit
def _smooth(
    source: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    record: tl.tensor,
    bounds: tl.tensor,
    fill: tl.tensor,
    RADIUS: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    PADDING: tl.constexpr,
    IS_ALIGNED: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    PADS: tl.constexpr = PADDING if IS_ALIGNED else 0  # a general pass has its padding among the bounds
    if ANTIALIAS:
        axes = _axis(record, 0, DIMS), _axis(record, 1, DIMS), _axis(record, DIMS - 1, DIMS)
        colour, cover = antialiased(source, lanes, pixels, axes, RADIUS, PADS, DIMS, LANES)
    else:
        across, down = _line(record, pixels, 0, IS_ALIGNED, DIMS), _line(record, pixels, 1, IS_ALIGNED, DIMS)
        lines = across, down, _line(record, pixels, DIMS - 1, IS_ALIGNED, DIMS)
        colour, cover = interpolated(source, lanes, lines, RADIUS, PADS, DIMS, LANES)
    if PADDING == CONSTANT:
        planes, inside = record + (1 + DIMS * (DIMS + 6)), tl.full(cover.shape, 1, tl.float32)
        for k in range(bounds):
            reach = number(planes + bounds * (DIMS + 1) + k)
            if reach < _UNBOUNDED:
                depth = reach - tl.abs(linear(planes + k * (DIMS + 1), pixels, DIMS))
                inside *= tl.minimum(tl.maximum(depth, 0.0), 1.0)
        colour = faded(colour, inside, cover * inside, fill, lanes)
    return exact_white(colour, RADIUS == 1 and source[0].dtype.element_ty == tl.uint8)
