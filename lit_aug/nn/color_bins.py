"""Colour as a class: the ab plane in bins, after Zhang, Isola and Efros (2016)."""

import torch
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.images import without_autocast
from lit_aug.functional._lab import AB_SCALE

# Bins lie 10 apart. For a = -90, -80, ... 100: the first and last b / 10 of those that sRGB reaches.
_ROWS = (
    *((8, 8), (4, 8), (2, 9), (0, 9), (-2, 9), (-3, 9), (-4, 9), (-4, 9), (-5, 9), (-6, 9)),
    *((-7, 8), (-7, 8), (-8, 8), (-9, 8), (-9, 7), (-10, 7), (-11, 7), (-11, 7), (-9, 0), (-7, -5)),
)
_SPREAD = 5 / AB_SCALE
TEMPERATURE = 0.38  # that of Zhang et al. (2016)


class ColorBins(nn.Module):
    """The 261 bins of ab that sRGB reaches. Logits have them on axis 1, and ab is divided by 110.

    Args:
        temperature: Of the annealed mean. 1 gives the mean, which is dull, and near 0 the mode, which is patchy.
        rebalancing: From 0, for none, to 1, where every colour counts as much in the loss, however rare it is.

    Attributes:
        count: The number of bins, and so of logits.
        centres: Their colours, `(count, 2)`.

    Examples:
        >>> import torch
        >>> bins, ab = ColorBins(), torch.tensor([[0.3, -0.2]])
        >>> bins.annealed_mean(bins.soft_labels(ab).log()).round(decimals=1)
        tensor([[ 0.3000, -0.2000]])
    """

    count = sum(last - first + 1 for first, last in _ROWS)
    centres: Tensor
    seen: Tensor

    def __init__(self, temperature: float = TEMPERATURE, rebalancing: float = 0.5) -> None:
        super().__init__()
        self.temperature = checks.positive("temperature", temperature)
        self.rebalancing = checks.number("rebalancing", rebalancing, 0, 1)
        centres = [(a, b) for a, (first, last) in enumerate(_ROWS, -9) for b in range(first, last + 1)]
        self.register_buffer("centres", torch.tensor(centres) * (10 / AB_SCALE), persistent=False)
        # Whole numbers, which no change of precision rounds. They are millionths of a batch.
        self.register_buffer("seen", torch.ones(self.count, dtype=torch.int64))

    def soft_labels(self, ab: Tensor) -> Tensor:
        """Each colour's shares of the bins around it."""
        centres = self.centres.float()
        closeness = ab.float().movedim(1, -1) @ centres.T - centres.square().sum(1) / 2
        return (closeness / _SPREAD**2).softmax(-1).movedim(-1, 1)

    def annealed_mean(self, logits: Tensor) -> Tensor:
        """ab, with 2 on axis 1."""
        shares = (logits.float().movedim(1, -1) / self.temperature).softmax(-1)
        return (shares @ self.centres.float()).movedim(-1, 1)

    def forward(self, logits: Tensor, ab: Tensor) -> Tensor:
        """Each image's cross-entropy `(B,)`, weighted by the rarity of its colours among those of training so far."""
        with without_autocast(ab.device):
            labels = self.soft_labels(ab).flatten(2)
        if self.training:
            self.seen += (labels.mean((0, 2)) * 1e6).long()
        shares = self.seen / self.seen.sum()
        weights = 1 / (self.rebalancing * shares + (1 - self.rebalancing) / self.count)
        weights = weights / (weights * shares).sum()
        losses = -(labels * logits.float().flatten(2).log_softmax(1)).sum(1)
        return (losses * weights[labels.argmax(1)]).mean(1)
