"""Turns calls of a model into one module from plain tensors to plain tensors, on a copy of the model."""

from typing import Any

from torch import Tensor, nn

from lit_aug.callbacks.calls import ModuleCall
from lit_aug.callbacks.graphs.copying import copied
from lit_aug.core.images import plain
from lit_aug.core.nested import named_tensors, tensors_in, with_tensors


class Replay(nn.Module):
    """Repeats `calls`, feeding a call with an earlier one's result wherever the step did.

    Attributes:
        model: The copy, in evaluation mode.
        inputs: Plain copies of the tensors that no call made, by name.
    """

    def __init__(self, model: nn.Module, calls: list[ModuleCall]) -> None:
        super().__init__()
        memo: dict[int, Any] = {}
        self.model = copied(model, memo)
        for module in self.model.modules():
            module.training = False  # not `eval()`, which a user may have overridden
        self.calls = [call._replace(module=copied(call.module, memo)) for call in calls]
        self.inputs: dict[str, Tensor] = {}
        self._input_ids: list[int] = []
        made: set[int] = set()
        for call in calls:
            for path, tensor in named_tensors(dict(enumerate(call.args)) | call.kwargs, call.name).items():
                if id(tensor) not in made and id(tensor) not in self._input_ids:
                    self._input_ids.append(id(tensor))
                    self.inputs[path] = plain(tensor).detach().clone()
            made |= {id(tensor) for tensor in tensors_in(call.output)}

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        values = dict(zip(self._input_ids, inputs, strict=True))
        results: dict[str, Tensor] = {}

        def value_of(recorded: Tensor) -> Tensor:
            return values[id(recorded)]

        for call in self.calls:
            args, kwargs = with_tensors((call.args, call.kwargs), value_of)
            used = {id(tensor) for tensor in tensors_in((args, kwargs))}
            made = named_tensors(call.module(*args, **kwargs), call.name)
            recorded = named_tensors(call.output, call.name)
            values |= {id(tensor): made[path] for path, tensor in recorded.items() if path in made}
            results = {path: tensor for path, tensor in results.items() if id(tensor) not in used} | made
        return results
