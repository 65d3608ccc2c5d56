"""Which callbacks have had a hook that Lightning is calling, and calling it for only the others."""

import contextlib
import dis
import inspect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from lit_aug.compat.lightning import is_a, is_overridden, package_of

BATCH_END, VALIDATION_END, EPOCH_END = "on_train_batch_end", "on_validation_end", "on_train_epoch_end"
_MODULE = "LightningModule"  # among the owners of a hook


class Call(NamedTuple):
    """A hook that Lightning is calling on each of its owners in turn."""

    due: list[str]  # the owners that it has yet to call
    outputs: Any  # the training step's, for `on_train_batch_end`


def calls_in(trainer: Any, frames: Iterable[FrameType], *, has_failed: bool = False) -> dict[str, Call]:
    """By hook. Lightning notes its place nowhere but in its stack. An owner whose hook `has_failed` is still due."""
    calls = {}
    for frame in frames:
        if frame.f_code.co_name not in ("_call_callback_hooks", "_call_lightning_module_hook"):
            continue
        hook, running = frame.f_locals["hook_name"], frame.f_locals.get("callback", trainer.lightning_module)
        if hook in (BATCH_END, VALIDATION_END, EPOCH_END):
            owners = list(_owners(trainer, hook).items())
            place = next((place for place, (_, owner) in enumerate(owners) if owner is running), len(owners))
            due = [name for name, owner in owners[place if has_failed else place + 1 :] if _can_be_due(owner, hook)]
            calls[hook] = Call(due, frame.f_locals["args"][0] if hook == BATCH_END else None)
    return calls


def reading(trainer: Any, names: Collection[str], argument: str) -> list[str]:
    """Those of `names` whose `on_train_batch_end` uses its `"outputs"` or its `"batch"`."""
    place = ["outputs", "batch"].index(argument)
    return [
        name
        for name, owner in _owners(trainer, BATCH_END).items()
        if name in names and _reads(owner.on_train_batch_end, place if name == _MODULE else place + 2)
    ]


def end_batch(trainer: Any, due: Collection[str], outputs: Any, index: int) -> None:
    """Call `on_train_batch_end` for owners that do not read the batch."""
    call = package_of(trainer).trainer.call
    with only_for(trainer, due, BATCH_END):
        call._call_callback_hooks(trainer, BATCH_END, outputs, None, index)
        call._call_lightning_module_hook(trainer, BATCH_END, outputs, None, index)
    trainer._logger_connector.on_batch_end()


@contextlib.contextmanager
def only_for(trainer: Any, due: Collection[str], hook: str) -> Iterator[None]:
    """Silence `hook` for all other owners. They stay in the Trainer, since one of `due` may save their state."""
    with contextlib.ExitStack() as stack:
        for name, owner in _owners(trainer, hook).items():
            if name not in due:
                stack.enter_context(shadowed(owner, hook, _do_nothing))
        yield


@contextlib.contextmanager
def shadowed(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give `owner` another attribute for a while."""
    before = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(before)


def _owners(trainer: Any, hook: str) -> dict[str, Any]:
    """The callbacks and the module in the order in which Lightning calls `hook`, by names that outlast the run."""
    seen: Counter[str] = Counter()
    first, last = {}, {}
    for callback in trainer.callbacks:
        key = callback.state_key
        seen[key] += 1
        name = key if seen[key] == 1 else f"{key} {seen[key]}"
        if hook == EPOCH_END and is_a(callback, "callbacks.Checkpoint", "callbacks.EarlyStopping"):
            last[name] = callback
        else:
            first[name] = callback
    return first | {_MODULE: trainer.lightning_module} | last


def _can_be_due(owner: Any, hook: str) -> bool:
    if is_a(owner, "LightningModule"):
        return is_overridden(hook, owner) and getattr(owner, hook) is not _do_nothing
    if is_a(owner, "callbacks.ProgressBar"):  # it cannot close what it has not opened
        return False
    return getattr(getattr(owner, hook), "__qualname__", "") not in (f"Callback.{hook}", _do_nothing.__name__)


def _reads(method: Any, place: int) -> bool:
    """Whether a method's code names its positional argument at `place`. True if there is no telling."""
    if not inspect.ismethod(method) or not inspect.isfunction(method.__func__):
        return method is not _do_nothing
    code = method.__func__.__code__
    # Beyond the named ones comes `*args`, which is listed after the keyword-only arguments.
    index = place + 1 if place + 1 < code.co_argcount else code.co_argcount + code.co_kwonlyargcount
    if index >= len(code.co_varnames) or "locals" in code.co_names:
        return True
    name = code.co_varnames[index]
    used = [each.argval for each in dis.get_instructions(code) if "FAST" in each.opname]
    return name in code.co_cellvars or any(name in each if isinstance(each, tuple) else name == each for each in used)


def _do_nothing(*_: Any) -> None:
    pass
