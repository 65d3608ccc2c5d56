"""Complex pooling and upsampling, with the arguments of torch's layers."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_aug.compat.tensors import for_average_pooling, needs_deterministic_backward
from lit_aug.core import checks
from lit_aug.core.images import without_autocast
from lit_aug.core.nested import with_plain_lists
from lit_aug.nn.complex._parts import complex_input, joined


class _PlainArguments(nn.Module):
    """torch's constructors store what they are given, and its kernels refuse Hydra's lists."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value if type(value) in (list, tuple) else with_plain_lists(value))


class _OnBothParts(_PlainArguments):
    """For a linear layer with real coefficients, which is then the same map on complex numbers."""

    def forward(self, input: Tensor) -> Tensor:
        value = complex_input(self, input)
        return joined(self._on_part(value.real), self._on_part(value.imag))

    def _on_part(self, part: Tensor) -> Tensor:
        return super().forward(part)


class _Average(_OnBothParts):
    def _on_part(self, part: Tensor) -> Tensor:
        return super()._on_part(for_average_pooling(part))


class _Separable(_OnBothParts):
    """For a layer whose backward on a GPU is not deterministic. Where it must be, a matrix for each axis stands in."""

    spatial_dims: ClassVar[int | None] = None  # None is all axes after batch and channels

    def _on_columns(self, columns: Tensor, axis: int) -> Tensor:
        """What the layer does along its spatial `axis`, done along H of `(1, C, H, 1)`."""
        raise NotImplementedError

    def _on_part(self, part: Tensor) -> Tensor:
        if not needs_deterministic_backward(part):
            return super()._on_part(part)
        super()._on_part(torch.empty_like(part, device="meta"))  # torch's own checks of the shape
        dims = self.spatial_dims or part.ndim - 2
        with without_autocast(part.device):
            for axis in range(dims):
                identity = torch.eye(part.shape[-dims], dtype=part.dtype, device=part.device)
                # The finished axis goes last, so that in the end all are in their order again.
                part = part.movedim(-dims, -1) @ self._on_columns(identity[None, :, :, None], axis)[0, :, :, 0]
        return part


class _AdaptiveAverage(_Separable):
    def _on_columns(self, columns: Tensor, axis: int) -> Tensor:
        return functional.adaptive_avg_pool2d(columns, (_for_axis(self.output_size, axis) or columns.shape[2], 1))


def _for_axis(value: Any, axis: int) -> Any:
    values = checks.items(value)
    return values[axis % len(values)]


class _LargestMagnitude(_PlainArguments):
    spatial_dims: ClassVar[int]

    def forward(self, input: Tensor) -> Any:
        value, dims = complex_input(self, input), self.spatial_dims
        indices = self._indices(value.detach().abs())
        pooled = value.flatten(-dims).gather(-1, indices.flatten(-dims)).reshape(indices.shape)
        return (pooled, indices) if self.return_indices else pooled

    def _indices(self, magnitude: Tensor) -> Tensor:
        pool = getattr(functional, f"max_pool{self.spatial_dims}d")
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return pool(magnitude, *window, ceil_mode=self.ceil_mode, return_indices=True)[1]


class _AdaptiveLargestMagnitude(_LargestMagnitude):
    def _indices(self, magnitude: Tensor) -> Tensor:
        pool = getattr(functional, f"adaptive_max_pool{self.spatial_dims}d")
        return pool(magnitude, self.output_size, return_indices=True)[1]


class ComplexMaxPool1d(_LargestMagnitude, nn.MaxPool1d):
    """`nn.MaxPool1d` for complex input `(B, C, L)`.

    It keeps the value of largest magnitude, with its phase.

    Args:
        kernel_size: The window's size in pixels.
        stride: The step between windows; by default `kernel_size`.
        padding: Pixels added on each side.
        dilation: The spacing of the window's pixels.
        return_indices: Also return the positions of the chosen values.
        ceil_mode: Round the output's size up rather than down.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexMaxPool1d
        >>> signal = torch.tensor([1, 3j, 2, 1j]).view(1, 1, 4)
        >>> ComplexMaxPool1d(2)(signal).flatten()
        tensor([0.+3.j, 2.+0.j])
    """

    spatial_dims = 1


