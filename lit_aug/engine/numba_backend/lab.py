"""Kernels for Lab and colour hints, with the constants of kornia and scikit-image."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.arithmetic import Vector, on_working_scale, unit
from lit_aug.engine.numba_backend.compiler import inlined, kernel, routine
from lit_aug.engine.numba_backend.lanes import LANES, floats, ints, reinterpret, sqrt, where
from lit_aug.engine.numba_backend.memory import fence, load, store, store_past_cache
from lit_aug.functional._lab import AB_SCALE, L_MIDDLE, L_SCALE

_XYZ = np.array([(0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227)])
_XYZ /= np.array([0.95047, 1.0, 1.08883])[:, None]  # relative to D65 white
_TO_XYZ, _TO_RGB = (tuple(map(tuple, matrix)) for matrix in (_XYZ, np.linalg.inv(_XYZ)))
# sRGB's power 2.4 is a square times this polynomial for the power 0.4, highest term first.
_BASES = np.linspace(0.09, 1, 200)
_POWER = tuple(np.polyfit(_BASES, _BASES**0.4, 7, w=_BASES**0.8))


@inlined
def _linear(value: Vector) -> Vector:
    base = value * (1 / 1.055) + 0.055 / 1.055
    square = base * base
    power = base * _POWER[0] + _POWER[1]
    for n in range(2, len(_POWER), 2):  # two terms at a time halves the chain of waits
        power = power * square + (base * _POWER[n] + _POWER[n + 1])
    return where(value > 0.04045, square * power, value * (1 / 12.92))


@inlined
def _cube_root(value: Vector) -> Vector:
    """Newton's method on the inverse root, which needs no division, from a guess made of the exponent's bits."""
    guess, third = reinterpret(0x54A21D2A - ints(floats(reinterpret(value)) * (1 / 3))), value * (1 / 3)
    for _ in range(2):
        guess = guess * (4 / 3 - third * guess * (guess * guess))
    return value * guess * guess


@inlined
def _mixed(row: tuple, first: Vector, second: Vector, third: Vector) -> Vector:
    return first * row[0] + second * row[1] + third * row[2]


@inlined
def _compressed(value: Vector) -> Vector:
    return where(value > 0.008856, _cube_root(value), value * 7.787 + 4 / 29)


@inlined
def _lab_at(image: NDArray, at: int) -> tuple[Vector, Vector, Vector]:
    r = _linear(unit(on_working_scale(floats(load(image[0], at)), image)))
    g = _linear(unit(on_working_scale(floats(load(image[1], at)), image)))
    b = _linear(unit(on_working_scale(floats(load(image[2], at)), image)))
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
        lab = _lab_at(image, at)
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
def convert(out: NDArray, active: NDArray, to_lab: bool, rows: NDArray, start: int, stop: int) -> None:
    """In place, as the kernels in `values`."""
    for b in rows[start:stop]:
        if active[b] and to_lab:
            _to_lab(out[b])
        elif active[b]:
            _from_lab(out[b])


@kernel
def hint(
    source: NDArray, width: int, patches: NDArray, revealed: NDArray, inputs: NDArray, target: NDArray, b: int
) -> None:
    """One sample's inputs and target, from its `(N, 3)` tops, lefts and sides."""
    _split(source[b], inputs[b], target[b], revealed[b])
    if not revealed[b]:
        _paint(width, patches[b], inputs[b], target[b])


@inlined
def _write(plane: NDArray, at: int, value: Vector) -> None:
    """Writing six planes is most of the work, and past the cache it takes half the memory traffic."""
    if len(plane) % LANES:
        store(plane, at, value)
    else:
        store_past_cache(plane, at, value)


@routine
def _split(image: NDArray, inputs: NDArray, target: NDArray, revealed: bool) -> None:
    """`inputs` and `target` must begin on a cache line if their planes are whole lanes."""
    for at in range(0, image.shape[1], LANES):
        lightness, a, b = _lab_at(image, at)
        a, b = a * (1 / AB_SCALE), b * (1 / AB_SCALE)
        _write(target[0], at, a)
        _write(target[1], at, b)
        _write(inputs[0], at, (lightness - L_MIDDLE) * (1 / L_SCALE))
        _write(inputs[1], at, a if revealed else floats(0))
        _write(inputs[2], at, b if revealed else floats(0))
        if len(inputs) > 3:
            _write(inputs[3], at, floats(int(revealed)))
    fence()


@routine
def _paint(width: int, patches: NDArray, inputs: NDArray, target: NDArray) -> None:
    for n in range(len(patches)):
        top, left, side = patches[n]
        for c in range(1, len(inputs) if side else 0):
            total = 0.0
            for row in range(top * width + left, (top + side) * width, width):
                for at in range(row, row + side):
                    total += target[c - 1, at] if c < 3 else 1
            for row in range(top * width + left, (top + side) * width, width):
                for at in range(row, row + side):
                    inputs[c, at] = total / side**2
