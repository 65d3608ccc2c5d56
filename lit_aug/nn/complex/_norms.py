"""Complex normalisation: subtract the complex mean, scale to a mean |z|² of one, then a complex weight and bias."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.nn._blocks import lengths
from lit_aug.nn.complex._parts import ComplexParameters, complex_input, power, require_shape, signal_input


class Norm(ComplexParameters):
    """The base of the complex norms."""

    def _create(self, shape: tuple[int, ...], eps: float, affine: bool, bias: bool, device: Any, dtype: Any) -> None:
        self.eps = checks.number("eps", eps, 0)
        self._add("weight", shape if affine else None, device, dtype)
        self._add("bias", shape if affine and bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """A weight of one and a bias of zero."""
        if self.weight_real is not None:
            self.assign(weight=torch.ones_like(self.weight_real))
        if self.bias_real is not None:
            self.assign(bias=torch.zeros_like(self.bias_real))

    def _standardized(self, value: Tensor, axes: tuple[int, ...]) -> Tensor:
        centred = value - value.mean(axes, keepdim=True)
        return centred * (power(centred).mean(axes, keepdim=True) + self.eps).rsqrt()

    def _affine(self, value: Tensor, trailing_axes: int) -> Tensor:
        spread = (..., *[None] * trailing_axes)
        weight, bias = self.complex_weight(), self.complex_bias()
        value = value if weight is None else value * weight[spread]
        return value if bias is None else value + bias[spread]


class ComplexGroupNorm(Norm):
    """`nn.GroupNorm` for complex input `(B, C, ...)`.

    Each group of each sample gets a mean of zero and a mean |z|² of one.

    Args:
        num_groups: How many groups the channels form.
        num_channels: A multiple of `num_groups`.
        eps: Added to the variance.
        affine: Whether to learn a complex weight and bias for each channel.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.
        bias: With `affine`, False leaves the bias out.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexGroupNorm
        >>> output = ComplexGroupNorm(2, 4)(5 * torch.randn(3, 4, 8, dtype=torch.complex64) + 3j)
        >>> round(output[0, :2].abs().square().mean().item(), 3)
        1.0
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_groups = checks.integer("num_groups", num_groups, 1)
        self.num_channels = checks.integer("num_channels", num_channels, 1)
        if num_channels % num_groups:
            raise InputError(f"num_channels must be a multiple of num_groups, got {num_channels} and {num_groups}")
        self.affine = bool(affine)
        self._create((num_channels,), eps, affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        value = complex_input(self, input)
        require_shape(self, value, value.shape[1:2] == (self.num_channels,), f"(B, {self.num_channels}, ...)")
        grouped = self._standardized(value.unflatten(1, (self.num_groups, -1)), tuple(range(2, value.ndim + 1)))
        return self._affine(grouped.flatten(1, 2), value.ndim - 2)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}"


class _InstanceNorm(Norm):
    spatial_dims: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_features = checks.integer("num_features", num_features, 1)
        self.affine = bool(affine)
        self._create((num_features,), eps, affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        dims = self.spatial_dims
        value = signal_input(self, input, self.num_features, dims, needs_batch=False)
        if value.shape[-dims:].numel() < 2:
            raise InputError(f"{type(self).__name__} needs more than one pixel to measure, got {tuple(value.shape)}")
        return self._affine(self._standardized(value, tuple(range(-dims, 0))), dims)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, affine={self.affine}"


class ComplexInstanceNorm1d(_InstanceNorm):
    """`nn.InstanceNorm1d` for complex input `(B, C, L)`, without running statistics.

    Each channel of each sample gets a mean of zero and a mean |z|² of one.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        affine: Whether to learn a complex weight and bias for each channel.
        bias: With `affine`, False leaves the bias out.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexInstanceNorm1d
        >>> output = ComplexInstanceNorm1d(2)(5 * torch.randn(3, 2, 8, dtype=torch.complex64) + 3j)
        >>> round(output[0, 0].abs().square().mean().item(), 3)
        1.0
    """

    spatial_dims = 1


class ComplexInstanceNorm2d(_InstanceNorm):
    """`nn.InstanceNorm2d` for complex input `(B, C, H, W)`, without running statistics.

    Each channel of each sample gets a mean of zero and a mean |z|² of one.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        affine: Whether to learn a complex weight and bias for each channel.
        bias: With `affine`, False leaves the bias out.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexInstanceNorm2d
        >>> output = ComplexInstanceNorm2d(2)(5 * torch.randn(3, 2, 8, 8, dtype=torch.complex64) + 3j)
        >>> round(output[0, 0].abs().square().mean().item(), 3)
        1.0
    """

    spatial_dims = 2


class ComplexInstanceNorm3d(_InstanceNorm):
    """`nn.InstanceNorm3d` for complex input `(B, C, D, H, W)`, without running statistics.

    Each channel of each sample gets a mean of zero and a mean |z|² of one.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        affine: Whether to learn a complex weight and bias for each channel.
        bias: With `affine`, False leaves the bias out.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexInstanceNorm3d
        >>> output = ComplexInstanceNorm3d(2)(5 * torch.randn(3, 2, 8, 8, 8, dtype=torch.complex64) + 3j)
        >>> round(output[0, 0].abs().square().mean().item(), 3)
        1.0
    """

    spatial_dims = 3


class ComplexLayerNorm(Norm):
    """`nn.LayerNorm` for complex input: a mean of zero and a mean |z|² of one over the last axes.

    Args:
        normalized_shape: The sizes of those axes.
        eps: Added to the variance.
        elementwise_affine: Whether to learn a complex weight and bias of that shape.
        bias: With `elementwise_affine`, False leaves the bias out.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexLayerNorm
        >>> ComplexLayerNorm(2, eps=0)(torch.tensor([5 + 2j, 5 - 2j])).tolist()
        [1j, -1j]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = lengths("normalized_shape", normalized_shape)
        self.elementwise_affine = bool(elementwise_affine)
        self._create(self.normalized_shape, eps, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        value, shape = complex_input(self, input), self.normalized_shape
        require_shape(self, value, value.shape[-len(shape) :] == shape, f"(..., {', '.join(map(str, shape))})")
        return self._affine(self._standardized(value, tuple(range(-len(shape), 0))), 0)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
