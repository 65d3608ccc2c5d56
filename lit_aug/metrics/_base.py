"""The mean over images of a score, whatever the batch size, precision and number of ranks."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_aug.compat.modules import KeepsDtypes
from lit_aug.core.errors import InputError
from lit_aug.core.images import check_images, without_autocast


class ImageMetric(KeepsDtypes, Metric):
    """The base of metrics with one score per image. A subclass writes `score`.

    The state is a sum and a count, so it has the same shape on a rank that saw no image. It follows a parent
    module to its device, but not to half precision, where a sum soon stops growing.

    Args:
        **options: Passed to `torchmetrics.Metric`, such as `sync_on_compute`.

    Examples:
        >>> import torch
        >>> from lit_aug.metrics import ImageMetric
        >>> class WorstPixel(ImageMetric):
        ...     def score(self, preds, target):
        ...         return (preds - target).abs().flatten(1).amax(1)
        >>> preds = torch.tensor([0.0, 1.0, 0.0, 0.5]).view(2, 1, 1, 2)
        >>> WorstPixel()(preds, torch.zeros_like(preds))
        tensor(0.7500)
    """

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.zeros((), dtype=torch.float32), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def score(self, preds: Tensor, target: Tensor) -> Tensor:
        """One value per image, for two batches of the same shape. Autocast is off."""
        raise NotImplementedError(f"{type(self).__name__} must define score(self, preds, target)")

    def per_image(self, preds: Tensor, target: Tensor) -> Tensor:
        """Score a batch, and leave the state alone.

        Args:
            preds: Images `(B, C, H, W)` or volumes `(B, C, D, H, W)`.
            target: Of the same shape.

        Returns:
            The `(B,)` scores, in at least float32.
        """
        preds, target = check_images(preds), check_images(target)
        if preds.shape != target.shape:
            raise InputError(
                f"{type(self).__name__} needs preds and target of one shape, got {tuple(preds.shape)} and "
                f"{tuple(target.shape)}"
            )
        if len(preds) == 0:
            return preds.new_zeros(0, dtype=torch.float32)
        with without_autocast(preds.device):
            scores = self.score(preds, target)
        if (got := tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__) != (len(preds),):
            raise InputError(
                f"{type(self).__name__}.score must return one value for each of the {len(preds)} images, got {got}"
            )
        return scores

    def update(self, preds: Tensor, target: Tensor, rows: Tensor | slice = slice(None)) -> None:
        """Add a batch to the mean.

        Args:
            preds: Images `(B, C, H, W)` or volumes `(B, C, D, H, W)`.
            target: Of the same shape.
            rows: The samples that count: a mask, indices or a slice. `lit_aug.valid_rows(trainer)` omits padding.
        """
        scores = self.per_image(preds, target)
        if isinstance(rows, Tensor) and rows.dtype == torch.bool:
            if rows.shape != scores.shape:
                raise InputError(f"rows must be one flag for each of the {len(scores)} images, got {tuple(rows.shape)}")
            # Indexing with a mask would wait for the device.
            scores, count = scores.where(rows, 0), rows.sum()
        else:
            scores = scores[rows]
            count = torch.full_like(self.count, len(scores))
        # Not in place: a state that was reset under inference mode cannot be written outside it.
        self.total = self.total + scores.sum().float()
        self.count = self.count + count

    def compute(self) -> Tensor:
        """The mean score; NaN if no rank saw an image."""
        return self.total / self.count
