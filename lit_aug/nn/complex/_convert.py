"""Turns a real network into a complex one, layer by layer."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lit_aug.compat.modules import children_by_name, has_forward_hooks, overrides_computation
from lit_aug.core.config import init_parameters
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.nn.complex import _activations, _batch_norm, _linear, _norms, _pooling
from lit_aug.nn.complex._activations import ComplexReLU, PartWise
from lit_aug.nn.complex._parts import ComplexParameters
from lit_aug.nn.complex._probing import described, failure_on, real_only_calls

Converter = Callable[[Any], nn.Module]


def _torch_layers(names: str) -> tuple[type, ...]:
    return tuple(getattr(nn, name) for name in names.split())


# Each of our layers is called after the one of torch that it replaces.
_COUNTERPARTS = {
    getattr(nn, name.removeprefix("Complex")): kind
    for family in (_activations, _batch_norm, _linear, _norms, _pooling)
    for name, kind in vars(family).items()
    if name.startswith("Complex") and hasattr(nn, name.removeprefix("Complex"))
}
_PART_WISE = _torch_layers(
    "CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU RReLU SELU SiLU "
    "Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink Threshold"
)
_UNCHANGED = _torch_layers(
    "Identity Flatten Unflatten PixelShuffle PixelUnshuffle ChannelShuffle Fold Unfold Sequential ModuleList ModuleDict"
) + tuple(
    getattr(nn, f"{mode}Pad{dims}d") for mode in ("Constant", "Reflection", "Replication", "Circular") for dims in "123"
)


def to_complex(
    model: nn.Module,
    *,
    keep_weights: bool = True,
    converters: Mapping[type, Converter] | None = None,
    example: Any = None,
) -> nn.Module:
    """Convert a real network into one for complex input, layer by layer.

    Args:
        model: It is left as it is.
        keep_weights: Its weights become the real parts, and the imaginary parts start at zero. Otherwise the
            complex layers are initialised afresh.
        converters: For a layer class, a function from such a layer to its replacement. These come first.
        example: A complex input, or a tuple of arguments, to try the result on. Without it, each `forward` is
            only searched for calls such as `F.relu`, and that search cannot follow every branch.

    Returns:
        The converted copy.

    Raises:
        InputError: Names every layer that has no complex form.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import to_complex
        >>> to_complex(torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.ReLU()))[0]
        ComplexConv2d(1, 4, kernel_size=(3, 3), stride=(1, 1))
    """
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"model must be an nn.Module, got {model!r}")
    conversion = _Conversion(keep_weights, converters or {}, is_tried=example is not None)
    # A weight that a hook computes, as under weight_norm, cannot be copied. Its layer is refused anyway.
    computed = {id(each): each for layer in model.modules() for each in vars(layer).values() if _is_computed(each)}
    result = conversion.converted(copy.deepcopy(model, computed), "")
    if not conversion.problems and example is not None:
        conversion.problems += failure_on(result, example if isinstance(example, tuple) else (example,))
    if conversion.problems:
        listed = "".join(f"\n  {problem}" for problem in conversion.problems)
        raise InputError(
            f"to_complex cannot convert {type(model).__name__}:{listed}\n"
            "Replace each, or pass converters={LayerClass: function} to say what it becomes"
        )
    return result


class _Conversion:
    def __init__(self, keep_weights: bool, converters: Mapping[type, Converter], is_tried: bool) -> None:
        self.keep_weights, self.converters, self.is_tried = keep_weights, converters, is_tried
        self.problems: list[str] = []
        self.layers: dict[nn.Module, nn.Module] = {}  # so that shared layers stay shared
        self.parts: dict[Tensor, tuple[nn.Parameter, nn.Parameter]] = {}  # and tied weights tied

    def converted(self, layer: nn.Module, path: str) -> nn.Module:
        if layer not in self.layers:
            try:
                self.layers[layer] = self._replacement(layer, path)
            except InputError as reason:
                self.problems.append(f"{described(layer, path)} {reason}")
                self.layers[layer] = layer
        return self.layers[layer]

    def _replacement(self, layer: nn.Module, path: str) -> nn.Module:
        kinds = type(layer).__mro__
        if converter := next((self.converters[kind] for kind in kinds if kind in self.converters), None):
            if not isinstance(replacement := converter(layer), nn.Module):
                raise InputError(f"has a converter that must return an nn.Module, got {replacement!r}")
            return replacement.train(layer.training) if replacement is not layer else layer
        if any(kind.__module__.startswith(f"{__package__}.") for kind in kinds):
            return layer
        if known := next((kind for kind in kinds if kind in _COUNTERPARTS or kind in _PART_WISE), None):
            _require_plain(layer, known)
            replacement = PartWise(layer) if known in _PART_WISE else self._counterpart(layer, _COUNTERPARTS[known])
            return replacement.train(layer.training)
        of_torch = next(kind for kind in kinds if kind.__module__.startswith("torch."))
        if of_torch is not nn.Module and not isinstance(layer, _UNCHANGED):
            raise InputError("has no complex form")
        calls = [] if self.is_tried or type(layer) is of_torch else real_only_calls(layer)
        for name, child in children_by_name(layer).items():
            layer.register_module(name, self.converted(child, f"{path}.{name}".lstrip(".")))
        if calls:
            raise InputError(f"calls {', '.join(calls)} in its forward; only layers, such as nn.ReLU(), are converted")
        if not self.is_tried and (own := [name for name, _ in layer.named_parameters(recurse=False)]):
            raise InputError(f"has its own parameters ({', '.join(own)}); with example=, they stay real if that runs")
        return layer

    def _counterpart(self, layer: Any, kind: Any) -> nn.Module:
        if kind is ComplexReLU:
            return ComplexReLU()
        arguments = {each.name: getattr(layer, each.name, None) for each in init_parameters(kind)}
        if not issubclass(kind, ComplexParameters):
            return kind(**arguments)
        if getattr(layer, "track_running_stats", False) and "track_running_stats" not in arguments:
            raise InputError("has no complex form with track_running_stats=True")
        sample = next((each for each in layer.state_dict().values() if each.is_floating_point()), torch.empty(0))
        if any(each.is_complex() for each in layer.parameters()):
            sample = layer.weight
        result = kind(**arguments | {"bias": layer.bias is not None, "device": sample.device, "dtype": sample.dtype})
        if self.keep_weights:
            result.assign(layer.weight, layer.bias)
            if getattr(layer, "running_mean", None) is not None:
                result.running_mean[:, 0], result.running_var[:] = layer.running_mean, layer.running_var
                result.num_batches_tracked.copy_(layer.num_batches_tracked)
        for name, parameter in layer.named_parameters():
            names = f"{name}_real", f"{name}_imag"
            parts = self.parts.setdefault(parameter, (getattr(result, names[0]), getattr(result, names[1])))
            for part_name, part in zip(names, parts, strict=True):
                setattr(result, part_name, part.requires_grad_(parameter.requires_grad))
        return result


def _require_plain(layer: nn.Module, known: Any) -> None:
    """Refuse a layer that does more than the one of torch that it comes from, since the rest would be lost."""
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
        raise InputError("has no size yet; run the real model once first")
    if has_forward_hooks(layer) or children_by_name(layer):
        raise InputError("has hooks, sublayers or a parametrization, which would be lost")
    if overrides_computation(layer, known):
        raise InputError(f"changes what {known.__name__} computes")
    if extra := [name for name, _ in layer.named_parameters() if name not in ("weight", "bias")]:
        raise InputError(f"has extra parameters ({', '.join(extra)})")


def _is_computed(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_leaf
