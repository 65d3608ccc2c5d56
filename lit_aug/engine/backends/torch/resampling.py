"""A kernel's resampling in torch: the samples of each route together."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.backends.torch.sampling import Grid, grid_of, sample
from lit_aug.engine.backends.torch.separable import Lines, filter_lines, lines_of
from lit_aug.engine.frame import canvas_of
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import Kernel, Resampling
from lit_aug.engine.table import ALIGNED, EXACT, LAYOUT_LENGTH, STAGED, UNMOVED, read_passes
from lit_aug.engine.transfer import send, take_rows, tap_dtype
from lit_aug.functional._arrays import real_dtype
from lit_aug.functional._call import join_complex, split_complex, split_fill


def resample(kernel: Kernel, role: str, image: Tensor, plan: Plan, rows: NDArray | None, owned: bool) -> Tensor:
    """A new tensor, or `image` if it is `owned`. That holds the samples `rows`, or all. A mask keeps its dtype."""
    resampling, is_mask, source = kernel.resampling, role == "mask", image if role == "mask" else split_complex(image)
    assert resampling is not None
    table, sizes = take_rows((plan.table, plan.layouts[kernel.target_at].sizes), rows)
    routes, canvas, result = table[:, resampling.at].astype(int), canvas_of(sizes), None
    fill, is_zero = _fill(kernel, role, image, plan)
    if canvas == image.shape[:1:-1] and (routes & UNMOVED).any():
        result = source if is_mask else to_working(source)
        result = result.clone() if result is image and not owned else result
    else:
        routes &= ~UNMOVED
    groups = []
    for route in np.flatnonzero(np.bincount(routes)[:UNMOVED]):
        chosen = None if (routes == route).all() else np.flatnonzero(routes == route)
        own_table, own_sizes = take_rows((table, sizes), chosen)
        groups.append((chosen, _passes(resampling, int(route), own_table, own_sizes, canvas, image, is_zero)))
    for chosen, passes in send(groups, image.device, tap_dtype(image.device)) if groups else ():
        part = source if chosen is None else source.index_select(0, chosen)
        for each in passes:
            part = (filter_lines if isinstance(each, Lines) else sample)(part, each, fill, is_mask)
        if chosen is None:
            result = part
        else:
            result = part.new_empty(len(image), *part.shape[1:]) if result is None else result
            result.index_copy_(0, chosen, part)
    assert result is not None
    return result if is_mask else join_complex(result, image)


def _fill(kernel: Kernel, role: str, image: Tensor, plan: Plan) -> tuple[Tensor | None, bool]:
    """On the device, and whether it is zero, which saves work."""
    if kernel.fill is None:
        return None, False
    if role == "mask":
        return torch.full((), plan.mask_fill(kernel), dtype=image.dtype, device=image.device), False
    values = split_fill(plan.fill(kernel.fill, kernel.channels, role), image)
    return send(values, image.device, real_dtype(image)), not values.any()


def _passes(
    resampling: Resampling,
    route: int,
    table: NDArray,
    sizes: NDArray,
    canvas: tuple[int, ...],
    image: Tensor,
    zero_fill: bool,
) -> list[Lines | Grid]:
    dims, source, passes = len(canvas), tuple(image.shape[:1:-1]), list[Lines | Grid]()
    if route & STAGED:
        assert resampling.first_at is not None
        first_sizes = table[:, resampling.first_at : resampling.first_at + dims]
        first, source = read_passes(table, resampling.first_at + LAYOUT_LENGTH, dims, 0), canvas_of(first_sizes)
        passes.append(lines_of(first, first_sizes, source, resampling, bool((first.route & EXACT).all()), zero_fill))
    last, exact = read_passes(table, resampling.at, dims, resampling.bounds), bool(route & EXACT)
    if route & ALIGNED:
        return [*passes, lines_of(last, sizes, canvas, resampling, exact, zero_fill)]
    interpolation = "nearest" if exact else resampling.interpolation
    return [*passes, grid_of(last, canvas, source, interpolation, zero_fill)]
