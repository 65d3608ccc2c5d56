"""Trains the learnable policies of a pipeline during an ordinary `fit`."""

import contextlib
import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from torch import Tensor, distributed, nn

from lit_aug.callbacks import _finding as finding
from lit_aug.callbacks._agreement import agreement
from lit_aug.callbacks._calls import CallRecorder
from lit_aug.callbacks._observing import Observer, log_folder, our_datamodule, roles_of
from lit_aug.callbacks._policy_gradient import TracedBatch
from lit_aug.callbacks._route import Route, follow, route_of
from lit_aug.callbacks._sample_losses import SampleLosses
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.random import hash_seed, seeded_globally
from lit_aug.datamodules.envelope import Envelope
from lit_aug.datamodules.feeding import FeedingDataModule
from lit_aug.datamodules.hooks import check_format
from lit_aug.datamodules.indexed import IndexedLoader
from lit_aug.datamodules.ranks import Ranks
from lit_aug.transforms import LearnablePolicy

_FORMAT_VERSION = 1
_HELD_SHARE, _HELD_AT_MOST = 0.1, 2048


class PolicyLearner(Observer):
    """Learns the probabilities and magnitudes of each `LearnablePolicy` in `train_transform`.

    Some training samples are held out. An op gains when the gradients of the samples that drew it agree with the
    gradient of a clean batch of those. The model's weights, gradients, buffers and randomness are left alone.

    Args:
        loss: Maps `(predictions, target)` to a loss for each sample; further axes are averaged. By default
            cross-entropy, for class numbers or soft labels.
        every_n_batches: The training batches from one learning step to the next.
        held_out: How many training samples to hold out, or below 1 their share. By default a tenth, up to 2048.
        lr: Adam's learning rate for the logits of the probabilities.
        magnitude_lr: That for the magnitudes, which move at every second step. Zero keeps them as they are.
        decay: Pulls the logits toward equal probabilities, as AdamW's weight decay does, so that noise cannot add
            up over a long run.
        delta: How far the weights are moved, each way, to compare gradients.
        source: The dotted name of the submodule that predicts. By default it is found as `MetricTracker` does.
        forward: Maps `(module, batch)` to the predictions, or to `(predictions, target)`, for a step that does
            more than hand the batch's items to one network.
        filename: Of the policy that is exported beside the logs when training ends. None exports nothing.

    Attributes:
        policies: Those that the last `fit` found.
    """

    def __init__(
        self,
        loss: Callable | None = None,
        *,
        every_n_batches: int = 7,
        held_out: int | float | None = None,
        lr: float = 0.1,
        magnitude_lr: float = 0.02,
        decay: float = 0.02,
        delta: float = 0.02,
        source: str | None = None,
        forward: Callable | None = None,
        filename: str | None = "learned_policy.yaml",
    ) -> None:
        super().__init__()
        for name, function, arguments in (("loss", loss, "predictions, target"), ("forward", forward, "module, batch")):
            if isinstance(function, type) or not (function is None or callable(function)):
                raise InputTypeError(f"{name} must be a function of ({arguments}), got {function!r}")
        for name, text in (("source", source), ("filename", filename)):
            if not (text is None or isinstance(text, str)):
                raise InputTypeError(f"{name} must be a name, got a {type(text).__name__}")
        if source is not None and forward is not None:
            raise InputError("source and forward both say where the predictions come from; give one of them")
        is_count = held_out is not None and checks.positive("held_out", held_out) >= 1
        self.held_out = checks.integer("held_out", held_out) if is_count else held_out
        self.every_n_batches = checks.integer("every_n_batches", every_n_batches, 1)
        self.lr, self.magnitude_lr = checks.number("lr", lr, 0), checks.number("magnitude_lr", magnitude_lr, 0)
        self.decay, self.delta = checks.number("decay", decay, 0), checks.positive("delta", delta)
        self.loss, self.source, self.forward, self.filename = loss, source, forward, filename
        self.policies: list[LearnablePolicy] = []
        self._optimizer: torch.optim.AdamW | None = None
        self._batches = 0
        self._route: Route | None = None
        self._stored: dict[str, Any] = {}  # a state that came before the policies were known
        self._recorder = CallRecorder()
        self._envelope: Envelope | None = None
        self._ranks: Ranks | None = None
        self._logged_at = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        datamodule, policies = _datamodule_and_policies(trainer)
        finding.watched(pl_module, self.source)
        if policies != self.policies:
            self.policies, self._batches = policies, 0
            groups = [[policy.logits for policy in policies], [policy.magnitudes for policy in policies]]
            self._optimizer = torch.optim.AdamW([{"params": group} for group in groups])
        self._route = None
        self._unshare(trainer)
        self.load_state_dict(self._stored)
        datamodule.hold_out(self._held_count(datamodule))
        datamodule.observers.append(self._keep)
        self.on_leaving(partial(self._leave, datamodule))

    def state_dict(self) -> dict[str, Any]:
        if self._optimizer is None:
            return self._stored
        state = {"policies": [policy.state_dict() for policy in self.policies], "adam": self._optimizer.state_dict()}
        return copy.deepcopy(
            state | {"format_version": _FORMAT_VERSION, "batches": self._batches, "route": self._route}
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stored = state_dict if self._optimizer is None else {}
        if self._optimizer is None or not state_dict:
            return
        check_format(state_dict)
        stored, given = [each["_extra_state"] for each in state_dict["policies"]], self.policies
        if stored != (expected := [policy.get_extra_state() for policy in given]):
            raise DataError(f"the checkpoint's policies have the ops {stored}, but train_transform's have {expected}")
        for policy, state in zip(given, state_dict["policies"], strict=True):
            policy.load_state_dict(state)
        self._optimizer.load_state_dict(copy.deepcopy(state_dict["adam"]))
        self._batches, self._route = state_dict["batches"], state_dict["route"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:
            self._ranks, states = Ranks(), [self.state_dict()]
            distributed.broadcast_object_list(states, 0, self._ranks.group)
            self.load_state_dict(states[0])
        loss = copy.deepcopy(self.loss).to(pl_module.device) if isinstance(self.loss, nn.Module) else self.loss
        self._losses = SampleLosses(loss, roles_of(trainer, "train"))
        self._log(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        # Before the step: after it, the clean gradient would lean against whatever this batch had just taught.
        envelope, self._envelope = self._envelope, None
        # From the second batch on, since the first shows how the network is called.
        if self._batches and (self._batches - 1) % self.every_n_batches == 0:
            self._learn(trainer, pl_module, envelope)
            if trainer.global_step - self._logged_at >= trainer.log_every_n_steps > 0:  # type: ignore[attr-defined]
                self._log(trainer)
        if self._route is None and self.forward is None and batch is not None:
            self._recorder.start(finding.watched(pl_module, self.source))

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        self._recorder.end_at_backward()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._batches += 1
        calls = self._recorder.stop()
        was_skipped = batch is None or (not calls and not outputs and pl_module.automatic_optimization)
        if self._route is None and self.forward is None and not was_skipped:
            try:
                self._route = route_of(calls, batch)
            except finding.NotFound as error:
                raise InputError(
                    f"PolicyLearner cannot repeat how training_step predicts: {error}. Name the submodule that "
                    "predicts from the image with source=, or map (module, batch) to the predictions with forward="
                ) from None

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer)
        if self.filename is None or trainer.fast_dev_run or not trainer.is_global_zero:  # type: ignore[attr-defined]
            return
        stem, dot, suffix = self.filename.rpartition(".") if "." in self.filename else (self.filename, "", "")
        for label, policy in self._labelled():
            try:
                _export(policy, f"{log_folder(trainer)}/{stem}{label}{dot}{suffix}")
            except (DataError, OSError) as error:
                self.say_once("file", f"cannot export its policy, which checkpoints also hold: {error}")

    def _learn(self, trainer: Trainer, module: LightningModule, envelope: Envelope | None) -> None:
        assert self._optimizer is not None
        parameters = [each for policy in self.policies for each in policy.parameters()]
        self._optimizer.zero_grad()
        scored = envelope is not None and envelope.raw is not None and (self.forward or self._route) is not None
        if scored:
            self._find_gradients(trainer, module, envelope)  # type: ignore[arg-type]
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        total = torch.cat([*gradients, gradients[0].new_full((1,), scored)])
        if not total.isfinite().all():
            self.say_once("finite", "skips batches whose scores are not finite")
            total.zero_()
        if self._ranks is not None:
            distributed.all_reduce(total, group=self._ranks.group)
        if total[-1] > 0:
            for parameter, gradient in zip(parameters, total[:-1].split(list(map(len, parameters))), strict=True):
                parameter.grad = gradient / total[-1] if parameter.requires_grad else None
            logits, magnitudes = self._optimizer.param_groups
            logits.update(lr=self.lr, weight_decay=self.decay)
            magnitudes.update(lr=self.magnitude_lr, weight_decay=0)
            for parameter in () if self._tunes_magnitudes() else magnitudes["params"]:
                parameter.grad = None
            self._optimizer.step()
            for policy in self.policies:
                policy.magnitudes.detach().clamp_(0, 1)
        self._optimizer.zero_grad()

    def _find_gradients(self, trainer: Trainer, module: LightningModule, envelope: Envelope) -> None:
        datamodule: FeedingDataModule = trainer.datamodule  # type: ignore[attr-defined]
        seed = hash_seed(datamodule.seed, "policy", self._batches, trainer.global_rank)

        def augment() -> Any:
            with seeded_globally(seed, module.device):
                return datamodule.finish_again(envelope, trainer)

        def losses(batch: Any) -> Tensor:
            predicted = self.forward(module, batch) if self.forward else follow(self._route or {}, module, batch)
            return self._losses(predicted, batch)

        with_gradient = self._tunes_magnitudes()
        traced = TracedBatch(augment, self.policies, with_gradient)
        if with_gradient and traced.misses_gradient:
            self.say_once("gradient", "cannot learn magnitudes: a transform or a hook after the policy has no gradient")
        clean = datamodule.held_out_batch(self._batches, module.device)
        scores = agreement(module, losses, clean, traced.batch, trainer.optimizers, self.delta, seed)
        if len(scores) != traced.rows:
            raise InputError(
                f"PolicyLearner needs a loss for each of the batch's {traced.rows} samples, got {len(scores)}"
            )
        traced.ascend(traced.pack(scores).cpu())

    def _tunes_magnitudes(self) -> bool:
        """Their gradient nearly doubles the cost of a learning step, so every second step goes without."""
        tunable = (policy.magnitudes.requires_grad and policy.has_magnitude.any() for policy in self.policies)
        return self.magnitude_lr > 0 and (self._batches - 1) // self.every_n_batches % 2 == 0 and any(tunable)

    @contextlib.contextmanager
    def _keep(self, envelope: Envelope) -> Iterator[None]:
        if envelope.split == "train":
            self._envelope = envelope
        yield

    def _held_count(self, datamodule: FeedingDataModule) -> int:
        loader = datamodule.train_dataloader()
        loader = loader.iterables if hasattr(loader, "iterables") else loader
        if not isinstance(loader, IndexedLoader):
            raise InputError(
                "PolicyLearner holds samples out, so it needs one map-style training dataset, or one DataLoader over "
                "it with one of torch's own samplers; got several loaders, an iterable or another sampler"
            )
        size = min(len(loader.plan.fetcher), loader.plan.count + len(loader.plan.held))
        if self.held_out is None:
            count = max(2, min(round(_HELD_SHARE * size), _HELD_AT_MOST))
        else:
            count = int(self.held_out) if self.held_out >= 1 else max(1, round(self.held_out * size))
        if count >= size:
            raise InputError(f"held_out must leave some of the {size} training samples to train on, got {count}")
        return count

    def _unshare(self, trainer: Trainer) -> None:
        """Spawned ranks get the parent's own memory. Each needs a copy, and the parent needs the result."""
        for parameter in (each for policy in self.policies for each in policy.parameters() if each.is_shared()):
            shared, parameter.data = parameter.data, parameter.data.clone()
            if trainer.is_global_zero:
                self.on_leaving(partial(shared.copy_, parameter.data))

    def _leave(self, datamodule: FeedingDataModule) -> None:
        datamodule.observers.remove(self._keep)
        self._recorder.close()
        self._envelope = self._ranks = None
        # `hold_out(0)` refuses while the Trainer runs, and no hook comes after that.
        datamodule.give_back_held_out()

    def _labelled(self) -> list[tuple[str, LearnablePolicy]]:
        return [(f"_{number}" if number else "", policy) for number, policy in enumerate(self.policies)]

    def _log(self, trainer: Trainer) -> None:
        """Straight to the loggers: `self.log` would send the values to the device and read them back."""
        self._logged_at, values = trainer.global_step, {}
        for label, policy in self._labelled():
            ops = policy.get_extra_state()
            columns = policy.probabilities.tolist(), policy.magnitudes.tolist(), policy.has_magnitude.tolist()
            for place, (op, probability, magnitude, has_magnitude) in enumerate(zip(ops, *columns, strict=True)):
                name = op if ops.count(op) == 1 else f"{op}_{place}"
                values[f"policy{label}/probability/{name}"] = probability
                if has_magnitude:
                    values[f"policy{label}/magnitude/{name}"] = magnitude
        for logger in trainer.loggers if trainer.is_global_zero else ():
            logger.log_metrics(values, trainer.global_step)


def _export(policy: LearnablePolicy, path: str) -> None:
    if "://" not in path:
        policy.export(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        policy.export(local := f"{folder}/policy.yaml")
        get_filesystem(path).put_file(local, path)


def _datamodule_and_policies(trainer: Trainer) -> tuple[FeedingDataModule, list[LearnablePolicy]]:
    if isinstance(trainer.strategy, FSDPStrategy | DeepSpeedStrategy | ModelParallelStrategy):
        raise InputError(f"PolicyLearner needs the whole model on each rank, got {type(trainer.strategy).__name__}")
    datamodule = our_datamodule(trainer)
    if not isinstance(datamodule, FeedingDataModule) or trainer.fit_loop._data_source.instance is not datamodule:
        raise InputError(
            "PolicyLearner needs a lit_aug data module with a LearnablePolicy in its train_transform: "
            "trainer.fit(model, datamodule=...). A data module of your own goes in DataModuleWrapper"
        )
    pipeline = datamodule.pipeline("train")
    policies = [each for each in pipeline.modules() if isinstance(each, LearnablePolicy)] if pipeline else []
    if not policies:
        names = [each.name for each in pipeline.leaves()] if pipeline else None
        raise InputError(f"PolicyLearner needs a LearnablePolicy in train_transform to learn, got {names}")
    return datamodule, policies
