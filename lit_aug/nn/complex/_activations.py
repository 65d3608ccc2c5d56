"""Complex activations and dropout."""

import torch
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.errors import InputTypeError
from lit_aug.nn.complex._parts import complex_input, joined, require_shape, widened

_TINY = 1e-6  # bounds the gradient at zero, where a positive bias makes ModReLU jump


class ComplexReLU(nn.Module):
    """ReLU on the real and on the imaginary part, also known as CReLU. Takes any shape.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexReLU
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

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ModReLU
        >>> ModReLU(init=-1)(torch.tensor([4j, 0.5])).tolist()
        [3j, 0j]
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
    """`z * (1 + cos(phase)) / 2`: keeps the phase, and is ReLU on the real axis (Virtue et al., Better than Real).

    Examples:
        >>> import torch
        >>> from lit_aug.nn import Cardioid
        >>> Cardioid()(torch.tensor([2, 2j, -2])).abs()
        tensor([2., 1., 0.])
    """

    def forward(self, input: Tensor) -> Tensor:
        value = complex_input(self, input)
        return value * ((1 + value.sgn().real) / 2)


class PartWise(nn.Module):
    """Apply one real module, such as `nn.GELU()`, to the real and to the imaginary part.

    Args:
        module: It is called once for each part, so both share its parameters.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import PartWise
        >>> PartWise(torch.nn.LeakyReLU(0.5))(torch.tensor([2 - 2j]))
        tensor([2.-1.j])
    """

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
    """`nn.Dropout` for complex input of any shape. It drops both parts of a value together, which keeps the phase.

    Args:
        p: The probability that a value is zeroed in training. The others are divided by `1 - p`.
        inplace: Accepted as in torch; the input is never changed.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexDropout
        >>> sorted(set(ComplexDropout(0.5)(torch.full((64,), 1 + 1j)).tolist()), key=abs)
        [0j, (2+2j)]
    """


class ComplexDropout1d(_SharedMask, nn.Dropout1d):
    """`nn.Dropout1d` for complex input `(B, C, L)`. It drops both parts of a channel together.

    Args:
        p: The probability that a channel is zeroed in training. The others are divided by `1 - p`.
        inplace: Accepted as in torch; the input is never changed.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexDropout1d
        >>> output = ComplexDropout1d(0.5)(torch.full((1, 64, 2), 1 + 1j))
        >>> sorted(set(output.flatten(2).mean(2)[0].tolist()), key=abs)
        [0j, (2+2j)]
    """


class ComplexDropout2d(_SharedMask, nn.Dropout2d):
    """`nn.Dropout2d` for complex input `(B, C, H, W)`. It drops both parts of a channel together.

    Args:
        p: The probability that a channel is zeroed in training. The others are divided by `1 - p`.
        inplace: Accepted as in torch; the input is never changed.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexDropout2d
        >>> output = ComplexDropout2d(0.5)(torch.full((1, 64, 2, 2), 1 + 1j))
        >>> sorted(set(output.flatten(2).mean(2)[0].tolist()), key=abs)
        [0j, (2+2j)]
    """


class ComplexDropout3d(_SharedMask, nn.Dropout3d):
    """`nn.Dropout3d` for complex input `(B, C, D, H, W)`. It drops both parts of a channel together.

    Args:
        p: The probability that a channel is zeroed in training. The others are divided by `1 - p`.
        inplace: Accepted as in torch; the input is never changed.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexDropout3d
        >>> output = ComplexDropout3d(0.5)(torch.full((1, 64, 2, 2, 2), 1 + 1j))
        >>> sorted(set(output.flatten(2).mean(2)[0].tolist()), key=abs)
        [0j, (2+2j)]
    """
