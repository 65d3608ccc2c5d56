"""Transforms that mix each sample with the one before it in the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.batch import SPATIAL_TARGETS, Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import plain, to_working
from lit_aug.core.nested import Key
from lit_aug.core.random import hash_keys
from lit_aug.engine import Draw, Frame
from lit_aug.engine.steps import Call
from lit_aug.engine.targets import check_targets
from lit_aug.engine.transfer import send
from lit_aug.functional._arrays import beside, real_dtype, spread
from lit_aug.functional._pixelwise import inside_boxes
from lit_aug.transforms._base import Context, Transform


class _Mix(Transform):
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
        self.num_classes = None if num_classes is None else checks.integer("num_classes", num_classes, 1)
        if labels_getter != "default" and not callable(labels_getter):
            raise InputError(f"labels_getter must be 'default' or a function of the batch, got {labels_getter!r}")
        self.labels_getter: str | Callable = labels_getter
        self.per_sample = bool(per_sample)
        self._labels_checked = False

    def extend(self, context: Context) -> None:
        """The step takes the whole batch even inside a container, because every label must become soft."""
        draw, frame = context.draw_for(self), context.fuser.frame
        if not self.per_sample:
            draw = Draw(hash_keys(draw.batch_seed()).repeat(frame.batch_size))
        rows = context.within(self.chosen(draw)).rows
        share, *others = self._draw(draw, frame, (1 - draw.beta(self.alpha)) * (1 if rows is None else rows))

        # A container's other branches may be mixed already, so partners come from this one.
        partners, own = np.arange(frame.batch_size), ... if context.rows is None else context.rows
        partners[own] = np.roll(partners[own], 1)

        def call(parts: Parts, backend: str) -> None:
            pictures, labels = self._mixable(parts), self._label_keys(parts)
            partner, weight, *parameters = send((partners, share, *others), parts.image.device, real_dtype(parts.image))
            mix = self._mixer(parts.image, weight, *parameters)
            for key in pictures:
                item = plain(parts.items[key])
                item = item if parts.roles[key] == "mask" else to_working(item)
                parts.items[key] = mix(item, item.index_select(0, partner))
            for key in labels:
                soft = beside(weight, self._soft(parts.items[key], len(weight)), torch.float32)
                parts.items[key] = soft.lerp(soft.index_select(0, partner), weight[:, None].float())

        context.fuser.add(Call(call, rescales=False), self.name)

    def _draw(self, draw: Draw, frame: Frame, share: NDArray) -> tuple[NDArray, ...]:
        """The partner's true share of each sample, then any other parameters."""
        return (share,)

    def _mixer(self, image: Tensor, share: Tensor, *parameters: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        raise NotImplementedError

    def _mixable(self, parts: Parts) -> list[Key]:
        check_targets(parts)
        if refused := parts.keys(*set(SPATIAL_TARGETS) - set(self._carries)):
            raise InputError(f"{self.name} cannot mix the batch's {parts.roles[refused[0]]}")
        return parts.keys("image", *self._carries)

    def _label_keys(self, parts: Parts) -> list[Key]:
        keys = parts.keys("label")
        if callable(self.labels_getter):
            labels = self.labels_getter(parts.rebuild())
            keys = [key for key, item in parts.items.items() if item is labels]
        if not keys and (self.num_classes or callable(self.labels_getter) or not parts.keys(*self._carries)):
            raise InputError(
                f"{self.name} needs labels: a batch (images, labels), a 'label' key, or roles={{...: 'label'}}; "
                f"got only {list(parts.items)}"
            )
        return keys

    def _soft(self, labels: Any, count: int) -> Tensor:
        if not isinstance(labels, Tensor) or labels.shape[:1] != (count,) or not _is_label_form(labels):
            got = f"{labels.dtype} of shape {tuple(labels.shape)}" if isinstance(labels, Tensor) else type(labels)
            raise InputError(f"labels must be whole numbers ({count},) or probabilities ({count}, classes), got {got}")
        if labels.ndim == 2:
            if self.num_classes not in (None, labels.shape[1]):
                raise InputError(f"labels must have num_classes={self.num_classes} columns, got {labels.shape[1]}")
            return labels.float()
        if self.num_classes is None:
            raise InputError(f"{self.name} needs num_classes for labels that are class numbers, got None")
        # A GPU is asked once. After that, its own check in `scatter_` stops a wrong label.
        if labels.device.type == "cpu" or not (self._labels_checked or labels.is_meta):
            low, high = map(int, labels.aminmax())
            if low < 0 or high >= self.num_classes:
                raise InputError(f"labels must lie below num_classes={self.num_classes}, from 0, got {low}..{high}")
            self._labels_checked |= labels.device.type != "cpu"
        return labels.new_zeros(count, self.num_classes, dtype=torch.float32).scatter_(1, labels.long()[:, None], 1)


def _is_label_form(labels: Tensor) -> bool:
    """Whole numbers may be one-hot rows, but a single column of them is class numbers with an axis too many."""
    if labels.is_floating_point():
        return labels.ndim == 2
    return labels.ndim == 1 or (labels.ndim == 2 and labels.shape[1] > 1)


class MixUp(_Mix):
    """Blend each image and its label with the sample before it. Labels come out as float32 `(B, classes)`.

    Args:
        alpha: The weights follow Beta(alpha, alpha).
        num_classes: Needed for labels that are class numbers.
        labels_getter: A function that picks the labels from the batch; by default they are found by role.
        per_sample: With False the whole batch shares one draw, as in torchvision.
        p: The chance of being mixed.
    """

    _carries = ("paired",)

    def _mixer(self, image: Tensor, share: Tensor, *parameters: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        return lambda item, partner: item.lerp(partner, spread(share, item).to(item.dtype))


class CutMix(_Mix):
    """Paste a box from the sample before into each image and mask. The label's weight is the area really pasted.

    Args:
        alpha: The boxes' shares of the area, before they are cut to the picture, follow Beta(alpha, alpha).
        num_classes: Needed for labels that are class numbers.
        labels_getter: A function that picks the labels from the batch; by default they are found by role.
        per_sample: With False the whole batch shares one draw, as in torchvision.
        p: The chance of being mixed.
    """

    _carries = ("paired", "mask")

    def _draw(self, draw: Draw, frame: Frame, share: NDArray) -> tuple[NDArray, ...]:
        centre = draw.integers(0, frame.sizes - 1, shape=(frame.spatial_dims,))
        half = (share[:, None] ** (1 / frame.spatial_dims) * frame.sizes / 2).astype(np.int64)
        start, stop = (centre - half).clip(0), np.minimum(centre + half, frame.sizes)
        return ((stop - start) / frame.sizes).prod(axis=1), start, stop

    def _mixer(self, image: Tensor, share: Tensor, *parameters: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        box = inside_boxes(*parameters, image)  # type: ignore[call-arg]

        def paste(item: Tensor, partner: Tensor) -> Tensor:
            return partner.where(box.view(len(box), *[1] * (item.ndim - box.ndim + 1), *box.shape[2:]), item)

        return paste
