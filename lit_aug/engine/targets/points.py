"""Moves keypoints and boxes, as padded tensors or as one tensor per sample."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tensors import extremes
from lit_aug.compat.tv_tensors import wrapped_like
from lit_aug.core.images import plain
from lit_aug.engine.describe import Entry
from lit_aug.engine.frame import Frame
from lit_aug.engine.steps.deformations import Deform, Displace
from lit_aug.engine.steps.geometry import CropObjects, Move, invert
from lit_aug.engine.targets.formats import box_format, from_corners, to_corners
from lit_aug.engine.transfer import send
from lit_aug.functional._arrays import real_dtype, unsqueeze_like
from lit_aug.functional._sampling import affine_at

_SLACK = 1e-3  # pixels: a point on the picture's edge is still in it
_POINTS_PER_SIDE = {2: 33, 3: 9}  # of a box whose edges bend


class PointStep(NamedTuple):
    """One step as points see it."""

    move: Callable[[Tensor], Tensor]  # on (B, n, ...)
    sizes: Tensor  # (B, n): of the picture that it leads to
    bends: bool = False  # whether straight lines may become curves
    by_centre: Tensor | None = None  # (B,): the samples that lose each box whose centre the step cuts off


class PointPath(NamedTuple):
    """The steps one by one, since each may cut something off, and all at once, which keeps boxes tight."""

    steps: list[PointStep]
    fused: PointStep


Pairs = Sequence[tuple[int, int]]
PathMaker = Callable[[Tensor], PointPath]  # given a tensor with the device and the precision


class Leg(NamedTuple):
    """One resampling of a call, as points and `Geometry` need it: its fused moves, or a deformation."""

    frame: Frame  # of its input
    how: list[Move] | Deform

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Leg":
        step, frame, _ = entries[0]
        moves = (Move(each.step, each.frame.sizes, each.sizes) for each in entries)
        return cls(frame, step if isinstance(step, Deform) else list(moves))

    def move(self, target: Any, role: str, flip_pairs: Pairs | None = None) -> Any:
        """Boxes or keypoints after it. `role` may name a format of boxes."""
        how, dims, is_listed = self.how, self.frame.spatial_dims, not isinstance(target, Tensor)
        make_path = _through_deformation(how, self.frame.sizes) if isinstance(how, Deform) else _through_moves(how)
        padded, unpad = _padded([plain(each) for each in target], role) if is_listed else (plain(target), None)
        moved = _move_coordinates(padded, None if role == "keypoints" else box_format(target, role), dims, make_path)
        if flip_pairs and role == "keypoints" and not isinstance(how, Deform):
            moved = _swapped(moved, flip_pairs, np.linalg.det(matrix_of(how)) < 0)
        sizes = (self.frame.sizes if isinstance(how, Deform) else how[-1].sizes)[:, ::-1].tolist()
        if unpad is None:
            return wrapped_like(moved, target, tuple(sizes[0]))
        return type(target)(map(wrapped_like, unpad(moved), target, map(tuple, sizes)))


def matrix_of(moves: Sequence[Move]) -> NDArray:
    """From output to input coordinates."""
    return reduce(np.matmul, [move.matrix for move in moves])


def _through_moves(moves: Sequence[Move]) -> PathMaker:
    def make_path(like: Tensor) -> PointPath:
        terms = [(move.matrix, move.sizes, _cuts_by_centre(move)) for move in moves]
        terms.append((matrix_of(moves), moves[-1].sizes, None))
        arrays = [(invert(matrix)[:, :-1], sizes * 1.0, rows) for matrix, sizes, rows in terms]
        sent = send(arrays, like.device, like.dtype)
        *steps, fused = (PointStep(partial(affine_at, matrix), sizes, False, rows) for matrix, sizes, rows in sent)
        return PointPath(steps, fused)

    return make_path


def _cuts_by_centre(move: Move) -> NDArray | None:
    return move.step.rows if isinstance(move.step, CropObjects) else None


def _through_deformation(step: Deform, sizes: NDArray) -> PathMaker:
    def make_path(like: Tensor) -> PointPath:
        move = step.mover(np.arange(len(sizes)), like, forward=True)
        rows, device_sizes = send((step.rows, sizes * 1.0), like.device, like.dtype)
        only = PointStep(
            move if rows is None else lambda at: move(at).where(unsqueeze_like(rows, at), at),
            device_sizes,
            isinstance(step, Displace),
        )
        return PointPath([only], only)

    return make_path


def _move_coordinates(target: Tensor, layout: str | None, dims: int, make_path: PathMaker) -> Tensor:
    """Keypoints, or boxes in `layout`, moved along the path. Columns beyond the coordinates are carried along."""
    shape, width = target.shape, dims * (2 if layout else 1)
    if 0 in shape:
        return target.to(real_dtype(target))
    columns = target.to(real_dtype(target)).reshape(shape[0], -1, shape[-1]).mT
    coordinates, others, path = columns[:, :width], columns[:, width:], make_path(columns)
    if layout:
        coordinates = from_corners(_moved_boxes(to_corners(coordinates, layout, 1), path), layout, 1)
    else:
        others = others * _stay_in_view(coordinates, path) if others.shape[1] else others
        coordinates = path.fused.move(coordinates)
    return torch.cat([coordinates, others], dim=1).mT.reshape(shape)


def _swapped(keypoints: Tensor, pairs: Pairs, mirrored: NDArray) -> Tensor:
    """`(B, ..., K, n)`, with left and right joints exchanged in the mirrored samples."""
    if not keypoints.numel():
        return keypoints
    order, (left, right) = np.arange(keypoints.shape[-2]), np.transpose(pairs)
    order[left], order[right] = right, left
    index, rows = send((order, mirrored), keypoints.device, torch.float32)
    return keypoints.index_select(-2, index).where(unsqueeze_like(rows, keypoints), keypoints)


def _stay_in_view(points: Tensor, path: PointPath) -> Tensor:
    """`(B, 1, N)`: which of `(B, n, N)` points are inside the picture after every step."""
    visible = torch.ones_like(points[:, :1], dtype=torch.bool)
    for move, sizes, *_ in path.steps:
        points = move(points)
        visible = visible & ((points >= -_SLACK) & (points <= sizes[..., None] + _SLACK)).all(1, keepdim=True)
    return visible


def _moved_boxes(boxes: Tensor, path: PointPath) -> Tensor:
    """The upright box around what is left of each. One that has no area, or keeps none, becomes zeros."""
    low, high = first_low, first_high = boxes.chunk(2, dim=1)
    alive = (high > low).all(1, keepdim=True)
    for step in path.steps:
        if step.by_centre is not None:
            centre = step.move((low + high) / 2)
            is_inside = ((centre > 0) & (centre < step.sizes[..., None])).all(1, keepdim=True)
            alive = alive & (is_inside | ~step.by_centre[:, None, None])
        low, high = _bounding_boxes(low, high, step)
        alive = alive & (high > low).all(1, keepdim=True)
    if len(path.steps) > 1:
        tight_low, tight_high = _bounding_boxes(first_low, first_high, path.fused)
        low, high = low.maximum(tight_low), high.minimum(tight_high)
    return torch.cat([low, high], dim=1).where(alive & (high > low).all(1, keepdim=True), 0)


def _bounding_boxes(low: Tensor, high: Tensor, step: PointStep) -> tuple[Tensor, Tensor]:
    dims = low.shape[1]
    along = torch.linspace(0, 1, _POINTS_PER_SIDE[dims] if step.bends else 2, dtype=low.dtype, device=low.device)
    lattice = torch.cartesian_prod(*[along] * dims).T[:, None]
    moved = step.move(low[..., None].lerp(high[..., None], lattice))
    return extremes(moved.clamp(min=0).minimum(step.sizes[..., None, None]), -1)


def _padded(samples: list[Tensor], role: str) -> tuple[Tensor, Callable[[Tensor], Sequence[Tensor]]]:
    """One tensor for all samples in a few ops, and the way back."""
    own_axes = 2 if role == "keypoints" and samples[0].ndim > 2 else 1  # of one object
    if samples[0].ndim > own_axes + 1:  # frames and objects
        padded, unpad = _padded([each.flatten(0, -own_axes - 1) for each in samples], role)
        return padded, lambda moved: list(map(Tensor.view_as, unpad(moved), samples))
    counts, joined = [len(each) for each in samples], torch.cat(samples)
    shape = len(samples), max(counts), *joined.shape[1:]
    places = send(np.flatnonzero(np.arange(shape[1]) < np.array(counts)[:, None]), joined.device, torch.float32)
    padded = joined.new_zeros(shape).flatten(0, 1).index_copy_(0, places, joined).view(shape)
    return padded, lambda moved: moved.flatten(0, 1).index_select(0, places).split(counts)
