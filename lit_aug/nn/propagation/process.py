"""Gaussian-process regression of colour, with a kernel that a network has shaped for the picture."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_aug.nn.propagation.hints import Observations

_ROUNDING = 0.01  # added to a squared distance, whose root then has a gradient at zero


class Description(NamedTuple):
    """What the network says of `N` places in each picture, in float32 or better.

    The covariance of two places' colours is the sum, over the embeddings, of both amplitudes times exp(-distance),
    plus the product of their `tints`.
    """

    prior: Tensor  # (B, N, 2): the colour without hints
    embeddings: Tensor  # (B, kernels, N, D)
    amplitudes: Tensor  # (B, kernels, N, 1)
    tints: Tensor  # (B, N, T): what the whole picture shares, such as its light
    noise: Tensor  # (B, N): the variance of a hint there


class Posterior:
    """The colour given the first few hints, for several counts at once.

    One Cholesky factor serves them all, since that of the first hints is its leading block.

    Args:
        hinted: The description of the hints' places.
        hints: Their colours.
        included: `(B, M, S)` of 0 and 1: which hints each of `S` results may use.
    """

    def __init__(self, hinted: Description, hints: Observations, included: Tensor) -> None:
        used = hints.used[..., None]
        self.hinted = hinted._replace(amplitudes=hinted.amplitudes * used[:, None], tints=hinted.tints * used)
        embeddings, amplitudes = self.hinted.embeddings, self.hinted.amplitudes
        # Without matrix products, whose rounding under TF32 could leave the matrix indefinite.
        distances = torch.cdist(embeddings, embeddings, compute_mode="donot_use_mm_for_euclid_dist")
        covariance = (amplitudes * amplitudes.mT * _decay(distances.square())).sum(1)
        covariance = covariance + sum(each[:, :, None] * each[:, None] for each in self.hinted.tints.unbind(2))
        factor, _ = torch.linalg.cholesky_ex(covariance + hinted.noise.diag_embed())
        # The third column spreads ones, and so tells how far the hints reach.
        residuals = torch.cat([hints.colors - hinted.prior, torch.ones_like(used)], 2) * used
        whitened = torch.linalg.solve_triangular(factor, residuals, upper=False)
        each_count = (included[..., None] * whitened[:, :, None]).flatten(2)
        self.weights = torch.linalg.solve_triangular(factor.mT, each_count, upper=True)

    def at(self, places: Description) -> tuple[Tensor, Tensor]:
        """The colours `(B, N, S, 2)`, and the share `(B, N, S, 1)` that the hints have in them."""
        own, theirs = places.embeddings, self.hinted.embeddings
        own = torch.cat([own, own.square().sum(3, keepdim=True), torch.ones_like(own[..., :1])], 3)
        theirs = torch.cat([-2 * theirs, torch.ones_like(theirs[..., :1]), theirs.square().sum(3, keepdim=True)], 3)
        spread = _decay((own @ theirs.mT).relu()) @ (self.hinted.amplitudes * self.weights[:, None])
        change = (places.amplitudes * spread).sum(1) + places.tints @ (self.hinted.tints.mT @ self.weights)
        change, share = change.unflatten(2, (-1, 3)).split([2, 1], 3)
        return places.prior[:, :, None] + change, share.clamp(0, 1)


def _decay(squared_distances: Tensor) -> Tensor:
    return (squared_distances + _ROUNDING).sqrt().neg().exp()
