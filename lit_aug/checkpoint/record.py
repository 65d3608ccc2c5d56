"""The one record of what a model depends on, which every way of loading it reads."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lit_aug.checkpoint import KEY, check_format, migrations
from lit_aug.core.config import Config
from lit_aug.datasets.listing.holdout import Split

HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
LAYOUT = ("root", "manifest", "columns", "splits", "encoding", "folds", "fold")  # another folder has its own
PIPELINES = ("train_transform", "eval_transform", "predict_transform")


@dataclasses.dataclass(frozen=True)
class Record:
    """An empty one stands for a model that has not been trained. A data module's state has the fields by these names.

    Attributes:
        pipelines: By the argument's name. One that a checkpoint cannot hold is None, and a default one for training
            is left out.
        is_derived: Whether evaluation's was a default, or followed from training's.
        resizes_on_load: Whether `load_size="auto"` resizes pictures, and does not only halve them.
        hooks: The names of the user's batch hooks, which no checkpoint holds.
        class_path: Of a module for folders.
        settings: Its arguments.
        split: Which of its files were trained on, and which held out.
        is_of_new_fit: Whether the model goes on to train anew, and is not resumed or evaluated. It is not stored.
    """

    classes: list[str] | None = None
    pipelines: Mapping[str, Config | None] = dataclasses.field(default_factory=dict)
    is_derived: bool = False
    statistics: list[list[float]] | None = None
    load_size: int | str | None = None
    resizes_on_load: bool = False
    hooks: list[str] = dataclasses.field(default_factory=list)
    class_path: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    split: Split | None = None
    is_of_new_fit: bool = False

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> "Record":
        """Empty if the run had neither a data module of ours nor named classes."""
        own = checkpoint.get(KEY) or {}
        state = (
            {"format_version": own.get("format_version", 1)} | datamodule_state(checkpoint) | (own.get("data") or {})
        )
        record = cls.of_state(state)
        return record if record.classes else dataclasses.replace(record, classes=own.get("classes"))

    @classmethod
    def of_state(cls, state: Mapping[str, Any]) -> "Record":
        check_format(state)
        state = migrations.upgraded(state)
        fields = {each.name: state[each.name] for each in dataclasses.fields(cls) if state.get(each.name) is not None}
        return cls(**fields, pipelines={name: state[name] for name in PIPELINES if name in state})

    def state(self) -> dict[str, Any]:
        fields = {name: each for name, each in vars(self).items() if name not in ("pipelines", "is_of_new_fit")}
        return fields | {"settings": dict(self.settings) or None, **self.pipelines}

    @property
    def task(self) -> str | None:
        """What a module for folders was for: `"classification"`, `"multilabel"` or `"colorization"`."""
        if self.settings.get("multilabel"):
            return "multilabel"
        if "keep_grey" in self.settings:
            return "colorization"
        return "classification" if self.settings else None

    def for_new_fit(self, has_own_pipeline: bool) -> "Record":
        """The split still must not leak. What follows from the data or from the training pipeline is made anew."""
        dropped = ("image_size", "preprocessing") if has_own_pipeline else ()
        settings = {name: each for name, each in self.settings.items() if name not in dropped}
        return Record(self.classes, settings=settings, split=self.split, is_of_new_fit=True)


def datamodule_state(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Lightning keeps it under the name of its class, which may be the user's. Empty if there is none of ours."""
    states = (each for each in checkpoint.values() if isinstance(each, dict))
    return next((each for each in states if {"eval_transform", "seed"} <= each.keys()), {})


def remember(module: Any, record: Record) -> None:
    """Keep a record with the weights that it is about."""
    vars(module)["_lit_aug_record"] = record


def remembered(module: Any) -> Record | None:
    return vars(module).get("_lit_aug_record")
