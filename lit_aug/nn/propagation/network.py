"""Joins the features of the lightness, the hints and the Gaussian process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.config import Config, class_path
from lit_aug.core.errors import InputError
from lit_aug.core.images import without_autocast
from lit_aug.nn._blocks import lengths
from lit_aug.nn.color_bins import ColorBins
from lit_aug.nn.encoders import FrozenEncoder
from lit_aug.nn.propagation import objects
from lit_aug.nn.propagation.features import Encoded, Features, sampled
from lit_aug.nn.propagation.hints import Observations, observations
from lit_aug.nn.propagation.process import Description, Posterior, squared_distances

_HIDDEN, _EMBEDDING, _TINTS = 64, 12, 2
# How much lightness and position count at first, in a wide kernel, in a narrow one, and in grouping.
_SCALES = ((0.5, 1.5), (1.5, 10.0), (0.7, 1.5))
_LEAST_NOISE = 1e-3
_SAME_PLACE = 1.6  # the log-odds that two places with one embedding are on one object
# What the likeness of an encoder's two maps adds to that. Colour labels would teach less, since things share colours.
_LIKENESS_WEIGHTS, _USUAL_LIKENESS = (1.5, 2.5), 0.35
_PAIRS_AT_ONCE = 2**22  # of a pixel and a hint, on the CPU: they then stay in the cache


class Trial(NamedTuple):
    """What training scores, on every `stride`th pixel."""

    colors: Tensor  # (B, S, 2, h, w): with S growing shares of the hints
    grouping_loss: Tensor  # (B,)
    logits: Tensor | None  # (B, bins, h, w)


class _Hinted(NamedTuple):
    """A batch's hints, ready to be spread."""

    hints: Observations
    included: Tensor  # (B, M, S)
    grouping: Tensor  # (B, M, D)
    likeness: list[Tensor]  # (B, h, w, M): what each encoder map adds to the log-odds
    reluctance: Tensor  # (B, S)
    excess: Tensor  # (B, M, 2)
    posterior: Any


