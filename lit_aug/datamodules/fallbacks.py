"""Tells the pipelines that the caller gave from fallbacks, which a checkpoint's pipelines may replace."""

import warnings
from collections.abc import Mapping
from typing import Any

from lit_aug.core.config import from_config
from lit_aug.datamodules.augmenter import ARGUMENTS, Augmenter


def is_given(augmenter: Augmenter, name: str) -> bool:
    """A fallback that the caller has changed is theirs, unless they only added steps at its end."""
    return augmenter.added_steps(name) is None


def stored_pipelines(augmenter: Augmenter, state: Mapping[str, Any], has_defaults: bool) -> dict[str, Any]:
    """Those of a `checkpoint.DataState` that take the place of one that the caller did not give."""
    wanted = [name for name in ARGUMENTS if name in state and not is_given(augmenter, name)]
    if is_given(augmenter, "eval_transform"):  # which serves prediction too; and no train_transform may be meant
        wanted = [name for name in wanted if name == "train_transform" and has_defaults]
    found: dict[str, Any] = {}
    for name in wanted:
        if state[name] is not None:
            pipeline: Any = from_config(state[name])
            found |= {name: pipeline} if has_defaults or len(pipeline.transforms) or name == "predict_transform" else {}
        elif name != "train_transform":
            warnings.warn(
                f"The checkpoint's {name} cannot be rebuilt (it has a lambda or a local class, or is not lit_aug's), "
                f"so another is used in its place. Give the data module the {name} of training",
                stacklevel=4,
            )
    return found
