"""AugMix: a blend of the image with several chains of ops on it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.roles import SPATIAL_TARGETS
from lit_aug.engine import Border, Draw, Frame, Step, ops
from lit_aug.engine.describe import Description
from lit_aug.engine.execute import ALL_CHECKS
from lit_aug.engine.steps.base import Call
from lit_aug.engine.steps.values import Slot
from lit_aug.engine.transfer import send
from lit_aug.functional import _options
from lit_aug.functional._arrays import unsqueeze_like
from lit_aug.functional._pixelwise import with_exact_white
from lit_aug.transforms import _op_table
from lit_aug.transforms._arguments import Fill, fills, interpolations
from lit_aug.transforms._base import Transform
from lit_aug.transforms._draws import account_of
from lit_aug.transforms._op_steps import Choices, slot_steps

Chain = Callable[[Draw, Frame], Iterable[Step]]

_BINS = 10
_MAX_DEPTH = 3  # where it is drawn
_TRIES = 10  # for a gamma variate. Each is accepted at least 19 times in 20.


class AugMix(Transform):
    """Blend each sample with several randomly augmented copies of itself (Hendrycks et al., 2020).

    For 2-D images in 0..1. The copies move differently, so a batch with masks, boxes or keypoints is refused.

    Args:
        severity: From 1 to 10. Each op draws a magnitude below it.
        mixture_width: The number of chains.
        chain_depth: The number of ops in a chain, or -1 to draw 1 to 3.
        alpha: Of the Dirichlet and Beta distributions that the weights follow.
        all_ops: Also use brightness, colour, contrast and sharpness, which overlap with ImageNet-C.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`; a list, for each sample to draw from; or `"random"`,
            which is bilinear or bicubic.
        fill: The value outside the image: one, or one per channel, on the scale of the pipeline's input.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> copies = torch.rand(1, 3, 16, 16).expand(4, -1, -1, -1)
        >>> len(T.AugMix()(copies, seed=0).unique(dim=0))
        4
    """

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Any = "bilinear",
        fill: Fill = None,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.severity = checks.integer("severity", severity, 1, _BINS)
        self.mixture_width = checks.count("mixture_width", mixture_width, 1, _options.MAX_STEPS)
        self.chain_depth = checks.count("chain_depth", chain_depth, -1, _options.MAX_STEPS)
        self.alpha = checks.positive("alpha", alpha)
        self.all_ops = bool(all_ops)
        self.interpolation = interpolations(interpolation)
        self.fill, _ = fills(fill, 0)

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        fill = np.divide(frame.on_input_scale(*checks.items(self.fill)), frame.value_scale).tolist()
        return mixture(partial(self._chain, border=Border(fill)), draw, frame, self.mixture_width, self.alpha)

    def _chain(self, draw: Draw, frame: Frame, border: Border) -> Iterator[Step]:
        space = _op_table.AUGMIX_ALL if self.all_ops else _op_table.AUGMIX
        pool, (most, depth) = _op_table.as_arrays(tuple(space.values())), number_of_ops(draw, self.chain_depth)
        for number in range(most):
            own = draw.fork("slot", number)
            chosen = np.where(depth > number, own.integers(0, len(space) - 1), -1)
            amount = pool.towards_end(chosen, own.integers(0, self.severity - 1) / (_BINS - 1), own, frame)
            yield from slot_steps(Choices(pool, chosen, amount), frame, self.interpolation, border, own)


def number_of_ops(draw: Draw, depth: int) -> tuple[int, Any]:
    """The most that a chain has, and each sample's."""
    return (depth, depth) if depth > 0 else (_MAX_DEPTH, draw.integers(1, _MAX_DEPTH))


def mixture(chain: Chain, draw: Draw, frame: Frame, width: int, alpha: float) -> Iterator[Step]:
    """The steps that blend a float image with `width` results of `chain`."""
    share, logs = draw.beta(alpha)[:, None], _log_gamma(draw, alpha, width)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights = np.hstack([1 - share, share * weights / weights.sum(axis=1, keepdims=True)])

    def seeds(number: int) -> NDArray:
        return draw.fork("chain", number).keys.view(np.int64)

    if account := account_of(draw):
        account.add(None, {"weights": weights})
        for number in range(width):
            drawn = _Chain(chain)._draws(Description(frame), torch.from_numpy(seeds(number)))
            for entries, own in zip(account.entries, drawn, strict=True):
                entries += [{"chain": number} | entry | {"transform": account.name} for entry in own]

    def blend(images: Tensor, rows: NDArray, parts: Parts) -> Tensor:
        if keys := [key for key in parts.keys(*SPATIAL_TARGETS) if key not in parts.image_keys()]:
            raise InputError(f"AugMix blends differently moved copies, which the {parts.roles[keys[0]]} cannot follow")
        first, *others = send(weights[rows], images.device, images.dtype).unbind(1)
        result = images * unsqueeze_like(first, images)
        for number, weight in enumerate(others):
            seed = torch.from_numpy(seeds(number)[rows])
            result = result.addcmul(_Chain(chain)(images, seed=seed), unsqueeze_like(weight, images))
        return with_exact_white(result)

    yield Slot((ops.brightness,), (1,))  # changes nothing, and has the range of values checked
    yield Call(blend, moves_pixels=True)


class _Chain(Transform):
    _checks_made = ALL_CHECKS

    def __init__(self, chain: Chain) -> None:
        super().__init__()
        self.chain = chain

    def describe(self, draw: Draw, frame: Frame) -> Iterable[Step]:
        return self.chain(draw, frame)


def _log_gamma(draw: Draw, alpha: float, count: int) -> NDArray:
    """Logarithms of `(B, count)` gamma variates, by the method of Marsaglia and Tsang (2000)."""
    shape, shift = (count, _TRIES), alpha + 2 / 3
    normal = draw.normal(shape=shape)
    cube = ((1 + normal / np.sqrt(9 * shift)) ** 3).clip(1e-300)
    accepted = np.log1p(-draw.uniform(shape=shape)) < normal**2 / 2 + shift * (1 - cube + np.log(cube))
    variates = shift * np.take_along_axis(cube, accepted.argmax(axis=2)[..., None], axis=2)[..., 0]
    return np.log(variates) + np.log1p(-draw.uniform(shape=(count,))) / alpha
