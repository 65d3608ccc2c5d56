"""The pipeline for evaluation that follows from one for training: the same size and scale, without the augmentation."""

import contextlib
import copy
from collections.abc import Sequence

import numpy as np

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.random import Draw, sample_keys
from lit_aug.engine.describe import Description
from lit_aug.engine.frame import Frame
from lit_aug.transforms._base import Transform
from lit_aug.transforms._compose import Compose, Container
from lit_aug.transforms._context import Context
from lit_aug.transforms._crops import CenterCrop, RandomResizedCrop, Resize
from lit_aug.transforms._foreign import Lambda
from lit_aug.transforms._sanitize import SanitizeBoundingBoxes
from lit_aug.transforms._separately import PerChannel, PerItem

_SAMPLES, _SIDE = 16, 512  # of the batch in a dry run
_FORMS = [(3, 2, False), (1, 2, False), (1, 3, False), (1, 2, True), (1, 3, True)]  # channels, axes, is complex


def for_evaluation(pipelines: Sequence[Compose]) -> Compose:
    """For the pipelines of one epoch's loaders. An `InputError` says why there is none."""
    steps = _agreed([_steps(each) for each in pipelines], "its loaders' pipelines")
    return _like(pipelines[0], copy.deepcopy(steps))


def final_side(pipeline: Compose) -> int | None:
    """The short side of the last window or resize."""
    sizes = [getattr(each, "size", None) for each in pipeline.route(0) if each.sizing in ("fixed", "random")]
    return min(checks.items(sizes[-1])) if sizes and sizes[-1] else None


def _like(pipeline: Transform, steps: list[Transform]) -> Compose:
    options = {name: getattr(pipeline, name) for name in ("roles", "spacing", "channels_last", "flip_pairs", "backend")}
    return Compose(steps, **options)


def _steps(transform: Transform) -> list[Transform]:
    steps, members = list[Transform](), transform.unrolled()
    for place, each in enumerate(members):
        if each.makes_target and not each.makes_hints:  # what follows makes the input, and is the task
            return steps + members[place:]
        steps += _evaluated(each)
    return steps


def _evaluated(step: Transform) -> list[Transform]:
    if isinstance(step, RandomResizedCrop):
        sides = checks.items(step.size)
        interpolation = step.interpolation if step.interpolation in ("nearest", "bicubic") else "bilinear"
        if len(set(sides)) > 1 or len(sides) > 2:
            return [Resize(step.size, interpolation, antialias=step.antialias)]
        return [Resize(sides[0], interpolation, antialias=step.antialias), CenterCrop(sides[0])]
    if step.sizing == "random":
        return [CenterCrop(step.size, fill=step.fill, mask_fill=step.mask_fill)]  # type: ignore[arg-type]
    if isinstance(step.p, float | int) and step.p < 1:
        return []
    if isinstance(step, PerItem):
        return [PerItem({key: _like(each, _steps(each)) for key, each in step.pipelines.items()})]
    if isinstance(step, PerChannel):
        steps = [each for member in step for each in _steps(member)]
        return [PerChannel(steps)] if steps else []
    if isinstance(step, Container) and len(step.transforms):
        branches = [_steps(each) for each in step]
        return branches[0] if step.makes_views else _agreed(branches, f"the choices of {step.name}")
    if isinstance(step, Lambda):
        raise InputError(f"{step.name} may be augmentation or preprocessing")
    if step.rescales or step.is_preprocessing or isinstance(step, SanitizeBoundingBoxes):
        return [step]
    draws, resizes = _dry_run(step)
    if draws and resizes:
        raise InputError(f"{step.name} draws the size")
    return [] if draws or step.is_preprocessing is False else [step]


def _agreed(alternatives: list[list[Transform]], what: str) -> list[Transform]:
    """Alternatives that differ only in steps such as flips, or in whether they turn grey, are augmentation."""
    shared = set.intersection(*(set(map(repr, steps)) for steps in alternatives))

    def is_essential(step: Transform) -> bool:
        if step.sets_channels:
            return repr(step) in shared
        return bool(step.sizing or step.rescales or step.is_preprocessing)

    essential = [list(filter(is_essential, steps)) for steps in alternatives]
    if len(set(map(repr, alternatives))) == 1:
        return alternatives[0]
    if len(set(map(repr, essential))) > 1:
        raise InputError(f"{what} differ in size or scale")
    return essential[0]


def _dry_run(step: Transform) -> tuple[bool, bool]:
    """Whether it draws, and whether it changes the size."""
    drawn = []

    def keys() -> np.ndarray:
        drawn.append(True)
        return sample_keys(0, _SAMPLES)

    hints = step.example_hints()
    for channels, dims, is_complex in [(hints.get("channels", 3), hints.get("dims", 2), False), *_FORMS]:
        with contextlib.suppress(Exception):  # it may not take such a batch
            sizes = np.full((_SAMPLES, dims), _SIDE if dims == 2 else _SIDE // 8)
            description = Description(Frame(sizes, channels, is_complex=is_complex))
            copy.deepcopy(step).extend(Context(description, Draw(keys)))  # a copy, as it may count its calls
            return bool(drawn), bool((description.frame.sizes != sizes).any())
    raise InputError(f"{step.name} cannot be tried without real images")
