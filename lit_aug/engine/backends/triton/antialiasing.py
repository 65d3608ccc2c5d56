"""Aligned passes that antialias, as Pillow does. `functional._taps` is the reference.

A thread filters each source row along x once, and adds it to a `QUAD` of neighbouring output rows. Taps beyond the
picture are dropped, so each run of taps slides inside it, and none needs a clamp.
"""

import triton
import triton.language as tl

from lit_aug.engine.backends.triton.filters import CONSTANT, cubic, folded
from lit_aug.engine.backends.triton.records import COLUMNS, QUAD
from lit_aug.engine.table import EDGE

_EDGE = tl.constexpr(EDGE)


@triton.jit
def _weight(distance: tl.tensor, RADIUS: tl.constexpr) -> tl.tensor:
    if RADIUS == 1:
        return tl.maximum(1 - tl.abs(distance), 0.0)
    return cubic(tl.abs(distance), -0.5)


@triton.jit
def _centre(axis: tl.tuple, pixel: tl.tensor, RADIUS: tl.constexpr) -> tl.tensor:
    """Counted from the first pixel's centre. Beyond the picture it stops where the edge pixel still has weight."""
    slope, shift, stretch, ends = axis
    margin = stretch * (1 / RADIUS) + (0.5 * (RADIUS - 1) - 0.001)
    centre = pixel.to(tl.float32) * slope + (shift + 0.5 * slope - 0.5)
    return tl.minimum(tl.maximum(centre, ends[0] - margin), ends[1] + margin)


@triton.jit
def _taps(
    axis: tl.tuple, lowest: tl.tensor, ROWS: tl.constexpr, RADIUS: tl.constexpr, PADDING: tl.constexpr
) -> tl.tuple:
    """For `ROWS` outputs from the centre `lowest` on: their first tap, and how many they have.

    Padding that repeats the picture is read, so those taps lie anywhere in the extent. Others stay in the window.
    """
    slope, _, stretch, ends = axis
    first, last = ends[0 if PADDING > CONSTANT else 2], ends[1 if PADDING > CONSTANT else 3]
    count = tl.minimum(tl.ceil(stretch * (2 * RADIUS) + tl.abs(slope) * (ROWS - 1)).to(tl.int32), last - first + 1)
    tl.assume(count > 0)
    return tl.minimum(tl.maximum(tl.floor(lowest + (1 - stretch * RADIUS)), first), last + 1 - count), count


@triton.jit
def _pixel(axis: tl.tuple, position: tl.tensor, PADDING: tl.constexpr) -> tl.tensor:
    return folded(position, axis[3][2], axis[3][3], PADDING) if PADDING > CONSTANT else position


@triton.jit
def _total(axis: tl.tuple, centre: tl.tensor, RADIUS: tl.constexpr, PADDING: tl.constexpr) -> tl.tensor:
    """The weight of the taps that are read."""
    first, count = _taps(axis, centre, 1, RADIUS, PADDING)
    step, total = 1 / axis[2], centre * 0
    for tap in range(count):
        total += _weight((first - centre) * step + tap * step, RADIUS)
    return total


@triton.jit
def _added(sums: tl.tuple, row: tl.tuple, weight: tl.tensor) -> tl.tuple:
    return sums[0] + row[0] * weight, sums[1] + row[1] * weight, sums[2] + row[2] * weight, sums[3] + weight


@triton.jit
def _joined(first: tl.tensor, second: tl.tensor, third: tl.tensor, fourth: tl.tensor) -> tl.tensor:
    """One after the other, which is the order of a tile. Each value stays with its thread."""
    rows = tl.permute(tl.join(tl.join(first, third), tl.join(second, fourth)), (1, 2, 0))
    return tl.reshape(rows, [first.shape[0] * QUAD])


