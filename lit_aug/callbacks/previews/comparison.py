"""What a preview shows of a batch, before and after its pipeline."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_aug import functional as F
from lit_aug import transforms as T
from lit_aug.callbacks.previews.sheet import Rows, image_rows, looks_unit
from lit_aug.callbacks.previews.view import View, frames_in, host_copy
from lit_aug.callbacks.step_tensors import input_of, target_of
from lit_aug.callbacks.tracker.scoring import as_rgb, looks_like_hints
from lit_aug.core.batch import Parts, parts_of
from lit_aug.core.errors import InputError
from lit_aug.core.images import refuse_clip
from lit_aug.core.nested import Key, leaves_in
from lit_aug.core.roles import SPATIAL_TARGETS, Roles
from lit_aug.datamodules.envelope import Envelope

Statistic = float | Sequence[float] | None

_UNHINTED_BRIGHTNESS = 0.5


class Shown(NamedTuple):
    """A view with the transforms that made it, which are None for one that is as the loader gave it."""

    view: View
    transforms: list[Any] | None


@dataclasses.dataclass
class Comparison:
    """A batch as the model gets it and, with a lit_aug data module, as the loader gave it."""

    shown: dict[str, Shown]  # by title
    is_colorization: bool = False

    @classmethod
    def of(
        cls, batch: Any, envelope: Envelope | None, datamodule: Any, count: int, task: Any = None, epoch: int = 0
    ) -> "Comparison":
        pipeline = None if envelope is None else datamodule.pipeline_for(envelope, epoch)
        if pipeline is None and not getattr(datamodule, "roles", None):
            _refuse_untold_clip(batch if envelope is None else envelope.contents)
        if envelope is None:
            comparison = cls(_shown("batch", batch, None, count, []))
        else:
            pipeline = T.Compose([]) if pipeline is None else pipeline
            raw, comparison = envelope.padded(count), cls({})
            for item, roles in _pictures_in(raw, datamodule.roles_for(envelope.split, envelope.loader)).items():
                name, sizes = "", envelope.sizes
                if item is not None:
                    name, sizes = f"{item}, ", (sizes or {}).get(item)
                comparison.shown |= _shown(f"{name}before", raw, roles, count, None, sizes)
                for title, result, own, transforms in _results_in(batch, raw, pipeline.for_item(item), roles):
                    comparison.shown |= _shown(name + title, result, own, count, transforms)
        after, transforms = comparison._first_result
        has_ab = after.target is not None and after.target.shape == (len(after.image), 2, *after.image.shape[2:])
        is_declared = task == "colorization" or any(each.makes_hints for each in transforms)
        comparison.is_colorization = has_ab if is_declared else looks_like_hints(after.image, after.target)
        return comparison

    @property
    def after(self) -> View:
        return self._first_result[0]

    @property
    def _first_result(self) -> tuple[View, list[Any]]:
        return next((view, transforms) for view, transforms in self.shown.values() if transforms is not None)

    def rows(self, normalize: T.Normalize | None, preds: Tensor | None = None) -> Rows:
        """`normalize` is one that the dataset itself applied."""
        if self.is_colorization:
            return self._colorization_rows(preds)
        given = [normalize] if normalize else []
        ignored = _ignored_labels([each for _, transforms in self.shown.values() for each in transforms or ()])
        rows: Rows = {}
        began_as_unit = True
        for title, (view, transforms) in self.shown.items():
            image, was_undone = _denormalized(view.image, given + (transforms or []))
            if transforms is None:
                began_as_unit = looks_unit([image])
            rows |= dataclasses.replace(view, image=image).rows(title, was_undone and began_as_unit, ignored)
        return rows

    def _colorization_rows(self, preds: Tensor | None) -> Rows:
        inputs, truth = self.after.image, self.after.target
        assert truth is not None
        pictures = {"grey": F.colorized(inputs, torch.zeros_like(truth))}
        if inputs.shape[1] >= 3:
            is_hint = (inputs[:, 1:] != 0).any(1, keepdim=True)
            pictures["hints"] = F.colorized(inputs, inputs[:, 1:3]).where(
                is_hint, pictures["grey"] * _UNHINTED_BRIGHTNESS
            )
        if preds is not None:
            pictures["prediction"] = as_rgb(host_copy(preds, len(inputs)), inputs)
        pictures["truth"] = F.colorized(inputs, truth)
        return {title: image_rows(title, list(batch), is_unit=True)[title] for title, batch in pictures.items()}


def normalization(mean: Statistic, std: Statistic) -> T.Normalize | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise InputError(f"mean and std must be given together, got mean={mean!r} and std={std!r}")
    return T.Normalize(mean, std)


def _refuse_untold_clip(batch: Any) -> None:
    """Where no pipeline does."""
    if frames_in(batch, None) == [None] and (image := input_of(batch, None)) is not None:
        refuse_clip(image, "If it is a volume, give a lit_aug data module a Compose with spacing=(1, 1, 1)")


def _shown(
    title: str, batch: Any, roles: Roles | None, count: int, transforms: list[Any] | None, sizes: Tensor | None = None
) -> dict[str, Shown]:
    """One view, or one for each of a few frames."""
    titles = {frame: title if frame is None else f"{title}, frame {frame}" for frame in frames_in(batch, roles)}
    return {name: Shown(View.of(batch, roles, count, sizes, frame), transforms) for frame, name in titles.items()}


def _pictures_in(raw: Any, roles: Roles | None) -> dict[Key | None, Roles | None]:
    """For each item of a `PerItem`, or else for None, the roles that find its picture before and after."""
    if (parts := parts_of(raw, roles)) is None:
        return {None: roles}
    if parts.images:
        return {item: parts.roles_of(item) for item in parts.images}
    return {None: parts.exact_roles if parts.clips else roles}  # a result does not keep the type Video


def _results_in(
    batch: Any, raw: Any, pipeline: T.Transform, roles: Roles | None
) -> Iterator[tuple[str, Any, Roles | None, list[Any]]]:
    """The title, batch, roles and transforms of each picture that the pipeline made of one."""
    transforms = pipeline.route(0)
    bare = None if frames_in(raw, roles) == [None] else {0: "video"}
    if any(each.makes_target for each in transforms) and isinstance(batch, tuple):
        roles = bare  # positions in the new pair do not mean what `roles` says
    views = _views_in(batch, raw, pipeline, roles)
    for number, (title, view) in enumerate(views.items()):
        yield title, view, roles, pipeline.route(number)
    split = next((i for i, each in enumerate(transforms) if each.makes_target and not each.makes_hints), None)
    if split is not None and (target := target_of(next(iter(views.values())), roles)) is not None:
        yield "target", target, bare, transforms[:split]


def _views_in(batch: Any, before: Any, pipeline: T.Transform, roles: Roles | None) -> dict[str, Any]:
    """The batch by its title; after `MultiView`, one ordinary batch for each view."""
    multi: Any = next((each for each in pipeline.modules() if getattr(each, "makes_views", False)), None)
    if multi is None:
        return {"after": batch}
    raw = Parts(before, roles)

    def view(number: int) -> Any:
        if raw.container is None:
            return batch[number]
        parts = Parts(batch, raw.exact_roles)
        for key in raw.keys("image", *SPATIAL_TARGETS):
            views = parts.items[key]
            parts.items[key] = [each[number] for each in views] if parts.is_per_sample(key) else views[number]
        return parts.rebuild()

    return {f"view {number + 1}": view(number) for number in range(multi.views)}


def _ignored_labels(transforms: Sequence[Any]) -> set[float]:
    """What the transforms ignore or fill masks with, other than the background."""
    values = [getattr(each, name, None) for each in transforms for name in ("ignore_index", "mask_fill")]
    return {value for _, value in leaves_in(values, int | float) if value}


def _denormalized(image: Tensor, transforms: Sequence[Any]) -> tuple[Tensor, bool]:
    """The image on the scale it had before `Normalize` and Lab, and whether there was any of those."""
    original = image
    for transform in reversed(transforms):
        image = transform.undone(image)
    return image, image is not original
