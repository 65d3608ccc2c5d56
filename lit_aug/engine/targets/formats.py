"""Boxes in other formats than corners."""

from typing import Any

import torch
from torch import Tensor

from lit_aug.compat import tv_tensors
from lit_aug.core.errors import InputError

_FORMATS = ("XYXY", "XYWH", "CXCYWH")


def box_format(boxes: Any, role: str) -> str:
    """As the role names it, or as torchvision's `BoundingBoxes` do."""
    members = boxes if isinstance(boxes, list | tuple) else [boxes]
    named = sorted(set(filter(None, [role.partition("_")[2].upper(), *map(tv_tensors.box_format, members)])))
    if len(named) > 1 or not set(named) <= set(_FORMATS):
        raise InputError(
            f"boxes must all be in one of the formats {', '.join(_FORMATS)}, got {' and '.join(named)}; "
            "give the corners of rotated boxes as keypoints"
        )
    return named[0] if named else "XYXY"


def to_corners(boxes: Tensor, layout: str, axis: int) -> Tensor:
    """`axis` holds the coordinates, and nothing else."""
    if layout == "XYXY":
        return boxes
    point, size = boxes.chunk(2, axis)
    low = point if layout == "XYWH" else point - size / 2
    return torch.cat([low, low + size], axis)


def from_corners(boxes: Tensor, layout: str, axis: int) -> Tensor:
    if layout == "XYXY":
        return boxes
    low, high = boxes.chunk(2, axis)
    return torch.cat([low if layout == "XYWH" else (low + high) / 2, high - low], axis)
