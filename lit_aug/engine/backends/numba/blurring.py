"""The kernel for Gaussian blur, in place. See `records` for the conventions."""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.lanes import LANES, floats
from lit_aug.engine.backends.numba.loads import load, load_padded, store
from lit_aug.engine.backends.numba.records import Place, sample_of
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional._filters import BLUR_REACH, SMALLEST_SIGMA

OPS = (ops.blur,)
_BLUR = ops.blur.code


@kernel
def blur(table: NDArray, at: int, dims: int, out: NDArray, place: Place, first: int, last: int) -> None:
    for b in range(first, last):
        if table[b, at] != _BLUR:
            continue
        terms, (image, size) = table[b, at + SLOT_HEADER :], sample_of(out, table, place, b)
        other = np.empty(image.shape[1], np.float32)
        across, down = _weights(terms[0], terms[dims]), _weights(terms[1], terms[dims + 1])
        line = np.empty(size[0] + 2 * len(across) + LANES, np.float32)
        for c in range(len(image)):
            _along_lines(image[c], other, size[0], across, line)
            _across_lines(other, image[c], size[0], size[1], down)
            if dims == 3:
                for n in range(len(other)):
                    other[n] = image[c, n]
                _across_lines(other, image[c], size[0] * size[1], size[2], _weights(terms[2], terms[5]))


@kernel
def _weights(sigma: float, length: float) -> NDArray:
    """From the middle outward, as far as they matter."""
    sigma = max(sigma, SMALLEST_SIGMA)
    weights, whole = np.empty(min(int(length) // 2, int(BLUR_REACH * sigma) + 1) + 1, np.float32), -1.0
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
def _along_lines(source: NDArray, out: NDArray, width: int, weights: NDArray, line: NDArray) -> None:
    radius = len(weights) - 1
    for at in range(0, len(source), width):
        for x in range(0, width, LANES):
            store(line, radius + x, load(source, at + x))
        for k in range(1, radius + 1):
            line[radius - k] = source[at + _mirrored(-k, width)]
            line[radius + width - 1 + k] = source[at + _mirrored(width - 1 + k, width)]
        for x in range(radius, radius + width, LANES):
            value = load_padded(line, x) * weights[0]
            for k in range(1, radius + 1):
                value += (load_padded(line, x - k) + load_padded(line, x + k)) * weights[np.uintp(k)]
            store(out, at + x - radius, value)


@routine
def _across_lines(source: NDArray, out: NDArray, stride: int, length: int, weights: NDArray) -> None:
    """Along an axis that is `length` long, with `stride` pixels from one place on it to the next."""
    for start in range(0, len(source), stride * length):
        for y in range(length):
            target = out[start + y * stride : start + (y + 1) * stride]
            for k in range(len(weights)):
                before, after = start + _mirrored(y - k, length) * stride, start + _mirrored(y + k, length) * stride
                weight = weights[k] if k else weights[0] / np.float32(2)
                for x in range(0, stride, LANES):
                    earlier = load(target, x) if k else floats(0)
                    store(target, x, earlier + (load(source, before + x) + load(source, after + x)) * weight)
