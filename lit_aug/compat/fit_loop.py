"""Reads and sets Lightning's position in the training loop.

Lightning restores its counters in a way that depends on the hook that saved them, and in several cases replays or
drops part of an epoch. So a checkpoint's counters are rewritten to one of two states that it resumes faithfully:
before an epoch, or inside one.
"""

from typing import Any, NamedTuple

from lightning.pytorch import Trainer

LoopState = dict[str, Any]

_EPOCHS, _BATCHES = "epoch_progress", "epoch_loop.batch_progress"
_VALIDATION = "epoch_loop.val_loop.batch_progress"
_STAGES = ("ready", "started", "processed", "completed")


class Position(NamedTuple):
    """Where training goes on."""

    epoch: int
    steps: int  # batches of that epoch that are done


def pending(trainer: Trainer) -> LoopState | None:
    """The fit loop's state in a checkpoint that is being restored."""
    if trainer.state.fn != "fit":
        return None
    return trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")


def position(trainer: Trainer) -> Position:
    """Where the running loop is, or where it will be once it is restored."""
    state = _state(trainer)
    epochs = state[_EPOCHS]["current"]
    inside = epochs["started"] > epochs["processed"]
    return Position(epochs["processed"], state[_BATCHES]["current"]["processed"] if inside else 0)


def position_on_resume(trainer: Trainer) -> Position:
    """Where a checkpoint that is saved at this moment goes on."""
    return _resumes_at(_state(trainer))


def epoch_is_over(trainer: Trainer) -> bool:
    """Whether the last batch is done, and only the epoch's closing hooks are left."""
    return position(trainer).steps > 0 and _had_last_batch(_state(trainer))


def _skips_epoch_end(state: LoopState) -> bool:
    """Whether a checkpoint was saved with an epoch's last batch. Lightning goes on with the next epoch then."""
    epochs, batches = state[_EPOCHS]["current"], state[_BATCHES]["current"]
    is_open = epochs["started"] > epochs["processed"]
    return is_open and _had_last_batch(state) and batches["completed"] < batches["processed"]


def settle(state: LoopState, *, closes_epoch: bool) -> None:
    """Rewrite a checkpoint's counters so that Lightning goes on right after the last batch that it trained.

    With `closes_epoch`, the caller sees to the end of an epoch that has had its last batch.
    """
    to = _resumes_at(state)
    if closes_epoch and to.steps and _had_last_batch(state):
        to = Position(to.epoch + 1, 0)
    _set(state, to)
    # An interrupted validation starts again from its first batch, and Lightning would stop it early.
    state[_VALIDATION]["current"] = dict.fromkeys(_STAGES, 0)


def take_loader_states(state: LoopState) -> list[Any]:
    """Remove the states of loaders that keep their own place, which Lightning may hand over too late."""
    return state["state_dict"].pop("combined_loader", [])


def move(trainer: Trainer, to: Position) -> None:
    """Change the position that a resumed run starts from."""
    if (state := pending(trainer)) is not None:
        _set(state, to)
    else:
        state = trainer.fit_loop.state_dict()
        _set(state, to)
        trainer.fit_loop.load_state_dict(state)


def _state(trainer: Trainer) -> LoopState:
    loop = trainer.fit_loop
    return pending(trainer) or {
        _EPOCHS: loop.epoch_progress.state_dict(),
        _BATCHES: loop.epoch_loop.batch_progress.state_dict(),
    }


def _had_last_batch(state: LoopState) -> bool:
    batches = state[_BATCHES]["current"]
    return state[_BATCHES]["is_last_batch"] and batches["ready"] == batches["processed"]


def _resumes_at(state: LoopState) -> Position:
    epochs, batches = state[_EPOCHS]["current"], state[_BATCHES]["current"]
    epoch, steps = epochs["processed"], batches["processed"]
    if epochs["started"] > epoch:
        return Position(epoch + 1, 0) if _skips_epoch_end(state) else Position(epoch, steps)
    # `max_steps` and `max_time` close an epoch that has batches left.
    cut_short = epoch > 0 and steps > 0 and not _had_last_batch(state)
    return Position(epoch - 1, steps) if cut_short else Position(epoch, 0)


def _set(state: LoopState, to: Position) -> None:
    batches, inside = state[_BATCHES], to.steps > 0
    # Lightning counts a batch as completed only after the hook that saves it, and makes up for that on resume.
    uncounted = batches["current"]["completed"] < batches["current"]["processed"]
    if uncounted and not inside:
        state["epoch_loop.state_dict"]["_batches_that_stepped"] += 1
    batches["is_last_batch"] = inside and _had_last_batch(state)
    for scope, done in (("current", to.steps), ("total", batches["total"]["processed"])):
        batches[scope] = dict.fromkeys(_STAGES, done) | {"completed": done - (uncounted and inside)}
        begun = to.epoch + inside
        state[_EPOCHS][scope] = dict(zip(_STAGES, (begun, begun, to.epoch, to.epoch), strict=True))
