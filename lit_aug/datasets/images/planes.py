"""The compiled copy from a decoder's interleaved pixels to planes, which takes NumPy ten times as long."""

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import compiler


@compiler.kernel
def _split(pixels: NDArray, start: int, stride: int, planes: NDArray) -> None:
    for y in range(planes.shape[1]):
        row, red, green, blue = pixels[start + y * stride :], planes[0, y], planes[1, y], planes[2, y]
        for x in range(np.uintp(planes.shape[2])):
            at = np.uintp(3) * x
            red[x], green[x], blue[x] = row[at], row[at + np.uintp(1)], row[at + np.uintp(2)]


def split_channels(pixels: NDArray, left: int, top: int, planes: NDArray) -> None:
    """Fill `(3, h, w)` planes from the window at that corner of contiguous `(H, W, 3)` bytes."""
    if compiler.numba is None:
        planes[...] = pixels[top : top + planes.shape[1], left : left + planes.shape[2]].transpose(2, 0, 1)
    else:
        _split(pixels.reshape(-1), 3 * (top * pixels.shape[1] + left), 3 * pixels.shape[1], planes)
