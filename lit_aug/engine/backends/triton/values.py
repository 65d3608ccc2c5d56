"""The ops that need only the pixel, and perhaps a statistic. `engine.ops` has the references.

An op is known by its bit, `1 << code`. A kernel's `OPS` has the bits of all that its slots can hold, and the others
are not compiled in. All pixels of a program belong to one sample, so they take the same branch.
"""

import triton
import triton.language as tl

from lit_aug.engine import ops
from lit_aug.engine.backends.triton.formulas import (
    LUMA,
    cosine,
    from_lab,
    grey_weight,
    level_of,
    noise_words,
    normal_noise,
    power,
    shifted_hue,
    to_lab,
    uniform_noise,
)
from lit_aug.engine.backends.triton.records import SLOT_HEADER, from_level, in_box, meets_box, number, op_at, unit
from lit_aug.functional import _pixelwise, _tones

KNOWN_OPS: set[ops.Op] = set()


def bits(*members: ops.Op) -> tl.constexpr:
    KNOWN_OPS.update(members)
    return tl.constexpr(sum(1 << op.code for op in members))


BRIGHTNESS, SATURATION, HUE, INVERT = map(bits, (ops.brightness, ops.saturation, ops.hue, ops.invert))
POSTERIZE, SOLARIZE, GAMMA = map(bits, (ops.posterize, ops.solarize, ops.gamma))
AUTOCONTRAST, EQUALIZE, ROUNDED_CONTRAST = map(bits, (ops.autocontrast, ops.equalize, ops.rounded_contrast))
RESCALE, WINDOW, ERASE, ERASE_WITH_NOISE = map(bits, (ops.rescale, ops.window, ops.erase, ops.erase_with_noise))
ADD_NOISE, CLIPS_NOISE = bits(ops.add_noise, ops.add_clipped_noise), bits(ops.add_clipped_noise)
CONTRAST, BLEND_WITH_NOISE = bits(ops.contrast), bits(ops.blend_with_noise)
RECOLOR, BY_MEAN = bits(ops.recolor, ops.recolor_by_mean), bits(ops.recolor_by_mean)
HSV_HUE, SOLARIZE_ADD = bits(ops.hsv_hue), bits(ops.solarize_add)
TO_LAB, FROM_LAB = bits(ops.to_lab), bits(ops.from_lab)
_ACROSS_CHANNELS = bits(
    ops.saturation, ops.hue, ops.hsv_hue, ops.recolor, ops.recolor_by_mean, ops.to_lab, ops.from_lab
)

ABOUT_MEAN, BETWEEN_EXTREMES = bits(ops.scale_about_mean), bits(ops.gamma_between_extremes)
STANDARDIZE, NONZERO = bits(ops.standardize, ops.standardize_nonzero), bits(ops.standardize_nonzero)
PERCENTILES, POOLED_PERCENTILES = bits(ops.percentiles, ops.channel_percentiles), bits(ops.percentiles)
WITHIN_EXTREMES, KEEPS_STATISTICS = bits(ops.scale_within_extremes), bits(ops.gamma_keeping_statistics)
USES_EXTREMES = bits(
    ops.autocontrast,
    ops.gamma_between_extremes,
    ops.standardize,
    ops.scale_within_extremes,
    ops.gamma_keeping_statistics,
)
TAKES_TWO_ROUNDS = bits(ops.standardize, ops.standardize_nonzero, ops.gamma_keeping_statistics)
NO_OP = tl.constexpr(1 << ops.SKIP)

STATISTICS = tl.constexpr(256)  # numbers for each channel of a sample: a curve over the levels, or these:
MEAN, LOW, HIGH, SCALE, SHIFT = map(tl.constexpr, range(5))
_FLAT_SPAN, _ROUNDING = tl.constexpr(_tones.FLAT_SPAN), tl.constexpr(_pixelwise.ROUNDING)
_THRESHOLD_SLACK, _UPPER_HALF = tl.constexpr(_tones.THRESHOLD_SLACK), tl.constexpr(_tones.UPPER_HALF)
_ONLY_CLAMPS_GREY = bits(ops.clamp, ops.saturation, ops.hue, ops.hsv_hue)


