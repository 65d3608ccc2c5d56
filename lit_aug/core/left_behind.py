"""Refuses the items of a batch that could be spatial, but have no role that would move them with the image.

An item passes only if it cannot be a picture or coordinates: by its shape, or where that is unclear by its name.
"""

import functools
import math
import numbers
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor, nn

from lit_aug.compat import tv_tensors
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key, fields_of
from lit_aug.core.roles import TYPED_ROLES

# What the words in a name suggest. The last word that is known decides: "box_ids" are ids, and "label_boxes" boxes.
_WORDS = {
    "boxes": "b?box|bndbox|rect|rectangle|roi|xyxy|xywh|cxcywh",
    "keypoints": "keypoint|kpt?|landmark|joint|point|pt|coord|coordinate|xyz?|poly|polygon|contour|corner|quad|"
    "centroid|center|centre|vertex|vertice|segmentation",
    "corner": "[xy](min|max|center|centre)",
    "map": "mask|seg|depth|flow|(heat|tri)?map|disparity|alpha|matte|image|img|edge|grid|saliency|density",
    "sequence": "emb|embed|embedding|token|text|caption|audio",
    "plain": "feat|feature|latent|hidden|logit|prob|id|idx|index|indice",
    "label": "label",
    "size": "size|shape",
    "attribute": "class|category|score|confidence|count|area|visible|visibility|weight|valid|type|angle",
}
_NUMBERS = re.compile(r"[\s,;()\[\]]*(?:-?\d+(?:\.\d+)?(?![\d.])[\s,;()\[\]]*)+")  # as XML and CSV files have them
_PICTURE_FILE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0{4}", re.S)
_MAX_COLUMNS = 9  # the four corners of a turned box, and a class
_MAX_ASPECT = 2.5  # of a map; a sequence of embeddings is longer
_EMBEDDING_WIDTH = 128  # from which a few rows are more likely embeddings than x and y
_MAX_DEPTH = 8


class _Array(NamedTuple):
    """Anything with numbers in it."""

    path: tuple[Key, ...]  # keys, attributes and the names of classes
    shape: tuple[int, ...]  # of one sample
    role: str | None = None  # if its type or its values tell
    is_float: bool = False  # and stacked


def check_nothing_left_behind(parts: Parts, size: tuple[int, ...], count: int | None, may_read: bool = False) -> None:
    """Raise with advice for the first item that geometry would put out of line.

    Args:
        parts: A batch of `count` samples, or with None a single sample.
        size: The image's spatial shape.
        count: The batch's length.
        may_read: Whether values may be read from the device, which tells a single box from four targets.
    """
    loose = {key: item for key, item in parts.items.items() if parts.roles.get(key, "label") == "label"}
    if (key := _x_of_a_point({key: item for key, item in loose.items() if key not in parts.given})) is not None:
        raise InputError(_advice(parts, key, _Array((key,), ()), "keypoints"))
    for key, item in loose.items():
        for array in _arrays(item, (key,), count, size if may_read else None, _MAX_DEPTH):
            meaning = "plain" if key in parts.given else _meaning(array.path)
            if role := _likely_role(array, meaning, size):
                raise InputError(_advice(parts, key, array, role))


def _likely_role(array: _Array, meaning: str | None, size: tuple[int, ...]) -> str | None:
    shape, sides = array.shape, [side for side in array.shape if side != 1]
    if (meaning == "text" or (meaning == "sequence" and len(sides) == 2)) and shape[-len(size) :] != size:
        return array.role if meaning == "sequence" else None
    if array.role and (shape != (4,) or meaning not in ("plain", "sequence")):
        return array.role
    if not shape:
        return "boxes" if meaning == "corner" else None
    if meaning in ("boxes", "corner"):
        return "boxes"
    if meaning == "keypoints":
        return meaning if len(sides) > 1 or shape[-1] % 2 == 0 or shape[-1] % 3 == 0 else None
    ends = [shape[: len(size)], shape[-len(size) :]] if len(shape) >= len(size) else []
    if any(end in (size, size[::-1]) or _is_scaled(end, size) for end in ends):
        return "mask"
    if meaning in ("plain", "sequence") or (meaning == "size" and len(sides) < 2):
        return None
    if len(shape) > 1 and 2 <= shape[-1] <= _MAX_COLUMNS:
        return "boxes" if shape[-1] >= 2 * len(size) else "keypoints"
    if len(sides) < 2:
        if meaning == "labelled_points" and array.is_float and shape[-1] % 2 == 0:  # classes would be whole numbers
            return "keypoints"
        return "mask" if meaning == "map" and math.prod(shape) == math.prod(size) else None
    if meaning == "partly_plain":
        return None
    aspect, own = max(sides) / min(sides), max(size) / min(size)
    if meaning == "map" or len(sides) > 2 or aspect <= max(_MAX_ASPECT, 1.5 * own):
        return "mask"
    # A row for each axis, or a long row for each object, as in YOLO's poses.
    has_few_rows = sides[0] <= 2 * len(size) or (array.is_float and sides[0] < sides[1])
    return "keypoints" if has_few_rows and sides[1] < _EMBEDDING_WIDTH else None


