"""Formulas on blocks of values: levels, Lab and noise. `lit_aug.functional` has the references."""

import triton
import triton.language as tl

from lit_aug.engine.backends.triton.records import unit
from lit_aug.functional import _lab, _noise, _pixelwise, matrices

LUMA = tl.constexpr(matrices.LUMA)
_HALF_LEVEL = tl.constexpr(_pixelwise.HALF_LEVEL)
_TO_XYZ, _TO_RGB = (tl.constexpr(tuple(each.ravel().tolist())) for each in (_lab.RGB_TO_XYZ, _lab.XYZ_TO_RGB))
_KNEE, _KNEE_ROOT, _SLOPE, _BLACK = map(tl.constexpr, (_lab.KNEE, _lab.KNEE ** (1 / 3), _lab.SLOPE, _lab.BLACK))
_COSINE, _COSINE_TERMS = tl.constexpr(_noise.COSINE), tl.constexpr(len(_noise.COSINE))
_FIRST_FACTOR, _SECOND_FACTOR, _NEXT_STREAM = (
    tl.constexpr(each % 2**32) for each in (_noise.FIRST_FACTOR, _noise.SECOND_FACTOR, _noise.NEXT_STREAM)
)


@triton.jit
def level_of(value: tl.tensor) -> tl.tensor:
    """The nearest of the 256 levels. NaN becomes 0, so the result is safe to index with."""
    scaled = value * 255 + _HALF_LEVEL
    return tl.where(scaled > 0, tl.minimum(scaled, 255.0), 0.0).to(tl.int32)


@triton.jit
def grey_weight(channel: tl.tensor, channels: tl.tensor) -> tl.tensor:
    luma = tl.where(channel == 0, LUMA[0], tl.where(channel == 1, LUMA[1], LUMA[2]))
    return tl.where(channels == 3, luma, 1.0 / channels.to(tl.float32))


@triton.jit
def power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """For bases above 0."""
    return tl.exp2(tl.log2(tl.maximum(base, 1e-37)) * exponent)


@triton.jit
def cosine(turns: tl.tensor) -> tl.tensor:
    """For turns within a half. The library's cosine keeps a table in local memory."""
    square = turns * turns
    result = square * _COSINE[0] + _COSINE[1]
    for term in tl.static_range(2, _COSINE_TERMS):
        result = result * square + _COSINE[term]
    return result


@triton.jit
def shifted_hue(red: tl.tensor, green: tl.tensor, blue: tl.tensor, turns: tl.tensor) -> tl.tuple:
    high = tl.maximum(tl.maximum(red, green), blue)
    chroma = high - tl.minimum(tl.minimum(red, green), blue)
    hue = tl.where(
        red == high, green - blue, tl.where(green == high, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    hue += chroma * (6 * turns)
    return _at_hue(hue, high, chroma), _at_hue(hue - 2 * chroma, high, chroma), _at_hue(hue - 4 * chroma, high, chroma)


@triton.jit
def _at_hue(hue: tl.tensor, high: tl.tensor, chroma: tl.tensor) -> tl.tensor:
    away = tl.minimum(tl.abs(hue), tl.abs(6 * chroma - tl.abs(hue)))
    return high - tl.minimum(tl.maximum(away - chroma, 0.0), chroma)


@triton.jit
def _mixed(words: tl.tensor) -> tl.tensor:
    words = (words ^ (words >> 16)) * _FIRST_FACTOR
    words = (words ^ (words >> 15)) * _SECOND_FACTOR
    return words ^ (words >> 16)


@triton.jit
def noise_words(places: tl.tensor, key: tl.tensor) -> tl.tensor:
    return _mixed(_mixed(places.to(tl.uint32) + tl.load(key).to(tl.uint32)) ^ tl.load(key + 1).to(tl.uint32))


@triton.jit
def uniform_noise(words: tl.tensor) -> tl.tensor:
    return (words & 0xFFFFFF).to(tl.float32) * (1 / 16777216)


@triton.jit
def normal_noise(words: tl.tensor) -> tl.tensor:
    radius = tl.sqrt(tl.log(1 - uniform_noise(words)) * -2)
    return radius * cosine(uniform_noise(_mixed(words + _NEXT_STREAM)) - 0.5)


@triton.jit
def _linear(value: tl.tensor) -> tl.tensor:
    value = unit(value)
    return tl.where(value > 0.04045, power((value + 0.055) / 1.055, 2.4), value / 12.92)


@triton.jit
def _compressed(value: tl.tensor) -> tl.tensor:
    return tl.where(value > _KNEE, power(value, 1 / 3), value * _SLOPE + _BLACK)


@triton.jit
def to_lab(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tuple:
    red, green, blue = _linear(red), _linear(green), _linear(blue)
    x = _compressed(red * _TO_XYZ[0] + green * _TO_XYZ[1] + blue * _TO_XYZ[2])
    y = _compressed(red * _TO_XYZ[3] + green * _TO_XYZ[4] + blue * _TO_XYZ[5])
    z = _compressed(red * _TO_XYZ[6] + green * _TO_XYZ[7] + blue * _TO_XYZ[8])
    return y * 116 - 16, (x - y) * 500, (y - z) * 200


@triton.jit
def _expanded(value: tl.tensor) -> tl.tensor:
    return tl.where(value > _KNEE_ROOT, value * value * value, (value - _BLACK) / _SLOPE)


@triton.jit
def _encoded(value: tl.tensor) -> tl.tensor:
    return unit(tl.where(value > 0.0031308, power(value, 1 / 2.4) * 1.055 - 0.055, value * 12.92))


@triton.jit
def from_lab(lightness: tl.tensor, a: tl.tensor, b: tl.tensor) -> tl.tuple:
    y = (lightness + 16) / 116
    z = y - b / 200
    x, y, z = _expanded(y + a / 500), _expanded(y), _expanded(tl.where(z < 0, 0.0, z))
    return (
        _encoded(x * _TO_RGB[0] + y * _TO_RGB[1] + z * _TO_RGB[2]),
        _encoded(x * _TO_RGB[3] + y * _TO_RGB[4] + z * _TO_RGB[5]),
        _encoded(x * _TO_RGB[6] + y * _TO_RGB[7] + z * _TO_RGB[8]),
    )
