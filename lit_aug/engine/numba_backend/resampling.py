"""Turns a stage's moves into kernel calls."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.colour_tables import rescaling_table
from lit_aug.engine.fusion import Stage
from lit_aug.engine.geometry import Crop
from lit_aug.engine.mapping import Move
from lit_aug.engine.numba_backend.layout import Size, dense, planes_of
from lit_aug.engine.numba_backend.packed import MAX_HEIGHT, sample_rgb
from lit_aug.engine.numba_backend.planning import ALIGNED, EXACT, FIRST_PASS, plan_passes, rules_of
from lit_aug.engine.numba_backend.sampling import sample_planes
from lit_aug.engine.numba_backend.separable import separable
from lit_aug.engine.pixels import Rescale

_BILINEAR = 1
_RESTING = 8  # a route beside those of the plan, with no pass


class Resampling:
    """If `resting` samples are given, the source is the output too, and they are left where they are."""

    def __init__(self, stage: Stage, resting: NDArray | None) -> None:
        self._rules, self._fill, self._in_place = rules_of(stage.filter, stage.border), stage.fill, resting is not None
        self._plan = plan_passes(stage.moves or [Move.of(Crop(0, stage.sizes), stage.sizes)], self._rules)
        if resting is not None:
            self._plan.routes[resting] = _RESTING
        self._taken = [route for route, count in enumerate(np.bincount(self._plan.routes)) if count]

    @property
    def has_kernels(self) -> bool:
        """Turned nearest sampling would round to other pixels than torch's."""
        return self._rules[0] == _BILINEAR or all(route & (ALIGNED | _RESTING) for route in self._taken)

    def routes(self, source: NDArray, out: NDArray, rescale: Rescale | None) -> list[tuple[NDArray, list[Callable]]]:
        """For each route its samples, and the calls that write some of them to `out`."""
        plan, (count, channels) = self._plan, out.shape[:2]
        fill = np.zeros(channels, np.float32) if self._fill is None else dense(self._fill)
        source, source_size = planes_of(source)
        target = *planes_of(out), fill, rescaling_table(rescale, count, channels)
        packs = source.dtype == np.uint8 and out.ndim == 4 and channels == 3 and source_size[1] <= MAX_HEIGHT
        routes: list[tuple[NDArray, list[Callable]]] = []
        for route in self._taken:
            if route & ALIGNED:
                last = partial(separable, *target, plan.lines[1], plan.bounds, plan.reach, plan.blank[1], self._rules)
            else:
                sample = sample_rgb if packs and not route & (EXACT | FIRST_PASS) else sample_planes
                last = partial(sample, *target, plan.planes, plan.window, plan.bounds, plan.reach)
            call: Callable = partial(self._in_two_passes, fill) if route & FIRST_PASS else self._in_one_pass
            calls: list[Callable] = [] if route == _RESTING else [partial(call, last, source, source_size)]
            routes.append((np.flatnonzero(plan.routes == route) if len(self._taken) > 1 else np.arange(count), calls))
        return routes

    def _in_one_pass(self, last: Callable, source: NDArray, size: Size, rows: NDArray) -> None:
        if self._in_place:
            last(source[rows], size, np.arange(len(rows)), rows, rows)
        else:
            last(source, size, rows, rows, rows)

    def _in_two_passes(self, fill: NDArray, last: Callable, source: NDArray, size: Size, rows: NDArray) -> None:
        plan, places, (count, channels) = self._plan, np.arange(len(rows)), source.shape[:2]
        sides = plan.lines[0, rows, ::-1, 3].max(axis=0).astype(np.int64)
        shrunk = planes_of(np.empty((len(rows), channels, *sides), np.float32))
        unbounded = np.empty((count, 0, len(sides) + 1)), np.empty((count, 0))
        first = fill, rescaling_table(None, len(rows), channels), plan.lines[0], *unbounded, plan.blank[0], self._rules
        separable(*shrunk, *first, source, size, rows, places, rows)
        last(*shrunk, places, rows, rows)
