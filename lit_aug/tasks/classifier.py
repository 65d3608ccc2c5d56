"""The reference classifier."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn

from lit_aug.callbacks.outputs import ignore_index_of
from lit_aug.checkpoint import record_of
from lit_aug.checkpoint.record import Record, remembered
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
from lit_aug.tasks import labels, networks
from lit_aug.tasks.optimization import OptimizerArgument, SchedulerArgument
from lit_aug.tasks.thresholds import Thresholds
from lit_aug.tasks.tunable import Tunable

_TASKS = ("classification", "binary", "multilabel")


class Classifier(Tunable):
    """Trains a network on `(images, labels)`. Several views of an image, as `MultiView` gives them, are averaged.

    Images are `(B, C, H, W)`. It logs `train/loss`, and `loss` and `accuracy` under `val/` and `test/`.
    Labels are class numbers `(B,)` or `(B, 1)`, probabilities `(B, classes)`, or for several labels rows of 0 and 1.
    A class number of -100 does not count.

    Args:
        network: Any module that gives logits, as a tensor or in a tuple, dict or object; or the name of a timm model.
            By default a `SmallResNet`. One that ends in a softmax or a sigmoid is refused.
        num_classes: Needed unless `network` is a module or `init_from` is given. The command line takes the data's.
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
        init_from: A classifier's checkpoint, by path or URL, whose network, weights and preprocessing a new run starts
            from. For other classes the head is new, but for the rows of classes with the same name.
        freeze_epochs: For this many epochs only the head learns; by default 0.
        layer_decay: In 0..1. Each layer's rate is this share of the next one's, and the head has `lr`.
        optimizer: Replaces AdamW, and keeps the schedule: a class, its name, or a function of the parameters. Its own
            rate and decay are then the defaults of `lr` and `weight_decay`.
        lr_scheduler: Replaces the warm-up and the cosine: a class, its name, or a function of the optimizer.
        scheduler_interval: Whether that steps after each `"step"` or `"epoch"`. By default its class tells.
        compile: Run the network through `torch.compile` while a Trainer runs. A dict gives that its options.
        input_size: The side, or height and width, for a timm model by name that takes only one size. By default
            that of the data.
        thresholds: With several labels, the probability above which a class is named: one number, one for each class,
            or `"f1"` for those with the best F1 in the latest validation. By default a half.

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
    _defaults |= {"freeze_epochs": 0, "layer_decay": None}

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
        init_from: str | Path | None = None,
        freeze_epochs: int | None = None,
        layer_decay: float | None = None,
        optimizer: OptimizerArgument = None,
        lr_scheduler: SchedulerArgument = None,
        scheduler_interval: Literal["step", "epoch"] | None = None,
        compile: bool | dict[str, Any] = False,
        input_size: int | Sequence[int] | None = None,
        thresholds: float | Sequence[float] | Literal["f1"] | None = None,
    ) -> None:
        given: dict[str, Any] = {"label_smoothing": label_smoothing, "class_weights": class_weights}
        given |= {"freeze_epochs": freeze_epochs, "layer_decay": layer_decay}
        super().__init__(init_from, compile, lr=lr, weight_decay=weight_decay, **given)
        self.save_hyperparameters(ignore=["network", "loss"])
        self._thresholds = Thresholds(thresholds)
        self._limits: Tensor | None = None  # the thresholds on the device
        self.label_smoothing = checks.number(
            "label_smoothing", self._defaults["label_smoothing"] if label_smoothing is None else label_smoothing, 0, 1
        )
        self.num_classes = checks.class_count(num_classes)
        self._given_task = None if task is None else checks.one_of("task", task, _TASKS)
        self.task = self._given_task or self.task
        if task == "binary" and self.num_classes not in (None, 1, 2):
            raise InputError(f"a binary task has two classes, got num_classes={num_classes}")
        self._start_network(network, pretrained, input_size, given)
        if loss is not None and not callable(loss):
            raise InputTypeError(f"loss must be a module or a function of the logits and labels, got {loss!r}")
        if loss is not None and class_weights is not None:
            raise InputError("class_weights are for the default loss; give them to your own loss instead")
        self.loss = loss
        self.class_weights: Any = class_weights
        if class_weights is not None and not (isinstance(class_weights, str) and class_weights == "balanced"):
            self.class_weights = list(checks.numbers("class_weights", class_weights, 0))
        # Of the images that it has trained on.
        self.channels: int | None = None if self._source is None else self._source.state.get("channels")
        self._weights: Tensor | None = None
        self._outputs_checked = False
        self._modes_checked: set[bool] = set()  # the values of `training` in which the network has given logits
        self._invalid: Any = 0  # invalid rows of labels, counted on the device until the epoch ends
        self._start_optimization(optimizer, lr_scheduler, scheduler_interval)

    @property
    def class_thresholds(self) -> list[float] | None:
        """The probability above which each class is named, as given or chosen; None for a half."""
        return self._thresholds.values(self.num_classes)

    @property
    def output_kind(self) -> str | None:
        """`"logits"`, unless a subclass has its own `forward` or step."""
        names = "forward", "training_step", "validation_step", "test_step", "predict_step"
        return "logits" if all(getattr(type(self), name) is getattr(Classifier, name) for name in names) else None

    def setup(self, stage: str) -> None:
        data, record = self._datamodule(), remembered(self)
        self._weights, self._outputs_checked, self._invalid = None, False, 0  # they follow the data of this run
        self._limits, is_new = None, stage == "fit" or record is None
        if isinstance(data, ClassificationDataModule):
            data.take_preprocessing(networks.preprocessing_of(self.network) if is_new else None)
        if self._source is not None and is_new:
            self._follow_source(stage)
            record = remembered(self)
        names = None if self.classes is None else list(map(str, self.classes))
        has_new_head = self._source is not None and record is None
        if (
            isinstance(data, DataModule)
            and stage != "fit"
            and not has_new_head
            and names not in (None, record and record.classes)
        ):
            data.take_record(dataclasses.replace(record or Record(), classes=names))
        if stage == "fit":
            self._thresholds.chosen = None
        # A checkpoint that is restored later may say how to list the files. If none does, the loaders raise.
        with contextlib.suppress(DataError):
            if isinstance(data, ClassificationDataModule):
                if record and stage == "fit" and self.task == "multilabel":  # the new data says what its labels are
                    self.task = self._given_task or "classification"
                self._follow_labels()
            self._follow_size(stage)
        super().setup(stage)

    def on_train_start(self) -> None:
        if self._thresholds.given == "f1" and not self.trainer.enable_validation:
            raise InputError("thresholds='f1' needs validation data to choose them on, and this run has none")
        super().on_train_start()

    def on_validation_start(self) -> None:
        super().on_validation_start()
        self._thresholds.forget_scores()

    def on_test_start(self) -> None:
        super().on_test_start()
        self._require_thresholds()

    def on_predict_start(self) -> None:
        super().on_predict_start()
        self._require_thresholds()

    def scoring_thresholds(self) -> Tensor | None:
        """Those for the scores of the running stage. Chosen ones would flatter the validation that chose them."""
        values, is_given = self.class_thresholds, self._thresholds.given not in (None, "f1")
        if values is None or not (is_given or self.trainer.testing):
            return None
        if self._limits is None:
            self._limits = torch.tensor(values, dtype=torch.float32, device=self.device)
        return self._limits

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
        single = networks.taking_one_sample(self.network) if len(views[0]) == 1 else contextlib.nullcontext()
        with single, self._while_frozen():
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
        if self._chooses_thresholds():
            self._thresholds.choose(self.trainer.world_size > 1)
            if self.trainer.state.fn == "validate":
                rank_zero_info(
                    f"Thresholds with the best F1: {[round(each, 4) for each in self.class_thresholds or ()]}"
                )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._store_class_names()
        super().on_save_checkpoint(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        record = record_of(checkpoint)
        known = self._given_count if self._source is not None else self.num_classes
        if (count := record.get("num_classes")) and known not in (None, count) and self._given_task != "binary":
            raise InputError(f"num_classes is {known}, but the checkpoint's network has {count} classes")
        super().on_load_checkpoint(checkpoint)
        self.classes = Record.of(checkpoint).classes
        self._follow_labels()

    def _own_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"num_classes": self.num_classes, "classes": self.classes, "labels": self.task}
        state |= {"channels": self.channels, "thresholds": self._thresholds.chosen}
        return super()._own_state() | state

    def _take_own_state(self, state: Mapping[str, Any], weights: dict[str, Tensor]) -> None:
        self.classes, self.num_classes = state.get("classes"), self.num_classes or state.get("num_classes")
        self.channels, self._thresholds.chosen, self._limits = state.get("channels"), state.get("thresholds"), None
        if state.get("labels", "classification") != "classification":
            self._set_task(state["labels"])
        else:  # the files may have seemed otherwise without the stored settings
            self.task = self._given_task or "classification"
        super()._take_own_state(state, weights)

    def _resume_arguments(self, checkpoint: dict[str, Any]) -> None:
        super()._resume_arguments(checkpoint)
        stored = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY) or {}
        if self._thresholds.given is None:
            self._thresholds = Thresholds(stored.get("thresholds"))

    def _used_arguments(self) -> dict[str, Any]:
        given = self._thresholds.given
        return super()._used_arguments() | ({} if given is None else {"thresholds": given})

    def _chooses_thresholds(self) -> bool:
        return self._thresholds.given == "f1" and self.trainer.validating

    def _require_thresholds(self) -> None:
        if self._thresholds.given == "f1" and self._thresholds.chosen is None:
            raise InputError(
                "thresholds is 'f1', but no validation has chosen them yet; validate first, or give numbers"
            )
        if self.num_classes is not None:
            self._thresholds.check(self.task, self.num_classes)

    def _logits(self, images: Tensor) -> Tensor:
        # Some networks add their softmax only in evaluation.
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or self.training in self._modes_checked:
            return self._network_logits(images)
        if images.ndim == 5 and isinstance(self.network, SmallResNet):
            raise InputError(
                f"SmallResNet takes images (B, C, H, W), got {tuple(images.shape)}; give Classifier a network for "
                "clips or volumes"
            )
        logits = networks.checked_logits(self.network, lambda: self._network_logits(images))
        self._modes_checked.add(self.training)
        return logits

    def _network_logits(self, images: Tensor) -> Tensor:
        output, count = self._network_output(images), self.num_classes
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
        are_right = labels.are_right(logits, safe, self.task, self.scoring_thresholds())
        self._count(f"{stage}/accuracy", are_right, counts, batch_idx, loader)
        if self._chooses_thresholds() and loader == 0:
            self._thresholds.add(logits, safe, self._real(counts, batch_idx, loader))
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
        self._thresholds.check(self.task, classes)
        self.num_classes = classes
        self._store_class_names()

    def _store_class_names(self) -> None:
        names = getattr(self._datamodule(), "classes", None)
        if isinstance(names, list | tuple | np.ndarray) and (self.classes is None or self.trainer.state.fn == "fit"):
            self.classes = [str(name) for name in names]

    def _refuse_invalid_labels(self) -> None:
        count, self._invalid = int(self._invalid), 0
        refuse_bad_labels(count, self.num_classes or 0, self.task == "multilabel")
