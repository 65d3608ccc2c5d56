"""What the host knows about the batch at one point of a pipeline."""

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.core.images import value_scale
from lit_aug.core.ragged import Picture, Ragged

if TYPE_CHECKING:
    from lit_aug.engine.targets.on_host import HostTargets

Record = TypeVar("Record")


def changed(record: Record, **fields: Any) -> Record:
    """`dataclasses.replace` in a fifth of the time, which counts where every step makes a few."""
    copy = object.__new__(type(record))
    copy.__dict__.update(record.__dict__, **fields)
    return copy


@dataclass(frozen=True)
class Frame:
    """What the batch looks like when it reaches a transform: the `frame` that `Transform.describe` receives.

    Arrays are NumPy's, with one row for each of the `B` samples. Their `n` axes are in (x, y) or (x, y, z) order.

    Attributes:
        sizes: `(B, n)` int64: each sample's width, height and depth in pixels, without padding.
        channels: The number of channels.
        value_scale: What a fill or threshold is divided by: 255 for uint8 input, 65535 for uint16, and otherwise 1.
            It is also 1 after a transform that rescales, such as `Normalize`.
        is_complex: Whether the values are complex.
        spacing: `(B, n)`: the sides of a voxel in the caller's unit, or `None` if none were given.
        targets: The masks and boxes as they are here, for a transform that says in `reads` that it looks at them.
            `None` in a dry run, such as that of `explain`.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> class Report(T.Transform):
        ...     def describe(self, draw, frame):
        ...         print(frame.sizes.tolist(), frame.center.tolist(), frame.value_scale)
        ...         return []
        >>> _ = T.Compose([T.CenterCrop((6, 9)), Report()])(torch.zeros(1, 3, 16, 16, dtype=torch.uint8))
        [[9, 6]] [[4.5, 3.0]] 255.0
    """

    sizes: NDArray
    channels: int
    value_scale: float = 1
    is_complex: bool = False
    converted: bool = False  # whether `ToTensor` or `ToDtype` has come, after which torchvision counts in 0..1
    rescaled_by: str | None = None  # the transform that took the values out of 0..1
    windowed_by: str | None = None  # the transform that brought other values into 0..1
    split_by: str | None = None  # the container that left the samples on different scales
    spacing: NDArray | None = None
    targets: "HostTargets | None" = None
    unpadded: NDArray | None = None  # the sizes before `PadToLargest`

    @property
    def batch_size(self) -> int:
        """`B`: the number of samples."""
        return len(self.sizes)

    @property
    def spatial_dims(self) -> int:
        """`n`: 2 for images, and 3 for volumes."""
        return self.sizes.shape[1]

    @property
    def width(self) -> NDArray:
        """`(B,)`: each sample's width in pixels."""
        return self.sizes[:, 0]

    @property
    def height(self) -> NDArray:
        """`(B,)`: each sample's height in pixels."""
        return self.sizes[:, 1]

    @property
    def center(self) -> NDArray:
        """`(B, n)`: the middle of each sample in pixels, which is half its size."""
        return self.sizes / 2

    @property
    def aspect(self) -> NDArray:
        """`(B, n)`: the sides of a voxel, divided by the shortest. Ones without `spacing`."""
        return np.ones(self.sizes.shape) if self.spacing is None else self.spacing / self.spacing.min(1, keepdims=True)

    def on_input_scale(self, *values: float) -> tuple[float, ...]:
        """Bring a fill or threshold to the input's scale. After a conversion to float, values up to 1 mean 0..1."""
        if self.split_by and any(values):
            raise InputError(f"a fill or threshold of {values} has no one scale: {self.split_by} rescaled some samples")
        return tuple(each * self.value_scale for each in values) if self.converted and max(values) <= 1 else values

    def with_values_of(self, *others: "Frame", name: str = "") -> "Frame":
        """These sizes, with what is known of the values after the branches `others` of the container `name`."""
        first = others[0]
        if all(each is self or _values_of(each) == _values_of(self) for each in others):
            return self
        rescaled_by = next(filter(None, (each.rescaled_by for each in others)), None)
        same_scale = len({each.value_scale for each in others}) == 1
        return changed(
            self,
            value_scale=first.value_scale if same_scale else 1,
            converted=all(each.converted for each in others),
            rescaled_by=rescaled_by,
            windowed_by=first.windowed_by if all(each.windowed_by for each in others) else None,
            split_by=next(filter(None, (each.split_by for each in others)), None) if same_scale else name,
        )

    def sides(self, name: str, size: int | tuple[int, ...]) -> tuple[int, ...]:
        """The argument `name` in (x, y, z) order, from one side for all axes or a size in the tensor's order."""
        if isinstance(size, int):
            return (size,) * self.spatial_dims
        if len(size) != self.spatial_dims:
            form = "(height, width) for pictures" if self.spatial_dims == 2 else "(depth, height, width) for volumes"
            raise InputError(f"{name} must be one side, or {form}, got {size}")
        return size[::-1]

    @property
    def is_mixed(self) -> bool:
        """Whether the samples differ in size."""
        return _differ(self.sizes)


