"""The part of `PropagationNet` that looks at the lightness, and so runs once for a photograph."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, interpolate, layer_norm, normalize

from lit_aug.nn._blocks import conv_block
from lit_aug.nn.encoders import FrozenEncoder

_DROPOUT = 0.2


class Encoded(NamedTuple):
    """Maps of shape `(B, h, w, C)`, in float32."""

    maps: list[Tensor]  # the lightness, and the U-Net's features at a half and a quarter of its size
    meanings: list[Tensor]  # the encoder's, less their mean and of length 1, so that products tell what is alike


class Features(nn.Module):
    """A U-Net, which an encoder's features may join."""

    def __init__(self, widths: Sequence[int], encoder: FrozenEncoder | None) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.stem = conv_block(1, widths[0], 6, 2)
        self.down = nn.ModuleList(nn.Sequential(conv_block(a, b, 4, 2), conv_block(b, b)) for a, b in pairs)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in reversed(pairs[1:]))
        self.up = nn.ModuleList(conv_block(a, a) for a, _ in reversed(pairs[1:]))
        self.scene = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(widths[-1], widths[-1]))
        self.encoder = encoder
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(each, widths[2])) for each in getattr(encoder, "channels", ())
        )
        self.channels = 1 + widths[0] + widths[1]

    def forward(self, lightness: Tensor) -> Encoded:
        # Whole cells at every level keep the levels aligned, and a tiny picture from vanishing.
        cell = 2 ** (len(self.down) + 1)
        size = [max(1, round(side / cell)) * cell for side in lightness.shape[2:]]
        levels = [self.stem(4 * _resized(lightness, size)).contiguous(memory_format=torch.channels_last)]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        found = [] if self.encoder is None else [each.movedim(1, 3) for each in self.encoder(lightness + 0.5)]
        features = levels[-1] + self.scene(levels[-1].mean((2, 3)))[..., None, None]
        for level, narrow, stage in zip(range(len(levels) - 2, 0, -1), self.narrow, self.up, strict=True):
            features = levels[level] + _resized(narrow(features), levels[level].shape[2:])
            for lateral, own in zip(self.lateral, found, strict=True) if level == 2 else ():
                features = features + _resized(
                    lateral(layer_norm(own, own.shape[3:])).movedim(3, 1), features.shape[2:]
                )
            features = stage(features)
        return Encoded(
            [each.movedim(1, 3).float().contiguous() for each in (4 * lightness, levels[0], features)],
            [normalize((each - each.mean((1, 2), keepdim=True)).float(), dim=3).contiguous() for each in found],
        )


def sampled(features: Tensor, places: Tensor) -> Tensor:
    """`(B, h, w, C)` at `(B, N, 2)` places, as shares of the height and width. Unlike `grid_sample`, deterministic."""
    count, height, width, channels = features.shape
    (top, bottom, down), (left, right, across) = (
        _between(each, side) for each, side in zip(places.unbind(2), (height, width), strict=True)
    )
    index = torch.stack([row * width + column for row in (top, bottom) for column in (left, right)], 2)
    index = index + torch.arange(count, device=index.device)[:, None, None] * (height * width)
    weights = torch.stack([y * x for y in (1 - down, down) for x in (1 - across, across)], 2)
    found = embedding_bag(
        index.flatten(0, 1), features.view(-1, channels), mode="sum", per_sample_weights=weights.flatten(0, 1)
    )
    return found.view(count, -1, channels)


def _between(shares: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    position = (shares * side - 0.5).clamp(0, side - 1)
    return position.floor().long(), position.ceil().long(), position.frac()


def _resized(features: Tensor, size: Sequence[int]) -> Tensor:
    return features if tuple(size) == features.shape[2:] else interpolate(features, list(size), mode="bilinear")
