"""What a preview shows of a batch, before and after its pipeline."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_aug import functional as F
from lit_aug import transforms as T
from lit_aug.callbacks.previews.sheet import Rows, image_rows, looks_unit, with_marks, with_mask
from lit_aug.callbacks.scores import are_soft_labels
from lit_aug.callbacks.step_tensors import input_of, target_of
from lit_aug.callbacks.tracker.scoring import as_rgb, looks_like_hints
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_images, plain, to_working
from lit_aug.core.roles import SPATIAL_TARGETS, Roles
from lit_aug.datamodules.envelope import Envelope
from lit_aug.engine.targets.formats import box_format, to_corners

Statistic = float | Sequence[float] | None

_UNHINTED_BRIGHTNESS = 0.5


@dataclasses.dataclass
class View:
    """Host copies of a batch's first samples, which no later step can change."""

    image: Tensor
    target: Tensor | None
    spatial: dict[str, list[Any]]  # masks, boxes and keypoints, each with an entry for a sample
    sizes: list[list[int]]

    @classmethod
    def of(cls, batch: Any, roles: Roles | None, count: int, sizes: Tensor | None = None) -> "View":
        if (image := input_of(batch, roles)) is None:
            raise InputError("the batch has no image; name it with Compose(roles=...) or the key 'image'")
        image = to_working(_copy(check_images(image), count))
        target = target_of(batch, roles)
        target = _copy(target, count) if target is not None and target.ndim else None
        spatial = _spatial_targets(batch, roles, count, image)
        if target is not None and not spatial["mask"] and _is_mask(target, image):
            spatial["mask"].append(target)
        true_sizes = [list(image.shape[2:])] * len(image) if sizes is None else sizes[:count].tolist()
        return cls(image, target, spatial, true_sizes)

    def rows(self, title: str, is_unit: bool = False) -> Rows:
        rows = image_rows(title, self._planes(self.image), is_unit)
        first, pictures = next(iter(rows.items()))
        for number, mask in enumerate(self.spatial["mask"]):
            scale = max(1, max(each.shape[-1] for each in mask) // self.image.shape[-1])
            strides: Any = (..., *[slice(None, None, scale)] * (self.image.ndim - 2))
            small = [each[strides].float() for each in mask]
            planes = self._planes([each if each.ndim == self.image.ndim - 1 else each[None] for each in small])
            rows[f"{title}, mask {number or ''}".strip()] = list(map(with_mask, pictures, planes))
        if self.image.ndim == 4 and (self.spatial["boxes"] or self.spatial["keypoints"]):
            rows[first] = [
                with_marks(picture, self._points("boxes", row, 4), self._points("keypoints", row, 2))
                for row, picture in enumerate(pictures)
            ]
        return rows

    def captions(self, classes: Sequence[str]) -> list[str]:
        """Each sample's class; for soft labels, the two largest shares."""
        labels = self.target
        if labels is None or labels.is_complex() or len(labels) != len(self.image):
            return []
        names = dict(enumerate(classes))
        if labels.ndim == 1:
            return [names.get(label, f"{label:g}") for label in labels.tolist()]
        if labels.ndim != 2 or not are_soft_labels(labels.float()):
            return []
        shares, top = (each.tolist() for each in labels.topk(min(2, labels.shape[1])))
        mixes = (zip(*row, strict=True) for row in zip(shares, top, strict=True))
        return [" ".join(f"{share:.0%} {names.get(i, i)}" for share, i in mix if share >= 0.005) for mix in mixes]

    def _planes(self, batch: Tensor | list[Tensor]) -> list[Tensor]:
        """Each sample without its padding, and of a volume the middle slice."""
        corners: list[Any] = [(..., *map(slice, size)) for size in self.sizes]
        samples = [sample[corner] for sample, corner in zip(batch, corners, strict=True)]
        return [sample[:, sample.shape[1] // 2] if sample.ndim == 4 else sample for sample in samples]

    def _points(self, role: str, row: int, width: int) -> Tensor:
        found = [item[row][..., :width].reshape(-1, width).float() for item in self.spatial[role]]
        return torch.cat([torch.empty(0, width, dtype=torch.float32), *found])


@dataclasses.dataclass
class Comparison:
    """A batch as the model gets it and, with a lit_aug data module, as the loader gave it."""

    results: dict[str, tuple[View, list[Any]]]  # by title, each with the transforms that made it
    before: View | None
    is_colorization: bool

    @classmethod
    def of(
        cls, batch: Any, envelope: Envelope | None, datamodule: Any, count: int, task: Any = None, epoch: int = 0
    ) -> "Comparison":
        pipeline = None if envelope is None else datamodule.pipeline_for(envelope, epoch)
        roles = None if envelope is None else datamodule.roles_for(envelope.split, envelope.loader)
        before = None if envelope is None else View.of(envelope.padded(count), roles, count, envelope.sizes)
        transforms = [] if pipeline is None else pipeline.route(0)
        if any(each.makes_target for each in transforms) and isinstance(batch, tuple):
            roles = None  # positions in the new pair do not mean what `roles` says
        results = {}
        for number, (title, view) in enumerate(_views_in(batch, envelope, pipeline, roles).items()):
            results[title] = View.of(view, roles, count), [] if pipeline is None else pipeline.route(number)
        after = next(iter(results.values()))[0]
        split = next((i for i, each in enumerate(transforms) if each.makes_target and not each.makes_hints), None)
        if split is not None and after.target is not None:
            results["target"] = View.of(after.target, None, count), transforms[:split]
        has_ab = after.target is not None and after.target.shape == (len(after.image), 2, *after.image.shape[2:])
        is_declared = task == "colorization" or any(each.makes_hints for each in transforms)
        return cls(results, before, has_ab if is_declared else looks_like_hints(after.image, after.target))

    @property
    def after(self) -> View:
        return next(iter(self.results.values()))[0]

    def rows(self, normalize: T.Normalize | None, preds: Tensor | None = None) -> Rows:
        """`normalize` is one that the dataset itself applied."""
        if self.is_colorization:
            return self._colorization_rows(preds)
        given = [normalize] if normalize else []
        rows, began_as_unit = {}, True
        if self.before is not None:
            image = _denormalized(self.before.image, given)[0]
            rows, began_as_unit = dataclasses.replace(self.before, image=image).rows("before"), looks_unit([image])
        for title, (view, transforms) in self.results.items():
            image, was_undone = _denormalized(view.image, given + transforms)
            rows |= dataclasses.replace(view, image=image).rows(title, was_undone and began_as_unit)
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
            pictures["prediction"] = as_rgb(_copy(preds, len(inputs)), inputs)
        pictures["truth"] = F.colorized(inputs, truth)
        return {title: image_rows(title, list(batch), is_unit=True)[title] for title, batch in pictures.items()}


def normalization(mean: Statistic, std: Statistic) -> T.Normalize | None:
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise InputError(f"mean and std must be given together, got mean={mean!r} and std={std!r}")
    return T.Normalize(mean, std)


def _views_in(batch: Any, envelope: Envelope | None, pipeline: T.Compose | None, roles: Roles | None) -> dict[str, Any]:
    """The batch by its title; after `MultiView`, one ordinary batch for each view."""
    modules: Any = pipeline.modules() if pipeline else ()
    multi = next((each for each in modules if getattr(each, "makes_views", False)), None)
    if envelope is None or pipeline is None or multi is None:
        return {"batch" if envelope is None else "after": batch}
    raw = Parts(envelope.contents, roles)

    def view(number: int) -> Any:
        if raw.container is None:
            return batch[number]
        parts = Parts(batch, raw.exact_roles)
        for key in raw.keys("image", *SPATIAL_TARGETS):
            views = parts.items[key]
            parts.items[key] = [each[number] for each in views] if parts.is_per_sample(key) else views[number]
        return parts.rebuild()

    return {f"view {number + 1}": view(number) for number in range(multi.views)}


def _denormalized(image: Tensor, transforms: Sequence[Any]) -> tuple[Tensor, bool]:
    """The image on the scale it had before `Normalize` and Lab, and whether there was any of those."""
    original = image
    for transform in reversed(transforms):
        image = transform.undone(image)
    return image, image is not original


def _spatial_targets(batch: Any, roles: Roles | None, count: int, image: Tensor) -> dict[str, list[Any]]:
    """Boxes as corners, and masks at the image's size, with a sample's instances numbered in one plane."""
    found: dict[str, list[Any]] = {"mask": [], "boxes": [], "keypoints": []}
    try:
        parts = Parts(batch, roles)
    except InputError:  # a batch that is not ours need not have roles
        return found
    for key in parts.keys(*found):
        role, item, dims = parts.roles[key], parts.items[key], image.ndim - 2
        if not isinstance(item, Tensor | list) or not all(isinstance(each, Tensor) for each in item[:count]):
            continue
        samples = [plain(each).detach().to("cpu", copy=True) for each in item[:count]]
        if role == "boxes" and dims == 2:
            samples = [
                to_corners(each[..., :4], box_format(item, parts.variants.get(key, role)), -1) for each in samples
            ]
        elif role == "mask" and isinstance(item, list):
            planes = [each.reshape(-1, *each.shape[-dims:]) for each in samples]
            samples = [each[0] if len(each) == 1 else _numbered(each) for each in planes]
        found[role].append(samples)
    return found


def _numbered(instances: Tensor) -> Tensor:
    return torch.cat([instances.new_zeros(1, *instances.shape[1:]), instances]).long().argmax(0)


def _is_mask(target: Tensor, image: Tensor) -> bool:
    has_pixels = target.ndim >= image.ndim - 1 and target.shape[2 - image.ndim :] == image.shape[2:]
    return has_pixels and not target.is_complex() and bool((target == target.long()).all())


def _copy(tensor: Tensor, count: int) -> Tensor:
    return plain(tensor).detach()[:count].to("cpu", copy=True)
