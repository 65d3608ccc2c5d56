"""The networks that people bring: their preprocessing, their last step, and batch norms that get a batch of one."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from lit_aug.compat.tracing import has_compiled_part
from lit_aug.core.errors import InputError

_PREPROCESSING = ("mean", "std", "interpolation", "crop_pct", "crop_mode")
_TO_PROBABILITIES = ("softmax", "sigmoid", "sigmoid_")
_KEEP_VALUES = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "clone", "detach", "float", "to")


def preprocessing_of(network: nn.Module) -> dict[str, Any] | None:
    """What a timm model, or one inside `network`, was published with."""
    configs = (getattr(each, "pretrained_cfg", None) for each in network.modules())
    config = next((each for each in configs if isinstance(each, Mapping) and "mean" in each), {})
    return {name: config[name] for name in _PREPROCESSING if config.get(name) is not None} or None


def checked_logits(network: nn.Module, compute: Callable[[], Tensor]) -> Tensor:
    """What `compute` takes from `network`, unless it comes straight from a softmax or a sigmoid. No value is read."""
    if has_compiled_part(network):  # watching would compile it a second time
        return compute()
    with _Probabilities() as watched:
        logits = compute()
    if step := watched.made_by.get(logits):
        raise InputError(
            f"network must give logits, but ends in a {step}; remove that step. Losses, scores and predictions add it"
        )
    return logits


class _Probabilities(TorchFunctionMode):
    """Notes the tensors that hold the result of a softmax or a sigmoid."""

    def __init__(self) -> None:
        super().__init__()
        self.made_by: Any = WeakTensorKeyDictionary()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if not isinstance(result, Tensor):
            return result
        if name in _TO_PROBABILITIES:
            self.made_by[result] = name.rstrip("_")
        elif name in _KEEP_VALUES and args and isinstance(args[0], Tensor):
            self.made_by[result] = self.made_by.get(args[0])
        elif args and result is args[0] and name.endswith("_"):  # changed in place
            self.made_by.pop(result, None)
        return result


@contextlib.contextmanager
def taking_one_sample(network: nn.Module) -> Iterator[None]:
    """A batch norm that gets one value for each channel has no statistics, and uses its running ones."""
    switched: list[nn.Module] = []

    def eval_if_single(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if norm.training and inputs and inputs[0].numel() == inputs[0].shape[1]:
            switched.append(norm.eval())

    norms = (each for each in network.modules() if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d))
    hooks = [norm.register_forward_pre_hook(eval_if_single) for norm in norms]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for norm in switched:
            norm.train()
