"""Resampling by a perspective change or an elastic field, in torch."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Kernel
from lit_aug.engine.transfer import send
from lit_aug.functional import _sampling
from lit_aug.functional._arrays import real_dtype
from lit_aug.functional._call import join_complex, split_complex, split_fill


def deform(kernel: Kernel, role: str, image: Tensor, plan: Plan, rows: NDArray | None) -> Tensor:
    """`image` holds the samples `rows`, or all. A mask's values are only copied, and keep their dtype."""
    assert kernel.deformation is not None
    assert kernel.fill is not None
    step, frame, _ = plan.entries[kernel.deformation.step]
    is_mask, rows = role == "mask", np.arange(len(image)) if rows is None else rows
    if is_mask:
        whole, fill = image, np.array([plan.mask_fill(kernel)])
    else:
        whole, fill = to_working(split_complex(image)), split_fill(plan.fill(kernel.fill, kernel.channels, role), image)
    places = np.arange(len(rows)) if step.rows is None else np.flatnonzero(step.rows[rows])
    if len(places):
        index, sizes, values = send((places, frame.sizes[rows[places]] * 1.0, fill), image.device, real_dtype(image))
        part = whole if step.rows is None else whole.index_select(0, index)
        coordinates = step.mover(rows[places], sizes, forward=False)(_sampling.pixel_centres(part))
        mode = "nearest" if is_mask else step.interpolation
        part = _sampling.sample_at(part, coordinates, sizes, mode, values.to(part.dtype))
        part = part.clamp(0, 1) if kernel.deformation.clamps else part
        whole = part if step.rows is None else whole.index_copy(0, index, part)
    return whole if is_mask else join_complex(whole, image)
