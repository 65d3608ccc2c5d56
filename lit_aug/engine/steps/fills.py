"""Reads and replaces the fill of any step that has one."""

import dataclasses
from typing import Any

from lit_aug.core.checks import numbers
from lit_aug.engine.steps.deformations import Deform
from lit_aug.engine.steps.geometry import Crop, Warp
from lit_aug.engine.steps.values import Erase


def fill_of(step: Any) -> tuple[float, ...]:
    """Zero for a step without one."""
    if isinstance(step, Erase):
        return numbers("value", step.value)
    border = step.padding if isinstance(step, Deform) else getattr(step, "border", None)
    return border.fill if border else (0,)


def with_fill(step: Any, fill: Any) -> Any:
    if isinstance(step, Erase):
        return dataclasses.replace(step, value=numbers("value", fill))
    if isinstance(step, Warp):
        return dataclasses.replace(step, fill=numbers("fill", fill))
    if isinstance(step, Crop | Deform) and step.padding is not None:
        return dataclasses.replace(step, padding=dataclasses.replace(step.padding, fill=numbers("fill", fill)))
    return step
