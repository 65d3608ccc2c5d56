"""A batch, or one view of it, while a call runs."""

import copy
import dataclasses
import math
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_picture, plain, to_working, value_scale
from lit_aug.core.nested import Key
from lit_aug.core.ragged import Picture, Ragged, values_of
from lit_aug.core.roles import SPATIAL_TARGETS, names_instances
from lit_aug.engine.frame import Frame, changed, frame_of
from lit_aug.engine.program import BatchForm, ItemForm
from lit_aug.engine.targets import instances
from lit_aug.engine.targets.checks import check_second_image


@dataclasses.dataclass
class View:
    parts: Parts
    given_dtypes: dict[Key, torch.dtype]  # of the images, as they came into the call
    owned: set[Key] = dataclasses.field(default_factory=set)  # the pictures that nobody else has
    scales: dict[Key, int] = dataclasses.field(default_factory=dict)  # of the pictures larger than the image
    clean_key: Key | None = None  # of the target that `InputAndTarget` made
    finished: list[Parts] = dataclasses.field(default_factory=list)  # its own views

    @classmethod
    def of(cls, parts: Parts) -> "View":
        items, keys = parts.items, parts.keys("image", "paired")
        for key in keys:
            is_listed = parts.is_per_sample(key) and all(isinstance(each, Tensor) for each in items[key])
            item = instances.stacked(items[key], 2 if parts.clips else None) if is_listed else items[key]
            has_frames = key in parts.clips or (bool(parts.clips) and getattr(item, "ndim", 0) == 5)
            if key in parts.clips and key not in parts.given:
                _check_frames_come_first(item)
            items[key] = check_picture(item, has_frames)
        for key in keys if parts.variants else ():
            if key in parts.variants:
                check_second_image(key, items[key], parts.image, parts.dims)
        view = cls(parts, {key: items[key].dtype for key in keys})
        for key in keys:
            if items[key].dtype == torch.uint16:
                items[key] = _as_float(items[key], is_scaled=view.given_dtypes[parts.image_key] == torch.uint16)
        return view

    def frame(self, sizes: Any, spacing: Any) -> Frame:
        frame = frame_of(self.parts.image, sizes, spacing, self.parts.dims)
        scale = value_scale(self.given_dtypes[self.parts.image_key])
        return frame if scale == frame.value_scale else changed(frame, value_scale=scale)

    def form(self) -> BatchForm:
        parts, dims, items = self.parts, self.parts.dims, []
        for key in parts.keys("image", *SPATIAL_TARGETS):
            role, item = parts.roles[key], parts.items[key]
            if role in ("boxes", "keypoints"):
                items.append(ItemForm(key, role))
            elif are_instances(item, dims):
                first = item[0] if isinstance(item, list | tuple) else item
                items.append(ItemForm(key, role, first.dtype, 1, is_instances=first.ndim > dims))
            elif role == "mask" and isinstance(item, Tensor | Ragged):
                is_instances = names_instances(key) and item.ndim > dims + 1
                items.append(ItemForm(key, role, item.dtype, math.prod(item.shape[1:-dims]), is_instances=is_instances))
            elif isinstance(item, Tensor | Ragged):
                channels, variant = item.shape[-dims - 1], parts.variants.get(key)
                items.append(ItemForm(key, role, item.dtype, channels, self.given_dtypes.get(key), variant))
            else:  # `check_targets` refuses it
                items.append(ItemForm(key, "ignore"))
        return BatchForm(tuple(items), dims, parts.has_names)

    def update(self, key: Key, picture: Picture, is_new: bool) -> None:
        self.parts.items[key] = picture
        if is_new:
            self.owned.add(key)

    def declared_sizes(self) -> Any:
        """What an item with the role "sizes" holds, if there is one."""
        for key in self.parts.keys("sizes"):
            item = self.parts.items[key]
            return [checks.items(each) for each in item] if self.parts.is_per_sample(key) else item
        return None

    def write_sizes(self, sizes: NDArray) -> None:
        """Into the items with the role "sizes", on the host."""
        for key in self._size_keys():
            rows = torch.from_numpy(sizes[:, ::-1].copy())
            self.parts.items[key] = list(rows) if self.parts.is_per_sample(key) else rows

    def _size_keys(self) -> list[Key]:
        """They may still be empty."""
        return [key for key, role in self.parts.roles.items() if role == "sizes"]

    def opened(self) -> "View":
        """A view of this one."""
        own = copy.copy(self.parts)
        own.items, own.roles = dict(own.items), dict(own.roles)
        return View(own, self.given_dtypes, scales=self.scales, clean_key=self.clean_key)

    def become_pair(self, inputs: Picture, target: Picture, name: str) -> None:
        parts, dtype = self.parts, self.given_dtypes[self.parts.image_key]
        if len(parts.image_keys()) > 1:
            raise InputError(f"{name} makes a target of one image, but the batch has {parts.image_keys()}")
        kept = [key for key in parts.items if parts.has_names and key != "target"]
        parts.become_pair(inputs, target)
        self.given_dtypes = {key: each for key, each in self.given_dtypes.items() if key in kept}
        self.given_dtypes[parts.image_key] = dtype
        self.scales = {key: each for key, each in self.scales.items() if key in kept}
        self.owned = set() if inputs is target else {parts.image_key}
        self.clean_key = None if inputs is not target else "target" if parts.has_names else 1

    def join(self, name: str) -> None:
        """Put the finished views, as tuples, in the place of the image and its targets."""
        parts = self.parts
        for view in self.finished:
            if any(view.items[key] is not parts.items.get(key) for key in view.keys("label")):
                raise InputError(f"the views of {name} share their label, so they cannot be mixed")
            if list(view.items) != list(parts.items) or type(view.container) is not type(parts.container):
                raise InputError(f"the transforms in {name} must keep the structure of the batch")
        for key in [*parts.keys("image", *SPATIAL_TARGETS), *self._size_keys()]:
            views = tuple(view.items[key] for view in self.finished)
            parts.items[key] = list(zip(*views, strict=True)) if parts.is_per_sample(key) else views


def are_instances(masks: Any, dims: int) -> bool:
    """Whether they are a list with a tensor for each sample, or a tensor in which no sample has any."""
    if isinstance(masks, list | tuple):
        return len(masks) > 0 and isinstance(masks[0], Tensor)
    return isinstance(masks, Tensor) and 0 in masks.shape[1:-dims]


def _check_frames_come_first(clips: Any) -> None:
    """PyTorchVideo's "video" has its channels before its frames."""
    shape = tuple(getattr(clips, "shape", ()))
    if len(shape) == 5 and shape[1] == 3 and min(shape[2:]) > 4:
        raise InputError(
            f"video must have shape (B, T, C, H, W), got {shape}, which looks like (B, C, T, H, W); use "
            "clips.transpose(1, 2). If these are three frames, say so by giving them the role 'video'"
        )


def _as_float(picture: Picture, is_scaled: bool) -> Picture:
    """No kernel reads uint16. Beside an image of another dtype, it is a measurement such as depth, and not light."""
    values = plain(values_of(picture))
    values = to_working(values) if is_scaled else values.float()
    return picture.holding(values) if isinstance(picture, Ragged) else values
