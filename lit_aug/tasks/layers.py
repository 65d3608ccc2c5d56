"""A classifier's head and the layers before it: finding, replacing, freezing and ranking them."""

import contextlib
import fnmatch
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lit_aug.compat.tracing import BatchOrInstanceNorm, inside_compiled
from lit_aug.core.errors import InputError

_HEADS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def heads(network: nn.Module, outputs: int | None) -> list[Any]:
    """The layers that give the logits: those that timm names, else the last one, else the only one of that width."""
    network = _plain(network)
    named = network.get_classifier() if hasattr(network, "get_classifier") else network  # type: ignore[operator]
    found = []
    for part in named if isinstance(named, tuple) else [named]:  # a distilled model has two
        layers = [each for each in part.modules() if isinstance(each, _HEADS)]
        fitting = [each for each in layers if outputs in (None, len(each.weight))]
        if outputs == 2 and layers and len(layers[-1].weight) == 1:  # one logit for two classes
            fitting = layers
        if not fitting or (fitting[-1] is not layers[-1] and len(fitting) > 1):
            raise InputError(
                f"the head of {type(network).__name__} cannot be told; make it the last Linear or convolution, or "
                "return it from a method get_classifier()"
            )
        found.append(fitting[-1])
    return found


def renew(head: Any, outputs: int) -> None:
    """Give a layer new weights, as many rows as `outputs`. It stays the same object, which callbacks may hold."""
    for name in ("weight", "bias"):
        if (old := getattr(head, name)) is not None:
            setattr(head, name, nn.Parameter(old.new_empty(outputs, *old.shape[1:]), old.requires_grad))
    setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", outputs)
    head.reset_parameters()


@torch.no_grad()
def copy_rows(head: nn.Module, stored: Mapping[str, Tensor], rows: Mapping[int, int]) -> None:
    """Give each row in `rows` the stored one that it maps to."""
    for name, parameter in head.named_parameters():
        parameter[list(rows)] = stored[name][list(rows.values())].to(parameter)


def of_other_width(network: nn.Module, weights: Mapping[str, Tensor], outputs: int | None) -> dict[str, Any]:
    """By the start of their keys, the layers that differ from `weights` only in not having `outputs` rows."""
    found = {}
    for name, layer in _plain(network).named_modules():
        start = f"{name}." if name else ""
        if not isinstance(layer, _HEADS) or (stored := weights.get(f"{start}weight")) is None:
            continue
        if len(stored) == outputs != len(layer.weight) and stored.shape[1:] == layer.weight.shape[1:]:
            found[start] = layer
    return found


def backbone(network: nn.Module, without: Collection[nn.Module]) -> nn.Module:
    """A module that holds all of `network` but some layers. It cannot be called."""
    if not any(each in without for each in network.modules()):
        return network
    rest = nn.Module()
    if network in without:
        return rest
    for name, parameter in network.named_parameters(recurse=False):
        rest.register_parameter(name, parameter)
    for name, child in network.named_children():
        rest.add_module(name, backbone(child, without))
    return rest


@contextlib.contextmanager
def frozen(module: nn.Module, *, with_gradients: bool) -> Iterator[None]:
    """Inside, its norms use their running statistics and keep them, and unless asked for it gets no gradients."""
    norms = [each for each in module.modules() if isinstance(each, BatchOrInstanceNorm) and each.training]
    parameters = [each for each in module.parameters() if each.requires_grad and not with_gradients]
    try:
        _switch(norms, parameters, False)
        yield
    finally:
        _switch(norms, parameters, True)


def rate_scales(network: nn.Module, head: Collection[nn.Module], decay: float) -> dict[nn.Parameter, float]:
    """1 for the head, and `decay` times less for each layer before it."""
    network = _plain(network)
    if hasattr(network, "group_matcher"):
        from timm.models import group_parameters

        by_name = group_parameters(network, network.group_matcher(coarse=False), reverse=True)  # type: ignore[operator]
        depths = {each: by_name[name] for name, each in network.named_parameters() if name in by_name}
    else:
        last = [parameter for each in head for parameter in each.parameters()]
        blocks = [*_blocks(network, set(last)), last]
        depths = {parameter: depth for depth, block in enumerate(blocks) for parameter in block}
    if not (deepest := max(depths.values())):
        raise InputError(f"layer_decay needs layers before the head, but {type(network).__name__} has none")
    return {parameter: decay ** (deepest - depth) for parameter, depth in depths.items()}


def undecayed(network: nn.Module) -> set[nn.Parameter]:
    """Those that a timm model keeps from weight decay, such as its position embedding."""
    network = _plain(network)
    patterns: Collection[str] = getattr(network, "no_weight_decay", tuple)()
    return {each for name, each in network.named_parameters() if any(fnmatch.fnmatch(name, own) for own in patterns)}


def _blocks(network: nn.Module, without: set[nn.Parameter]) -> list[list[nn.Parameter]]:
    """The parameters of each child, or of each block in a child that lists blocks. A norm joins what it follows."""
    parts = [list(network.parameters(recurse=False))]
    children = [each for each in network.children() if any(own not in without for own in each.parameters())]
    if len(children) == 1 and not parts[0]:
        return _blocks(children[0], without)
    for child in children:
        lists_blocks = isinstance(child, nn.Sequential) and all(any(True for _ in each.children()) for each in child)
        members = child.children() if lists_blocks or isinstance(child, nn.ModuleList) else [child]
        parts += [list(each.parameters()) for each in members]
    blocks: list[list[nn.Parameter]] = []
    for part in parts:
        part = [each for each in part if each not in without]
        if blocks and all(each.ndim <= 1 for each in part):
            blocks[-1] += part
        elif part:
            blocks.append(part)
    return blocks


def _switch(norms: list[Any], parameters: list[nn.Parameter], learns: bool) -> None:
    for norm in norms:
        norm.training = learns
    for parameter in parameters:
        parameter.requires_grad = learns


def _plain(network: nn.Module) -> nn.Module:
    inside = inside_compiled(network)
    return network if inside is None else inside
