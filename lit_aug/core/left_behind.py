"""One rule for the items of a batch that no role moves with the image.

An array passes if it is plainly a label, or if its name says that it holds ids, tokens or embeddings. Anything else
needs a role. Names that say coordinates only ever refuse.
"""

import functools
import math
import numbers
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import can_read
from lit_aug.core.nested import Key, fields_of, with_tensors
from lit_aug.core.roles import SPATIAL_TARGETS, is_about_objects, is_image_size

# By the last word of a name: "box_ids" are ids, and "token_boxes" are boxes.
_WORDS = {
    "ids": "id|idx|index|indice",
    "sequence": "token|emb|embed|embedding",
    "classes": "class|category|categorie|tag",
    "boxes": "b?box|bndbox|rect|roi|xyxy|xywh|cxcywh",
    "keypoints": "keypoint|kpt|landmark|point|coord|coordinate|polygon|segmentation",
}
_NUMBERS = re.compile(r"[\s,;()\[\]]*(?:-?\d+(?:\.\d+)?(?![\d.])[\s,;()\[\]]*)+")  # as XML and CSV files have them
_PICTURE_FILE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", re.S)
_COORDINATES = ("boxes", "keypoints")
_MAX_DEPTH = 8
_MAX_READ = 2**14  # values of one array; the first rows tell as much as all


class _Array(NamedTuple):
    """Anything with numbers in it."""

    path: tuple[Key, ...]
    shape: tuple[int, ...]  # of one sample
    values: Any = None
    row: int | None = None  # if it is of one sample of a batch
    role: str | None = None  # if its form tells


def check_nothing_left_behind(
    parts: Parts, size: tuple[int, ...], count: int | None, may_read: bool = False, moves: bool = True
) -> None:
    """Raise with advice for the first item that needs a role, in `count` samples of `size`, or with None in one.

    Values on a device are read only if `may_read`. Without `moves`, samples are only mixed, and any vector passes.
    """
    loose = {key: item for key, item in parts.items.items() if parts.roles.get(key, "label") == "label"}
    if (key := _x_of_a_point({key: item for key, item in loose.items() if key not in parts.given})) is not None:
        raise InputError(_advice(parts, _Array((key,), (), role="keypoints"), size))
    for key, item in loose.items():
        for array in _arrays(item, (key,), count, None, _MAX_DEPTH):
            if array.role or (array.shape and not _may_stay(array, parts, size, count, may_read, moves)):
                raise InputError(_advice(parts, array, size))


def check_every_target_has_an_image(parts: Parts) -> None:
    """Under `PerItem`, what no pipeline names stays as it is. That must not be a map of a picture, or coordinates."""
    images = [parts.items[key] for key in parts.images.values()]
    sizes = [tuple(image.shape[-2:]) for image in images if hasattr(image, "shape")]
    for key, item in parts.items.items():
        if key in parts.owners or parts.roles.get(key) == "ignore":
            continue
        is_spatial = parts.roles.get(key) in SPATIAL_TARGETS or _meaning(str(key)) in _COORDINATES
        if is_spatial or (len(shape := _shape_of(item) or ()) > 2 and shape[-2:] in sizes):
            raise InputError(
                f"batch item {key!r} could be a picture or its target, but no pipeline of PerItem has it. Give it a "
                f"pipeline, or name it in one's roles, as in Compose(steps, roles={{{key!r}: 'mask'}}). To leave it, "
                f"put PerItem into a Compose with roles={{{key!r}: 'ignore'}}"
            )


def _may_stay(
    array: _Array, parts: Parts, size: tuple[int, ...], count: int | None, may_read: bool, moves: bool
) -> bool:
    sides = tuple(side for side in array.shape if side != 1)
    if not sides or 0 in sides:
        return True
    name = next((each for each in array.path[::-1] if isinstance(each, str)), "")
    meaning = "ids" if array.path[0] in parts.given else _meaning(name)
    if meaning in ("ids", "sequence"):  # but not a map of them
        is_sequence = meaning == "sequence" and len(sides) == 2 and sides != size
        return is_sequence or not _covers(sides, size)
    if meaning in _COORDINATES:
        return False
    names_objects = is_about_objects(name)
    if (len(sides) == 1 or names_objects) and _has_an_entry_for_each_box(array, parts, count):
        return True
    if len(sides) > 1 or sides[0] == math.prod(size):
        return False
    if not moves or is_image_size(name):
        return True
    # "label" is also what people call a point to regress, so it vouches for whole numbers only beside objects.
    names_classes = meaning == "classes" or (names_objects and bool(parts.keys("boxes", "keypoints", "mask")))
    return len(array.shape) == 1 and _holds_labels(array.values, sides[0], names_classes, may_read)


