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
from lit_aug.functional._arrays import spread
from lit_aug.functional._call import require_complex
from lit_aug.transforms._arguments import Range, spatial_axis
from lit_aug.transforms._base import Context, Transform
from lit_aug.transforms._filters import GaussianNoise


class _ComplexOnly(Transform):
    def example_hints(self) -> dict[str, Any]:
        return {"dtype": torch.complex64}

    def extend(self, context: Context) -> None:
        require_complex(self.name, context.description.frame.is_complex)
        super().extend(context)


class RandomPhase(_ComplexOnly):
    """Add each sample's own angle to the phase of all its pixels.

    Args:
        degrees: `(min, max)`, or one number `d` for `(-d, d)`.
        p: The chance for each sample.
    """

    def __init__(self, degrees: Range = 180, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.degrees = checks.symmetric_interval("degrees", degrees)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.shift_phase, (draw.uniform(*self.degrees),), pointwise=True)


class ComplexNoise(_ComplexOnly, GaussianNoise):
    """Add circular Gaussian noise, whose real and imaginary parts each have half the variance.

    Args:
        sigma: The root mean square of the noise's magnitude: one number, or `(min, max)`.
        p: The chance for each sample.
    """

    def __init__(self, sigma: Range = 0.1, *, p: float = 1.0) -> None:
        super().__init__(sigma=sigma, clip=False, p=p)


class NormalizeMagnitude(Transform):
    """Divide each sample by a quantile of its magnitudes. The phase is kept.

    Args:
        quantile: 1 is the largest magnitude.
    """

    def __init__(self, quantile: float = 1.0) -> None:
        super().__init__()
        self.quantile = checks.number("quantile", quantile, 0, 1)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.unit_magnitude, (self.quantile,), takes_sizes=True)


class Magnitude(Transform):
    """Keep the magnitude of complex images, as real ones."""

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(torch.abs, pointwise=True, result_is_complex=False)


class CenteredFFT(Transform):
    """To k-space: the orthonormal Fourier transform, with the zero frequency in the middle."""

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.centered_fft, result_is_complex=True)


class CenteredIFFT(Transform):
    """From k-space to complex images: the inverse of `CenteredFFT`."""

    def __init__(self) -> None:
        super().__init__()

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        return ApplyByRows(_complex.centered_ifft, result_is_complex=True)


class RandomUndersample(_ComplexOnly):
    """Keep each sample's own lines of a centred k-space, and zero the rest.

    Args:
        acceleration: All lines over those that are kept: one number, or `(min, max)`.
        center_fraction: The share of the lines, about the zero frequency, that is always kept.
        axis: The spatial axis along which lines are chosen; -1 is W, so that columns are kept.
        p: The chance for each sample.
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
        lottery, middle = draw.uniform(shape=(count,)), round(count * self.center_fraction)
        lottery[:, count // 2 - middle // 2 :][:, :middle] = -1
        kept = lottery.argsort(axis=1, kind="stable").argsort(axis=1) < wanted[:, None]
        return ApplyByRows(_keep_lines, (kept.reshape(len(kept), *[1] * (frame.spatial_dims - axis), count),))


def _keep_lines(kspace: Tensor, kept: Tensor) -> Tensor:
    return kspace.where(spread(kept, kspace), 0)
