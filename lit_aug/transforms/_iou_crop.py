"""SSD's crop, which looks at the boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame
from lit_aug.engine.steps.geometry import CropObjects
from lit_aug.functional import _options
from lit_aug.functional._call import require_flat
from lit_aug.transforms._base import Transform

_MAX_ROUNDS = 100  # torchvision would go on for ever where no option can be met


class RandomIoUCrop(Transform):
    """Cut out a random window that overlaps one of the sample's boxes well enough (Liu et al., 2016).

    It looks at the boxes on the host, as the steps before leave them. A box whose centre is cut off becomes zeros, for
    `SanitizeBoundingBoxes` to drop. A picture without boxes stays whole. The samples then differ in size, so a crop, a
    resize or padding to one size must follow.

    Args:
        min_scale: The shortest side of the window, as a fraction of the image's.
        max_scale: The longest, likewise.
        min_aspect_ratio: The lowest width over height of the window.
        max_aspect_ratio: The highest.
        sampler_options: Each sample draws one of these as the IoU that the window must have with some box. From 1 up,
            it keeps the whole picture. By default they are 0, 0.1, 0.3, 0.5, 0.7, 0.9 and 1.
        trials: The windows that are tried before another option is drawn.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> batch = {"image": torch.rand(1, 3, 100, 100), "boxes": torch.tensor([[[0.0, 0, 9, 9], [50, 50, 90, 90]]])}
        >>> T.RandomIoUCrop(sampler_options=[0.5])(batch, seed=0)["boxes"]
        tensor([[[ 0.,  0.,  0.,  0.],
                 [32.,  0., 72., 40.]]])
    """

    is_preprocessing = False
    reads = ("boxes",)

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.min_scale = checks.number("min_scale", min_scale, 0, 1)
        self.max_scale = checks.number("max_scale", max_scale, self.min_scale, 1)
        self.min_aspect_ratio = checks.number("min_aspect_ratio", min_aspect_ratio, 0)
        self.max_aspect_ratio = checks.number("max_aspect_ratio", max_aspect_ratio, self.min_aspect_ratio)
        if sampler_options is not None and not checks.items(sampler_options):
            raise InputError("sampler_options must hold at least one IoU, got none")
        self.sampler_options = (
            None if sampler_options is None else checks.numbers("sampler_options", sampler_options, 0)
        )
        self.trials = checks.count("trials", trials, 1, _options.MAX_COUNT)

    def describe(self, draw: Draw, frame: Frame) -> CropObjects:
        require_flat(self.name, frame.spatial_dims)
        corner, size, is_cut = np.zeros_like(frame.sizes), frame.sizes.copy(), np.zeros(frame.batch_size, bool)
        boxes = np.zeros((frame.batch_size, 0, 4)) if frame.targets is None else frame.targets.boxes(self.name)
        options = np.array(self.sampler_options or (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1))
        rows = np.flatnonzero((boxes[..., 2:] > boxes[..., :2]).all(axis=2).sum(axis=1))  # that are still searching
        for number in range(_MAX_ROUNDS):
            if not len(rows):
                break
            own = Draw(draw.fork("round", number).keys[rows])
            needed = options[own.integers(0, len(options) - 1)]
            corners, sizes, fit = self._windows(own, frame.sizes[rows])
            fit &= (_best_overlap(corners, corners + sizes, boxes[rows]) >= needed[:, None]) & (needed[:, None] < 1)
            found, first = fit.any(axis=1), fit.argmax(axis=1)
            corner[rows[found]], size[rows[found]] = corners[found, first[found]], sizes[found, first[found]]
            is_cut[rows[found]] = True
            rows = rows[~found & (needed < 1)]
        return CropObjects(corner, size, rows=is_cut)

    def _windows(self, draw: Draw, whole: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """`(B, trials, 2)` corners and sizes, and which of them have an allowed shape."""
        whole, shape = whole[:, None], (self.trials, 2)
        sizes = (whole * draw.uniform(self.min_scale, self.max_scale, shape)).astype(np.int64)
        corners = ((whole - sizes) * draw.uniform(shape=shape)).astype(np.int64)
        ratio = sizes[..., 0] / sizes[..., 1].clip(1)
        return corners, sizes, (self.min_aspect_ratio <= ratio) & (ratio <= self.max_aspect_ratio)


def _best_overlap(low: NDArray, high: NDArray, boxes: NDArray) -> NDArray:
    """For each window, its largest IoU with a box whose centre it holds, or -1 if there is none."""
    low, high, first, last = low[:, :, None], high[:, :, None], boxes[:, None, :, :2], boxes[:, None, :, 2:]
    centre = (first + last) / 2
    is_held = (low < centre) & (centre < high) & (first < last)
    shared = _area((np.minimum(high, last) - np.maximum(low, first)).clip(0))
    union = _area(high - low) + _area(last - first) - shared
    return np.where(is_held[..., 0] & is_held[..., 1], shared / union.clip(1e-9), -1).max(axis=2)


def _area(sides: NDArray) -> NDArray:
    return sides[..., 0] * sides[..., 1]
