"""Pretrained networks by name, from timm or the Hugging Face hub."""

import contextlib
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from lit_aug.core.errors import InputError, MissingDependencyError

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    timm = _imported("timm", f"network={name!r} names a timm model", "timm")
    if ":" not in name and not timm.is_model(name):
        raise InputError(f"network must be an nn.Module or the name of a timm model, got {name!r}")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError) as error:
        raise InputError(f"network={name!r} cannot be loaded: {error}") from error


def fixed_size(network: Any) -> list[int] | None:
    """The one height and width that a timm model takes as it is published, if it does not take any."""
    config = network.pretrained_cfg
    return list(config["input_size"][1:]) if config.get("fixed_input_size") else None


def resized_timm_model(name: str, network: Any, size: list[int], keeps_weights: bool) -> Any:
    """The model for another size, with its weights resampled as timm does for published ones."""
    problem = f"network={name!r} cannot take an image_size of {size[0]} x {size[1]}"
    try:
        new = timm_model(name, False, num_classes=network.num_classes, img_size=size[0] if size[0] == size[1] else size)
    except (AssertionError, TypeError, ValueError, ZeroDivisionError, InputError) as error:
        raise InputError(f"{problem}: {error!s:.200}") from error
    weights, shapes = network.state_dict(), {key: each.shape for key, each in new.state_dict().items()}
    module = sys.modules[type(network).__module__]
    if any(shapes.get(key) != each.shape for key, each in weights.items()):
        with contextlib.suppress(Exception):  # some take only the weights of other libraries
            weights = module.checkpoint_filter_fn(dict(weights), new)
    fitting = {key: each for key, each in weights.items() if shapes.get(key) == each.shape}
    if keeps_weights and (lost := [key for key in shapes if key not in fitting]):
        raise InputError(f"{problem}, since timm does not resample its {lost[0]}; use the size that it was trained at")
    new.load_state_dict(fitting, strict=False)
    learns = {key: each.requires_grad for key, each in network.named_parameters()}
    for key, parameter in new.named_parameters():
        parameter.requires_grad = learns.get(key, True)
    return new.to(next(network.parameters())).train(network.training)


class FrozenEncoder(nn.Module):
    """Two deep feature maps of grey pictures `(B, 1, H, W)` in 0..1. It never trains.

    Attributes:
        channels: Of each map.
        architecture: A `transformers` model's config as JSON, with which it is built again without the hub.
    """

    def __init__(self, name: str, pretrained: bool, architecture: str | None) -> None:
        super().__init__()
        self.architecture, self.fixed_size, self.multiple = None, None, 1
        if name.startswith("timm/") and not Path(name).is_dir():  # as the hub lists timm's models
            name = name.removeprefix("timm/")
        if architecture or (":" not in name and ("/" in name or Path(name).is_dir())):
            self.model = _transformers_backbone(name, pretrained, architecture)
            self.architecture, self.channels = self.model.config.to_json_string(), list(self.model.channels)
            self.multiple, statistics = getattr(self.model.config, "patch_size", 1), _IMAGENET
        else:
            self.model = timm_model(name, pretrained, features_only=True, out_indices=(-2, -1))
            config, self.channels = self.model.pretrained_cfg, self.model.feature_info.channels()
            self.fixed_size = fixed_size(self.model)
            statistics = config["mean"], config["std"]
        for key, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(key, torch.tensor(values).view(-1, 1, 1), persistent=False)
        self.requires_grad_(False).train()

    @torch.no_grad()
    def forward(self, grey: Tensor) -> list[Tensor]:
        size = self.fixed_size or [max(1, round(side / self.multiple)) * self.multiple for side in grey.shape[2:]]
        if tuple(size) != grey.shape[2:]:
            grey = interpolate(grey.float(), size, mode="bilinear", antialias=True).to(grey.dtype)
        try:  # only for the call, since Lightning warns of modules that stay in evaluation mode
            found = self.model.eval()((grey - self.get_buffer("mean")) / self.get_buffer("std"))
        finally:
            self.model.train(self.training)
        maps = found if self.architecture is None else found.feature_maps
        is_nhwc = getattr(self.model, "output_fmt", None) == "NHWC"
        return [each.permute(0, 3, 1, 2) if is_nhwc else each for each in maps]


def _transformers_backbone(name: str, pretrained: bool, architecture: str | None) -> Any:
    transformers = _imported("transformers", f"network={name!r} names a Hugging Face model", "transformers")
    try:
        if architecture is not None:
            config = transformers.AutoConfig.for_model(**json.loads(architecture))
        else:
            config = transformers.AutoConfig.from_pretrained(name)
            if type(config) not in transformers.MODEL_FOR_BACKBONE_MAPPING:
                raise ValueError(f"transformers has no backbone for {config.model_type}; name timm's model instead")
            last = len(config.stage_names) - 1
            # The middle of a plain transformer still knows textures; a pyramid's last two stages do.
            config.out_indices = [last - 1 if hasattr(config, "depths") else last // 2, last]
        # `AutoBackbone` would ask the hub even about a folder.
        kind = transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)]
        return kind.from_pretrained(name, config=config, dtype=torch.float32) if pretrained else kind(config)
    except (OSError, ValueError, AttributeError, KeyError) as error:
        raise InputError(f"network={name!r} cannot be loaded as a backbone: {error!s:.400}") from error


def _imported(package: str, reason: str, extra: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise MissingDependencyError(
            f"{reason}, and {package} is not installed; install lit_aug's {extra} extra"
        ) from error
