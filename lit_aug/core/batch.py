"""Finds the image and its targets in a batch, and puts the batch back together."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_aug.compat import tv_tensors
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key, fields_of, item_at, rebuilt
from lit_aug.core.roles import NAMED_ROLES, SPATIAL_TARGETS, VARIANTS, OptionalRoles, Roles, by_form, by_place

SHARED = "shared"  # under `PerItem`, the role of an item that stays as it is, unless it belongs to some boxes


class _Group(NamedTuple):
    """A container inside the batch that holds a target."""

    container: Any
    names: list[Key]
    is_per_sample: bool  # a list with a dict for each sample, whose items here are lists with an entry for each


class Parts:
    """A batch taken apart: its `items` by key, and the `roles` of those that have one.

    A container that holds a target is opened, and its items get dotted keys, such as `"1.boxes"`.

    Args:
        batch: Images, or a tuple, list, dict or dataclass that holds them.
        roles: As for `Compose`.
        is_sample: Whether this is one sample, without the batch's axis.

    Attributes:
        variants: The exact role of each item whose entry in `roles` is a more general one.
        clips: The keys of the images that have frames. Their role is `"image"` too.
        owners: Under `PerItem`, for each item that one of its pipelines takes, that pipeline's key.
        images: Under `PerItem`, the key of each pipeline's image.
        given: The keys whose role the caller named.
        is_checked: Whether its targets have been checked against its image.
    """

    is_checked = False

    def __init__(self, batch: Any, roles: Roles | None = None, *, is_sample: bool = False) -> None:
        fields = fields_of(batch)
        self.container = None if fields is None else batch
        fields = {0: batch} if fields is None else fields
        self._fields, self._is_sample = list(fields), is_sample
        self._groups: dict[Key, _Group] = {}
        self._outer: dict[Key, Key] = {}  # for an item of a group, that group
        self.owners: dict[Key, Key] = {}
        self.images: dict[Key, Key] = {}
        self.clips: set[Key] = set()
        given, found = self._given(roles or {}, fields), dict[Key, str]()
        self.items: dict[Key, Any] = {}
        self.roles: dict[Key, str] = {}
        self.variants: dict[Key, str] = {}
        self.image_key: Key = 0
        for key, item in fields.items():
            self.items |= self._opened(key, key, item, given, found)
        is_clip = "video" in (given.get(0), given.get("0"))
        for key in [key for key in given if key not in self.items]:
            self._without(key, given, isinstance(roles, OptionalRoles))
        self.given = set(given)
        self._assign(given, found)
        if is_clip and isinstance(batch, Mapping):  # whatever it calls its picture
            self.clips.add(self.image_key)

    @property
    def image(self) -> Any:
        return self.items[self.image_key]

    @image.setter
    def image(self, image: Any) -> None:
        self.items[self.image_key] = image

    @property
    def is_clip(self) -> bool:
        """Whether the image has frames."""
        return self.image_key in self.clips

    @property
    def dims(self) -> int:
        """The number of spatial axes."""
        return 2 if self.is_clip else self.image.ndim - 2

    @property
    def shape(self) -> torch.Size:
        """The image's, without the frames of a clip."""
        return self.image.shape[:1] + self.image.shape[-self.dims - 1 :]

    @property
    def has_names(self) -> bool:
        """Whether the batch keeps its items when it gains a target."""
        return isinstance(self.container, Mapping) or "target" in self._fields

    @property
    def is_nested(self) -> bool:
        return bool(self._groups)

    @property
    def exact_roles(self) -> dict[Key, str]:
        """As a `roles` argument, which takes a batch of this structure apart in the same way."""
        return {self.image_key: "image"} | self.roles | self.variants | dict.fromkeys(self.clips, "video")

    def roles_of(self, owner: Key) -> dict[Key, str]:
        """Under `PerItem`: a `roles` argument with which a pipeline sees only its image and what goes with that."""
        exact, image_key = self.exact_roles, self.images[owner]
        roles = {key: "ignore" if key in self.owners or exact.get(key) == "ignore" else SHARED for key in self.items}
        roles |= {key: exact.get(key, SHARED) for key in self.items if self.owners.get(key) == owner}
        return OptionalRoles({image_key: exact[image_key]} | roles)  # another pipeline may not have added its sizes yet

    def keys(self, *roles: str) -> list[Key]:
        """The keys of the items that have one of `roles`."""
        return [key for key, role in self.roles.items() if role in roles and self.items[key] is not None]

    def image_keys(self) -> list[Key]:
        """Of all images that take every step."""
        return [self.image_key, *(key for key in self.keys("paired") if self.variants.get(key) == "image")]

    def siblings(self, key: Key) -> list[Key]:
        """The other items of the same container."""
        return [each for each in self.items if each != key and self._outer.get(each) == self._outer.get(key)]

    def field_of(self, key: Key) -> Key:
        """The batch's own key under which an item lies."""
        return self.field_of(self._outer[key]) if key in self._outer else key

    def is_per_sample(self, key: Key) -> bool:
        """Whether the item's entries go back into a dict for each sample."""
        return key in self._outer and (
            self._groups[self._outer[key]].is_per_sample or self.is_per_sample(self._outer[key])
        )

    def become_pair(self, inputs: Any, target: Any) -> None:
        """Turn into `(inputs, target)`. A batch with named items keeps them, and gains a `target`."""
        if not self.has_names:
            self.clips = {0} if self.is_clip else set()
            self.container, self.image_key, self._fields, self._groups, self._outer = (), 0, [0, 1], {}, {}
            self.items, self.roles, self.variants = {0: inputs, 1: target}, {0: "image", 1: "paired"}, {}
            return
        if "target" in self._groups:
            raise InputError("the batch's 'target' holds boxes or masks, which a new target would replace; rename it")
        self.image, self.items["target"], self.roles["target"] = inputs, target, "paired"
        self.variants = {key: role for key, role in self.variants.items() if key != "target"}
        self._fields = list(dict.fromkeys([*self._fields, "target"]))

    def field(self, key: Key) -> Any:
        """What the batch now has under one of its own keys."""
        if (group := self._groups.get(key)) is None:
            return self.items[key]
        fields = {name: self.field(f"{key}.{name}") for name in group.names}
        if not group.is_per_sample:
            return rebuilt(group.container, fields)
        rows = zip(group.container, zip(*fields.values(), strict=True), strict=True)
        return type(group.container)(rebuilt(old, dict(zip(fields, new, strict=True))) for old, new in rows)

    def rebuild(self) -> Any:
        """The current items, in the structure that the batch came in."""
        if self.container is None:
            return self.image
        return rebuilt(self.container, {key: self.field(key) for key in self._fields} if self._groups else self.items)

    def _given(self, roles: Roles, fields: dict[Key, Any]) -> dict[Key, str]:
        given = {self._own_key(key): role for key, role in roles.items() if not isinstance(role, Mapping)}
        for owner, own in ((key, own) for key, own in roles.items() if isinstance(own, Mapping)):
            item = item_at(fields, key := self._own_key(owner))
            if isinstance(item, Mapping) or dataclasses.is_dataclass(item) or hasattr(item, "_fields"):
                inner = Parts(item, own, is_sample=self._is_sample)
                self.images[owner] = f"{key}.{inner.image_key}"
                self.owners |= {f"{key}.{name}": owner for name in inner.items}
                given |= {f"{key}.{name}": role for name, role in inner.exact_roles.items()}
                continue
            own = {key if name in (0, "0") else self._own_key(name): role for name, role in own.items()}
            own = {key: "video" if by_form(key, item, False, self._is_sample) == "video" else "image"} | own
            self.images[owner] = key
            self.owners |= dict.fromkeys(own, owner)
            given |= own
        return given

    def _without(self, key: Key, given: dict[Key, str], is_optional: bool) -> None:
        """For an item that has a role, and that the batch lacks."""
        is_dict = isinstance(self.container, Mapping)
        if is_dict and given[key] == "sizes" and not self._is_sample:  # a pipeline fills it in
            self._fields.append(key)
            self.items[key] = None
            return
        # A place says nothing about a dict, so that one recipe can serve tuples and dicts.
        is_item = key in self.images.values()
        is_place = is_dict and str(key).isdigit() and not is_item
        if not (is_optional or is_place or (is_dict and given[key] == "sizes")):
            named = f"PerItem names {key!r}" if is_item else f"roles names {key!r} as {given[key]!r}"
            raise InputError(f"{named}, but the batch has only {list(self.items)}")
        del given[key]
        self.images = {owner: image for owner, image in self.images.items() if image != key}

    def _own_key(self, key: Key) -> Key:
        """Positions may name the fields of a namedtuple, and arrive as text from JSON."""
        is_position = key not in self._fields and not isinstance(self.container, Mapping) and str(key).isdigit()
        return self._fields[int(key)] if is_position and int(key) < len(self._fields) else key

    def _opened(self, key: Key, name: Key, item: Any, given: dict[Key, str], found: dict[Key, str]) -> dict[Key, Any]:
        """The item, or its entries if there is a target among them. Targets that tell their role go into `found`."""
        if key in given or (type(item) is Tensor and isinstance(key, int)):
            return {key: item}
        if role := by_form(name, item, key != name, self._is_sample):
            found[key] = role
            return {key: item}
        is_asked = any(str(each).startswith(f"{key}.") for each in given)
        if (key in NAMED_ROLES and key != "label" and not is_asked) or not (entries := self._entries(item, is_asked)):
            return {key: item}
        inner: dict[Key, Any] = {}
        for own, entry in entries.items():
            inner |= self._opened(f"{key}.{own}", own, entry, given, found)
        if not any(each in given or each in found for each in inner):
            return {key: item}
        self._groups[key] = _Group(item, list(entries), not self._is_sample and _are_records(item))
        self._outer |= {f"{key}.{own}": key for own in entries}
        return inner

    def _entries(self, item: Any, is_asked: bool) -> dict[Key, Any] | None:
        if type(item) not in (list, tuple):
            return fields_of(item)
        if not _are_records(item):
            return fields_of(item) if is_asked or any(map(tv_tensors.kind_of, item[:8])) else None
        records: list[Any] = [fields_of(each) for each in item]
        if self._is_sample or any(each.keys() != records[0].keys() for each in records):  # such as COCO's annotations
            return None
        return {name: [each[name] for each in records] for name in records[0]}

    def _assign(self, given: dict[Key, str], found: dict[Key, str]) -> None:
        self.clips = {key for key, role in (found | given).items() if role == "video"}
        if self.clips:
            given, found = (each | dict.fromkeys(self.clips & each.keys(), "image") for each in (given, found))
        roles = by_place(self._fields, isinstance(self.container, Mapping), found | given)
        if self._groups:
            roles = {key: role for key, role in roles.items() if key in self.items}
            roles |= {key: "label" for key in self.items if str(key).endswith(".label")}
        taken = set(given.values()) - set(SPATIAL_TARGETS)
        roles = {key: role for key, role in roles.items() if role not in taken}
        roles |= {key: role for key, role in found.items() if roles.get(key) != "image"} | given
        images = [key for key, role in roles.items() if role == "image" and self.items[key] is not None]
        if not images or (len(images) > 1 and "image" not in taken):
            raise InputError(
                f"a batch must have exactly one image, found {len(images)} among {list(self.items)}; "
                f"say which it is with roles={{{next(iter(self.items), 0)!r}: 'image'}}"
            )
        self.image_key = next(key for key in (*given, *images) if key in images)
        self.variants = {key: role for key, role in roles.items() if role in VARIANTS or key in images}
        del self.variants[self.image_key]
        self.roles = roles | {key: VARIANTS.get(role, "paired") for key, role in self.variants.items()}


def parts_of(batch: Any, roles: Roles | None) -> Parts | None:
    """None for a batch without roles: one that is not ours need not have any."""
    try:
        return Parts(batch, roles)
    except InputError:
        return None


def _are_records(item: Any) -> bool:
    """Whether it is a list of dicts, namedtuples or dataclasses."""
    is_list = type(item) in (list, tuple) and len(item) > 0
    return is_list and all(type(each) not in (list, tuple) and fields_of(each) is not None for each in item)
