"""The reference classifier."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lit_aug.callbacks.outputs import ignore_index_of
from lit_aug.checkpoint import record_of
from lit_aug.checkpoint.record import Record, remembered
from lit_aug.compat.lightning import attached_trainer
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.images import to_working
from lit_aug.core.logits import averaged, logits_in
from lit_aug.datamodules import AugmentedDataModule, ClassificationDataModule
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.datasets.metadata import labels_of
from lit_aug.metrics._classification import IGNORE_INDEX, refuse_bad_labels
from lit_aug.nn import SmallResNet
from lit_aug.nn.encoders import timm_model
from lit_aug.tasks import labels, networks
from lit_aug.tasks.task import Task

_TASKS = ("classification", "binary", "multilabel")


class Classifier(Task):
    """Trains a network on `(images, labels)`. Several views of an image, as `MultiView` gives them, are averaged.

    Images are `(B, C, H, W)`. It logs `train/loss`, and `loss` and `accuracy` under `val/` and `test/`.
    Labels are class numbers `(B,)` or `(B, 1)`, probabilities `(B, classes)`, or for several labels rows of 0 and 1.
    A class number of -100 does not count.

    Args:
        network: Any module that gives logits, as a tensor or in a tuple, dict or object; or the name of a timm model.
            By default a `SmallResNet`. One that ends in a softmax or a sigmoid is refused.
        num_classes: Needed unless `network` is a module. The command line takes it from the data.
        pretrained: Whether a timm model starts from its published weights.
        lr: The peak learning rate of AdamW, between a linear warm-up and a cosine decay; by default 0.005.
        weight_decay: AdamW's, for all parameters but biases and norms; by default 0.05.
        label_smoothing: In 0..1, for the default training loss; by default 0.1. It is not used with several labels.
        task: `"classification"`, `"binary"` for one logit, or `"multilabel"`. By default the data module and the
            network's output tell.
        loss: Replaces the training loss, and is called with the logits and the labels. The evaluation loss is always
            the plain cross-entropy.
        class_weights: One for each class in the training loss, or `"balanced"` for the inverse of their frequencies
            among the samples that training draws.

    Attributes:
        classes: The class names, from the data module or the checkpoint; None until then.

    Examples:
        >>> import lightning as L
        >>> import lit_aug
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8)  # the built-in demo pictures
        >>> model = lit_aug.Classifier(num_classes=data.num_classes)
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False, "limit_val_batches": 0}
        >>> L.Trainer(devices=1, max_steps=1, **quiet).fit(model, data)
        >>> model.classes == data.classes
        True
    """

    task = "classification"
    _training_only = ("loss",)
    _defaults: ClassVar = {"lr": 5e-3, "weight_decay": 0.05, "label_smoothing": 0.1, "class_weights": None}

    def __init__(
        self,
        network: nn.Module | str | None = None,
        num_classes: int | None = None,
        *,
        pretrained: bool = True,
        lr: float | None = None,
        weight_decay: float | None = None,
        label_smoothing: float | None = None,
        task: Literal["classification", "binary", "multilabel"] | None = None,
        loss: nn.Module | None = None,
        class_weights: Sequence[float] | Literal["balanced"] | None = None,
    ) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay, label_smoothing=label_smoothing, class_weights=class_weights)
        self.save_hyperparameters(ignore=["network", "loss"])
        self.label_smoothing = checks.number(
            "label_smoothing", self._defaults["label_smoothing"] if label_smoothing is None else label_smoothing, 0, 1
        )
        self.num_classes = checks.class_count(num_classes)
        self._given_task = None if task is None else checks.one_of("task", task, _TASKS)
        self.task = self._given_task or self.task
        if task == "binary" and self.num_classes not in (None, 1, 2):
            raise InputError(f"a binary task has two classes, got num_classes={num_classes}")
        outputs = 1 if task == "binary" else self.num_classes
        if network is not None and not isinstance(network, str):
            self.network = self._adopt(network)
        elif outputs is None:
            raise InputError("num_classes must be given to build a network, got None; use datamodule.num_classes")
        elif network is None:
            self.network = self._adopt(SmallResNet(outputs))
        else:
            self.network, self._network_config = timm_model(network, pretrained, num_classes=outputs), network
        if loss is not None and not callable(loss):
            raise InputTypeError(f"loss must be a module or a function of the logits and labels, got {loss!r}")
        if loss is not None and class_weights is not None:
            raise InputError("class_weights are for the default loss; give them to your own loss instead")
        self.loss = loss
        self.class_weights: Any = class_weights
        if class_weights is not None and not (isinstance(class_weights, str) and class_weights == "balanced"):
            self.class_weights = list(checks.numbers("class_weights", class_weights, 0))
        self.classes: list[str] | None = None
        self.channels: int | None = None  # of the images that it has trained on
        self._weights: Tensor | None = None
        self._outputs_checked = False
        self._modes_checked: set[bool] = set()  # the values of `training` in which the network has given logits
        self._invalid: Any = 0  # invalid rows of labels, counted on the device until the epoch ends
        self._note_hyperparameters()

    @property
    def output_kind(self) -> str | None:
        """`"logits"`, unless a subclass has its own `forward` or step."""
        names = "forward", "training_step", "validation_step", "test_step", "predict_step"
        return "logits" if all(getattr(type(self), name) is getattr(Classifier, name) for name in names) else None

    def setup(self, stage: str) -> None:
        data, record = self._datamodule(), remembered(self)
        self._weights, self._outputs_checked, self._invalid = None, False, 0  # they follow the data of this run
        names = None if self.classes is None else list(map(str, self.classes))
        if isinstance(data, DataModule) and stage != "fit" and names not in (None, record and record.classes):
            data.take_record(dataclasses.replace(record or Record(), classes=names))
        if isinstance(data, ClassificationDataModule):
            data.take_preprocessing(None if record and stage != "fit" else networks.preprocessing_of(self.network))
            if record and stage == "fit" and self.task == "multilabel":  # the new data says what its labels are
                self.task = self._given_task or "classification"
            # A checkpoint that is restored later may say how to list the files. If none does, the loaders raise.
            with contextlib.suppress(DataError):
                self._follow_labels()
        super().setup(stage)

    def forward(self, images: Tensor | Sequence[Tensor]) -> Tensor:
        """Compute the logits.

        Args:
            images: A batch `(B, C, H, W)` after its pipeline, or several views of one.

        Returns:
            `(B, classes)`, or `(B, 1)` for a binary task. For several views, the logits of their mean probabilities.
        """
        if isinstance(images, Tensor):
            return self._logits(images)
        return averaged(list(map(self._logits, images)), self.task == "multilabel")

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | dict[str, Tensor]:
        images, given = self._images_and_labels(batch)
        views = [images] if isinstance(images, Tensor) else images
        with networks.taking_one_sample(self.network) if len(views[0]) == 1 else contextlib.nullcontext():
            outputs = [to_working(self(view)) for view in views]
        target, self.channels = self._target(given, outputs[0]), views[0].shape[1]
        safe, counts = self._sorted_out(target, IGNORE_INDEX)
        loss = torch.stack([self._training_loss(each, safe, counts) for each in outputs]).mean()
        self.log("train/loss", loss, prog_bar=True, batch_size=len(target))
        if len(outputs) == 1:
            return loss
        return {"loss": loss, "preds": averaged(outputs, self.task == "multilabel").detach(), "target": target}

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """The logits."""
        # A tuple of views alone looks like an image and its label.
        is_bare = type(batch) is tuple and all(isinstance(each, Tensor) and each.ndim > 3 for each in batch)
        return self(batch if is_bare and not getattr(self._datamodule(), "roles", None) else self._parts(batch).image)

    def on_train_epoch_end(self) -> None:
        self._refuse_invalid_labels()

    def on_validation_epoch_end(self) -> None:
        self._refuse_invalid_labels()
        super().on_validation_epoch_end()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        self._store_class_names()
        record_of(checkpoint).update(
            num_classes=self.num_classes, classes=self.classes, labels=self.task, channels=self.channels
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        record = record_of(checkpoint)
        if (
            (count := record.get("num_classes"))
            and self.num_classes not in (None, count)
            and self._given_task != "binary"
        ):
            raise InputError(f"num_classes is {self.num_classes}, but the checkpoint's network has {count} classes")
        super().on_load_checkpoint(checkpoint)
        self.classes, self.num_classes = Record.of(checkpoint).classes, self.num_classes or count
        self.channels = record.get("channels")
        if record.get("labels", "classification") != "classification":
            self._set_task(record["labels"])
        elif self.task == "multilabel":  # as the files seemed without the stored settings
            self.task = self._given_task or "classification"
        self._follow_labels()

    def _follow_labels(self) -> None:
        """In a run, data with several labels for an image makes that the task."""
        data, trainer = self._datamodule(), attached_trainer(self)
        if not isinstance(data, ClassificationDataModule) or trainer.state.status != "running":
            return
        if trainer.state.fn != "predict" and data.has_several_labels(expected=self.task == "multilabel"):
            self._set_task("multilabel")

    def _logits(self, images: Tensor) -> Tensor:
        # Some networks add their softmax only in evaluation.
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or self.training in self._modes_checked:
            return self._network_logits(images)
        logits = networks.checked_logits(self.network, lambda: self._network_logits(images))
        self._modes_checked.add(self.training)
        return logits

    def _network_logits(self, images: Tensor) -> Tensor:
        output, count = self.network(images), self.num_classes
        if (
            count is None
            and not isinstance(output, Tensor)
            and isinstance(self._datamodule(), ClassificationDataModule)
        ):
            count = self._datamodule().num_classes
        return logits_in(output, count)

    def _stored_arguments(self) -> dict[str, Any]:
        return super()._stored_arguments() | {"pretrained": False}  # the stored weights need no download

    def _evaluate(self, stage: str, batch: Any, batch_idx: int, loader: int) -> dict[str, Tensor]:
        images, given = self._images_and_labels(batch)
        logits = to_working(self(images))
        target = self._target(given, logits)
        safe, counts = self._sorted_out(target, ignore_index_of(self.trainer))
        self._count(f"{stage}/loss", labels.losses(logits, safe, self.task), counts, batch_idx, loader)
        self._count(f"{stage}/accuracy", labels.are_right(logits, safe, self.task), counts, batch_idx, loader)
        return {"preds": logits, "target": target}

    def _training_loss(self, logits: Tensor, target: Tensor, counts: Tensor) -> Any:
        if self.loss is not None:
            if self.task == "binary":  # a loss has no way to leave out a float
                self._invalid = self._invalid + (~counts).sum()
            return self.loss(logits, target).mean()
        if self.class_weights is not None and self._weights is None:
            self._weights = self._class_weights(2 if self.task == "binary" else logits.shape[1])
        self._weights = None if self._weights is None else self._weights.to(logits)
        return labels.training_loss(logits, target, counts, self.task, self.label_smoothing, self._weights)

    def _class_weights(self, count: int) -> Tensor:
        if self.class_weights != "balanced":
            if len(self.class_weights) != count:
                raise InputError(f"class_weights must be {count} numbers, got {len(self.class_weights)}")
            return torch.tensor(self.class_weights)
        if not isinstance(data := self._datamodule(), AugmentedDataModule):
            raise InputError("class_weights='balanced' needs an AugmentedDataModule to count in; give the numbers")
        if isinstance(loader := self.trainer.train_dataloader, IndexedLoader):
            drawn = labels_of(loader.data.spec.dataset, data.roles)[loader.data.order(0)]
        else:
            source = data.source("train")
            drawn = labels_of(
                getattr(source, "dataset", source) if hasattr(source, "batch_size") else source, data.roles
            )
        return labels.balancing_weights(drawn, count, self.task)

    def _images_and_labels(self, batch: Any) -> tuple[Any, Tensor]:
        parts = self._parts(batch)
        if not (keys := parts.keys("label")):
            raise InputError(f"Classifier needs (images, labels) or a 'label' key, got only {list(parts.items)}")
        if not isinstance(given := parts.items[keys[0]], Tensor):
            raise InputTypeError(
                f"labels must be a tensor, got {given!r:.100}; return each sample's as a tensor or an array"
            )
        return parts.image, given

    def _target(self, given: Tensor, logits: Tensor) -> Tensor:
        if not self._outputs_checked:
            self._check_outputs(logits.shape[1])
            self._outputs_checked = True
        return labels.as_target(given, logits, self.task)

    def _sorted_out(self, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
        """The target for a loss, and the rows that count. Bad labels are refused when the epoch ends."""
        safe, counts, is_bad = labels.sorted_out(target, self.task, self.num_classes or 0, ignore_index)
        self._invalid = self._invalid + is_bad.sum()
        return safe, counts

    def _check_outputs(self, outputs: int) -> None:
        data = self._datamodule()
        # A dataset may name more classes than the part of it that is used has.
        known = None if getattr(data, "infers_classes", False) else getattr(data, "num_classes", None)
        if outputs == 1 and known != 1 and self.task != "multilabel":
            self._set_task("binary")
        classes = 2 if self.task == "binary" else outputs
        if (known or classes) > classes or (self.task == "binary" and outputs != 1):
            wanted = "one for a binary task" if outputs > 1 and self.task == "binary" else f"the data's {known}"
            raise InputError(f"num_classes must be {wanted}, but the network gives {outputs} logits")
        names = getattr(data, "classes", None)
        if (
            self.classes is not None
            and names is not None
            and len(names) < classes == len(self.classes)
            and self.trainer.state.fn == "fit"
        ):
            raise InputError(
                f"num_classes must be the data's {len(names)}, but the network was trained for {classes}; give it a "
                "new last layer, or give the data the model's classes"
            )
        self.num_classes = classes
        self._store_class_names()

    def _set_task(self, task: str) -> None:
        if self._given_task not in (None, task):
            raise InputError(f"task is {self._given_task!r}, but the data, network or checkpoint is for {task!r}")
        self.task = task

    def _store_class_names(self) -> None:
        names = getattr(self._datamodule(), "classes", None)
        if isinstance(names, list | tuple | np.ndarray) and (self.classes is None or self.trainer.state.fn == "fit"):
            self.classes = [str(name) for name in names]

    def _refuse_invalid_labels(self) -> None:
        count, self._invalid = int(self._invalid), 0
        refuse_bad_labels(count, self.num_classes or 0, self.task == "multilabel")

    def _datamodule(self) -> Any:
        return getattr(attached_trainer(self), "datamodule", None)
