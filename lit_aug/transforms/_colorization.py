"""Lab, and the transform that ends a colorization pipeline."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame
from lit_aug.engine.frame import size_text
from lit_aug.engine.steps.batches import Hints
from lit_aug.engine.steps.values import FromLab, ToLab
from lit_aug.functional._call import require_flat, require_real, require_rgb
from lit_aug.transforms._base import Transform


class RGBToLab(Transform):
    """To CIE Lab (D65): L in 0..100, and a and b within about ±110."""

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> ToLab:
        return ToLab()


class LabToRGB(Transform):
    """From CIE Lab (D65) to RGB, clamped to 0..1."""

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> FromLab:
        return FromLab()


class ColorHints(Transform):
    """Turn RGB images into a user-guided colorizer's `(inputs, target)`, after Zhang et al. (2017).

    `inputs` is (L - 50) / 100, the hinted a / 110 and b / 110, and a 0/1 mask; `target` is ab / 110. A hint is
    a square of the mean true colour under it, and a later one covers an earlier one. A tensor or a tuple becomes
    the pair, without its label; a dict gets `inputs` as its image, and a new `target`.

    Args:
        num_hints: A count, or an inclusive range of counts. None is geometric from zero.
        patch_size: A side, or an inclusive range of sides.
        mask: Whether `inputs` has the mask channel, which tells a grey hint from no hint.
        positions: `"gaussian"` about the middle, or `"uniform"`.
        mean_hints: The mean of the geometric count.
        reveal: The share of the samples that show all their colour.
        p: The chance that a sample gets its hints; the others get none.

    >>> import torch
    >>> inputs, target = ColorHints()(torch.rand(8, 3, 32, 32))
    >>> inputs.shape[1], target.shape[1]
    (4, 2)
    """

    makes_target = True

    def __init__(
        self,
        num_hints: int | Sequence[int] | None = None,
        patch_size: int | Sequence[int] = (1, 9),
        mask: bool = True,
        *,
        positions: str = "gaussian",
        mean_hints: float = 7,
        reveal: float = 0.0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.num_hints = None if num_hints is None else checks.whole_interval("num_hints", num_hints, 0)
        self.patch_size = checks.whole_interval("patch_size", patch_size, 1)
        self.mask = bool(mask)
        self.positions = checks.one_of("positions", positions, ("gaussian", "uniform"))
        self.mean_hints = checks.number("mean_hints", mean_hints, 0)
        self.reveal = checks.number("reveal", reveal, 0, 1)

    def chosen(self, draw: Draw) -> None:
        return None  # every sample is converted; `p` only decides on its hints

    def describe(self, draw: Draw, frame: Frame) -> Hints:
        self._check(frame)
        return self._draw_hints(draw, frame)

    def _check(self, frame: Frame) -> None:
        require_flat(self.name, frame.spatial_dims)
        require_real(self.name, frame.is_complex)
        require_rgb(self.name, frame.channels)
        if frame.sizes.min() < self.patch_size[1]:
            raise InputError(
                f"patch_size must fit inside the image, which is {size_text(frame.sizes.min(axis=0))}, "
                f"got sides up to {self.patch_size[1]}"
            )

    def _draw_hints(self, draw: Draw, frame: Frame) -> Hints:
        hinted = draw.fork("p").chance(self.p)
        counts = self._counts(draw) * hinted
        # A stream for each quantity, so that a sample's hints do not depend on how many its neighbours have.
        slots = np.arange(max(1, counts.max()))
        side = draw.fork("side").integers(*self.patch_size, shape=slots.shape)
        last, place = frame.sizes[:, None] - side[..., None], draw.fork("place")
        if self.positions == "uniform":
            corner = place.integers(0, last, shape=last.shape[1:])
        else:
            corner = place.normal((last + 1) / 2, (last + 1) / 4, last.shape[1:]).clip(0, last).astype(np.int64)
        revealed = draw.fork("reveal").chance(self.reveal) & hinted if self.reveal else None
        return Hints(corner[..., 1], corner[..., 0], side * (slots < counts[:, None]), revealed, self.mask)

    def _counts(self, draw: Draw) -> NDArray:
        if self.num_hints is not None:
            return draw.integers(*self.num_hints)
        one_more = math.log(self.mean_hints / (self.mean_hints + 1)) if self.mean_hints else -math.inf
        return (np.log1p(-draw.uniform()) / one_more).astype(np.int64)
