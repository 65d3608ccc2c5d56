"""One picture of each of a batch's first samples, with its targets."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_aug.callbacks.previews.sheet import Rows, image_rows, with_marks, with_mask
from lit_aug.callbacks.scores import are_soft_labels
from lit_aug.callbacks.step_tensors import input_of, target_of
from lit_aug.core.batch import Parts, parts_of
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_picture, plain, to_working
from lit_aug.core.roles import Roles, names_instances
from lit_aug.engine.targets.formats import box_format, to_corners

_FRAMES = 3  # of a clip


@dataclasses.dataclass
class View:
    """Host copies of a batch's first samples, which no later step can change."""

    image: Tensor
    target: Tensor | None
    spatial: dict[str, list[Any]]  # masks, boxes and keypoints, each with an entry for a sample
    sizes: list[list[int]]

    @classmethod
    def of(
        cls, batch: Any, roles: Roles | None, count: int, sizes: Tensor | None = None, frame: int | None = None
    ) -> "View":
        """Of clips it shows one `frame`."""
        if (image := input_of(batch, roles)) is None:
            raise InputError("the batch has no image; name it with Compose(roles=...) or the key 'image'")
        check_picture(image, frame is not None)
        length, image = image.shape[1], to_working(host_copy(image if frame is None else image[:, frame], count))
        target = target_of(batch, roles)
        target = host_copy(target, count) if target is not None and target.ndim else None
        spatial = _spatial_targets(parts_of(batch, roles), count, image.ndim - 2, frame, length)
        if frame is not None and target is not None and target.ndim > 3 and target.shape[1] == length:
            target = target[:, frame]
        if target is not None and not spatial["mask"] and _is_mask(target, image):
            spatial["mask"].append(target)
        true_sizes = [list(image.shape[2:])] * len(image) if sizes is None else sizes[:count].tolist()
        return cls(image, target, spatial, true_sizes)

    def rows(self, title: str, is_unit: bool = False, ignored: Collection[float] = ()) -> Rows:
        """`ignored` are the labels that are no class."""
        rows = image_rows(title, self._planes(self.image), is_unit)
        first, pictures = next(iter(rows.items()))
        for number, mask in enumerate(self.spatial["mask"]):
            scale = max(1, max(each.shape[-1] for each in mask) // self.image.shape[-1])
            strides: Any = (..., *[slice(None, None, scale)] * (self.image.ndim - 2))
            small = [each[strides].float() for each in mask]
            planes = self._planes([each if each.ndim == self.image.ndim - 1 else each[None] for each in small])
            rows[f"{title}, mask {number or ''}".strip()] = [
                with_mask(picture, plane, ignored) for picture, plane in zip(pictures, planes, strict=True)
            ]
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


def frames_in(batch: Any, roles: Roles | None) -> list[int | None]:
    """A few evenly spaced frames of clips, and of anything else None."""
    parts = parts_of(batch, roles)
    if parts is None or not parts.is_clip:
        return [None]
    last = check_picture(parts.image, is_clip=True).shape[1] - 1
    return list(dict.fromkeys(round(place * last / (_FRAMES - 1)) for place in range(_FRAMES)))


def _spatial_targets(
    parts: Parts | None, count: int, dims: int, frame: int | None, length: int
) -> dict[str, list[Any]]:
    """Boxes as corners, and a sample's instances numbered in one plane. Clips have `length` frames."""
    found: dict[str, list[Any]] = {"mask": [], "boxes": [], "keypoints": []}
    if parts is None:
        return found
    for key in parts.keys(*found):
        role, item = parts.roles[key], parts.items[key]
        if not isinstance(item, Tensor | list) or not all(isinstance(each, Tensor) for each in item[:count]):
            continue
        samples = [plain(each).detach().to("cpu", copy=True) for each in item[:count]]
        if frame is not None:
            axis = 1 if names_instances(key) else 0  # instance masks have their objects first
            samples = [
                each.select(axis, frame) if each.ndim > axis + 2 and each.shape[axis] == length else each
                for each in samples
            ]
        if role == "boxes" and dims == 2:
            samples = [
                to_corners(each[..., :4], box_format(item, parts.variants.get(key, role)), -1) for each in samples
            ]
        elif role == "mask" and (isinstance(item, list) or names_instances(key)):
            planes = [each.reshape(-1, *each.shape[-dims:]) for each in samples]
            samples = [each[0] if len(each) == 1 else _numbered(each) for each in planes]
        found[role].append(samples)
    return found


def _numbered(instances: Tensor) -> Tensor:
    return torch.cat([instances.new_zeros(1, *instances.shape[1:]), instances]).long().argmax(0)


def _is_mask(target: Tensor, image: Tensor) -> bool:
    has_pixels = target.ndim >= image.ndim - 1 and target.shape[2 - image.ndim :] == image.shape[2:]
    return has_pixels and not target.is_complex() and bool((target == target.long()).all())


def host_copy(tensor: Tensor, count: int) -> Tensor:
    return plain(tensor).detach()[:count].to("cpu", copy=True)
