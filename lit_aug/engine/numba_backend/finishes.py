"""Turns pixel steps into kernel calls."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine.colour_tables import is_rgb_recolouring, recolouring_table, rescaling_table
from lit_aug.engine.lab import FromLab, ToLab
from lit_aug.engine.numba_backend import colours, lab, tones, values
from lit_aug.engine.numba_backend.layout import Kernel, dense, in_three_axes, planes_of
from lit_aug.engine.pixels import Apply, Erase, PixelStep, PreparedRecolor, Rescale
from lit_aug.engine.steps import active_rows


def has_kernel(step: PixelStep) -> bool:
    if isinstance(step, Apply):
        return step.function in tones.FUNCTIONS
    return is_rgb_recolouring(step) or isinstance(step, Rescale | Erase | ToLab | FromLab)


def finishes_for(steps: Sequence[PixelStep], images: NDArray, sizes: NDArray, bounded: bool) -> list[Kernel]:
    """Calls that apply `steps` to `images` in place. `bounded` says that those lie within 0..1."""
    (out, canvas), sizes, count = planes_of(images), in_three_axes(sizes, 1), len(images)
    finishes: list[Kernel] = []
    for run in _runs(steps):
        first, last = run[0], run[-1]
        if isinstance(first, PreparedRecolor):
            rescaling = rescaling_table(run.pop() if isinstance(last, Rescale) else None, count, 3)
            tables = active_rows(run, count), recolouring_table(run, count), rescaling
            finishes.append(partial(colours.recolor, out, canvas, sizes, *tables, bounded and not finishes))
        elif isinstance(first, Apply):
            finishes.append(partial(tones.change_tones, out, canvas, sizes, *_tone_table(run, count)))
        elif isinstance(first, Rescale):
            finishes.append(partial(values.rescale, out, rescaling_table(first, *out.shape[:2])))
        elif isinstance(first, Erase):
            box = in_three_axes(first.start, 0), in_three_axes(first.stop, 1)
            finishes.append(partial(values.erase, out, canvas, active_rows(run, count)[0], *box, dense(first.value)))
        else:
            finishes.append(partial(lab.convert, out, active_rows(run, count)[0], isinstance(first, ToLab)))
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
    return kinds, active_rows(run, count), dense([step.parameters[0] for step in run])
