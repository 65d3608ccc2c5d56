"""Steps that change values and leave pixels in place, each with its reference implementation in torch.

Every array in such a step has one row per sample. The back end takes the rows that the step applies to,
sends them to the device, and calls `apply` on a copy of the step that holds tensors instead.
"""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.engine.frame import Frame, changed
from lit_aug.engine.steps import Step
from lit_aug.functional import _options
from lit_aug.functional._arrays import Array, spread
from lit_aug.functional._call import require_real
from lit_aug.functional._intensity import require_one_channel
from lit_aug.functional._pixelwise import inside_boxes, mean_pixel


class PixelStep(Step):
    """A step that leaves every pixel where it is."""

    @property
    def needs_unit_range(self) -> bool:
        return False

    @property
    def gives_unit_range(self) -> bool:
        """Whether the result lies in 0..1 whatever came in."""
        return False

    def prepare(self, frame: Frame, name: str) -> Self:
        """Check the step against `frame`, and return it with one row per sample in every array."""
        return self

    def after(self, frame: Frame, name: str) -> Frame:
        """The frame that the next step sees."""
        return frame

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        """A new image. `sizes` holds the true (x, y) sizes when some of `image` is filler."""
        raise NotImplementedError


@functools.cache
def unit_matrix(channels: int) -> Array:
    return np.broadcast_to(np.eye(channels), (1, channels, channels))  # read-only


def _per_sample(name: str, value: Array, *shape: int) -> Array:
    values = np.empty(shape)
    try:
        values[...] = value
    except ValueError:
        raise InputError(f"{name} must broadcast to shape {shape}, got {np.shape(value)}") from None
    return values


@dataclass(eq=False)
class Recolor(PixelStep):
    """`matrix @ pixel + mean_matrix @ (the image's mean pixel) + offset`, clamped to 0..1.

    The matrices are `(B, C, C)` or `(C, C)`. The offset is `(B, C)`, or anything that broadcasts to that.
    """

    matrix: Array
    offset: Array = 0.0
    mean_matrix: Array | None = None

    @property
    def needs_unit_range(self) -> bool:
        return True

    def prepare(self, frame: Frame, name: str) -> Any:
        require_real(name, frame.is_complex)
        shape = frame.batch_size, frame.channels, frame.channels
        for matrix in (self.matrix, self.mean_matrix):
            if matrix is not None and np.shape(matrix)[-2:] != shape[1:]:  # a factor would broadcast to a sum
                raise InputError(f"{name}'s matrices must have shape {shape} or {shape[1:]}, got {np.shape(matrix)}")
        return PreparedRecolor(
            _per_sample(f"{name}'s matrix", self.matrix, *shape) - unit_matrix(frame.channels),
            _per_sample(f"{name}'s offset", self.offset, *shape[:2])[..., None],
            None if self.mean_matrix is None else _per_sample(f"{name}'s mean_matrix", self.mean_matrix, *shape),
            rows=self.rows,
        )


@dataclass(eq=False)
class PreparedRecolor(PixelStep):
    """A `Recolor` as a change that is added to the pixel, so that TF32 rounds only the change."""

    change: Array  # (B, C, C)
    offset: Array  # (B, C, 1)
    mean_matrix: Array | None

    @property
    def needs_unit_range(self) -> bool:
        return True

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        pixels, offset = image.flatten(2), self.offset
        if self.mean_matrix is not None:
            offset = offset.baddbmm(self.mean_matrix, mean_pixel(image, sizes))
        return (pixels + offset).baddbmm_(self.change, pixels).clamp_(0, 1).view(image.shape)


@dataclass(eq=False)
class Rescale(PixelStep):
    """`pixel * scale + shift` with `(B, C)` parameters, or any that broadcast to that. Nothing is clamped.

    As after `Normalize`, later fills are on the new scale, and colour ops are refused unless this `restores` 0..1.
    """

    scale: Array
    shift: Array = 0.0
    _: KW_ONLY
    restores: bool = False  # whether this undoes a normalisation

    @property
    def gives_unit_range(self) -> bool:
        return self.restores

    def prepare(self, frame: Frame, name: str) -> Self:
        shape, trailing = (frame.batch_size, frame.channels), (..., *[None] * frame.spatial_dims)
        return changed(
            self,
            scale=_per_sample(f"{name}'s scale", self.scale, *shape)[trailing],
            shift=_per_sample(f"{name}'s shift", self.shift, *shape)[trailing],
        )

    def after(self, frame: Frame, name: str) -> Frame:
        return changed(frame, value_scale=1, rescaled_by=None if self.restores else name)

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        return self.shift.addcmul(image, self.scale)


@dataclass(eq=False)
class Erase(PixelStep):
    """Set the box between the (x, y) corners `start` and `stop` to `value`.

    That is one number or one per channel, on the scale of the pipeline's input.
    """

    start: Array
    stop: Array
    value: Array = 0

    def prepare(self, frame: Frame, name: str) -> Self:
        values = _options.fill_values(self.value, f"{name}'s value")
        value = _options.scaled_fill(values, frame.channels, frame.value_scale, f"{name}'s value")
        return changed(
            self,
            start=np.full_like(frame.sizes, self.start).clip(0, frame.sizes),
            stop=np.full_like(frame.sizes, self.stop).clip(0, frame.sizes),
            value=np.broadcast_to(value, (frame.batch_size, frame.channels)),
        )

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        return torch.where(inside_boxes(self.start, self.stop, image), spread(self.value, image), image)


@dataclass(eq=False)
class Repeat(PixelStep):
    """Show the one channel `count` times. Nothing is copied until a later step writes."""

    count: int

    def prepare(self, frame: Frame, name: str) -> Self:
        require_one_channel(name, frame.channels, frame.spatial_dims)
        self.require_all_rows(name)
        return self

    def after(self, frame: Frame, name: str) -> Frame:
        return changed(frame, channels=self.count)

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        return image.expand(-1, self.count, *image.shape[2:])


@dataclass(eq=False)
class Apply(PixelStep):
    """Call `function(image, *parameters)`, which returns a new image of the same shape and moves no pixel.

    The function must not change `image`, nor return a tensor that it keeps: later steps write to the result.
    Parameters that are arrays have one row per sample, and arrive as tensors on the image's device. A function
    that looks at other pixels needs a batch without filler, unless it `takes_sizes`: then it gets `sizes=`, the
    true (x, y) sizes or None.
    """

    function: Callable[..., Tensor]
    parameters: tuple[Any, ...] = ()
    _: KW_ONLY
    pointwise: bool = False
    unit_range: bool = False  # whether the function expects values in 0..1
    takes_sizes: bool = False
    result_range: Literal["unit", "other"] | None = None  # if it is not that of the input
    result_is_complex: bool | None = None  # likewise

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
        if self.result_range is None:
            return frame
        windowed_by, rescaled_by = (name, None) if self.gives_unit_range else (None, name)
        return changed(frame, value_scale=1, rescaled_by=rescaled_by, windowed_by=windowed_by)

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        result = self.function(image, *self.parameters, **({"sizes": sizes} if self.takes_sizes else {}))
        if getattr(result, "shape", None) != image.shape:  # kernels that follow would write out of bounds
            got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise InputError(
                f"Apply's function must keep the image's shape {tuple(image.shape)}, got {got}; T.Lambda may change it"
            )
        return result
