"""What the reference tasks share: the optimiser, exact epoch means, and a self-contained checkpoint."""

import math
import multiprocessing
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lit_aug.checkpoint import HAND_BUILT, KEY, add_data, add_model, check_task, record_of, versioned
from lit_aug.checkpoint.record import Record, remember, remembered
from lit_aug.checkpoint.saving import protect_checkpoints
from lit_aug.compat.lightning import LightningModule, attached_trainer, change_hyperparameters
from lit_aug.compat.tracing import inside_compiled, renamed_for
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.config import Config, from_config, plain_value, to_config
from lit_aug.core.errors import DataError, InputError, InputTypeError
from lit_aug.core.roles import OptionalRoles
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.padding import real_rows
from lit_aug.nn import PropagationNet

_WARMUP_SHARE = 0.1
_WARMUP_WITHOUT_END = 500  # steps, when the run's length is unknown


class Task(LightningModule):
    """A network with a loss per sample."""

    task: str  # the class's own is the kind of its checkpoints
    _training_only: ClassVar[
        tuple[str, ...]
    ]  # the arguments that may hold a loss of the user's, which no checkpoint can rebuild
    # The arguments that a resumed run takes from its checkpoint unless they are given, and their defaults.
    _defaults: ClassVar[dict[str, Any]]
    network: nn.Module

    def __init__(self, **given: Any) -> None:
        super().__init__()
        self._unset = {name for name, each in given.items() if each is None}
        self.lr = checks.number("lr", self._or_default("lr", given), 0)
        self.weight_decay = checks.number("weight_decay", self._or_default("weight_decay", given), 0)
        self._network_config: Any = None  # what rebuilds the network; see `_adopt`
        self._total_steps: float = 0
        self._totals: dict[tuple[str, int], Tensor] = {}

    def setup(self, stage: str) -> None:
        if (trainer := attached_trainer(self)) is not None:
            protect_checkpoints(trainer)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return self._evaluate("val", batch, batch_idx, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return self._evaluate("test", batch, batch_idx, dataloader_idx)

    def configure_optimizers(self) -> Any:
        """AdamW without decay on biases and norms; a linear warm-up, then a cosine to zero."""
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups = [
            {"params": [each for each in learning if each.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [each for each in learning if each.ndim <= 1], "weight_decay": 0.0},
        ]
        # Adam's usual epsilon is zero in float16.
        epsilon = 1e-4 if self.trainer.precision == "16-true" else 1e-8
        optimizer = torch.optim.AdamW(groups, lr=self.lr, eps=epsilon, foreach=True)
        self._total_steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _schedule(self._total_steps, step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_start(self) -> None:
        """The batch-size finder changes the run's length after the schedule is made."""
        if (total := self.trainer.estimated_stepping_batches) == self._total_steps:
            return
        self._total_steps = total
        for scheduler in (each.scheduler for each in self.trainer.lr_scheduler_configs):
            if isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
                for group, peak, share in zip(
                    scheduler.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas, strict=True
                ):
                    group["lr"] = peak * share(scheduler.last_epoch)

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
        self._totals.clear()

    def on_test_start(self) -> None:
        self._totals.clear()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._note_hyperparameters()
        add_model(checkpoint, self, self._stored_arguments())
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
        for name in (name for name in self._training_only if not callable(getattr(self, name))):
            if record_of(checkpoint).get(f"has_{name}") and is_resumed:
                raise DataError(f"the checkpoint was trained with a {name}; give it again to resume")
            for key in [key for key in checkpoint["state_dict"] if key.startswith(f"{name}.")]:
                del checkpoint["state_dict"][key]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Spawned ranks hand only this back to their parent, so the record goes with it."""
        state, trainer = super().state_dict(*args, **kwargs), attached_trainer(self)
        if trainer and trainer.state.finished and multiprocessing.parent_process() and (record := remembered(self)):
            getattr(state, "_metadata", {}).get("", {})[KEY] = versioned(record.state())
        return state

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *args: Any) -> None:
        if KEY in metadata:
            remember(self, Record.of_state(metadata[KEY]))
        super()._load_from_state_dict(state, prefix, metadata, *args)

    def _or_default(self, name: str, given: Mapping[str, Any]) -> Any:
        return self._defaults[name] if given[name] is None else given[name]

    def _resume_arguments(self, checkpoint: dict[str, Any]) -> None:
        """What is not given is as stored. A new rate or decay goes into the optimizer's state, which would undo it."""
        stored = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY) or {}
        for name in self._unset & stored.keys():
            if getattr(self, name) == self._defaults[name]:  # else it has been assigned
                setattr(self, name, stored[name])
        self._note_hyperparameters()
        changed = [
            name for name in ("lr", "weight_decay") if stored.get(name, getattr(self, name)) != getattr(self, name)
        ]
        if changed and getattr(self.configure_optimizers, "__func__", None) is not Task.configure_optimizers:
            raise InputError(
                f"{changed[0]} is {getattr(self, changed[0])}, but the checkpoint's optimizer goes on with "
                f"{stored[changed[0]]}; to change it, load only the weights"
            )
        for optimizer, scheduler in (
            zip(checkpoint["optimizer_states"], checkpoint["lr_schedulers"], strict=False) if changed else ()
        ):
            optimizer["param_groups"][0]["weight_decay"] = self.weight_decay
            scheduler["base_lrs"] = [self.lr] * len(optimizer["param_groups"])
            for group in optimizer["param_groups"]:
                group["lr"], group["initial_lr"] = group["lr"] * self.lr / (group["initial_lr"] or 1), self.lr

    def _note_hyperparameters(self) -> None:
        """As they are used, and as plain values."""
        used = {name: getattr(self, name) for name in self._defaults if name in self.hparams}
        change_hyperparameters(self, lambda values: plain_value({**values, **used}))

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
        return Parts(batch, OptionalRoles(roles) if roles and trainer.predicting else roles)

    def _count(self, name: str, values: Tensor, counts: Tensor, batch_idx: int, loader: int) -> None:
        """Add the values of the samples that count to an epoch's mean, leaving out the rows that are padding."""
        rows = real_rows(self.trainer, loader, batch_idx, len(values))
        weights = (counts & rows if isinstance(rows, Tensor) else counts).float()
        total = torch.stack([values.detach().float().where(weights > 0, 0).sum(), weights.sum()])
        self._totals[name, loader] = self._totals.get((name, loader), 0) + total

    def _stored_arguments(self) -> dict[str, Any]:
        """What the constructor needs beyond `hparams` to build this model for stored weights."""
        return {"network": self._network_config}


def _schedule(total_steps: float, step: int) -> float:
    if not 0 < total_steps < math.inf:
        return min(1, (step + 1) / _WARMUP_WITHOUT_END)
    warmup = math.ceil(_WARMUP_SHARE * total_steps)
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * min(1, (step + 1 - warmup) / (total_steps + 1 - warmup)))) / 2
