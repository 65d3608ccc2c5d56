"""Two ways from a replay to a list of operations: `torch.export`, and tracing one real run."""

import contextlib
import dataclasses
import functools
import io
import logging
import warnings
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lit_aug.callbacks.graphs.replay import Replay
from lit_aug.compat.tracing import TorchDispatchMode, holds_subgraphs, written_through
from lit_aug.core.nested import tensors_in


@dataclasses.dataclass(eq=False)
class Node:
    """An operation, an input or an output."""

    name: str
    op: str
    scope: tuple[str, ...]
    results: list[Tensor]
    sources: list["Node"] = dataclasses.field(default_factory=list)
    weights: list[str] = dataclasses.field(default_factory=list)


Stack = list[tuple[str, str, int]]  # the modules being called: path, class, and earlier calls


def exported(replay: Replay) -> list[Node]:
    """Computes nothing, and keeps operations whole, but fails where the path depends on the data."""
    with _quiet():
        result = torch.export.export(replay, tuple(replay.inputs.values()), strict=False)
    nodes: dict[Any, Node] = {}
    names = dict(zip(result.graph_signature.user_inputs, replay.inputs, strict=True))
    weights = {spec.arg.name: spec.target for spec in result.graph_signature.input_specs if spec.target}
    for step in result.graph.nodes:
        results = tensors_in(step.meta.get("val"))
        if holds_subgraphs(step.target):
            raise NotImplementedError(f"export hides the operations inside {step.target}")
        if step.name in names:
            nodes[step] = Node(names[step.name], "input", ("input",), results)
        elif step.op == "call_function" and (results or step.users):
            op = _op_name(step.target)
            nodes[step] = Node(op, op, _scope(replay, _stack_of(step)), results)
            nodes[step].sources = [nodes[each] for each in step.all_input_nodes if each in nodes]
            used = [each for each in step.all_input_nodes if each.name in weights and "val" in each.meta]
            nodes[step].weights = [_weight(weights[each.name], each.meta["val"]) for each in used]
    ends = result.call_spec.out_spec.unflatten(result.graph.output_node().args[0]).items()
    return [*nodes.values(), *(_output(name, end.meta["val"], nodes.get(end)) for name, end in ends)]


def traced(replay: Replay) -> list[Node]:
    """Runs the replay once, and shows the path that this input took."""
    tracer = _Tracer(replay)
    for path, module in replay.model.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(functools.partial(tracer.enter, path), prepend=True)
            module.register_forward_hook(tracer.leave, always_call=True)
    with _quiet(), torch.compiler.set_stance("force_eager"), tracer:
        ends = replay(*replay.inputs.values()).items()
    return [*tracer.nodes, *(_output(name, tensor, tracer.producers.get(id(tensor))) for name, tensor in ends)]


def needed(nodes: list[Node]) -> list[Node]:
    """Those that lead to an output, and those fed by an input, which may act in place or through a view."""
    fed: set[Node] = set()
    for node in nodes:
        if node.op == "input" or fed.intersection(node.sources):
            fed.add(node)
    needed = fed | {node for node in nodes if node.op == "output"}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.sources)
    return [node for node in nodes if node in needed]


class _Tracer(TorchDispatchMode):
    """In place of `torch.jit.trace`, which is deprecated, and whose parser fails on complex convolutions."""

    supports_higher_order_operators = True

    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self.replay = replay
        self.nodes = [Node(name, "input", ("input",), [_shape_only(each)]) for name, each in replay.inputs.items()]
        self.producers = {id(tensor): node for tensor, node in zip(replay.inputs.values(), self.nodes, strict=True)}
        self._weights = {id(each): path for path, each in replay.model.state_dict(keep_vars=True).items()}
        self._stack: Stack = []
        self._calls: Counter[str] = Counter()

    def enter(self, path: str, module: nn.Module, args: Any) -> None:
        self._stack.append((path, type(module).__name__, self._calls[path]))
        self._calls[path] += 1

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self._stack.pop()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        given, results = tensors_in((args, kwargs)), tensors_in(output)
        op = _op_name(func)
        node = Node(op, op, _scope(self.replay, self._stack), [_shape_only(each) for each in results])
        node.sources = [self.producers[id(each)] for each in given if id(each) in self.producers]
        node.weights = [_weight(self._weights[id(each)], each) for each in given if id(each) in self._weights]
        self.nodes.append(node)
        for tensor in results:
            self._set_producer(tensor, node)
            if (whole := written_through(func, tensor)) is not None:
                self._set_producer(whole, node)
        return output

    def _set_producer(self, tensor: Tensor, node: Node) -> None:
        # Activations are freed as usual, and a later tensor may get the same id.
        self.producers[id(tensor)] = node
        weakref.finalize(tensor, self.producers.pop, id(tensor), None)


def _shape_only(tensor: Tensor) -> Tensor:
    return torch.empty(() if tensor.is_nested else tensor.shape, dtype=tensor.dtype, device="meta")


def _output(name: str, tensor: Tensor, source: Node | None) -> Node:
    return Node(name or "0", "output", ("output",), [tensor], [source] if source else [])


def _op_name(target: Any) -> str:
    return str(getattr(getattr(target, "overloadpacket", target), "__name__", target))


def _weight(path: str, tensor: Tensor) -> str:
    return f"{path.rpartition('.')[2]} {list(tensor.shape)}"


def _stack_of(step: torch.fx.Node) -> Stack:
    entries = step.meta.get("nn_module_stack", {}).items()
    return [
        (path.removeprefix("model."), kind.rpartition(".")[2], int(key.partition("@")[2] or 0))
        for key, (path, kind) in entries
        if path.startswith("model.")
    ]


def _scope(replay: Replay, stack: Stack) -> tuple[str, ...]:
    """`("Net", "Sequential[body]", "ReLU[1]")`. A module's later calls get boxes of their own, as `ReLU[1@1]`."""
    scope, parent = [type(replay.model).__name__], ""
    for path, kind, earlier in stack:
        if path:
            scope.append(f"{kind}[{path.removeprefix(parent)}{f'@{earlier}' if earlier else ''}]")
            parent = f"{path}."
    return tuple(scope)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """A failing export prints whole graphs, and the caller has one line to say."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
