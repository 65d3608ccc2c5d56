"""Kernels for pixel steps. Each changes the samples `rows` of `out` in place, if they are active.

`out` is `(B, C, pixels)` with the (x, y, z) size `canvas`. Parameters have one row for every sample of the batch.
"""

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.numba_backend.compiler import LANES, kernel
from lit_aug.engine.numba_backend.layout import Size
from lit_aug.engine.numba_backend.memory import load, store


@kernel
def rescale(out: NDArray, rescaling: NDArray, rows: NDArray) -> None:
    for b in rows:
        for c in range(out.shape[1]):
            plane, scale, shift = out[b, c], rescaling[b, c, 0], rescaling[b, c, 1]
            if scale != 1 or shift != 0:
                for x in range(0, len(plane), LANES):
                    store(plane, x, load(plane, x) * scale + shift)


@kernel
def erase(
    out: NDArray,
    canvas: Size,
    active: NDArray,
    corner: NDArray,
    opposite: NDArray,
    value: NDArray,
    rows: NDArray,
) -> None:
    for b in rows:
        for c in range(out.shape[1] if active[b] else 0):
            plane = out[b, c]
            for z in range(corner[b, 2], opposite[b, 2]):
                for y in range(corner[b, 1], opposite[b, 1]):
                    at = (z * canvas[1] + y) * canvas[0]
                    for x in range(at + corner[b, 0], at + opposite[b, 0]):
                        plane[np.uintp(x)] = value[b, c]
