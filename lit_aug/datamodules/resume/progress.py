"""Keeps a run's place in its training data across a checkpoint."""

import warnings
from collections import Counter
from typing import Any, NamedTuple

from lightning.pytorch import Trainer

from lit_aug.checkpoint import LoaderState, ProgressState
from lit_aug.compat import fit_loop
from lit_aug.compat.fit_loop import Position
from lit_aug.compat.resumer import Resumer
from lit_aug.compat.trainer import cycles_short_loaders, discard_training_loaders, training_loaders


class Start(NamedTuple):
    """Where one pass over a loader begins."""

    epoch: int
    steps: int = 0  # batches to leave out
    cycle: int = 0  # a short loader that is combined with a longer one starts over within the epoch
    samples: int = 0  # that all ranks together had in those batches
    is_over: bool = False  # only the epoch's closing hooks are left


class StandaloneProgress:
    """The position without a Trainer: `steps` into an epoch, unless a short loader starts over."""

    def __init__(self, epoch: int, steps: int = 0) -> None:
        self.epoch, self.steps = epoch, steps
        self.loader_states: list[Any] = []
        self._passes: Counter[int] = Counter()

    def start(self, loader: Any, length: int | None) -> Start:
        self._passes[id(loader)] += 1
        samples = self.steps * loader.per_step if self.steps else 0
        return Start(self.epoch, self.steps, self._passes[id(loader)] - 1, samples)


class Progress:
    """Lightning counts steps. This turns them into samples, which mean the same on any number of ranks.

    A loader offers `record(epoch)`, `per_step` and `steps_after(samples)`.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._resumer = trainer, Resumer.of(trainer)
        self.loader_states: list[Any] = []  # of loaders that keep their own place
        self._stored: ProgressState | None = None
        self._final: ProgressState | None = None
        self._anchor: tuple[Position, int] | None = None  # the samples done there, if the step size changed there

    def state_dict(self) -> ProgressState | None:
        if self._final is not None:
            return self._final
        loaders = training_loaders(self.trainer)
        if not loaders or not all(hasattr(loader, "record") for loader in loaders):
            return self._stored
        position = fit_loop.position_on_resume(self.trainer)
        return {
            "samples": self._samples_before(position, loaders[0].per_step),
            "loaders": [loader.record(position.epoch if position.steps else None) for loader in loaders],
        }

    def close(self) -> None:
        """At the end of a run: a checkpoint may be saved later, when the loaders and their data are gone."""
        self._final = self.state_dict()

    def restore(self, stored: ProgressState | None) -> None:
        """Take up a checkpoint that the Trainer is restoring. `stored` is None if it was made without lit_aug."""
        if (state := fit_loop.pending(self.trainer)) is None:
            return
        self._resumer.restore(state)
        self._stored, self._anchor, self._final = stored, None, None
        # Sharded strategies restore after the optimiser's set-up, which may have asked for the number of steps.
        discard_training_loaders(self.trainer)
        loader_states = fit_loop.take_loader_states(state)
        self.loader_states = loader_states if fit_loop.position(self.trainer).steps else []
        if stored is None and not loader_states and fit_loop.position(self.trainer).steps:
            warnings.warn(
                "The checkpoint was saved inside an epoch without lit_aug, so it does not say which samples were "
                "done. The rest of that epoch may repeat some and miss others",
                stacklevel=2,
            )

    def reconcile(self, loaders: list[Any]) -> None:
        """Compare new training loaders with those of the checkpoint, and find the same place in them."""
        stored, self._stored, self._final = self._stored, None, None
        if stored is None:
            return
        position, over = fit_loop.position(self.trainer), fit_loop.epoch_is_over(self.trainer)
        inside = position.steps > 0 and not over
        records = [loader.record(position.epoch if inside else None) for loader in loaders]
        change = _change(stored["loaders"], records)
        if change is None and position.steps == 0:
            return
        same_steps = [each["per_step"] for each in stored["loaders"]] == [each["per_step"] for each in records]
        if change is None and same_steps:
            self._anchor = (position, stored["samples"]) if len(loaders) == 1 else None
        elif not inside:
            self._go(Position(position.epoch + over, 0))
            if change is not None and not self._grows_on_purpose(stored["loaders"], records):
                _explain(change, f"Training goes on with epoch {position.epoch + over} on the new data")
        elif change is None and len(loaders) == 1 and (steps := loaders[0].steps_after(stored["samples"])) is not None:
            target = Position(position.epoch, steps) if steps < len(loaders[0]) else Position(position.epoch + 1, 0)
            fit_loop.move(self.trainer, target)
            self._anchor = (target, stored["samples"]) if target.epoch == position.epoch else None
        else:
            self._go(Position(position.epoch, 0))
            _explain(
                change or "the batch size or the number of ranks differs, and these loaders cannot be dealt out anew",
                f"The place in epoch {position.epoch} means nothing there, so that epoch starts over",
            )

    def start(self, loader: Any, length: int | None) -> Start | None:
        """Where the Trainer needs `loader` to begin, or None if someone else iterates it."""
        if not any(each is loader for each in training_loaders(self.trainer)):
            return None
        (epoch, steps), cycle = fit_loop.position(self.trainer), 0
        if length and cycles_short_loaders(self.trainer):
            cycle, steps = divmod(steps, length)
        samples = self._samples_before(Position(epoch, steps), loader.per_step)
        return Start(epoch, steps, cycle, samples, fit_loop.epoch_is_over(self.trainer))

    def _samples_before(self, position: Position, per_step: int) -> int:
        if self._anchor is None or self._anchor[0].epoch != position.epoch:
            return position.steps * per_step
        anchor, samples = self._anchor
        return samples + (position.steps - anchor.steps) * per_step

    def _grows_on_purpose(self, stored: list[LoaderState], records: list[LoaderState]) -> bool:
        """A run that reloads its loaders may add samples between epochs. Fewer may mean that it lost some state."""
        before, after = ([each["length"] or 0 for each in loaders] for loaders in (stored, records))
        reloads = self.trainer.reload_dataloaders_every_n_epochs > 0  # type: ignore[attr-defined]
        return reloads and len(before) == len(after) and sum(before) < sum(after)

    def _go(self, position: Position) -> None:
        self.loader_states = []
        if position != fit_loop.position(self.trainer):
            fit_loop.move(self.trainer, position)


def _change(stored: list[LoaderState], records: list[LoaderState]) -> str | None:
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
