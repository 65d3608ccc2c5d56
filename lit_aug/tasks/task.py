"""What the reference tasks share: the optimiser, exact epoch means, and a self-contained checkpoint."""

import multiprocessing
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lit_aug.checkpoint import HAND_BUILT, KEY, add_data, add_model, check_task, record_of, versioned
from lit_aug.checkpoint.record import Record, remember, remembered
from lit_aug.checkpoint.saving import protect_checkpoints
from lit_aug.compat.lightning import LightningModule, attached_trainer, change_hyperparameters, is_a
from lit_aug.compat.tracing import inside_compiled, renamed_for, uncompile
from lit_aug.compat.trainer import rewrite_hparams_file
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.config import Config, from_config, plain_value, to_config
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.roles import OptionalRoles
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.padding import real_rows
from lit_aug.nn import PropagationNet
from lit_aug.tasks import optimization, preprocessing, schedule
from lit_aug.tasks.factories import RATES
from lit_aug.tasks.source import Source, check_resumable

_OWN_STATE = f"{KEY}_task"  # in a state dict's metadata


class Task(LightningModule):
    """A network with a loss per sample."""

    task: str  # the class's own is the kind of its checkpoints
    _training_only: ClassVar[
        tuple[str, ...]
    ]  # the arguments that may hold a loss of the user's, which no checkpoint can rebuild
    # The arguments that a resumed run takes from its checkpoint unless they are given, and their defaults.
    _defaults: ClassVar[dict[str, Any]]
    network: nn.Module

    def __init__(self, init_from: str | Path | None, compile: Any, **given: Any) -> None:
        super().__init__()
        self._unset = {name for name, each in given.items() if each is None}
        self.lr = checks.number("lr", self._or_default("lr", given), 0)
        self.weight_decay = checks.number("weight_decay", self._or_default("weight_decay", given), 0)
        self._fallbacks = dict(self._defaults)  # a given optimizer has its own
        if not isinstance(compile, bool | Mapping):
            raise InputTypeError(f"compile must be True, False or a dict of torch.compile's options, got {compile!r}")
        self._compile_options = plain_value(compile)
        self._compiled: list[nn.Module] = []
        self._source = None if init_from is None else Source(init_from, type(self).task)  # until it has trained
        self._origin = None if self._source is None else self._source.path
        self._network_config: Any = None  # what rebuilds the network; see `_adopt`
        self._optimization = optimization.Optimization(None)
        self._interval: str | None = None  # that a given scheduler has in this run
        self._built_lr: float | None = None  # of this run's optimizer, if this class has built it
        self._own_groups = 0
        self._unsynced: list[nn.Parameter] = []  # frozen when DDP took the model, so it never averages them
        self._totals: dict[tuple[str, int], Tensor] = {}

    def use_optimizer(self, optimizer: Any = None, lr_scheduler: Any = None) -> None:
        """Choose them as the constructor does. One that is None stays as it is.

        Args:
            optimizer: A class, its name, a config, or a function of the parameters.
            lr_scheduler: The same, with a function of the optimizer.
        """
        chosen = self._optimization
        if lr_scheduler is not None:
            chosen.choose("lr_scheduler", lr_scheduler)
        if optimizer is not None:
            chosen.choose("optimizer", optimizer)
        for name in RATES if optimizer is not None else ():
            own, ours = chosen.own_rates.get(name, 0), getattr(self, name)
            if not self._is_given(name):
                self._fallbacks[name] = checks.number(f"the optimizer's {name}", plain_value(own), 0)
                setattr(self, name, self._fallbacks[name])
            elif name not in chosen.own_rates and ours:
                raise InputError(f"{name} is {ours}, but the optimizer has none")
            elif chosen.stated_rates.get(name) not in (None, ours):
                raise InputError(f"{name} is {ours}, but the optimizer's is {own}; give only one")
        self._note_hyperparameters()

    def setup(self, stage: str) -> None:
        self._built_lr, self._unsynced = None, []
        if (trainer := attached_trainer(self)) is not None:
            protect_checkpoints(trainer)

    def teardown(self, stage: str) -> None:
        while self._compiled:
            uncompile(self._compiled.pop())
        if stage == "fit" and self.trainer.global_step:  # a Tuner has undone its steps
            self._source = None

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return self._evaluate("val", batch, batch_idx, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return self._evaluate("test", batch, batch_idx, dataloader_idx)

    def configure_optimizers(self) -> Any:
        """By default AdamW, without decay on biases and norms; a linear warm-up, then a cosine to zero."""
        optimizer = self._optimization.optimizer(self._parameter_groups(), self.trainer.precision)
        config = self._optimization.scheduler(optimizer, self.trainer)
        if (peak := schedule.own_peak(config["scheduler"])) is not None:
            if self._is_given("lr") and self.lr != peak:
                raise InputError(
                    f"lr is {self.lr}, but {type(config['scheduler']).__name__} has max_lr={peak}; give one"
                )
            if (own := self._optimization.stated_rates.get("lr")) not in (None, peak):
                warnings.warn(f"the optimizer's lr is {own}, but max_lr is {peak}; using {peak}", stacklevel=2)
            self.lr = self._fallbacks["lr"] = peak
        self._built_lr, self._own_groups = self.lr, len(optimizer.param_groups)
        self._interval = config["interval"] if "lr_scheduler" in self._optimization.described else None
        return {"optimizer": optimizer, "lr_scheduler": config}

    def on_fit_start(self) -> None:
        """The loggers get the hyperparameters next."""
        self._compile()
        self._follow_rate_finder()
        self._note_hyperparameters()
        if isinstance(self.trainer.strategy.model, nn.parallel.DistributedDataParallel):
            self._unsynced = [each for each in self.parameters() if not each.requires_grad]
        if self._built_lr is not None:
            return
        if ignored := self._optimizer_arguments():
            raise InputError(f"{ignored[0]} is given, but configure_optimizers has been replaced and does not use it")
        if "configure_optimizers" in vars(self):  # by a LightningCLI's --optimizer
            group = self.trainer.optimizers[0].param_groups[0]
            rate = group.get("max_lr", group.get("initial_lr", group["lr"]))
            used = {"lr": rate, "weight_decay": group.get("weight_decay", 0)}
            change_hyperparameters(self, lambda values: plain_value({key: used[key] for key in RATES if key in values}))

    def on_train_start(self) -> None:
        for scheduler in (each.scheduler for each in self.trainer.lr_scheduler_configs):
            if isinstance(scheduler, schedule.WarmupCosine):  # the batch-size finder changes the run's length
                scheduler.stretch(self.trainer.estimated_stepping_batches)
        if self._built_lr is not None:
            # On a resume, a finetuning callback brings back the groups that it added, but leaves them frozen.
            for group in self.trainer.optimizers[0].param_groups[self._own_groups :]:
                for parameter in group["params"]:
                    parameter.requires_grad = True

    def on_train_epoch_start(self) -> None:
        if self._follow_rate_finder():  # it may also run between epochs
            # MLflow refuses a second value.
            for logger in (each for each in self.trainer.loggers if not is_a(each, "loggers.MLFlowLogger")):
                logger.log_hyperparams({"lr": self.lr})
                if self.trainer.is_global_zero:
                    rewrite_hparams_file(logger)

    def on_after_backward(self) -> None:
        """Average the gradients of what a callback has unfrozen. Without that the ranks' weights would drift apart."""
        if gradients := [each.grad for each in self._unsynced if each.grad is not None]:
            mean = self.trainer.strategy.reduce(torch.cat([each.flatten() for each in gradients]), reduce_op="mean")
            for gradient, part in zip(gradients, mean.split([each.numel() for each in gradients]), strict=True):
                gradient.copy_(part.view(gradient.shape))

    def on_validation_epoch_end(self) -> None:
        several = any(loader for _, loader in self._totals)
        for (name, loader), total in self._totals.items():
            value, count = self.trainer.strategy.reduce(total, reduce_op="sum")
            key = f"{name}/dataloader_idx_{loader}" if several else name
            self.log(key, value / count, prog_bar=True, sync_dist=True, add_dataloader_idx=False)
        self._totals.clear()

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def on_validation_start(self) -> None:
        self._compile()
        self._totals.clear()

    def on_test_start(self) -> None:
        Task.on_validation_start(self)

    def on_predict_start(self) -> None:
        self._compile()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._note_hyperparameters()
        described = self._optimization.described
        training = {name: each if isinstance(each, dict) else None for name, each in described.items()}
        training |= {name: self.hparams[name] for name in ("compile", "scheduler_interval") if name in self.hparams}
        add_model(checkpoint, self, self._stored_arguments(), training)
        record_of(checkpoint).update(self._own_state())
        if "configure_optimizers" not in vars(self):  # else it is a LightningCLI's, with which a resume must go on
            record_of(checkpoint)["optimization"] = self._optimization.state(self._interval)
        checkpoint["state_dict"] = renamed_for(None, checkpoint["state_dict"])
        record_of(checkpoint).update({f"has_{name}": callable(getattr(self, name)) for name in self._training_only})
        if (record := remembered(self)) is not None:  # a data module of ours replaces it with this run's
            add_data(checkpoint, record)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_task(checkpoint, type(self).task)
        remember(self, record := Record.of(checkpoint))
        checkpoint["state_dict"] = renamed_for(self, checkpoint["state_dict"])
        trainer = attached_trainer(self)
        is_running = trainer is not None and trainer.state.status == "running"
        if is_running and isinstance(data := getattr(trainer, "datamodule", None), DataModule):
            data.take_record(record)
        if is_resumed := is_running and trainer.state.fn == "fit":
            self._resume_arguments(checkpoint)
        self._take_own_state(record_of(checkpoint), checkpoint["state_dict"])
        if not is_resumed or checkpoint.get("global_step"):  # else a Tuner undoes its steps
            self._source = None
        for name in (name for name in self._training_only if not callable(getattr(self, name))):
            if record_of(checkpoint).get(f"has_{name}") and is_resumed:
                raise DataError(f"the checkpoint was trained with a {name}; give it again to resume")
            for key in [key for key in checkpoint["state_dict"] if key.startswith(f"{name}.")]:
                del checkpoint["state_dict"][key]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Spawned ranks hand only this back to their parent, so the record goes with it."""
        state, trainer = super().state_dict(*args, **kwargs), attached_trainer(self)
        if trainer and trainer.state.finished and multiprocessing.parent_process():
            metadata = getattr(state, "_metadata", {}).get("", {})
            metadata[_OWN_STATE] = self._own_state()
            if record := remembered(self):
                metadata[KEY] = versioned(record.state())
        return state

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *args: Any) -> None:
        if KEY in metadata:
            remember(self, Record.of_state(metadata[KEY]))
        if _OWN_STATE in metadata:
            self._take_own_state(metadata[_OWN_STATE], state)
            self._source = None
        super()._load_from_state_dict(state, prefix, metadata, *args)

    def _own_state(self) -> dict[str, Any]:
        """What training has settled beside the weights."""
        return {"init_from": self._origin}

    def _take_own_state(self, state: Mapping[str, Any], weights: dict[str, Tensor]) -> None:
        """The `weights` are loaded next."""
        self._origin = state.get("init_from")
        self._note_hyperparameters()

    def _start_optimization(self, optimizer: Any, lr_scheduler: Any, interval: str | None) -> None:
        """Once the hyperparameters are saved. There a LightningCLI has left the config of the function it passes."""
        if callable(lr_scheduler) and isinstance(config := self.hparams.get("lr_scheduler"), Mapping):
            lr_scheduler = config
        self._optimization = optimization.Optimization(interval)
        self.use_optimizer(optimizer, lr_scheduler)

    def _start_from_source(self, is_new_run: bool, num_classes: int | None = None) -> None:
        """Tell the data about `init_from`. Outside a new run, the model stands for its source."""
        data, source, known = getattr(attached_trainer(self), "datamodule", None), self._source, remembered(self)
        if source is None:
            return
        if not isinstance(data, DataModule):
            if is_new_run and known is None:  # a later run must still not validate on the source's files
                remember(self, Record(split=source.record.split))
        elif is_new_run:
            preprocessing.hand_over(source.record, known or source.record, data, num_classes)
        elif known is None:
            data.take_record(source.record)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        return optimization.parameter_groups(self, self.lr, self.weight_decay, {}, set())

    def _optimizer_arguments(self) -> list[str]:
        """The names of the given arguments that only `configure_optimizers` uses."""
        return list(self._optimization.described)

    def _follow_rate_finder(self) -> bool:
        """Whether `lr` has been assigned since the optimizer was built. The schedule then goes on with it."""
        if not self._built_lr or self._built_lr == self.lr:
            return False
        for config in self.trainer.lr_scheduler_configs:
            optimization.change_running_rate(config.scheduler, self.lr / self._built_lr)
        self._built_lr = self.lr
        self._note_hyperparameters()
        return True

    def _compile(self) -> None:
        """In place and for this run only, so that checkpoints, copies and exports are those of the plain network."""
        if self._compile_options is not False and not self._compiled:
            # A PropagationNet does not train through its `forward`.
            module = self.network.features if isinstance(self.network, PropagationNet) else self.network
            module.compile(**({} if self._compile_options is True else self._compile_options))
            self._compiled.append(module)

    def _is_given(self, name: str) -> bool:
        """To the constructor, or by an assignment."""
        return name not in self._unset or getattr(self, name) != self._fallbacks[name]

    def _or_default(self, name: str, given: Mapping[str, Any]) -> Any:
        return self._defaults[name] if given[name] is None else given[name]

    def _resume_arguments(self, checkpoint: dict[str, Any]) -> None:
        """What is not given is as stored. A new rate or decay goes into the optimizer's state, which would undo it."""
        stored = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY) or {}
        if self._source is not None:
            check_resumable(self._source.path, record_of(checkpoint).get("init_from"))
        state = record_of(checkpoint).get("optimization") or {}
        for name in self._unset & stored.keys():
            # The optimizer's own is news only if it has changed. A scheduler or a finder may have replaced it since.
            is_news = self._optimization.stated_rates.get(name) not in (None, state.get(name))
            if not (self._is_given(name) or is_news):
                setattr(self, name, stored[name])
        self._optimization.resume(state)
        self._note_hyperparameters()
        changed = [name for name in RATES if stored.get(name, getattr(self, name)) != getattr(self, name)]
        if not changed:
            return
        is_own = getattr(self.configure_optimizers, "__func__", None) is Task.configure_optimizers
        if not is_own:
            raise InputError(
                f"{changed[0]} is {getattr(self, changed[0])}, but the checkpoint's optimizer goes on with "
                f"{stored[changed[0]]}; to change it, start a new run with init_from"
            )
        optimization.change_stored_rates(checkpoint, stored.get("lr", self.lr), self.lr, self.weight_decay)

    def _note_hyperparameters(self) -> None:
        """As they are used, and as plain values."""
        used = {name: each for name, each in self._used_arguments().items() if name in self.hparams}
        change_hyperparameters(self, lambda values: plain_value({**values, **used}))

    def _used_arguments(self) -> dict[str, Any]:
        used = {name: getattr(self, name) for name in self._defaults} | self._optimization.described
        settled = {"init_from": self._origin, "scheduler_interval": self._interval}
        return used | {name: each for name, each in settled.items() if each is not None}

    def _evaluate(self, stage: str, batch: Any, batch_idx: int, loader: int) -> dict[str, Tensor]:
        """Count the batch's scores, and give its `preds` and `target`."""
        raise NotImplementedError

    def _adopt(self, network: nn.Module | Config) -> nn.Module:
        """The user's network, with a note of how to build it again."""
        if isinstance(network, Mapping):
            network = plain_value(network)
            if network == HAND_BUILT:
                raise DataError(
                    "the checkpoint's network was built by hand and cannot be rebuilt from it; pass it as "
                    "load_from_checkpoint(path, network=...), or name its class_path in --config"
                )
            self._network_config = network
            return from_config(network)
        if not isinstance(network, nn.Module):
            raise InputTypeError(f"network must be an nn.Module, got {network!r}")
        if isinstance(network, PropagationNet):  # which `to_config` would download again
            self._network_config = network.config()
            return network
        plain = network if (inside := inside_compiled(network)) is None else inside
        ours = type(plain).__module__.startswith("lit_aug.")
        self._network_config = (to_config(plain) if ours else None) or HAND_BUILT
        return network

    def _parts(self, batch: Any) -> Parts:
        """The batch's items, with the roles that the data module gives them."""
        roles = getattr(getattr(trainer := attached_trainer(self), "datamodule", None), "roles", None)
        parts = Parts(batch, OptionalRoles(roles) if roles and trainer.predicting else roles)
        if len(parts.images) > 1:
            raise InputError(
                f"{type(self).__name__} gives its network one picture, but PerItem has {list(parts.images)}; "
                "use a LightningModule of your own"
            )
        return parts

    def _count(self, name: str, values: Tensor, counts: Tensor, batch_idx: int, loader: int) -> None:
        """Add the values of the samples that count to an epoch's mean, leaving out the rows that are padding."""
        weights = self._real(counts, batch_idx, loader).float()
        total = torch.stack([values.detach().float().where(weights > 0, 0).sum(), weights.sum()])
        self._totals[name, loader] = self._totals.get((name, loader), 0) + total

    def _real(self, counts: Tensor, batch_idx: int, loader: int) -> Tensor:
        rows = real_rows(self.trainer, loader, batch_idx, len(counts))
        return counts & rows if isinstance(rows, Tensor) else counts

    def _stored_arguments(self) -> dict[str, Any]:
        """What the constructor needs beyond `hparams` to build this model for stored weights."""
        return {"network": self._network_config} | ({"init_from": None} if self._origin else {})
