"""Joins the features of the lightness, the hints and the Gaussian process."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.config import Config, class_path
from lit_aug.core.errors import InputError
from lit_aug.core.images import without_autocast
from lit_aug.functional._lab import AB_SCALE
from lit_aug.nn._blocks import lengths
from lit_aug.nn.color_bins import ColorBins
from lit_aug.nn.encoders import FrozenEncoder
from lit_aug.nn.propagation.features import Features, sampled
from lit_aug.nn.propagation.hints import observations
from lit_aug.nn.propagation.process import Description, Posterior

_HIDDEN, _EMBEDDING = 64, 12
# How much lightness and position count at first, in the kernels for the scene, for objects and for their parts.
_SCALES = ((0.3, 0.7), (0.7, 2.0), (1.5, 10.0))
_LEAST_NOISE = 1e-3
_OTHER_COLOR = 15 / AB_SCALE  # from this difference on, a pixel is surely not on a hint's object
_DOUBT = 0.2  # that it is, even if it has the same colour
_PAIRS_AT_ONCE = 2**22  # of a pixel and a hint, on the CPU: they then stay in the cache


class Trial(NamedTuple):
    """What training scores, on every `stride`th pixel."""

    colors: Tensor  # (B, S, 2, h, w): with S growing shares of the hints
    bleeding: Tensor  # (B,): the share of the picture that a hint reaches although its colour is another
    logits: Tensor | None  # (B, bins, h, w)


class PropagationNet(nn.Module):
    """From what `ColorHints` gives, `(B, 4, H, W)` or three channels without the mask, to ab / 110. Any size.

    A U-Net looks at the lightness alone. For each pixel it gives a likely colour, and an embedding in which the
    pixels of one object lie close together. Gaussian-process regression over the embeddings then spreads the
    hints' differences from the likely colour.

    Args:
        encoder: A frozen network whose features join the U-Net's: a timm model such as `"resnet18.a1_in1k"`, or a
            `transformers` backbone such as `"facebook/dinov2-small"`, by name or folder.
        pretrained: Whether the encoder starts from its published weights.
        widths: The U-Net's channels at a half, a quarter, ... of the image's size; at least four.
        max_hints: How many hinted places are used. Patches and strokes are thinned to one place in 5 x 5 pixels first.
        temperature: With one, it also learns a distribution over `ColorBins`, whose annealed mean is the colour where
            no hint reaches. `Colorizer(loss="classification")` sets it.
        architecture: The encoder's config as a checkpoint stores it, so that loading needs no hub.

    >>> PropagationNet()(torch.rand(2, 4, 45, 64)).shape
    torch.Size([2, 2, 45, 64])
    """

    def __init__(
        self,
        encoder: str | None = None,
        *,
        pretrained: bool = True,
        widths: Sequence[int] = (16, 32, 48, 64, 96),
        max_hints: int = 512,
        temperature: float | None = None,
        architecture: str | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.widths = encoder, lengths("widths", widths)
        if len(self.widths) < 4:
            raise InputError(f"widths must be at least four numbers, got {widths!r}")
        self.max_hints = checks.integer("max_hints", max_hints, 1)
        frozen = None if encoder is None else FrozenEncoder(encoder, pretrained, architecture)
        self.features = Features(self.widths, frozen)
        self.hidden = nn.Sequential(
            nn.Linear(self.features.channels, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()
        )
        self._outputs = [2, len(_SCALES) * _EMBEDDING, len(_SCALES), 2]
        self.head = nn.Linear(_HIDDEN, sum(self._outputs))
        self.log_scales = nn.Parameter(torch.tensor(_SCALES).log().flatten())
        self.bins: ColorBins | None = None
        if temperature is not None:
            self.use_bins(ColorBins(temperature))

    def use_bins(self, bins: ColorBins) -> None:
        """Also classify each pixel's colour into `bins`."""
        if self.bins is None:
            self.classifier = nn.Linear(_HIDDEN, bins.count).to(self.head.weight)
        self.bins = bins.to(self.head.weight.device)

    def config(self) -> Config:
        """What builds this network again for stored weights, without a download."""
        arguments = {"encoder": self.encoder, "pretrained": False, "widths": list(self.widths)}
        arguments |= {"max_hints": self.max_hints, "temperature": self.bins and self.bins.temperature}
        arguments["architecture"] = getattr(self.features.encoder, "architecture", None)
        return {"class_path": class_path(type(self)), "init_args": arguments}

    def encode(self, inputs: Tensor) -> list[Tensor]:
        """The features of the lightness, which `forward` takes so that new hints need no second look at it."""
        if inputs.ndim != 4 or inputs.shape[1] not in (3, 4):
            raise InputError(f"PropagationNet needs the (B, 4, H, W) that ColorHints gives, got {tuple(inputs.shape)}")
        return self.features(inputs[:, :1])

    def forward(self, inputs: Tensor, features: list[Tensor] | None = None) -> Tensor:
        features = self.encode(inputs) if features is None else features
        posterior, (height, width) = self._posterior(inputs, features, (1.0,)), inputs.shape[2:]
        at_once = _PAIRS_AT_ONCE * (1 if inputs.is_cpu else 32) // max(posterior.hints.used.shape[1], _HIDDEN)
        colors = []
        for places in _grid(inputs, slice(None), slice(None)).split(max(1, at_once // len(inputs)), 1):
            hidden, description = self._describe(features, places)
            with without_autocast(inputs.device):
                result = posterior.at(description)
            color = result.colors[:, :, 0]
            if self.bins is not None:
                vivid = self.bins.annealed_mean(self.classifier(hidden).mT).mT
                color = color + (1 - result.reach.sum(2, keepdim=True)).relu() * (vivid - description.prior)
            colors.append(color)
        return torch.cat(colors, 1).mT.unflatten(2, (height, width)).to(inputs.dtype)

    def trial(self, inputs: Tensor, target: Tensor, rows: slice, columns: slice, shares: Sequence[float]) -> Trial:
        """The colours of some pixels, given each of several `shares` of the hints, for little more than one's cost."""
        features, target = self.encode(inputs), target[..., rows, columns].float()
        posterior = self._posterior(inputs, features, shares)
        hidden, description = self._describe(features, _grid(inputs, rows, columns))
        with without_autocast(inputs.device):
            colors, reach = posterior.at(description)
            differs = (torch.cdist(target.flatten(2).mT, posterior.hints.colors) / _OTHER_COLOR).clamp(_DOUBT, 1)
        bleeding = (reach * differs).mean(1).sum(1) / posterior.hints.used.sum(1).clamp(min=1)
        logits = None if self.bins is None else self.classifier(hidden).mT.unflatten(2, target.shape[2:])
        return Trial(colors.movedim(1, 3).unflatten(3, target.shape[2:]), bleeding, logits)

    def _posterior(self, inputs: Tensor, features: list[Tensor], shares: Sequence[float]) -> Posterior:
        hints = observations(inputs, self.max_hints)
        _, hinted = self._describe(features, hints.places)
        counts = torch.stack([(hints.used.sum(1) * share).ceil() for share in shares], 1)
        included = torch.arange(hints.used.shape[1], device=inputs.device)[:, None] < counts[:, None]
        with without_autocast(inputs.device):
            return Posterior(hinted, hints, included)

    def _describe(self, features: list[Tensor], places: Tensor) -> tuple[Tensor, Description]:
        """Of `(B, N, 2)` places in pixels."""
        size, (y, x) = features[0].shape[1:3], (places + 0.5).unbind(2)
        shares = torch.stack([y / size[0], x / size[1]], 2)
        found = torch.cat([sampled(each, shares) for each in features], 2)
        hidden = self.hidden(found.to(self.head.weight.dtype))
        prior, learned, amplitudes, noise = self.head(hidden).float().split(self._outputs, 2)
        by_lightness, by_position = self.log_scales.float().exp().view(-1, 2, 1, 1).unbind(1)
        position = torch.stack([y - size[0] / 2, x - size[1] / 2], 2) / min(size)
        learned = learned.unflatten(2, (len(_SCALES), -1)).transpose(1, 2)
        embeddings = torch.cat([learned, found[:, None, :, :1] * by_lightness, position[:, None] * by_position], 3)
        # Amplitudes and noise matter only in their ratio, and are bounded so that the solve stays well posed.
        amplitudes = 0.5 + amplitudes.sigmoid().mT[..., None]
        noise = torch.stack([2 * noise[..., 0].sigmoid(), (noise[..., 1] - 3).sigmoid()], 2) + _LEAST_NOISE
        return hidden, Description(prior / 4, embeddings, amplitudes, noise)


def _grid(inputs: Tensor, rows: slice, columns: slice) -> Tensor:
    """`(B, N, 2)`: y and x of those pixels."""
    y, x = (torch.arange(side, device=inputs.device, dtype=torch.float32) for side in inputs.shape[2:])
    return torch.stack(torch.meshgrid(y[rows], x[columns], indexing="ij"), 2).view(1, -1, 2).expand(len(inputs), -1, -1)
