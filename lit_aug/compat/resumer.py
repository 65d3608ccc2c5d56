"""Makes a resumed fit the unbroken one.

A checkpoint is saved from some hook, with a part of the step or of the epoch still to come. `Resumer` follows the
loop's stage and stores it with each rank's state. On a resume it restores that state and has Lightning run the part
that was left. It stands in for methods of one Trainer's loops, since no callback runs between the stages, and none
may stay in the Trainer for a save after the fit.
"""

import contextlib
import inspect
import math
import signal
import traceback
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from lightning.pytorch.utilities import move_data_to_device

from lit_aug.compat import fit_loop, hook_calls, rank_state
from lit_aug.compat.hook_calls import BATCH_END, EPOCH_END, VALIDATION_END, shadowed
from lit_aug.compat.lightning import is_a
from lit_aug.compat.rank_state import State

KEY = "lit_aug_resume"

# The stages of the loop, each with what is left to do.
_BEFORE_EPOCH = "before epoch"  # its opening hooks
_BEFORE_BATCH = "before batch"  # the next batch, or the epoch's end
_TRAINED = "trained"  # some `on_train_batch_end` hooks, any validation, and plateau schedulers that go by step
_VALIDATED = "validated"  # some `on_validation_end` hooks, and those schedulers
_CLOSING = "closing"  # some `on_train_epoch_end` hooks, and plateau schedulers that go by epoch

_NO_CALL = hook_calls.Call([], None)
_PATIENCE, _PATIENCE_AFTER_ERROR = 300, 10  # seconds that rank 0 waits for the others' states


def fail_on_sigterm(error: BaseException) -> None:
    """Lightning leaves with status 0, as if the run were complete."""
    if isinstance(error, SystemExit) and _is_sigterm(error):
        error.code = 128 + signal.SIGTERM


class _Start(NamedTuple):
    """What decides the draws from some moment on. Making a loader may draw, so it counts when that is due."""

    generators: State
    train_made: float  # the epoch in which the training loaders were made
    val_made: float
    has_val_loaders: bool


