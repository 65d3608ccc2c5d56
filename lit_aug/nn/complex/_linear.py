"""Complex linear maps. Each is one real kernel call on alternating real and imaginary channels."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_aug.compat.tensors import needs_deterministic_backward
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.nn.complex._init import complex_kaiming_
from lit_aug.nn.complex._parts import (
    ComplexParameters,
    complex_input,
    from_pairs,
    kernel_dtype,
    require_shape,
    signal_input,
    to_pairs,
)

Sides = int | Sequence[int]


class _LinearMap(ComplexParameters):
    transposed: ClassVar[bool] = False

    def _create(self, shape: tuple[int, ...], biases: int | None, device: Any, dtype: torch.dtype | None) -> None:
        self._add("weight", shape, device, dtype)
        self._add("bias", None if biases is None else (biases,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight with `complex_kaiming_`, and zero the bias."""
        complex_kaiming_(self.weight_real, self.weight_imag, fan=self._fan())
        if self.bias_real is not None:
            self.assign(bias=torch.zeros_like(self.bias_real))

    def _fan(self) -> float:
        return math.prod(self.weight_real.shape[1:])

    def _operands(self, value: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """Real input, weight and bias. Each weight a + ib becomes the block [[a, -b], [b, a]]."""
        dtype = kernel_dtype(value, self.weight_real)
        a, b = self.weight_real, -self.weight_imag if self.transposed else self.weight_imag
        weight = torch.stack([torch.stack([a, -b], 2), torch.stack([b, a], 2)], 1).flatten(2, 3).flatten(0, 1)
        bias = None if self.bias_real is None else torch.stack([self.bias_real, self.bias_imag], 1).flatten().to(dtype)
        return to_pairs(value, axis).to(dtype), weight.to(dtype), bias


class ComplexLinear(_LinearMap):
    """`nn.Linear` from complex `(..., in_features)` to `(..., out_features)`.

    Args:
        in_features: Complex values in each input.
        out_features: Complex values in each output.
        bias: Whether to add a learnt complex bias.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexLinear
        >>> layer = ComplexLinear(1, 1)
        >>> layer.assign(weight=torch.tensor([[1j]]))
        >>> layer(torch.tensor([1 + 2j])).item()
        (-2+1j)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features = checks.integer("in_features", in_features, 1)
        self.out_features = checks.integer("out_features", out_features, 1)
        self._create((out_features, in_features), out_features if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        value = complex_input(self, input)
        require_shape(self, value, value.shape[-1:] == (self.in_features,), f"(..., {self.in_features})")
        return from_pairs(functional.linear(*self._operands(value, -1)), -1)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias_real is not None}"


class _Convolution(_LinearMap):
    spatial_dims: ClassVar[int]

    def _configure(self, device: Any, dtype: Any, in_channels: int, out_channels: int, *others: Any) -> None:
        """Let torch's own layer check and complete the arguments."""
        kind = getattr(nn, f"Conv{'Transpose' * self.transposed}{self.spatial_dims}d")
        self.in_channels = checks.integer("in_channels", in_channels, 1)
        self.out_channels = checks.integer("out_channels", out_channels, 1)
        try:
            model = kind(in_channels, out_channels, *others, device="meta")
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{type(self).__name__}: {error}") from error
        self.kernel_size, self.stride, self.dilation = model.kernel_size, model.stride, model.dilation
        self.padding, self.output_padding, self.padding_mode = model.padding, model.output_padding, model.padding_mode
        self.groups = model.groups
        self._description = model.extra_repr()
        self._create(model.weight.shape, None if model.bias is None else out_channels, device, dtype)

    def _laid_out_like(self, value: Tensor, pairs: Tensor) -> Tensor:
        result = from_pairs(pairs, -self.spatial_dims - 1)
        return result.contiguous() if value.is_contiguous() else result

    def _kernel_extents(self) -> list[int]:
        return [gap * (side - 1) for gap, side in zip(self.dilation, self.kernel_size, strict=True)]

    def extra_repr(self) -> str:
        return self._description


class _Direct(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Sides | str = 0,
        dilation: Sides = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        others = kernel_size, stride, padding, dilation, groups, bias, padding_mode
        self._configure(device, dtype, in_channels, out_channels, *others)

    def forward(self, input: Tensor) -> Tensor:
        value, padding = signal_input(self, input, self.in_channels, self.spatial_dims, needs_batch=False), self.padding
        pairs, weight, bias = self._operands(value, -self.spatial_dims - 1)
        if self.padding_mode != "zeros" and padding != "valid":
            totals = self._kernel_extents() if padding == "same" else [2 * width for width in padding]
            widths = [width for total in reversed(totals) for width in (total // 2, total - total // 2)]
            pairs, padding = _padded(pairs, widths, self.padding_mode), 0
        convolve = getattr(functional, f"conv{self.spatial_dims}d")
        result = convolve(pairs, weight, bias, self.stride, padding, self.dilation, self.groups)
        return self._laid_out_like(value, result)


def _padded(signal: Tensor, widths: list[int], mode: str) -> Tensor:
    if mode != "reflect" or not needs_deterministic_backward(signal):
        return functional.pad(signal, widths, mode)
    functional.pad(torch.empty_like(signal, device="meta"), widths, mode)  # torch's own checks of the widths
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        last = signal.shape[-axis] - 1
        places = torch.arange(-before, last + 1 + after, device=signal.device)
        signal = signal.index_select(-axis, last - (last - places.abs()).abs())
    return signal


class _Transposed(_Convolution):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Sides = 0,
        output_padding: Sides = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sides = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        others = kernel_size, stride, padding, output_padding, groups, bias, dilation, padding_mode
        self._configure(device, dtype, in_channels, out_channels, *others)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        value = signal_input(self, input, self.in_channels, self.spatial_dims, needs_batch=False)
        extra = self.output_padding if output_size is None else self._padding_for(value, output_size)
        convolve = getattr(functional, f"conv_transpose{self.spatial_dims}d")
        operands = self._operands(value, -self.spatial_dims - 1)
        result = convolve(*operands, self.stride, self.padding, extra, self.groups, self.dilation)
        return self._laid_out_like(value, result)

    def _fan(self) -> float:
        # With a stride, only some of the kernel's taps meet an input.
        return max(1, self.in_channels // self.groups * math.prod(self.kernel_size) / math.prod(self.stride))

    def _padding_for(self, value: Tensor, output_size: Sequence[int]) -> list[int]:
        dims = self.spatial_dims
        axes = zip(value.shape[-dims:], self.stride, self.padding, self._kernel_extents(), strict=True)
        least = [(side - 1) * step - 2 * width + extent + 1 for side, step, width, extent in axes]
        extra = [wanted - side for wanted, side in zip(output_size[-dims:], least, strict=False)]
        if len(extra) != dims or not all(0 <= each < step for each, step in zip(extra, self.stride, strict=True)):
            raise InputError(
                f"output_size must be from {tuple(least)} to less than a stride {self.stride} above it, "
                f"got {tuple(output_size)}"
            )
        return extra


class ComplexConv1d(_Direct):
    """`nn.Conv1d` for complex input `(B, C, L)`.

    Args:
        in_channels: Complex channels of the input.
        out_channels: Complex channels of the output.
        kernel_size: The kernel's size in pixels.
        stride: The step between windows.
        padding: Pixels added on each side, or `"same"` or `"valid"`.
        dilation: The spacing of the kernel's taps.
        groups: The number of channel groups that are convolved separately.
        bias: Whether to add a learnt complex bias.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexConv1d
        >>> ComplexConv1d(1, 4, 3)(torch.randn(2, 1, 8, dtype=torch.complex64)).shape
        torch.Size([2, 4, 6])
    """

    spatial_dims = 1


class ComplexConv2d(_Direct):
    """`nn.Conv2d` for complex input `(B, C, H, W)`.

    Args:
        in_channels: Complex channels of the input.
        out_channels: Complex channels of the output.
        kernel_size: The kernel's size in pixels.
        stride: The step between windows.
        padding: Pixels added on each side, or `"same"` or `"valid"`.
        dilation: The spacing of the kernel's taps.
        groups: The number of channel groups that are convolved separately.
        bias: Whether to add a learnt complex bias.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexConv2d
        >>> ComplexConv2d(1, 4, 3)(torch.randn(2, 1, 8, 8, dtype=torch.complex64)).shape
        torch.Size([2, 4, 6, 6])
    """

    spatial_dims = 2


class ComplexConv3d(_Direct):
    """`nn.Conv3d` for complex input `(B, C, D, H, W)`.

    Args:
        in_channels: Complex channels of the input.
        out_channels: Complex channels of the output.
        kernel_size: The kernel's size in pixels.
        stride: The step between windows.
        padding: Pixels added on each side, or `"same"` or `"valid"`.
        dilation: The spacing of the kernel's taps.
        groups: The number of channel groups that are convolved separately.
        bias: Whether to add a learnt complex bias.
        padding_mode: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexConv3d
        >>> ComplexConv3d(1, 4, 3)(torch.randn(2, 1, 8, 8, 8, dtype=torch.complex64)).shape
        torch.Size([2, 4, 6, 6, 6])
    """

    spatial_dims = 3


class ComplexConvTranspose1d(_Transposed):
    """`nn.ConvTranspose1d` for complex input `(B, C, L)`. The kernel is not conjugated.

    Args:
        in_channels: Complex channels of the input.
        out_channels: Complex channels of the output.
        kernel_size: The kernel's size in pixels.
        stride: The factor of upsampling.
        padding: Pixels removed from each side of the output.
        output_padding: Pixels added to one side of the output.
        groups: The number of channel groups that are convolved separately.
        bias: Whether to add a learnt complex bias.
        dilation: The spacing of the kernel's taps.
        padding_mode: Only `"zeros"`.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexConvTranspose1d
        >>> ComplexConvTranspose1d(4, 1, 2, stride=2)(torch.randn(2, 4, 3, dtype=torch.complex64)).shape
        torch.Size([2, 1, 6])
    """

    spatial_dims = 1


class ComplexConvTranspose2d(_Transposed):
    """`nn.ConvTranspose2d` for complex input `(B, C, H, W)`. The kernel is not conjugated.

    Args:
        in_channels: Complex channels of the input.
        out_channels: Complex channels of the output.
        kernel_size: The kernel's size in pixels.
        stride: The factor of upsampling.
        padding: Pixels removed from each side of the output.
        output_padding: Pixels added to one side of the output.
        groups: The number of channel groups that are convolved separately.
        bias: Whether to add a learnt complex bias.
        dilation: The spacing of the kernel's taps.
        padding_mode: Only `"zeros"`.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexConvTranspose2d
        >>> ComplexConvTranspose2d(4, 1, 2, stride=2)(torch.randn(2, 4, 3, 3, dtype=torch.complex64)).shape
        torch.Size([2, 1, 6, 6])
    """

    spatial_dims = 2


class ComplexConvTranspose3d(_Transposed):
    """`nn.ConvTranspose3d` for complex input `(B, C, D, H, W)`. The kernel is not conjugated.

    Args:
        in_channels: Complex channels of the input.
        out_channels: Complex channels of the output.
        kernel_size: The kernel's size in pixels.
        stride: The factor of upsampling.
        padding: Pixels removed from each side of the output.
        output_padding: Pixels added to one side of the output.
        groups: The number of channel groups that are convolved separately.
        bias: Whether to add a learnt complex bias.
        dilation: The spacing of the kernel's taps.
        padding_mode: Only `"zeros"`.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexConvTranspose3d
        >>> ComplexConvTranspose3d(4, 1, 2, stride=2)(torch.randn(2, 4, 3, 3, 3, dtype=torch.complex64)).shape
        torch.Size([2, 1, 6, 6, 6])
    """

    spatial_dims = 3