class PropagationNet(nn.Module):
    """From what `ColorHints` gives, `(B, 4, H, W)` or three channels without the mask, to ab / 110. Any size.

    A U-Net looks at the lightness alone. For each pixel it gives a likely colour, and embeddings in which the pixels
    of one object lie close together. A hint that is far from the likely colour fills its own object, and
    Gaussian-process regression over the embeddings spreads what is left.

    Args:
        encoder: A frozen network whose features join the U-Net's: a timm model such as `"resnet18.a1_in1k"`, or a
            `transformers` backbone such as `"facebook/dinov2-small"`, by name or folder.
        pretrained: Whether the encoder starts from its published weights.
        widths: The U-Net's channels at a half, a quarter, ... of the image's size; at least four.
        max_hints: How many hinted places are used. Each colour is thinned to one place in 5 x 5 pixels first.
        temperature: With one, it also learns a distribution over `ColorBins`, whose annealed mean is the colour where
            no hint reaches. `Colorizer(loss="classification")` sets it.
        architecture: The encoder's config as a checkpoint stores it, so that loading needs no hub.

    Examples:
        >>> import torch
        >>> inputs = torch.zeros(1, 4, 45, 64)
        >>> inputs[0, 1:, 20, 30] = torch.tensor([0.5, 0.3, 1])  # one red hint
        >>> ab = PropagationNet().eval()(inputs)
        >>> ab.shape, bool((ab[0, :, 20, 30] - inputs[0, 1:3, 20, 30]).abs().max() < 0.05)
        (torch.Size([1, 2, 45, 64]), True)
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
        self._outputs = [2, len(_SCALES) * _EMBEDDING, 2, _TINTS, 1]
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
        arguments: Config = {"encoder": self.encoder, "pretrained": False, "widths": list(self.widths)}
        arguments |= {"max_hints": self.max_hints, "temperature": self.bins and self.bins.temperature}
        arguments["architecture"] = getattr(self.features.encoder, "architecture", None)
        return {"class_path": class_path(type(self)), "init_args": arguments}

    def encode(self, inputs: Tensor) -> Encoded:
        """The features of the lightness, which `forward` takes so that new hints need no second look at it."""
        if inputs.ndim != 4 or inputs.shape[1] not in (3, 4):
            raise InputError(f"PropagationNet needs the (B, 4, H, W) that ColorHints gives, got {tuple(inputs.shape)}")
        return self.features(inputs[:, :1])

    def forward(self, inputs: Tensor, features: Encoded | None = None) -> Tensor:
        """ab / 110, `(B, 2, H, W)`. `features` are what `encode` gave for the same lightness."""
        features = self.encode(inputs) if features is None else features
        hinted = self._hinted(inputs, features, (1.0,))
        at_once = _PAIRS_AT_ONCE * (1 if inputs.is_cpu else 32) // max(hinted.included.shape[1], _HIDDEN)
        colors = []
        for places in _grid(inputs, slice(None), slice(None)).split(max(1, at_once // len(inputs)), 1):
            hidden, description = self._describe(features, places)
            color, free, _ = self._spread(hinted, description, _as_shares(places, features))
            if self.bins is not None:
                vivid = self.bins.annealed_mean(self.classifier(hidden).mT).mT
                color = color + free * (vivid - description.prior)[:, :, None]
            colors.append(color[:, :, 0])
        return torch.cat(colors, 1).mT.unflatten(2, inputs.shape[2:]).to(inputs.dtype)

    def trial(self, inputs: Tensor, target: Tensor, rows: slice, columns: slice, shares: Sequence[float]) -> Trial:
        """The colours of some pixels, given each of several `shares` of the hints, for little more than one's cost."""
        features, places, target = self.encode(inputs), _grid(inputs, rows, columns), target[..., rows, columns]
        hinted, (hidden, description) = self._hinted(inputs, features, shares), self._describe(features, places)
        colors, _, log_odds = self._spread(hinted, description, _as_shares(places, features))
        with without_autocast(inputs.device):
            grouping = objects.grouping_loss(log_odds, target.flatten(2).mT.float(), hinted.hints)
        logits = None if self.bins is None else self.classifier(hidden).mT.unflatten(2, target.shape[2:])
        return Trial(colors.movedim(1, 3).unflatten(3, target.shape[2:]), grouping, logits)

    def _hinted(self, inputs: Tensor, features: Encoded, shares: Sequence[float]) -> _Hinted:
        hints = observations(inputs, self.max_hints)
        (_, own), places = self._describe(features, hints.places), _as_shares(hints.places, features)
        counts = torch.stack([(hints.used.sum(1) * share).ceil() for share in shares], 1)
        included = (torch.arange(hints.used.shape[1], device=inputs.device)[:, None] < counts[:, None]).float()
        with without_autocast(inputs.device):
            likeness = [
                (each @ sampled(each, places).mT[:, None] - _USUAL_LIKENESS) * weight
                for each, weight in zip(features.meanings, _LIKENESS_WEIGHTS, strict=False)
            ]
            surprise, reluctance = hints.colors - own.prior, objects.reluctance(hints, included)
            hinted = _Hinted(hints, included, own.grouping, likeness, reluctance, objects.excess(surprise), None)
            filled = self._filled(hinted, own, places)[0]
            return hinted._replace(posterior=Posterior(own, surprise[:, :, None] - filled, included))

    def _spread(self, hinted: _Hinted, description: Description, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The colours `(B, N, S, 2)`, and the rest of what `_filled` gives."""
        with without_autocast(places.device):
            filled, free, log_odds = self._filled(hinted, description, places)
            return description.prior[:, :, None] + filled + hinted.posterior.at(description), free, log_odds

    def _filled(self, hinted: _Hinted, description: Description, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `objects.filled` gives, and the learned part of the log-odds."""
        learned = _SAME_PLACE - squared_distances(description.grouping, hinted.grouping)
        # Detached: the colours' loss would blur the objects' edges, to hedge its bets.
        log_odds = sum((sampled(each, places) for each in hinted.likeness), learned.detach())
        return *objects.filled(log_odds, hinted.excess, hinted.included, hinted.reluctance), learned

    def _describe(self, features: Encoded, places: Tensor) -> tuple[Tensor, Description]:
        """Of `(B, N, 2)` places in pixels."""
        (height, width), shares = features.maps[0].shape[1:3], _as_shares(places, features)
        found = torch.cat([sampled(each, shares) for each in features.maps], 2)
        hidden = self.hidden(found.to(self.head.weight.dtype))
        prior, learned, amplitudes, tints, noise = self.head(hidden).float().split(self._outputs, 2)
        by_lightness, by_position = self.log_scales.float().exp().view(-1, 2, 1, 1).unbind(1)
        position = torch.stack([places[..., 0] - height / 2, places[..., 1] - width / 2], 2) / min(height, width)
        learned = learned.unflatten(2, (len(_SCALES), -1)).transpose(1, 2)
        embeddings = torch.cat([learned, found[:, None, :, :1] * by_lightness, position[:, None] * by_position], 3)
        # Amplitudes and noise matter only in their ratio, and are bounded so that the solve stays well posed.
        amplitudes, noise = 0.25 + amplitudes.sigmoid().mT[..., None], (noise[..., 0] - 3).sigmoid() + _LEAST_NOISE
        return hidden, Description(prior / 4, embeddings[:, :2], amplitudes, tints.tanh(), noise, embeddings[:, 2])


def _as_shares(places: Tensor, features: Encoded) -> Tensor:
    height, width = features.maps[0].shape[1:3]
    return torch.stack([(places[..., 0] + 0.5) / height, (places[..., 1] + 0.5) / width], 2)


def _grid(inputs: Tensor, rows: slice, columns: slice) -> Tensor:
    """`(B, N, 2)`: y and x of those pixels."""
    y, x = (torch.arange(side, device=inputs.device, dtype=torch.float32) for side in inputs.shape[2:])
    return torch.stack(torch.meshgrid(y[rows], x[columns], indexing="ij"), 2).view(1, -1, 2).expand(len(inputs), -1, -1)
