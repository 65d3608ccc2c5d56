"""Operations as the `GraphDef` that TensorBoard draws."""

from collections import Counter
from typing import Any

from lit_aug.callbacks.graphs.capture import Node, needed

_GRAPH_VERSION = 22  # what torch's own writer declares


def graph_def(nodes: list[Node]) -> Any:
    """Weights are shown on the operations that use them."""
    from tensorboard.compat.proto.graph_pb2 import GraphDef  # slow to import

    graph = GraphDef(versions={"producer": _GRAPH_VERSION})
    names: dict[Node, str] = {}
    taken: Counter[str] = Counter()
    for node in needed(nodes):
        name = "/".join(part.replace("/", "_").replace(":", "_") for part in (*node.scope, node.name))
        names[node] = f"{name}_{taken[name]}" if taken[name] else name
        taken[name] += 1
        entry = graph.node.add(name=names[node], op=node.op, input=dict.fromkeys(names[each] for each in node.sources))
        for result in node.results[:1]:
            sides = [{"size": side if isinstance(side, int) else -1} for side in result.shape]
            entry.attr["_output_shapes"].list.shape.add(dim=sides)
            entry.attr["element"].s = str(result.dtype).removeprefix("torch.").encode()
        if node.weights:
            entry.attr["weights"].s = ", ".join(node.weights).encode()
    return graph