class ComplexMaxPool2d(_LargestMagnitude, nn.MaxPool2d):
    """`nn.MaxPool2d` for complex input `(B, C, H, W)`.

    It keeps the value of largest magnitude, with its phase.

    Args:
        kernel_size: The window's size in pixels.
        stride: The step between windows; by default `kernel_size`.
        padding: Pixels added on each side.
        dilation: The spacing of the window's pixels.
        return_indices: Also return the positions of the chosen values.
        ceil_mode: Round the output's size up rather than down.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexMaxPool2d
        >>> signal = torch.tensor([1, 3j, 2, 1j]).view(1, 1, 1, 4)
        >>> ComplexMaxPool2d((1, 2))(signal).flatten()
        tensor([0.+3.j, 2.+0.j])
    """

    spatial_dims = 2


class ComplexMaxPool3d(_LargestMagnitude, nn.MaxPool3d):
    """`nn.MaxPool3d` for complex input `(B, C, D, H, W)`.

    It keeps the value of largest magnitude, with its phase.

    Args:
        kernel_size: The window's size in pixels.
        stride: The step between windows; by default `kernel_size`.
        padding: Pixels added on each side.
        dilation: The spacing of the window's pixels.
        return_indices: Also return the positions of the chosen values.
        ceil_mode: Round the output's size up rather than down.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexMaxPool3d
        >>> signal = torch.tensor([1, 3j, 2, 1j]).view(1, 1, 1, 1, 4)
        >>> ComplexMaxPool3d((1, 1, 2))(signal).flatten()
        tensor([0.+3.j, 2.+0.j])
    """

    spatial_dims = 3


class ComplexAdaptiveMaxPool1d(_AdaptiveLargestMagnitude, nn.AdaptiveMaxPool1d):
    """`nn.AdaptiveMaxPool1d` for complex input `(B, C, L)`.

    It keeps the value of largest magnitude, with its phase.

    Args:
        output_size: The output's length.
        return_indices: Also return the positions of the chosen values.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAdaptiveMaxPool1d
        >>> signal = torch.tensor([1, 3j, 2, 1j]).view(1, 1, 4)
        >>> ComplexAdaptiveMaxPool1d(1)(signal).item()
        3j
    """

    spatial_dims = 1


class ComplexAdaptiveMaxPool2d(_AdaptiveLargestMagnitude, nn.AdaptiveMaxPool2d):
    """`nn.AdaptiveMaxPool2d` for complex input `(B, C, H, W)`.

    It keeps the value of largest magnitude, with its phase.

    Args:
        output_size: One side, or `(H, W)`, in which None keeps the input's.
        return_indices: Also return the positions of the chosen values.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAdaptiveMaxPool2d
        >>> signal = torch.tensor([1, 3j, 2, 1j]).view(1, 1, 1, 4)
        >>> ComplexAdaptiveMaxPool2d(1)(signal).item()
        3j
    """

    spatial_dims = 2


class ComplexAdaptiveMaxPool3d(_AdaptiveLargestMagnitude, nn.AdaptiveMaxPool3d):
    """`nn.AdaptiveMaxPool3d` for complex input `(B, C, D, H, W)`.

    It keeps the value of largest magnitude, with its phase.

    Args:
        output_size: One side, or `(D, H, W)`, in which None keeps the input's.
        return_indices: Also return the positions of the chosen values.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAdaptiveMaxPool3d
        >>> signal = torch.tensor([1, 3j, 2, 1j]).view(1, 1, 1, 1, 4)
        >>> ComplexAdaptiveMaxPool3d(1)(signal).item()
        3j
    """

    spatial_dims = 3


class ComplexAvgPool1d(_Average, nn.AvgPool1d):
    """`nn.AvgPool1d` for complex input `(B, C, L)`.

    Args:
        kernel_size: The window's size in pixels.
        stride: The step between windows; by default `kernel_size`.
        padding: Pixels added on each side.
        ceil_mode: Round the output's size up rather than down.
        count_include_pad: Whether the padding's zeros count in the mean.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAvgPool1d
        >>> signal = torch.tensor([1, -3j, 2, 1j]).view(1, 1, 4)
        >>> ComplexAvgPool1d(2)(signal).flatten()
        tensor([0.5000-1.5000j, 1.0000+0.5000j])
    """


class ComplexAvgPool2d(_Average, nn.AvgPool2d):
    """`nn.AvgPool2d` for complex input `(B, C, H, W)`.

    Args:
        kernel_size: The window's size in pixels.
        stride: The step between windows; by default `kernel_size`.
        padding: Pixels added on each side.
        ceil_mode: Round the output's size up rather than down.
        count_include_pad: Whether the padding's zeros count in the mean.
        divisor_override: Divide the sum by this instead of the window's size.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAvgPool2d
        >>> signal = torch.tensor([1, -3j, 2, 1j]).view(1, 1, 1, 4)
        >>> ComplexAvgPool2d((1, 2))(signal).flatten()
        tensor([0.5000-1.5000j, 1.0000+0.5000j])
    """


