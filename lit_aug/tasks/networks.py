"""The networks that people bring: their published preprocessing, and batch norms that get a batch of one."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

_PREPROCESSING = ("mean", "std", "interpolation", "crop_pct", "crop_mode")


def preprocessing_of(network: nn.Module) -> dict[str, Any] | None:
    """What a timm model, or one inside `network`, was published with."""
    configs = (getattr(each, "pretrained_cfg", None) for each in network.modules())
    config = next((each for each in configs if isinstance(each, Mapping) and "mean" in each), {})
    return {name: config[name] for name in _PREPROCESSING if config.get(name) is not None} or None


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
