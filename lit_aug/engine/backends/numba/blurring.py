"""The kernel for Gaussian blur, in place. See `records` for the conventions."""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import exact_white
from lit_aug.engine.backends.numba.lanes import LANES
from lit_aug.engine.backends.numba.loads import load, load_padded, store, store_padded
from lit_aug.engine.backends.numba.records import Place, sample_of
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional._filters import BLUR_REACH, SMALLEST_SIGMA

OPS = (ops.blur,)
_BLUR = ops.blur.code
_BLOCK = 2 * LANES


@kernel
def blur(table: NDArray, at: int, dims: int, out: NDArray, place: Place, first: int, last: int) -> None:
    for b in range(first, last):
        if table[b, at] != _BLUR:
            continue
        terms, (image, size) = table[b, at + SLOT_HEADER :], sample_of(out, table, place, b)
        across, down = _weights(terms[0], terms[dims]), _weights(terms[1], terms[dims + 1])
        behind = _weights(terms[2], terms[5]) if dims == 3 else down
        other = np.empty(image.shape[1] + _BLOCK, np.float32)
        line = np.empty(size[0] + 2 * len(across) + _BLOCK, np.float32)
        offsets = np.empty((2, max(len(across), len(down), len(behind))), np.int64)
        for c in range(len(image)):
            _along_lines(image[c], other, size[0], across, line, offsets)
            _across_lines(other, image[c], size[0], size[1], down, offsets)
            if dims == 3:
                for n in range(image.shape[1]):
                    other[n] = image[c, n]
                _across_lines(other, image[c], size[0] * size[1], size[2], behind, offsets)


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
    period = max(1, 2 * length - 2)
    return min(position % period, period - position % period)


@routine
def _along_lines(source: NDArray, out: NDArray, width: int, weights: NDArray, line: NDArray, offsets: NDArray) -> None:
    radius = len(weights) - 1
    for k in range(len(weights)):
        offsets[0, k], offsets[1, k] = radius - k, radius + k
    for at in range(0, len(source), width):
        for x in range(0, width, LANES):
            store_padded(line, radius + x, load(source, at + x))
        for k in range(1, radius + 1):
            line[radius - k] = source[at + _mirrored(-k, width)]
            line[radius + width - 1 + k] = source[at + _mirrored(width - 1 + k, width)]
        _weigh(line, offsets, weights, out[at : at + width])


@routine
def _across_lines(source: NDArray, out: NDArray, stride: int, length: int, weights: NDArray, offsets: NDArray) -> None:
    """Along an axis that is `length` long, with `stride` pixels from one place on it to the next."""
    for start in range(0, len(out), stride * length):
        for y in range(length):
            for k in range(len(weights)):
                offsets[0, k] = start + _mirrored(y - k, length) * stride
                offsets[1, k] = start + _mirrored(y + k, length) * stride
            _weigh(source, offsets, weights, out[start + y * stride : start + (y + 1) * stride])


@inlined
def _weigh(source: NDArray, offsets: NDArray, weights: NDArray, out: NDArray) -> None:
    """Add up the pairs of stretches that begin at `offsets`. Two sums at a time do not wait for each other."""
    for x in range(0, len(out), _BLOCK):
        first, second = (load_padded(source, offsets[0, 0] + x), load_padded(source, offsets[0, 0] + x + LANES))
        first, second = first * weights[0], second * weights[0]
        for k in range(np.uintp(1), np.uintp(len(weights))):
            before, after = offsets[0, k] + x, offsets[1, k] + x
            first += (load_padded(source, before) + load_padded(source, after)) * weights[k]
            second += (load_padded(source, before + LANES) + load_padded(source, after + LANES)) * weights[k]
        store(out, x, exact_white(first))
        store(out, x + LANES, exact_white(second))
