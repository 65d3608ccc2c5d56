"""Turns pixel steps into kernel calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.lab import FromLab, ToLab
from lit_aug.engine.numba_backend import lab, tones, values
from lit_aug.engine.numba_backend.layout import dense, in_three_axes, planes_of
from lit_aug.engine.pixels import Apply, Erase, PixelStep, PreparedRecolor, Rescale

Finish = Callable[[NDArray, int, int], None]  # runs on rows[start:stop]


def has_kernel(step: PixelStep) -> bool:
    if isinstance(step, Apply):
        return step.function in tones.FUNCTIONS
    if isinstance(step, PreparedRecolor):
        return step.change.shape[1] == 3
    return isinstance(step, Rescale | Erase | ToLab | FromLab)


def finishes_for(steps: Sequence[PixelStep], images: NDArray, sizes: NDArray) -> list[Finish]:
    """Calls that apply `steps` to `images` in place."""
    (out, canvas), sizes, count = planes_of(images), in_three_axes(sizes, 1), len(images)
    finishes: list[Finish] = []
    for run in _runs(steps):
        first, last = run[0], run[-1]
        if isinstance(first, PreparedRecolor):
            rescaling = _rescaling(run.pop() if isinstance(last, Rescale) else None, out)
            finishes.append(partial(values.recolor, out, canvas, sizes, *_recolourings(run, count), rescaling))
        elif isinstance(first, Apply):
            finishes.append(partial(tones.change_tones, out, canvas, sizes, *_tone_table(run, count)))
        elif isinstance(first, Rescale):
            finishes.append(partial(values.rescale, out, _rescaling(first, out)))
        elif isinstance(first, Erase):
            box = in_three_axes(first.start, 0), in_three_axes(first.stop, 1)
            finishes.append(partial(values.erase, out, canvas, _active(first, count), *box, dense(first.value)))
        else:
            finishes.append(partial(lab.convert, out, _active(first, count), isinstance(first, ToLab)))
    return finishes


def _runs(steps: Sequence[PixelStep]) -> list[list[Any]]:
    """The steps that share a call: tone changes, or recolourings and then a rescaling."""
    runs: list[list[Any]] = []
    for step in steps:
        before = type(runs[-1][-1]) if runs else None
        if (before, type(step)) in ((Apply, Apply), (PreparedRecolor, PreparedRecolor), (PreparedRecolor, Rescale)):
            runs[-1].append(step)
        else:
            runs.append([step])
    return runs


def _tone_table(run: list[Apply], count: int) -> tuple[NDArray, ...]:
    kinds = np.array([tones.FUNCTIONS.index(step.function) for step in run])
    return kinds, np.array([_active(step, count) for step in run]), dense([step.parameters[0] for step in run])


def _active(step: PixelStep, count: int) -> NDArray:
    return np.ones(count, bool) if step.rows is None else dense(step.rows, bool)


def _recolourings(run: list[PreparedRecolor], count: int) -> tuple[NDArray, NDArray]:
    table = np.zeros((len(run), count, 3, 7), np.float32)
    for entry, step in zip(table, run, strict=True):
        entry[..., : values.OFFSET] = step.change + np.eye(3)
        entry[..., values.OFFSET : values.MEAN] = step.offset
        if step.mean_matrix is not None:
            entry[..., values.MEAN :] = step.mean_matrix
    return np.array([_active(step, count) for step in run]), table


def _rescaling(step: Rescale | None, out: NDArray) -> NDArray:
    table = np.empty((*out.shape[:2], 2), np.float32)
    table[..., 0] = 1 if step is None else step.scale.reshape(out.shape[:2])
    table[..., 1] = 0 if step is None else step.shift.reshape(out.shape[:2])
    if step is not None and step.rows is not None:
        table[~step.rows] = 1, 0
    return table
