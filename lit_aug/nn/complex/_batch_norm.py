"""Complex batch normalisation, on one rank or synchronised across them."""

from typing import Any, ClassVar

import torch
from torch import Tensor, distributed, nn

from lit_aug.compat.modules import BatchNormBase
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.nn.complex._norms import Norm
from lit_aug.nn.complex._parts import joined, power, signal_input, widened

Moments = tuple[Tensor, Tensor, Tensor | None]  # the mean, and the means of |z|² and of z² about it


class _Statistics(BatchNormBase):
    """Holds the running statistics, and is never called.

    `sync_batchnorm`, weight averaging and code that freezes batch norms all look for torch's class. What they do to
    this child, or put in its place, tells the complex layer what to do.
    """


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, part.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradient, ctx.group), None


class _BatchNorm(Norm):
    spatial_dims: ClassVar[int]
    running_pseudo_var: Tensor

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
        self.affine, self.track_running_stats, self.whiten = bool(affine), bool(track_running_stats), bool(whiten)
        tracked, place = self.track_running_stats, {"device": device, "dtype": dtype and dtype.to_real()}
        self.statistics: Any = _Statistics(self.num_features, affine=False, track_running_stats=tracked, **place)
        self.momentum = momentum
        pairs = torch.zeros(self.num_features, 2, **place)
        self.statistics.running_mean = pairs if tracked else None
        self.register_buffer("running_pseudo_var", pairs.clone() if tracked and whiten else None)
        self._create((self.num_features,), eps, affine, bias, device, dtype)

    @property
    def momentum(self) -> float | None:
        return self.statistics.momentum

    @momentum.setter
    def momentum(self, momentum: float | None) -> None:
        self.statistics.momentum = None if momentum is None else checks.number("momentum", momentum, 0, 1)

    @property
    def running_mean(self) -> Tensor:
        """Real and imaginary parts, `(C, 2)`."""
        return self.statistics.running_mean

    @property
    def running_var(self) -> Tensor:
        return self.statistics.running_var

    @property
    def num_batches_tracked(self) -> Tensor:
        return self.statistics.num_batches_tracked

    def reset_parameters(self) -> None:
        """A weight of one, a bias of zero, and no memory of any batch."""
        super().reset_parameters()
        self.statistics.reset_running_stats()
        if self.running_pseudo_var is not None:
            self.running_pseudo_var.zero_()

    def forward(self, input: Tensor) -> Tensor:
        if self.spatial_dims == 1 and isinstance(input, Tensor) and input.ndim == 2:
            return self.forward(input[..., None])[..., 0]
        value = signal_input(self, input, self.num_features, self.spatial_dims, needs_batch=True)
        spread = (..., *[None] * self.spatial_dims)
        mean, variance, pseudo = (
            self._batch_moments(value) if self._uses_batch() or self.running_mean is None else self._running_moments()
        )
        centred = value - mean[spread]
        if pseudo is None:
            return self._affine(centred * (variance + self.eps).rsqrt()[spread], self.spatial_dims)
        # The parts' covariance acts as z -> (variance z + pseudo z*) / 2. This is its inverse root in closed form.
        determinant = (variance.square() - power(pseudo)).clamp(min=0) + self.eps * (2 * variance + self.eps)
        root = determinant.sqrt()
        direct = variance + self.eps + root
        scale = (2 * direct * determinant).rsqrt()
        whitened = centred * (direct * scale)[spread] - centred.conj() * (pseudo * scale)[spread]
        return self._affine(whitened, self.spatial_dims)

    def _uses_batch(self) -> bool:
        return self.training and self.statistics.training

    def _is_synchronised(self) -> bool:
        if not (self._uses_batch() and isinstance(self.statistics, nn.SyncBatchNorm) and distributed.is_available()):
            return False
        return distributed.is_initialized() and distributed.get_world_size(self.statistics.process_group) > 1

    def _running_moments(self) -> Moments:
        pseudo = joined(*self.running_pseudo_var.unbind(1)) if self.whiten else None
        return joined(*self.running_mean.unbind(1)), widened(self.running_var), pseudo

    def _batch_moments(self, value: Tensor) -> Moments:
        axes, is_synchronised = (0, *range(2, value.ndim)), self._is_synchronised()
        own = value.numel() // self.num_features
        if own < 2 and not is_synchronised:
            raise InputError(
                f"{type(self).__name__} needs more than one value per channel to measure, got {tuple(value.shape)}; "
                "use drop_last=True, or ComplexGroupNorm"
            )

        def over_ranks(*columns: Tensor) -> tuple[Tensor, ...]:
            if not is_synchronised:
                return columns
            return _SumOverRanks.apply(torch.stack(columns), self.statistics.process_group).unbind()

        # Two passes, since a variance from sums of squares loses its digits far from zero.
        total = value.sum(axes)
        real, imag, count = over_ranks(total.real, total.imag, torch.full_like(total.real, own))
        mean = torch.complex(real / count, imag / count)
        centred = value - mean[(..., *[None] * self.spatial_dims)]
        squares = torch.view_as_real(centred.square().sum(axes)).unbind(1) if self.whiten else ()
        variance, *parts = (each / count for each in over_ranks(power(centred).sum(axes), *squares))
        moments = mean, variance, torch.complex(*parts) if parts else None
        if self.running_mean is not None:
            self._track(moments, count)
        return moments

    @torch.no_grad()
    def _track(self, moments: Moments, count: Tensor) -> None:
        (mean, variance, pseudo), unbias = moments, count / (count - 1).clamp(min=1)
        self.num_batches_tracked.add_(1)
        share = 1 / self.num_batches_tracked.to(variance.dtype) if self.momentum is None else self.momentum
        updates = [(self.running_mean, torch.view_as_real(mean)), (self.running_var, variance * unbias)]
        if pseudo is not None:
            updates.append((self.running_pseudo_var, torch.view_as_real(pseudo * unbias)))
        for running, new in updates:
            running.copy_(running + share * (new - running))

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, whiten={self.whiten}"


