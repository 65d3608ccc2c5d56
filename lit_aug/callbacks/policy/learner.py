"""Trains the learnable policies of a pipeline during an ordinary `fit`."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from lit_aug import checkpoint
from lit_aug.callbacks import arguments, step_tensors
from lit_aug.callbacks.base import PredictionObserver
from lit_aug.callbacks.context import is_sharded, our_datamodule, roles_of
from lit_aug.callbacks.loggers import run_folder
from lit_aug.callbacks.policy import report
from lit_aug.callbacks.policy.agreement import agreement
from lit_aug.callbacks.policy.gradient import TracedBatch
from lit_aug.callbacks.policy.losses import SampleLosses
from lit_aug.callbacks.policy.network_call import CallPattern, pattern_of, repeat_call
from lit_aug.callbacks.policy.optimizer import PolicyOptimizer
from lit_aug.compat.trainer import trains_from
from lit_aug.core import checks
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.random import hash_seed, seeded_globally
from lit_aug.datamodules import ranks
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.envelope import Envelope
from lit_aug.datamodules.loaders.indexed import IndexedLoader
from lit_aug.transforms import LearnablePolicy

_HELD_OUT_FRACTION, _MAX_HELD_OUT = 0.1, 2048


class PolicyLearner(PredictionObserver):
    """Learns the probabilities and magnitudes of each `LearnablePolicy` in `train_transform`.

    Some training samples are held out. An op gains when the gradients of the samples that drew it agree with the
    gradient of a clean batch of those. The model's weights, gradients, buffers and randomness are left alone.

    Args:
        loss: Maps `(predictions, target)` to a loss for each sample; further axes are averaged. By default
            cross-entropy, for class numbers or soft labels.
        every_n_batches: The training batches from one learning step to the next.
        held_out: How many training samples to hold out, or below 1 their fraction. By default a tenth, up to 2048.
        lr: Adam's learning rate for the logits of the probabilities.
        magnitude_lr: That for the magnitudes, which move at every second step. Zero keeps them as they are.
        decay: Pulls the logits toward equal probabilities, as AdamW's weight decay does, so that noise cannot add
            up over a long run.
        delta: How far the weights are moved, each way, to compare gradients.
        source: The dotted name of the submodule that predicts. By default it is found as `MetricTracker` does.
        forward: Maps `(module, batch)` to the predictions, or to `(predictions, target)`, for a step that does
            more than hand the batch's items to one network.
        filename: The YAML file beside the logs that the policy is exported to when training ends.
            None exports nothing.

    Attributes:
        policies: Those that the last `fit` found.

    Examples:
        >>> import lightning as L
        >>> import lit_aug
        >>> import lit_aug.transforms as T
        >>> policy = T.LearnablePolicy(["Identity", "Rotate"])
        >>> data = lit_aug.ClassificationDataModule(image_size=16, batch_size=8, train_transform=[T.Resize(16), policy])
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False, "limit_val_batches": 0}
        >>> trainer = L.Trainer(devices=1, callbacks=[lit_aug.PolicyLearner(held_out=8)], max_steps=2, **quiet)
        >>> trainer.fit(lit_aug.Classifier(num_classes=data.num_classes), data)
        >>> [round(each, 2) for each in sorted(policy.probabilities.tolist())]  # one step away from equal
        [0.45, 0.55]
    """

    def __init__(
        self,
        *,
        loss: Callable | None = None,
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
        self.loss = arguments.function("loss", loss, "predictions, target")
        self.forward = arguments.function("forward", forward, "module, batch")
        self.source = arguments.source(source)
        self.filename = None if filename is None else arguments.text("filename", filename, "a string or None")
        if source is not None and forward is not None:
            raise InputError("source and forward both say where the predictions come from; give one of them")
        is_count = held_out is not None and checks.positive("held_out", held_out) >= 1
        self.held_out = checks.integer("held_out", held_out) if is_count else held_out
        self.every_n_batches = checks.integer("every_n_batches", every_n_batches, 1)
        self.lr, self.magnitude_lr = checks.number("lr", lr, 0), checks.number("magnitude_lr", magnitude_lr, 0)
        self.decay, self.delta = checks.number("decay", decay, 0), checks.positive("delta", delta)
        self.policies: list[LearnablePolicy] = []
        self._optimizer: PolicyOptimizer | None = None
        self._batches = 0
        self._pattern: CallPattern | None = None
        self._stored: dict[str, Any] = {}  # a state that came before the policies were known
        self._envelope: Envelope | None = None
        self._logged_at = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        datamodule, policies = _datamodule_and_policies(trainer)
        step_tensors.watched(pl_module, self.source)
        if policies != self.policies:
            self.policies, self._optimizer, self._batches = policies, PolicyOptimizer(policies), 0
        self._pattern = None
        self._unshare(trainer)
        self.load_state_dict(self._stored)
        datamodule.hold_out(self._held_count(datamodule))
        datamodule.observers.append(self._keep)
        self._on_leaving(partial(self._leave, datamodule))

    def state_dict(self) -> dict[str, Any]:
        if self._optimizer is None:
            return self._stored
        own = checkpoint.versioned({"batches": self._batches, "route": self._pattern})
        return copy.deepcopy(self._optimizer.state_dict() | own)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stored = state_dict if self._optimizer is None else {}
        if self._optimizer is None or not state_dict:
            return
        checkpoint.check_format(state_dict)
        self._optimizer.load_state_dict(copy.deepcopy(state_dict))
        self._batches, self._pattern = state_dict["batches"], state_dict["route"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:
            self.load_state_dict(ranks.from_rank_zero(self.state_dict()))
        loss = copy.deepcopy(self.loss).to(pl_module.device) if isinstance(self.loss, nn.Module) else self.loss
        self._losses = SampleLosses(loss, roles_of(trainer, "train"))
        self._log(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        # Before the step: after it, the clean gradient would lean against whatever this batch had just taught.
        envelope, self._envelope = self._envelope, None
        # From the second batch on, since the first shows how the network is called.
        is_due = self._batches and (self._batches - 1) % self.every_n_batches == 0
        # A Schedule may be past its policies.
        if is_due and set(self.policies) & set(_policies_in([trainer.datamodule.pipeline("train")])):  # type: ignore[attr-defined]
            self._learn(trainer, pl_module, envelope)
            if trainer.global_step - self._logged_at >= trainer.log_every_n_steps > 0:  # type: ignore[attr-defined]
                self._log(trainer)
        if self._pattern is None and self.forward is None and batch is not None:
            self._recorder.start(step_tensors.watched(pl_module, self.source))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._batches += 1
        calls = self._recorder.stop()
        was_skipped = batch is None or (not calls and not outputs and pl_module.automatic_optimization)
        if self._pattern is None and self.forward is None and not was_skipped:
            try:
                self._pattern = pattern_of(calls, batch)
            except step_tensors.NotFound as error:
                raise InputError(
                    f"PolicyLearner cannot repeat how training_step predicts: {error}. Name the submodule that "
                    "predicts from the image with source=, or map (module, batch) to the predictions with forward="
                ) from None

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer)
        if self.filename is None or trainer.fast_dev_run or not trainer.is_global_zero:  # type: ignore[attr-defined]
            return
        try:
            report.export(self.policies, run_folder(trainer), self.filename)
        except (DataError, OSError) as error:
            self._say_once("file", f"cannot export its policy, which checkpoints also hold: {error}")

    def _learn(self, trainer: Trainer, module: LightningModule, envelope: Envelope | None) -> None:
        optimizer, is_scored = self._optimizer, False
        assert optimizer is not None
        optimizer.zero_grad()
        if envelope is not None and envelope.contents is not None and (self.forward or self._pattern) is not None:
            self._find_gradients(trainer, module, envelope)
            if not (is_scored := optimizer.has_finite_gradients()):
                self._say_once("finite", "skips batches whose scores are not finite")
        if optimizer.average_gradients(is_scored, trainer.world_size > 1):
            optimizer.step(self.lr, self.decay, self.magnitude_lr if self._tunes_magnitudes() else None)
        optimizer.zero_grad()

    def _find_gradients(self, trainer: Trainer, module: LightningModule, envelope: Envelope) -> None:
        datamodule: DataModule = trainer.datamodule  # type: ignore[attr-defined]
        seed = hash_seed(datamodule.seed, "policy", self._batches, trainer.global_rank)

        def augment() -> Any:
            with seeded_globally(seed, module.device):
                return datamodule.finish_again(envelope, trainer)

        def losses(batch: Any) -> Tensor:
            predicted = self.forward(module, batch) if self.forward else repeat_call(self._pattern or {}, module, batch)
            return self._losses(predicted, batch)

        with_gradient = self._tunes_magnitudes()
        traced = TracedBatch(augment, self.policies, with_gradient)
        if with_gradient and traced.misses_gradient:
            self._say_once("gradient", "cannot learn magnitudes: a transform or hook after the policy has no gradient")
        clean = datamodule.held_out_batch(self._batches, device=module.device)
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

    def _held_count(self, datamodule: DataModule) -> int:
        loader = datamodule.train_dataloader()
        loader = loader.iterables if hasattr(loader, "iterables") else loader
        if not isinstance(loader, IndexedLoader):
            raise InputError(
                "PolicyLearner holds samples out, so it needs one map-style training dataset, or one DataLoader over "
                "it with one of torch's own samplers; got several loaders, an iterable or another sampler"
            )
        size = loader.pool_size
        if self.held_out is None:
            count = max(2, min(round(_HELD_OUT_FRACTION * size), _MAX_HELD_OUT))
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
                self._on_leaving(partial(shared.copy_, parameter.data))

    def _leave(self, datamodule: DataModule) -> None:
        datamodule.observers.remove(self._keep)
        self._envelope = None
        # `hold_out(0)` refuses while the Trainer runs, and no hook comes after that.
        datamodule.give_back_held_out()

    def _log(self, trainer: Trainer) -> None:
        """Straight to the loggers: `self.log` would send the values to the device and read them back."""
        self._logged_at = trainer.global_step
        for logger in trainer.loggers if trainer.is_global_zero else ():
            logger.log_metrics(report.scalars(self.policies), trainer.global_step)


def _datamodule_and_policies(trainer: Trainer) -> tuple[DataModule, list[LearnablePolicy]]:
    if is_sharded(trainer):
        raise InputError(f"PolicyLearner needs the whole model on each rank, got {type(trainer.strategy).__name__}")
    datamodule = our_datamodule(trainer)
    if datamodule is None or not trains_from(trainer, datamodule):
        raise InputError(
            "PolicyLearner needs a lit_aug data module with a LearnablePolicy in its train_transform: "
            "trainer.fit(model, datamodule=...). A data module of your own goes in DataModuleWrapper"
        )
    pipelines = datamodule.pipelines_of("train")
    if not (policies := _policies_in(pipelines)):
        names = [each.name for pipeline in pipelines for each in pipeline.leaves()] or None
        raise InputError(f"PolicyLearner needs a LearnablePolicy in train_transform to learn, got {names}")
    return datamodule, policies


def _policies_in(pipelines: Iterable[nn.Module | None]) -> list[LearnablePolicy]:
    """Each once, also if several pipelines of a `Schedule` share it."""
    modules = (each for pipeline in pipelines if pipeline is not None for each in pipeline.modules())
    return list(dict.fromkeys(each for each in modules if isinstance(each, LearnablePolicy)))
