"""Lab, and the transform that ends a colorization pipeline."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Apply, Draw, Frame, Step
from lit_aug.engine.frame import size_text
from lit_aug.engine.steps.batches import Hints
from lit_aug.engine.steps.values import FromLab, ToLab
from lit_aug.functional import _options, lab_to_rgb, rgb_to_lab
from lit_aug.functional._arrays import unsqueeze_like
from lit_aug.functional._call import require_flat, require_real, require_rgb
from lit_aug.functional._filters import blur
from lit_aug.functional._noise import normal_noise
from lit_aug.transforms._base import Transform


class RGBToLab(Transform):
    """Convert sRGB in 0..1 to CIE Lab (D65): L in 0..100, and a and b within about ±110.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
        >>> T.RGBToLab()(red).flatten().round()
        tensor([53., 80., 67.])
    """

    rescales = True

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> ToLab:
        return ToLab()

    def undone(self, image: Tensor) -> Tensor:
        return lab_to_rgb(image) if image.shape[1] == 3 else image


class LabToRGB(Transform):
    """Convert CIE Lab (D65), with L in 0..100, to sRGB, clamped to 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.LabToRGB()(torch.tensor([50.0, 0, 0]).view(1, 3, 1, 1)).flatten().round(decimals=2)
        tensor([0.4700, 0.4700, 0.4700])
    """

    rescales = True

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> FromLab:
        return FromLab()

    def undone(self, image: Tensor) -> Tensor:
        return rgb_to_lab(image) if image.shape[1] == 3 else image


class ColorHints(Transform):
    """Make a user-guided colorizer's `(inputs, target)` from RGB images in 0..1, after Zhang et al. (2017).

    `inputs` is `(B, 4, H, W)`: (L - 50) / 100, the hinted a / 110 and b / 110, and a 0/1 mask. `target` is
    `(B, 2, H, W)`: ab / 110. A hint is a square of the mean true colour under it, and a later one covers an earlier
    one. A tensor or a tuple becomes the pair, without its label; a dict gets `inputs` as its image, and a new `target`.

    Args:
        num_hints: A count, or an inclusive range of counts. None draws it from a geometric distribution that starts at
            0.
        patch_size: A hint's side in pixels, or an inclusive range of sides.
        mask: Whether `inputs` has the mask channel, which tells a grey hint from no hint.
        positions: Where hints fall: `"gaussian"` about the middle, or `"uniform"`.
        mean_hints: The mean of the geometric count.
        reveal: The probability that a sample with hints shows all its colour.
        p: The probability that a sample gets its hints; the others get none.
        num_scribbles: A count, or an inclusive range of counts. A scribble is a curved chain of overlapping hints.
        scribble_length: `(min, max)`, as fractions of the image's short side.
        scribble_width: In pixels, or an inclusive range.
        fading: The largest fraction of its contrast that the input's lightness loses, as an old print does.
        blur: The largest standard deviation of a blur of the input's lightness, in pixels.
        noise: The largest standard deviation of the grain on the input's lightness, on a scale of 0..1.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> inputs, target = T.ColorHints(num_hints=1, patch_size=3)(torch.rand(2, 3, 16, 16))
        >>> inputs[:, 3].sum((1, 2))  # the hinted pixels of each sample
        tensor([9., 9.])
        >>> target.shape
        torch.Size([2, 2, 16, 16])
    """

    makes_hints = True
    rescales = True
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
        num_scribbles: int | Sequence[int] = 0,
        scribble_length: Sequence[float] = (0.05, 0.3),
        scribble_width: int | Sequence[int] = (2, 5),
        fading: float = 0.0,
        blur: float = 0.0,
        noise: float = 0.0,
    ) -> None:
        super().__init__(p)
        self.num_hints = None if num_hints is None else checks.whole_interval("num_hints", num_hints, 0)
        self.patch_size = checks.whole_interval("patch_size", patch_size, 1)
        self.mask = bool(mask)
        self.positions = checks.one_of("positions", positions, ("gaussian", "uniform"))
        self.mean_hints = checks.number("mean_hints", mean_hints, 0, checks.MAX_SIDE)
        self.reveal = checks.number("reveal", reveal, 0, 1)
        self.num_scribbles = checks.whole_interval("num_scribbles", num_scribbles, 0, _options.MAX_COUNT)
        self.scribble_length = checks.interval("scribble_length", scribble_length, 0, 100)
        self.scribble_width = checks.whole_interval("scribble_width", scribble_width, 1)
        self.fading = checks.number("fading", fading, 0, 1)
        self.blur = checks.number("blur", blur, 0, _options.MAX_COUNT // 6)
        self.noise = checks.number("noise", noise, 0)

    def chosen(self, draw: Draw) -> None:
        return None  # every sample is converted; `p` only decides on its hints

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Step]:
        self._check(frame)
        yield self._draw_hints(draw, frame)
        if self.fading or self.blur or self.noise:
            own = draw.fork("damage")
            lost, sigma, grain = (own.uniform(0, most) for most in (self.fading, self.blur, self.noise))
            paper = own.uniform(-0.2, 0.5)  # the lightness that it fades towards
            length = 2 * math.ceil(3 * self.blur) + 1
            yield Apply(_degrade_lightness, (lost, paper, sigma, length, grain, own.noise_keys()))

    def _check(self, frame: Frame) -> None:
        require_flat(self.name, frame.spatial_dims)
        require_real(self.name, frame.is_complex)
        require_rgb(self.name, frame.channels)
        for name in ("patch_size", "scribble_width")[: 2 if self.num_scribbles[1] else 1]:
            if frame.sizes.min() < (largest := getattr(self, name)[1]):
                raise InputError(
                    f"{name} must fit inside the image, which is {size_text(frame.sizes.min(axis=0))}, "
                    f"got sides up to {largest}"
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
        patches = [(corner, side * (slots < counts[:, None]))]
        scribbles = draw.fork("scribbles").integers(*self.num_scribbles) * hinted if self.num_scribbles[1] else [0]
        for number in range(max(scribbles, default=0)):
            corner, side = self._scribble(draw.fork("scribble", number), frame)
            patches.insert(-1, (corner, side * (number < np.asarray(scribbles))[:, None]))
        corner, side = (np.concatenate(each, axis=1) for each in zip(*patches, strict=True))
        return Hints(corner[..., 1], corner[..., 0], side, revealed, self.mask)

    def _scribble(self, draw: Draw, frame: Frame) -> tuple[NDArray, NDArray]:
        """The corners `(B, N, 2)` and sides of one stroke's patches. It slides along the image's border."""
        width = draw.integers(*self.scribble_width)[:, None]
        length = (draw.uniform(*self.scribble_length) * frame.sizes.min(axis=1))[:, None]
        step, last = np.maximum(1, width / 2), frame.sizes[:, None] - width[..., None]
        along = np.arange(int((length / step).max()) + 1) * step
        heading, bend, wobble = draw.uniform(-math.pi, math.pi, shape=(3, 1)).swapaxes(0, 1)
        share = along / np.maximum(length, 1)
        angle = heading + bend * share / 2 + wobble * np.sin(2 * math.pi * share) / 4
        path = (np.stack([np.cos(angle), np.sin(angle)], axis=2) * step[..., None]).cumsum(axis=1)
        corner = (draw.uniform(shape=(1, 2)) * last + path).round().clip(0, last).astype(np.int64)
        return corner, width * (along <= length)

    def _counts(self, draw: Draw) -> NDArray:
        if self.num_hints is not None:
            return draw.integers(*self.num_hints)
        one_more = math.log(self.mean_hints / (self.mean_hints + 1)) if self.mean_hints else -math.inf
        return (np.log1p(-draw.uniform()) / one_more).astype(np.int64)


def _degrade_lightness(
    inputs: Tensor, lost: Tensor, paper: Tensor, sigma: Tensor, length: int, grain: Tensor, keys: Tensor
) -> Tensor:
    lightness = inputs[:, :1]
    lightness = lightness + (unsqueeze_like(paper, inputs) - lightness) * unsqueeze_like(lost, inputs)
    if length > 1:
        lightness = blur(lightness, sigma[:, None].expand(-1, 2), (length, length))
    lightness = lightness + normal_noise(lightness, keys, None) * unsqueeze_like(grain, inputs)
    return torch.cat([lightness.clamp(-0.5, 0.5), inputs[:, 1:]], dim=1)