class ComplexAvgPool3d(_Separable, nn.AvgPool3d):
    """`nn.AvgPool3d` for complex input `(B, C, D, H, W)`.

    Args:
        kernel_size: The window's size in pixels.
        stride: The step between windows; by default `kernel_size`.
        padding: Pixels added on each side.
        ceil_mode: Round the output's size up rather than down.
        count_include_pad: Whether the padding's zeros count in the mean.
        divisor_override: Divide the sum by this instead of the window's size.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAvgPool3d
        >>> signal = torch.tensor([1, -3j, 2, 1j]).view(1, 1, 1, 1, 4)
        >>> ComplexAvgPool3d((1, 1, 2))(signal).flatten()
        tensor([0.5000-1.5000j, 1.0000+0.5000j])
    """

    spatial_dims = 3

    def _on_columns(self, columns: Tensor, axis: int) -> Tensor:
        kernel, stride, padding = (_for_axis(each, axis) for each in (self.kernel_size, self.stride, self.padding))
        divisor = self.divisor_override and (1 if axis else self.divisor_override)
        options = self.ceil_mode, self.count_include_pad, divisor
        return functional.avg_pool2d(columns, (kernel, 1), (stride, 1), (padding, 0), *options)


class ComplexAdaptiveAvgPool1d(_AdaptiveAverage, nn.AdaptiveAvgPool1d):
    """`nn.AdaptiveAvgPool1d` for complex input `(B, C, L)`.

    Args:
        output_size: The output's length.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAdaptiveAvgPool1d
        >>> signal = torch.tensor([1, -3j, 2, 1j]).view(1, 1, 4)
        >>> ComplexAdaptiveAvgPool1d(1)(signal).item()
        (0.75-0.5j)
    """

    spatial_dims = 1


class ComplexAdaptiveAvgPool2d(_AdaptiveAverage, nn.AdaptiveAvgPool2d):
    """`nn.AdaptiveAvgPool2d` for complex input `(B, C, H, W)`.

    Args:
        output_size: One side, or `(H, W)`, in which None keeps the input's.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAdaptiveAvgPool2d
        >>> signal = torch.tensor([1, -3j, 2, 1j]).view(1, 1, 1, 4)
        >>> ComplexAdaptiveAvgPool2d(1)(signal).item()
        (0.75-0.5j)
    """

    spatial_dims = 2


class ComplexAdaptiveAvgPool3d(_AdaptiveAverage, nn.AdaptiveAvgPool3d):
    """`nn.AdaptiveAvgPool3d` for complex input `(B, C, D, H, W)`.

    Args:
        output_size: One side, or `(D, H, W)`, in which None keeps the input's.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexAdaptiveAvgPool3d
        >>> signal = torch.tensor([1, -3j, 2, 1j]).view(1, 1, 1, 1, 4)
        >>> ComplexAdaptiveAvgPool3d(1)(signal).item()
        (0.75-0.5j)
    """

    spatial_dims = 3


class ComplexUpsample(_Separable, nn.Upsample):
    """`nn.Upsample` for complex input `(B, C, ...)`. The real and imaginary parts are interpolated alike.

    Args:
        size: The output's spatial size.
        scale_factor: Multiplies the input's size; give this or `size`.
        mode: `"nearest"`, `"linear"`, `"bilinear"`, `"bicubic"` or `"trilinear"`.
        align_corners: Whether the corner pixels' centres stay in place, in the modes that interpolate.
        recompute_scale_factor: Interpolate by the ratio of the rounded sizes rather than by `scale_factor`.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexUpsample
        >>> ComplexUpsample(3, mode="linear", align_corners=True)(torch.tensor([[[2, 2j]]]))
        tensor([[[2.+0.j, 1.+1.j, 0.+2.j]]])
    """

    def _on_columns(self, columns: Tensor, axis: int) -> Tensor:
        size, scale = ((_for_axis(each, axis), 1) if each else None for each in (self.size, self.scale_factor))
        mode = "bilinear" if self.mode.endswith("linear") else self.mode
        return functional.interpolate(columns, size, scale, mode, self.align_corners, self.recompute_scale_factor)
