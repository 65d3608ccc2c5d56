"""Steps that change values and leave pixels in place. All but a `TorchStep` come down to a `Slot`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.engine import ops
from lit_aug.engine.frame import Frame, changed
from lit_aug.engine.ops import Op
from lit_aug.engine.steps.base import Step
from lit_aug.functional import _options
from lit_aug.functional._arrays import Array
from lit_aug.functional._call import require_real, require_rgb


class PixelStep(Step):
    """A step that leaves every pixel where it is."""

    @property
    def needs_unit_range(self) -> bool:
        return False

    @property
    def gives_unit_range(self) -> bool:
        """Whether the result lies in 0..1 whatever came in."""
        return False

    def prepare(self, frame: Frame, name: str) -> "PixelStep":
        """Check the step against `frame`, and return what the back ends get of it: a `Slot` or a `TorchStep`."""
        raise NotImplementedError

    def after(self, frame: Frame, name: str) -> Frame:
        """The frame that the next step sees."""
        return frame


@dataclass(eq=False)
class Slot(PixelStep):
    """One op for each sample: the first of `ops`, or with `codes` its own, which may also be `ops.SKIP`.

    The `parameters` follow the ops' declarations, with one row for each sample or one for all. An op that has fewer
    than another takes the first ones.
    """

    ops: tuple[Op, ...]
    parameters: tuple[Array, ...] = ()
    codes: NDArray | None = None

    @property
    def needs_unit_range(self) -> bool:
        return any(op.unit_range for op in self.ops)

    def prepare(self, frame: Frame, name: str) -> "Slot":
        if frame.is_complex and self.needs_unit_range:
            require_real(name, frame.is_complex)
        return self


class TorchStep(PixelStep):
    """A step that no kernel knows.

    Every array in it has one row per sample. The torch back end takes the rows that the step applies to, sends them to
    the device, and calls `apply` on a copy of the step that holds tensors instead.
    """

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        """A new image. `sizes` holds the true (x, y) sizes when some of `image` is padding."""
        raise NotImplementedError


def _fitting(name: str, value: Array, *shape: int) -> NDArray:
    """A copy of `value`, which must broadcast to `shape`."""
    array = np.asarray(value, float).copy()
    sides = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(side not in (1, full) for side, full in sides):
        raise InputError(f"{name} must broadcast to shape {shape}, got {array.shape}")
    return array


@dataclass(eq=False)
class Recolor(PixelStep):
    """Mix the channels: `matrix @ pixel + mean_matrix @ mean_pixel + offset`, clamped to 0..1.

    The image must be real and in 0..1, as uint8 input is by then.

    Args:
        matrix: `(B, C, C)` or `(C, C)`, with a row for each output channel.
        offset: On the 0..1 scale: `(B, C)`, or anything that broadcasts to that.
        mean_matrix: Like `matrix`, but applied to each image's mean pixel, as a change of contrast needs.
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import numpy as np
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Recolor
        >>> class ToBGR(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Recolor(np.eye(3)[::-1])
        >>> ToBGR()(torch.tensor([1.0, 0.5, 0.0]).view(1, 3, 1, 1)).flatten().tolist()
        [0.0, 0.5, 1.0]
    """

    matrix: Array
    offset: Array = 0.0
    mean_matrix: Array | None = None

    @property
    def needs_unit_range(self) -> bool:
        return True

    def prepare(self, frame: Frame, name: str) -> Slot:
        require_real(name, frame.is_complex)
        shape = frame.batch_size, frame.channels, frame.channels
        for matrix in (self.matrix, self.mean_matrix):
            if matrix is not None and np.shape(matrix)[-2:] != shape[1:]:  # a factor would broadcast to a sum
                raise InputError(f"{name}'s matrices must have shape {shape} or {shape[1:]}, got {np.shape(matrix)}")
        terms = _fitting(f"{name}'s matrix", self.matrix, *shape), _fitting(f"{name}'s offset", self.offset, *shape[:2])
        if self.mean_matrix is None:
            return Slot((ops.recolor,), terms, rows=self.rows)
        mean_matrix = _fitting(f"{name}'s mean_matrix", self.mean_matrix, *shape)
        return Slot((ops.recolor_by_mean,), (*terms, mean_matrix), rows=self.rows)


@dataclass(eq=False)
class Rescale(PixelStep):
    """Compute `pixel * scale + shift` for each channel, without clamping. uint8 input is in 0..1 by then.

    As after `Normalize`, later fills are on the new scale, and later colour transforms are an error.

    Args:
        scale: `(B, C)`, or anything that broadcasts to that.
        shift: Likewise.
        restores: Whether the result is in 0..1 again, so that colour transforms may follow.
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Rescale
        >>> class ToSigned(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Rescale(2, -1)
        >>> ToSigned()(torch.tensor([[[[0, 255]]]], dtype=torch.uint8)).flatten().tolist()
        [-1.0, 1.0]
    """

    scale: Array
    shift: Array = 0.0
    _: KW_ONLY
    restores: bool = False

    @property
    def gives_unit_range(self) -> bool:
        return self.restores

    def prepare(self, frame: Frame, name: str) -> Slot:
        shape = frame.batch_size, frame.channels
        terms = _fitting(f"{name}'s scale", self.scale, *shape), _fitting(f"{name}'s shift", self.shift, *shape)
        return Slot((ops.rescale,), terms, rows=self.rows)

    def after(self, frame: Frame, name: str) -> Frame:
        return changed(frame, value_scale=1, rescaled_by=None if self.restores else name)


class NormalizeUnit(Rescale):
    """A `Rescale` by statistics that were measured on values in 0..1."""


@dataclass(eq=False)
class Erase(PixelStep):
    """Set a box to one colour. What lies outside the image is ignored, and masks, boxes and keypoints stay as they are.

    Args:
        start: The box's top left, in (x, y) or (x, y, z) pixels: `(B, n)`, `(n,)` or one number.
        stop: The opposite corner, which is not included, in the same forms.
        value: One number or one per channel, on the scale of the pipeline's input (0..255 for uint8).
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Erase
        >>> class WhiteBox(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Erase((1, 0), (3, 1), value=255)
        >>> WhiteBox()(torch.zeros(1, 1, 2, 4, dtype=torch.uint8))[0, 0].tolist()
        [[0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 0.0, 0.0]]
    """

    start: Array
    stop: Array
    value: Array = 0

    def prepare(self, frame: Frame, name: str) -> Slot:
        values = _options.fill_values(self.value, f"{name}'s value")
        value = _options.scaled_fill(values, frame.channels, frame.value_scale, f"{name}'s value")
        corners = np.empty((2, *frame.sizes.shape), np.int64)
        try:
            corners[0], corners[1] = self.start, self.stop
        except ValueError:
            got = f"{np.shape(self.start)} and {np.shape(self.stop)}"
            raise InputError(f"{name}'s start and stop must fit the shape {frame.sizes.shape}, got {got}") from None
        np.minimum(np.maximum(corners, 0, out=corners), frame.sizes, out=corners)
        return Slot((ops.erase,), (corners[0], corners[1], value), rows=self.rows)


@dataclass(eq=False)
class Window(PixelStep):
    """Map `center` ± `width` / 2, on the working scale, to 0..1, and clamp."""

    center: float
    width: float

    @property
    def gives_unit_range(self) -> bool:
        return True

    def prepare(self, frame: Frame, name: str) -> Slot:
        require_real(name, frame.is_complex)
        return Slot((ops.window,), (self.center, self.width), rows=self.rows)

    def after(self, frame: Frame, name: str) -> Frame:
        return changed(frame, value_scale=1, rescaled_by=None, windowed_by=name)


@dataclass(eq=False)
class ToLab(PixelStep):
    """RGB, clamped to 0..1, becomes Lab."""

    @property
    def needs_unit_range(self) -> bool:
        return True

    def prepare(self, frame: Frame, name: str) -> Slot:
        require_real(name, frame.is_complex)
        require_rgb(name, frame.channels)
        return Slot((ops.to_lab,), rows=self.rows)

    def after(self, frame: Frame, name: str) -> Frame:
        return changed(frame, value_scale=1, rescaled_by=name)


@dataclass(eq=False)
class FromLab(PixelStep):
    """Lab becomes RGB, clamped to 0..1."""

    @property
    def gives_unit_range(self) -> bool:
        return True

    def prepare(self, frame: Frame, name: str) -> Slot:
        require_real(name, frame.is_complex)
        require_rgb(name, frame.channels)
        return Slot((ops.from_lab,), rows=self.rows)

    def after(self, frame: Frame, name: str) -> Frame:
        return changed(frame, rescaled_by=None)


@dataclass(eq=False)
class RepeatFirstChannel(PixelStep):
    """The result has `count` channels, which all show the first."""

    count: int

    def prepare(self, frame: Frame, name: str) -> Slot:
        self.require_all_rows(name)
        return Slot((ops.repeat_first_channel,), (self.count,))

    def after(self, frame: Frame, name: str) -> Frame:
        return changed(frame, channels=self.count)


@dataclass(eq=False)
class Remap(Slot):
    """A slot whose result has a scale of its own: 0..1 if it `clamps`, and else one that colour ops do not take."""

    clamps: bool = False

    @property
    def gives_unit_range(self) -> bool:
        return self.clamps

    def after(self, frame: Frame, name: str) -> Frame:
        return _on_new_scale(frame, name, self.clamps)


def _on_new_scale(frame: Frame, name: str, is_unit: bool) -> Frame:
    windowed_by, rescaled_by = (name, None) if is_unit else (None, name)
    return changed(frame, value_scale=1, rescaled_by=rescaled_by, windowed_by=windowed_by)


@dataclass(eq=False)
class Apply(TorchStep):
    """Call a tensor function that keeps the image's shape and moves no pixel. It runs in torch, and is not fused.

    Args:
        function: Called as `function(image, *parameters)`. `image` is `(B, C, H, W)` or `(B, C, D, H, W)`, in at least
            single precision, with uint8 input in 0..1. The function must not change `image`, nor return a tensor that
            it keeps: later steps write to the result.
        parameters: Further arguments. NumPy arrays need one row per sample, and arrive as tensors on the device.
        pointwise: Whether each pixel's result depends on that pixel alone. Without this or `takes_sizes`, a batch of
            mixed sizes is an error.
        unit_range: Whether the function expects real values in 0..1. It is then checked as a colour transform is.
        takes_sizes: Whether the function also gets `sizes=`: the samples' `(B, n)` sizes in (x, y, z) order, or `None`
            if `image` has no padding.
        result_range: `"unit"` if the result is in 0..1, `"other"` if colour transforms must not follow, or `None` if it
            has the input's range.
        result_is_complex: Whether the result is complex, or `None` if that is as in the input.
        rows: A `(B,)` bool mask of the samples that take the step. `None` is all. The function gets only those.

    Examples:
        >>> import numpy as np
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Apply
        >>> class Powers(T.Transform):
        ...     def describe(self, draw, frame):
        ...         return Apply(torch.pow, (np.array([2.0, 3.0]).reshape(2, 1, 1, 1),), pointwise=True)
        >>> Powers()(torch.full((2, 1, 1, 1), 0.5)).flatten().tolist()
        [0.25, 0.125]
    """

    function: Callable[..., Tensor]
    parameters: tuple[Any, ...] = ()
    _: KW_ONLY
    pointwise: bool = False
    unit_range: bool = False
    takes_sizes: bool = False
    result_range: Literal["unit", "other"] | None = None
    result_is_complex: bool | None = None
    needs_whole_batch = True  # the function may hold data of its own for each sample

    @property
    def needs_unit_range(self) -> bool:
        return self.unit_range

    @property
    def gives_unit_range(self) -> bool:
        return self.result_range == "unit"

    def prepare(self, frame: Frame, name: str) -> Self:
        if self.unit_range:
            require_real(name, frame.is_complex)
        if self.result_is_complex not in (None, frame.is_complex):
            self.require_all_rows(name)
        if not (self.pointwise or self.takes_sizes) and frame.is_mixed:
            raise InputError(f"{name} needs images of one size, got mixed sizes; bring them to one size before it")
        for parameter in self.parameters:
            if isinstance(parameter, np.ndarray) and parameter.shape[:1] != (frame.batch_size,):
                raise InputError(f"{name}'s parameters need one row per sample, got shape {parameter.shape}")
        return self

    def after(self, frame: Frame, name: str) -> Frame:
        if self.result_is_complex is not None:
            frame = changed(frame, is_complex=self.result_is_complex)
        return frame if self.result_range is None else _on_new_scale(frame, name, self.gives_unit_range)

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        result = self.function(image, *self.parameters, **({"sizes": sizes} if self.takes_sizes else {}))
        if getattr(result, "shape", None) != image.shape:  # kernels that follow would write out of bounds
            got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise InputError(
                f"Apply's function must keep the image's shape {tuple(image.shape)}, got {got}; T.Lambda may change it"
            )
        return result


class ApplyByRows(Apply):
    """An `Apply` that may be given any group of samples, so that mixed sizes need little padding."""

    needs_whole_batch = False
