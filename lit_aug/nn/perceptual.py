"""A loss on the features of a frozen network."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lit_aug import transforms as T
from lit_aug.core import checks
from lit_aug.core.errors import InputError, InputTypeError
from lit_aug.core.images import check_images, to_working
from lit_aug.core.nested import tensors_in

_DISTANCES = {"l1": nn.functional.l1_loss, "l2": nn.functional.mse_loss}


class _AllFound(Exception):
    """Ends the backbone's forward once the rest of it is not needed."""


class PerceptualLoss(nn.Module):
    """The mean distance between a 2D backbone's features of a prediction and of its target, summed over layers.

    Images are `(B, C, H, W)` and volumes `(B, C, D, H, W)`, on the scale of `mean` and `std`. One channel is
    repeated. A volume counts as the mean over its slices. Call it with `(preds, target)` to get a scalar.

    Args:
        backbone: Any 2D network. It is frozen, not copied, and stays in eval mode.
        layers: Dotted names of the submodules whose outputs are compared; the backbone stops after the last. By
            default its own output, which may be a list or a dict of features.
        weights: One for each feature; by default ones.
        mean: Subtracted from the images before the backbone: one value, or one per channel.
        std: Then divides them, likewise.
        in_channels: How many channels the backbone takes; by default as many as `mean` and `std` have values.
        size: Resize each slice to this side or `(height, width)`, for a backbone that takes one size only.
        distance: `"l1"`, or `"l2"` for the mean square.
        axes: The axes along which volumes are sliced; 0 is D. `(0, 1, 2)` gives the mean of all three views.
        chunk_size: Take this many slices at a time, and compute their features again in the backward pass. The
            result is the same, and only one chunk's features are in memory.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import PerceptualLoss
        >>> loss = PerceptualLoss(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()))
        >>> volume = torch.rand(2, 1, 6, 16, 16)
        >>> loss(volume, volume), loss(1 - volume, volume) > 0
        (tensor(0.), tensor(True))
    """

    def __init__(
        self,
        backbone: nn.Module,
        layers: str | Sequence[str] | None = None,
        *,
        weights: Sequence[float] | None = None,
        mean: float | Sequence[float] = T.IMAGENET_MEAN,
        std: float | Sequence[float] = T.IMAGENET_STD,
        in_channels: int | None = None,
        size: int | Sequence[int] | None = None,
        distance: str = "l1",
        axes: int | Sequence[int] = 0,
        chunk_size: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise InputTypeError(f"backbone must be an nn.Module, got {backbone!r}")
        self.layers = None if layers is None else _layer_names(backbone, layers)
        self.weights = None if weights is None else checks.numbers("weights", weights, 0)
        if self.layers and self.weights:
            checks.weights("weights", weights, len(self.layers))
        normalize = T.Normalize(mean, std, any_range=True)  # an untrained network's output may lie anywhere
        self.mean, self.std = normalize.mean, normalize.std
        count = max(len(self.mean), len(self.std))
        self.in_channels = count if in_channels is None else checks.integer("in_channels", in_channels, 1)
        if count not in (1, self.in_channels):
            raise InputError(f"mean and std must have one value or one for each of {in_channels} channels, got {count}")
        self.size = None if size is None else checks.height_and_width("size", size)
        self.distance = checks.one_of("distance", distance, _DISTANCES)
        self.axes = tuple(checks.integer("axes", axis, -3, 2) % 3 for axis in checks.numbers("axes", axes))
        self.chunk_size = None if chunk_size is None else checks.integer("chunk_size", chunk_size, 1)

        resize = [] if self.size is None else [T.Resize(self.size)]
        # One back end for both images, so that equal images are at a distance of exactly zero.
        self._from_grey = T.Compose([*resize, T.RepeatChannels(self.in_channels), normalize], backend="torch")
        self._from_colour = T.Compose([*resize, normalize], backend="torch")
        self.backbone = backbone
        self._freeze()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, preds: Tensor, target: Tensor) -> Tensor:
        # The hooks and the transforms' host code cannot be compiled. Not a decorator, which would import the compiler.
        loss = torch.compiler.disable(self._loss) if torch.compiler.is_compiling() else self._loss
        return loss(preds, target)

    def _loss(self, preds: Tensor, target: Tensor) -> Tensor:
        preds, target = self._checked(preds, target)
        self._freeze()  # again, since a parent's unfreeze() reaches every parameter
        if preds.ndim == 4:
            return self._mean_distance(preds, target)
        views = [[each.movedim(axis + 2, 1).flatten(0, 1) for each in (preds, target)] for axis in self.axes]
        return torch.stack([self._mean_distance(*slices) for slices in views]).mean()

    def _freeze(self) -> None:
        self.backbone.eval()
        for parameter in self.backbone.parameters():
            parameter.requires_grad_(False)

    def _checked(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        preds, target = check_images(preds), check_images(target)
        if preds.shape != target.shape or not len(target):
            raise InputError(
                "PerceptualLoss needs preds and target of one shape, with at least one sample, got "
                f"{tuple(preds.shape)} and {tuple(target.shape)}"
            )
        if preds.is_complex() or target.is_complex():
            raise InputTypeError("PerceptualLoss needs real images, got complex ones; compare their .abs()")
        if target.shape[1] not in (1, self.in_channels):
            hint = "; if this is one volume (1, D, H, W), add the batch axis with image[None]" * (target.ndim == 4)
            raise InputError(
                f"PerceptualLoss needs one channel or in_channels={self.in_channels}, got {tuple(target.shape)}{hint}"
            )
        return preds, target

    def _mean_distance(self, preds: Tensor, target: Tensor) -> Tensor:
        if self.chunk_size is None or len(target) <= self.chunk_size:
            return self._distance(preds, target)
        chunks = zip(preds.split(self.chunk_size), target.split(self.chunk_size), strict=True)
        sums = [len(pair[0]) * checkpoint(self._distance, *pair, use_reentrant=False) for pair in chunks]
        return torch.stack(sums).sum() / len(target)

    def _distance(self, preds: Tensor, target: Tensor) -> Tensor:
        pairs = list(zip(self._features(preds), self._features(target), strict=True))
        weights = checks.weights("weights", self.weights or [1] * len(pairs), len(pairs))
        terms = (_DISTANCES[self.distance](to_working(ours), to_working(theirs)) for ours, theirs in pairs)
        return torch.stack([weight * term for weight, term in zip(weights, terms, strict=True)]).sum()

    def _features(self, images: Tensor) -> list[Tensor]:
        images = (self._from_grey if images.shape[1] == 1 else self._from_colour)(images, seed=0)
        dtypes = (each.dtype for each in self.backbone.parameters() if each.is_floating_point())
        images = images.to(next(dtypes, images.dtype))
        if (layers := self.layers) is None:
            if not (features := _features_in(output := self.backbone(images))):
                raise InputError(f"the backbone gave no features, but {type(output).__name__}; name some in layers")
            return features
        found: dict[str, Tensor] = {}

        def keep(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
            if not (tensors := _features_in(output)):
                raise InputError(f"layer {name!r} gave no features, but {type(output).__name__}")
            if name not in found:
                found[name] = tensors[0].clone()  # the next layer may work in place
            if len(found) == len(layers):
                raise _AllFound

        with contextlib.ExitStack() as hooks, contextlib.suppress(_AllFound):
            for name in layers:
                hooks.enter_context(self.backbone.get_submodule(name).register_forward_hook(partial(keep, name)))
            self.backbone(images)
        if missing := [name for name in layers if name not in found]:
            raise InputError(f"layers must be ones that the backbone calls in eval mode, but it never called {missing}")
        return [found[name] for name in layers]


def _layer_names(backbone: nn.Module, layers: Any) -> tuple[str, ...]:
    known = [name for name, _ in backbone.named_modules(remove_duplicate=False) if name]
    names = tuple(checks.one_of("layers", str(name), known) for name in checks.items(layers))
    if not names or len(set(names)) != len(names):
        raise InputError(f"layers must name at least one layer, and each only once, got {layers!r}")
    return names


def _features_in(output: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(output) if tensor.is_floating_point()]
