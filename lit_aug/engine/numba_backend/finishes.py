"""Turns pixel steps into kernel calls."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.lab import FromLab, ToLab
from lit_aug.engine.numba_backend import lab, values
from lit_aug.engine.numba_backend.layout import dense, in_three_axes, planes_of
from lit_aug.engine.pixels import Erase, PixelStep, PreparedRecolor, Rescale

Finish = Callable[[NDArray, int, int], None]  # runs on rows[start:stop]


def has_kernel(step: PixelStep, channels: int) -> bool:
    return isinstance(step, Rescale | Erase | ToLab | FromLab) or (isinstance(step, PreparedRecolor) and channels == 3)


def finishes_for(steps: Sequence[PixelStep], images: NDArray, sizes: NDArray) -> list[Finish]:
    """Calls that apply `steps` to `images` in place. Neighbouring recolourings and a rescaling share one."""
    out, canvas = planes_of(images)
    finishes: list[Finish] = []
    run: list[PreparedRecolor] = []
    for step in (*steps, None):
        if isinstance(step, PreparedRecolor):
            run.append(step)
            continue
        rescaling = step if isinstance(step, Rescale) else None
        if run:
            arguments = in_three_axes(sizes, 1), *_recolourings(run, len(out)), _rescaling(rescaling, out)
            finishes.append(partial(values.recolor, out, canvas, *arguments))
        elif rescaling:
            finishes.append(partial(values.rescale, out, _rescaling(rescaling, out)))
        if isinstance(step, Erase):
            box = in_three_axes(step.start, 0), in_three_axes(step.stop, 1)
            finishes.append(partial(values.erase, out, canvas, _active(step, len(out)), *box, dense(step.value)))
        elif isinstance(step, ToLab | FromLab):
            finishes.append(partial(lab.convert, out, _active(step, len(out)), isinstance(step, ToLab)))
        run = []
    return finishes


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
