"""Transforms that mix each sample with the one before it in the batch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame, ops
from lit_aug.engine.steps.batches import Labels, Mix
from lit_aug.transforms._base import Transform
from lit_aug.transforms._context import Context


class _Mix(Transform):
    is_preprocessing = False
    _op: ops.Op
    _carries: tuple[str, ...]  # the spatial roles that can be mixed along

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: Any = "default",
        per_sample: bool = True,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.alpha = checks.positive("alpha", alpha)
        self.num_classes = checks.class_count(num_classes)
        if labels_getter != "default" and not callable(labels_getter):
            raise InputError(f"labels_getter must be 'default' or a function of the batch, got {labels_getter!r}")
        self.labels_getter: str | Callable = labels_getter
        self.per_sample = bool(per_sample)

    def extend(self, context: Context) -> None:
        """Inside a container too, every label becomes soft."""
        if context.item is not None:
            raise InputError(f"{self.name} cannot follow or be in a PerItem, whose items share their label")
        draw, frame = context.draw_for(self), context.description.frame
        draw = draw if self.per_sample else draw.shared()
        rows = context.within(self.chosen(draw)).rows
        share = 1 - draw.beta(self.alpha)
        share, parameters = self._draw(draw, frame, share if rows is None else share * rows)

        # A container's other branches may be mixed already, so partners come from this one.
        partners = np.arange(frame.batch_size)
        own = partners.copy() if context.rows is None else context.rows.nonzero()[0]
        partners[own[1:]], partners[own[:1]] = own[:-1], own[-1:]
        labels = Labels(self.name, self.num_classes, self.labels_getter, self._carries)
        step = Mix((self._op,), (partners, *parameters), rows=rows, share=share, labels=labels)
        context.add(step, self.name)
        context.end_transform()

    def _draw(self, draw: Draw, frame: Frame, share: NDArray) -> tuple[NDArray, tuple[NDArray, ...]]:
        """The partner's true share of each sample, and the op's parameters."""
        return share, (share,)


class MixUp(_Mix):
    """Blend each image and its label with the sample before it in the batch (Zhang et al., 2018).

    Labels are class indices `(B,)` or probabilities `(B, classes)`, and come out as float32 `(B, classes)`. Binary
    targets, `(B,)` floats in 0..1, keep their shape unless `num_classes=2`.

    Args:
        alpha: The weights follow Beta(alpha, alpha).
        num_classes: Needed for labels that are class indices.
        labels_getter: A function that picks the labels from the batch; by default they are found by role.
        per_sample: With False the whole batch shares one draw, as in torchvision.
        p: The probability of being mixed.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> black_and_white, labels = torch.tensor([0.0, 1]).view(2, 1, 1, 1), torch.tensor([0, 1])
        >>> images, labels = T.MixUp(num_classes=2)((black_and_white, labels), seed=0)
        >>> images.flatten(), labels[:, 1]
        (tensor([0.7516, 0.2129]), tensor([0.7516, 0.2129]))
    """

    _op, _carries = ops.mixup, ("paired",)


class CutMix(_Mix):
    """Paste a box from the sample before into each image and mask (Yun et al., 2019).

    Labels are class indices `(B,)` or probabilities `(B, classes)`, and come out as float32 `(B, classes)`, weighted by
    the area that was pasted. Binary targets, `(B,)` floats in 0..1, keep their shape unless `num_classes=2`.

    Args:
        alpha: The boxes' fractions of the area, before they are cut to the image, follow Beta(alpha, alpha).
        num_classes: Needed for labels that are class indices.
        labels_getter: A function that picks the labels from the batch; by default they are found by role.
        per_sample: With False the whole batch shares one draw, as in torchvision.
        p: The probability of being mixed.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> black_and_white, labels = torch.tensor([0.0, 1]).view(2, 1, 1, 1).repeat(1, 1, 10, 10), torch.tensor([0, 1])
        >>> images, labels = T.CutMix(num_classes=2)((black_and_white, labels), seed=0)
        >>> images.mean((1, 2, 3)), labels[:, 1]
        (tensor([0.1600, 0.8400]), tensor([0.1600, 0.8400]))
    """

    _op, _carries = ops.cutmix, ("paired", "mask")

    def _draw(self, draw: Draw, frame: Frame, share: NDArray) -> tuple[NDArray, tuple[NDArray, ...]]:
        sizes = frame.sizes
        centre = draw.integers(0, sizes - 1, shape=sizes.shape[1:])
        half = (share[:, None] ** (1 / frame.spatial_dims) * sizes / 2).astype(np.int64)
        start, stop = np.maximum(centre - half, 0), np.minimum(centre + half, sizes)
        return math.prod(((stop - start) / sizes).T), (start, stop)  # type: ignore[return-value]