def _is_scaled(shape: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Whether it has the image's proportions, within rounding."""
    scale = max(shape) / max(size)
    return min(shape) > 4 and all(abs(full * scale - side) <= 1 for side, full in zip(shape, size, strict=True))


@functools.lru_cache(1024)
def _meaning(path: tuple[Key, ...]) -> str | None:
    names = [str(name) for name in path if not isinstance(name, int)]
    if any(re.search("attention_?mask|attn_?mask|padding_?mask", name, re.I) for name in names[-1:]):
        return "text"
    if any(re.fullmatch(r"(.*\.)?(cx|[xy]_(min|max|cent(er|re)))", name, re.I) for name in names[-1:]):
        return "corner"
    words = [word for name in names for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    meanings = [
        next((meaning for meaning, pattern in _WORDS.items() if re.fullmatch(f"({pattern})(e?s)?", word, re.I)), None)
        for word in words
    ]
    before, last = [None, None, *(each for each in meanings if each)][-2:]
    if last in ("plain", "sequence") and meanings[-1] is None:  # "text_regions" are no text
        return "partly_plain"
    return "labelled_points" if last == "label" and before in ("boxes", "keypoints") else last


def _arrays(
    value: Any, path: tuple[Key, ...], count: int | None, size: tuple[int, ...] | None, depth: int
) -> Iterator[_Array]:
    """With a `count`, `value` is for that many samples. With a `size`, its values may be read."""
    if value is None or isinstance(value, type | nn.Module) or not depth:
        return
    if isinstance(value, str):
        if _meaning(path) in ("boxes", "keypoints", "corner") and _NUMBERS.fullmatch(value):
            length = len(re.findall(r"[\d.]+", value))
            yield _Array(path, (length,) if length > 1 else ())
    elif isinstance(value, numbers.Number | np.generic):
        yield _Array(path, ())
    elif isinstance(value, bytes | bytearray | memoryview):
        yield from [_Array(path, (), "mask")] if _PICTURE_FILE.match(value[:12]) else ()
    elif isinstance(value, Image.Image):
        yield _Array(path, value.size[::-1], "mask")
    elif size and count and _is_one_box_each(value, count, size):
        yield _Array(path, (4,), "boxes")
    elif isinstance(value, Tensor) and value.is_nested:
        yield from _arrays(value.unbind(), path, count, None, depth - 1)
    elif isinstance(shape := getattr(value, "shape", None), tuple) and _holds_numbers(value):
        own = shape[1:] if count is not None and shape[:1] == (count,) else shape
        role = (TYPED_ROLES | {"Image": "paired"}).get(tv_tensors.kind_of(value))
        yield _Array(
            _with_class(path, value), tuple(own), role, "float" in str(getattr(value, "dtype", "")) and own != shape
        )
    elif isinstance(value, Collection) and not isinstance(value, Mapping) and not hasattr(value, "_fields"):
        members = list(np.atleast_1d(value) if isinstance(value, np.ndarray) else value)
        yield from _arrays_in_list(members, path, count, size, depth - 1)
    else:
        path, fields = _with_class(path, value), fields_of(value) or _attributes(value)
        if {"size", "counts"} <= fields.keys():  # COCO's run lengths
            yield _Array(path, (), "mask")
        elif _x_of_a_point(fields) is not None or (
            not fields and _meaning((type(value).__name__,)) in TYPED_ROLES.values()
        ):
            yield _Array(path, (), "keypoints")
        for name, item in fields.items():
            yield from _arrays(item, (*path, name), count, size, depth - 1)


def _arrays_in_list(
    members: list[Any], path: tuple[Key, ...], count: int | None, size: tuple[int, ...] | None, depth: int
) -> Iterator[_Array]:
    """A list has an entry for each sample, or several batches, or is an axis: torch collates lists inside out."""
    is_per_sample = len(members) == count and not _is_inside_out(members, count)
    if members and all(isinstance(each, numbers.Number) for each in (members[0], members[-1])):
        yield _Array(path, () if is_per_sample else (len(members),))
        return
    last = None
    for member in members:
        for last in _arrays(member, path, None if is_per_sample else count, None if is_per_sample else size, depth):
            yield last
    are_batches = count is not None and any(getattr(each, "ndim", 0) > 1 for each in members)
    if last is not None and last.path == path and not is_per_sample and not are_batches:
        yield _Array(path, (len(members), *last.shape))


def _is_inside_out(members: list[Any], count: int) -> bool:
    """Whether lists of lists end in one number for each sample, also if a list is as long as the batch."""
    inner, depth = members, 0
    while isinstance(inner, list | tuple) and inner:
        inner, depth = inner[0], depth + 1
    return depth > 1 and isinstance(inner, Tensor) and inner.shape == (count,) and (count != 4 or len(members[0]) > 1)


def _is_one_box_each(value: Any, count: int, size: tuple[int, ...]) -> bool:
    """Whether every sample has four numbers, which are the corners of a box inside the picture."""
    if not isinstance(value, Tensor | np.ndarray | list | tuple) or len(size) != 2:
        return False
    try:
        if len(value) not in (count, 4) or np.shape(value[0]) not in ((4,), (count,)):
            return False
        values = np.array([each.tolist() if hasattr(each, "tolist") else each for each in value], float)
    except (TypeError, ValueError, RuntimeError):  # not numbers, or not of one length
        return False
    readings = [
        each for each in ([values] if hasattr(value, "shape") else [values, values.T]) if each.shape == (count, 4)
    ]
    # Probabilities and consecutive ids differ by 2 at most, and the classes of four tasks by little more.
    return any(
        ((each[:, :2] >= 0) & (each[:, :2] + 2 < each[:, 2:]) & (each[:, 2:] <= size[::-1])).all()
        and each.max() > min(size) / 8
        for each in readings
    )


def _x_of_a_point(fields: Mapping[Any, Any]) -> Any:
    """The key of a number or vector that has a counterpart for the other axis, as "eye_x" has in "eye_y"."""
    for key, x in fields.items():
        y = fields.get(_other_axis(key)) if isinstance(key, str) else None
        if y is not None and _are_flat_numbers(x) and _are_flat_numbers(y):
            return key
    return None


@functools.lru_cache(1024)
def _other_axis(name: str) -> str | None:
    others = {"x": "y", "X": "Y", "left": "top"}
    other = re.sub(r"(?<![A-Za-z])(x|left$)(?![A-Za-z])|(?<![A-Z])X(?![A-Za-z])", lambda found: others[found[0]], name)
    return None if other == name else other


def _are_flat_numbers(value: Any) -> bool:
    """One number, or a column of them. A vector for each sample under "x" is more likely an input beside "y"."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(first, str):
        return _NUMBERS.fullmatch(first) is not None
    return isinstance(first, numbers.Number) or getattr(first, "ndim", 2) < 2


def _holds_numbers(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.dtype.kind in "biufcV"


def _with_class(path: tuple[Key, ...], value: Any) -> tuple[Key, ...]:
    return path if isinstance(value, Tensor | np.ndarray | dict) else (*path, f"<{type(value).__name__}>")


def _attributes(value: Any) -> dict[Any, Any]:
    slots = (name for cls in type(value).__mro__ for name in np.atleast_1d(vars(cls).get("__slots__", ())).tolist())
    own = {} if callable(value) else getattr(value, "__dict__", {})
    return {name: getattr(value, name, None) for name in slots if not name.startswith("__")} | own


def _advice(parts: Parts, key: Key, array: _Array, role: str) -> str:
    names = [str(name) for name in array.path if not str(name).startswith("<")]
    place = key if len(names) == 1 else ".".join(names)
    shape = f" (shape {array.shape} for a sample)" if array.shape else ""
    forms = {
        "boxes": "as (N, 4) corners in pixels; 'boxes_xywh' and 'boxes_cxcywh' are other formats",
        "keypoints": "as (N, 2) pixels",
        "paired": f"or 'paired_normalized', or 'image' beside {parts.image_key!r}: 'image' to take every step",
        "mask": "at the image's size or a whole multiple; a picture is 'paired', or 'paired_normalized', or 'image' "
        f"beside {parts.image_key!r}: 'image' to take every step",
    }
    what = {"mask": "a mask or a picture", "paired": "a second picture"}.get(role, role)
    return (
        f"batch item {place!r} could be {what}{shape}, but has no spatial "
        f"role, so geometry would put it out of line. To move it with the image, pass roles={{{place!r}: {role!r}}} "
        f"to Compose and give it as a tensor or an array, {forms[role]}. To leave it, pass roles={{{key!r}: 'ignore'}}"
    )
