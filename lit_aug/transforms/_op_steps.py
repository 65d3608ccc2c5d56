"""Turns one slot of a policy, in which every sample has its own op and amount, into steps."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.engine import Border, Draw, Frame, Step, Warp, ops
from lit_aug.engine.steps.deformations import Project
from lit_aug.engine.steps.geometry import identity
from lit_aug.engine.steps.values import ApplyByRows, Slot
from lit_aug.functional import _tones, matrices
from lit_aug.functional._arrays import Array, tensor_like
from lit_aug.functional._call import require_colour, require_flat
from lit_aug.transforms._arguments import by_interpolation
from lit_aug.transforms._draws import Account, account_of
from lit_aug.transforms._op_table import AUTO_AUGMENT, FLIPS, MOVES, Pool
from lit_aug.transforms._step_numbers import filter_of

# The colour matrices are made on the host, so amounts that need a gradient take these instead.
_DIFFERENTIABLE = {ops.brightness: _tones.brighten, ops.contrast: _tones.contrast, ops.saturation: _tones.saturate}
_TORCHVISION_NAMES = {op.action: name for name, op in AUTO_AUGMENT.items()}
_WITHOUT_AMOUNT = ("identity", "autocontrast", "equalize", "invert", *FLIPS)


class Choices(NamedTuple):
    """Which steps there are follows from the pool alone, so that a sample never depends on its neighbours' ops."""

    pool: Pool
    chosen: NDArray  # (B,): positions in the pool, or -1
    amount: Array  # (B,): an array, or a tensor on the host if it needs a gradient
    names: Iterable[str] | None = None  # of the pool's ops, unless they are torchvision's


class _PolicyWarp(Warp):
    """Its matrices are sound by construction, so they are not checked in every batch."""

    def sizes_after(self, sizes: NDArray) -> NDArray:
        return sizes


def slot_steps(choices: Choices, frame: Frame, interpolation: Any, border: Border, draw: Draw) -> Iterator[Step]:
    """One warp for all geometric ops, and one slot for all others."""
    pool, chosen, amount, _ = choices
    if account := account_of(draw):
        _note(account, choices, by_interpolation(draw, interpolation))
    if pool.has_moves or pool.has_flips:
        require_flat("a policy with geometric ops", frame.spatial_dims)
        for name, rows in by_interpolation(draw, interpolation):
            yield from (step if rows is None else step.only(rows) for step in _geometry(choices, frame, name, border))
    if ops.saturation in pool.value_ops:
        require_colour("the op Color, which ops=[...] can leave out,", frame.channels)
    if ops.sharpen in pool.value_ops:
        require_flat("a change of sharpness", frame.spatial_dims)
    codes, keys = pool.codes[chosen], [draw.noise_keys()] if ops.blend_with_noise in pool.value_ops else []
    if not isinstance(amount, Tensor):
        yield from [Slot(pool.value_ops, (amount, *keys), codes)] if pool.value_ops else ()
        return
    for op in pool.value_ops:
        if op is ops.blend_with_noise:
            yield Slot((op,), (amount.detach().numpy(), *keys), rows=codes == op.code)
        else:
            parameters = np.arange(frame.batch_size), _DIFFERENTIABLE.get(op, op.reference), amount
            yield ApplyByRows(_with_amounts, parameters, unit_range=True, takes_sizes=True, rows=codes == op.code)


def _note(account: Account, choices: Choices, filters: list[tuple[str, NDArray | None]]) -> None:
    pool, chosen, amount, names = choices
    amount = amount.numpy(force=True) if isinstance(amount, Tensor) else np.asarray(amount)
    names = names or [_TORCHVISION_NAMES[action] for action in pool.actions]
    for place, (name, action) in enumerate(zip(names, pool.actions, strict=True)):
        numbers: dict[str, Any] = {"op": name}
        if action not in _WITHOUT_AMOUNT:
            numbers["magnitude"] = amount.round().astype(np.int64) if action == "posterize" else amount
        for interpolation, rows in filters if action in MOVES else [("bilinear", None)]:
            takes = chosen == place
            account.add(takes if rows is None else takes & rows, numbers | filter_of(interpolation))


def _geometry(choices: Choices, frame: Frame, interpolation: str, border: Border) -> Iterator[Step]:
    pool, chosen, amount, _ = choices
    takes: Any = pool.geometry.take(chosen, axis=1)
    needs_gradient = isinstance(amount, Tensor)
    moves, flips = takes[: len(MOVES)], takes[len(MOVES) :]
    if pool.has_flips or not needs_gradient:
        matrix = identity(frame.sizes) if needs_gradient else _moves(moves, amount, frame)
        for axis, rows in enumerate(flips if pool.has_flips else ()):  # their matrices are still the identity
            matrix[rows, axis, axis], matrix[rows, axis, 2] = -1, frame.sizes[rows, axis]
        rows = (flips if needs_gradient else takes).any(axis=0)
        yield _PolicyWarp(matrix, interpolation, border.fill, mask_fill=border.mask_fill, rows=rows)
    if pool.has_moves and needs_gradient:
        matrix = matrices.inverse(_moves(moves, amount, frame))
        yield Project(matrix, interpolation=interpolation, padding=border, rows=moves.any(axis=0))


def _like(array: NDArray, other: Array) -> Array:
    return torch.from_numpy(array) if isinstance(other, Tensor) else array


def _moves(takes: NDArray, amount: Array, frame: Frame) -> Array:
    """A sample takes one op, so the others add nothing. Rotation is counter-clockwise, as in torchvision."""
    amounts = _like(takes, amount) * amount
    matrix = matrices.rotation(amounts[0], _like(frame.center, amount))
    matrix[:, 0, 1] -= amounts[1]
    matrix[:, 1, 0] -= amounts[2]
    matrix[:, :2, 2] += amounts[3:].T
    return matrix


def _with_amounts(image: Tensor, rows: Tensor, function: Any, amounts: Tensor, sizes: Tensor | None) -> Tensor:
    return function(image, tensor_like(image, amounts)[rows], sizes)
