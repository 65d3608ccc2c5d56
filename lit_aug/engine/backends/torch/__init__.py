"""The reference back end: any device, differentiable, and it never reads a value back."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working, without_autocast
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.engine.backends.torch import batches
from lit_aug.engine.backends.torch.deformations import deform
from lit_aug.engine.backends.torch.hints import paint_hints
from lit_aug.engine.backends.torch.resampling import resample
from lit_aug.engine.backends.torch.values import apply_slots, mix
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Chain, Kernel

__all__ = ["allocates", "paint_hints", "run", "run_rows"]


def run(chain: Chain, source: Picture, plan: Plan, may_overwrite: bool) -> Picture:
    """The chain's result: an image in its working dtype, or a mask in its own."""
    dtype, source = source.dtype, batches.widened(source)
    is_wide = source.dtype != dtype
    for part in chain.parts:
        is_owned = may_overwrite or allocates(part, source.dtype)
        source = batches.unstacked(
            _run_part(part, batches.stacked(source, plan.dims), plan, may_overwrite), source, plan.dims
        )
        may_overwrite = is_owned and _is_plain(source)
    return batches.cast(source, dtype) if is_wide else source


def allocates(chain: Chain, dtype: torch.dtype) -> bool:
    """Whether the result is sure to share no memory with a source of `dtype` that must not be overwritten."""
    is_converted = dtype == torch.uint8 and chain.role != "mask"
    return is_converted or any(kernel.resampling is not None or kernel.mixes for kernel in chain.kernels)


def run_rows(part: Chain, source: Picture, plan: Plan, rows: NDArray, blank_padding: bool = False) -> Tensor:
    """Some samples' results, stacked and padded."""
    source = batches.stacked(source, plan.dims)
    with without_autocast(source.device):
        result = _run_tensor(part, batches.take_rows(source, rows), source, plan, rows, True)
    sizes = plan.layouts[part.kernels[0].target_at].sizes[rows]
    return batches.with_blank_padding(result, sizes) if blank_padding else result


def _run_part(part: Chain, source: Picture, plan: Plan, may_overwrite: bool) -> Picture:
    sizes, _, is_mixed = plan.layouts[part.kernels[0].target_at]
    if not isinstance(source, Ragged) and not is_mixed:
        with without_autocast(source.device):
            return _run_tensor(part, source, source, plan, None, may_overwrite)
    result = None
    steps = (plan.entries[step].step for kernel in part.kernels for slot in kernel.slots for step in slot.steps)
    everyone, is_whole = np.arange(len(source)), any(getattr(step, "needs_whole_batch", False) for step in steps)
    for rows in [everyone] if is_whole else batches.similar_rows(source, everyone):
        piece = run_rows(part, source, plan, rows)
        if len(rows) == len(source) and not is_mixed:
            return piece
        result = batches.put_rows(result, rows, piece, sizes, is_mixed)
    assert result is not None
    return batches.without_spare(result)


def _run_tensor(part: Chain, image: Tensor, source: Picture, plan: Plan, rows: NDArray | None, owned: bool) -> Tensor:
    """`image` holds the samples `rows` of `source`, or all. If it is `owned`, it may be overwritten."""
    first, slots = part.kernels[0], [slot for kernel in part.kernels for slot in kernel.slots]
    slots, sizes = slots[first.mixes :], plan.layouts[first.target_at].sizes
    is_new = allocates(part, image.dtype)
    # The head's result gets no name here, so that the first op frees it.
    return apply_slots(
        slots, _head(first, part.role, image, source, plan, rows, owned), plan, rows, sizes, owned or is_new
    )


def _head(
    kernel: Kernel, role: str, image: Tensor, source: Picture, plan: Plan, rows: NDArray | None, owned: bool
) -> Tensor:
    if kernel.resampling is not None:
        return resample(kernel, role, image, plan, rows, owned)
    if kernel.deformation is not None:
        return deform(kernel, role, image, plan, rows)
    if kernel.mixes:
        assert isinstance(source, Tensor)
        return mix(kernel.slots[0], role, image, source, plan, rows)
    working = to_working(image)
    return working.clone() if working is image and not kernel.slots else working


def _is_plain(picture: Picture) -> bool:
    return isinstance(picture, Ragged) or (picture.is_contiguous() and not picture.requires_grad)
