"""Chooses where a crop falls by what a mask shows there."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine import Draw

_TRIES = 10  # mmsegmentation's
_PROBES = 8  # along each axis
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
        corners = np.hstack([self.corner[:, None], others])
        can_move: Any = (self.lowest < self.highest).any(axis=1)
        lows, highs = (each.clip(0)[..., ::-1].tolist() for each in (corners, corners + self.size[:, None]))
        for row, mask in zip(rows, masks, strict=True):
            for number in range(_TRIES if can_move[row] else 0):
                window: Any = ..., *map(slice, lows[row][number], highs[row][number])
                if not _is_dominated(mask[window], max_share, ignore_index):
                    break
                self.corner[row] = others[row, number]


def _runs(mask: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The label, first place and length of each run of equal values. A mask has far fewer of them than pixels."""
    flat = mask.reshape(-1)
    edges = [np.zeros(min(len(flat), 1), np.int64)]
    for at in range(0, len(flat), _BLOCK):
        block = flat[at : at + _BLOCK + 1]
        edges.append((block[1:] != block[:-1]).nonzero()[0] + (at + 1))
    places = np.concatenate([*edges, [len(flat)]])
    return flat[places[:-1]], places[:-1], places[1:] - places[:-1]


def _is_dominated(window: NDArray, max_share: float, ignore_index: int | None) -> bool:
    """Whether a class has `max_share` of the labelled pixels, or there are none. One or two counts usually tell."""
    uncounted = window.size - (0 if ignore_index is None else np.count_nonzero(window == ignore_index))
    limit = max_share * uncounted
    for label in _classes(window):
        if label != ignore_index:
            count = np.count_nonzero(window == label)
            if count >= limit:
                return True
            uncounted -= count
            if uncounted < limit:
                break
    return not limit


def _classes(window: NDArray) -> Iterator[Any]:
    """Each once, and those first that a few probes meet most often."""
    probes = Counter(window[tuple(slice(None, None, side // _PROBES + 1) for side in window.shape)].ravel().tolist())
    yield from (label for label, _ in probes.most_common())
    yield from (label for label in np.unique(window).tolist() if label not in probes)
