"""Complex normalisation: subtract the complex mean, scale to a mean |z|² of one, then a complex weight and bias."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.nn.complex._parts import ComplexParameters, axis_names, complex_input, joined, require_shape, widened


class _Norm(ComplexParameters):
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
        return centred * (_power(centred).mean(axes, keepdim=True) + self.eps).rsqrt()

    def _affine(self, value: Tensor, trailing_axes: int) -> Tensor:
        spread = (..., *[None] * trailing_axes)
        weight, bias = self.complex_weight(), self.complex_bias()
        value = value if weight is None else value * weight[spread]
        return value if bias is None else value + bias[spread]


class _BatchNorm(_Norm):
    spatial_dims: ClassVar[int]
    running_mean: Tensor
    running_var: Tensor
    running_pseudo_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
        whiten: bool = False,
    ) -> None:
        super().__init__()
        self.num_features = checks.integer("num_features", num_features, 1)
        self.momentum = None if momentum is None else checks.number("momentum", momentum, 0, 1)
        self.affine, self.track_running_stats, self.whiten = bool(affine), bool(track_running_stats), bool(whiten)
        self._create((num_features,), eps, affine, bias, device, dtype)
        pairs = torch.zeros(num_features, 2, device=device, dtype=dtype and dtype.to_real())
        tracked = self.track_running_stats
        self.register_buffer("running_mean", pairs if tracked else None)
        self.register_buffer("running_var", pairs.new_ones(num_features) if tracked else None)
        self.register_buffer("running_pseudo_var", pairs.clone() if tracked and whiten else None)
        self.register_buffer("num_batches_tracked", pairs.new_zeros((), dtype=torch.int64) if tracked else None)

    def forward(self, input: Tensor) -> Tensor:
        value, dims = complex_input(self, input), self.spatial_dims
        fits = (value.ndim == dims + 2 or (dims, value.ndim) == (1, 2)) and value.shape[1] == self.num_features
        require_shape(self, value, fits, f"(B, {self.num_features}, {axis_names(dims)})")
        spread = (..., *[None] * (value.ndim - 2))
        mean, variance, pseudo = self._measured(value) if self.training or self.running_mean is None else self._kept()
        centred = value - mean[spread]
        if pseudo is None:
            return self._affine(centred * (variance + self.eps).rsqrt()[spread], value.ndim - 2)
        # The parts' covariance acts as z -> (variance z + pseudo z*) / 2. This is its inverse root in closed form.
        determinant = (variance.square() - _power(pseudo)).clamp(min=0) + self.eps * (2 * variance + self.eps)
        root = determinant.sqrt()
        direct = variance + self.eps + root
        scale = (2 * direct * determinant).rsqrt()
        whitened = centred * (direct * scale)[spread] - centred.conj() * (pseudo * scale)[spread]
        return self._affine(whitened, value.ndim - 2)

    def _kept(self) -> tuple[Tensor, Tensor, Tensor | None]:
        pseudo = joined(*self.running_pseudo_var.unbind(1)) if self.whiten else None
        return joined(*self.running_mean.unbind(1)), widened(self.running_var), pseudo

    def _measured(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        axes, count = (0, *range(2, value.ndim)), value.numel() // self.num_features
        if count < 2:
            raise InputError(
                f"{type(self).__name__} needs more than one value per channel to measure, got {tuple(value.shape)}; "
                "use drop_last=True, or ComplexGroupNorm"
            )
        mean = value.mean(axes, keepdim=True)
        centred, mean = value - mean, mean.flatten()
        variance, pseudo = _power(centred).mean(axes), centred.square().mean(axes) if self.whiten else None
        if self.running_mean is not None:
            self._track(mean, variance, pseudo, count / (count - 1))
        return mean, variance, pseudo

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor, pseudo: Tensor | None, unbias: float) -> None:
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked.to(variance.dtype) if self.momentum is None else self.momentum
        updates = [(self.running_mean, torch.view_as_real(mean)), (self.running_var, variance * unbias)]
        if pseudo is not None:
            updates.append((self.running_pseudo_var, torch.view_as_real(pseudo) * unbias))
        for kept, new in updates:
            kept.copy_(kept + share * (new - kept))

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, whiten={self.whiten}"


class ComplexBatchNorm1d(_BatchNorm):
    """`nn.BatchNorm1d` for complex input; see `ComplexBatchNorm2d`."""

    spatial_dims = 1


class ComplexBatchNorm2d(_BatchNorm):
    """`nn.BatchNorm2d` for complex input. Each rank measures its own batch, also under `sync_batchnorm`.

    With `whiten=True` the real and imaginary parts also become uncorrelated and equally strong
    (Trabelsi et al., Deep Complex Networks).
    """

    spatial_dims = 2


class ComplexBatchNorm3d(_BatchNorm):
    """`nn.BatchNorm3d` for complex input; see `ComplexBatchNorm2d`."""

    spatial_dims = 3


class ComplexGroupNorm(_Norm):
    """`nn.GroupNorm` for complex input `(B, C, ...)`."""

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


class _InstanceNorm(_Norm):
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
        value, dims = complex_input(self, input), self.spatial_dims
        fits = value.ndim - dims in (1, 2) and value.shape[-dims - 1] == self.num_features
        require_shape(self, value, fits, f"(B, {self.num_features}, {axis_names(dims)})")
        if value.shape[-dims:].numel() < 2:
            raise InputError(f"{type(self).__name__} needs more than one pixel to measure, got {tuple(value.shape)}")
        return self._affine(self._standardized(value, tuple(range(-dims, 0))), dims)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, affine={self.affine}"


class ComplexInstanceNorm1d(_InstanceNorm):
    """`nn.InstanceNorm1d` for complex input, without running statistics."""

    spatial_dims = 1


class ComplexInstanceNorm2d(_InstanceNorm):
    """`nn.InstanceNorm2d` for complex input, without running statistics."""

    spatial_dims = 2


class ComplexInstanceNorm3d(_InstanceNorm):
    """`nn.InstanceNorm3d` for complex input, without running statistics."""

    spatial_dims = 3


class ComplexLayerNorm(_Norm):
    """`nn.LayerNorm` for complex input."""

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
        sides = checks.numbers("normalized_shape", normalized_shape)
        self.normalized_shape = tuple(checks.integer("normalized_shape", side, 1) for side in sides)
        self.elementwise_affine = bool(elementwise_affine)
        self._create(self.normalized_shape, eps, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        value, shape = complex_input(self, input), self.normalized_shape
        require_shape(self, value, value.shape[-len(shape) :] == shape, f"(..., {', '.join(map(str, shape))})")
        return self._affine(self._standardized(value, tuple(range(-len(shape), 0))), 0)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


def _power(value: Tensor) -> Tensor:
    return value.real.square() + value.imag.square()
