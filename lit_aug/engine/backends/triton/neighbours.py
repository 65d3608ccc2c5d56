"""The ops that begin a kernel by reading other pixels: of their own sample, or of its partner."""

import triton
import triton.language as tl

from lit_aug.engine import ops
from lit_aug.engine.backends.triton.filters import exact_white, mirrored
from lit_aug.engine.backends.triton.records import in_box, load_pixel, meets_box, number, offset_of, unit
from lit_aug.engine.backends.triton.values import bits
from lit_aug.functional import _filters

SHARPEN, BLUR, MIXUP, CUTMIX = map(bits, (ops.sharpen, ops.blur, ops.mixup, ops.cutmix))
FIRST_CHANNEL = bits(ops.repeat_first_channel)
_SMALLEST_SIGMA, _BLUR_REACH = map(tl.constexpr, (_filters.SMALLEST_SIGMA, _filters.BLUR_REACH))


@triton.jit
def sharpened(
    colour: tl.tuple,
    source: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    size: tl.tuple,
    terms: tl.tensor,
    LANES: tl.constexpr,
) -> tl.tuple:
    """Pillow's smoothing has 5 in the middle and 1 around it. The outermost pixels stay."""
    x, y, offset = pixels[0], pixels[1], offset_of(source, pixels)
    inner = (x > 0) & (x < size[0] - 1) & (y > 0) & (y < size[1] - 1)
    red, green, blue = colour[0] * 9, colour[1] * 9, colour[2] * 9
    for tap in range(9):
        step = source[2] * (tap % 3 - 1) + source[3] * (tap // 3 - 1)
        other = load_pixel(source, lanes, offset + tl.where(inner, step, 0), LANES)
        red, green, blue = red - other[0], green - other[1], blue - other[2]
    gain = tl.where(inner, (number(terms) - 1) / 13, 0.0)
    return unit(colour[0] + red * gain), unit(colour[1] + green * gain), unit(colour[2] + blue * gain)


@triton.jit
def blurred(
    source: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    size: tl.tuple,
    terms: tl.tensor,
    AXIS: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """Along one axis."""
    sigma, own, last = tl.maximum(number(terms + AXIS), _SMALLEST_SIGMA), pixels[AXIS], size[AXIS] - 1
    radius = tl.minimum(number(terms + DIMS + AXIS) / 2, sigma * _BLUR_REACH).to(tl.int32)
    offset, stride, whole = offset_of(source, pixels), source[2 + AXIS], sigma * 0
    red = tl.full(offset.shape, 0, tl.float32)
    green, blue, first, end = red, red, pixels[5][0], pixels[5][1]
    is_inner = (first[AXIS] >= radius) & (end[AXIS] + radius <= size[AXIS])
    tl.assume(radius >= 0)
    for tap in range(-radius, radius + 1):
        away = (last * 0 + tap).to(tl.float32) / sigma
        weight = tl.exp(away * away * -0.5)
        if is_inner:
            moved = source[0] + tap * stride, source[1]
            other = load_pixel(moved, lanes, offset, LANES)
        else:
            if radius <= last:
                position = last - tl.abs(last - tl.abs(own + tap))
            else:
                position = mirrored(own + tap, last * 0, last, 0)
            other = load_pixel(source, lanes, offset + (position - own) * stride, LANES)
        red, green, blue = red + other[0] * weight, green + other[1] * weight, blue + other[2] * weight
        whole += weight
    scale = 1 / whole
    colour = red * scale, green * scale, blue * scale
    return exact_white(colour, False) if AXIS == DIMS - 1 else colour


@triton.jit
def mixed(
    colour: tl.tuple,
    partner: tl.tuple,
    lanes: tl.tuple,
    pixels: tl.tuple,
    bit: tl.tensor,
    terms: tl.tensor,
    OPS: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    red, green, blue = colour
    if MIXUP & OPS != 0 and bit == MIXUP:
        other, share = load_pixel(partner, lanes, offset_of(partner, pixels), LANES), number(terms + 1)
        red, green = red + (other[0] - red) * share, green + (other[1] - green) * share
        blue += (other[2] - blue) * share
    if CUTMIX & OPS != 0 and bit == CUTMIX:  # noqa: SIM102
        if meets_box(terms + 1, pixels, DIMS):
            other, pasted = (
                load_pixel(partner, lanes, offset_of(partner, pixels), LANES),
                in_box(terms + 1, pixels, DIMS),
            )
            red, green = tl.where(pasted, other[0], red), tl.where(pasted, other[1], green)
            blue = tl.where(pasted, other[2], blue)
    return red, green, blue
