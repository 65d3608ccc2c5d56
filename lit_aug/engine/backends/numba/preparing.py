"""Tells from a program which kernels its batches will call, so that they can be compiled side by side."""

import weakref
from collections.abc import Iterator

import numpy as np
import torch

from lit_aug.core.parallel_compile import KernelCall, compile_together
from lit_aug.engine import ops
from lit_aug.engine.backends.numba import colours, mixing, slots
from lit_aug.engine.backends.numba.bicubic import sample_bicubic
from lit_aug.engine.backends.numba.nearest import pick_labels, sample_nearest
from lit_aug.engine.backends.numba.packed import sample_rgb
from lit_aug.engine.backends.numba.sampling import sample_planes
from lit_aug.engine.backends.numba.separable import separable
from lit_aug.engine.planner import lay_out, plan_passes
from lit_aug.engine.program import Chain, Kernel, Program
from lit_aug.engine.steps.geometry import BACKWARD, FORWARD
from lit_aug.engine.transfer import BITS

_prepared: "weakref.WeakSet[Program]" = weakref.WeakSet()
# Arguments, of which only the types count.
_TABLE, _FLOATS, _SPEC, _PLACE = np.empty((0, 0)), np.empty(0, np.float32), (0,) * 10, (0,) * 6
_SLOWEST = (plan_passes, separable, sample_rgb, colours.recolor, pick_labels, sample_planes, sample_bicubic)


def prepare(program: Program) -> None:
    """A kernel that is missed here is compiled at its first call, as all are with one core."""
    if program not in _prepared:
        _prepared.add(program)
        chains = [each for each in program.instructions if isinstance(each, Chain) and each.backend == "numba"]
        calls = [call for chain in chains for each in chain.kernels for call in _calls(each, chain.role, program.dims)]
        distinct = {(kernel, *(getattr(each, "dtype", 0) for each in own)): (kernel, own) for kernel, own in calls}
        compile_together(sorted(distinct.values(), key=lambda call: (*_SLOWEST, call[0]).index(call[0])))


def _calls(work: Kernel, role: str, dims: int) -> Iterator[KernelCall]:
    if (resampling := work.resampling) is not None:
        moves = resampling.kinds, np.empty((0, 0), bool), np.empty((0,) * 4), np.empty((0,) * 3, np.int64)
        yield lay_out, (_TABLE, 0, np.empty((0, 0), np.int64), np.empty(0, np.int64))
        yield plan_passes, (_TABLE, (0,) * 3, resampling.rules, (0,) * dims, *moves)
    if role == "mask":
        labels = torch.empty(0, dtype=BITS[work.source_dtype.itemsize], device="cpu").numpy()
        yield from [(pick_labels, (_TABLE, _SPEC, labels, _PLACE, labels, _PLACE, labels, 0, 0))] if resampling else ()
        return
    if resampling is not None:
        source = np.empty(0, np.uint8) if work.source_dtype == torch.uint8 else _FLOATS
        yield separable, (_TABLE, _SPEC, source, _PLACE, _FLOATS, _PLACE, 0, 0)
        if np.isin(resampling.kinds[:, 0], (FORWARD, BACKWARD)).any():
            linear = sample_rgb if source is not _FLOATS and (work.channels, dims) == (3, 2) else sample_planes
            sampler = (sample_nearest, linear, sample_bicubic)[resampling.rules[0]]
            yield (
                sampler,
                (_TABLE, _SPEC, _FLOATS if sampler is sample_bicubic else source, _PLACE, _FLOATS, _PLACE, 0, 0),
            )
    for op in (op for slot in work.slots for op in slot.ops):
        if op in mixing.OPS:
            yield mixing.mix, (_TABLE, 0, 0, _FLOATS, _FLOATS, _PLACE, 0, 0)
        elif op in colours.OPS and work.channels == 3:
            yield colours.recolor, (_TABLE, np.empty(0, int), 0, False, _FLOATS, _PLACE, 0, 0)
        elif op is not ops.rescale:  # which the kernel before it often does
            yield slots.KERNELS[op], (_TABLE, 0, 0, _FLOATS, _PLACE, 0, 0)
