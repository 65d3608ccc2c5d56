"""The compiled copy of a window of bytes. NumPy takes ten times as long to turn interleaved pixels into planes."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import kernel
from lit_aug.engine.backends.numba.loads import prefetch

_ROWS_AHEAD, _LINE = 4, 64  # the processor does not foresee the jump from one row to the next


@kernel
def split_channels(picture: NDArray, left: int, top: int, planes: NDArray) -> None:
    """Fill `(3, h, w)` planes from the window at that corner of contiguous `(H, W, 3)` bytes."""
    pixels, stride, width = picture.reshape(-1), 3 * picture.shape[1], planes.shape[2]
    for y in range(planes.shape[1]):
        row, red, green, blue = pixels[(top + y) * stride + 3 * left :], planes[0, y], planes[1, y], planes[2, y]
        for x in range(0, 3 * width + _LINE, _LINE):
            prefetch(row, _ROWS_AHEAD * stride + x)
        for x in range(np.uintp(width)):
            at = np.uintp(3) * x
            red[x], green[x], blue[x] = row[at], row[at + np.uintp(1)], row[at + np.uintp(2)]
