"""The reference colorizer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_aug.checkpoint import record_of
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.datasets import Hint
from lit_aug.functional import colorized
from lit_aug.metrics import PSNR
from lit_aug.nn import HintUNet
from lit_aug.tasks import photographs
from lit_aug.tasks.task import Task

_UNSEEN_ERROR = 1e-4  # in (ab / 110) ** 2: about one unit of ab, below which the loss stops rewarding


class Colorizer(Task):
    """Trains a network on the `(inputs, target)` of `ColorHints`, and colours photographs with it.

    The loss is the logarithm of each image's mean squared error in ab, which is what per-image PSNR rewards. An
    image with many hints, and so a small error, then counts as much as one with none.

    Args:
        network: Any module from `inputs` to ab / 110, `(B, 2, H, W)`. By default a `HintUNet`.
        lr: The peak learning rate of AdamW.
        weight_decay: Of AdamW.
        perceptual_loss: An extra training loss, called with the result and the truth as RGB in 0..1.
        perceptual_weight: Its weight.
    """

    task = "colorization"
    _training_only = "perceptual_loss"

    def __init__(
        self,
        network: nn.Module | None = None,
        *,
        lr: float = 4e-3,
        weight_decay: float = 0.05,
        perceptual_loss: nn.Module | None = None,
        perceptual_weight: float = 1.0,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.save_hyperparameters(ignore=["network", "perceptual_loss"])
        self._make_hyperparameters_plain()
        self.network = self._adopt(HintUNet() if network is None else network)
        self.perceptual_loss = perceptual_loss
        self.perceptual_weight = checks.number("perceptual_weight", perceptual_weight, 0)
        self._input_shape = (4, 64, 64)  # of a training sample, once there has been one
        self._psnr = PSNR().per_image

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        inputs, target = self._inputs_and_target(batch)
        self._input_shape = tuple(inputs.shape[1:])  # type: ignore[assignment]
        ab = self._predicted(inputs)
        loss = _losses(ab, target).mean()
        if self.perceptual_loss is not None:
            result, truth = (colorized(inputs, each).to(self.dtype) for each in (ab, target))
            perceptual = self.perceptual_loss(result, truth).mean()
            self.log("train/perceptual_loss", perceptual, batch_size=len(inputs))
            loss = loss + self.perceptual_weight * perceptual
        self.log("train/loss", loss, prog_bar=True, batch_size=len(inputs))
        return loss

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """The coloured images, as RGB in 0..1."""
        inputs = self._parts(batch).image
        return colorized(inputs, self._predicted(inputs))

    @torch.no_grad()
    def colorize(self, photo: Tensor, hints: Sequence[Hint | tuple] = (), *, image_size: int | None = None) -> Tensor:
        """A uint8 photograph `(3 or 1, H, W)` in colour, `(3, H, W)`: its own lightness with the predicted ab.

        Args:
            photo: Any colour that it has is ignored.
            hints: Each `(x, y, color)`, in the photograph's pixels. Hints for several files are refused.
            image_size: The side at which the network works; by default that of training.
        """
        channels, *working = self._input_shape
        if image_size is not None:
            working = [checks.integer("image_size", image_size, 1)] * 2
        inputs = photographs.to_inputs(photo, hints, working, keep_aspect=isinstance(self.network, HintUNet))
        modes = {module: module.training for module in self.modules()}
        try:
            self.eval()
            ab = self._predicted(inputs[:, :channels].to(self.device).to(self.dtype))
        finally:
            for module, training in modes.items():
                module.training = training
        return photographs.with_colour(photo, inputs, ab.float().to(photo.device))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        record_of(checkpoint)["input_shape"] = list(self._input_shape)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._input_shape = tuple(record_of(checkpoint).get("input_shape", self._input_shape))

    def _evaluate(self, stage: str, batch: Any, batch_idx: int, loader: int) -> dict[str, Tensor]:
        inputs, target = self._inputs_and_target(batch)
        ab = self._predicted(inputs)
        result, truth = colorized(inputs, ab), colorized(inputs, target)
        self._count(f"{stage}/loss", _losses(ab, target), batch_idx, loader)
        self._count(f"{stage}/psnr", self._psnr(result, truth), batch_idx, loader)
        return {"preds": result, "target": truth}

    def _predicted(self, inputs: Tensor) -> Tensor:
        ab, expected = self(inputs), (len(inputs), 2, *inputs.shape[2:])
        if not isinstance(ab, Tensor) or ab.shape != expected:
            got = tuple(ab.shape) if isinstance(ab, Tensor) else type(ab).__name__
            raise InputError(f"network must give ab of shape {expected}, got {got}")
        return ab

    def _inputs_and_target(self, batch: Any) -> tuple[Tensor, Tensor]:
        parts = self._parts(batch)
        inputs, target = parts.image, parts.items.get("target", parts.items.get(1))
        if not (isinstance(target, Tensor) and target.shape == (len(inputs), 2, *inputs.shape[2:])):
            raise InputError(
                "Colorizer needs (inputs, target) with a two-channel target; end the pipeline in ColorHints"
            )
        return inputs, target


def _losses(ab: Tensor, target: Tensor) -> Tensor:
    exact = torch.promote_types(ab.dtype, torch.float32)
    return ((ab.to(exact) - target.to(exact)).square().mean((1, 2, 3)) / _UNSEEN_ERROR).log1p()
