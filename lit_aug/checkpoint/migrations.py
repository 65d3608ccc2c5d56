"""Opens what earlier formats stored. No other module knows of them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from lit_aug.datasets.listing.holdout import Split, by_name, name_hash
from lit_aug.datasets.listing.splits import Entry


def upgraded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """A data module's state in the current format. Format 1 had no split, and its classes in `settings`."""
    if state["format_version"] > 1:
        return state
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
