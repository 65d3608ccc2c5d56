"""Chooses where a crop falls by what a mask shows there."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine import Draw

_TRIES = 10  # mmsegmentation's
_BLOCK = 2**19  # values that are compared at a time, so that the comparison stays in the cache


class Windows(NamedTuple):
    """`(B, n)` arrays in (x, y, z) order. The methods change `corner` for the samples `rows`, which have `masks`."""

    corner: NDArray
    size: NDArray
    lowest: NDArray  # corner that is allowed
    highest: NDArray

    def put_on_foreground(self, rows: NDArray, masks: list[NDArray], draw: Draw, ignore_index: int | None) -> None:
        """Centre each on a random pixel of a random class, as far as the window may go."""
        for row, mask, (which, where) in zip(rows, masks, draw.uniform(shape=(2,))[rows], strict=True):
            labels, starts, lengths = _runs(mask)
            classes = np.unique(labels[(labels > 0) & (labels != ignore_index)])
            if not len(classes):
                continue
            is_chosen = labels == classes[int(which * len(classes))]
            starts, ends = starts[is_chosen], lengths[is_chosen].cumsum()
            number = int(where * ends[-1])
            run = ends.searchsorted(number, side="right")
            place = starts[run] + number - (ends[run - 1] if run else 0)
            pixel = np.unravel_index(place, mask.shape)[: -self.size.shape[1] - 1 : -1]
            self.corner[row] = np.clip(pixel - self.size[row] // 2, self.lowest[row], self.highest[row])

    def balance_classes(
        self, rows: NDArray, masks: list[NDArray], draw: Draw, max_share: float, ignore_index: int | None
    ) -> None:
        """Take the first window that no class dominates. After ten tries, the next one is taken unseen."""
        others = draw.integers(self.lowest[:, None], self.highest[:, None], shape=(_TRIES, self.size.shape[1]))
        for row, mask in zip(rows, masks, strict=True):
            for other in others[row] if (self.lowest[row] < self.highest[row]).any() else ():
                low, high = self.corner[row].clip(0), (self.corner[row] + self.size[row]).clip(0)
                window: Any = ..., *map(slice, low[::-1], high[::-1])
                labels, _, lengths = _runs(mask[window])
                counts = _counts(labels, lengths * (labels != ignore_index))
                if counts.max(initial=0) < max_share * counts.sum():
                    break
                self.corner[row] = other


def _runs(mask: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The label, first place and length of each run of equal values. A mask has far fewer of them than pixels."""
    flat = mask.reshape(-1)
    starts = [np.zeros(min(len(flat), 1), np.int64)]
    for at in range(0, len(flat), _BLOCK):
        block = flat[at : at + _BLOCK + 1]
        starts.append(np.flatnonzero(block[1:] != block[:-1]) + (at + 1))
    first = np.concatenate(starts)
    return flat[first], first, np.diff(first, append=len(flat))


def _counts(labels: NDArray, lengths: NDArray) -> NDArray:
    """The pixels of each class, in any order."""
    return np.bincount(labels if labels.dtype == np.uint8 else np.unique(labels, return_inverse=True)[1], lengths)
