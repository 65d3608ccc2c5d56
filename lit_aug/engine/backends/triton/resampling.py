"""Resampling by a pass of the table. Each pixel works out its own taps, so none are stored or sent."""

import triton
import triton.language as tl

from lit_aug.engine import table
from lit_aug.engine.backends.triton.records import load_pixel, number

ALIGNED, EXACT, STAGED = map(tl.constexpr, (table.ALIGNED, table.EXACT, table.STAGED))
_CONSTANT, _REFLECT = map(tl.constexpr, (table.CONSTANT, table.REFLECT))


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
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    if RADIUS == 0 or tl.load(record).to(tl.int32) & EXACT != 0:
        red, green, blue, cover = _copied(source, lanes, pixels, record, bounds, PADDING, DIMS, LANES)
    else:
        red, green, blue, cover = _filtered(
            source, lanes, pixels, record, bounds, RADIUS, ANTIALIAS, PADDING, DIMS, LANES
        )
    if PADDING == _CONSTANT:
        red = tl.where(cover == 0, 0.0, red) + (1 - cover) * number(fill + lanes[0])
        if LANES == 3:
            green = tl.where(cover == 0, 0.0, green) + (1 - cover) * number(fill + lanes[1])
            blue = tl.where(cover == 0, 0.0, blue) + (1 - cover) * number(fill + lanes[2])
    return red, green, blue


@triton.jit
def _ends(record: tl.tensor, AXIS: tl.constexpr, DIMS: tl.constexpr) -> tl.tuple:
    """The first and the last pixel of the extent, and of the window."""
    at = record + (1 + DIMS * (DIMS + 2) + AXIS)
    first, end, low, high = tl.load(at), tl.load(at + DIMS), tl.load(at + 2 * DIMS), tl.load(at + 3 * DIMS)
    return first.to(tl.int32), end.to(tl.int32) - 1, low.to(tl.int32), high.to(tl.int32) - 1


@triton.jit
def mirrored(position: tl.tensor, low: tl.tensor, high: tl.tensor, REPEATS_EDGE: tl.constexpr) -> tl.tensor:
    """Into `low..high`, both included."""
    period = tl.maximum((high - low + REPEATS_EDGE) * 2, 1)
    phase = tl.where(position < low, low - position - REPEATS_EDGE, position - low) % period
    return low + tl.minimum(phase, period - REPEATS_EDGE - phase)


@triton.jit
def _rounded(
    plane: tl.tensor, SIGN: tl.constexpr, reach: tl.tensor, pixels: tl.tuple, is_aligned: tl.tensor, DIMS: tl.constexpr
) -> tl.tensor:
    """A linear function at the pixels' centres. Its terms are rounded as in torch, so that both pick the same pixel."""
    for axis in tl.static_range(DIMS):
        term = (pixels[axis].to(reach.dtype) + 0.5) * (tl.load(plane + axis) * SIGN)
        if axis == DIMS - 1:
            term += tl.load(plane + DIMS) * SIGN + reach
        if axis == 0:
            exact, rounded = term, term.to(tl.float32)
        else:
            exact, rounded = exact + term, rounded + term.to(tl.float32)
    return tl.where(is_aligned, exact, rounded.to(reach.dtype))


@triton.jit
def nearest(
    source: tl.tuple, pixels: tl.tuple, record: tl.tensor, bounds: tl.tensor, PADDING: tl.constexpr, DIMS: tl.constexpr
) -> tl.tuple:
    """Each pixel's offset in a source plane, and whether it shows that and not fill."""
    route = tl.load(record)
    is_aligned, offset, shown = route.to(tl.int32) & ALIGNED != 0, pixels[0] * 0, pixels[0] >= 0
    for axis in tl.static_range(DIMS):
        first, last, low, high = _ends(record, axis, DIMS)
        centre = _rounded(record + (1 + axis * (DIMS + 1)), 1, route * 0, pixels, is_aligned, DIMS)
        position = tl.floor(tl.minimum(tl.maximum(centre, first.to(centre.dtype)), last.to(centre.dtype))).to(tl.int32)
        if PADDING >= _REFLECT:
            index = mirrored(position, low, high, PADDING - _REFLECT)
        else:
            index = tl.minimum(tl.maximum(position, low), high)
        offset += index * source[2 + axis]
        if PADDING == _CONSTANT:
            shown = shown & (index == position)
    planes = record + (1 + DIMS * (DIMS + 6))
    for k in range(bounds):
        plane, reach = planes + k * (DIMS + 1), tl.load(planes + bounds * (DIMS + 1) + k)
        shown = shown & (_rounded(plane, 1, reach, pixels, is_aligned, DIMS) >= 0.5)
        shown = shown & (_rounded(plane, -1, reach, pixels, is_aligned, DIMS) >= 0.5)
    return offset, shown