_values_of = operator.attrgetter("value_scale", "converted", "rescaled_by", "windowed_by", "split_by")


def _differ(sizes: NDArray) -> bool:
    return sizes.tobytes() != sizes[0].tobytes() * len(sizes)  # several times as fast as NumPy's comparison


def canvas_of(sizes: NDArray) -> tuple[int, ...]:
    """The (x, y, z) size of the smallest tensor that holds every sample."""
    return tuple(map(int, sizes.max(axis=0) if _differ(sizes) else sizes[0]))


def size_text(size: NDArray) -> str:
    """An (x, y) size as users write it: `(height, width)`."""
    return str(tuple(int(side) for side in size[::-1]))


def frame_of(image: Picture, sizes: Any, spacing: Any = None, dims: int | None = None) -> Frame:
    """The frame of `image`. `sizes` and `spacing` are a pipeline's arguments, in the tensor's order of axes."""
    dims = dims or image.ndim - 2
    channels, *canvas = tuple(image.shape)[-dims - 1 :]
    if isinstance(image, Ragged):
        true_sizes = image.whole
    else:
        true_sizes = np.array([canvas[::-1]]).repeat(len(image), axis=0)
        true_sizes = true_sizes if sizes is None else checked_sizes(sizes, true_sizes)
    spacing = None if spacing is None else _checked_spacing(spacing, true_sizes.shape)
    return Frame(true_sizes, channels, value_scale(image.dtype), image.is_complex(), spacing=spacing)


def _on_host(name: str, values: Any) -> NDArray:
    if isinstance(values, Tensor) and values.is_meta:
        raise InputError(f"{name} must stay on the host, got a tensor on meta")
    if isinstance(values, list) and values and isinstance(values[0], Tensor) and values[0].ndim == 1:
        values = torch.stack(values, dim=1)  # how torch collates tuples of numbers
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def _checked_spacing(spacing: Any, shape: tuple[int, ...]) -> NDArray:
    array = _on_host("spacing", spacing)
    fits = array.shape in (shape, shape[1:]) and array.dtype.kind in "iuf"
    if not (fits and 0 < array.min() <= array.max() < np.inf):
        raise InputError(f"spacing must be {shape[1]} lengths above 0, for all samples or for each, got {spacing!r}")
    return np.broadcast_to(array[..., ::-1].astype(float), shape)


def checked_sizes(sizes: Any, canvases: NDArray) -> NDArray:
    """In (x, y, z) order, as are the `canvases` that they must fit into."""
    array, shape = _on_host("sizes", sizes), canvases.shape
    if array.shape != shape or array.dtype.kind not in "iu":
        raise InputError(
            f"sizes must be whole (height, width) rows of shape {shape}, got {array.dtype} of shape {array.shape}"
        )
    array = array[:, ::-1].astype(np.int64, order="C")
    if (wrong := ((array < 1) | (array > canvases)).any(axis=1)).any():
        raise InputError(
            f"sizes must lie between 1 and the tensor's {size_text(canvases[wrong][0])}, "
            f"got {size_text(array[wrong][0])}"
        )
    return array
