"""The reference colorizer."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from PIL import Image
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.datasets import Hint
from lit_aug.functional import colorized
from lit_aug.functional._lab import AB_SCALE
from lit_aug.metrics import PSNR
from lit_aug.metrics._color import has_colour
from lit_aug.nn import ColorBins, HintUNet, PropagationNet
from lit_aug.nn.color_bins import TEMPERATURE
from lit_aug.tasks.networks import taking_one_sample
from lit_aug.tasks.optimization import OptimizerArgument, SchedulerArgument
from lit_aug.tasks.painting import Painting
from lit_aug.tasks.task import Task

_LOSSES = ("log_mse", "huber", "classification")
_UNSEEN_ERROR = 1e-4  # in (ab / 110) ** 2: about one unit of ab, below which the loss stops rewarding
_SHARES = (0.0, 0.02, 0.1, 0.3, 1.0)  # of an image's hints, with each of which a PropagationNet trains
_SCORED_PIXELS = 3000  # of an image, for a PropagationNet


class Colorizer(Task):
    """Trains a network on the `(inputs, target)` of `ColorHints`, and colours photographs with it.

    It logs `train/loss`, and for validation and testing the `"log_mse"` loss and the mean PSNR of the images that
    are not grey.

    Args:
        network: Any module from `inputs` to ab / 110, `(B, 2, H, W)`; or the name of a pretrained encoder for a
            `PropagationNet`. By default a `HintUNet`, or for the classification loss a `PropagationNet`.
        lr: The peak learning rate of AdamW; by default 0.004.
        weight_decay: Of AdamW; by default 0.05.
        perceptual_loss: An extra training loss, called with the result and the truth as RGB in 0..1.
        perceptual_weight: Its weight.
        pretrained: Whether an encoder starts from its published weights.
        loss: `"log_mse"`, the default, is the logarithm of each image's mean squared error in ab, which is what
            per-image PSNR rewards. `"huber"` turns linear at one unit of ab. `"classification"` is a cross-entropy over
            `ColorBins`, whose logits a network of your own must then give; it makes colours more vivid. A module
            or function is called with the predicted and the true ab / 110.
        temperature: Of the classification's annealed mean; lower is more vivid. By default that of a
            `PropagationNet` that has one, and else 0.38.
        rebalancing: From 0 to 1: how much more rare colours count in the classification.
        init_from: A colorizer's checkpoint, by path or URL, whose network, weights, loss and preprocessing a new run
            starts from.
        optimizer: Replaces AdamW, and keeps the schedule: a class, its name, or a function of the parameters. Its own
            rate and decay are then the defaults of `lr` and `weight_decay`.
        lr_scheduler: Replaces the warm-up and the cosine: a class, its name, or a function of the optimizer.
        scheduler_interval: Whether that steps after each `"step"` or `"epoch"`. By default its class tells.
        compile: Run the network through `torch.compile` while a Trainer runs. A dict gives that its options.

    Examples:
        >>> import torch
        >>> grey = torch.full((1, 40, 60), 128, dtype=torch.uint8)
        >>> red, green, blue = Colorizer().colorize(grey, [(30, 20, "red")])[:, 20, 30].tolist()
        >>> red > 200 > 100 > max(green, blue)
        True
    """

    task = "colorization"
    _training_only = ("perceptual_loss", "loss")
    _defaults: ClassVar = {"lr": 4e-3, "weight_decay": 0.05, "loss": "log_mse"}

    def __init__(
        self,
        network: nn.Module | str | None = None,
        *,
        lr: float | None = None,
        weight_decay: float | None = None,
        perceptual_loss: nn.Module | None = None,
        perceptual_weight: float = 1.0,
        pretrained: bool = True,
        loss: Literal["log_mse", "huber", "classification"] | nn.Module | None = None,
        temperature: float | None = None,
        rebalancing: float = 0.5,
        init_from: str | Path | None = None,
        optimizer: OptimizerArgument = None,
        lr_scheduler: SchedulerArgument = None,
        scheduler_interval: Literal["step", "epoch"] | None = None,
        compile: bool | dict[str, Any] = False,
    ) -> None:
        super().__init__(init_from, compile, lr=lr, weight_decay=weight_decay, loss=loss)
        if (source := self._source) is not None:
            stored = source.arguments["network"].get("init_args", {})
            if network is None or (isinstance(network, str) and network == stored.get("encoder")):
                network = source.network
            pretrained = False
            loss = source.arguments.get("loss") if loss is None else loss
            if temperature is None:
                temperature = stored.get("temperature") or source.arguments.get("temperature")
        loss = self._defaults["loss"] if loss is None else loss
        self.save_hyperparameters(ignore=["network", "perceptual_loss", *["loss"] * callable(loss)])
        self.loss: Any = loss if callable(loss) else checks.one_of("loss", loss, _LOSSES)
        self._start_optimization(optimizer, lr_scheduler, scheduler_interval)
        if temperature is None:
            own = network.bins if isinstance(network, PropagationNet) else None
            temperature = TEMPERATURE if own is None else own.temperature
        bins = ColorBins(temperature, rebalancing) if loss == "classification" else None
        if isinstance(network, str) or (network is None and bins):
            network = PropagationNet(network, pretrained=pretrained)
        self.network = self._adopt(HintUNet() if network is None else network)
        self.bins = None if isinstance(self.network, PropagationNet) else bins
        if isinstance(self.network, PropagationNet):
            if bins is not None:
                self.network.use_bins(bins)
            self._network_config = self.network.config()
        self.perceptual_loss = perceptual_loss
        self.perceptual_weight = checks.number("perceptual_weight", perceptual_weight, 0)
        self._input_shape = (4, 64, 64)  # of a training sample, once there has been one
        self._psnr = PSNR().per_image
        if source is not None:
            source.load_into(self.network, new=("classifier.", "bins.") if bins else ())
            self._input_shape = tuple(source.state.get("input_shape", self._input_shape))

    def setup(self, stage: str) -> None:
        self._start_from_source(stage == "fit")
        super().setup(stage)

    def forward(self, images: Tensor) -> Tensor:
        """ab / 110."""
        output = self._output(images)
        return output if self.bins is None else self.bins.annealed_mean(output)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | dict[str, Tensor]:
        inputs, target = self._inputs_and_target(batch)
        self._input_shape = tuple(inputs.shape[1:])  # type: ignore[assignment]
        with taking_one_sample(self.network) if len(inputs) == 1 else contextlib.nullcontext():
            if isinstance(self.network, PropagationNet):
                inputs, target, ab, loss = self._train_propagation(self.network, inputs, target)
            elif self.bins is not None:
                logits = self._output(inputs)
                ab, loss = self.bins.annealed_mean(logits), self.bins(logits, target).mean()
            else:
                ab = self(inputs)
                loss = self._training_loss(ab, target)
        if self.perceptual_loss is not None:
            result, truth = (colorized(inputs, each).to(self.dtype) for each in (ab, target))
            perceptual = self.perceptual_loss(result, truth).mean()
            self.log("train/perceptual_loss", perceptual, batch_size=len(inputs))
            loss = loss + self.perceptual_weight * perceptual
        self.log("train/loss", loss, prog_bar=True, batch_size=len(inputs))
        if self.bins is None and not isinstance(self.network, PropagationNet):
            return loss
        return {"loss": loss, "preds": colorized(inputs, ab.detach()), "target": colorized(inputs, target)}

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """The coloured images, as RGB in 0..1."""
        inputs = self._parts(batch).image
        return colorized(inputs, self(inputs))

    def colorize(
        self, photo: Tensor, hints: Sequence[Hint | tuple] | Image.Image = (), *, image_size: int | None = None
    ) -> Tensor:
        """A uint8 photograph `(3 or 1, H, W)` in colour, `(3, H, W)`: its own lightness with the predicted ab.

        Args:
            photo: Any colour that it has is ignored.
            hints: Each `(x, y, color)` or `(x, y, color, size)`, in the photograph's pixels. A size keeps a hint to its
                own part. Hints for several files are refused. Or a picture of the photograph's shape that is
                transparent except for its hints.
            image_size: The side at which the network works; by default that of training.

        Returns:
            The picture, on the photograph's device.
        """
        return self.painting(photo, image_size=image_size).colored(hints)

    def painting(self, photo: Tensor, *, image_size: int | None = None) -> Painting:
        """Prepare a photograph for one set of hints after another. An encoder runs only now.

        Args:
            photo: uint8 `(3 or 1, H, W)`.
            image_size: As in `colorize`.

        Returns:
            An object whose `colored(hints)` gives what `colorize` does.

        Examples:
            >>> import torch
            >>> painting = Colorizer().painting(torch.full((1, 40, 60), 128, dtype=torch.uint8))
            >>> painting.colored([(30, 20, "red")]).shape
            torch.Size([3, 40, 60])
        """
        channels, *working = self._input_shape
        if image_size is not None:
            working = [checks.integer("image_size", image_size, 1)] * 2
        return Painting(self, photo, channels, working)

    def for_lightness(self, inputs: Tensor) -> Callable[[Tensor], Tensor]:
        """`forward` for inputs with this lightness and any hints. A `PropagationNet`'s encoder runs only now."""
        if isinstance(self.network, PropagationNet):
            return functools.partial(self.network, features=self.network.encode(inputs))
        return self

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"input_shape": list(self._input_shape)}

    def _take_own_state(self, state: Mapping[str, Any], weights: dict[str, Tensor]) -> None:
        super()._take_own_state(state, weights)
        self._input_shape = tuple(state.get("input_shape", self._input_shape))

    def _evaluate(self, stage: str, batch: Any, batch_idx: int, loader: int) -> dict[str, Tensor]:
        inputs, target = self._inputs_and_target(batch)
        ab = self(inputs)
        result, truth = colorized(inputs, ab), colorized(inputs, target)
        counts = has_colour(truth)
        self._count(f"{stage}/loss", _log_mse(ab, target), counts, batch_idx, loader)
        self._count(f"{stage}/psnr", self._psnr(result, truth), counts, batch_idx, loader)
        return {"preds": result, "target": truth}

    def _train_propagation(self, network: PropagationNet, inputs: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """The inputs, target and result on a grid of pixels that moves with each step, and the loss."""
        stride = max(1, round(math.sqrt(inputs.shape[2:].numel() / _SCORED_PIXELS)))
        stride = 1 if self.perceptual_loss is not None else min(stride, *inputs.shape[2:])
        rows, columns = (slice(start, None, stride) for start in divmod(self.global_step % stride**2, stride))
        colors, grouping_loss, logits = network.trial(inputs, target, rows, columns, _SHARES)
        target = target[..., rows, columns]
        loss = self._training_loss(colors.flatten(0, 1), target.repeat_interleave(len(_SHARES), 0))
        # A loss module has units of its own: L1 on ab / 110 is so small that the network's own terms would drown it.
        weight = loss.detach().abs() if callable(self.loss) else 1
        loss = loss + weight * grouping_loss.mean()
        if network.bins is not None:
            loss = loss + weight * network.bins(logits, target).mean()
        return inputs[..., rows, columns], target, colors[:, -1], loss

    def _training_loss(self, ab: Tensor, target: Tensor) -> Tensor:
        ab, target = to_working(ab), to_working(target)
        if callable(self.loss):
            return self.loss(ab, target).mean()
        if self.loss == "huber":
            return nn.functional.huber_loss(ab * AB_SCALE, target * AB_SCALE)
        return _log_mse(ab, target).mean()

    def _output(self, inputs: Tensor) -> Tensor:
        output, channels = self.network(inputs), 2 if self.bins is None else self.bins.count
        expected = (len(inputs), channels, *inputs.shape[2:])
        if not isinstance(output, Tensor) or output.shape != expected:
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            wanted = "ab" if self.bins is None else "the classification's logits"
            raise InputError(f"network must give {wanted} of shape {expected}, got {got}")
        return output

    def _inputs_and_target(self, batch: Any) -> tuple[Tensor, Tensor]:
        parts = self._parts(batch)
        inputs, target = parts.image, parts.items.get("target", parts.items.get(1))
        if not (isinstance(target, Tensor) and target.shape == (len(inputs), 2, *inputs.shape[2:])):
            raise InputError(
                "Colorizer needs (inputs, target) with a two-channel target; end the pipeline in ColorHints"
            )
        return inputs, target


def _log_mse(ab: Tensor, target: Tensor) -> Tensor:
    exact = torch.promote_types(ab.dtype, torch.float32)
    return ((ab.to(exact) - target.to(exact)).square().mean((1, 2, 3)) / _UNSEEN_ERROR).log1p()
