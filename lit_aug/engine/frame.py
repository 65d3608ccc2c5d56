"""What the host knows about the batch at one point of a pipeline."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Frame:
    """The batch as a transform sees it. Per-sample values are NumPy arrays with one row per sample."""

    sizes: NDArray  # (B, n): each sample's true width, height and, for volumes, depth
    channels: int
    value_scale: float = 1  # what `fill` and thresholds are divided by: 255 in a uint8 pipeline
    is_complex: bool = False
    rescaled_by: str | None = None  # the transform that took the values out of 0..1

    @property
    def batch_size(self) -> int:
        return len(self.sizes)

    @property
    def spatial_dims(self) -> int:
        return self.sizes.shape[1]

    @property
    def width(self) -> NDArray:
        return self.sizes[:, 0]

    @property
    def height(self) -> NDArray:
        return self.sizes[:, 1]

    @property
    def center(self) -> NDArray:
        """`(B, n)`: the middle of each sample, in (x, y) pixels."""
        return self.sizes / 2

    @property
    def is_mixed(self) -> bool:
        """Whether the samples differ in size."""
        return bool((self.sizes != self.sizes[0]).any())


def canvas_of(sizes: NDArray) -> tuple[int, ...]:
    """The (x, y, z) size of the smallest tensor that holds every sample."""
    return tuple(int(np.max(side)) for side in sizes.T)
