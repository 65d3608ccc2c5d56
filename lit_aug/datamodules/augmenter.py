"""What augments: a data module's pipelines, and a batch's way through one of them."""

import dataclasses
import sys
import warnings
from typing import Any, NamedTuple

import torch

from lit_aug.core import checks
from lit_aug.core.config import Config, to_config
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.core.roles import Roles
from lit_aug.datamodules import pipelines
from lit_aug.datamodules.envelope import Envelope, image_of
from lit_aug.datamodules.pipelines import Checked
from lit_aug.datamodules.statistics import normalizers
from lit_aug.transforms import Compose, PerItem

SPLITS = ("train", "val", "test", "predict")
ARGUMENTS = ("train_transform", "eval_transform", "predict_transform")


class Fallback(NamedTuple):
    """A default or a checkpoint's pipeline, with its `repr` and its steps' when it was set, to detect edits."""

    pipeline: Any
    text: str
    steps: tuple[str, ...]


_NOTHING = Fallback(None, "None", ())


@dataclasses.dataclass(frozen=True)
class Augmenter:
    """Never changes, so that a copy of a data module can be given other pipelines."""

    backend: str = "auto"
    train_transform: Checked = None
    eval_transform: Checked = None
    predict_transform: Checked = None
    # A back end or statistics go into a copy. By argument: what the caller gave, and its containers' state then.
    originals: dict[str, tuple[Any, list[Any]]] = dataclasses.field(default_factory=dict)
    fallbacks: dict[str, Fallback] = dataclasses.field(default_factory=dict)

    def with_fallback(self, name: str, pipeline: Compose | None) -> "Augmenter":
        """With a default or a checkpoint's pipeline, followed by what the caller added to the one before."""
        noted, added = Fallback(pipeline, repr(pipeline), tuple(map(repr, pipeline or ()))), self.added_steps(name)
        if noted.text == self.fallbacks.get(name, _NOTHING).text:  # the caller may hold on to the one before
            return self
        if added and noted.steps[-len(added) :] != tuple(map(repr, added)):
            pipeline = Compose([*(pipeline or ()), *added])
        return dataclasses.replace(self.with_pipelines(**{name: pipeline}), fallbacks=self.fallbacks | {name: noted})

    def is_given(self, name: str) -> bool:
        """A fallback that the caller has changed is theirs, unless they only added steps at its end."""
        return self.added_steps(name) is None

    def added_steps(self, name: str) -> list[Any] | None:
        """What the caller has put after a fallback's steps, such as views. None if the pipeline is their own."""
        original, (fallback, text, steps) = self.originals.get(name, (None,))[0], self.fallbacks.get(name, _NOTHING)
        if original is fallback and repr(original) == text:
            return []
        is_plain = isinstance(original, Compose) and repr(original) == repr(Compose(list(original)))
        own = list(original or ()) if is_plain or isinstance(original, list | tuple) else []
        return own[len(steps) :] or None if steps and tuple(map(repr, own[: len(steps)])) == steps else None

    def with_pipelines(self, **given: Any) -> "Augmenter":
        """With other pipelines, by the names of the arguments."""
        checked = {name: pipelines.checked(name, transform, self.backend) for name, transform in given.items()}
        originals = {name: (each, pipelines.structure(each)) for name, each in given.items()}
        return dataclasses.replace(self, originals=self.originals | originals, **checked)  # type: ignore[arg-type]

    def refreshed(self) -> "Augmenter":
        """With the changes that the caller has since made to a pipeline of which this has a copy."""
        copied = {name: each for name, each in self.originals.items() if each[1] and getattr(self, name) is not each[0]}
        changed = {name: given for name, (given, then) in copied.items() if pipelines.structure(given) != then}
        return self.with_pipelines(**changed) if changed else self

    def of(self, split: str) -> Checked:
        if checks.one_of("split", split, SPLITS) == "predict" and self.predict_transform is not None:
            return self.predict_transform
        return self.train_transform if split == "train" else self.eval_transform

    def all_of(self, *splits: str, loader: Key | None = None) -> list[Compose]:
        return [each for split in splits for each in pipelines.members(self.of(split), loader) if each is not None]

    def last_of_training(self) -> list[Compose]:
        """Each loader's pipeline in the last epoch."""
        keys = self.train_transform if isinstance(self.train_transform, pipelines.ByLoader) else [None]
        return [each for key in keys if (each := pipelines.select(self.train_transform, sys.maxsize, key)) is not None]

    @property
    def roles(self) -> Roles | None:
        """Those of the first pipeline that names any."""
        return next(filter(None, (pipeline.batch_roles() for pipeline in self.all_of(*SPLITS))), None)

    def for_batch(self, pipeline: Compose | None, envelope: Envelope) -> Compose | None:
        """Without a pipeline, one that only scales whole numbers, or gives mixed sizes their error."""
        if pipeline is not None:
            return pipeline
        # uint16 is scaled only to match another split's pipeline.
        scaled = (torch.uint8, torch.uint16) if self.all_of(*SPLITS) else (torch.uint8,)
        if getattr(image_of(envelope.contents, envelope.roles), "dtype", None) in scaled or envelope.sizes is not None:
            return _converting(envelope.roles or {}, self.backend)
        return None

    def stored(self) -> dict[str, Config | None]:
        """The configs of the pipelines that a finished model needs."""
        given = {"eval_transform": Compose([]) if self.eval_transform is None else self.eval_transform}
        if self.predict_transform is not None:
            given["predict_transform"] = self.predict_transform
        return {name: self.config(each) if isinstance(each, Compose) else None for name, each in given.items()}

    def compare_scales(self) -> None:
        """A `Normalize` on one side alone is a slip, unless a step that is not ours may stand in for it."""
        if self.train_transform is None or (self.eval_transform is None and not self.is_given("eval_transform")):
            return
        sides = self.all_of("train"), self.all_of("val")
        in_training, in_evaluation = ([item for each in side for item in each.item_roles or ()] for side in sides)
        items = [item for item in in_training if item in in_evaluation] or in_training or in_evaluation
        for item in dict.fromkeys(items or [None]):
            _compare_scales([[each.for_item(item) for each in side] for side in sides], item)

    def config(self, pipeline: Compose) -> Config | None:
        # The back end suits this run's device, and the checkpoint may be opened on another.
        return to_config(pipelines.with_backend(pipeline, self.backend, "auto"), same_tensors=True)


def _compare_scales(sides: list[list[Any]], item: Key | None) -> None:
    trained, evaluated = (" and ".join(sorted(set(map(repr, normalizers(side))))) for side in sides)
    if trained == evaluated:
        return
    found = f"training has {trained or 'no Normalize'}, but evaluation has {evaluated or 'none'}"
    if item is not None:
        found = f"for {item!r}, {found}"
    without = [leaf for pipeline in sides[bool(trained)] for leaf in pipeline.leaves()]
    if not (trained and evaluated) and without and all(leaf.rescales is False for leaf in without):
        raise InputError(
            f"{found}, so the model would be evaluated on another scale than it learned. Give both pipelines the "
            "same one, or add Normalize(0, 1) where the data is normalized already"
        )
    warnings.warn(f"{found}: unless the data makes up for that, their scales differ", stacklevel=4)


def _converting(roles: Roles, backend: str) -> Compose:
    """A pipeline without steps for a batch with these roles."""
    items: Any = {key: Compose([], roles=own) for key, own in roles.items() if isinstance(own, dict)}
    plain = {key: role for key, role in roles.items() if key not in items}
    return Compose([PerItem(items)] if items else [], roles=plain or None, backend=backend)
