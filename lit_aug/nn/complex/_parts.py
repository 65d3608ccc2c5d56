"""Between complex tensors and the real ones that parameters and kernels use."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_aug.core.errors import InputError, InputTypeError


def complex_input(layer: nn.Module, value: Any) -> Tensor:
    """`value`, if it is a complex tensor, in a form that can be viewed as real."""
    name = type(layer).__name__
    if not isinstance(value, Tensor):
        raise InputTypeError(f"{name} needs a complex tensor, got {type(value).__name__}")
    if not value.is_complex():
        raise InputTypeError(
            f"{name} needs a complex tensor, got {value.dtype}; convert a real signal with x.to(torch.complex64), "
            "or join separate real and imaginary parts with torch.complex(real, imag)"
        )
    return value.resolve_conj()


def require_shape(layer: nn.Module, value: Tensor, fits: bool, expected: str) -> None:
    if not fits:
        raise InputError(f"{type(layer).__name__} needs input of shape {expected}, got {tuple(value.shape)}")


def signal_input(layer: nn.Module, input: Any, channels: int, spatial_dims: int, *, needs_batch: bool) -> Tensor:
    """`complex_input` of shape `(B, channels, ...)`. Some of torch's layers also take one sample alone."""
    value = complex_input(layer, input)
    fits = value.ndim - spatial_dims in ((2,) if needs_batch else (1, 2)) and value.shape[-spatial_dims - 1] == channels
    require_shape(layer, value, fits, f"(B, {channels}, {('L', 'H, W', 'D, H, W')[spatial_dims - 1]})")
    return value


def power(value: Tensor) -> Tensor:
    """|z|²."""
    return value.real.square() + value.imag.square()


def widened(part: Tensor) -> Tensor:
    """In at least single precision: there is no complex bfloat16, and few kernels for complex float16."""
    if part.is_complex():
        raise InputTypeError(
            "a complex layer keeps its parameters real, but they were cast to a complex dtype; "
            "leave them as they are for complex64, and use module.double() for complex128"
        )
    return part.to(torch.promote_types(part.dtype, torch.float32))


def joined(real: Tensor, imag: Tensor) -> Tensor:
    return torch.complex(widened(real), widened(imag))


def kernel_dtype(value: Tensor, parameter: Tensor) -> torch.dtype:
    """The parameter's precision, except that double-precision input is never rounded."""
    if parameter.is_complex():
        widened(parameter)
    return torch.float64 if value.dtype == torch.complex128 else parameter.dtype


def to_pairs(value: Tensor, axis: int) -> Tensor:
    """A real tensor twice as long on `axis` (negative), where real and imaginary parts alternate.

    It is a view when that axis is the innermost in memory, as channels are in the channels-last format.
    """
    return torch.view_as_real(value.movedim(axis, -1)).flatten(-2).movedim(-1, axis)


def from_pairs(pairs: Tensor, axis: int) -> Tensor:
    """The inverse of `to_pairs`, with `axis` innermost in memory."""
    parts = widened(pairs).movedim(axis, -1).unflatten(-1, (-1, 2)).contiguous()
    return torch.view_as_complex(parts).movedim(-1, axis)


class ComplexParameters(nn.Module):
    """A layer whose complex weight and bias are each stored as two real parameters."""

    weight_real: nn.Parameter
    weight_imag: nn.Parameter
    bias_real: nn.Parameter
    bias_imag: nn.Parameter

    def _add(self, name: str, shape: tuple[int, ...] | None, device: Any, dtype: torch.dtype | None) -> None:
        for part in ("real", "imag"):
            empty = None if shape is None else torch.empty(shape, device=device, dtype=dtype and dtype.to_real())
            self.register_parameter(f"{name}_{part}", None if empty is None else nn.Parameter(empty))

    def complex_weight(self) -> Tensor | None:
        """A differentiable copy of the weight, shaped as in torch's layer."""
        return None if self.weight_real is None else joined(self.weight_real, self.weight_imag)

    def complex_bias(self) -> Tensor | None:
        """A differentiable copy of the bias."""
        return None if self.bias_real is None else joined(self.bias_real, self.bias_imag)

    @torch.no_grad()
    def assign(self, weight: Tensor | None = None, bias: Tensor | None = None) -> None:
        """Overwrite the weight, the bias or both with complex or real values.

        Args:
            weight: Shaped as in torch's layer. None keeps the present one.
            bias: Likewise.
        """
        given = {name: value for name, value in {"weight": weight, "bias": bias}.items() if value is not None}
        for name, value in given.items():
            own = getattr(self, f"{name}_real")
            if own is None or own.shape != value.shape:
                has = f"no {name}" if own is None else f"a {name} of shape {tuple(own.shape)}"
                raise InputError(f"this {type(self).__name__} has {has}, got one of shape {tuple(value.shape)}")
        for name, value in given.items():
            getattr(self, f"{name}_real").copy_(value.real)
            getattr(self, f"{name}_imag").copy_(value.imag if value.is_complex() else 0)
