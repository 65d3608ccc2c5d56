"""Writes a model's graph, with or without a Trainer."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lit_aug.callbacks import loggers
from lit_aug.callbacks.base import Observer
from lit_aug.callbacks.calls import CallRecorder, ModuleCall, has_forward, has_weights, networks_in, unwrapped
from lit_aug.callbacks.context import is_sharded
from lit_aug.callbacks.graphs.capture import Node, exported, traced
from lit_aug.callbacks.graphs.page import graph_page
from lit_aug.callbacks.graphs.proto import graph_def
from lit_aug.callbacks.graphs.replay import Replay
from lit_aug.callbacks.scores import holds_rows
from lit_aug.compat.tracing import add_graph_def, is_summary_writer
from lit_aug.core.errors import DataError, InputTypeError
from lit_aug.core.files import write_atomically
from lit_aug.core.images import plain
from lit_aug.core.nested import tensors_in, with_tensors
from lit_aug.core.random import preserved_rng

_LONGEST_REASON = 300


class NoGraph(Exception):
    """Holds the reason."""


def log_graph(writer: Any, model: nn.Module, inputs: Any) -> bool:
    """Write the graph of `model`, without a Trainer.

    The graph is taken from a copy in evaluation mode, so the model and the random generators are left as they are.
    The copy runs only those hooks that are methods of a module.

    Args:
        writer: torch's or tensorboardX's `SummaryWriter`, or Lightning's logger for TensorBoard, W&B or MLflow.
        model: Any module, also a compiled or DDP-wrapped one. Without a `forward`, its one child network is used.
        inputs: The argument of `forward`, a tuple of them, or a dict of them by name. Tensors may be of any
            subclass and on any device, and may sit in dicts, namedtuples and dataclasses.

    Returns:
        Whether a graph was written. If not, one warning gives the reason.

    Examples:
        >>> import torch
        >>> from torch.utils.tensorboard import SummaryWriter
        >>> from lit_aug import log_graph
        >>> with SummaryWriter("graph") as writer:
        ...     log_graph(writer, torch.nn.Linear(4, 2), torch.rand(1, 4))
        True
    """
    if not (loggers.is_tensorboard(writer) or loggers.shows_pages(writer) or is_summary_writer(writer)):
        raise InputTypeError(
            f"writer must be a TensorBoard SummaryWriter, or a {loggers.SHOWING_LOGGERS}, got {type(writer).__name__}"
        )
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"model must be an nn.Module, got {type(model).__name__}")
    try:
        _send(writer, _graph_of_example(unwrapped(model), inputs), 0)
    except NoGraph as reason:
        warnings.warn(f"log_graph writes no graph: {reason}", stacklevel=2)
        return False
    return True


class GraphLogger(Observer):
    """Writes the model's graph once, on rank 0: to TensorBoard, as a page to W&B and MLflow, or else as `graph.html`.

    The input is `example_input_array`, or else what the networks receive in the first step. The graph is taken
    from a copy, as `log_graph` does. If that fails, one warning gives the reason and the run goes on.

    Examples:
        >>> from pathlib import Path
        >>> import lightning as L
        >>> import torch
        >>> import lit_aug
        >>> model, logger = lit_aug.Classifier(torch.nn.Linear(4, 2)), L.pytorch.loggers.CSVLogger("logs")
        >>> trainer = L.Trainer(devices=1, callbacks=[lit_aug.GraphLogger()], logger=logger, enable_progress_bar=False)
        >>> _ = trainer.predict(model, torch.utils.data.DataLoader(torch.rand(2, 4)))
        >>> "Classifier/Linear[network]" in Path(logger.log_dir, "graph.html").read_text()
        True
    """

    def __init__(self) -> None:
        super().__init__()
        self._recorder = CallRecorder()
        self._done: set[tuple[str, ...]] = set()  # by log folders, since a callback may serve several Trainers
        self._is_recording = False

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._recorder.close()
        self._is_recording = False

    def _on_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        if (folders := _folders(trainer)) in self._done:
            return
        self._done.add(folders)
        if not folders:
            self._say_once("logger", "writes no graph: the Trainer has no logger")
        elif is_sharded(trainer):
            self._say_once("graph", "writes no graph: one rank alone cannot run a sharded model")
        elif not self._write_example(trainer, pl_module):
            self._recorder.start({"": pl_module} | networks_in(pl_module))
            self._is_recording = True

    def _on_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if not self._is_recording:
            return
        calls, self._is_recording = _network_calls(self._recorder.stop()), False
        try:
            with trainer.precision_plugin.forward_context():
                graph = _graph(pl_module, calls)
        except NoGraph as reason:
            self._say_once("graph", f"writes no graph: {reason}")
        else:
            self._write(trainer, graph)

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = on_predict_batch_start = _on_batch_start
    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _on_batch_end

    def _write_example(self, trainer: Trainer, module: LightningModule) -> bool:
        if module.example_input_array is None:
            return False
        try:
            with trainer.precision_plugin.forward_context():
                graph = _graph_of_example(module, module.example_input_array, trainer.precision_plugin.convert_input)
        except NoGraph:
            return False  # the first step shows what the model really takes
        self._write(trainer, graph)
        return True

    def _write(self, trainer: Trainer, graph: list[Node]) -> None:
        showing = [each for each in trainer.loggers if loggers.is_tensorboard(each) or loggers.shows_pages(each)]
        for logger in showing:
            with self._or_warning_of(logger):
                _send(logger, graph, trainer.global_step)
        if not showing:
            try:
                write_atomically(path := f"{loggers.run_folder(trainer)}/graph.html", graph_page(graph).encode())
                self._say_once("logger", f"has no {loggers.SHOWING_LOGGERS}, and saves the graph as {path}")
            except (DataError, OSError) as error:
                self._say_once("graph", f"writes no graph: {error}")


def _folders(trainer: Trainer) -> tuple[str, ...]:
    return tuple(f"{each.save_dir}/{each.name}/{each.version}" for each in trainer.loggers)


def _network_calls(calls: list[ModuleCall]) -> list[ModuleCall]:
    """The module's own forward; else each child's first call, without losses and unrelated preprocessing."""
    if own := [call for call in calls if not call.name]:
        return own[:1]
    kept: dict[str, ModuleCall] = {}
    made: set[int] = set()
    for call in calls:
        follows = any(id(tensor) in made for tensor in tensors_in((call.args, call.kwargs)))
        if has_weights(call.module) or (follows and holds_rows(call.output)):
            kept.setdefault(call.name, call)
            made |= {id(tensor) for tensor in tensors_in(call.output)}
    return list(kept.values()) or calls[:1]


def _graph_of_example(model: nn.Module, inputs: Any, cast: Any = None) -> list[Node]:
    name, network = "", model
    if not has_forward(model):
        children = networks_in(model)
        learned = {name: child for name, child in children.items() if has_weights(child)}
        if len(candidates := learned or children) != 1:
            raise NoGraph(f"{type(model).__name__} has no forward; pass one of its networks, {list(candidates)}")
        [(name, network)] = candidates.items()

    def prepared(tensor: Tensor) -> Tensor:
        moved = plain(tensor).detach().to(_device(model) or tensor.device)
        return cast(moved) if cast else moved

    reasons = []
    for args, kwargs in _argument_candidates(unwrapped(network), with_tensors(inputs, prepared)):
        try:
            return _graph(model, [ModuleCall(name, network, args, kwargs, None)])
        except NoGraph as reason:
            reasons.append(reason)
    raise reasons[0]


def _argument_candidates(network: nn.Module, inputs: Any) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    """`inputs` as one argument and, if it is a container, unpacked. What fits the signature comes first."""
    candidates: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((inputs,), {})]
    if isinstance(inputs, tuple | list):
        candidates.insert(hasattr(inputs, "_fields"), (tuple(inputs), {}))
    elif isinstance(inputs, Mapping):
        candidates.insert(0, ((), dict(inputs)))

    def misfits(candidate: Any) -> bool:
        try:
            inspect.signature(network.forward).bind(*candidate[0], **candidate[1])
        except (TypeError, ValueError):
            return True
        return False

    return sorted(candidates, key=misfits)


def _graph(model: nn.Module, calls: list[ModuleCall]) -> list[Node]:
    if not calls:
        raise NoGraph("the first step called neither the module's forward nor a child network")
    with preserved_rng(_device(model) or torch.device("cpu")), torch.inference_mode(False), torch.no_grad():
        for capture in (exported, traced):
            try:
                return capture(Replay(model, calls))
            except Exception as error:  # a user's model can raise anything
                reason = f"{type(error).__name__}: {' '.join(str(error).split())[:_LONGEST_REASON]}"
    raise NoGraph(f"the model can be neither exported nor traced ({reason})")


def _device(model: nn.Module) -> torch.device | None:
    return next((tensor.device for tensor in (*model.parameters(), *model.buffers())), None)


def _send(writer: Any, graph: list[Node], step: int) -> None:
    if loggers.shows_pages(writer):
        loggers.send_page(writer, graph_page(graph), "graph", step)
    else:
        add_graph_def(writer.experiment if loggers.is_tensorboard(writer) else writer, graph_def(graph))
