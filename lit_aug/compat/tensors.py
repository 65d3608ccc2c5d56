"""Tensor ops that fail, or are private, on some device or in some version of torch."""

import torch
from torch import Tensor

# Before this, MPS refuses border padding (pytorch#125098).
_MPS_LACKS_BORDER = torch.__version__ < "2.13"


def is_under_func() -> bool:
    """Whether a transform of `torch.func` is running."""
    return torch._C._are_functorch_transforms_active()


def needs_derivative(values: Tensor) -> bool:
    """Backward, forward, or under `torch.func`, where a tensor does not show it."""
    if (values.requires_grad and torch.is_grad_enabled()) or is_under_func():
        return True
    return values.is_floating_point() and torch.autograd.forward_ad.unpack_dual(values).tangent is not None


def extremes(values: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """`aminmax`, which has no derivative in torch 2.9."""
    return (values.amin(dim), values.amax(dim)) if needs_derivative(values) else values.aminmax(dim=dim)


def needs_deterministic_backward(*inputs: Tensor) -> bool:
    """Whether an op on `inputs` must be one whose backward is deterministic on a GPU, since torch would raise."""
    if inputs[0].is_cpu or not (torch.is_grad_enabled() and any(each.requires_grad for each in inputs)):
        return False
    return torch.are_deterministic_algorithms_enabled()


def can_grid_sample(image: Tensor, grid: Tensor) -> bool:
    """Whether `grid_sample` and its backward will run on these."""
    return not ((_MPS_LACKS_BORDER and image.device.type == "mps") or needs_deterministic_backward(image, grid))


def for_average_pooling(image: Tensor) -> Tensor:
    """Contiguous off the CPU: with channels last, the backward is wrong on CUDA and MPS (pytorch#188344, #175190)."""
    return image if image.is_cpu else image.contiguous()
