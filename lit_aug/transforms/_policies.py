"""Policies: every sample draws its own ops."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Border, Draw, Frame, Step
from lit_aug.functional import _options
from lit_aug.functional._arrays import Array
from lit_aug.transforms import _op_table
from lit_aug.transforms._arguments import Fill, MaskFill, fills, interpolations
from lit_aug.transforms._auto_augment_tables import SUB_POLICIES
from lit_aug.transforms._base import Transform
from lit_aug.transforms._op_steps import Choices, slot_steps
from lit_aug.transforms._op_table import Op, Pool

OP_NAMES = tuple(_op_table.named_ops())
"""The 36 names that `NamedOp` and the `ops` argument of the policies take."""
NO_OP = -1


class Policy(Transform):
    """A subclass says, slot by slot, which op of its pool each sample takes and at what magnitude."""

    def __init__(
        self,
        ops: Sequence[str] | None,
        interpolation: Any,
        fill: Fill,
        mask_fill: MaskFill,
        p: float,
        space: dict[str, Op] | None = None,
    ) -> None:
        """The pool is the named `ops`, or without them torchvision's `space`."""
        super().__init__(p)
        table = space if ops is None and space else _op_table.named_ops()
        self.ops = None if ops is None and space else checked_op_names(ops)
        self.interpolation = interpolations(interpolation)
        self.fill, self.mask_fill = fills(fill, mask_fill)
        self._pool = [table[name] for name in self.ops or table]

    def slots(self, draw: Draw) -> Iterator[tuple[NDArray, Array]]:
        """For each slot: `(B,)` positions in the pool or `NO_OP`, and one magnitude in 0..1 or `(B,)` of them."""
        raise NotImplementedError

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        border, pool = Border(self.fill, mask_fill=self.mask_fill), _op_table.as_arrays(tuple(self._pool))
        for number, (chosen, magnitude) in enumerate(self.slots(draw)):
            own = draw.fork("slot", number)
            choices = Choices(pool, chosen, self._amounts(own, frame, pool, chosen, magnitude), self.ops)
            yield from slot_steps(choices, frame, self.interpolation, border, own)

    def _amounts(self, draw: Draw, frame: Frame, pool: Pool, chosen: NDArray, magnitude: Array) -> Array:
        if self.ops is None:
            return pool.towards_end(chosen, magnitude, draw, frame)
        neutral, low, high, harmful, _ = pool.columns.take(chosen, axis=1)
        end, unit = draw.uniform(low, high), pool.unit(chosen, frame)
        start = np.where(harmful, end, neutral)
        start, way = start * unit, (end - start) * unit
        if isinstance(magnitude, Tensor):
            return torch.from_numpy(start) + torch.from_numpy(way) * magnitude
        return start + way * magnitude


def checked_op_names(ops: Any) -> tuple[str, ...]:
    if isinstance(ops, str) or not isinstance(ops, Sequence) or not ops:
        raise InputError(f"ops must be a list of op names, such as ['Rotate', 'Color'], got {ops!r}")
    return tuple(checks.one_of("an op's name", name, OP_NAMES) for name in ops)


