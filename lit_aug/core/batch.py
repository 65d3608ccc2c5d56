"""Finds the image and its targets in a batch, and puts the batch back together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key, fields_of, leaves_in, rebuilt

Roles = Mapping[Any, str]

NAMED_ROLES = ("image", "label", "mask", "boxes", "keypoints")  # a key with such a name has that role
SPATIAL_TARGETS = ("mask", "boxes", "keypoints", "paired")
# What Hugging Face's and WebDataset's samples call them. These count in a dict that lacks the role's own name.
_IMAGE_NAMES, _LABEL_NAMES = ("pixel_values", "img", "jpg", "jpeg", "png", "webp"), ("labels", "cls")
_COORDINATE_NAMES: dict[Any, str] = {"boxes": "boxes", "bboxes": "boxes", "bbox": "boxes", "keypoints": "keypoints"}
_TORCHVISION_TYPES = {"BoundingBoxes": "boxes", "KeyPoints": "keypoints"}


class OptionalRoles(dict[Key, str]):
    """Roles whose items a batch may lack, as one for prediction lacks its targets."""


def check_roles(roles: Roles | None) -> dict[Key, str] | None:
    """A validated copy of a `roles` argument."""
    if roles is None:
        return None
    if not isinstance(roles, Mapping):
        raise InputError(f"roles must map a key or position to a role, like {{0: 'image'}}, got {roles!r}")
    options = (*NAMED_ROLES, "paired", "spacing", "ignore")
    return {key: checks.one_of(f"roles[{key!r}]", role, options) for key, role in roles.items()}


class Parts:
    """A batch taken apart: its `items` by key, and the `roles` of those that have one."""

    def __init__(self, batch: Any, roles: Roles | None = None) -> None:
        fields = fields_of(batch)
        self.container = None if fields is None else batch
        self.items: dict[Key, Any] = {0: batch} if fields is None else fields
        given = {self._find(key): role for key, role in (roles or {}).items() if self._needs(key, roles)}
        self.roles = self._assign(given)
        images = self.keys("image")
        if len(images) != 1:
            raise InputError(
                f"a batch must have exactly one image, found {len(images)} among {list(self.items)}; "
                f"say which it is with roles={{{next(iter(self.items), 0)!r}: 'image'}}"
            )
        self.image_key = images[0]

    @property
    def image(self) -> Any:
        return self.items[self.image_key]

    @image.setter
    def image(self, image: Any) -> None:
        self.items[self.image_key] = image

    @property
    def has_names(self) -> bool:
        """Whether the batch keeps its items when it gains a target."""
        return isinstance(self.container, Mapping) or "target" in self.items

    def keys(self, *roles: str) -> list[Key]:
        """The keys of the items that have one of `roles`."""
        return [key for key, role in self.roles.items() if role in roles and self.items[key] is not None]

    def check_nothing_left_behind(self) -> None:
        """Refuse what looks like a mask, boxes or keypoints but would not move with the image."""
        spatial = tuple(self.image.shape[2:])
        for key, item in self.items.items():
            if self.roles.get(key, "label") != "label":
                continue
            for path, array in leaves_in(item, Tensor | np.ndarray, (key,)):
                name = next((each for each in reversed(path) if isinstance(each, str)), None)
                stacked = array is not item or array.ndim > len(spatial)
                role = _TORCHVISION_TYPES.get(type(array).__name__, _COORDINATE_NAMES.get(name))
                if role is None and not (stacked and array.shape[-len(spatial) :] == spatial):
                    continue
                what = role or f"the image's height and width {tuple(array.shape)}"
                given = f"roles={{{key!r}: {role or 'mask'!r}}}" + ("" if role else " ('paired' if it is a picture)")
                advice = f"Pass {given} to Compose" if array is item else "Make it an item of the batch, with a role,"
                raise InputError(
                    f"batch item {key!r} has {what} but no spatial role, so geometry would put it out of line. "
                    f"{advice} to move it with the image, or pass roles={{{key!r}: 'ignore'}} to leave it"
                )

    def become_pair(self, inputs: Any, target: Any) -> None:
        """Turn into `(inputs, target)`. A batch with named items keeps them, and gains a `target`."""
        if self.has_names:
            self.image, self.items["target"], self.roles["target"] = inputs, target, "paired"
        else:
            self.container, self.image_key = (), 0
            self.items, self.roles = {0: inputs, 1: target}, {0: "image", 1: "paired"}

    def rebuild(self) -> Any:
        """The current items, in the structure that the batch came in."""
        return self.image if self.container is None else rebuilt(self.container, self.items)

    def _find(self, key: Key) -> Key:
        if (found := self._own_key(key)) is None:
            raise InputError(f"roles names {key!r}, but the batch has only {list(self.items)}")
        return found

    def _needs(self, key: Key, roles: Roles | None) -> bool:
        return not isinstance(roles, OptionalRoles) or self._own_key(key) is not None

    def _own_key(self, key: Key) -> Key | None:
        if key in self.items:
            return key
        # Positions may name the fields of a namedtuple, and arrive as text from JSON.
        if not isinstance(self.container, Mapping) and str(key).isdigit() and int(key) < len(self.items):
            return list(self.items)[int(key)]
        return None

    def _assign(self, given: dict[Key, str]) -> dict[Key, str]:
        defaults: dict[Key, str] = {key: str(key) for key in self.items if key in NAMED_ROLES}
        if isinstance(self.container, Mapping):
            if "image" not in defaults:
                defaults |= {key: "image" for key in _IMAGE_NAMES if key in self.items}
            # Beside boxes or masks, "labels" are theirs and not the picture's.
            if {"label", "mask", "boxes", "keypoints"}.isdisjoint((defaults | given).values()):
                defaults |= {key: "label" for key in _LABEL_NAMES if key in self.items}
        elif "image" not in defaults:
            defaults = dict(zip(self.items, ("image", "label"), strict=False)) | defaults
        taken = set(given.values()) - set(SPATIAL_TARGETS)
        return {key: role for key, role in defaults.items() if role not in taken} | given
