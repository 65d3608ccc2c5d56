"""A policy that `PolicyLearner` trains, and the fixed one that it becomes."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from numpy.typing import NDArray
from torch import Tensor, nn

from lit_aug.compat.modules import Unmoved
from lit_aug.core import checks
from lit_aug.core.config import to_config
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.files import replacing
from lit_aug.engine import Draw
from lit_aug.functional import _options
from lit_aug.functional._arrays import Array
from lit_aug.transforms._arguments import Fill, MaskFill, Range
from lit_aug.transforms._context import Context
from lit_aug.transforms._policies import NO_OP, Policy


class WeightedPolicy(Policy):
    """Apply `num_ops` random named ops to each sample, each op with its own probability and magnitude.

    It expects values in 0..1. An op draws its strength as in `NamedOp`.

    Args:
        ops: Names from `OP_NAMES`.
        num_ops: How many ops a sample draws, with replacement.
        probabilities: A weight for each op; by default they are equally likely.
        magnitudes: One in 0..1 for all ops, or one for each.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> policy = T.WeightedPolicy(["Identity", "FlipLR"], num_ops=1, probabilities=[1, 3])
        >>> flipped = policy(torch.tensor([0.0, 1]).expand(10_000, 1, 1, 2), seed=0)[..., 0]
        >>> flipped.mean().round(decimals=2)
        tensor(0.7500)
    """

    def __init__(
        self,
        ops: Sequence[str],
        num_ops: int = 2,
        *,
        probabilities: Sequence[float] | None = None,
        magnitudes: Range = 0.5,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        mask_fill: MaskFill = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(ops, interpolation, fill, mask_fill, p)
        self.num_ops = checks.count("num_ops", num_ops, 1, _options.MAX_STEPS)
        self.probabilities = None if probabilities is None else checks.weights("probabilities", probabilities, len(ops))
        self.magnitudes = _one_for_each_op("magnitudes", magnitudes, len(ops))

    def slots(self, draw: Draw) -> Iterator[tuple[NDArray, Array]]:
        for _ in range(self.num_ops):
            chosen = draw.choice(np.array(self.probabilities or [1.0] * len(self._pool)))
            yield chosen, np.array(self.magnitudes)[chosen]


@dataclasses.dataclass
class Trace:
    """What a `LearnablePolicy` drew while it was watched."""

    with_gradient: bool
    slots: list[Tensor] = dataclasses.field(default_factory=list)  # (B,) positions in `ops`, -1 for a skipped sample


class LearnablePolicy(Policy, Unmoved):
    """A `WeightedPolicy` whose probabilities and magnitudes `PolicyLearner` trains.

    The parameters are `logits` and `magnitudes`, one of each per op. They stay on the host in float32, where ops are
    drawn, whatever `.to()` is told. They join no graph outside `traced`, so a model's backward never sees them.

    Args:
        ops: Names from `OP_NAMES`.
        num_ops: How many ops a sample draws, with replacement.
        initial_magnitude: One in 0..1 for all ops, or one for each.
        exploration: The fraction of the probability that stays spread evenly, so that an op can come back.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        mask_fill: The value outside the image, for masks: one, or a dict with one for each by its key.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import lit_aug.transforms as T
        >>> policy = T.LearnablePolicy(["Rotate", "Color"], exploration=0.1)
        >>> policy.logits.data[0] = 20
        >>> policy.probabilities.detach()
        tensor([0.9500, 0.0500])
    """

    _fixed = (
        ("ops", "the parameters belong to them; make a new policy"),
        ("initial_magnitude", "it has been used; write into the parameter `magnitudes`"),
    )

    def __init__(
        self,
        ops: Sequence[str],
        num_ops: int = 2,
        *,
        initial_magnitude: Range = 0.5,
        exploration: float = 0.05,
        interpolation: Any = "bilinear",
        fill: Fill = 0,
        mask_fill: MaskFill = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(ops, interpolation, fill, mask_fill, p)
        self.num_ops = checks.count("num_ops", num_ops, 1, _options.MAX_STEPS)
        self.initial_magnitude = _one_for_each_op("initial_magnitude", initial_magnitude, len(ops))
        self.exploration = checks.number("exploration", exploration, 0, 1)
        self.logits = nn.Parameter(torch.zeros(len(ops), dtype=torch.float32, device="cpu"))
        self.magnitudes = nn.Parameter(torch.tensor(self.initial_magnitude, dtype=torch.float32, device="cpu"))
        self._trace: Trace | None = None

    @property
    def probabilities(self) -> Tensor:
        """`(ops,)`: the probability of drawing each op, exploration included. Differentiable in `logits`."""
        return (1 - self.exploration) * self.logits.softmax(0) + self.exploration / len(self.logits)

    @property
    def has_magnitude(self) -> Tensor:
        """`(ops,)` booleans: whether each op's magnitude has an effect."""
        return torch.tensor([op.has_magnitude for op in self._pool], device="cpu")

    @contextlib.contextmanager
    def traced(self, with_gradient: bool = True) -> Iterator[Trace]:
        """Record the ops that calls inside the `with` block draw.

        Args:
            with_gradient: Let gradients reach `magnitudes` through the images.

        Yields:
            A trace. Its `slots` gain `num_ops` tensors for each call: `(B,)` indices into `ops`, or -1 for a skipped
            sample.

        Examples:
            >>> import torch
            >>> import lit_aug.transforms as T
            >>> policy = T.LearnablePolicy(["Brightness", "Color"], num_ops=1)
            >>> with policy.traced() as trace:
            ...     images = policy(torch.rand(4, 3, 8, 8), seed=0)
            >>> trace.slots, images.requires_grad
            ([tensor([1, 1, 1, 0])], True)
        """
        self._trace = Trace(with_gradient)
        try:
            yield self._trace
        finally:
            self._trace = None

    def fixed(self) -> WeightedPolicy:
        """Freeze the policy as it stands.

        Returns:
            A policy without parameters, with these probabilities (exploration included) and magnitudes.

        Examples:
            >>> import lit_aug.transforms as T
            >>> T.LearnablePolicy(["Rotate", "Color"]).fixed().probabilities
            (0.5, 0.5)
        """
        assert self.ops is not None
        probabilities, magnitudes = (_rounded(each) for each in (self.probabilities, self.magnitudes.clamp(0, 1)))
        options = {name: getattr(self, name) for name in ("interpolation", "fill", "mask_fill", "p")}
        return WeightedPolicy(self.ops, self.num_ops, probabilities=probabilities, magnitudes=magnitudes, **options)

    def export(self, path: str | Path) -> None:
        """Write `fixed()` as the YAML of one transform, for a config or for `load_transform`.

        Args:
            path: The file, which is replaced if it exists.

        Examples:
            >>> import lit_aug.transforms as T
            >>> T.LearnablePolicy(["Rotate", "Color"]).export("policy.yaml")
            >>> T.load_transform("policy.yaml").ops
            ('Rotate', 'Color')
        """
        text = yaml.safe_dump(to_config(self.fixed()), sort_keys=False, default_flow_style=None)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")

    def extend(self, context: Context) -> None:
        before = len(self._trace.slots) if self._trace else 0
        rows = context.within(self.chosen(context.peek_draw_for(self))).rows if self._trace else None
        super().extend(context)
        if self._trace and rows is not None:
            for slot in self._trace.slots[before:]:
                slot[torch.from_numpy(~rows)] = NO_OP

    def slots(self, draw: Draw) -> Iterator[tuple[NDArray, Array]]:
        weights, magnitudes = self.probabilities.detach().numpy(), self.magnitudes.clamp(0, 1)
        if not (self._trace and self._trace.with_gradient and magnitudes.requires_grad):
            magnitudes = magnitudes.detach().numpy()  # type: ignore[assignment]
        for _ in range(self.num_ops):
            chosen = draw.choice(weights.astype(float))
            if self._trace:
                self._trace.slots.append(torch.from_numpy(chosen.copy()))
            yield chosen, magnitudes[chosen]

    def get_extra_state(self) -> list[str]:
        return list(self.ops or ())

    def set_extra_state(self, state: list[str]) -> None:
        if list(state) != self.get_extra_state():
            raise DataError(f"the stored policy has the ops {state}, but this one has {self.get_extra_state()}")


def _one_for_each_op(name: str, value: Range, count: int) -> tuple[float, ...]:
    values = checks.numbers(name, value, 0, 1)
    if len(values) not in (1, count):
        raise InputError(f"{name} must be one number, or one for each of the {count} ops, got {len(values)}")
    return values * (count // len(values))


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.6g}") for value in values.detach().numpy()]
