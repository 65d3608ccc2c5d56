"""The fused kernel. One program makes `BLOCK` pixels of one sample, in all three channels.

A step that needs the image's mean cannot run until every pixel before it is known. So the kernel first runs once
per such phase with `SUMS`, and only adds pixels up: sampling bytes again is cheaper than storing floats.
"""

import triton
import triton.language as tl


@triton.jit
def _pixel(source: tl.tensor, at: tl.tensor, channel_stride: tl.tensor, weight: tl.tensor) -> tl.tuple:
    return (
        tl.load(source + at).to(tl.float32) * weight,
        tl.load(source + at + channel_stride).to(tl.float32) * weight,
        tl.load(source + at + 2 * channel_stride).to(tl.float32) * weight,
    )


@triton.jit
def _plane_at(plane: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.load(plane) * (x + 0.5) + (tl.load(plane + 1) * (y + 0.5) + tl.load(plane + 2))


@triton.jit
def _neighbours(plane: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """Along one axis: the two source pixels, and the share of the second."""
    last = tl.load(plane + 4)
    position = tl.minimum(tl.maximum(_plane_at(plane, x, y), tl.load(plane + 3)), last)
    first = tl.floor(position)
    return first.to(tl.int64), tl.minimum(first + 1, last).to(tl.int64), position - first


@triton.jit
def _turned(
    source: tl.tensor, strides: tl.tuple, planes: tl.tensor, bounds: tl.tensor, x: tl.tensor, y: tl.tensor
) -> tl.tuple:
    """`planes` is `(2 + bounds, 5)`: a linear function each, then the limits of a coordinate or a bound's reach."""
    left, right, across = _neighbours(planes, x, y)
    top, bottom, down = _neighbours(planes + 5, x, y)
    cover = tl.full(x.shape, 1, tl.float32)
    for k in range(2, 2 + bounds):
        inside = tl.load(planes + 5 * k + 3) - tl.abs(_plane_at(planes + 5 * k, x, y))
        cover *= tl.minimum(tl.maximum(inside, 0), 1)
    left, right, top, bottom = left * strides[3], right * strides[3], top * strides[2], bottom * strides[2]
    r0, g0, b0 = _pixel(source, top + left, strides[1], (1 - across) * (1 - down) * cover)
    r1, g1, b1 = _pixel(source, top + right, strides[1], across * (1 - down) * cover)
    r2, g2, b2 = _pixel(source, bottom + left, strides[1], (1 - across) * down * cover)
    r3, g3, b3 = _pixel(source, bottom + right, strides[1], across * down * cover)
    return r0 + r1 + r2 + r3, g0 + g1 + g2 + g3, b0 + b1 + b2 + b3, cover


@triton.jit
def _aligned(
    source: tl.tensor,
    strides: tl.tuple,
    tables: tl.tensor,
    taps: tl.tensor,
    length: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
) -> tl.tuple:
    """`tables` is `(1 + 2 * taps, length)`, with x's columns and then y's: the cover, then sources and weights."""
    red, green, blue = tl.zeros(x.shape, tl.float32), tl.zeros(x.shape, tl.float32), tl.zeros(x.shape, tl.float32)
    for y_tap in range(taps):
        row = tl.load(tables + (1 + 2 * y_tap) * length + y).to(tl.int64) * strides[2]
        row_weight = tl.load(tables + (2 + 2 * y_tap) * length + y)
        for x_tap in range(taps):
            column = tl.load(tables + (1 + 2 * x_tap) * length + x).to(tl.int64) * strides[3]
            weight = tl.load(tables + (2 + 2 * x_tap) * length + x) * row_weight
            r, g, b = _pixel(source, row + column, strides[1], weight)
            red, green, blue = red + r, green + g, blue + b
    return red, green, blue, tl.load(tables + x) * tl.load(tables + y)


@triton.jit
def _unit(value: tl.tensor) -> tl.tensor:
    return tl.where(value < 0, 0, tl.where(value > 1, 1, value))


@triton.jit
def _filled(
    value: tl.tensor, cover: tl.tensor, fill: tl.tensor, BYTES: tl.constexpr, CLAMPS: tl.constexpr
) -> tl.tensor:
    if BYTES:
        value = tl.math.div_rn(value, 255.0)
    value += (1 - cover) * tl.load(fill)
    if CLAMPS:
        value = _unit(value)
    return value


@triton.jit
def _recolored(row: tl.tensor, red: tl.tensor, green: tl.tensor, blue: tl.tensor, mean: tl.tuple) -> tl.tensor:
    offset = tl.load(row + 3) + tl.load(row + 4) * mean[0] + tl.load(row + 5) * mean[1] + tl.load(row + 6) * mean[2]
    return _unit(tl.load(row) * red + tl.load(row + 1) * green + tl.load(row + 2) * blue + offset)


# These differ from batch to batch, and each value that Triton specialises on would be another compile.
@triton.jit(do_not_specialize=["geometry_stride", "terms", "step_count", "means_stride", "phase"])
def fused_stage(
    source: tl.tensor,
    source_strides: tl.tuple,
    source_rows: tl.tensor,
    out: tl.tensor,
    out_strides: tl.tuple,
    rows: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    geometry: tl.tensor,
    geometry_stride: tl.tensor,
    terms: tl.tensor,
    fill: tl.tensor,
    sizes: tl.tensor,
    steps: tl.tensor,
    phases: tl.tensor,
    step_count: tl.tensor,
    rescaling: tl.tensor,
    means: tl.tensor,
    means_stride: tl.tensor,
    phase: tl.tensor,
    TURNED: tl.constexpr,
    BYTES: tl.constexpr,
    CLAMPS: tl.constexpr,
    SUMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Apply the `(B, K, 3, 7)` `steps` whose `phases` are at most `phase`; `terms` counts bounds or taps."""
    blocks = tl.cdiv(width * height, BLOCK)
    n, block = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    sample = tl.load(rows + n)
    places = block * BLOCK + tl.arange(0, BLOCK)
    x, y = places % width, tl.minimum(places // width, height - 1)
    source += tl.load(source_rows + n) * source_strides[0]
    geometry += n * geometry_stride
    if TURNED:
        red, green, blue, cover = _turned(source, source_strides, geometry, terms, x, y)
    else:
        red, green, blue, cover = _aligned(source, source_strides, geometry, terms, width + height, x, width + y)
    red = _filled(red, cover, fill, BYTES, CLAMPS)
    green = _filled(green, cover, fill + 1, BYTES, CLAMPS)
    blue = _filled(blue, cover, fill + 2, BYTES, CLAMPS)

    for k in range(step_count):
        own_phase = tl.load(phases + sample * step_count + k)
        if own_phase <= phase:
            step, at = steps + (sample * step_count + k) * 21, means + own_phase * means_stride + n * 3
            mean = tl.load(at), tl.load(at + 1), tl.load(at + 2)
            red, green, blue = (
                _recolored(step, red, green, blue, mean),
                _recolored(step + 7, red, green, blue, mean),
                _recolored(step + 14, red, green, blue, mean),
            )

    if SUMS:  # `out` is (samples, blocks, 3): this block's part of the mean over the pixels that are not filler
        true_width, true_height = tl.load(sizes + 2 * sample), tl.load(sizes + 2 * sample + 1)
        real, count = (x < true_width) & (places // width < true_height), (true_width * true_height).to(tl.float32)
        out += (n * blocks + block) * 3
        tl.store(out, tl.sum(tl.where(real, red, 0)) / count)
        tl.store(out + 1, tl.sum(tl.where(real, green, 0)) / count)
        tl.store(out + 2, tl.sum(tl.where(real, blue, 0)) / count)
    else:
        out += sample * out_strides[0] + y.to(tl.int64) * out_strides[2] + x * out_strides[3]
        terms_at, exists = rescaling + sample * 6, places < width * height
        tl.store(out, red * tl.load(terms_at) + tl.load(terms_at + 1), exists)
        tl.store(out + out_strides[1], green * tl.load(terms_at + 2) + tl.load(terms_at + 3), exists)
        tl.store(out + 2 * out_strides[1], blue * tl.load(terms_at + 4) + tl.load(terms_at + 5), exists)
