"""Pickles tensors by their values. torch's own way is far slower, and stores all that a view's storage holds."""

import io
import pickle
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.images import bits_of


class ValuePickler(pickle.Pickler):
    """Gives every tensor on the host its own copy of its values."""

    @classmethod
    def pickled(cls, value: Any) -> bytes:
        cls(file := io.BytesIO()).dump(value)
        return file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if not is_plain_data(value):
            return NotImplemented
        return _tensor, (bits_of(value), value.dtype, type(value), vars(value))


class Pickled:
    """A value that is pickled now, so that an error is raised here. Unpickling gives the value itself."""

    def __init__(self, value: Any) -> None:
        self.contents = ValuePickler.pickled(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.contents,)


def is_plain_data(value: Any) -> bool:
    """Whether it is a tensor that a NumPy array can stand for."""
    is_dense = (
        isinstance(value, Tensor) and value.layout == torch.strided and not (value.is_quantized or value.is_nested)
    )
    return is_dense and value.is_cpu and not value.requires_grad


def _tensor(bits: NDArray, dtype: torch.dtype, kind: type[Tensor], attributes: dict[str, Any]) -> Tensor:
    tensor = torch.from_numpy(bits if bits.flags.writeable else bits.copy()).view(dtype)
    tensor = tensor if kind is Tensor else tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor
