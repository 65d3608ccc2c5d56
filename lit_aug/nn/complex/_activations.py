"""Complex activations and dropout."""

import torch
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.errors import InputTypeError
from lit_aug.nn.complex._parts import complex_input, joined, require_shape, widened

_TINY = 1e-6  # bounds the gradient at zero, where a positive bias makes ModReLU jump


class ComplexReLU(nn.Module):
    """ReLU on the real and on the imaginary part, also known as CReLU.

    >>> ComplexReLU()(torch.tensor([1 - 2j, -3 + 4j]))
    tensor([1.+0.j, 0.+4.j])
    """

    def forward(self, input: Tensor) -> Tensor:
        return torch.view_as_complex(torch.view_as_real(complex_input(self, input)).relu())


class ModReLU(nn.Module):
    """ReLU on the magnitude plus a learnt bias. The phase is kept (Arjovsky et al., Unitary Evolution RNNs).

    Args:
        num_channels: How many biases there are: one, or one for each channel of `(B, C, ...)`.
        init: Their first value. At zero the layer starts as the identity.
    """

    def __init__(self, num_channels: int = 1, *, init: float = -0.01) -> None:
        super().__init__()
        self.num_channels = checks.integer("num_channels", num_channels, 1)
        self.init = checks.number("init", init)
        self.bias = nn.Parameter(torch.full((num_channels,), float(init)))

    def forward(self, input: Tensor) -> Tensor:
        value, count = complex_input(self, input), self.num_channels
        require_shape(self, value, count == 1 or value.shape[1:2] == (count,), f"(B, {count}, ...)")
        magnitude = value.abs().clamp(min=_TINY)
        return value * ((magnitude + widened(self.bias).view(-1, *[1] * (value.ndim - 2))).relu() / magnitude)

    def extra_repr(self) -> str:
        return str(self.num_channels)


class Cardioid(nn.Module):
    """`z * (1 + cos(phase)) / 2`: keeps the phase, and is ReLU on the real axis (Virtue et al., Better than Real)."""

    def forward(self, input: Tensor) -> Tensor:
        value = complex_input(self, input)
        return value * ((1 + value.sgn().real) / 2)


class PartWise(nn.Module):
    """Apply one real module, such as `nn.GELU()`, to the real and to the imaginary part."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputTypeError(f"module must be an nn.Module, such as nn.GELU(), got {module!r}")
        self.module = module

    def forward(self, input: Tensor) -> Tensor:
        value, parameter = complex_input(self, input), next(self.module.parameters(), None)
        dtype = value.real.dtype if parameter is None else parameter.dtype
        # Copies, since the module may work in place.
        result = joined(*(self.module(part.to(dtype, copy=True)) for part in (value.real, value.imag)))
        return result.to(torch.promote_types(result.dtype, value.dtype))


class _SharedMask(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        value = complex_input(self, input)
        return value * super().forward(torch.ones_like(value.real)) if self.training else value


class ComplexDropout(_SharedMask, nn.Dropout):
    """`nn.Dropout` that drops both parts of a number together, so that the phase is kept."""


class ComplexDropout1d(_SharedMask, nn.Dropout1d):
    """`nn.Dropout1d` that drops both parts of a channel together."""


class ComplexDropout2d(_SharedMask, nn.Dropout2d):
    """`nn.Dropout2d` that drops both parts of a channel together."""


class ComplexDropout3d(_SharedMask, nn.Dropout3d):
    """`nn.Dropout3d` that drops both parts of a channel together."""
