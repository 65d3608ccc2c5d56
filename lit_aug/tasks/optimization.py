"""A task's optimizer and its schedule: choosing, building and storing them."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from lit_aug.compat.schedulers import counts_steps, last_rates, scale_scheduler
from lit_aug.core import checks
from lit_aug.core.config import plain_value
from lit_aug.core.errors import DataError, InputError
from lit_aug.tasks import factories, schedule
from lit_aug.tasks.factories import RATES

PARTS = ("optimizer", "lr_scheduler")
# As Lightning types them, so that a LightningCLI takes a class with its arguments. A name and a config work too.
OptimizerArgument = Callable[[Iterable], torch.optim.Optimizer] | None
SchedulerArgument = Callable[[torch.optim.Optimizer], LRScheduler] | None


class Optimization:
    """By default AdamW with `WarmupCosine`.

    Attributes:
        described: Each of the `PARTS` that was given: a config, or a name where no config builds it.
        own_rates: The `RATES` that a given optimizer has.
        stated_rates: Those of them that the user has set on it.
        interval: How often a given scheduler steps, as the user or a checkpoint says.
    """

    def __init__(self, interval: str | None) -> None:
        self.interval = None if interval is None else checks.one_of("scheduler_interval", interval, ("step", "epoch"))
        self.described: dict[str, Any] = {}
        self.own_rates: dict[str, Any] = {}
        self.stated_rates: dict[str, Any] = {}
        self._factories: dict[str, Callable[..., Any]] = {}

    def choose(self, name: str, given: Any) -> None:
        make = factories.factory(name, given)
        if name == "optimizer":
            trial = factories.trial_optimizer(make)
            self.own_rates = {each: trial.defaults[each] for each in RATES if each in trial.defaults}
            self.stated_rates = {each: factories.stated(make, trial, each) for each in self.own_rates}
            self.described[name] = factories.described_optimizer(trial)
        else:
            self.described[name] = factories.described_scheduler(make)
        is_config = isinstance(self.described[name], dict)  # then a lambda need not be pickled for other ranks
        self._factories[name] = factories.factory(name, self.described[name]) if is_config else make

    def state(self, interval: str | None) -> dict[str, Any]:
        return self.described | plain_value(self.stated_rates) | {"interval": interval}

    def resume(self, stored: Mapping[str, Any]) -> None:
        """Go on with a checkpoint's `state`. What is given must be the same, since the stored state is for that."""
        for name in PARTS:
            given, then = self.described.get(name), stored.get(name)
            if given is None and isinstance(then, str):
                raise DataError(f"the checkpoint cannot hold its {name} ({then}); give it again to resume")
            if given is None and then is not None:
                self.choose(name, then)
            elif given != then and not (name == "lr_scheduler" and given and then and str in map(type, (given, then))):
                raise InputError(f"a resumed run keeps its {name}, so it cannot be changed; start anew with init_from")
        if self.interval not in (None, stored.get("interval") or self.interval):
            raise InputError(f"a resumed run keeps its scheduler_interval, which is {stored['interval']!r}")
        self.interval = self.interval or stored.get("interval")

    def optimizer(self, groups: list[dict[str, Any]], precision: str) -> torch.optim.Optimizer:
        if "optimizer" not in self._factories:
            epsilon = 1e-4 if precision == "16-true" else 1e-8  # Adam's usual one is zero in float16
            rates = {name: groups[0][name] for name in RATES}
            return torch.optim.AdamW(groups, eps=epsilon, foreach=True, **rates)
        first, *others = (each for each in groups if each["params"])
        if "weight_decay" not in self.own_rates and all(each["lr_scale"] == 1 for each in others):
            first["params"] += [parameter for each in others for parameter in each["params"]]  # as LBFGS needs it
            others = []
        # A function of the user's may expect parameters, and not groups.
        optimizer = factories.built("optimizer", self._factories["optimizer"], first["params"])
        optimizer.param_groups[0].update({name: each for name, each in first.items() if name != "params"})
        optimizer.defaults.update({name: groups[0][name] for name in self.own_rates})
        for group in others:
            optimizer.add_param_group(group)
        return optimizer

    def scheduler(self, optimizer: torch.optim.Optimizer, trainer: Any) -> dict[str, Any]:
        """Lightning's config of it."""
        steps, make = trainer.estimated_stepping_batches, self._factories.get("lr_scheduler")
        if make is None:
            if self.interval == "epoch":
                raise InputError("scheduler_interval is for an lr_scheduler of your own, but none is given")
            return {"scheduler": schedule.WarmupCosine(optimizer, steps), "interval": "step"}
        epochs = None if trainer.fast_dev_run else trainer.max_epochs
        length = (epochs or -1) if self.interval == "epoch" else steps
        is_open = isinstance(make, functools.partial) and not {"total_steps", "epochs"} & make.keywords.keys()
        if is_open and getattr(make, "func", None) is OneCycleLR and 0 < length < math.inf:
            make = functools.partial(make, total_steps=length)
        scheduler = factories.built("lr_scheduler", make, optimizer)
        if isinstance(scheduler, OneCycleLR) and scheduler.total_steps < length:
            raise InputError(
                f"OneCycleLR has total_steps={scheduler.total_steps}, but the run steps it {length} times; give that "
                "number, or none"
            )
        if counts_steps(scheduler):  # it has given all groups one rate
            scales = [group["lr_scale"] for group in optimizer.param_groups]
            schedule.scale_groups(optimizer.param_groups, scales)
            scale_scheduler(scheduler, scales)
        config = {"scheduler": scheduler, "interval": self.interval or schedule.interval_of(scheduler, steps, epochs)}
        if isinstance(scheduler, ReduceLROnPlateau):
            config["monitor"] = getattr(scheduler, "monitor", "val/loss")
            if config["interval"] == "epoch":
                config["frequency"] = trainer.check_val_every_n_epoch or 1
        return config


