"""Turns one slot of a policy, in which every sample has its own op and amount, into a few steps."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.engine import Apply, Border, Frame, Recolor, Step, Warp
from lit_aug.engine.deform import Project
from lit_aug.engine.geometry import identity
from lit_aug.engine.pixels import unit_matrix
from lit_aug.functional import _tones, matrices
from lit_aug.functional._arrays import Array, beside, namespace, spread
from lit_aug.functional._call import require_colour, require_flat
from lit_aug.functional._filters import noise_like
from lit_aug.transforms._color import to_grey
from lit_aug.transforms._tones import tone_step

_FLIPS = ("flip_x", "flip_y")
_MOVES = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
_LINEAR = {"brightness": _tones.brighten, "contrast": _tones.contrast, "saturation": _tones.saturate}
_TONES: dict[str, Callable[..., Tensor]] = {
    "posterize": _tones.posterize,
    "solarize": _tones.solarize,
    "autocontrast": _tones.autocontrast,
    "equalize": _tones.equalize,
    "sharpness": _tones.sharpen,
    "rounded_contrast": _tones.rounded_contrast,
}


class Slot(NamedTuple):
    """Which steps there are follows from the pool alone, so that a sample never depends on its neighbours' ops."""

    rows: dict[str, NDArray]  # for each action of the pool, the (B,) samples that take it
    amount: Array  # (B,): an array, or a tensor on the host if it needs a gradient

    def taking(self, *actions: str) -> NDArray | None:
        """The samples that take one of `actions`, or None if the pool has none of them."""
        masks = [self.rows[action] for action in actions if action in self.rows]
        return functools.reduce(np.logical_or, masks) if masks else None

    def amounts_of(self, actions: Iterable[str], neutral: float) -> Array:
        """`(actions, B)`, with `neutral` for the samples that take another."""
        nobody = np.zeros(len(self.amount), bool)
        rows = np.array([self.rows.get(action, nobody) for action in actions])
        return namespace(self.amount).where(_like(rows, self.amount), self.amount, neutral)


def slot_steps(slot: Slot, frame: Frame, interpolation: str, border: Border, seed: int) -> Iterator[Step]:
    """One warp for all geometric ops, one colour matrix for all linear ones, and the rest on their own rows."""
    needs_gradient = isinstance(slot.amount, Tensor)
    if (rows := slot.taking(*_FLIPS, *(() if needs_gradient else _MOVES))) is not None:
        matrix = _flipped(identity(frame.sizes) if needs_gradient else _moves(slot, frame), slot, frame)
        yield Warp(matrix, interpolation, border.fill, mask_fill=border.mask_fill, rows=rows)
    if needs_gradient and (rows := slot.taking(*_MOVES)) is not None:
        yield Project(matrices.inverse(_moves(slot, frame)), interpolation=interpolation, padding=border, rows=rows)
    if "saturation" in slot.rows:
        require_colour("the op Color, which ops=[...] can leave out,", frame.channels)
    if not needs_gradient and (rows := slot.taking(*_LINEAR, "invert")) is not None:
        yield _recolor(slot, frame.channels, rows)
    for action, function in (_LINEAR | _TONES if needs_gradient else _TONES).items():
        if action in slot.rows and needs_gradient:
            parameters = np.arange(frame.batch_size), function, slot.amount
            yield Apply(_with_amounts, parameters, unit_range=True, takes_sizes=True, rows=slot.rows[action])
        elif action in slot.rows:
            yield tone_step(function, slot.amount, frame, slot.rows[action])
    if "noise" in slot.rows:
        shares = slot.amount.detach().numpy() if needs_gradient else slot.amount
        function = functools.partial(_blend_with_noise, seed=seed)
        yield Apply(function, (shares,), pointwise=True, unit_range=True, rows=slot.rows["noise"])


def _like(array: NDArray, other: Array) -> Array:
    return torch.from_numpy(array) if isinstance(other, Tensor) else array


def _flipped(matrix: NDArray, slot: Slot, frame: Frame) -> NDArray:
    """The samples that flip take no other op, so their matrices are still the identity."""
    require_flat("a policy with geometric ops", frame.spatial_dims)
    for axis, action in enumerate(_FLIPS):
        if (rows := slot.rows.get(action)) is not None:
            matrix[rows, axis, axis], matrix[rows, axis, 2] = -1, frame.sizes[rows, axis]
    return matrix


def _moves(slot: Slot, frame: Frame) -> Array:
    """A sample takes one op, so the others add nothing. Turns are counter-clockwise, as in torchvision's policies."""
    require_flat("a policy with geometric ops", frame.spatial_dims)
    amounts = slot.amounts_of(_MOVES, 0)
    matrix = matrices.rotation(amounts[0], _like(frame.center, slot.amount))
    matrix[:, 0, 1] -= amounts[1]
    matrix[:, 1, 0] -= amounts[2]
    matrix[:, :2, 2] += amounts[3:].T
    return matrix


def _recolor(slot: Slot, channels: int, rows: NDArray) -> Recolor:
    brightness, contrast, saturation = slot.amounts_of(_LINEAR, 1)[..., None, None]
    own, offset, grey = brightness * contrast * saturation, 0, to_grey(channels)
    if (inverted := slot.rows.get("invert")) is not None:
        own, offset = np.where(inverted[:, None, None], -own, own), inverted[:, None]  # type: ignore[assignment]
    mean_matrix = (1 - contrast) * grey if "contrast" in slot.rows else None
    return Recolor(own * unit_matrix(channels) + (1 - saturation) * grey, offset, mean_matrix, rows=rows)


def _with_amounts(image: Tensor, rows: Tensor, function: Any, amounts: Tensor, sizes: Tensor | None) -> Tensor:
    return function(image, beside(image, amounts)[rows], sizes)


def _blend_with_noise(image: Tensor, share: Tensor, seed: int) -> Tensor:
    return image.lerp(noise_like(image, seed, uniform=True), spread(share, image))
