"""The kernel for dense noise, in place. `functional._noise` is the reference."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import Vector, blend, log, unit
from lit_aug.engine.backends.numba.lanes import LANES, counting, floats, sqrt
from lit_aug.engine.backends.numba.loads import load, store
from lit_aug.engine.backends.numba.records import Place, box_at, sample_of
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional._noise import COSINE, FIRST_FACTOR, NEXT_STREAM, SECOND_FACTOR

OPS = ops.add_noise, ops.add_clipped_noise, ops.blend_with_noise, ops.erase_with_noise
_ADD, _ADD_CLIPPED, _BLEND, _ERASE = (op.code for op in OPS)


@kernel
def make_noise(table: NDArray, at: int, dims: int, out: NDArray, place: Place, first: int, last: int) -> None:
    for b in range(first, last):
        code, terms, (image, size) = int(table[b, at]), table[b, at + SLOT_HEADER :], sample_of(out, table, place, b)
        for c in range(len(image)):
            plane, before = image[c], c * image.shape[1]
            if code == _ERASE:
                _erase(plane, before, size, box_at(terms, 0, dims), terms[2 * dims :])
            for x in range(0, len(plane) if code in (_ADD, _ADD_CLIPPED, _BLEND) else 0, LANES):
                words, value = _words(before + x, terms[1], terms[2]), load(plane, x)
                if code == _BLEND:
                    value = blend(value, _uniform(words), floats(terms[0]))
                else:
                    value = value + terms[3] + _normal(words) * terms[0]
                store(plane, x, unit(value) if code == _ADD_CLIPPED else value)


@routine
def _erase(plane: NDArray, before: int, size: tuple, box: tuple, key: NDArray) -> None:
    start, stop = box
    for z in range(start[2], stop[2]):
        for y in range(start[1], stop[1]):
            at = (z * size[1] + y) * size[0]
            for x in range(at + start[0], at + stop[0], LANES):
                store(plane[: at + stop[0]], x, _normal(_words(before + x, key[0], key[1])))


@inlined
def _mixed(words: Vector) -> Vector:
    words = (words ^ words >> 16) * FIRST_FACTOR
    words = (words ^ words >> 15) * SECOND_FACTOR
    return words ^ words >> 16


@inlined
def _words(place: int, first_key: float, second_key: float) -> Vector:
    return _mixed(_mixed(counting() + np.int32(place + int(first_key))) ^ int(second_key))


@inlined
def _uniform(words: Vector) -> Vector:
    return floats(words & 0xFFFFFF) * 2.0**-24


@inlined
def _normal(words: Vector) -> Vector:
    turns = _uniform(_mixed(words + NEXT_STREAM)) - 0.5
    square, cosine = turns * turns, floats(COSINE[0])
    for term in COSINE[1:]:
        cosine = cosine * square + term
    return sqrt(log(1 - _uniform(words)) * -2) * cosine
