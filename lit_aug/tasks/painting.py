"""One photograph under a colorizer, for one set of hints after another."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from lit_aug.datasets import Hint
from lit_aug.nn import HintUNet, PropagationNet
from lit_aug.tasks import details, photographs, reach
from lit_aug.tasks.rendering import Patch, local_lines, rendered

Hints = Sequence[Hint | tuple] | Image.Image


class Painting:
    """`Colorizer.painting` makes one. What depends on the photograph alone is computed once.

    Attributes:
        photo: The uint8 photograph.
        hint_size: The width of a hint that has no size, in the photograph's pixels.
        object_size: A hint of this size or more fills its object, and a smaller one colours a detail.
    """

    def __init__(self, model: Any, photo: Tensor, channels: int, size: Sequence[int]) -> None:
        self.photo, self._model, self._channels = photo, model, channels
        takes_any_size = isinstance(model.network, HintUNet | PropagationNet)
        self._lightness = photographs.shrunk_lightness(photo, size, takes_any_size)
        short = min(self._lightness.shape[2:])
        self._side = max(1, round(short / (75 if isinstance(model.network, PropagationNet) else 32)))
        self.hint_size = self._side * min(photo.shape[1:]) / short
        self.object_size = reach.OBJECT_SIZE * min(photo.shape[1:])
        self._unhinted = self._inputs([])
        self._lock = threading.Lock()
        self._colors, self._lines, self._patches, self._views = _Recent(), _Recent(), _Recent(), _Recent()
        with self._evaluating():
            self._forward = model.for_lightness(self._for_network(self._unhinted))

    def colored(self, hints: Hints = ()) -> Tensor:
        """The photograph in colour, uint8 `(3, H, W)`."""
        height, width = self.photo.shape[1:]
        return rendered(self.photo, (0, 0, width, height), (height, width), *self._layers(hints))

    def view(self, hints: Hints, box: tuple[int, int, int, int], size: tuple[int, int]) -> Tensor:
        """The `(left, top, right, bottom)` of that picture at a `(width, height)`, which sets the cost."""
        with self._lock:
            (pixels,) = self._views.get([(tuple(box), tuple(size))], lambda key: self._shrunk(*key))
        return rendered(pixels, box, self.photo.shape[1:], *self._layers(hints))

    def _shrunk(self, box: Sequence[int], size: Sequence[int]) -> Tensor:
        left, top, right, bottom = box
        planes = (plane[None, None, top:bottom, left:right].float() for plane in self.photo)
        shrunk = [interpolate(plane, size[::-1], mode="bilinear", antialias=True)[0] for plane in planes]
        return torch.cat(shrunk).round().byte()

    def _layers(self, hints: Hints) -> tuple[Tensor, list[Patch]]:
        """The network's colours, and the details that lie on them. The network is too coarse to be told of those."""
        size, lightness = self.photo.shape[1:], self._unhinted[:, :1]
        with self._lock:
            if isinstance(hints, Image.Image):
                return local_lines(lightness, self._ab(photographs.with_layer(self._lightness, hints, size))), []
            marks = [each._replace(file=None, place="") for each in photographs.checked_hints(hints, size)]
            wide = tuple(each for each in marks if each.size is None or each.size >= self.object_size)
            fine = [each for each in marks if each.size is not None and each.size < self.object_size]
            (lines,) = self._lines.get([wide], lambda some: local_lines(lightness, self._spread(some)))
            patches = self._patches.get(details.strokes(fine), lambda each: details.detail(self.photo, each))
            return lines, patches

    def _spread(self, hints: tuple[Hint, ...]) -> Tensor:
        """The network's ab / 110, with each hint that has a size kept to its object."""
        free = tuple(each for each in hints if each.size is None)
        ab, filled = self._colors.get([free, hints], lambda some: self._ab(self._inputs(some)))
        if sized := [each for each in hints if each.size]:
            return ab.lerp(filled, reach.reached(self._lightness, ab, filled, sized, self.photo.shape[1:]))
        return ab

    def _inputs(self, hints: Sequence[Hint]) -> Tensor:
        return photographs.with_points(self._lightness, hints, self.photo.shape[1:], self._side)

    def _ab(self, inputs: Tensor) -> Tensor:
        with self._evaluating():
            return self._forward(self._for_network(inputs)).float().to(inputs.device)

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


class _Recent:
    """Keeps the results of the last call, most of which the next one needs again."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def get(self, keys: Sequence[Hashable], compute: Callable[[Any], Any]) -> list[Any]:
        self._kept = {key: self._kept[key] if key in self._kept else compute(key) for key in dict.fromkeys(keys)}
        return [self._kept[key] for key in keys]
