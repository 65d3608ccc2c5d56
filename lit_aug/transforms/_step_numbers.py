"""Reads the numbers out of each kind of step, in torchvision's units and order of axes."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lit_aug.engine import Apply, Crop, Erase, Flip, Frame, Recolor, Rescale, Step, Stretch, Warp, ops
from lit_aug.engine.steps.base import Barrier
from lit_aug.engine.steps.batches import Hints, Mix
from lit_aug.engine.steps.deformations import Project
from lit_aug.engine.steps.geometry import Rot90
from lit_aug.engine.steps.values import Slot

Numbers = dict[str, Any]  # arrays with a row for each sample, or what holds for all
Found = Iterator[tuple[NDArray | None, Numbers]]  # each with the samples that it is about; None is all

_CORNERS = np.array([(0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)])
_MOST = 16  # numbers of one sample's parameter; more is a table
_RENAMED = {"hsv_hue": "hue", "sharpen": "sharpness", "posterize": "bits", "gamma_between_extremes": "gamma"}


@functools.singledispatch
def numbers_of(step: Step, frame: Frame) -> Found:
    """The samples that the step itself leaves out may be among those that are found."""
    yield None, {}


@numbers_of.register
def _barrier(step: Barrier, frame: Frame) -> Found:
    yield from ()


@numbers_of.register
def _flip(step: Flip, frame: Frame) -> Found:
    yield None, {"flip": ("horizontal", "vertical", "depth")[step.axis]}


@numbers_of.register
def _quarter_turns(step: Rot90, frame: Frame) -> Found:
    yield None, {"quarters": step.quarters}


@numbers_of.register
def _crop(step: Crop, frame: Frame) -> Found:
    yield None, _box(step.corner, step.size, frame)


@numbers_of.register
def _stretch(step: Stretch, frame: Frame) -> Found:
    yield None, {"size": step.sizes_after(frame.sizes)[:, ::-1], **filter_of(step.interpolation)}


@numbers_of.register
def _warp(step: Warp, frame: Frame) -> Found:
    """A picture is scaled, sheared along x and rotated about its middle, which is then translated."""
    side = frame.spatial_dims + 1
    matrix = np.broadcast_to(np.asarray(step.matrix, float), (frame.batch_size, side, side))
    numbers = {"matrix": matrix[:, :-1]}
    if frame.spatial_dims == 2:
        linear = matrix[:, :2, :2]
        x, y = linear[..., 0], linear[..., 1]  # where the axes go
        area = np.linalg.det(linear)
        numbers = {
            "angle": np.rad2deg(np.arctan2(-x[:, 1], x[:, 0])) + 0,
            "translate": (linear @ frame.center[..., None])[..., 0] + matrix[:, :2, 2] - frame.center,
            "scale": np.stack([np.hypot(*x.T), area / np.hypot(*x.T)], axis=1),
            "shear": np.rad2deg(np.arctan(-(x * y).sum(axis=1) / area)) + 0,
        }
        numbers = {name: each.round(9) + 0 for name, each in numbers.items()}
    size = {} if step.size is None else {"size": step.sizes_after(frame.sizes)[:, ::-1]}
    yield None, {**numbers, **size, **filter_of(step.interpolation)}


@numbers_of.register
def _perspective(step: Project, frame: Frame) -> Found:
    corners = _CORNERS * np.pad(frame.sizes, ((0, 0), (0, 1)), constant_values=1)[:, None]
    moved = corners @ np.linalg.inv(step.matrix.numpy(force=True)).mT
    yield None, {"endpoints": moved[..., :2] / moved[..., 2:]}


@numbers_of.register
def _slot(step: Slot, frame: Frame) -> Found:
    for op in step.ops[:1] if step.codes is None else step.ops:
        rows = None if step.codes is None else step.codes == op.code
        numbers = _parameters(op, step.parameters, frame)
        if "height" in numbers:  # of a box, if one was found
            rows = numbers["height"] * numbers["width"] > 0
        yield rows, numbers


@numbers_of.register
def _mix(step: Mix, frame: Frame) -> Found:
    yield None, {"partner": step.parameters[0], "share": step.share} | _parameters(step.ops[0], step.parameters, frame)


@numbers_of.register
def _erase(step: Erase, frame: Frame) -> Found:
    for rows, numbers in _slot(step.prepare(frame, "Erase"), frame):
        yield rows, numbers | {"value": _alike(np.tile(np.ravel(step.value), (frame.batch_size, 1)))}


@numbers_of.register
def _recolor(step: Recolor, frame: Frame) -> Found:
    numbers = _parameters(*_op_of(step.prepare(frame, "Recolor")), frame)
    matrix = np.broadcast_to(step.matrix, (frame.batch_size, frame.channels, frame.channels))
    order = matrix.argmax(axis=2)
    only_picks = np.array_equal(matrix, np.eye(frame.channels)[order]) and step.mean_matrix is None
    yield None, {"channels": order} if only_picks and not np.any(step.offset) else numbers


@numbers_of.register
def _rescale(step: Rescale, frame: Frame) -> Found:
    yield None, _parameters(*_op_of(step.prepare(frame, "Rescale")), frame)


@numbers_of.register
def _apply(step: Apply, frame: Frame) -> Found:
    """Under the names of the function's arguments. Unsigned numbers are keys of noise."""
    names = _argument_names(step.function)
    names += [f"parameter_{place}" for place in range(len(names), len(step.parameters))]
    drawn = {name: each for name, each in zip(names, step.parameters, strict=False) if isinstance(each, np.ndarray)}
    yield None, {name: each for name, each in drawn.items() if each.dtype.kind != "u" and each[0].size <= _MOST}


