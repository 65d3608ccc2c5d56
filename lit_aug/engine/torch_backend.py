"""The reference back end: any device, differentiable, and it never reads a value back."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import to_working
from lit_aug.engine.frame import canvas_of, changed
from lit_aug.engine.fusion import Stage
from lit_aug.engine.passes import plan_routes
from lit_aug.engine.pixels import Apply, PixelStep
from lit_aug.engine.torch_routes import DeviceRoute, device_routes, follow_routes
from lit_aug.engine.transfer import send, take_rows
from lit_aug.functional import _tones
from lit_aug.functional._arrays import Array, real_dtype
from lit_aug.functional._call import join_complex, split_complex, split_fill


class Group(NamedTuple):
    """Neighbouring pixel steps that apply to the same rows."""

    length: int  # the number of rows
    sizes: Array | None
    steps: list[PixelStep]


class Round(NamedTuple):
    """Neighbouring groups that share no row, such as a policy's ops. Their rows leave and rejoin the batch together."""

    rows: Array | None  # those of each group in turn; None is all, for a single group
    groups: list[Group]


def run_stage(image: Tensor, stage: Stage) -> Tensor:
    """The stage's result, in the working dtype."""
    routes, fill = [], stage.fill
    if stage.moves:
        resting = stage.resting if canvas_of(stage.sizes) == image.shape[:1:-1] else None
        routes = device_routes(plan_routes(stage.mapping, resting), image, fill)
    fill = None if fill is None else split_fill(fill, image)
    rounds = _rounds(stage.pixel_steps, stage.sizes, image, bool(routes))
    routes, device_fill, rounds = send((routes, fill, rounds), image.device, real_dtype(image))
    if routes:
        return _apply_rounds(_moved(image, routes, device_fill, stage), rounds, owned=True)
    working = to_working(image)
    return _apply_rounds(working, rounds, owned=stage.may_overwrite or working is not image)


def run_pixel_steps(image: Tensor, steps: Sequence[PixelStep], sizes: NDArray) -> Tensor:
    """Apply `steps` to a working image that the caller gives up."""
    rounds = send(_rounds(steps, sizes, image, False), image.device, real_dtype(image))
    return _apply_rounds(image, rounds, owned=True)


def _moved(image: Tensor, routes: list[DeviceRoute], fill: Tensor | None, stage: Stage) -> Tensor:
    source, result = split_complex(image), None
    if not routes[0].passes:  # the resting rows
        routes, result = routes[1:], to_working(source)
        result = result.clone() if result is image and not stage.may_overwrite else result
    moved = follow_routes(source, routes, fill, result=result)
    return join_complex(moved.clamp_(0, 1) if stage.overshoots else moved, image)


def _with_constants(step: PixelStep) -> PixelStep:
    """A tone change with what follows from its amounts worked out on the host, which saves the device tiny ops."""
    match step:
        case Apply(_tones.solarize, (threshold,)):
            return changed(step, function=_tones.invert_from, parameters=(threshold - _tones.THRESHOLD_SLACK,))
        case Apply(_tones.sharpen, (factor,)):
            return changed(step, function=_tones.add_detail, parameters=(factor - 1,))
        case Apply(_tones.posterize, (bits,)):
            depth = np.rint(bits)
            step = changed(step, function=_tones.keep_bits, parameters=(_tones.upper_bits(depth),))
            return step if (depth < 8).all() else step.only(depth < 8)
    return step


def _rounds(steps: Sequence[PixelStep], sizes: NDArray, image: Tensor, moved: bool) -> list[Round]:
    has_filler = (sizes != (canvas_of(sizes) if moved else image.shape[:1:-1])).any()
    rounds: list[Round] = []
    for _, neighbours in groupby(map(_with_constants, steps), key=lambda step: id(step.rows)):
        alike = list(neighbours)
        chosen = alike[0].rows
        if chosen is None:
            rounds.append(Round(None, [Group(len(sizes), sizes if has_filler else None, alike)]))
        elif chosen.any():
            rows = np.flatnonzero(chosen)
            groups = [Group(len(rows), *take_rows((sizes if has_filler else None, alike), rows))]
            if rounds and rounds[-1].rows is not None and not chosen[rounds[-1].rows].any():
                earlier = rounds.pop()
                rows, groups = np.concatenate([earlier.rows, rows]), earlier.groups + groups
            rounds.append(Round(rows, groups))
    return rounds


def _apply_rounds(image: Tensor, rounds: list[Round], owned: bool) -> Tensor:
    for rows, groups in rounds:
        if rows is None:
            for step in groups[0].steps:
                result = step.apply(image, groups[0].sizes)
                image, owned = result, owned or result.untyped_storage() is not image.untyped_storage()
        elif owned and 0 not in image.stride() and not (torch.is_grad_enabled() and image.requires_grad):
            image.index_copy_(0, rows, _changed_rows(image, rows, groups))
        else:
            image, owned = image.contiguous().index_copy(0, rows, _changed_rows(image, rows, groups)), True
    return image


def _changed_rows(image: Tensor, rows: Tensor, groups: list[Group]) -> Tensor:
    parts = list(image.index_select(0, rows).split([group.length for group in groups]))
    for number, (_, sizes, steps) in enumerate(groups):
        for step in steps:
            parts[number] = step.apply(parts[number], sizes)
    return torch.cat(parts) if len(parts) > 1 else parts[0]
