"""The search for a random box, compiled. Most samples take their first attempt, and NumPy would work out all."""

import math

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import kernel

ATTEMPTS = 10  # as in torchvision


@kernel
def first_fitting(
    numbers: NDArray, ranges: tuple[float, ...], sizes: NDArray, low: int, margin: int, boxes: NDArray
) -> int:
    """Fill `(2, B, n)` corners and sides as `_arguments.random_box` says. Returns how many samples found none.

    A row of `numbers` has each attempt's share, each attempt's stretch, and the place. `ranges` has their ends.
    """
    dims, missing = sizes.shape[1], 0
    for b in range(len(sizes)):
        fits = False
        for attempt in range(ATTEMPTS):
            share = numbers[b, attempt] * (ranges[1] - ranges[0]) + ranges[0]
            share = math.sqrt(share) if dims == 2 else share ** (1 / dims)
            stretch = math.exp(numbers[b, ATTEMPTS + attempt] * (ranges[3] - ranges[2]) + ranges[2])
            side, fits = math.sqrt(sizes[b, 0] * sizes[b, 1]) * share, True
            for axis in range(dims):
                boxes[1, b, axis] = np.rint((side * stretch, side / stretch, sizes[b, dims - 1] * share)[axis])
                fits &= low <= boxes[1, b, axis] <= sizes[b, axis] - margin
            if fits:
                break
        missing += not fits
        for axis in range(dims):
            boxes[1, b, axis] *= fits
            boxes[0, b, axis] = int(numbers[b, 2 * ATTEMPTS + axis] * (sizes[b, axis] - boxes[1, b, axis] + 1))
    return missing
