"""An axis-aligned pass of a mask, in which an output row depends on one source row alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core.compiler import allocating, inlined, routine
from lit_aug.engine.backends.numba.lanes import LANES, where
from lit_aug.engine.backends.numba.loads import WINDOW, add_picked, gather, holds_bytes, load_padded, store
from lit_aug.engine.backends.numba.mixing import copy
from lit_aug.engine.backends.numba.records import Size

_MOST_WINDOWS = 6  # for `WINDOW` outputs; from there on, picking them one by one is as fast
_NOTHING = 128  # in the place of a byte's position in its window


@allocating
def pick_aligned(
    mask: NDArray, source_size: Size, out: NDArray, size: Size, index: NDArray, cover: NDArray, fill: Any
) -> None:
    """`index` and `cover` have each axis' source pixels, and whether they show. A repeated row is picked once."""
    width, blocks = size[0], -(-size[0] // WINDOW)
    starts, order = np.empty((_MOST_WINDOWS, blocks), np.int64), np.empty((_MOST_WINDOWS, blocks * WINDOW), np.uint8)
    empty, line = np.full(width, fill, out.dtype), np.empty(blocks * WINDOW, out.dtype)
    border = np.zeros(blocks * WINDOW, out.dtype)
    windows = _find_windows(index[0, 0], cover[0], source_size[0], width, starts, order) if holds_bytes(mask) else 0
    for x in range(width):
        border[x] = 0 if cover[0, x] > 0 else fill
    for c in range(len(out)):
        held = -1
        for z in range(size[2]):
            for y in range(size[1]):
                start, at = (
                    (index[2, 0, z] * source_size[1] + index[1, 0, y]) * source_size[0],
                    (z * size[1] + y) * width,
                )
                is_shown = cover[2, z] * cover[1, y] > 0
                if is_shown and start != held:
                    held = start
                    if holds_bytes(mask) and windows:
                        _shuffle(mask[c, start:], windows, starts, order, border, line)
                    else:
                        _gather(mask[c, start:], index[0, 0], cover[0], fill, line[:width])
                copy(line if is_shown else empty, out[c, at : at + width])


@routine
def _find_windows(
    columns: NDArray, shown: NDArray, source_width: int, width: int, starts: NDArray, order: NDArray
) -> int:
    """Where each block of outputs finds its bytes. Returns how many windows a block needs, or 0 if none will do."""
    most = 1
    order[:] = _NOTHING
    for block in range(starts.shape[1]):
        outputs, first = range(block * WINDOW, min(block * WINDOW + WINDOW, width)), source_width
        for x in outputs:
            first = min(first, columns[x]) if shown[x] > 0 else first
        for n in range(_MOST_WINDOWS):
            starts[n, block] = min(first + n * WINDOW, source_width - WINDOW)
        for x in outputs:
            if shown[x] > 0:
                n = (columns[x] - first) // WINDOW
                if n >= _MOST_WINDOWS:
                    return 0
                order[n, x], most = columns[x] - starts[n, block], max(most, n + 1)
    return most if source_width >= WINDOW else 0


@inlined
def _shuffle(row: NDArray, windows: int, starts: NDArray, order: NDArray, border: NDArray, line: NDArray) -> None:
    copy(border, line)
    for n in range(windows):
        for block in range(starts.shape[1]):
            add_picked(row, starts[n, block], order[n], line, block * WINDOW)


@inlined
def _gather(row: NDArray, columns: NDArray, shown: NDArray, fill: Any, line: NDArray) -> None:
    for x in range(0, len(line), LANES):
        store(line, x, where(load_padded(shown, x) > 0, gather(row, 0, columns, x), fill))
