"""Which CPU kernel runs which op, and the calls for a run of slots."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lit_aug.engine import ops
from lit_aug.engine.backends.numba import blurring, colours, intensities, lab, mixing, noise, tones, values
from lit_aug.engine.backends.numba.buffers import Buffer, Work
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import ItemForm, SlotAt

# Each is called as `kernel(table, at, dims, out, place, first, last)`, and skips the samples whose op is another's.
KERNELS = {
    op: kernel
    for family, kernel in (
        (values.OPS, values.change_values),
        (tones.OPS, tones.change_tones),
        (intensities.OPS, intensities.change_intensities),
        (noise.OPS, noise.make_noise),
        (lab.OPS, lab.convert),
    )
    for op in family
}


def lacks(op: ops.Op, item: ItemForm) -> str | None:
    """What there is no kernel for, if anything."""
    if op in (ops.recolor, ops.recolor_by_mean) and item.channels not in (1, 3):
        return f"a colour matrix on {item.channels} channels"
    return None if op in KERNELS or op in (*mixing.OPS, ops.blur, ops.repeat_first_channel) else op.name


def works_for(slots: Sequence[SlotAt], out: Buffer, plan: Plan, bounded: bool) -> list[Work]:
    """Calls that apply `slots` in place. `bounded` says that the values come in within 0..1."""
    works, on_rgb, remaining = list[Work](), set(colours.OPS if out.place[1] == 3 else ()), list(slots)
    while remaining:
        slot = remaining.pop(0)
        if on_rgb.issuperset(slot.ops):  # neighbouring colour ops and a rescaling share their sweeps
            run = [slot.at]
            while remaining and on_rgb.issuperset(remaining[0].ops):
                run.append(remaining.pop(0).at)
            works.append(partial(colours.recolor, plan.table, np.array(run), _rescaling(remaining), bounded, *out[:2]))
        elif slot.ops == (ops.blur,):
            works.append(partial(blurring.blur, plan.table, slot.at, _rescaling(remaining), plan.dims, *out[:2]))
        else:
            if on_rgb.intersection(slot.ops):
                works.append(partial(colours.recolor, plan.table, np.array([slot.at]), -1, bounded, *out[:2]))
            kernels = dict.fromkeys(KERNELS[op] for op in slot.ops if op not in on_rgb)
            works += [partial(kernel, plan.table, slot.at, plan.dims, *out[:2]) for kernel in kernels]
        bounded = slot.ops == (ops.clamp,)
    return works


def _rescaling(remaining: list[SlotAt]) -> int:
    """Takes the next slot if it is a rescaling, and gives its column, or else -1."""
    return remaining.pop(0).at if remaining and remaining[0].ops == (ops.rescale,) else -1
