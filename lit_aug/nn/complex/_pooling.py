"""Complex pooling and upsampling, with the arguments of torch's layers."""

from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional

from lit_aug.nn.complex._parts import complex_input, joined


class _OnBothParts(nn.Module):
    """For a linear layer with real coefficients, which is then the same map on complex numbers."""

    def forward(self, input: Tensor) -> Tensor:
        value = complex_input(self, input)
        return joined(super().forward(value.real), super().forward(value.imag))


class _LargestMagnitude(nn.Module):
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
    """`nn.MaxPool1d` that keeps the number of largest magnitude, with its phase."""

    spatial_dims = 1


class ComplexMaxPool2d(_LargestMagnitude, nn.MaxPool2d):
    """`nn.MaxPool2d` that keeps the number of largest magnitude, with its phase."""

    spatial_dims = 2


class ComplexMaxPool3d(_LargestMagnitude, nn.MaxPool3d):
    """`nn.MaxPool3d` that keeps the number of largest magnitude, with its phase."""

    spatial_dims = 3


class ComplexAdaptiveMaxPool1d(_AdaptiveLargestMagnitude, nn.AdaptiveMaxPool1d):
    """`nn.AdaptiveMaxPool1d` that keeps the number of largest magnitude, with its phase."""

    spatial_dims = 1


class ComplexAdaptiveMaxPool2d(_AdaptiveLargestMagnitude, nn.AdaptiveMaxPool2d):
    """`nn.AdaptiveMaxPool2d` that keeps the number of largest magnitude, with its phase."""

    spatial_dims = 2


class ComplexAdaptiveMaxPool3d(_AdaptiveLargestMagnitude, nn.AdaptiveMaxPool3d):
    """`nn.AdaptiveMaxPool3d` that keeps the number of largest magnitude, with its phase."""

    spatial_dims = 3


class ComplexAvgPool1d(_OnBothParts, nn.AvgPool1d):
    """`nn.AvgPool1d` for complex input."""


class ComplexAvgPool2d(_OnBothParts, nn.AvgPool2d):
    """`nn.AvgPool2d` for complex input."""


class ComplexAvgPool3d(_OnBothParts, nn.AvgPool3d):
    """`nn.AvgPool3d` for complex input."""


class ComplexAdaptiveAvgPool1d(_OnBothParts, nn.AdaptiveAvgPool1d):
    """`nn.AdaptiveAvgPool1d` for complex input."""


class ComplexAdaptiveAvgPool2d(_OnBothParts, nn.AdaptiveAvgPool2d):
    """`nn.AdaptiveAvgPool2d` for complex input."""


class ComplexAdaptiveAvgPool3d(_OnBothParts, nn.AdaptiveAvgPool3d):
    """`nn.AdaptiveAvgPool3d` for complex input."""


class ComplexUpsample(_OnBothParts, nn.Upsample):
    """`nn.Upsample` for complex input."""