@triton.jit
def _copied(
    source: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    record: tl.tensor,
    bounds: tl.tensor,
    PADDING: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    offset, shown = nearest(source, pixels, record, bounds, PADDING, DIMS)
    red, green, blue = load_pixel(source, lanes, offset, LANES)
    return red, green, blue, tl.where(shown, 1.0, 0.0)


@triton.jit
def _linear(plane: tl.tensor, pixels: tl.tuple, DIMS: tl.constexpr) -> tl.tensor:
    value = tl.load(plane + DIMS).to(tl.float32)
    for axis in tl.static_range(DIMS):
        value = (pixels[axis].to(tl.float32) + 0.5) * tl.load(plane + axis).to(tl.float32) + value
    return value


@triton.jit
def _tap(line: tl.tuple, tap: tl.tensor, RADIUS: tl.constexpr, PADDING: tl.constexpr) -> tl.tuple:
    """Along one axis: a tap's source pixel, its weight, and that weight again unless it falls on fill."""
    start, lead, per_pixel, follows_pillow, first, last, low, high = line
    position = start + tap
    distance = tl.abs(lead + tap) * per_pixel
    if RADIUS == 1:
        weight = tl.maximum(1 - distance, 0.0)
    else:  # torchvision's bicubic follows Pillow when it antialiases, and OpenCV when it does not
        a = tl.where(follows_pillow, -0.5, -0.75)
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * a
        weight = tl.where(distance < 1, near, tl.where(distance < 2, far, 0.0))
    clipped = tl.minimum(tl.maximum(position, first), last)
    weight = tl.where(follows_pillow & (clipped != position), 0.0, weight)
    if PADDING >= _REFLECT:
        return mirrored(clipped, low, high, PADDING - _REFLECT), weight, weight
    if PADDING == _CONSTANT:
        index = tl.minimum(tl.maximum(clipped, low), high)
        return index, weight, tl.where(index == clipped, weight, 0.0)
    return tl.minimum(tl.maximum(clipped, low), high), weight, weight


@triton.jit
def _line(
    record: tl.tensor,
    pixels: tl.tuple,
    AXIS: tl.constexpr,
    RADIUS: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    PADDING: tl.constexpr,
    DIMS: tl.constexpr,
) -> tl.tuple:
    """What `_tap` needs for one axis; the number of taps; the sum of their weights; and its share that is no fill."""
    is_aligned = tl.load(record).to(tl.int32) & ALIGNED != 0
    follows_pillow = is_aligned & (ANTIALIAS != 0)
    first, last, low, high = _ends(record, AXIS, DIMS)
    stretch = tl.load(record + (1 + DIMS * (DIMS + 1) + AXIS)).to(tl.float32)
    # Counted from the first pixel's centre. A general pass stops at its window; an aligned one, where no tap is left.
    margin = tl.where(is_aligned, stretch * RADIUS + 1, 0.0)
    centre = _linear(record + (1 + AXIS * (DIMS + 1)), pixels, DIMS) - 0.5
    centre = tl.minimum(tl.maximum(centre, first - margin), last + margin)
    start, taps = tl.floor(centre - stretch * RADIUS) + 1, tl.ceil(stretch * (2 * RADIUS)).to(tl.int32)
    line = start.to(tl.int32), start - centre, 1 / stretch, follows_pillow, first, last, low, high
    whole, kept = centre * 0, centre * 0
    for tap in range(taps):
        _, weight, shown = _tap(line, tap, RADIUS, PADDING)
        whole, kept = whole + weight, kept + shown
    # Past the picture's end no tap is left, and the edge pixel is repeated.
    lost, edge = whole <= 0, tl.minimum(tl.maximum(line[0], first), last)
    share = whole * 0 + 1
    if PADDING == _CONSTANT:
        share = tl.where(lost, tl.where((edge >= low) & (edge <= high), 1.0, 0.0), kept / tl.where(lost, 1.0, whole))
    start, lead, per_pixel = tl.where(lost, edge, line[0]), tl.where(lost, 0.0, line[1]), tl.where(lost, 2.0, line[2])
    return (start, lead, per_pixel, follows_pillow, first, last, low, high), taps, tl.where(lost, 1.0, whole), share


@triton.jit
def _filtered(
    source: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    record: tl.tensor,
    bounds: tl.tensor,
    RADIUS: tl.constexpr,
    ANTIALIAS: tl.constexpr,
    PADDING: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    across, x_taps, x_whole, x_share = _line(record, pixels, 0, RADIUS, ANTIALIAS, PADDING, DIMS)
    down, y_taps, y_whole, y_share = _line(record, pixels, 1, RADIUS, ANTIALIAS, PADDING, DIMS)
    whole, cover, lines = x_whole * y_whole, x_share * y_share, y_taps
    if DIMS == 3:
        behind, z_taps, z_whole, z_share = _line(record, pixels, 2, RADIUS, ANTIALIAS, PADDING, DIMS)
        whole, cover, lines = whole * z_whole, cover * z_share, y_taps * z_taps
    if source[0].dtype.element_ty == tl.uint8:
        whole *= 255
    planes, inside = record + (1 + DIMS * (DIMS + 6)), whole * 0 + 1
    for k in range(bounds):
        depth = tl.load(planes + bounds * (DIMS + 1) + k).to(tl.float32) - tl.abs(
            _linear(planes + k * (DIMS + 1), pixels, DIMS)
        )
        inside *= tl.minimum(tl.maximum(depth, 0.0), 1.0)
    scale, red, green, blue = inside / whole, whole * 0, whole * 0, whole * 0
    reds, greens, blues = (
        source[0] + lanes[0] * source[1],
        source[0] + lanes[1] * source[1],
        source[0] + lanes[2] * source[1],
    )
    for line in range(lines):
        y, _, line_weight = _tap(down, line % y_taps, RADIUS, PADDING)
        start, line_weight = y * source[3], line_weight * scale
        if DIMS == 3:
            z, _, z_weight = _tap(behind, line // y_taps, RADIUS, PADDING)
            start, line_weight = start + z * source[4], line_weight * z_weight
        for tap in range(x_taps):
            x, _, weight = _tap(across, tap, RADIUS, PADDING)
            offset, weight = start + x * source[2], weight * line_weight
            red += tl.load(reds + offset).to(tl.float32) * weight
            if LANES == 3:
                green += tl.load(greens + offset).to(tl.float32) * weight
                blue += tl.load(blues + offset).to(tl.float32) * weight
    return red, green, blue, cover * inside
