"""Gaussian-process regression of colour, with kernels that a network has shaped for the picture.

One process would be best on average if it tinted the whole scene after every hint, and so would flood a lake with
the green of a bottle. Here the scene takes only a bounded part of a hint's surprise. A second process, whose kernels
end at edges, spreads the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lit_aug.functional._lab import AB_SCALE
from lit_aug.nn.propagation.hints import Observations

_ROUNDING = 0.01  # added to a squared distance, whose root then has a gradient at zero
_SCENE_LIMIT = 12 / AB_SCALE  # the most that a hint can tell about the whole scene
_VANISHED = 30.0  # an exponent beyond which exp would only make slow denormals


class Description(NamedTuple):
    """What the network says of `N` places in each picture, in float32 or better.

    There are three kernels, each a function of the distance between embeddings, times both places' amplitudes:
    exp(-d) for the scene, exp(-d²) for an object, which it fills evenly, and exp(-d) for an object's parts.
    """

    prior: Tensor  # (B, N, 2): the colour without hints
    embeddings: Tensor  # (B, 3, N, D)
    amplitudes: Tensor  # (B, 3, N, 1)
    noise: Tensor  # (B, N, 2): the variance of a hint there, for the scene and for its object


class Result(NamedTuple):
    colors: Tensor  # (B, N, S, 2)
    reach: Tensor  # (B, N, M): how far each hint counts as being on the place's own object, from 0 to 1


class Posterior:
    """The colour given the first few hints, for several counts at once.

    One Cholesky factor serves them all, since that of the first hints is its leading block.

    Args:
        hinted: The description of the hints' places.
        hints: Their colours.
        included: `(B, M, S)` of 0 and 1: which hints each of `S` results may use.
    """

    def __init__(self, hinted: Description, hints: Observations, included: Tensor) -> None:
        self.hints, self._embeddings = hints, hinted.embeddings
        amplitudes = hinted.amplitudes * hints.used[:, None, :, None]
        # Without matrix products, whose rounding under TF32 could leave the matrix indefinite.
        distances = torch.cdist(self._embeddings, self._embeddings, compute_mode="donot_use_mm_for_euclid_dist")
        scene, objects, parts = (
            each * amplitude * amplitude.mT
            for each, amplitude in zip(_kernels(distances.square().unbind(1)), amplitudes.unbind(1), strict=True)
        )
        included = included.repeat_interleave(2, 2)
        surprise = (hints.colors - hinted.prior) * hints.used[..., None]
        bounded = surprise * (1 + surprise.square().sum(2, keepdim=True) / _SCENE_LIMIT**2).rsqrt()
        surprise, bounded = (each.repeat(1, 1, included.shape[2] // 2) for each in (surprise, bounded))
        wide = _solved(scene, hinted.noise[..., 0], bounded, included)
        close = _solved(objects + parts, hinted.noise[..., 1], surprise - scene @ wide, included)
        self._weights = (amplitudes * torch.stack([wide, close, close], 1)).unbind(1)

    def at(self, places: Description) -> Result:
        own, theirs = places.embeddings, self._embeddings
        own = torch.cat([own, own.square().sum(3, keepdim=True), torch.ones_like(own[..., :1])], 3)
        theirs = torch.cat([-2 * theirs, torch.ones_like(theirs[..., :1]), theirs.square().sum(3, keepdim=True)], 3)
        kernels = _kernels([first @ second.mT for first, second in zip(own.unbind(1), theirs.unbind(1), strict=True)])
        changes = torch.stack([each @ weights for each, weights in zip(kernels, self._weights, strict=True)], 1)
        colors = places.prior[:, :, None] + (places.amplitudes * changes).sum(1).unflatten(2, (-1, 2))
        return Result(colors, kernels[1].maximum(kernels[2]) * self.hints.used[:, None])


def _kernels(squared_distances: Sequence[Tensor]) -> list[Tensor]:
    scene, objects, parts = squared_distances
    scene, parts = ((each.relu() + _ROUNDING).sqrt() for each in (scene, parts))
    return [each.clamp(max=_VANISHED).neg().exp() for each in (scene, objects, parts)]


def _solved(covariance: Tensor, noise: Tensor, values: Tensor, included: Tensor) -> Tensor:
    factor, _ = torch.linalg.cholesky_ex(covariance + noise.diag_embed())
    whitened = torch.linalg.solve_triangular(factor, values, upper=False)
    return torch.linalg.solve_triangular(factor.mT, whitened * included, upper=True)
