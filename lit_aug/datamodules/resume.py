"""Keeps a run's place in its training data across a checkpoint."""

import warnings
from typing import Any, NamedTuple

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lit_aug.datamodules import counters
from lit_aug.datamodules.counters import Place

Record = dict[str, Any]  # what a loader stores about its data and its epoch


class Start(NamedTuple):
    """Where one pass over a loader begins."""

    epoch: int
    steps: int = 0  # batches to leave out
    lap: int = 0  # a short loader that is combined with a longer one starts over within the epoch


class Bookmark:
    """Lightning counts steps. This turns them into samples, which mean the same on any number of ranks.

    A loader offers `record(epoch)`, `per_step` and `steps_after(samples)`.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.loader_states: list[Any] = []  # of loaders that keep their own place
        self._stored: dict[str, Any] | None = None
        self._final: dict[str, Any] | None = None
        self._anchor: tuple[Place, int] | None = None  # the samples done at a place, if the step size changed there

    def state_dict(self) -> dict[str, Any] | None:
        if self._final is not None:
            return self._final
        combined = counters.training_loaders(self.trainer)
        if combined is None or not all(hasattr(loader, "record") for loader in combined.flattened):
            return self._stored
        place = counters.place_on_resume(self.trainer)
        return {
            "samples": self.samples_before(place, combined.flattened[0].per_step),
            "loaders": [loader.record(place.epoch if place.steps else None) for loader in combined.flattened],
        }

    def close(self) -> None:
        """At the end of a run: a checkpoint may be saved later, when the loaders and their data are gone."""
        self._final = self.state_dict()

    def restore(self, stored: dict[str, Any] | None) -> None:
        """Take up a checkpoint that the Trainer is restoring. `stored` is None if it was made without lit_aug."""
        if (state := counters.pending(self.trainer)) is None:
            return
        if counters.skips_epoch_end(state) and is_overridden("on_train_epoch_end", self.trainer.lightning_module):
            warnings.warn(
                "The checkpoint was saved by step count on an epoch's last step, so that epoch's on_train_epoch_end "
                "does not run. If it steps a scheduler, use a checkpoint from another step or from the epoch's end",
                stacklevel=2,
            )
        counters.settle(state)
        self._stored, self._anchor, self._final = stored, None, None
        # Lightning would hand these over too late if the optimiser's set-up asks for the number of steps.
        loader_states = state["state_dict"].pop("combined_loader", [])
        self.loader_states = loader_states if counters.place(self.trainer).steps else []
        if stored is None and not loader_states and counters.place(self.trainer).steps:
            warnings.warn(
                "The checkpoint was saved inside an epoch without lit_aug, so it does not say which samples were "
                "done. The rest of that epoch may repeat some and miss others",
                stacklevel=2,
            )
        warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")

    def reconcile(self, loaders: list[Any]) -> None:
        """Compare new training loaders with those of the checkpoint, and find the same place in them."""
        stored, self._stored, self._final = self._stored, None, None
        if stored is None:
            return
        place, over = counters.place(self.trainer), counters.epoch_is_over(self.trainer)
        inside = place.steps > 0 and not over
        records = [loader.record(place.epoch if inside else None) for loader in loaders]
        change = _change(stored["loaders"], records)
        if change is None and place.steps == 0:
            return
        same_steps = [each["per_step"] for each in stored["loaders"]] == [each["per_step"] for each in records]
        if change is None and same_steps:
            self._anchor = (place, stored["samples"]) if len(loaders) == 1 else None
        elif not inside:
            self._go(Place(place.epoch + over, 0))
            if change is not None and not self._grows_on_purpose(stored["loaders"], records):
                _explain(change, f"Training goes on with epoch {place.epoch + over} on the new data")
        elif change is None and len(loaders) == 1 and (steps := loaders[0].steps_after(stored["samples"])) is not None:
            target = Place(place.epoch, steps) if steps < len(loaders[0]) else Place(place.epoch + 1, 0)
            counters.move(self.trainer, target)
            self._anchor = (target, stored["samples"]) if target.epoch == place.epoch else None
        else:
            self._go(Place(place.epoch, 0))
            _explain(
                change or "the batch size or the number of ranks differs, and these loaders cannot be dealt out anew",
                f"The place in epoch {place.epoch} means nothing there, so that epoch starts over",
            )

    def start(self, loader: Any, length: int | None) -> Start | None:
        """Where the Trainer needs `loader` to begin, or None if someone else iterates it."""
        combined = counters.training_loaders(self.trainer)
        if combined is None or not any(each is loader for each in combined.flattened):
            return None
        epoch, steps = counters.place(self.trainer)
        if length and len(combined.flattened) > 1 and combined._mode == "max_size_cycle":
            return Start(epoch, steps % length, steps // length)
        return Start(epoch, steps)

    def samples_before(self, place: Place, per_step: int) -> int:
        if self._anchor is None or self._anchor[0].epoch != place.epoch:
            return place.steps * per_step
        anchor, samples = self._anchor
        return samples + (place.steps - anchor.steps) * per_step

    def _grows_on_purpose(self, stored: list[Record], records: list[Record]) -> bool:
        """A run that reloads its loaders may add samples between epochs. Fewer may mean that it lost some state."""
        before, after = ([each["length"] or 0 for each in loaders] for loaders in (stored, records))
        reloads = self.trainer.reload_dataloaders_every_n_epochs > 0  # type: ignore[attr-defined]
        return reloads and len(before) == len(after) and sum(before) < sum(after)

    def _go(self, place: Place) -> None:
        self.loader_states = []
        if place != counters.place(self.trainer):
            counters.move(self.trainer, place)


def _change(stored: list[Record], records: list[Record]) -> str | None:
    if len(stored) != len(records):
        return f"it had {len(stored)} training loaders, and there are {len(records)}"
    for before, after in zip(stored, records, strict=True):
        if before["length"] != after["length"]:
            return f"it had {before['length']} training samples, and there are {after['length']}"
        if before["fingerprint"] != after["fingerprint"]:
            return "the training samples, their labels or their numbering differ"
        if after["order"] is not None and before["order"] != after["order"]:
            return "the epoch's order differs (another seed, sampler or held-out set)"
    return None


def _explain(change: str, consequence: str) -> None:
    warnings.warn(
        f"The data has changed since the checkpoint: {change}. {consequence}; the run will not match an unbroken one",
        stacklevel=2,
    )
