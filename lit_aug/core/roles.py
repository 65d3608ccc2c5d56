"""What the items of a batch can be, and which of them tell that by their name or type."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from lit_aug.compat import tv_tensors
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key, own_name
from lit_aug.core.ragged import Ragged

# Under `PerItem`, an item with a pipeline of its own has that pipeline's roles in the place of one role.
Roles = Mapping[Any, Any]

NAMED_ROLES = ("image", "label", "mask", "boxes", "keypoints")  # a key with such a name has that role
SPATIAL_TARGETS = ("mask", "boxes", "keypoints", "paired")
# Roles that differ from another in one detail. Every image but the first is a variant of "paired" too.
VARIANTS = {"paired_normalized": "paired", "boxes_xywh": "boxes", "boxes_cxcywh": "boxes"}
TYPED_ROLES: dict[Any, str] = {"BoundingBoxes": "boxes", "KeyPoints": "keypoints", "Mask": "mask", "Video": "video"}
ON_HOST = ("spacing", "sizes")  # they are facts about the pictures, which only the host uses

# What Hugging Face's and WebDataset's samples call them. These count in a dict that lacks the role's own name.
_IMAGE_NAMES, _LABEL_NAMES = ("pixel_values", "img", "jpg", "jpeg", "png", "webp"), ("labels", "cls")


class OptionalRoles(dict[Key, Any]):
    """Roles whose items a batch may lack, as one for prediction lacks its targets."""


def check_roles(roles: Roles | None) -> dict[Key, Any] | None:
    """A validated copy of a `roles` argument."""
    if roles is None:
        return None
    if not isinstance(roles, Mapping):
        raise InputError(f"roles must map a key or position to a role, like {{0: 'image'}}, got {roles!r}")
    options = (*NAMED_ROLES, "video", "paired", *VARIANTS, *ON_HOST, "ignore")
    return {
        key: check_roles(role) if isinstance(role, Mapping) else checks.one_of(f"roles[{key!r}]", role, options)
        for key, role in roles.items()
    }


def by_place(keys: list[Key], is_mapping: bool, known: Mapping[Key, str]) -> dict[Key, str]:
    """The roles that a batch's own keys, or its order, imply beside the `known` ones."""
    roles: dict[Key, str] = {key: str(key) for key in keys if key in NAMED_ROLES}
    if not is_mapping:
        return roles if "image" in roles else dict(zip(keys, ("image", "label"), strict=False)) | roles
    if "image" not in roles:
        roles |= {key: "image" for key in _IMAGE_NAMES if key in keys}
    # Beside boxes or masks, "labels" are theirs and not the picture's.
    if {"label", "mask", "boxes", "keypoints"}.isdisjoint(
        VARIANTS.get(each, each) for each in (roles | {**known}).values()
    ):
        roles |= {key: "label" for key in _LABEL_NAMES if key in keys}
    return roles


def by_form(name: Key, item: Any, is_nested: bool, is_sample: bool) -> str | None:
    """The role of a target that says what it is wherever it sits: by its type, or by its name and rank."""
    members = item if type(item) in (list, tuple) and item else [item]
    if (kind := tv_tensors.kind_of(members[0])) in TYPED_ROLES and len(set(map(type, members))) == 1:
        return TYPED_ROLES[kind]
    if isinstance(item, Ragged) and item.kind:
        return TYPED_ROLES[item.kind]
    if name == "video":  # which may also be a clip's number, or its file
        return "video" if _rank(item) >= 3 else None
    if name == "masks" or (name == "mask" and is_nested):  # of text, one has a single axis
        return "mask" if _rank(item) >= (2 if is_sample and name == "mask" else 3) else None
    return str(name) if is_nested and name in ("boxes", "keypoints") and item is not None else None


def names_instances(key: Key) -> bool:
    """Whether the name says that there is a mask for each object."""
    return own_name(key) == "masks"


def is_image_size(key: Key) -> bool:
    """Whether the name says that it is about the whole picture, though it may be as long as the list of boxes."""
    return bool(re.fullmatch(r"(.*\.)?(size|image_id|(ori|im|pad|canvas|input|batch)\w*_(size|shape)s?)", str(key)))


def is_about_objects(key: Key) -> bool:
    """Whether detection datasets use the name for what has an entry for each box."""
    names = "masks|(class_|gt_)?labels|classes|category(_ids?)?|categories|areas?|iscrowd|difficult|scores|track_ids"
    return re.fullmatch(rf"(.*\.)?({names})", str(key)) is not None


def _rank(item: Any) -> int:
    if isinstance(item, list | tuple):
        return 1 + _rank(item[0]) if item else 3  # a sample without objects
    if isinstance(item, Tensor | np.ndarray | Ragged):
        return item.ndim
    return 2 if isinstance(item, Image.Image) else 0
