"""Measures how well each sample's gradient agrees with that of a clean batch, and leaves the model as it is."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim import Optimizer

from lit_aug.callbacks.calls import Spy
from lit_aug.callbacks.scores import widened
from lit_aug.compat.tf32 import full_precision
from lit_aug.compat.tracing import BatchOrInstanceNorm
from lit_aug.core.errors import InputError
from lit_aug.core.images import without_autocast
from lit_aug.core.nested import with_tensors
from lit_aug.core.random import seeded_globally

Losses = Callable[[Any], Tensor]  # from a batch to one loss per sample
Weights = dict[Tensor, Tensor]  # for each of the model's own tensors, one of ours

# Batch statistics are part of the function that training descends, and cuDNN has no RNN backward in eval mode.
_KEEP_THEIR_MODE = (BatchOrInstanceNorm, nn.RNNBase)


def agreement(
    module: nn.Module, losses: Losses, clean: Any, batch: Any, optimizers: Sequence[Optimizer], delta: float, seed: int
) -> Tensor:
    """The slope of each sample's loss along the gradient of `clean`, by a central difference of width `2 * delta`.

    The direction is scaled as `optimizers` scale their steps, and then to unit length.
    Tensors in `batch` that require a gradient receive that of the mean score.
    """
    weights: Weights = {each: widened(each.detach()) for each in module.parameters()}
    learning = {each: copy.requires_grad_() for each, copy in weights.items() if each.requires_grad}
    if not learning:
        raise InputError("PolicyLearner needs a model with parameters that train, but all are frozen")
    device, holder = next(iter(learning)).device, _Holder(module)
    originals = dict(_named_tensors(holder))

    def evaluate(data: Any, changed: Weights, factor: float) -> Tensor:
        def run() -> Tensor:
            values = losses(with_tensors(data, widened))
            if values.requires_grad:  # here, because activation checkpointing needs the stand-in weights again
                (factor * values.mean()).backward()
            return values.detach()

        substitutes = weights | changed | {each: widened(each.detach()).clone() for each in module.buffers()}
        named = {name: substitutes[each] for name, each in originals.items()}
        with seeded_globally(seed, device):  # noise that eval mode leaves on is the same on both sides
            return functional_call(holder, named, run, tie_weights=False)

    # Like half precision, TF32 would round the step away, and convolutions on a GPU use it by default.
    with torch.enable_grad(), without_autocast(device), full_precision(), _isolated(module):
        evaluate(clean, {}, 1)
        gradients = {each: copy.grad.to_dense() for each, copy in learning.items() if copy.grad is not None}
        if not gradients:
            raise InputError("PolicyLearner needs a loss that depends on the parameters, but it has no gradient")
        weights = {each: copy.detach() for each, copy in weights.items()}
        direction = _preconditioned(gradients, optimizers)
        step = delta / nn.utils.get_total_norm(direction.values())

        def moved(sign: int) -> Weights:
            return {each: weights[each].addcmul(part, step, value=sign) for each, part in direction.items()}

        ahead, behind = (evaluate(batch, moved(sign), sign / (2 * delta)) for sign in (1, -1))
    return (ahead - behind) / (2 * delta)


def _preconditioned(gradients: Weights, optimizers: Sequence[Optimizer]) -> Weights:
    """Adam and RMSprop divide a step by the gradient's running size. Scores that do the same are less noisy."""
    squares = {
        parameter: state[key]
        for optimizer in optimizers
        for parameter, state in optimizer.state.items()
        for key in ("exp_avg_sq", "square_avg")
        if parameter in gradients and key in state and state[key].shape == parameter.shape
    }
    # The gradient's own share bounds the result where training has seen none.
    scaled = {
        each: gradients[each] / (widened(square).abs() + 0.01 * gradients[each].abs().square() + 1e-16).sqrt()
        for each, square in squares.items()
    }
    return scaled or gradients


def _named_tensors(root: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Each attribute once. `functional_call`'s own tying leaves its stand-ins in a layer that has two names."""
    for prefix, module in root.named_modules():
        yield from module.named_parameters(prefix, recurse=False, remove_duplicate=False)
        yield from module.named_buffers(prefix, recurse=False, remove_duplicate=False)


class _Holder(nn.Module):
    """Lets `functional_call` run any function of a module, and not only its `forward`."""

    def __init__(self, held: nn.Module) -> None:
        super().__init__()
        self.held = held

    def forward(self, function: Callable[[], Tensor]) -> Tensor:
        return function()


@contextlib.contextmanager
def _isolated(module: nn.Module) -> Iterator[None]:
    """Without dropout, unseen by other callbacks, and without making `torch.compile` start again."""
    training = [each for each in module.modules() if each.training and not isinstance(each, _KEEP_THEIR_MODE)]
    forwards = (vars(each).get("forward") for each in module.modules())
    spies = {spy: spy.recorders for spy in forwards if isinstance(spy, Spy)}
    try:
        for each in training:
            each.training = False  # `eval()` may do more, such as merge adapters into the weights
        for spy in spies:
            spy.recorders = {}
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for each in training:
            each.training = True
        for spy, recorders in spies.items():
            spy.recorders = recorders
