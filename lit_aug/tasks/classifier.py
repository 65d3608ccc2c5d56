"""The reference classifier."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lit_aug.checkpoint import record_of
from lit_aug.compat.lightning import attached_trainer
from lit_aug.core import checks
from lit_aug.core.errors import InputError, MissingDependencyError
from lit_aug.core.images import to_working
from lit_aug.nn import SmallResNet
from lit_aug.tasks.task import Task


class Classifier(Task):
    """Trains a network on `(images, labels)`, with class numbers `(B,)` or soft labels `(B, classes)`.

    Args:
        network: Any module that gives logits, or the name of a timm model. By default a `SmallResNet`.
        num_classes: Needed unless `network` is a module. The command line takes it from the data.
        pretrained: Whether a timm model starts from its published weights.
        lr: The peak learning rate of AdamW.
        weight_decay: Of AdamW.
        label_smoothing: Of the training loss; the evaluation loss is not smoothed.
    """

    task = "classification"

    def __init__(
        self,
        network: nn.Module | str | None = None,
        num_classes: int | None = None,
        *,
        pretrained: bool = True,
        lr: float = 5e-3,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.1,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.save_hyperparameters(ignore="network")
        self.label_smoothing = checks.number("label_smoothing", label_smoothing, 0, 1)
        self.num_classes = None if num_classes is None else checks.integer("num_classes", num_classes, 1)
        if network is not None and not isinstance(network, str):
            self.network = self._adopt(network)
        elif self.num_classes is None:
            raise InputError("num_classes must be given to build a network, got None; use datamodule.num_classes")
        elif network is None:
            self.network = self._adopt(SmallResNet(self.num_classes))
        else:
            self.network, self._network_config = _timm_model(network, self.num_classes, pretrained), network
        self._labels_checked = False

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        logits, labels = self._logits_and_labels(batch)
        loss = cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        self.log("train/loss", loss, prog_bar=True, batch_size=len(labels))
        return loss

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """The logits."""
        return self(self._parts(batch).image)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        record_of(checkpoint)["num_classes"] = self.num_classes

    def _stored_arguments(self) -> dict[str, Any]:
        return super()._stored_arguments() | {"pretrained": False}  # the stored weights need no download

    def _evaluate(self, stage: str, batch: Any, batch_idx: int, loader: int) -> dict[str, Tensor]:
        logits, labels = self._logits_and_labels(batch)
        self._count(f"{stage}/loss", cross_entropy(logits, labels, reduction="none"), batch_idx, loader)
        is_right = logits.argmax(1) == (labels.argmax(1) if labels.ndim > 1 else labels)
        self._count(f"{stage}/accuracy", is_right, batch_idx, loader)
        return {"preds": logits, "target": labels}

    def _logits_and_labels(self, batch: Any) -> tuple[Tensor, Tensor]:
        parts = self._parts(batch)
        if not (keys := parts.keys("label")):
            raise InputError(f"Classifier needs (images, labels) or a 'label' key, got only {list(parts.items)}")
        logits, labels = self(parts.image), parts.items[keys[0]]
        logits = to_working(logits)
        if not self._labels_checked:
            self._check_labels(labels, logits)
        return logits, labels.to(logits.dtype) if labels.ndim > 1 else labels.long()

    def _check_labels(self, labels: Tensor, logits: Tensor) -> None:
        """Once, because it reads from the device."""
        count, classes = logits.shape
        data = getattr(attached_trainer(self), "datamodule", None)
        # A dataset may name more classes than the part of it that is used has.
        known = (not getattr(data, "infers_classes", False) and getattr(data, "num_classes", None)) or classes
        if known > classes:
            raise InputError(f"num_classes must be the data's {known}, but the network gives {classes} logits")
        if labels.shape != ((count, classes) if labels.is_floating_point() else (count,)):
            raise InputError(
                f"labels must be whole numbers of shape ({count},) or probabilities of shape ({count}, {classes}), "
                f"got {labels.dtype} of shape {tuple(labels.shape)}"
            )
        if labels.ndim == 1 and not labels.is_meta and not 0 <= labels.min() <= labels.max() < classes:
            raise InputError(
                f"labels must lie in 0..{classes - 1} for {classes} classes, got {labels.min()}..{labels.max()}"
            )
        self.num_classes, self._labels_checked = self.num_classes or classes, True


def _timm_model(name: str, num_classes: int, pretrained: bool) -> nn.Module:
    try:
        import timm
    except ImportError as error:
        raise MissingDependencyError(
            f"network={name!r} names a timm model, and timm is not installed; install lit_aug's timm extra"
        ) from error
    if ":" not in name and not timm.is_model(name):
        raise InputError(f"network must be an nn.Module or the name of a timm model, got {name!r}")
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=num_classes)
    except (OSError, RuntimeError) as error:
        raise InputError(f"network={name!r} cannot be loaded: {error}") from error
