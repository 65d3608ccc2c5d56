"""Opens what earlier formats stored. No other module knows of them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from lit_aug.datasets.listing.holdout import Split, by_name, name_hash
from lit_aug.datasets.listing.splits import Entry

# A transform's arguments when it was stored, and the new one that keeps its meaning. Only a program writes them all.
_EARLIER: dict[str, tuple[set[str], dict[str, Any]]] = {
    "ScaleJitter": ({"target_size", "scale_range", "interpolation", "antialias", "p"}, {"size_order": "hw"}),
    "ElasticTransform": ({"alpha", "sigma", "interpolation", "fill", "mask_fill", "p"}, {"per_axis": True}),
    "ColorJitter": ({"brightness", "contrast", "saturation", "hue", "p"}, {"hue_mode": "rotation"}),
}


def with_earlier_meanings(config: Any, is_checkpoint: bool = True) -> Any:
    """`config` with the defaults that its transforms had when it was stored. People write a whole `ColorJitter` too."""
    if isinstance(config, list):
        return [with_earlier_meanings(each, is_checkpoint) for each in config]
    if not isinstance(config, dict):
        return config
    config = {key: with_earlier_meanings(each, is_checkpoint) for key, each in config.items()}
    package, _, name = str(config.get("class_path")).rpartition(".")
    if package.startswith("lit_aug.") and name in _EARLIER and (is_checkpoint or name != "ColorJitter"):
        arguments, added = _EARLIER[name]
        if set(config.get("init_args") or ()) == arguments:
            config["init_args"] |= added
    return config


def upgraded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """A data module's state in the current format. Format 1 had no split, and its classes in `settings`."""
    if state["format_version"] > 1:
        return state
    state = {key: with_earlier_meanings(each) if key.endswith("_transform") else each for key, each in state.items()}
    settings = dict(state.get("settings") or {})
    load_size = settings.pop("load_size", state.get("load_size"))
    added = {"classes": settings.pop("classes", None), "load_size": load_size, "resizes_on_load": load_size == "auto"}
    if settings:  # it applied no profile unasked, and took any loss of levels
        settings |= {"apply_profile": bool(settings.get("apply_profile")), "value_range": "dtype"}
    if settings.get("root") is not None:
        loader = ((state.get("progress") or {}).get("loaders") or [{}])[0]
        added["split"] = {"fraction": settings["val_fraction"], "fingerprint": loader.get("fingerprint")}
    return {**state, **added, "settings": settings, "is_derived": _is_default(state.get("eval_transform"), settings)}


def known_split(
    split: Split, entries: list[Entry], stratified: bool, is_same_root: bool, fingerprint: Callable[[list[Entry]], str]
) -> Split | None:
    """A split of format 1 is made again as it was then, and checked against the training files' `fingerprint`."""
    if "trained" in split:
        return split
    classes, fraction, held = defaultdict(list), split["fraction"], set()
    for entry in entries if fraction else ():
        classes[entry.label if stratified else None].append(entry.path)
    for paths in classes.values():
        held.update(sorted(paths, key=name_hash)[: min(max(1, round(fraction * len(paths))), len(paths) - 1)])
    train = [entry for entry in entries if entry.path not in held]
    if (stored := split.get("fingerprint")) is None or stored == fingerprint(train):
        return by_name(fraction, train, [entry for entry in entries if entry.path in held])
    return by_name(fraction, entries, []) if is_same_root else None  # any of them may have been trained on


def _is_default(pipeline: Any, settings: Mapping[str, Any]) -> bool:
    """By its form: a resize, a centre crop to `image_size`, and one more step."""
    steps = ((pipeline or {}).get("init_args") or {}).get("transforms") or []
    if len(steps) != 3 or not steps[1]["class_path"].endswith(".CenterCrop"):
        return False
    sizes = [each["init_args"].get("size") for each in steps[1 if settings.get("preprocessing") else 0 : 2]]
    return all(each in (settings.get("image_size"), [settings.get("image_size")] * 2) for each in sizes)
