"""The kernel for Gaussian blur, in place. See `records` for the conventions."""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import Vector, aligned, exact_white
from lit_aug.engine.backends.numba.lanes import LANES, floats
from lit_aug.engine.backends.numba.loads import load, load_padded, store, store_padded
from lit_aug.engine.backends.numba.records import Place, read_terms, sample_of
from lit_aug.engine.backends.numba.values import scale_plane
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional._filters import BLUR_REACH, SMALLEST_SIGMA

_BLUR = ops.blur.code
_BLOCK = 4 * LANES  # several sums at a time do not wait for each other


@kernel
def blur(
    table: NDArray, at: int, rescale_at: int, dims: int, out: NDArray, place: Place, first: int, last: int
) -> None:
    """A rescaling follows in the same sweep."""
    rescaling, unchanged = np.empty((place[1], 3), np.float32), (np.float32(1), np.float32(0))
    for b in range(first, last):
        terms, (image, size) = table[b, at + SLOT_HEADER :], sample_of(out, table, place, b)
        read_terms(table[b], -1, rescale_at, rescaling)
        if table[b, at] != _BLUR:
            for c in range(len(image) if rescale_at >= 0 else 0):
                scale_plane(image[c], np.float64(rescaling[c, 0]), np.float64(rescaling[c, 1]), False)
            continue
        across, down = _weights(terms[0], terms[dims]), _weights(terms[1], terms[dims + 1])
        for c in range(len(image)):
            if dims == 3:
                _along_lines(
                    image[c], size[0] * size[1], size[2], _weights(0.0, 1.0), _weights(terms[2], terms[5]), unchanged
                )
            _along_lines(image[c], size[0], size[1], across, down, (rescaling[c, 0], rescaling[c, 1]))


@allocating
def _weights(sigma: float, length: float) -> NDArray:
    """From the middle outward, as far as they matter."""
    sigma = max(sigma, SMALLEST_SIGMA)
    weights, whole = np.empty(min(int(length) // 2, int(BLUR_REACH * sigma)) + 1, np.float32), -1.0
    for k in range(len(weights)):
        weights[k] = math.exp(-0.5 * (k / sigma) ** 2)
        whole += 2 * weights[k]
    for k in range(len(weights)):
        weights[k] /= whole
    return weights


@inlined
def _mirrored(position: int, length: int) -> int:
    if 0 <= position < length:
        return position
    if -length < position < 2 * length - 1:  # one reflection needs no division
        return length - 1 - abs(length - 1 - abs(position))
    period = max(1, 2 * length - 2)
    return min(position % period, period - position % period)


@allocating
def _along_lines(plane: NDArray, width: int, height: int, across: NDArray, down: NDArray, rescaling: tuple) -> None:
    """Each line is blurred along itself into a ring, which stays in the nearest cache, and then across the lines."""
    stride, slots = -(-width // _BLOCK) * _BLOCK, 1
    while slots < min(2 * len(down) - 1, height):
        slots *= 2
    ring = aligned(np.empty(slots * stride + 16, np.float32))
    line, offsets = np.zeros(stride + 2 * len(across), np.float32), np.empty((2, len(down)), np.int64)
    for start in range(0, len(plane), width * height):
        _blur_slice(plane[start : start + width * height], width, across, down, rescaling, ring, slots, line, offsets)


@routine
def _blur_slice(
    plane: NDArray,
    width: int,
    across: NDArray,
    down: NDArray,
    rescaling: tuple,
    ring: NDArray,
    slots: int,
    line: NDArray,
    offsets: NDArray,
) -> None:
    height, stride, ready, (scale, shift) = len(plane) // width, -(-width // _BLOCK) * _BLOCK, 0, rescaling
    snaps = scale == 1 and shift == 0
    for y in range(height):
        while ready < min(y + len(down), height):
            _blur_line(plane[ready * width :], width, across, line, ring[(ready & slots - 1) * stride :])
            ready += 1
        for k in range(len(down)):
            offsets[0, np.uintp(k)] = (_mirrored(y - k, height) & slots - 1) * stride
            offsets[1, np.uintp(k)] = (_mirrored(y + k, height) & slots - 1) * stride
        out = plane[y * width : (y + 1) * width]
        for x in range(0, width, _BLOCK):
            sums = _middle(ring, offsets[0, 0] + x, down[0])
            for k in range(np.uintp(1), np.uintp(len(down))):
                sums = _plus_pair(sums, ring, offsets[0, k] + x, offsets[1, k] + x, down[k])
            if snaps:
                for n in range(4):
                    store(out, x + n * LANES, exact_white(sums[n]))
            else:
                for n in range(4):
                    store(out, x + n * LANES, sums[n] * scale + shift)


@inlined
def _blur_line(source: NDArray, width: int, weights: NDArray, line: NDArray, out: NDArray) -> None:
    radius = len(weights) - 1
    for x in range(0, width, LANES):
        store_padded(line, radius + x, load(source, x))
    for k in range(1, radius + 1):
        line[np.uintp(radius - k)] = source[np.uintp(_mirrored(-k, width))]
        line[np.uintp(radius + width - 1 + k)] = source[np.uintp(_mirrored(width - 1 + k, width))]
    for x in range(radius, radius + width, _BLOCK):
        sums = _middle(line, x, weights[0])
        for k in range(1, radius + 1):
            sums = _plus_pair(sums, line, x - k, x + k, weights[np.uintp(k)])
        for n in range(4):
            store_padded(out, x - radius + n * LANES, sums[n])


@inlined
def _middle(source: NDArray, at: int, weight: float) -> tuple[Vector, ...]:
    share = floats(weight)
    first, second = load_padded(source, at) * share, load_padded(source, at + LANES) * share
    return first, second, load_padded(source, at + 2 * LANES) * share, load_padded(source, at + 3 * LANES) * share


@inlined
def _plus_pair(sums: tuple, source: NDArray, before: int, after: int, weight: float) -> tuple[Vector, ...]:
    return (
        sums[0] + (load_padded(source, before) + load_padded(source, after)) * weight,
        sums[1] + (load_padded(source, before + LANES) + load_padded(source, after + LANES)) * weight,
        sums[2] + (load_padded(source, before + 2 * LANES) + load_padded(source, after + 2 * LANES)) * weight,
        sums[3] + (load_padded(source, before + 3 * LANES) + load_padded(source, after + 3 * LANES)) * weight,
    )
