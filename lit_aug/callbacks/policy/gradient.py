"""Turns the scores of a batch into gradients for the policies that augmented it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lit_aug.core.nested import tensors_in, with_tensors
from lit_aug.transforms import LearnablePolicy


class TracedBatch:
    """A batch that is augmented again, with a note of each sample's ops and a way back to the magnitudes.

    Attributes:
        batch: Cut off from the pipeline. With `with_gradient`, its images collect a gradient.
    """

    def __init__(self, augment: Callable[[], Any], policies: Sequence[LearnablePolicy], with_gradient: bool) -> None:
        self.policies, self._uploads = policies, _Uploads()
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(with_gradient))
            self._traces = [stack.enter_context(policy.traced(with_gradient)) for policy in policies]
            if with_gradient:
                stack.enter_context(self._uploads)
            self._attached = augment()

        def cut(tensor: Tensor) -> Tensor:
            # Whatever ops were drawn, so that all ranks take the same passes through a SyncBatchNorm.
            return tensor.detach().requires_grad_(with_gradient and tensor.is_floating_point() and tensor.ndim > 2)

        self.batch = with_tensors(self._attached, cut)

    @property
    def misses_gradient(self) -> bool:
        """Whether samples drew ops with a magnitude, and yet the batch does not depend on any."""
        drawn = (
            policy.has_magnitude[slot[slot >= 0]].any()
            for policy, trace in zip(self.policies, self._traces, strict=True)
            for slot in trace.slots
        )
        return not self._ends() and any(drawn)

    @property
    def rows(self) -> int | None:
        return next((len(slot) for trace in self._traces for slot in trace.slots), None)

    def pack(self, scores: Tensor) -> Tensor:
        """All that the host needs from the device, as one small vector. Call it once `batch` has its gradient."""
        ends = [(attached, cut.grad) for attached, cut in self._ends() if cut.grad is not None]
        if ends:
            torch.autograd.backward([end for end, _ in ends], [gradient for _, gradient in ends])
        arrivals = [(torch.zeros_like(each) if each.grad is None else each.grad) for each in self._uploads.arrived]
        return torch.cat([each.flatten().float() for each in (scores, *arrivals)])

    def ascend(self, packed: Tensor) -> None:
        """Give the policies the gradient that an optimiser descends to raise the scores. `packed` is on the host."""
        sent = self._uploads.sent
        scores, *slopes = packed.split([len(packed) - sum(map(torch.numel, sent)), *map(torch.numel, sent)])
        scores = scores - scores[0]  # equal scores become zeros, which their rounded mean would not make them
        advantage = (scores - scores.mean()) / scores.std(correction=0).clamp(min=1e-12)
        with torch.enable_grad():
            objective = sum((each.flatten() * slope).sum() for each, slope in zip(sent, slopes, strict=True))
            for policy, trace in zip(self.policies, self._traces, strict=True):
                log_probabilities = policy.probabilities.clamp(min=1e-30).log()
                for slot in trace.slots:
                    objective = objective + (advantage * log_probabilities[slot] * (slot >= 0)).mean()
            torch.autograd.backward(objective)  # type: ignore[arg-type]
        for parameter in (each for policy in self.policies for each in policy.parameters()):
            if parameter.grad is not None:
                parameter.grad.neg_()

    def _ends(self) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(tensors_in(self._attached), tensors_in(self.batch), strict=True)
        return [(attached, cut) for attached, cut in pairs if attached.requires_grad]


class _Uploads(TorchFunctionMode):
    """Cuts the graph wherever it leaves the host. Left alone, backward would wait for the device at each place."""

    def __init__(self) -> None:
        super().__init__()
        self.sent: list[Tensor] = []
        self.arrived: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if function is Tensor.to and result.requires_grad and _is_upload(args[0], result):
            self.sent.append(args[0])
            self.arrived.append(result := result.detach().requires_grad_())
        return result


def _is_upload(source: Tensor, result: Tensor) -> bool:
    return source.is_cpu and not result.is_cpu