@triton.jit
def antialiased(
    source: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    axes: tl.tuple,
    RADIUS: tl.constexpr,
    PADDING: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """The tile's colour on the working scale, and the share of it that is not fill.

    Each of `axes` has the slope, the shift, the stretch, and the first and last pixels of the extent and of the window.
    """
    across, down, behind = axes
    corner, threads = pixels[5][0], tl.arange(0, pixels[0].shape[0] // QUAD)
    x, y = _centre(across, corner[0] + (threads & (COLUMNS - 1)), RADIUS), corner[1] + threads // COLUMNS * QUAD
    ys = (
        _centre(down, y, RADIUS),
        _centre(down, y + 1, RADIUS),
        _centre(down, y + 2, RADIUS),
        _centre(down, y + 3, RADIUS),
    )
    z = _centre(behind, corner[2], RADIUS)
    left, columns = _taps(across, x, 1, RADIUS, PADDING)
    top, rows = _taps(down, tl.minimum(ys[0], ys[3]), QUAD, RADIUS, PADDING)
    front, layers = _taps(behind, z, 1, RADIUS, PADDING)
    x_step, y_step, zero = 1 / across[2], 1 / down[2], tl.full(x.shape, 0, tl.float32)
    x_taps = left.to(tl.int32), columns, (left - x) * x_step, x_step
    leads = (top - ys[0]) * y_step, (top - ys[1]) * y_step, (top - ys[2]) * y_step, (top - ys[3]) * y_step

    first = zero, zero, zero, zero
    second, third, fourth = first, first, first
    for layer in range(layers if DIMS == 3 else 1):
        for line in range(rows):
            start, share = _pixel(down, top.to(tl.int32) + line, PADDING) * source[3], 1.0
            if DIMS == 3:
                start += _pixel(behind, front.to(tl.int32) + layer, PADDING) * source[4]
                share = _weight((front + layer - z) / behind[2], RADIUS)
            row, away = _along_x(source, lanes, start, across, x_taps, RADIUS, PADDING, LANES), line * y_step
            first = _added(first, row, _weight(leads[0] + away, RADIUS) * share)
            second = _added(second, row, _weight(leads[1] + away, RADIUS) * share)
            third = _added(third, row, _weight(leads[2] + away, RADIUS) * share)
            fourth = _added(fourth, row, _weight(leads[3] + away, RADIUS) * share)

    read = _total(across, x, RADIUS, PADDING)
    read = _joined(first[3] * read, second[3] * read, third[3] * read, fourth[3] * read)
    per_weight, cover = 1 / tl.maximum(read, 1e-30), tl.full(read.shape, 1, tl.float32)
    if PADDING == CONSTANT and _has_padding(axes, DIMS):  # whose taps count too
        whole = _total(across, _joined(x, x, x, x), RADIUS, _EDGE) * _total(
            down, _joined(ys[0], ys[1], ys[2], ys[3]), RADIUS, _EDGE
        )
        if DIMS == 3:
            whole *= _total(behind, z, RADIUS, _EDGE)
        # An empty window is a pixel beside the extent.
        per_weight = tl.where(across[3][2] > across[3][1], 0.0, 1 / tl.maximum(whole, 1e-30))
        cover = read * per_weight
    scale = per_weight * (1 / 255) if source[0].dtype.element_ty == tl.uint8 else per_weight
    red = _joined(first[0], second[0], third[0], fourth[0]) * scale
    green = _joined(first[1], second[1], third[1], fourth[1]) * scale
    return (red, green, _joined(first[2], second[2], third[2], fourth[2]) * scale), cover


@triton.jit
def _has_padding(axes: tl.tuple, DIMS: tl.constexpr) -> tl.tensor:
    found = axes[0][3][0] * 0
    for axis in tl.static_range(DIMS):
        first, last, low, high = axes[axis][3]
        found |= (first ^ low) | (last ^ high)
    return found != 0


@triton.jit
def _along_x(
    source: tl.tuple,
    lanes: tl.tuple,
    start: tl.tensor,
    across: tl.tuple,
    taps: tl.tuple,
    RADIUS: tl.constexpr,
    PADDING: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """The weighted sums of the source row at `start`."""
    left, count, lead, step = taps
    red = tl.full(start.shape, 0, tl.float32)
    green, blue = red, red
    for tap in range(count):
        weight, column = _weight(lead + tap * step, RADIUS), source[0] + _pixel(across, left + tap, PADDING) * source[2]
        red += tl.load(column + lanes[0] * source[1] + start).to(tl.float32) * weight
        if LANES == 3:
            green += tl.load(column + lanes[1] * source[1] + start).to(tl.float32) * weight
            blue += tl.load(column + lanes[2] * source[1] + start).to(tl.float32) * weight
    return red, green, blue
