"""torchvision's tensor subclasses, without importing torchvision."""

import functools
import importlib
from typing import Any

from torch import Tensor


def kind_of(value: Any) -> str | None:
    """`"Image"`, `"Video"`, `"Mask"`, `"BoundingBoxes"` or `"KeyPoints"`, or None for anything else."""
    return None if type(value) is Tensor else _kind_of_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(256)
def _kind_of_type(cls: type) -> str | None:
    return next((each.__name__ for each in cls.__mro__ if each.__module__.startswith("torchvision.tv_tensors")), None)


def box_format(boxes: Any) -> str | None:
    """Such as `"XYWH"`, if they are `BoundingBoxes`."""
    return boxes.format.name if kind_of(boxes) == "BoundingBoxes" else None


def canvas_size(value: Any) -> tuple[int, ...] | None:
    """`(height, width)`, if it is `BoundingBoxes` or `KeyPoints`."""
    return tuple(value.canvas_size) if kind_of(value) in ("BoundingBoxes", "KeyPoints") else None


def wrapped_like(values: Tensor, like: Any, canvas_size: tuple[int, ...] | None = None) -> Tensor:
    """`values` as the same subclass as `like`, if that is one of them. Coordinates may get a new `(height, width)`."""
    if (kind := kind_of(like)) is None:
        return values
    changes = {"canvas_size": canvas_size} if canvas_size and kind in ("BoundingBoxes", "KeyPoints") else {}
    return importlib.import_module("torchvision.tv_tensors").wrap(values, like=like, **changes)


def as_kind(values: Tensor, kind: str | None) -> Tensor:
    """`values` as a `"Mask"` or a `"Video"`, or as they are."""
    return values if kind is None else getattr(importlib.import_module("torchvision.tv_tensors"), kind)(values)