def _holds_labels(values: Any, length: int, names_classes: bool, may_read: bool) -> bool:
    """Whether the rows are class numbers, flags or probabilities. What may not be read is taken to be."""
    leaf = _first_leaf(values)
    if isinstance(leaf, Tensor) and not can_read(leaf, may_read):
        return True
    if not isinstance(rows := values, Tensor):
        rows = torch.tensor(np.asarray(with_tensors(values, Tensor.tolist)).tolist(), device="cpu")  # type: ignore[arg-type]
    is_listed = not isinstance(values, Tensor) and isinstance(leaf, Tensor)  # torch collates lists inside out
    if rows.is_complex():
        return False
    if names_classes and not rows.is_floating_point():
        return True
    slack = max(1e-3, 2 * torch.finfo(rows.dtype).eps) if rows.is_floating_point() else 0
    readings = [rows.reshape(length, -1).T] if is_listed and len(rows) == length else []
    for each in [*readings, rows.reshape(-1, length)]:
        head = each[: max(4, _MAX_READ // length)].detach().float()
        if torch.equal(head, head * head) or (head.min() >= 0 and (head.sum(1) - 1).abs().max() <= slack):
            return True
    return False


def _has_an_entry_for_each_box(array: _Array, parts: Parts, count: int | None) -> bool:
    for key in parts.keys("boxes"):
        samples = [parts.items[key]] if count is None else parts.items[key]
        if isinstance(samples, list | tuple):
            own = samples if array.row is None else samples[array.row : array.row + 1]
            if {len(each) for each in own if isinstance(each, Collection)} == {array.shape[0]}:
                return True
        elif getattr(samples, "shape", ())[1:-1] == array.shape[:1]:
            return True
    return False


def _covers(shape: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Whether its first or last axes have the image's proportions, within rounding."""
    for end in (shape[: len(size)], shape[-len(size) :]):
        is_scaled = all(abs(full * max(end) / max(size) - side) <= 1 for side, full in zip(end, size, strict=False))
        if end in (size, size[::-1]) or (is_scaled and len(end) == len(size) and min(end) > 4):
            return True
    return False


@functools.lru_cache(1024)
def _meaning(name: str) -> str | None:
    if re.search("(attention|attn|padding)_?mask", name, re.I):  # of tokens
        return "sequence"
    word = ["", *re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)][-1]
    return next((meaning for meaning, words in _WORDS.items() if re.fullmatch(f"({words})(e?s)?", word, re.I)), None)


def _arrays(value: Any, path: tuple[Key, ...], count: int | None, row: int | None, depth: int) -> Iterator[_Array]:
    """With a `count`, `value` is for that many samples."""
    if value is None or isinstance(value, numbers.Number | np.generic | type | nn.Module) or not depth:
        return
    if isinstance(value, str):
        if _meaning(str(path[-1])) in _COORDINATES and _NUMBERS.fullmatch(value):
            yield _Array(path, (len(re.findall(r"[\d.]+", value)),))
    elif isinstance(value, bytes | bytearray | memoryview):
        if _PICTURE_FILE.match(value[:12]):
            yield _Array(path, (), role="mask")
    elif isinstance(value, Image.Image):
        yield _Array(path, value.size[::-1], role="mask")
    elif isinstance(value, Tensor) and value.is_nested:
        yield from _arrays(value.unbind(), path, count, row, depth - 1)
    elif (shape := _shape_of(value)) is not None:
        if isinstance(leaf := _first_leaf(value), Tensor) and leaf.shape == (count,):  # or collated lists of them
            yield _Array(path, shape[:-1], value, row)
        else:
            yield _Array(path, shape[1:] if shape[:1] == (count,) else shape, value, row)
    elif isinstance(value, Collection) and not isinstance(value, Mapping) and not hasattr(value, "_fields"):
        members = list(np.atleast_1d(value) if isinstance(value, np.ndarray) else value)
        for place, member in enumerate(members):
            own = (None, place) if len(members) == count else (count, row)
            yield from _arrays(member, path, *own, depth - 1)
    else:
        fields = fields_of(value) or _attributes(value)
        if {"size", "counts"} <= fields.keys():  # COCO's run lengths
            yield _Array(path, (), role="mask")
        elif _x_of_a_point(fields) is not None or (not fields and _meaning(type(value).__name__) in _COORDINATES):
            yield _Array(path, (), role="keypoints")
        for name, item in fields.items():
            yield from _arrays(item, (*path, name), count, row, depth - 1)


def _shape_of(value: Any, depth: int = _MAX_DEPTH) -> tuple[int, ...] | None:
    """Of an array of numbers, which may be written as lists. None for anything else."""
    if isinstance(value, numbers.Number | np.bool_):
        return ()
    if type(value) in (list, tuple) and depth:
        if not value or (first := _shape_of(value[0], depth - 1)) is None:
            return None
        return (len(value), *first) if all(_shape_of(each, depth - 1) == first for each in value[1:]) else None
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufcV":
        return None
    shape = None if getattr(value, "is_nested", False) else getattr(value, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else None


def _first_leaf(value: Any) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def _x_of_a_point(fields: Mapping[Any, Any]) -> Any:
    """The key of a number that has a counterpart for the other axis, as "eye_x" has in "eye_y"."""
    for key, x in fields.items():
        y = fields.get(_other_axis(key)) if isinstance(key, str) else None
        if y is not None and _is_one_number_each(x) and _is_one_number_each(y):
            return key
    return None


@functools.lru_cache(1024)
def _other_axis(name: str) -> str | None:
    others = {"x": "y", "X": "Y", "cx": "cy", "left": "top"}
    pattern = r"(?<![A-Za-z])(c?x|left$)(?=min|max|cent|[^A-Za-z]|$)|(?<![A-Z])X(?=[Mm]in|[Mm]ax|[^A-Za-z]|$)"
    other = re.sub(pattern, lambda found: others[found[0]], name)
    return None if other == name else other


def _is_one_number_each(value: Any) -> bool:
    first = _first_leaf(value)
    if isinstance(first, str):
        return _NUMBERS.fullmatch(first) is not None
    return isinstance(first, numbers.Number) or getattr(first, "ndim", 2) < 2


def _attributes(value: Any) -> dict[Any, Any]:
    slots = (name for cls in type(value).__mro__ for name in np.atleast_1d(vars(cls).get("__slots__", ())).tolist())
    own = {} if callable(value) else getattr(value, "__dict__", {})
    return {name: getattr(value, name, None) for name in slots if not name.startswith("__")} | own


def _advice(parts: Parts, array: _Array, size: tuple[int, ...]) -> str:
    key, shape = array.path[0], array.shape
    place = key if len(array.path) == 1 else ".".join(map(str, array.path))
    role = array.role or _meaning(str(place))
    if role not in ("mask", *_COORDINATES):  # only for the example in the message
        is_map = len(shape) > 1 and (_covers(shape, size) or shape[-1] > 2 * len(size) + 1)
        role = "mask" if is_map else "boxes" if shape[-1] - 2 * len(size) in (0, 1) else "keypoints"
    forms = {
        "boxes": "as (N, 4) corners in pixels; 'boxes_xywh' and 'boxes_cxcywh' are other formats",
        "keypoints": "as (N, 2) pixels",
        "mask": "at the image's size or a whole multiple; a picture is 'paired', or 'paired_normalized', or 'image' "
        f"beside {parts.image_key!r}: 'image' to take every step",
    }
    what = role.replace("mask", "a mask or a picture") + (f" (shape {shape} for a sample)" if shape else "")
    return (
        f"batch item {place!r} could be {what}, but has no spatial role, so geometry would put it out of line. To move "
        f"it with the image, pass roles={{{place!r}: {role!r}}} to Compose and give it as a tensor or an array, "
        f"{forms[role]}. To leave it, pass roles={{{key!r}: 'ignore'}}, or 'label' if it is one"
    )