def parameter_groups(
    module: nn.Module,
    lr: float,
    weight_decay: float,
    scales: Mapping[nn.Parameter, float],
    undecayed: set[nn.Parameter],
) -> list[dict[str, Any]]:
    """For each of the rate's `scales` from 1 down, a group with decay and one for biases, norms and the `undecayed`."""
    members: dict[tuple[float, bool], list[nn.Parameter]] = {(1, True): [], (1, False): []}
    for parameter in module.parameters():
        if parameter.requires_grad:
            decays = parameter.ndim > 1 and parameter not in undecayed
            members.setdefault((scales.get(parameter, 1), decays), []).append(parameter)
    return [
        {"params": own, "lr": lr * scale, "weight_decay": weight_decay * decays, "lr_scale": scale, "decays": decays}
        for (scale, decays), own in sorted(members.items(), key=lambda item: item[0], reverse=True)
    ]


def change_stored_rates(checkpoint: dict[str, Any], old_lr: float, lr: float, weight_decay: float) -> None:
    """The optimizer's state would undo a new rate or decay."""
    if lr != old_lr and not old_lr:
        raise InputError(f"lr is {lr}, but a schedule that has run with lr=0 cannot be scaled; start anew")
    for optimizer, scheduler in zip(checkpoint["optimizer_states"], checkpoint["lr_schedulers"], strict=False):
        groups = optimizer["param_groups"]
        for place, group in enumerate(groups):
            if group.get("decays", place == 0):
                group["weight_decay"] = weight_decay
        if lr != old_lr:
            schedule.scale_groups(groups, factors := [lr / old_lr] * len(groups))
            scale_scheduler(scheduler, factors)


def change_running_rate(scheduler: Any, factor: float) -> None:
    """After the rate finder, which gives all groups its rate and leaves the schedule as it was."""
    groups = scheduler.optimizer.param_groups
    schedule.scale_groups(groups, factors := [factor] * len(groups))
    scale_scheduler(scheduler, factors)
    for group, rate in zip(groups, last_rates(scheduler), strict=False):
        group["lr"] = rate
