"""One photograph under a colorizer, for one set of hints after another."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from lit_aug.datasets import Hint
from lit_aug.nn import HintUNet, PropagationNet
from lit_aug.tasks import photographs


class Painting:
    """`Colorizer.painting` makes one. What depends on the photograph alone is computed once.

    Attributes:
        photo: The uint8 photograph.
        hint_size: The side of a point's square, in the photograph's pixels. Points this close make a stroke.
    """

    def __init__(self, model: Any, photo: Tensor, channels: int, size: Sequence[int]) -> None:
        self.photo, self._model, self._channels = photo, model, channels
        takes_any_size = isinstance(model.network, HintUNet | PropagationNet)
        self._lightness = photographs.shrunk_lightness(photo, size, takes_any_size)
        short = min(self._lightness.shape[2:])
        self._side = max(1, round(short / (75 if isinstance(model.network, PropagationNet) else 32)))
        self.hint_size = self._side * min(photo.shape[1:]) / short
        self.object_size = min(photo.shape[1:]) / 40
        with self._evaluating():
            self._forward = model.for_lightness(self._for_network(self._inputs(())))

    def colored(self, hints: Sequence[Hint | tuple] | Image.Image = (), copy: Tensor | None = None) -> Tensor:
        """The photograph in colour, uint8 `(3, H, W)`; or a smaller `copy` of it, which is quicker."""
        inputs = self._inputs(hints)
        with self._evaluating():
            ab = self._forward(self._for_network(inputs))
        return photographs.with_colour(self.photo if copy is None else copy, inputs, ab.float().to(inputs.device))

    def view(self, hints, box, size):
        left, top, right, bottom = box
        part = self.colored(hints)[None, :, top:bottom, left:right]
        return torch.nn.functional.interpolate(part, size[::-1], mode="bilinear", antialias=True)[0]

    def _inputs(self, hints: Sequence[Hint | tuple] | Image.Image) -> Tensor:
        if isinstance(hints, Image.Image):
            return photographs.with_layer(self._lightness, hints, self.photo.shape[1:])
        return photographs.with_points(self._lightness, hints, self.photo.shape[1:], self._side)

    def _for_network(self, inputs: Tensor) -> Tensor:
        return inputs[:, : self._channels].to(self._model.device).to(self._model.dtype)

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = {module: module.training for module in self._model.modules()}
        try:
            self._model.eval()
            with torch.no_grad():
                yield
        finally:
            for module, training in modes.items():
                module.training = training
