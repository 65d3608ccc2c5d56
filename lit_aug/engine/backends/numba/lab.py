"""Kernels for Lab and colour hints, with the constants of kornia and scikit-image."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import inlined, kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import Vector, unit
from lit_aug.engine.backends.numba.lanes import LANES, floats, ints, reinterpret, sqrt, where
from lit_aug.engine.backends.numba.loads import (
    fence,
    holds_bytes,
    load,
    load_padded,
    prefetch,
    store,
    store_padded,
    store_past_cache,
)
from lit_aug.engine.backends.numba.records import Place, sample_of
from lit_aug.functional._lab import AB_SCALE, L_MIDDLE, L_SCALE, RGB_TO_XYZ

OPS = ops.to_lab, ops.from_lab
_TO_LAB, _FROM_LAB = (op.code for op in OPS)
_BLOCK = 256  # pixels
_TO_XYZ, _TO_RGB = (tuple(map(tuple, matrix)) for matrix in (RGB_TO_XYZ, np.linalg.inv(RGB_TO_XYZ)))
# sRGB's power 2.4 is a square times this polynomial for the power 0.4, highest term first.
_BASES = np.linspace(0.09, 1, 200)
_POWER = tuple(np.polyfit(_BASES, _BASES**0.4, 7, w=_BASES**0.8))
_ERRORS = 0.11 * np.cos(np.linspace(0, np.pi, 50))
_FIT = tuple(np.polyfit(_ERRORS, (1 + _ERRORS) ** (-2 / 3), 3))


@inlined
def _linear_at(plane: NDArray, at: int) -> Vector:
    value, top = (floats(load(plane, at)), 255) if holds_bytes(plane) else (unit(floats(load(plane, at))), 1)
    base = value * (1 / 1.055 / top) + 0.055 / 1.055
    square = base * base
    power = base * _POWER[0] + _POWER[1]
    for n in range(2, len(_POWER), 2):  # two terms at a time halves the chain of waits
        power = power * square + (base * _POWER[n] + _POWER[n + 1])
    return where(value > 0.04045 * top, square * power, value * (1 / 12.92 / top))


@inlined
def _cube_root(value: Vector) -> Vector:
    """The exponent's bits give the inverse root within 4%, and a polynomial in its error corrects that."""
    guess = reinterpret(ints(floats(reinterpret(value)) * (-1 / 3) + 0x54A21D2A))
    root = value * guess * guess
    error = root * guess - 1
    return root * ((error * _FIT[0] + _FIT[1]) * (error * error) + (error * _FIT[2] + _FIT[3]))


@inlined
def _mixed(row: tuple, first: Vector, second: Vector, third: Vector) -> Vector:
    return first * row[0] + second * row[1] + third * row[2]


@inlined
def _compressed(value: Vector) -> Vector:
    return where(value > 0.008856, _cube_root(value), value * 7.787 + 4 / 29)


@inlined
def _lab_of(r: Vector, g: Vector, b: Vector) -> tuple[Vector, Vector, Vector]:
    x, y = _compressed(_mixed(_TO_XYZ[0], r, g, b)), _compressed(_mixed(_TO_XYZ[1], r, g, b))
    return y * 116 - 16, (x - y) * 500, (y - _compressed(_mixed(_TO_XYZ[2], r, g, b))) * 200


@inlined
def _expanded(value: Vector) -> Vector:
    return where(value > 0.2068966, value * value * value, (value - 4 / 29) * (1 / 7.787))


@inlined
def _encoded(value: Vector) -> Vector:
    root = _cube_root(value)  # the power 1 / 2.4 is a third and a twelfth
    return unit(where(value > 0.0031308, root * sqrt(sqrt(root)) * 1.055 - 0.055, value * 12.92))


@routine
def _to_lab(image: NDArray) -> None:
    for at in range(0, image.shape[1], LANES):
        lab = _lab_of(_linear_at(image[0], at), _linear_at(image[1], at), _linear_at(image[2], at))
        for c in range(3):
            store(image[c], at, lab[c])


@routine
def _from_lab(image: NDArray) -> None:
    for at in range(0, image.shape[1], LANES):
        y = (load(image[0], at) + 16) * (1 / 116)
        x, z = y + load(image[1], at) * (1 / 500), y - load(image[2], at) * (1 / 200)
        x, y, z = _expanded(x), _expanded(y), _expanded(where(z < 0, 0, z))
        for c in range(3):
            store(image[c], at, _encoded(_mixed(_TO_RGB[c], x, y, z)))


@kernel
def convert(table: NDArray, at: int, dims: int, out: NDArray, place: Place, first: int, last: int) -> None:
    """In place. See `records` for the conventions."""
    for b in range(first, last):
        if table[b, at] == _TO_LAB:
            _to_lab(sample_of(out, table, place, b)[0])
        elif table[b, at] == _FROM_LAB:
            _from_lab(sample_of(out, table, place, b)[0])


@kernel
def hint(
    table: NDArray, at: int, patches: NDArray, source: NDArray, width: int, inputs: NDArray, target: NDArray, b: int
) -> None:
    """One sample's inputs and target. `patches` holds all samples' tops, lefts and sides."""
    revealed = table[b, at + 2] != 0
    _split(source[b], inputs[b], target[b], revealed, np.empty((5, _BLOCK), np.float32))
    if not revealed:
        _paint(width, patches[int(table[b, at]) : int(table[b, at + 1])], inputs[b], target[b])


@inlined
def _write(plane: NDArray, start: int, values: NDArray) -> None:
    """Writing six planes is most of the work, and past the cache it takes half the memory traffic."""
    for at in range(0, min(_BLOCK, len(plane) - start), LANES):
        if len(plane) % LANES:
            store(plane, start + at, load_padded(values, at))
        else:
            store_past_cache(plane, start + at, load_padded(values, at))


@routine
def _split(image: NDArray, inputs: NDArray, target: NDArray, revealed: bool, block: NDArray) -> None:
    """`inputs` and `target` must be aligned if their planes are whole lanes.

    Short loops over a block keep more of the processor busy than one long formula does.
    """
    first, second, third, zeros, mask = block[0], block[1], block[2], block[3], block[4]
    zeros[:], mask[:] = 0, revealed
    for start in range(0, image.shape[1], _BLOCK):
        count = min(_BLOCK, image.shape[1] - start)
        for c in range(3):
            for at in range(0, count, LANES):
                prefetch(image[c], start + at + 4 * _BLOCK)
                store_padded(block[c], at, _linear_at(image[c], start + at))
        for at in range(0, count, LANES):
            r, g, b = load_padded(first, at), load_padded(second, at), load_padded(third, at)
            for c in range(3):
                store_padded(block[c], at, _mixed(_TO_XYZ[c], r, g, b))
        for c in range(3):
            for at in range(0, count, LANES):
                store_padded(block[c], at, _compressed(load_padded(block[c], at)))
        for at in range(0, count, LANES):
            x, y, z = load_padded(first, at), load_padded(second, at), load_padded(third, at)
            store_padded(first, at, y * (116 / L_SCALE) - (16 + L_MIDDLE) / L_SCALE)
            store_padded(second, at, (x - y) * (500 / AB_SCALE))
            store_padded(third, at, (y - z) * (200 / AB_SCALE))
        for c in range(len(inputs)):
            _write(inputs[c], start, mask if c == 3 else block[c] if revealed or not c else zeros)
        for c in range(2):
            _write(target[c], start, block[c + 1])
    fence()


@routine
def _paint(width: int, patches: NDArray, inputs: NDArray, target: NDArray) -> None:
    for n in range(len(patches)):
        top, left, side = patches[n]
        for c in range(1, len(inputs)):
            total = 0.0
            for row in range(top * width + left, (top + side) * width, width):
                for at in range(row, row + side):
                    total += target[c - 1, at] if c < 3 else 1
            for row in range(top * width + left, (top + side) * width, width):
                for at in range(row, row + side):
                    inputs[c, at] = total / side**2