@triton.jit
def apply_slots(
    colour: tl.tuple,
    row: tl.tensor,
    at: tl.tensor,
    end: tl.tensor,
    lanes: tl.tuple,
    pixels: tl.tuple,
    sample: tl.tuple,
    OPS: tl.constexpr,
    DIMS: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """The slots from the column `at` up to `end`. `sample` is its channels, its pixels and its statistics."""
    red, green, blue = colour
    while at < end:
        bit, terms = op_at(row + at), row + at + SLOT_HEADER
        if LANES == 3 and _ACROSS_CHANNELS & OPS != 0 and bit & _ACROSS_CHANNELS != 0:
            red, green, blue = _change_colour(red, green, blue, bit, terms, sample[2], OPS)
        elif RESCALE & OPS != 0 and bit == RESCALE:
            red, green = _rescaled(red, terms + lanes[0], sample[0]), _rescaled(green, terms + lanes[1], sample[0])
            blue = _rescaled(blue, terms + lanes[2], sample[0])
        elif bit != NO_OP:
            red = _change_value(red, lanes[0], bit, terms, pixels, sample, OPS, DIMS)
            if LANES == 3:
                green = _change_value(green, lanes[1], bit, terms, pixels, sample, OPS, DIMS)
                blue = _change_value(blue, lanes[2], bit, terms, pixels, sample, OPS, DIMS)
        at += tl.load(row + at + 1).to(tl.int32)
    return red, green, blue


@triton.jit
def takes_an_op(row: tl.tensor, at: tl.tensor, end: tl.tensor) -> tl.tensor:
    while (at < end) & (tl.load(row + at, at < end, 0) == 0):
        at += tl.load(row + at + 1).to(tl.int32)
    return at < end


@triton.jit
def _rescaled(value: tl.tensor, terms: tl.tensor, channels: tl.tensor) -> tl.tensor:
    return value * number(terms) + number(terms + channels)


@triton.jit
def _change_value(
    value: tl.tensor,
    channel: tl.tensor,
    bit: tl.tensor,
    terms: tl.tensor,
    pixels: tl.tuple,
    sample: tl.tuple,
    OPS: tl.constexpr,
    DIMS: tl.constexpr,
) -> tl.tensor:
    channels, count, statistics = sample
    own, places = statistics + channel * STATISTICS, pixels[3].to(tl.int64) + channel.to(tl.int64) * count
    if BRIGHTNESS & OPS != 0 and bit == BRIGHTNESS:
        value = unit(value * number(terms))
    if CONTRAST & OPS != 0 and bit == CONTRAST:
        mean = tl.load(statistics + MEAN) * 0
        for each in range(channels):
            mean += tl.load(statistics + each * STATISTICS + MEAN) * grey_weight(channels * 0 + each, channels)
        value = unit(mean + (value - mean) * number(terms))
    if ROUNDED_CONTRAST & OPS != 0 and bit == ROUNDED_CONTRAST:
        level = from_level(level_of(tl.load(statistics + MEAN) / 255))
        value = unit(level + (value - level) * number(terms))
    if RECOLOR & OPS != 0 and bit & RECOLOR != 0:  # of one channel
        value = value * number(terms) + number(terms + 1)
        if BY_MEAN & OPS != 0 and bit == BY_MEAN:
            value += number(terms + 2) * tl.load(own + MEAN)
        value = unit(value)
    if INVERT & OPS != 0 and bit == INVERT:
        value = unit(1 - value)
    if _ONLY_CLAMPS_GREY & OPS != 0 and bit & _ONLY_CLAMPS_GREY != 0:
        value = unit(value)
    if POSTERIZE & OPS != 0 and bit == POSTERIZE:
        value = _posterized(value, number(terms))
    if SOLARIZE & OPS != 0 and bit == SOLARIZE:
        value = tl.where(value < number(terms) - _THRESHOLD_SLACK, value, 1 - value)
    if SOLARIZE_ADD & OPS != 0 and bit == SOLARIZE_ADD:
        value = tl.where(value < _UPPER_HALF, tl.minimum(value + number(terms), 1.0), value)
    if AUTOCONTRAST & OPS != 0 and bit == AUTOCONTRAST:
        span = tl.load(own + HIGH) - tl.load(own + LOW)
        value = unit(tl.where(span > _FLAT_SPAN, _share_of(value - tl.load(own + LOW), span), value))
    if EQUALIZE & OPS != 0 and bit == EQUALIZE:
        equalized = tl.load(own + level_of(value))
        value = tl.where(equalized < 0, value, equalized)
    if GAMMA & OPS != 0 and bit == GAMMA:
        value = _raised(value, number(terms))
    if WINDOW & OPS != 0 and bit == WINDOW:
        value = unit(_share_of(value - (number(terms) - number(terms + 1) / 2), number(terms + 1)))
    if ERASE & OPS != 0 and bit == ERASE:
        value = tl.where(in_box(terms, pixels, DIMS), number(terms + 2 * DIMS + channel), value)
    if ERASE_WITH_NOISE & OPS != 0 and bit == ERASE_WITH_NOISE:  # noqa: SIM102
        if meets_box(terms, pixels, DIMS):
            value = tl.where(in_box(terms, pixels, DIMS), normal_noise(noise_words(places, terms + 2 * DIMS)), value)
    if ADD_NOISE & OPS != 0 and bit & ADD_NOISE != 0:
        value = value + number(terms + 3) + normal_noise(noise_words(places, terms + 1)) * number(terms)
        value = tl.where(bit == CLIPS_NOISE, unit(value), value)
    if BLEND_WITH_NOISE & OPS != 0 and bit == BLEND_WITH_NOISE:
        value = value * (1 - number(terms)) + uniform_noise(noise_words(places, terms + 1)) * number(terms)
    return _change_intensity(value, own, bit, terms, sample, OPS)


@triton.jit
def _share_of(part: tl.tensor, whole: tl.tensor) -> tl.tensor:
    """A GPU multiplies by the reciprocal, which may leave the whole just short of 1."""
    return tl.where(part == whole, 1.0, part / whole)


@triton.jit
def _raised(value: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    return unit(tl.where(value > 0, power(value, exponent), value * 0))


@triton.jit
def curved(value: tl.tensor, own: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """A gamma curve from 0 at the channel's lowest value to 1 at its highest. `own` are its statistics."""
    low, high = tl.load(own + LOW), tl.load(own + HIGH)
    return _raised(_share_of(value - low, tl.where(high > low, high - low, 1.0)), exponent)


@triton.jit
def _change_intensity(
    value: tl.tensor, own: tl.tensor, bit: tl.tensor, terms: tl.tensor, sample: tl.tuple, OPS: tl.constexpr
) -> tl.tensor:
    """The ops for scans, each of which has a slot to itself. `own` are the channel's statistics."""
    channels, _, statistics = sample
    if ABOUT_MEAN & OPS != 0 and bit == ABOUT_MEAN:
        value = tl.load(own + MEAN) + (value - tl.load(own + MEAN)) * number(terms)
    if WITHIN_EXTREMES & OPS != 0 and bit == WITHIN_EXTREMES:
        value = tl.load(own + MEAN) + (value - tl.load(own + MEAN)) * number(terms)
        value = tl.minimum(
            tl.maximum(value, tl.load(own + LOW), tl.PropagateNan.ALL), tl.load(own + HIGH), tl.PropagateNan.ALL
        )
    if KEEPS_STATISTICS & OPS != 0 and bit == KEEPS_STATISTICS:
        bent = curved(value, own, number(terms)) * tl.load(own + SCALE) + tl.load(own + SHIFT)
        value = tl.where(tl.load(own + SCALE) > 0, bent, value)
    if STANDARDIZE & OPS != 0 and bit & STANDARDIZE != 0:
        score = (value - tl.load(own + MEAN)) * tl.load(own + SCALE) + tl.load(own + SHIFT)
        value = tl.where(value == 0, 0.0, score) if NONZERO & OPS != 0 else score
    if BETWEEN_EXTREMES & OPS != 0 and bit == BETWEEN_EXTREMES:
        low, high = tl.load(own + LOW), tl.load(own + HIGH)
        for each in range(channels):
            low = tl.minimum(low, tl.load(statistics + each * STATISTICS + LOW))
            high = tl.maximum(high, tl.load(statistics + each * STATISTICS + HIGH))
        share = _share_of(value - low, tl.where(high > low, high - low, 1.0))
        value = low + (high - low) * _raised(share, number(terms))
    if PERCENTILES & OPS != 0 and bit & PERCENTILES != 0:
        found = statistics if POOLED_PERCENTILES & OPS != 0 else own
        black, white = tl.load(found + LOW), tl.load(found + HIGH)
        noise = tl.maximum(tl.abs(black), tl.abs(white)) * _ROUNDING
        value -= black
        if white - black > noise:
            value = tl.math.div_rn(value, tl.broadcast_to(white - black, value.shape))
        else:
            value = tl.where(tl.abs(value) <= noise, 0.0, value)
        value = tl.where(number(terms + 4) != 0, unit(value), value)
    return value


@triton.jit
def _posterized(value: tl.tensor, amount: tl.tensor) -> tl.tensor:
    depth = (amount + 0.5).to(tl.int32)
    depth -= tl.where(depth - amount == 0.5, depth & 1, 0)  # a half rounds to even
    kept = level_of(value) & (256 - ((depth * 0 + 256) >> tl.minimum(depth, 8)))
    return tl.where(depth < 8, from_level(kept), value)


@triton.jit
def _change_colour(
    red: tl.tensor,
    green: tl.tensor,
    blue: tl.tensor,
    bit: tl.tensor,
    terms: tl.tensor,
    statistics: tl.tensor,
    OPS: tl.constexpr,
) -> tl.tuple:
    if SATURATION & OPS != 0 and bit == SATURATION:
        factor = number(terms)
        grey = (red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]) * (1 - factor)
        red, green, blue = unit(red * factor + grey), unit(green * factor + grey), unit(blue * factor + grey)
    if HUE & OPS != 0 and bit == HUE:
        turns = number(terms)
        cos = cosine(turns)
        sin = cosine(tl.abs(turns) - 0.25) * tl.where(turns < 0, -0.57735027, 0.57735027)  # over the root of 3
        grey = (red + green + blue) * ((1 - cos) / 3)
        red, green, blue = (
            unit(grey + red * cos + (blue - green) * sin),
            unit(grey + green * cos + (red - blue) * sin),
            unit(grey + blue * cos + (green - red) * sin),
        )
    if HSV_HUE & OPS != 0 and bit == HSV_HUE:
        red, green, blue = shifted_hue(unit(red), unit(green), unit(blue), number(terms))
    if RECOLOR & OPS != 0 and bit & RECOLOR != 0:
        red, green, blue = (
            _recolored(red, green, blue, 0, bit, terms, statistics, OPS),
            _recolored(red, green, blue, 1, bit, terms, statistics, OPS),
            _recolored(red, green, blue, 2, bit, terms, statistics, OPS),
        )
    if TO_LAB & OPS != 0 and bit == TO_LAB:
        red, green, blue = to_lab(red, green, blue)
    if FROM_LAB & OPS != 0 and bit == FROM_LAB:
        red, green, blue = from_lab(red, green, blue)
    return red, green, blue


@triton.jit
def _recolored(
    red: tl.tensor,
    green: tl.tensor,
    blue: tl.tensor,
    CHANNEL: tl.constexpr,
    bit: tl.tensor,
    terms: tl.tensor,
    statistics: tl.tensor,
    OPS: tl.constexpr,
) -> tl.tensor:
    factors, offset = terms + 3 * CHANNEL, number(terms + 9 + CHANNEL)
    if BY_MEAN & OPS != 0 and bit == BY_MEAN:
        for each in tl.static_range(3):
            offset += number(factors + 12 + each) * tl.load(statistics + STATISTICS * each)
    return unit(red * number(factors) + green * number(factors + 1) + blue * number(factors + 2) + offset)
