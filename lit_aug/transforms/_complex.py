"""Transforms for complex images and their k-space."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Apply, Draw, Frame
from lit_aug.engine.steps.values import ApplyByRows
from lit_aug.functional import _complex
from lit_aug.functional._arrays import unsqueeze_like
from lit_aug.functional._call import require_complex
from lit_aug.transforms._arguments import Range, spatial_axis
from lit_aug.transforms._base import Transform
from lit_aug.transforms._context import Context
from lit_aug.transforms._filters import GaussianNoise


class _ComplexOnly(Transform):
    def example_hints(self) -> dict[str, Any]:
        return {"dtype": torch.complex64}

    def extend(self, context: Context) -> None:
        require_complex(self.name, context.description.frame.is_complex)
        super().extend(context)


class RandomPhase(_ComplexOnly):
    """Add a random angle to the phase of all pixels of each complex sample.

    Args:
        degrees: `(min, max)`, or one number `d` for `(-d, d)`.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomPhase((90, 90))(torch.ones(1, 1, 1, 2) + 0j).angle().rad2deg().round()
        tensor([[[[90., 90.]]]])
    """

    def __init__(self, degrees: Range = 180, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.degrees = checks.symmetric_interval("degrees", degrees)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.shift_phase, (draw.uniform(*self.degrees),), pointwise=True)


class ComplexNoise(_ComplexOnly, GaussianNoise):
    """Add circular Gaussian noise to complex images. Its real and imaginary parts each have half the variance.

    Args:
        sigma: The root mean square of the noise's magnitude: one number, or `(min, max)`.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> noise = T.ComplexNoise(sigma=2)(torch.zeros(1, 1, 99, 99) + 0j, seed=0)
        >>> noise.std().round(decimals=1)
        tensor(2.)
    """

    def __init__(self, sigma: Range = 0.1, *, p: float = 1.0) -> None:
        super().__init__(sigma=sigma, clip=False, p=p)


class NormalizeMagnitude(Transform):
    """Divide each sample by a quantile of its magnitudes, taken over all channels. The phase is kept.

    Args:
        quantile: In 0..1; 1 is the largest magnitude.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.NormalizeMagnitude()(torch.tensor([[[[3 + 4j, 1]]]])).flatten()
        tensor([0.6000+0.8000j, 0.2000+0.0000j])
    """

    rescales = True

    def __init__(self, quantile: float = 1.0) -> None:
        super().__init__()
        self.quantile = checks.number("quantile", quantile, 0, 1)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.unit_magnitude, (self.quantile,), takes_sizes=True)


class Magnitude(Transform):
    """Take the absolute value, which makes complex images real.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Magnitude()(torch.tensor([[[[3 + 4j, -2]]]]))
        tensor([[[[5., 2.]]]])
    """

    rescales = True

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(torch.abs, pointwise=True, result_is_complex=False)


class CenteredFFT(Transform):
    """Go to k-space: the orthonormal Fourier transform over the spatial axes, with the zero frequency in the middle.

    Real images become complex.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.CenteredFFT()(torch.ones(1, 1, 2, 2)).abs()[0, 0]
        tensor([[0., 0.],
                [0., 2.]])
    """

    rescales = True

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.centered_fft, result_is_complex=True)


class CenteredIFFT(Transform):
    """Go from k-space to complex images: the inverse of `CenteredFFT`.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.Compose([T.CenteredFFT(), T.CenteredIFFT()])(torch.tensor([[[[1.0, 2.0]]]])).real.round()
        tensor([[[[1., 2.]]]])
    """

    rescales = True

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.centered_ifft, result_is_complex=True)


class RandomUndersample(_ComplexOnly):
    """Keep random lines of each sample's centred k-space, and zero the rest.

    Args:
        acceleration: All lines over those that are kept: one number, or `(min, max)`.
        center_fraction: The fraction of the lines, about the zero frequency, that is always kept. At most
            `1 / acceleration`.
        axis: The spatial axis along which lines are chosen; -1 is W, so that columns are kept.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> kspace = torch.ones(2, 1, 1, 12) + 0j
        >>> T.RandomUndersample(acceleration=3, center_fraction=1 / 6)(kspace, seed=0).abs().flatten(1)
        tensor([[1., 1., 0., 0., 0., 1., 1., 0., 0., 0., 0., 0.],
                [0., 1., 0., 0., 0., 1., 1., 1., 0., 0., 0., 0.]])
    """

    def __init__(
        self, acceleration: Range = 4, center_fraction: float = 0.08, *, axis: int = -1, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.acceleration = checks.number_or_interval("acceleration", acceleration, 1)
        self.center_fraction = checks.number("center_fraction", center_fraction, 0, 1)
        if center_fraction * self.acceleration[1] > 1:
            raise InputError(
                f"center_fraction must be at most 1 / acceleration, 1 / {self.acceleration[1]}, got {center_fraction}"
            )
        self.axis = checks.integer("axis", axis, -3, 2)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        axis = spatial_axis(self.axis, frame)
        count = int(frame.sizes[0, axis])
        wanted = np.rint(count / draw.uniform(*self.acceleration)).clip(1)
        self.note(draw, lines=wanted.astype(np.int64))
        priority, middle = draw.uniform(shape=(count,)), round(count * self.center_fraction)
        priority[:, count // 2 - middle // 2 :][:, :middle] = -1
        kept = priority.argsort(axis=1, kind="stable").argsort(axis=1) < wanted[:, None]
        return ApplyByRows(_keep_lines, (kept.reshape(len(kept), *[1] * (frame.spatial_dims - axis), count),))


def _keep_lines(kspace: Tensor, kept: Tensor) -> Tensor:
    return kspace.where(unsqueeze_like(kept, kspace), 0)