@numbers_of.register
def _hints(step: Hints, frame: Frame) -> Found:
    patches = np.empty(frame.batch_size, object)
    for row, own in enumerate(np.stack([step.top, step.left, step.side], axis=2)):
        patches[row] = own[own[:, 2] > 0].tolist()
    yield None, {"hints": patches} | ({} if step.revealed is None else {"revealed": step.revealed})


def filter_of(interpolation: str) -> Numbers:
    return {} if interpolation == "bilinear" else {"interpolation": interpolation}


def _box(corner: Any, size: Any, frame: Frame) -> Numbers:
    corner, size = (np.broadcast_to(each, frame.sizes.shape).astype(np.int64).T[::-1] for each in (corner, size))
    names = ("front", "top", "left")[-len(corner) :] + ("depth", "height", "width")[-len(size) :]
    return dict(zip(names, (*corner, *size), strict=True))


def _op_of(slot: Slot) -> tuple[ops.Op, tuple[Any, ...]]:
    return slot.ops[0], slot.parameters


def _parameters(op: ops.Op, values: tuple[Any, ...], frame: Frame) -> Numbers:
    """Under the names that the op's reference gives them. An op's only number is named after the op."""
    names = _argument_names(op.reference)
    if op.parameters == (ops.NUMBER,):
        names = [_RENAMED.get(op.name, op.name)]
    numbers = {}
    for name, kind, value in zip(names, op.parameters, values, strict=False):
        if kind in (ops.NUMBER, ops.POINT, ops.PIXEL, ops.MATRIX):
            shape = frame.batch_size, *kind.shape(frame.channels, frame.spatial_dims)
            numbers[name] = np.broadcast_to(value, shape)
    if "start" in numbers:
        start = numbers.pop("start")
        numbers |= _box(start, numbers.pop("stop") - start, frame)
    return {name: _alike(each) for name, each in numbers.items()}


def _alike(values: NDArray) -> NDArray:
    """One number for each sample, if all its axes or channels have the same."""
    return values[:, 0] if values.ndim == 2 and (values == values[:, :1]).all() else values


def _argument_names(function: Callable[..., Any]) -> list[str]:
    """Of those after the image."""
    with contextlib.suppress(TypeError, ValueError):  # torch's own functions have no signature
        parameters = list(inspect.signature(function).parameters.values())[1:]
        return [each.name for each in parameters if each.kind is not each.VAR_POSITIONAL]
    return []