class NamedOp(Policy):
    """Apply one named op. Each sample draws its strength, up to `magnitude` of the way to the op's limit.

    It expects values in 0..1. The magnitude has no effect on ops without a strength, such as `"FlipLR"`, nor on those
    that are harmful on purpose, such as `"BadContrast"`.

    Args:
        name: One of `OP_NAMES`.
        magnitude: 0 changes nothing, and 1 reaches the limit. A tensor on the host receives a gradient.
        translate: The limit of `TranslateX` and `TranslateY`, as a fraction of the side.
        translate_pixels: That limit in pixels instead.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.NamedOp("-Brightness", magnitude=0.5)(torch.ones(3, 3, 1, 1), seed=0)[:, 0].flatten()
        tensor([0.7253, 0.9866, 0.8837])
    """

    _fixed = (("ops", "assign `name`"),)

    def __init__(
        self,
        name: str,
        magnitude: float = 1.0,
        *,
        translate: float = 0.33,
        translate_pixels: float | None = None,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        mask_fill: MaskFill = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__([name], interpolation, fill, mask_fill, p)
        is_tensor = isinstance(magnitude, Tensor) and magnitude.numel() == 1
        value = checks.number("magnitude", float(magnitude.detach()) if is_tensor else magnitude, 0, 1)  # type: ignore[attr-defined]
        self.magnitude: Any = magnitude if is_tensor else value
        self.translate = checks.number("translate", translate, 0, 1)
        in_pixels = translate_pixels is not None
        self.translate_pixels = checks.number("translate_pixels", translate_pixels, 0) if in_pixels else None
        self._pool = [_op_table.named_ops(self.translate_pixels if in_pixels else translate, in_pixels)[name]]  # type: ignore[arg-type]

    @property
    def name(self) -> str:
        assert self.ops is not None
        return self.ops[0]

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["ops"] = (name,)  # `Assignable` has checked it, and renews the pool

    def slots(self, draw: Draw) -> Iterator[tuple[NDArray, Array]]:
        magnitude = self.magnitude
        if isinstance(magnitude, Tensor):
            magnitude = magnitude.reshape(()).to("cpu").clamp(0, 1)
            magnitude = magnitude if magnitude.requires_grad else float(magnitude)
        yield np.zeros(len(draw.keys), np.int64), magnitude


class RandAugment(Policy):
    """Apply `num_ops` random ops to each sample, at one magnitude (Cubuk et al., 2020).

    It expects values in 0..1. The ops and their ranges are torchvision's, which need 2-D RGB or grey images.

    Args:
        num_ops: How many ops a sample draws, with replacement.
        magnitude: From 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of magnitudes.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        ops: Names from `OP_NAMES` to choose from instead of torchvision's ops. They draw their strength as in
            `NamedOp`.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> copies = torch.rand(1, 3, 16, 16).expand(4, -1, -1, -1)
        >>> len(T.RandAugment(num_ops=2, magnitude=9)(copies, seed=0).unique(dim=0))
        4
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "bilinear",
        fill: Fill = None,
        *,
        ops: Sequence[str] | None = None,
        mask_fill: MaskFill = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(ops, interpolation, fill, mask_fill, p, _op_table.RAND_AUGMENT)
        self.num_ops = checks.count("num_ops", num_ops, 0, _options.MAX_STEPS)
        self.num_magnitude_bins = checks.count("num_magnitude_bins", num_magnitude_bins, 2, _options.MAX_COUNT)
        self.magnitude = checks.number("magnitude", magnitude, 0, num_magnitude_bins - 1)

    def slots(self, draw: Draw) -> Iterator[tuple[NDArray, Array]]:
        for _ in range(self.num_ops):
            yield draw.integers(0, len(self._pool) - 1), self.magnitude / (self.num_magnitude_bins - 1)


class TrivialAugmentWide(Policy):
    """Apply one random op to each sample, at a random magnitude (Müller and Hutter, 2021).

    It expects values in 0..1. The ops and their ranges are torchvision's, which need 2-D RGB or grey images.

    Args:
        num_magnitude_bins: The number of magnitudes.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        ops: Names from `OP_NAMES` to choose from instead of torchvision's ops. They draw their strength over their
            whole range.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> policy = T.TrivialAugmentWide(ops=["Identity", "-Brightness"])
        >>> policy(torch.ones(4, 3, 1, 1), seed=0)[:, 0].flatten()
        tensor([1.0000, 0.1246, 0.8542, 1.0000])
    """

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Any = "bilinear",
        fill: Fill = None,
        *,
        ops: Sequence[str] | None = None,
        mask_fill: MaskFill = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(ops, interpolation, fill, mask_fill, p, _op_table.TRIVIAL_AUGMENT_WIDE)
        self.num_magnitude_bins = checks.count("num_magnitude_bins", num_magnitude_bins, 2, _options.MAX_COUNT)

    def slots(self, draw: Draw) -> Iterator[tuple[NDArray, Array]]:
        last = self.num_magnitude_bins - 1
        yield draw.integers(0, len(self._pool) - 1), 1 if self.ops else draw.integers(0, last) / last


class AutoAugmentPolicy(StrEnum):
    """torchvision's names of the published policies. `AutoAugment` also takes them as strings.

    Examples:
        >>> import lit_aug.transforms as T
        >>> T.AutoAugment(T.AutoAugmentPolicy.CIFAR10)
        AutoAugment(policy='cifar10')
    """

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class AutoAugment(Policy):
    """Apply a random sub-policy to each sample: a few ops in order, each with a probability (Cubuk et al., 2019).

    It expects values in 0..1. The published policies need 2-D RGB or grey images.

    Args:
        policy: `"imagenet"`, `"cifar10"` or `"svhn"`; or a list of sub-policies, each a list of
            `(name from OP_NAMES, probability, magnitude in 0..1)`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> policy = T.AutoAugment([[("FlipLR", 1.0, 0), ("AutoContrast", 1.0, 0)]])
        >>> policy(torch.tensor([[[[0.2, 0.3, 0.6]]]]))
        tensor([[[[1.0000, 0.2500, 0.0000]]]])
    """

    _fixed = (("ops", "assign `policy`"),)

    def __init__(
        self,
        policy: Any = "imagenet",
        interpolation: Any = "bilinear",
        fill: Fill = None,
        *,
        mask_fill: MaskFill = 0,
        p: float = 1.0,
    ) -> None:
        self.policy: Any
        policy = getattr(policy, "value", policy)
        if isinstance(policy, str):
            super().__init__(None, interpolation, fill, mask_fill, p, _op_table.AUTO_AUGMENT)
            self.policy = checks.one_of("policy", policy.lower(), SUB_POLICIES)
            sub_policies, names = SUB_POLICIES[self.policy], list(_op_table.AUTO_AUGMENT)
        else:
            sub_policies = _checked_sub_policies(policy)
            names = list(dict.fromkeys(name for each in sub_policies for name, _, _ in each))
            super().__init__(names, interpolation, fill, mask_fill, p)
            self.policy = sub_policies
        self._table = np.zeros((max(map(len, sub_policies)), len(sub_policies), 3))  # a missing entry has no chance
        for number, entries in enumerate(sub_policies):
            for slot, (name, chance, magnitude) in enumerate(entries):
                self._table[slot, number] = names.index(name), chance, magnitude

    def slots(self, draw: Draw) -> Iterator[tuple[NDArray, Array]]:
        for position, chance, magnitude in self._table[:, draw.integers(0, self._table.shape[1] - 1)].mT:
            yield np.where(draw.uniform() < chance, position.astype(np.int64), NO_OP), magnitude


def _checked_sub_policies(policy: Any) -> list[list[tuple[str, float, float]]]:
    entries = [[checks.items(entry) for entry in checks.items(each)] for each in checks.items(policy)]
    if not entries or not all(each and all(len(entry) == 3 for entry in each) for each in entries):
        raise InputError(f"policy must be a name, or lists of (op, chance, magnitude), got {policy!r}")
    return [
        [(name, checks.number("chance", p, 0, 1), checks.number("magnitude", size, 0, 1)) for name, p, size in each]
        for each in entries
    ]