class ComplexBatchNorm1d(_BatchNorm):
    """`nn.BatchNorm1d` for complex input `(B, C, L)` or `(B, C)`.

    Each channel gets a mean of zero and a mean |z|² of one. Under `sync_batchnorm` the ranks share their statistics.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        momentum: The weight of a batch in the running statistics, or None for their plain average.
        affine: Whether to learn a complex weight and bias for each channel.
        track_running_stats: Whether evaluation uses running statistics rather than the batch's.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.
        bias: With `affine`, False leaves the bias out.
        whiten: Also decorrelate the two parts and give them equal variance (Trabelsi et al., Deep Complex Networks).

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexBatchNorm1d
        >>> output = ComplexBatchNorm1d(2)(5 * torch.randn(8, 2, 4, dtype=torch.complex64) + 3j)
        >>> round(output.abs().square().mean().item(), 3)
        1.0
    """

    spatial_dims = 1


class ComplexBatchNorm2d(_BatchNorm):
    """`nn.BatchNorm2d` for complex input `(B, C, H, W)`.

    Each channel gets a mean of zero and a mean |z|² of one. Under `sync_batchnorm` the ranks share their statistics.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        momentum: The weight of a batch in the running statistics, or None for their plain average.
        affine: Whether to learn a complex weight and bias for each channel.
        track_running_stats: Whether evaluation uses running statistics rather than the batch's.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.
        bias: With `affine`, False leaves the bias out.
        whiten: Also decorrelate the two parts and give them equal variance (Trabelsi et al., Deep Complex Networks).

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexBatchNorm2d
        >>> output = ComplexBatchNorm2d(2)(5 * torch.randn(8, 2, 4, 4, dtype=torch.complex64) + 3j)
        >>> round(output.abs().square().mean().item(), 3)
        1.0
    """

    spatial_dims = 2


class ComplexBatchNorm3d(_BatchNorm):
    """`nn.BatchNorm3d` for complex input `(B, C, D, H, W)`.

    Each channel gets a mean of zero and a mean |z|² of one. Under `sync_batchnorm` the ranks share their statistics.

    Args:
        num_features: The number of channels.
        eps: Added to the variance.
        momentum: The weight of a batch in the running statistics, or None for their plain average.
        affine: Whether to learn a complex weight and bias for each channel.
        track_running_stats: Whether evaluation uses running statistics rather than the batch's.
        device: Of the parameters.
        dtype: Their precision. They are stored as real and imaginary parts.
        bias: With `affine`, False leaves the bias out.
        whiten: Also decorrelate the two parts and give them equal variance (Trabelsi et al., Deep Complex Networks).

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexBatchNorm3d
        >>> output = ComplexBatchNorm3d(2)(5 * torch.randn(8, 2, 4, 4, 4, dtype=torch.complex64) + 3j)
        >>> round(output.abs().square().mean().item(), 3)
        1.0
    """

    spatial_dims = 3
