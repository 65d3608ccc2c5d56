"""Gaussian-process regression of colour, with a kernel that a network has shaped for the picture."""

from typing import NamedTuple

import torch
from torch import Tensor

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
    grouping: Tensor  # (B, N, D): an embedding in which one object's places lie close together


class Posterior:
    """Values at any place, given those at the first few hints, for several counts at once.

    One Cholesky factor serves them all, since that of the first hints is its leading block.

    Args:
        hinted: The description of the hints' places.
        values: `(B, M, S, 2)`: what the hints say in each of `S` results.
        included: `(B, M, S)` of 0 and 1: how many hints each of them uses.
    """

    def __init__(self, hinted: Description, values: Tensor, included: Tensor) -> None:
        self.hinted = hinted
        embeddings, amplitudes = self.hinted.embeddings, self.hinted.amplitudes
        # Without matrix products, whose rounding under TF32 could leave the matrix indefinite.
        distances = torch.cdist(embeddings, embeddings, compute_mode="donot_use_mm_for_euclid_dist")
        covariance = (amplitudes * amplitudes.mT * _decay(distances.square())).sum(1)
        covariance = covariance + sum(each[:, :, None] * each[:, None] for each in self.hinted.tints.unbind(2))
        factor, _ = torch.linalg.cholesky_ex(covariance + hinted.noise.diag_embed())
        whitened = torch.linalg.solve_triangular(factor, values.flatten(2), upper=False)
        self.weights = torch.linalg.solve_triangular(factor.mT, whitened * included.repeat_interleave(2, 2), upper=True)

    def at(self, places: Description) -> Tensor:
        """`(B, N, S, 2)`."""
        kernels = _decay(squared_distances(places.embeddings, self.hinted.embeddings).relu())
        spread = (places.amplitudes * (kernels @ (self.hinted.amplitudes * self.weights[:, None]))).sum(1)
        return (spread + places.tints @ (self.hinted.tints.mT @ self.weights)).unflatten(2, (-1, 2))


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Between the rows of both, in one matrix product."""
    first = torch.cat([first, first.square().sum(-1, keepdim=True), torch.ones_like(first[..., :1])], -1)
    second = torch.cat([-2 * second, torch.ones_like(second[..., :1]), second.square().sum(-1, keepdim=True)], -1)
    return first @ second.mT


def _decay(squares: Tensor) -> Tensor:
    return (squares + _ROUNDING).sqrt().neg().exp()
