"""Computes the statistics of what reaches `Normalize` in training, and puts them into the pipelines."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import WeightedRandomSampler

from lit_aug import transforms as T
from lit_aug.compat.modules import shallow_copy
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import plain
from lit_aug.core.ragged import Picture, Ragged
from lit_aug.datamodules.envelope import image_of
from lit_aug.datamodules.loaders.collating import ReadOptions
from lit_aug.datamodules.loaders.indexed import IndexedData, LoaderSpec
from lit_aug.datamodules.loaders.sampling import Shard, drawn_by, shuffled
from lit_aug.datasets.images.statistics import Statistics, channel_statistics
from lit_aug.transforms._compose import Container

_MAX_SAMPLES = 10_000  # pin a mean down to about 0.002
_PROBES = 8  # copies of a sample, which a random transform will not all treat alike


class Measured(NamedTuple):
    """What statistics were measured after."""

    sample: Tensor
    steps: list[str]  # all that came before `Normalize`
    kept: str  # those that are no augmentation

    def checked(self, steps: Sequence[T.Transform]) -> "Measured | None":
        """For pipelines that may have changed. None if other values reach `Normalize` now."""
        if (names := list(map(repr, steps))) == self.steps:
            return self
        return (
            self._replace(steps=names) if _values_of(_without_augmentation(steps, self.sample)) == self.kept else None
        )


def normalizers(pipelines: Iterable[T.Transform]) -> list[T.Normalize]:
    return [leaf for pipeline in pipelines for leaf in pipeline.leaves() if isinstance(leaf, T.Normalize)]


def steps_before(pipelines: Iterable[T.Compose]) -> list[T.Transform]:
    """The transforms before the first `Normalize`."""
    return next((path for pipeline in pipelines for path in _paths(pipeline, [])), [])


def common_scale(pipelines: Iterable[T.Compose]) -> set[str]:
    """What takes the values to another scale before `Normalize`. That must be the same for each one."""
    paths = [path for pipeline in pipelines for path in _paths(pipeline, [])]
    # A random choice among scales, such as windows, is augmentation around whatever evaluation has.
    fixed = (path for path in paths if not any(isinstance(each, Container) and each.rescales for each in path))
    scales = {" and ".join(repr(each) for each in path if each.rescales) or "the plain image" for path in fixed}
    if len(scales) > 1:
        raise InputError(
            f"compute_statistics has one mean and deviation for every Normalize, but one follows {min(scales)} and "
            f"another {max(scales)}; give them their numbers yourself"
        )
    return scales


def measure(spec: LoaderSpec, reading: ReadOptions, steps: Sequence[T.Transform]) -> tuple[Statistics, Measured]:
    """After those of `steps` that are no augmentation, over a fixed choice of the samples that `spec` can draw."""
    pool = _pool_of(spec)
    chosen = [pool[row] for row in shuffled(len(pool), 0, 0)[:_MAX_SAMPLES]]
    options = spec.options | {"persistent_workers": False, "pin_memory": False}
    data = IndexedData(
        dataclasses.replace(spec, sampler=chosen, drop_last=False, options=options), reading._replace(repeats=1), seed=0
    )

    measured: list[Measured] = []

    def batches() -> Iterator[tuple[Picture, Tensor | None]]:
        pipeline = None
        for number, envelope in enumerate(data.loader(Shard(), 0)):
            if envelope.ids is not None and not envelope.ids.real.any():
                continue  # padding in place of damaged files
            if not isinstance(images := image_of(envelope.contents, reading.roles), Picture):
                raise InputTypeError(f"statistics need batches that hold an image tensor, got {type(images).__name__}")
            parts = Parts(envelope.contents, reading.roles)
            is_clip = parts.is_clip
            pieces = [each[None] for each in images.samples()] if isinstance(images, Ragged) else [plain(images)]
            if pipeline is None:
                sample = (pieces[0][0] if is_clip else pieces[0])[:1].clone()  # of a clip, one frame
                pipeline = _without_augmentation(steps, sample)
                measured.append(Measured(sample, list(map(repr, steps)), _values_of(pipeline)))
            if not (len(pipeline.transforms) or is_clip):
                yield images, envelope.sizes
                continue
            for row, piece in enumerate(pieces):
                yield _result(pipeline, piece, number * _MAX_SAMPLES + row, is_clip), None

    return channel_statistics(batches()), measured[0]


def with_statistics(transform: Any, statistics: Statistics) -> Any:
    """A copy with new numbers in each `Normalize`. The other transforms are shared: a policy goes on learning."""
    if all((each.mean, each.std) == statistics for each in normalizers([transform])):
        return transform
    if isinstance(transform, T.Normalize):
        return T.Normalize(*statistics, any_range=transform.any_range)
    other = shallow_copy(transform)
    other.transforms = nn.ModuleList(with_statistics(each, statistics) for each in transform)
    return other


def _paths(transform: T.Transform, before: list[T.Transform]) -> Iterator[list[T.Transform]]:
    """What comes before each `Normalize` in `transform`."""
    if transform.item_roles or (isinstance(transform, T.PerChannel) and normalizers([transform])):
        holder = "the items of a PerItem" if transform.item_roles else "a Normalize inside PerChannel"
        raise InputError(f"statistics are of one picture's channels, and not for {holder}; give Normalize its numbers")
    if isinstance(transform, T.Normalize):
        yield before
    elif isinstance(transform, Container):
        for member in transform:
            yield from _paths(member, before)
            if not transform.has_branches:
                before = [*before, *member.unrolled()]


def _without_augmentation(steps: Sequence[T.Transform], sample: Tensor) -> T.Compose:
    """The steps that change the scale, or that treat every sample alike."""
    kept: list[T.Transform] = []
    steps = [each for step in steps for each in _apart(step)]
    copies, is_cropped = sample.expand(_PROBES, *sample.shape[1:]), False
    # How much of a padded picture is padding depends on the crop before it.
    last_pad = max((row for row, step in enumerate(steps) if step.sizing == "padding" and step.p == 1), default=-1)
    for row, step in enumerate(steps):
        own = next(iter(step)) if isinstance(step, T.PerChannel) and step.p == 1 else step
        is_crop = step.sizing == "random"
        is_cropped |= is_crop and row > last_pad  # a size means nothing once a crop is left out
        if own.rescales or own.is_preprocessing or (is_crop and row < last_pad):
            kept.append(_without_targets(step))
        elif own.p != 1 or own.is_preprocessing is False or (is_cropped and step.sizing):
            continue
        else:
            fixed = [each for each in kept if each.sizing != "random"]
            result = _result(T.Compose([*fixed, step, T.PadToLargest()]), copies, 0)
            kept += [step] if (result == result[:1]).all() else []
    return T.Compose([] if all(each.only_converts for each in kept) else kept)


def _apart(step: T.Transform) -> list[T.Transform]:
    """A `PerChannel` as one for each of its steps, of which only some may be augmentation."""
    if isinstance(step, T.PerChannel) and step.p == 1:
        return [T.PerChannel([each]) for member in step for each in member.unrolled()]
    return [step]


def _without_targets(step: T.Transform) -> T.Transform:
    """Images are measured alone, so a crop that looks at the mask falls anywhere."""
    if isinstance(step, T.RandomCrop) and step.reads:
        step = copy.deepcopy(step)
        step.foreground, step.max_class_share = 0, None
    return step


def _values_of(pipeline: T.Compose) -> str:
    """Another size hardly changes the statistics, and a model that is half trained has got used to them."""
    return repr([each for each in pipeline if each.sizing in (None, "padding")])


def _result(pipeline: T.Compose, images: Tensor, seed: int, is_clip: bool = False) -> Tensor:
    """Clips come out as their frames."""
    with torch.no_grad():
        result = Parts(pipeline(images, seed=seed, roles={0: "video"} if is_clip else {})).image
    return result.flatten(0, 1) if is_clip else result


def _pool_of(spec: LoaderSpec) -> Sequence[int]:
    """A sampler of the user's may be all that keeps the validation samples out."""
    if isinstance(spec.sampler, str):
        return range(len(spec.dataset))
    if isinstance(spec.sampler, WeightedRandomSampler):
        return spec.sampler.weights.nonzero().flatten().tolist()
    return sorted(set(drawn_by(spec.sampler, len(spec.dataset), 0, 0).tolist()))
