"""`lit-aug preview`: a sheet of samples before and after augmentation, without a model or training."""

import math
from typing import Any

import torch
from jsonargparse import ArgumentParser, Namespace

from lit_aug.callbacks.loggers import save_png
from lit_aug.callbacks.previews.offline import Pace, Request, checked_path
from lit_aug.checkpoint import read_checkpoint, record_of
from lit_aug.checkpoint.record import Record, datamodule_state
from lit_aug.cli.subcommands.base import Subcommand
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.datamodules.base import DataModule

_DEFAULTS = {
    "accelerator": "auto",
    "devices": "auto",
    "num_nodes": 1,
    "accumulate_grad_batches": 1,
    "limit_train_batches": None,
    "overfit_batches": 0,
    "callbacks": None,
}
_CHANGE_BATCHES = ("PolicyLearner", "GradientAccumulationScheduler", "BatchSizeFinder")


class Preview(Subcommand):
    builds = "data"
    needs_config = True

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--output", type=str, default="preview.png", help="The PNG to write.")
        parser.add_argument("--split", type=str | None, help="train (the default), val, test or predict.")
        parser.add_argument("--samples", type=int | None, help="How many to show: by default 8, or all of a --step.")
        parser.add_argument("--epoch", type=int | None, help="The epoch whose order and draws to show; by default 0.")
        parser.add_argument("--step", type=int | None, help="Show this training step, counted through all epochs.")
        parser.add_argument("--file", type=str | None, help="Show this one file of the data, as --epoch draws it.")
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint whose run's data to show.")

    def run(self, command: Any, options: Namespace) -> None:
        if (data := command.datamodule) is None:
            raise InputError("preview needs a data module, but the config has no data section")
        path = checked_path(options.output)
        request = Request(options.split, options.samples, options.epoch, options.step, options.file)
        run = _Run(options, command.args)
        if run.seed is not None and isinstance(data, DataModule):
            data.take_seed(run.seed)
        is_first = request.step is None and request.file is None
        if request.step is not None and isinstance(data, DataModule):
            run.check_steps(data)
        page = request.page(data, Pace() if is_first else run.pace)
        save_png(page.picture(), path)
        if not is_first:
            print(page)
        print(f"Wrote {path}")


class _Run:
    """The Trainer that the config or the checkpoint stands for. None is built, since it may be another machine's."""

    def __init__(self, options: Namespace, args: list[str]) -> None:
        self._checkpoint = read_checkpoint(options.ckpt_path) if options.ckpt_path else {}
        state = datamodule_state(self._checkpoint)
        own, config = options.trainer.as_dict(), record_of(self._checkpoint).get("config", {})
        flags = {arg.partition("=")[0] for arg in args}
        self._given = {
            name: own[name]
            for name, default in _DEFAULTS.items()
            if own[name] != default or f"--trainer.{name}" in flags
        }
        self._trainer = _DEFAULTS | config.get("trainer", {}) | self._given
        self._progress = state.get("progress") or {}
        earlier = config.get("seed_everything")
        is_reseeded = "--seed_everything" in flags or earlier not in (None, options.seed_everything)
        self.seed = None if is_reseeded else state.get("seed")

    @property
    def pace(self) -> Pace:
        accumulated = checks.integer("accumulate_grad_batches", self._trainer["accumulate_grad_batches"], 1)
        return Pace(self._world_size(), accumulated, self._trainer["limit_train_batches"])

    def check_steps(self, data: DataModule) -> None:
        """Refuse to show other samples than the step had."""
        listed = [each["class_path"] for each in checks.items(self._trainer["callbacks"] or [])]
        callbacks = " ".join([*listed, *self._checkpoint.get("callbacks", ())])
        causes = [name for name in _CHANGE_BATCHES if name in callbacks]
        if self._trainer["overfit_batches"]:
            causes.append("overfit_batches")
        if causes:
            raise InputError(f"--step cannot tell a step's samples, since {causes[0]} changes them; use BatchPreview")
        if not self._progress or not (steps := self.pace.steps(data)):
            return
        done, epoch = self._checkpoint["global_step"], self._checkpoint["epoch"]
        batches = math.ceil(self._progress["samples"] / (self._progress["loaders"][0]["per_step"] or 1))
        within = math.ceil(batches / self.pace.accumulate_grad_batches)
        is_in_step = (done - within) % steps == 0 and steps * (epoch - 1) <= done <= steps * (epoch + 1)
        if not is_in_step:
            raise InputError(
                f"the checkpoint is from step {done} in epoch {epoch}, which does not fit epochs of {steps} steps. "
                "Give the run's data, batch size, --trainer.limit_train_batches and --trainer.accumulate_grad_batches"
            )

    def _world_size(self) -> int:
        batch_size = Record.of(self._checkpoint).settings.get("batch_size")
        if self._progress and batch_size and not self._given.keys() & {"devices", "num_nodes"}:
            return max(1, self._progress["loaders"][0]["per_step"] // batch_size)
        devices = self._trainer["devices"]
        if isinstance(devices, str) and "," in devices:
            devices = [each for each in devices.split(",") if each.strip()]
        if isinstance(devices, list):
            devices = len(devices)
        elif str(devices) in ("auto", "-1"):
            is_gpu = self._trainer["accelerator"] in ("auto", "gpu", "cuda")
            devices = max(1, torch.cuda.device_count()) if is_gpu else 1
        elif str(devices).isdecimal():
            devices = int(devices)
        return checks.integer("devices", devices, 1) * checks.integer("num_nodes", self._trainer["num_nodes"], 1)
