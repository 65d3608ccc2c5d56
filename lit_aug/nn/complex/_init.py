"""Initial values for complex weights."""

import math

import torch
from torch import Generator, Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError


def complex_kaiming_(
    real: Tensor, imag: Tensor, *, fan: float | None = None, gain: float = 2**0.5, generator: Generator | None = None
) -> None:
    """Fill a weight's two parts so that the mean of |w|² is `gain² / fan`, which keeps a ReLU network's power.

    Independent normal parts give a Rayleigh magnitude and a uniform phase (Trabelsi et al., Deep Complex Networks).

    Args:
        real: The real part `(out, in, ...)`, filled in place.
        imag: The imaginary part, of the same shape.
        fan: How many inputs reach one output; by default all that `real` has for it.
        gain: √2 before a ReLU, 1 before no activation.
        generator: By default torch's global one.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import complex_kaiming_
        >>> real, imag = torch.empty(2, 300, 100)
        >>> complex_kaiming_(real, imag)
        >>> round((real**2 + imag**2).mean().item(), 3)  # 2 / 100
        0.02
    """
    fan = _fans(real, imag)[0] if fan is None else checks.positive("fan", fan)
    deviation = checks.number("gain", gain, 0) / math.sqrt(2 * fan)
    for part in (real, imag):
        torch.nn.init.normal_(part, std=deviation, generator=generator)


def complex_xavier_(real: Tensor, imag: Tensor, *, gain: float = 1.0, generator: Generator | None = None) -> None:
    """Fill a weight's two parts so that the mean of |w|² is `2 * gain² / (fan_in + fan_out)`.

    Args:
        real: The real part `(out, in, ...)`, filled in place.
        imag: The imaginary part, of the same shape.
        gain: Scales the weight.
        generator: By default torch's global one.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import complex_xavier_
        >>> real, imag = torch.empty(2, 300, 100)
        >>> complex_xavier_(real, imag)
        >>> round((real**2 + imag**2).mean().item(), 3)  # 2 / 400
        0.005
    """
    complex_kaiming_(real, imag, fan=sum(_fans(real, imag)) / 2, gain=gain, generator=generator)


def _fans(real: Tensor, imag: Tensor) -> tuple[int, int]:
    if real.ndim < 2 or real.shape != imag.shape or real.is_complex() or imag.is_complex():
        raise InputError(
            "real and imag must be real tensors of one shape (out, in, ...), such as a layer's weight_real and "
            f"weight_imag, got {real.dtype} {tuple(real.shape)} and {imag.dtype} {tuple(imag.shape)}"
        )
    window = math.prod(real.shape[2:])
    return real.shape[1] * window, real.shape[0] * window
