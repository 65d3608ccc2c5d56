"""Drops the boxes that have left the picture, with all that belongs to them."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tv_tensors import wrapped_like
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import plain
from lit_aug.core.nested import Key
from lit_aug.engine import Step
from lit_aug.engine.targets.checks import check_coordinates
from lit_aug.engine.targets.formats import box_format, to_corners
from lit_aug.engine.transfer import send
from lit_aug.transforms._base import Context, Transform

_OF_THE_IMAGE = re.compile(r"(.*[._])?(size|shape|image_id)")  # their length may equal the number of boxes by chance


class SanitizeBoundingBoxes(Transform):
    """Drop the boxes that have left the picture or become too small, with their labels, masks and keypoints.

    It acts on the pipeline's result, wherever it stands. An item beside the boxes belongs to them if it has an entry
    for each box in every sample, unless its role is `"ignore"`. All of them come back as lists with a tensor for each
    sample. Counting needs the boxes on the host, so data modules keep them there until now; boxes that you have moved
    to a GPU yourself make the host wait.

    Args:
        min_size: The shortest side that stays, in pixels.
        min_area: The smallest area that stays.

    >>> import lit_aug.transforms as T
    >>> target = {"boxes": torch.tensor([[0.0, 0, 2, 2], [4, 4, 8, 8]]), "labels": torch.tensor([7, 9])}
    >>> _, (target,) = T.Compose([T.CenterCrop(4), T.SanitizeBoundingBoxes()])(torch.rand(1, 3, 10, 10), [target])
    >>> target
    {'boxes': tensor([[1., 1., 4., 4.]]), 'labels': tensor([9])}
    """

    reads_boxes = True
    _fixed = (("p", "it applies to the whole batch"),)

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0) -> None:
        super().__init__()
        self.min_size = checks.number("min_size", min_size, 0)
        self.min_area = checks.number("min_area", min_area, 0)

    def extend(self, context: Context) -> None:
        Step(rows=context.rows).require_all_rows(self.name)
        context.afterwards.append(self._drop)

    def _drop(self, parts: Parts) -> None:
        claimed = set(parts.keys("image", "boxes", "paired", "spacing", "ignore"))
        for key in parts.keys("boxes"):
            if not isinstance(parts.image, Tensor):
                raise InputError(f"the views of MultiView share their labels, so {self.name} cannot drop any")
            boxes, role = parts.items[key], parts.variants.get(key, "boxes")
            check_coordinates(f"the boxes at {key!r}", role, boxes, parts.image.shape)
            if isinstance(boxes, Tensor) and boxes.ndim == 2:
                raise InputError(f"{self.name} needs boxes of shape (B, N, 4) or a list, got {tuple(boxes.shape)}")
            counts, dims = [len(each) for each in boxes], parts.image.ndim - 2
            kept = self._kept(_joined(boxes)[:, : 2 * dims].detach().cpu(), box_format(boxes, role))
            own = [
                each for each in parts.siblings(key) if each not in claimed and _is_per_box(parts, each, counts, dims)
            ]
            for each in (key, *own):
                parts.items[each] = _filtered(
                    parts.items[each], kept, counts, parts.image.device if each == key else None
                )
            claimed |= set(own)

    def _kept(self, boxes: Tensor, layout: str) -> NDArray:
        low, high = to_corners(boxes.double(), layout, 1).chunk(2, 1)
        sides = (high - low).numpy()
        return ((sides >= self.min_size) & (sides > 0)).all(axis=1) & (sides.prod(axis=1) >= self.min_area)


def _is_per_box(parts: Parts, key: Key, counts: list[int], dims: int) -> bool:
    item, rank = parts.items[key], dims + 1 if parts.roles.get(key) == "mask" else 1
    if not isinstance(item, Tensor | np.ndarray | list | tuple) or _OF_THE_IMAGE.fullmatch(str(key)):
        return False
    samples = item if getattr(item, "ndim", 1) else ()
    lengths = [len(each) if getattr(each, "ndim", isinstance(each, list | tuple)) >= rank else None for each in samples]
    return lengths == counts


def _joined(samples: Any) -> Tensor:
    return plain(samples).flatten(0, 1) if isinstance(samples, Tensor) else torch.cat([plain(each) for each in samples])


def _filtered(samples: Any, kept: NDArray, counts: list[int], device: torch.device | None) -> Sequence[Any]:
    flags = np.split(kept, np.cumsum(counts)[:-1])
    if not isinstance(samples[0], Tensor):
        return [
            each[own] if isinstance(each, np.ndarray) else list(itertools.compress(each, own))
            for each, own in zip(samples, flags, strict=True)
        ]
    joined = _joined(samples)
    joined = joined.index_select(0, send(np.flatnonzero(kept), joined.device, torch.float32))
    joined = joined if device is None else joined.to(device, non_blocking=device.type == "cuda")
    return list(map(wrapped_like, joined.split([int(own.sum()) for own in flags]), samples))
