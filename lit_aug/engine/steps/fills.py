"""Reads and replaces the fill of any step that has one."""

import dataclasses
from typing import Any

from lit_aug.core.checks import numbers
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key, own_name
from lit_aug.engine.steps.deformations import Deform
from lit_aug.engine.steps.geometry import Border, Crop, Warp
from lit_aug.engine.steps.values import Erase
from lit_aug.functional._options import MaskFill


def fill_of(step: Any) -> tuple[float, ...]:
    """Zero for a step without one."""
    if isinstance(step, Erase):
        return numbers("value", step.value)
    border = border_of(step)
    return border.fill if border else (0,)


def border_of(step: Any) -> Border | None:
    return step.padding if isinstance(step, Deform) else getattr(step, "border", None)


def with_fill(step: Any, fill: Any) -> Any:
    if isinstance(step, Erase):
        return dataclasses.replace(step, value=numbers("value", fill))
    if isinstance(step, Warp):
        return dataclasses.replace(step, fill=numbers("fill", fill))
    if isinstance(step, Crop | Deform) and step.padding is not None:
        return dataclasses.replace(step, padding=dataclasses.replace(step.padding, fill=numbers("fill", fill)))
    return step


def with_mask_fill(step: Any, mask_fill: MaskFill) -> Any:
    if isinstance(step, Warp):
        return dataclasses.replace(step, mask_fill=mask_fill)
    if isinstance(step, Crop | Deform) and step.padding is not None:
        return dataclasses.replace(step, padding=dataclasses.replace(step.padding, mask_fill=mask_fill))
    return step


def named_fill(fills: MaskFill, key: Key) -> float | None:
    """What a dict has for the item, under its key or the last part of that."""
    if not isinstance(fills, dict):
        return None
    by_name = {str(name): fill for name, fill in fills.items()}
    return by_name.get(str(key), by_name.get(own_name(key)))


def mask_fill_for(fills: MaskFill, key: Key, is_instances: bool, has_class_map: bool) -> float:
    """In a dict, "mask" also stands for any map of classes, and "masks" for any instance masks.

    One number is an ignore label, so beside a map of classes it is for that alone.
    """
    if not isinstance(fills, dict):
        return 0 if is_instances and has_class_map else fills
    if (fill := named_fill(fills, key)) is not None:
        return fill
    if not is_instances and "mask" not in fills:
        raise InputError(f"mask_fill has fills for {list(fills)}, but none for the mask at {key!r}")
    return fills.get("masks", 0) if is_instances else fills["mask"]