class Resumer:
    """One for each Trainer; see `of`."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.loop, self.epoch_loop = trainer, trainer.fit_loop, trainer.fit_loop.epoch_loop
        self._stage: str | None = None  # None outside the loop
        self._before: _Start | None = None  # of work that a resume does again
        self._metrics: Collection[str] | None = None  # during validation, those that training had updated
        self._failed_in: dict[str, hook_calls.Call] = {}
        self._cut_short: State | None = None  # from before the hooks that close an unfinished epoch
        self._final: State | None = None
        self._pending: State | None = None  # restored, but not yet taken up
        self._loaders_made = -math.inf  # the epoch from which a resumed run counts to its next reload
        self._saves = 0

    @classmethod
    def of(cls, trainer: Any) -> "Resumer":
        if isinstance(known := getattr(trainer.fit_loop.run, "__self__", None), cls):
            return known
        new = cls(trainer)
        vars(trainer._checkpoint_connector).update(
            dump_checkpoint=new._dump_checkpoint, restore_datamodule=new._restore_datamodule
        )
        vars(new.loop).update(
            run=new._run,
            on_run_start=new._start_run,
            on_advance_start=new._open_epoch,
            on_advance_end=new._close_epoch,
            on_run_end=new._end_run,
        )
        vars(new.epoch_loop).update(on_run_start=new._start_batches, advance=new._train, on_advance_end=new._end_step)
        vars(new.epoch_loop.val_loop).update(run=new._validate)
        return new

    def restore(self, state: fit_loop.LoopState) -> None:
        """Take up the checkpoint that the Trainer is restoring, whose fit loop has `state`."""
        self._pending = self.trainer._checkpoint_connector._loaded_checkpoint.get(KEY)
        self._stage = self._final = None
        fit_loop.settle(state, closes_epoch=self._pending is not None)

    # Following the loop

    def _start_run(self) -> None:
        self._stage = self._final = self._cut_short = self._metrics = None
        self._failed_in = {}
        type(self.loop).on_run_start(self.loop)
        if self._pending is not None and not self.loop.restarted_mid_epoch:
            self._resume_between_epochs(self._pending)

    def _open_epoch(self) -> None:
        if self._pending is None:
            self._enter(_BEFORE_EPOCH, is_repeated=True)
        type(self.loop).on_advance_start(self.loop)

    def _start_batches(self, fetcher: Any) -> None:
        type(self.epoch_loop).on_run_start(self.epoch_loop, fetcher)
        if self._pending is not None and self.loop.restarted_mid_epoch:
            self._resume_inside_epoch(self._pending)

    def _train(self, fetcher: Any) -> None:
        self._pending = self._final = self._cut_short = None  # what a Tuner's run within this one has left
        if self._batches.processed:  # a resume from the first batch opens the epoch again
            self._enter(_BEFORE_BATCH, is_repeated=True)
        with self._noting_failure():
            type(self.epoch_loop).advance(self.epoch_loop, fetcher)

    def _end_step(self, fetcher: Any) -> None:
        self._enter(_VALIDATED if self.epoch_loop._skip_next_val else _TRAINED)
        with self._noting_failure(then=_BEFORE_BATCH):
            type(self.epoch_loop).on_advance_end(self.epoch_loop, fetcher)

    def _validate(self) -> Any:
        val_loop = self.epoch_loop.val_loop
        if self.trainer.sanity_checking:
            return type(val_loop).run(val_loop)
        self._enter(_TRAINED, is_repeated=True)
        self._metrics = rank_state.updated_metrics(self.trainer).keys()
        if self._validates_only_to_stop():
            self._cut_short = self._state()
        outputs = type(val_loop).run(val_loop)
        self._enter(_VALIDATED)
        return outputs

    def _close_epoch(self) -> None:
        if self._batches.processed and not self.epoch_loop._num_ready_batches_reached():
            self._cut_short = self._cut_short or self._state()
        self._enter(_CLOSING)
        with self._noting_failure(then=_BEFORE_EPOCH):
            type(self.loop).on_advance_end(self.loop)

    def _end_run(self) -> None:
        self._enter(_BEFORE_EPOCH, is_repeated=True)
        type(self.loop).on_run_end(self.loop)
        # A later save may be on one rank alone, or follow other work that draws random numbers.
        self._final, self._stage, self._cut_short = self._of_all_ranks(), None, None

    def _enter(self, stage: str, *, is_repeated: bool = False) -> None:
        self._stage, self._metrics = stage, None
        self._before = self._now() if is_repeated else None

    def _now(self) -> _Start:
        val_loop = self.epoch_loop.val_loop
        return _Start(
            rank_state.generators(self._device),
            self.loop._last_train_dl_reload_epoch,
            val_loop._last_val_dl_reload_epoch,
            val_loop._combined_loader is not None,
        )

    @contextlib.contextmanager
    def _noting_failure(self, then: str | None = None) -> Iterator[None]:
        """A checkpoint may be saved once an exception has left the loop. `then` is the stage after the block."""
        try:
            yield
        except StopIteration:
            raise
        except BaseException as error:
            fail_on_sigterm(error)
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            self._failed_in = hook_calls.calls_in(self.trainer, frames, has_failed=True)
            if then is not None and _is_sigterm(error):  # raised when the stage is complete
                self._enter(then)
            raise
        if then is not None:
            self._enter(then)

    def _validates_only_to_stop(self) -> bool:
        if not self.trainer.should_stop or self.epoch_loop._num_ready_batches_reached():
            return False
        with shadowed(self.trainer, "should_stop", False):
            return not self.epoch_loop._should_check_val_fx(self.loop._data_fetcher)

    @property
    def _batches(self) -> Any:
        return self.epoch_loop.batch_progress.current

    @property
    def _device(self) -> Any:
        return self.trainer.strategy.root_device

    # Saving

    def _dump_checkpoint(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        connector = self.trainer._checkpoint_connector
        checkpoint = type(connector).dump_checkpoint(connector, *args, **kwargs)
        if "optimizer_states" in checkpoint:
            state = self._pending or self._final
            if state is None and self._stage is not None:
                state = self._of_all_ranks()
            if state is not None:
                checkpoint[KEY] = state
        if add := getattr(self.trainer.datamodule, "add_to_checkpoint", None):
            add(checkpoint)
        return checkpoint

    def _restore_datamodule(self) -> None:
        """Lightning gives a data module only what one of the same class name has stored."""
        connector, data = self.trainer._checkpoint_connector, self.trainer.datamodule
        type(connector).restore_datamodule(connector)
        checkpoint = connector._loaded_checkpoint
        if checkpoint and type(data).__qualname__ not in checkpoint and hasattr(data, "take_checkpoint"):
            data.take_checkpoint(checkpoint)

    def _of_all_ranks(self) -> State:
        state = dict(self._cut_short or self._state())
        if self._cut_short and self._stage in (_CLOSING, _BEFORE_EPOCH):
            state["due_on_stop"] = self._calls().get(EPOCH_END, _NO_CALL).due
        self._saves += 1
        patience = _PATIENCE_AFTER_ERROR if self.trainer.interrupted else _PATIENCE
        state["ranks"] = rank_state.on_rank_zero(state.pop("own"), self.trainer, str(self._saves), patience)
        return state

    def _state(self) -> State:
        trainer, stage, start = self.trainer, self._stage, self._before
        calls, hook = self._calls(), ""
        if stage == _CLOSING:
            hook = EPOCH_END
        elif VALIDATION_END in calls:
            stage, start, hook = _VALIDATED, None, VALIDATION_END
        elif BATCH_END in calls:
            stage, start, hook = _TRAINED, None, BATCH_END
        due, outputs = calls.get(hook, _NO_CALL)
        needs_outputs = hook == BATCH_END and hook_calls.reading(trainer, due, "outputs")
        metrics = rank_state.updated_metrics(trainer) if self._metrics is None else self._metrics
        start = start or self._now()
        return {
            "stage": stage,
            "due": due,
            "due_on_stop": None,  # the closing hooks that are left of an epoch that was cut short
            "epoch": trainer.current_epoch,
            "batches": self._batches.processed,
            "logger_step": self.epoch_loop._batches_that_stepped,
            "train_made": start.train_made,
            "val_made": start.val_made,
            "has_val_loaders": start.has_val_loaders,
            "own": {
                "generators": rank_state.storable(start.generators),
                "gradients": rank_state.gradients(trainer) if self._accumulates(stage) else {},
                "logged": rank_state.logged(trainer, metrics, with_step=stage == _TRAINED),
                **(rank_state.step_outputs(outputs) if needs_outputs else {}),
            },
        }

    def _calls(self) -> dict[str, hook_calls.Call]:
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        return hook_calls.calls_in(self.trainer, frames) | self._failed_in

    def _accumulates(self, stage: str | None) -> bool:
        if stage in (_BEFORE_EPOCH, _CLOSING) or fit_loop.epoch_is_over(self.trainer):
            return False
        is_manual = not self.trainer.lightning_module.automatic_optimization
        return is_manual or self._batches.processed % self.trainer.accumulate_grad_batches != 0

    # Resuming

    def _run(self) -> None:
        loop, saved = self.loop, self._pending
        if saved is not None:
            self._make_training_loaders(saved)
        type(loop).run(loop)
        if saved is None or saved is not self._pending or not self._has_work(saved):
            return
        # Lightning has found no step left to train, but the last one's validation or hooks are.
        loop.reset()
        loop.on_run_start()
        if self._pending is not None:
            loop.on_advance_start()
            loop.advance()
            with contextlib.ExitStack() as stack:
                if saved["due_on_stop"] is not None:
                    stack.enter_context(hook_calls.only_for(self.trainer, saved["due_on_stop"], EPOCH_END))
                loop.on_advance_end()
        loop.on_run_end()

    def _has_work(self, saved: State) -> bool:
        if self.loop._combined_loader is None or not self.loop.max_batches:
            return False
        if saved["due_on_stop"] is not None:
            return bool(saved["due_on_stop"])
        return saved["stage"] in (_TRAINED, _VALIDATED) or bool(saved["due"])

    def _make_training_loaders(self, saved: State) -> None:
        """Keep the rhythm of `reload_dataloaders_every_n_epochs`."""
        loop, made = self.loop, saved["train_made"]
        before = _comparable(rank_state.generators(self._device))
        loop.setup_data()
        has_drawn = before != _comparable(rank_state.generators(self._device))
        is_due = self.trainer.current_epoch - made >= self.trainer.reload_dataloaders_every_n_epochs
        # Loaders that are due are made once more only if the generators or the hooks may change them.
        if not is_due or (not fit_loop.position(self.trainer).steps and (has_drawn or self._has_work(saved))):
            self._loaders_made = made
        else:
            self._loaders_made = loop._last_train_dl_reload_epoch

    def _resume_between_epochs(self, saved: State) -> None:
        trainer = self.trainer
        closes = saved["stage"] != _BEFORE_EPOCH and trainer.current_epoch == saved["epoch"] + 1
        # An epoch that starts over, on other data, has no use for its sums.
        self._take_up(saved, with_sums=closes or saved["stage"] == _BEFORE_EPOCH)
        if not closes:
            return
        epochs, batches = self.loop.epoch_progress, self.epoch_loop.batch_progress
        for counter in (epochs.current, epochs.total):
            counter.processed = counter.completed = saved["epoch"]
        count = trainer.num_training_batches if math.isfinite(trainer.num_training_batches) else saved["batches"]
        batches.current.reset()
        batches.current.increment_by(count)
        batches.is_last_batch = True
        self._finish_step(saved)
        with contextlib.ExitStack() as stack:
            if saved["stage"] == _CLOSING:
                stack.enter_context(hook_calls.only_for(trainer, saved["due"], EPOCH_END))
                if not saved["due"]:  # the first run has logged the epoch
                    connector = trainer._logger_connector
                    stack.enter_context(shadowed(connector, "update_train_epoch_metrics", connector.reset_results))
            self.loop.on_advance_end()

    def _resume_inside_epoch(self, saved: State) -> None:
        self._take_up(saved, with_sums=True)
        ranks = saved["ranks"]
        if len(ranks) == self.trainer.world_size and None not in ranks:
            gradients = ranks[self.trainer.global_rank]["gradients"]
        else:
            gradients = rank_state.mean_gradients([each["gradients"] for each in ranks if each is not None])
        rank_state.set_gradients(gradients, self.trainer)
        self._finish_step(saved)

    def _take_up(self, saved: State, *, with_sums: bool) -> None:
        """From here on, Lightning runs as if it had never stopped."""
        trainer, val_loop = self.trainer, self.epoch_loop.val_loop
        for loop in (self.loop, self.epoch_loop, val_loop):
            loop.on_iteration_done()
        self.epoch_loop._batches_that_stepped = saved["logger_step"]
        for callback in trainer.callbacks:
            if is_a(callback, "callbacks.GradientAccumulationScheduler"):  # it acts only when an epoch opens
                trainer.accumulate_grad_batches = callback.get_accumulate_grad_batches(saved["epoch"])
        # Making loaders may draw random numbers, so it must happen where it does in the unbroken run.
        if not saved["has_val_loaders"]:
            val_loop._combined_loader = None
        elif trainer.enable_validation and val_loop._combined_loader is None:
            trainer.validating = True
            val_loop.setup_data()
            trainer.training = True
        self.loop._last_train_dl_reload_epoch = self._loaders_made
        val_loop._last_val_dl_reload_epoch = saved["val_made"]

        own = self._own(saved)
        if with_sums:  # on every rank, since they reduce them together
            rank_state.set_logged((own or _any_rank(saved))["logged"], trainer)
        if own is not None:
            rank_state.set_generators(own["generators"], self._device)
        self._pending = None
        self._enter(_BEFORE_BATCH if self._batches.processed else _BEFORE_EPOCH)

    def _own(self, saved: State) -> State | None:
        return dict(enumerate(saved["ranks"])).get(self.trainer.global_rank)

    def _finish_step(self, saved: State) -> None:
        trainer, stage = self.trainer, saved["stage"]
        if stage == _VALIDATED:
            self._enter(_VALIDATED)
            trainer.validating = True
            with hook_calls.only_for(trainer, saved["due"], VALIDATION_END), torch.no_grad():
                self.epoch_loop.val_loop._on_evaluation_end()
            trainer.training = True
        # As after a batch. Otherwise Lightning would take the epoch's sums for final, or start them anew.
        trainer._logger_connector._first_loop_iter = False
        if stage == _TRAINED and saved["due"]:
            self._end_batch(saved["due"], self._own(saved) or _any_rank(saved))
        if stage in (_TRAINED, _VALIDATED):
            self.epoch_loop._skip_next_val = stage == _VALIDATED
            self.epoch_loop.on_advance_end(self.loop._data_fetcher)

    def _end_batch(self, due: list[str], own: State) -> None:
        lost = set(hook_calls.reading(self.trainer, due, "batch"))
        if "outputs" not in own:
            lost.update(hook_calls.reading(self.trainer, due, "outputs"))
        if lost:
            warnings.warn(
                f"The checkpoint was saved before on_train_batch_end of {', '.join(sorted(lost))}, which reads a batch "
                "or outputs that a checkpoint does not hold. That one call is left out",
                stacklevel=2,
            )
        self._enter(_TRAINED)
        outputs = move_data_to_device(own.get("outputs"), self._device)
        hook_calls.end_batch(self.trainer, set(due) - lost, outputs, self.epoch_loop.batch_idx)


def _any_rank(saved: State) -> State:
    return next(each for each in saved["ranks"] if each is not None)


def _is_sigterm(error: BaseException) -> bool:
    return is_a(error, "utilities.exceptions.SIGTERMException")


def _comparable(generators: State) -> State:
    tensors = {name: each.tolist() for name, each in generators.items() if torch.is_tensor(each)}
    return rank_state.storable(generators) | tensors
