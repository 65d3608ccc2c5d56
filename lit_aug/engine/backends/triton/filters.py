"""What interpolating kernels share, and interpolation without antialiasing. `functional._taps` is the reference."""

import triton
import triton.language as tl

from lit_aug.engine import table
from lit_aug.engine.backends.triton.records import number
from lit_aug.functional import _pixelwise

CONSTANT, _REFLECT, _ROUNDING = map(tl.constexpr, (table.CONSTANT, table.REFLECT, _pixelwise.ROUNDING))


@triton.jit
def mirrored(position: tl.tensor, low: tl.tensor, high: tl.tensor, REPEATS_EDGE: tl.constexpr) -> tl.tensor:
    """Into `low..high`, both included."""
    period = tl.maximum((high - low + REPEATS_EDGE) * 2, 1)
    phase = tl.where(position < low, low - position - REPEATS_EDGE, position - low) % period
    return low + tl.minimum(phase, period - REPEATS_EDGE - phase)


@triton.jit
def folded(position: tl.tensor, low: tl.tensor, high: tl.tensor, PADDING: tl.constexpr) -> tl.tensor:
    if PADDING >= _REFLECT:
        return mirrored(position, low, high, PADDING - _REFLECT)
    return tl.minimum(tl.maximum(position, low), high)


@triton.jit
def cubic(distance: tl.tensor, A: tl.constexpr) -> tl.tensor:
    near, beyond = ((A + 2) * distance - (A + 3)) * (distance * distance) + 1, tl.minimum(distance - 2, 0.0)
    return tl.where(distance < 1, near, (A * distance - A) * (beyond * beyond))


@triton.jit
def _tap(line: tl.tuple, tap: tl.tensor, RADIUS: tl.constexpr, PADDING: tl.constexpr) -> tl.tuple:
    """A tap's source pixel, and its weight, which is 0 if it falls on fill."""
    centre, ends = line
    cell = tl.floor(centre)
    past, position = centre - cell, cell.to(tl.int32) + (tap + 1 - RADIUS)
    # Without antialiasing, torchvision's bicubic follows OpenCV.
    weight = past * (2 * tap - 1) + (1 - tap) if RADIUS == 1 else cubic(tl.abs(past + (1 - tap)), -0.75)
    if PADDING != 0:
        position = tl.minimum(tl.maximum(position, ends[0]), ends[1])
    index = folded(position, ends[2], ends[3], PADDING)
    if PADDING == CONSTANT:
        weight = tl.where(index == position, weight, 0.0)
    return index, weight


@triton.jit
def interpolated(
    source: tl.tuple,
    lanes: tl.tuple,
    lines: tl.tuple,
    RADIUS: tl.constexpr,
    PADDING: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """The colour on the working scale, and the share of it that is not fill.

    For each axis, `lines` has the position counted from the first pixel's centre, and the first and last pixels of the
    extent and of the window.
    """
    TAPS: tl.constexpr = 2 * RADIUS
    zero = tl.full(lines[0][0].shape, 0, tl.float32)
    red, green, blue, cover = zero, zero, zero, zero
    for line in range(TAPS ** (DIMS - 1)):
        y, share = _tap(lines[1], line % TAPS, RADIUS, PADDING)
        start = y * source[3]
        if DIMS == 3:
            z, z_share = _tap(lines[2], line // TAPS, RADIUS, PADDING)
            start, share = start + z * source[4], share * z_share
        for tap in tl.static_range(TAPS):
            x, weight = _tap(lines[0], tap, RADIUS, PADDING)
            offset, weight = start + x * source[2], weight * share
            red, cover = (
                red + tl.load(source[0] + lanes[0] * source[1] + offset).to(tl.float32) * weight,
                cover + weight,
            )
            if LANES == 3:
                green += tl.load(source[0] + lanes[1] * source[1] + offset).to(tl.float32) * weight
                blue += tl.load(source[0] + lanes[2] * source[1] + offset).to(tl.float32) * weight
    if source[0].dtype.element_ty == tl.uint8:
        red, green, blue = red * (1 / 255), green * (1 / 255), blue * (1 / 255)
    return (red, green, blue), cover if PADDING == CONSTANT else zero + 1


@triton.jit
def with_fill(colour: tl.tuple, shown: tl.tensor, fill: tl.tensor, lanes: tl.tuple) -> tl.tuple:
    red = tl.where(shown, colour[0], number(fill + lanes[0]))
    return red, tl.where(shown, colour[1], number(fill + lanes[1])), tl.where(shown, colour[2], number(fill + lanes[2]))


@triton.jit
def faded(colour: tl.tuple, share: tl.tensor, cover: tl.tensor, fill: tl.tensor, lanes: tl.tuple) -> tl.tuple:
    """`share` of the colour, and fill for what `cover` leaves."""
    rest = 1 - cover
    red, green = colour[0] * share + rest * number(fill + lanes[0]), colour[1] * share + rest * number(fill + lanes[1])
    return with_fill((red, green, colour[2] * share + rest * number(fill + lanes[2])), cover != 0, fill, lanes)


@triton.jit
def exact_white(colour: tl.tuple, IS_BOUNDED: tl.constexpr) -> tl.tuple:
    """`functional._pixelwise.with_exact_white` is the reference. A bounded colour exceeds 1 only by rounding."""
    return _white(colour[0], IS_BOUNDED), _white(colour[1], IS_BOUNDED), _white(colour[2], IS_BOUNDED)


@triton.jit
def _white(value: tl.tensor, IS_BOUNDED: tl.constexpr) -> tl.tensor:
    return tl.where(value > 1 - _ROUNDING if IS_BOUNDED else tl.abs(value - 1) < _ROUNDING, 1.0, value)
