"""The checkpoint that `init_from` names."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lit_aug.checkpoint import HAND_BUILT, check_task, read_checkpoint, record_of
from lit_aug.checkpoint.record import Record
from lit_aug.compat.tracing import renamed_for
from lit_aug.core import files
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.tasks import layers


class Source:
    """Gives its weights once. After that it holds only what the new run needs until it has trained.

    Attributes:
        arguments: Those that built its task.
        state: What its task has stored beside the weights.
        outputs: How many logits a classifier gives.
        heads: The weights of each of a classifier's heads, once they have been replaced.
    """

    def __init__(self, path: str | Path, task: str, device: str = "cpu") -> None:
        if not isinstance(path, str | Path):
            raise InputTypeError(f"init_from must be a checkpoint's path or URL, got a {type(path).__name__}")
        checkpoint = read_checkpoint(path, device, "init_from")
        self.state, self.path = record_of(checkpoint), files.absolute(path)
        if "model" not in self.state:
            raise DataError(f"init_from must be a checkpoint of a lit_aug Classifier or Colorizer, but {path} is not")
        try:
            check_task(checkpoint, task)
        except DataError as error:
            raise DataError(f"init_from: {error}") from None
        self.record, self.arguments = Record.of(checkpoint), self.state["model"]["init_args"]
        self.outputs = outputs_in(self.state) or self.arguments.get("num_classes")
        self.heads: list[dict[str, Tensor]] = []
        self._weights = network_weights(checkpoint["state_dict"])

    @property
    def network(self) -> Any:
        """The name or the config."""
        if (network := self.arguments["network"]) == HAND_BUILT:
            raise DataError(f"the network of {self.path} was built by hand and cannot be rebuilt; pass it as network=")
        return network

    def load_into(self, network: nn.Module, new: tuple[str, ...] = ()) -> int | None:
        """Make `network` the stored one, but for keys that begin with `new`. If its head had another width, that."""
        heads = layers.of_other_width(network, self._weights, self.outputs)
        own = renamed_for(None, network.state_dict())
        weights = {key: each for key, each in own.items() if key.startswith(new)} | self._weights
        if problem := _difference(own, weights, [start + name for start in heads for name in ("weight", "bias")]):
            raise InputError(f"init_from must be a checkpoint of the same network, but {self.path} {problem}")
        width = next((len(head.weight) for head in heads.values()), None)
        for head in heads.values():
            layers.renew(head, self.outputs)
        network.load_state_dict(renamed_for(network, weights))
        self._weights = {}
        return width


def outputs_in(state: Mapping[str, Any]) -> Any:
    """The logits of the classifier that has stored `state`, if it knew them."""
    return 1 if state.get("labels") == "binary" else state.get("num_classes")


def network_weights(state_dict: dict[str, Tensor], prefix: str = "network.") -> dict[str, Tensor]:
    weights = renamed_for(None, state_dict)
    return {key.removeprefix(prefix): each for key, each in weights.items() if key.startswith(prefix)}


def check_resumable(given: str, stored: str | None) -> None:
    """A run may be resumed with the `init_from` that it began with, also if that file has moved."""
    if stored is None or (not files.is_same(given, stored) and files.is_file(stored)):
        raise InputError(f"init_from starts a new run, but ckpt_path resumes one that did not start from {given}")


def _difference(own: Mapping[str, Any], stored: Mapping[str, Any], of_any_shape: Collection[str]) -> str | None:
    if extra := [key for key in stored if key not in own]:
        return f"has {extra[0]}, which this network lacks"
    for key, value in own.items():
        if key not in stored:
            return f"lacks {key}"
        is_known = isinstance(value, Tensor) and not nn.parameter.is_lazy(value) and key not in of_any_shape
        if is_known and value.shape != stored[key].shape:
            return f"has {key} of shape {tuple(stored[key].shape)}, and this network {tuple(value.shape)}"
    return None
