"""timm's `create_transform`, without importing timm."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from lit_aug import transforms as T
from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError, MissingDependencyError

_OF_A_MODEL = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
_DEFAULTS: dict[str, Any] = {
    "input_size": 224,
    "interpolation": "bilinear",
    "mean": T.IMAGENET_MEAN,
    "std": T.IMAGENET_STD,
    "normalize": True,
    "crop_pct": 0.875,
    "crop_mode": "center",
    "crop_border_pixels": 0,
    "no_aug": False,
    "scale": (0.08, 1.0),
    "ratio": (3 / 4, 4 / 3),
    "hflip": 0.5,
    "vflip": 0.0,
    "color_jitter": 0.4,
    "color_jitter_prob": 1.0,
    "grayscale_prob": 0.0,
    "gaussian_blur_prob": 0.0,
    "auto_augment": None,
    "re_prob": 0.0,
    "re_mode": "const",
}
# Arguments that are taken at these values alone.
_FIXED = {"train_crop_mode": "rrc", "re_count": 1, "re_num_splits": 0}
_FIXED |= dict.fromkeys(("tf_preprocessing", "use_prefetcher", "separate", "naflex", "patchify"), False)
_FIXED["force_color_jitter"] = False


def from_timm(model_or_config: Any = None, is_training: bool = False, **arguments: Any) -> T.Compose:
    """What `timm.data.create_transform` makes for a model, with that function's arguments.

    Values are not rounded to bytes on the way. Without `normalize` they come out in 0..1. These are refused: a
    `train_crop_mode` other than `"rrc"`, `re_mode="rand"`, several erased boxes, `force_color_jitter`, splits, and
    NaFlex's patches.

    Args:
        model_or_config: A timm model or its name, or a dict such as `resolve_model_data_config` gives. None takes the
            defaults of `create_transform`.
        is_training: Give the training pipeline, and not that of evaluation.
        **arguments: Of `create_transform`, such as `auto_augment` and `re_prob`. `size` may stand for `input_size`.

    Returns:
        A pipeline that gives normalized images of the model's input size.

    Examples:
        >>> from lit_aug import recipes
        >>> config = {"input_size": (3, 224, 224), "crop_pct": 0.95, "interpolation": "bicubic"}
        >>> recipes.from_timm(config, mean=0.5, std=0.5)
        Compose([
            Resize(size=235, interpolation='bicubic'),
            CenterCrop(size=224),
            Normalize(mean=(0.5,), std=(0.5,)),
        ])
    """
    given = _config_of(model_or_config) | {
        "input_size" if key == "size" else key: each for key, each in arguments.items()
    }
    for name, value in given.items():
        checks.one_of("an argument of from_timm", name, [*_DEFAULTS, *_FIXED])
        if name in _FIXED and value not in (None, _FIXED[name]):
            raise InputError(f"from_timm takes {name} only as {_FIXED[name]!r}, got {value!r}")
    options = _DEFAULTS | {name: value for name, value in given.items() if value is not None or name == "color_jitter"}
    sides = checks.items(options["input_size"])[-2:]
    size = checks.size("input_size", sides[0] if len(set(sides)) == 1 else sides)
    last = [T.Normalize(options["mean"], options["std"])] if options["normalize"] else []
    if is_training and not options["no_aug"]:
        return T.Compose([*_training(size, options), *last, *(_erasing(options) if last else ())])
    if options["interpolation"] == "random":
        options["interpolation"] = "bilinear"
    if is_training:
        fitting = size if isinstance(options["input_size"], int) else checks.height_and_width("input_size", size)
        return T.Compose([T.Resize(fitting, options["interpolation"]), T.CenterCrop(size), *last])
    return T.Compose([*_evaluation(size, options), *last])


def _config_of(model: Any) -> dict[str, Any]:
    if isinstance(model, str):
        model = _named_config(model)
    elif isinstance(model, nn.Module) and hasattr(model, "pretrained_cfg"):
        model = model.pretrained_cfg
    if not isinstance(model, Mapping | None):
        raise InputTypeError(f"model_or_config must be a timm model, its name or a dict, got {type(model).__name__}")
    is_a_models = model is not None and not {"architecture", "classifier", "first_conv"}.isdisjoint(model)
    return {name: value for name, value in (model or {}).items() if name in _OF_A_MODEL or not is_a_models}


def _named_config(name: str) -> dict[str, Any]:
    try:
        import timm
    except ImportError as error:
        raise MissingDependencyError(f"a model's name, {name!r}, needs timm: install lit_aug's timm extra") from error
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise InputError(f"model_or_config must name a timm model, got {name!r} ({error})") from None
    return {key: getattr(config, key) for key in _OF_A_MODEL}


def _evaluation(size: Any, options: dict[str, Any]) -> list[T.Transform]:
    share, interpolation = checks.positive("crop_pct", options["crop_pct"]), options["interpolation"]
    height, width = (math.floor(side / share) for side in checks.height_and_width("input_size", size))
    steps: list[T.Transform] = [T.Pad(-border)] if (border := options["crop_border_pixels"]) else []
    mode = checks.one_of("crop_mode", options["crop_mode"], ("center", "squash", "border"))
    if mode == "squash" or (mode == "center" and height == width):
        return [*steps, T.Resize((height, width) if mode == "squash" else height, interpolation), T.CenterCrop(size)]
    steps.append(T.ResizeToFit((height, width), interpolation, cover=mode == "center"))
    fill = [round(255 * each) / 255 for each in checks.items(options["mean"])]
    return [*steps, T.CenterCrop(size)] if mode == "center" else [*steps, T.ToTensor(), T.CenterCrop(size, fill=fill)]


def _training(size: Any, options: dict[str, Any]) -> list[T.Transform]:
    interpolation, policy, jitter = options["interpolation"], options["auto_augment"], options["color_jitter"]
    steps: list[T.Transform] = [T.RandomResizedCrop(size, options["scale"], options["ratio"], interpolation)]
    steps += [T.RandomHorizontalFlip(options["hflip"])] if options["hflip"] else []
    steps += [T.RandomVerticalFlip(options["vflip"])] if options["vflip"] else []
    if policy:
        translate = 0.3 if str(policy).startswith("augmix") else 0.45
        steps.append(T.TimmAugment(policy, mean=options["mean"], interpolation=interpolation, translate=translate))
    if jitter and (not policy or "3a" in policy):
        amounts = list(jitter) if isinstance(jitter, Sequence) else [jitter] * 3
        steps.append(T.ColorJitter(*amounts, hue_mode="hsv", p=options["color_jitter_prob"]))
    steps += [T.RandomGrayscale(options["grayscale_prob"])] if options["grayscale_prob"] else []
    return steps + ([T.GaussianBlur(23, p=options["gaussian_blur_prob"])] if options["gaussian_blur_prob"] else [])


def _erasing(options: dict[str, Any]) -> list[T.Transform]:
    value = "random" if checks.one_of("re_mode", options["re_mode"], ("const", "pixel")) == "pixel" else 0
    return [T.RandomErasing(options["re_prob"], (0.02, 1 / 3), (0.3, 1 / 0.3), value)] if options["re_prob"] else []
