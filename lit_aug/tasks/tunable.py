"""A classifier's network: building it, fitting it to a run's classes and size, and which layers learn how fast."""

import contextlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from lit_aug.callbacks.context import class_names
from lit_aug.checkpoint.record import remembered
from lit_aug.compat.lightning import attached_trainer
from lit_aug.compat.trainer import renew_averaged_models
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError
from lit_aug.datamodules import ClassificationDataModule
from lit_aug.nn import SmallResNet
from lit_aug.nn.encoders import fixed_size, resized_timm_model, timm_model
from lit_aug.tasks import layers, optimization, preprocessing
from lit_aug.tasks.source import network_weights, outputs_in
from lit_aug.tasks.task import Task

_SPLITS = {"fit": "train", "validate": "val", "test": "test", "predict": "predict"}


class _Backbone:
    """All of the network but its head, as `BackboneFinetuning` asks for it. A subclass may assign its own."""

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        try:
            return nn.Module.__getattr__(model, "backbone")
        except AttributeError:
            with contextlib.suppress(InputError):
                return layers.backbone(model.network, model._heads())
            raise


class Tunable(Task):
    """The half of `Classifier` that knows nothing of batches and losses."""

    backbone: Any = _Backbone()
    num_classes: int | None
    _given_task: str | None

    def on_fit_start(self) -> None:
        if self.freeze_epochs and next(self._backbone().parameters(), None) is None:
            raise InputError(f"freeze_epochs needs layers before the head, but {type(self.network).__name__} has none")
        super().on_fit_start()

    def on_after_backward(self) -> None:
        """Without a gradient, the optimizer neither moves nor decays a parameter."""
        super().on_after_backward()
        if self.current_epoch < self.freeze_epochs:
            self._backbone().zero_grad()

    def _start_network(self, network: Any, pretrained: bool, input_size: Any, given: Mapping[str, Any]) -> None:
        self.freeze_epochs = checks.integer("freeze_epochs", self._or_default("freeze_epochs", given), 0)
        decay = given["layer_decay"]
        self.layer_decay = None if decay is None else checks.number("layer_decay", decay, 0, 1)
        self.classes: list[str] | None = None
        self._given_count = self.num_classes
        self._width: int | None = None  # of the head, if `init_from` has settled it
        self._given_size = None if input_size is None else list(checks.height_and_width("input_size", input_size))
        # Of a timm model by name that takes only one size.
        self._input_size: list[int] | None = None
        self._published_size: list[int] | None = None
        self._has_weights = pretrained  # which another size must keep
        if self._source is None:
            self._build(network, self._outputs(), pretrained, self._given_size)
        else:
            self._build_from_source(network)
        if input_size is not None and self._input_size is None:
            raise InputError("input_size is for a timm model by name that takes only one size; leave it out")

    def _follow_size(self, stage: str) -> None:
        """Evaluation leaves a trained network as it is."""
        if self._input_size and self._given_size is None and (stage == "fit" or remembered(self) is None):
            self._resize(preprocessing.delivered_size(self._datamodule(), _SPLITS[stage]))

    def _network_output(self, images: Tensor) -> Any:
        try:
            return self.network(images)
        except (AssertionError, RuntimeError) as error:
            if self._input_size in (None, size := list(images.shape[-2:])):
                raise
            raise InputError(
                f"{self._network_config} takes images of {self._input_size} pixels, got {size}; give the data that "
                "image_size, or a new Classifier this input_size"
            ) from error

    def _while_frozen(self) -> contextlib.AbstractContextManager:
        if self.current_epoch >= self.freeze_epochs:
            return contextlib.nullcontext()
        is_wrapped = self.trainer.strategy.model is not self  # DDP waits for every gradient
        return layers.frozen(self._backbone(), with_gradients=is_wrapped)

    def _own_state(self) -> dict[str, Any]:
        return super()._own_state() | {"input_size": self._input_size}

    def _take_own_state(self, state: Mapping[str, Any], weights: dict[str, Tensor]) -> None:
        if self._given_size not in (None, size := state.get("input_size") or self._published_size):
            raise InputError(f"input_size is {self._given_size}, but the checkpoint's network is for {size}")
        self._has_weights = False  # the stored ones follow
        self._resize(size)
        self._has_weights = True
        if state.get("init_from"):  # its head may have changed since the network was built
            for head in layers.of_other_width(self.network, network_weights(weights), outputs_in(state)).values():
                layers.renew(head, outputs_in(state))
            self._note_outputs(outputs_in(state))
            self.num_classes = state.get("num_classes")
        super()._take_own_state(state, weights)

    def _resume_arguments(self, checkpoint: dict[str, Any]) -> None:
        super()._resume_arguments(checkpoint)
        stored = (checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY) or {}).get("layer_decay")
        if self.layer_decay != stored:
            raise InputError(f"a resumed run keeps its layer_decay, which is {stored}")

    def _used_arguments(self) -> dict[str, Any]:
        settled = {"input_size": self._input_size, "num_classes": self.num_classes if self._origin else None}
        return super()._used_arguments() | {name: each for name, each in settled.items() if each is not None}

    def _build(self, network: Any, outputs: int | None, pretrained: bool, size: list[int] | None) -> None:
        if network is not None and not isinstance(network, str):
            self.network = self._adopt(network)
        elif outputs is None:
            raise InputError("num_classes must be given to build a network, got None; use datamodule.num_classes")
        elif network is None:
            self.network = self._adopt(SmallResNet(outputs))
        else:
            self.network, self._network_config = timm_model(network, pretrained, num_classes=outputs), network
            self._input_size = self._published_size = fixed_size(self.network)
            self._has_weights = pretrained
            self._resize(size)

    def _build_from_source(self, network: Any) -> None:
        source: Any = self._source
        size = source.state.get("input_size")
        self._build(source.network if network is None else network, source.outputs, False, size)
        width = source.load_into(self.network)
        self._has_weights = True
        self._resize(self._given_size)
        if width is not None and network is not None:  # the given network's head says how many classes there are
            self._given_count = self._given_count or max(2, width)
            self._given_task = self._given_task or ("binary" if width == 1 else None)
        self.classes, self.num_classes = source.record.classes, source.state.get("num_classes") or source.outputs
        self.task = source.state.get("labels", "classification")
        self._note_outputs(source.outputs)
        self._use_classes(self.classes if self._given_count in (None, self.num_classes) else None, self._given_count)

    def _follow_source(self, stage: str) -> None:
        """Take the data's classes, unless the unchanged source is only evaluated."""
        source: Any = self._source
        is_new_run = stage == "fit" or bool(source.heads)
        self._start_from_source(is_new_run, self._given_count)
        if not is_new_run:
            return
        data = self._datamodule()
        with contextlib.suppress(DataError):  # as in `setup`
            names = list(class_names(data)) or None
            if self.task == "multilabel" and isinstance(data, ClassificationDataModule):
                self.task = self._given_task or "classification"  # the new data says what its labels are
            self._follow_labels()
            self._use_classes(names, self._given_count or getattr(data, "num_classes", None) or len(names or ()))

    def _use_classes(self, names: list[str] | None, count: int | None) -> None:
        """Give the source's network a head for these classes. A class that it has known keeps its row."""
        source: Any = self._source
        count, known = count or self.num_classes, source.record.classes or []
        task = self._given_task or self.task
        if task == "binary" and self._given_task is None and count != 2:
            task = "classification"
        outputs = 1 if task == "binary" else count
        is_renamed = names is not None and names != self.classes and bool(self.classes or source.heads)
        if outputs is not None and (outputs != self._outputs() or is_renamed):
            heads = self._heads()
            source.heads = source.heads or [
                {key: each.clone() for key, each in head.state_dict().items()} for head in heads
            ]
            rows = {row: known.index(name) for row, name in enumerate((names or [])[:outputs]) if name in known}
            if 1 in (outputs, source.outputs):  # a single logit is about both classes
                rows = {0: 0} if names == known and outputs == source.outputs else {}
            for head, stored in zip(heads, source.heads, strict=True):
                layers.renew(head, outputs)
                layers.copy_rows(head, stored, rows)
            self._note_outputs(outputs)
            renew_averaged_models(attached_trainer(self), self)
        self.classes, self.num_classes, self.task = names, 2 if task == "binary" else count, task

    def _note_outputs(self, outputs: int | None) -> None:
        """Tell the network and its config how wide the head is now."""
        self._width = outputs
        if outputs is not None and isinstance(getattr(self.network, "num_classes", None), int):
            self.network.num_classes = outputs  # type: ignore[assignment]
        arguments = self._network_config.get("init_args", {}) if isinstance(self._network_config, dict) else {}
        if outputs is not None and "num_classes" in arguments:
            self._network_config = self._network_config | {"init_args": arguments | {"num_classes": outputs}}

    def _outputs(self) -> int | None:
        return self._width or (1 if self.task == "binary" else self.num_classes)

    def _heads(self) -> list[Any]:
        return layers.heads(self.network, self._outputs())

    def _backbone(self) -> nn.Module:
        return layers.backbone(self.network, self._heads())

    def _resize(self, size: list[int] | None) -> None:
        if self._input_size is not None and size not in (None, self._input_size):
            self.network = resized_timm_model(self._network_config, self.network, size, self._has_weights)
            self._input_size = size
            renew_averaged_models(attached_trainer(self), self)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        self._has_weights = True
        if self.layer_decay is None:
            return super()._parameter_groups()
        scales = layers.rate_scales(self.network, self._heads(), self.layer_decay)
        return optimization.parameter_groups(self, self.lr, self.weight_decay, scales, layers.undecayed(self.network))

    def _optimizer_arguments(self) -> list[str]:
        return super()._optimizer_arguments() + ([] if self.layer_decay is None else ["layer_decay"])

    def _follow_labels(self) -> None:
        """In a run, data with several labels for an image makes that the task."""
        data, trainer = self._datamodule(), attached_trainer(self)
        if not isinstance(data, ClassificationDataModule) or trainer.state.status != "running":
            return
        if trainer.state.fn != "predict" and data.has_several_labels(expected=self.task == "multilabel"):
            self._set_task("multilabel")

    def _set_task(self, task: str) -> None:
        if self._given_task not in (None, task):
            raise InputError(f"task is {self._given_task!r}, but the data, network or checkpoint is for {task!r}")
        self.task = task

    def _datamodule(self) -> Any:
        return getattr(attached_trainer(self), "datamodule", None)
