"""Kernels for ops that treat every channel alike, in place. See `records` for the conventions."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import kernel, routine
from lit_aug.engine import ops
from lit_aug.engine.backends.numba.arithmetic import on_working_scale, total, unit
from lit_aug.engine.backends.numba.lanes import LANES, floats
from lit_aug.engine.backends.numba.loads import load, store
from lit_aug.engine.backends.numba.records import Place, box_at, read_terms, sample_of
from lit_aug.engine.table import SLOT_HEADER
from lit_aug.functional.matrices import LUMA

# Saturation and hue leave one channel as it is. On RGB, `colours` does all of these in fewer sweeps.
LINEAR_OPS = ops.brightness, ops.contrast, ops.invert, ops.saturation, ops.hue, ops.hsv_hue
OPS = *LINEAR_OPS, ops.clamp, ops.window, ops.rescale, ops.erase, ops.recolor, ops.recolor_by_mean
_BRIGHTNESS, _CONTRAST, _INVERT, _SATURATION, _HUE, _HSV_HUE = (op.code for op in LINEAR_OPS)
_CLAMP, _WINDOW, _RESCALE, _ERASE, _RECOLOR, _RECOLOR_BY_MEAN = (op.code for op in OPS[len(LINEAR_OPS) :])
_BLOCK = 1024  # pixels that are added up in single precision


@kernel
def convert(
    table: NDArray,
    rescale_at: int,
    source: NDArray,
    source_place: Place,
    out: NDArray,
    place: Place,
    first: int,
    last: int,
) -> None:
    """Copy to the working scale, and rescale on the way. If the channels change, all get the first."""
    terms = np.empty((place[1], 3), np.float32)
    for b in range(first, last):
        (image, canvas), (result, size) = sample_of(source, table, source_place, b), sample_of(out, table, place, b)
        read_terms(table[b], -1, rescale_at, terms)
        width, lines = (size[0], size[1] * size[2]) if canvas != size else (result.shape[1], 1)
        for c in range(len(result)):
            plane, target, scale, shift = (
                image[c if len(image) == len(result) else 0],
                result[c],
                terms[c, 0],
                terms[c, 1],
            )
            for line in range(lines):
                start = (line // size[1] * canvas[1] + line % size[1]) * canvas[0]
                for x in range(0, width, LANES):
                    store(
                        target,
                        line * width + x,
                        on_working_scale(floats(load(plane, start + x)), plane) * scale + shift,
                    )


@kernel
def change_values(table: NDArray, at: int, dims: int, out: NDArray, place: Place, first: int, last: int) -> None:
    for b in range(first, last):
        code, terms, (image, size) = int(table[b, at]), table[b, at + SLOT_HEADER :], sample_of(out, table, place, b)
        is_linear = len(image) != 3 and code in (_BRIGHTNESS, _CONTRAST, _INVERT, _SATURATION, _HUE, _HSV_HUE)
        mean = mean_grey(image) if is_linear and code == _CONTRAST else 0.0
        for c in range(len(image)):
            if code == _ERASE:
                _erase(image[c], size, box_at(terms, 0, dims), terms[2 * dims + c])
            elif code == _RESCALE:
                scale_plane(image[c], terms[c], terms[len(image) + c], False)
            elif len(image) == 1 and code in (_RECOLOR, _RECOLOR_BY_MEAN):
                shift = terms[1] + (terms[2] * mean_grey(image) if code == _RECOLOR_BY_MEAN else 0)
                scale_plane(image[c], terms[0], shift, True)
            elif code == _WINDOW:
                _window(image[c], terms[0] - terms[1] / 2, terms[1])
            elif is_linear and code in (_BRIGHTNESS, _CONTRAST):
                scale_plane(image[c], terms[0], (1 - terms[0]) * mean, True)
            elif is_linear or (code == _CLAMP and len(image) != 3):
                scale_plane(image[c], -1.0 if code == _INVERT else 1.0, 1.0 if code == _INVERT else 0.0, True)


@routine
def mean_grey(image: NDArray) -> float:
    result = 0.0
    for c in range(len(image)):
        for start in range(0, image.shape[1], _BLOCK):
            sums = floats(0)
            for x in range(start, min(start + _BLOCK, image.shape[1]), LANES):
                sums += load(image[c], x)
            result += total(sums) * (LUMA[c] if len(image) == 3 else 1 / len(image))
    return result / image.shape[1]


@routine
def scale_plane(plane: NDArray, scale: float, shift: float, clamps: bool) -> None:
    for x in range(0, len(plane), LANES):
        value = load(plane, x) * scale + shift
        store(plane, x, unit(value) if clamps else value)


@routine
def _window(plane: NDArray, low: float, width: float) -> None:
    for x in range(0, len(plane), LANES):
        store(plane, x, unit((load(plane, x) - low) / width))


@routine
def _erase(plane: NDArray, size: tuple, box: tuple, value: float) -> None:
    start, stop = box
    for z in range(start[2], stop[2]):
        for y in range(start[1], stop[1]):
            at = (z * size[1] + y) * size[0]
            for x in range(at + start[0], at + stop[0]):
                plane[np.uintp(x)] = value
