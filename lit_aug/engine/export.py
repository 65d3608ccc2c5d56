"""Steps as plain torch ops, for an exported graph whose batch size, height and width are free.

The planner needs the sizes as numbers, so here they are symbols or tensors. Pairs are in (height, width) order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_aug.engine.ops import KEY, LENGTHS, POINT, Kind
from lit_aug.engine.steps.geometry import Border, Filter
from lit_aug.engine.steps.values import Slot
from lit_aug.engine.table import INTERPOLATIONS


class NotExportable(Exception):
    """A step has no such form. The message says why."""


class LazyResize(NamedTuple):
    """Float images, and a resize that waits for the crop after it, so that only the pixels which stay are made."""

    pixels: Tensor
    filter: Filter | None = None
    target: Sequence[Any] = ()  # ints, symbols, or tensors if only a crop can follow
    clamps: bool = False  # a photograph's overshoot

    @property
    def size(self) -> Sequence[Any]:
        return self.target or self.pixels.shape[2:]

    def resized(self, size: Sequence[Any], interpolation: str, antialias: bool, clamps: bool = False) -> "LazyResize":
        return LazyResize(self.finished(), Filter(interpolation, antialias), size, clamps)

    def finished(self) -> Tensor:
        if self.filter is None:
            return self.pixels
        if any(isinstance(side, Tensor) for side in self.target):
            raise NotExportable("it must be followed by a crop")
        return self.cropped((0, 0), self.target).pixels

    def cropped(self, corner: Sequence[Any], size: Sequence[Any], border: Border | None = None) -> "LazyResize":
        """The border's fill is on the working scale."""
        pixels, shown = self.pixels, []
        for axis, start, count, length in zip((2, 3), corner, size, self.size, strict=True):
            wanted, length = torch.arange(count, device=pixels.device) + start, as_number(length, pixels)
            index = _folded(wanted, length, border.mode if border else "edge")
            shown.append(index == wanted)
            if self.filter is None:
                pixels = pixels.index_select(axis, index)
            else:
                weights = _weights(index, length, pixels.shape[axis], self.filter).to(pixels.dtype)
                pixels = weights @ pixels if axis == 2 else pixels @ weights.T
        if self.filter is not None and self.filter.interpolation == "bicubic" and self.clamps:
            pixels = pixels.clamp(0, 1)
        if border is not None and border.mode == "constant":
            pixels = pixels.where(shown[0][:, None] & shown[1], pixels.new_tensor(border.fill)[:, None, None])
        return LazyResize(pixels)

    def centred(self, size: Sequence[int]) -> list[Tensor]:
        """The corner of a crop in the middle, as `functional._options.centred_corner` has it."""
        spare = [as_number(own, self.pixels) - side for own, side in zip(self.size, size, strict=True)]
        return [torch.where(each >= 0, (each / 2).round(), (each / 2).ceil()).long() for each in spare]


def as_number(length: Any, beside: Tensor) -> Tensor:
    return length if isinstance(length, Tensor) else torch.full((), length, dtype=torch.int64, device=beside.device)


def _folded(index: Tensor, length: Tensor, mode: str) -> Tensor:
    if mode in ("reflect", "symmetric"):
        repeats_edge = int(mode == "symmetric")
        period = (2 * (length - 1 + repeats_edge)).clamp(min=1)
        index = torch.minimum(index % period, period - repeats_edge - index % period)
    return torch.minimum(index.clamp(min=0), length - 1)


def _weights(index: Tensor, length: Tensor, source_length: Any, own: Filter) -> Tensor:
    """A row for each of the pixels `index` of a resize to `length`. `functional._taps` is the reference."""
    radius, columns = INTERPOLATIONS.index(own.interpolation), torch.arange(source_length, device=index.device)
    full = as_number(source_length, index)
    if not radius:
        return (((2 * index + 1) * full // (2 * length))[:, None] == columns).float()
    step = full.float() / length.float()
    centres = ((index.float() + 0.5) * step - 0.5)[:, None]
    if own.antialias:
        weights = _filter((columns - centres).abs() / step.clamp(min=1), radius, -0.5)
        return weights / weights.sum(1, keepdim=True)
    taps = [centres.floor() + offset for offset in range(1 - radius, radius + 1)]
    places = [_folded(tap.long(), full, "edge") == columns for tap in taps]
    return torch.stack(
        [_filter((tap - centres).abs(), radius, -0.75) * at for tap, at in zip(taps, places, strict=True)]
    ).sum(0)


def _filter(distance: Tensor, radius: int, a: float) -> Tensor:
    if radius == 1:
        return (1 - distance).clamp(min=0)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return torch.where(distance < 1, near, far * (distance < 2))


def with_values(image: Tensor, step: Any, count: int) -> Tensor:
    """After a prepared step that was described for `count` samples, all of which must have got the same."""
    if step.rows is not None and not step.rows.all():
        raise NotExportable("it is random")
    if not isinstance(step, Slot) or step.codes is not None:
        raise NotExportable("it is random, or no exported op does it")
    op, channels, parameters = step.ops[0], image.shape[1], []
    if op.kind is Kind.CHANNELS or (op.kind is Kind.STATISTIC and not op.parameters):  # nothing is drawn
        return op.reference(image, *step.parameters, None).contiguous()  # repeated channels share their memory
    if (op.kind is not Kind.POINTWISE and not op.is_colour_matrix) or {KEY, POINT, LENGTHS} & set(op.parameters):
        raise NotExportable("it is random, or no exported op does it")
    for kind, given in zip(op.parameters, step.parameters, strict=False):
        values = np.broadcast_to(given, (count, *kind.shape(channels, 2)))
        if (values != values[0]).any():
            raise NotExportable("it is random")
        parameters.append(values[:1].astype(float))
    if not op.is_colour_matrix:
        return op.reference(image, *(image.new_tensor(each.tolist()) for each in parameters), None)

    def times(matrix: Any, pixels: Tensor) -> Tensor:
        return torch.einsum("ij,bjhw->bihw", image.new_tensor(np.reshape(matrix, (channels, -1)).tolist()), pixels)

    matrix, offset, on_mean = op.reference(channels, *parameters)
    result = times(matrix, image) + image.new_tensor(np.ravel(offset).tolist())[:, None, None]
    return (result if on_mean is None else result + times(on_mean, image.mean((2, 3), keepdim=True))).clamp(0, 1)
