"""A resumed run against the unbroken one: its hooks, draws, logged values, rates and weights."""

import pickle
import sys
from functools import partial
from pathlib import Path

import lightning as L
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader

from lit_aug import DataModuleWrapper
from tests.datamodules.kit import Flow, Numbered, random_pipeline
from tests.datamodules.unbroken import Fragile, Saver, assert_same, data, draw, fit
from tests.processes import run_together


class Drawing(L.LightningDataModule):
    """Making a loader draws random numbers, and so does each pass over the stream's."""

    def __init__(self, train):
        super().__init__()
        self.train = train

    def train_dataloader(self):
        draw()
        return DataLoader(self.train, 2)

    def val_dataloader(self):
        draw()
        return DataLoader(Numbered(2), 2)


def wrapped(train):
    return DataModuleWrapper(
        Drawing(train), train_transform=random_pipeline(), eval_transform=random_pipeline(), seed=0
    )


RUNS = {
    "plain": {},
    "accumulation": {"accumulate_grad_batches": 2, "model": partial(Fragile, "step", "loss_step")},
    "interval": {"val_check_interval": 2, "model": partial(Fragile, monitor="val"), "max_epochs": -1, "max_steps": 5},
    "old package": {"package": pytorch_lightning, "accumulate_grad_batches": 3, "enable_progress_bar": True},
    "reloading": {"data": lambda: wrapped(Numbered(4)), "reload_dataloaders_every_n_epochs": 1},
    "rare": {
        "data": lambda: wrapped(Numbered(2)),
        "reload_dataloaders_every_n_epochs": 2,
        "check_val_every_n_epoch": 2,
        "num_sanity_val_steps": 0,
        "max_epochs": 4,
    },
    "stream": {"data": lambda: wrapped(Flow(6))},
    "cuda": {"accelerator": "cuda", "devices": 1, "precision": "16-mixed", "accumulate_grad_batches": 2},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.cuda) if name == "cuda" else name for name in RUNS]
)
def test_a_save_from_any_hook(name):
    unbroken = fit(callbacks=[saver := Saver()], **RUNS[name])
    assert_same(fit(**RUNS[name]), unbroken, 0)  # saving changes nothing
    for path, done in saver.saved:
        assert_same(fit(path, **RUNS[name]), unbroken, done, path)


@pytest.mark.parametrize(
    ("saving", "last"),
    [({}, "epoch_end"), ({"every_n_train_steps": 1}, "step"), ({"save_on_train_epoch_end": False}, None)],
)
def test_lightnings_own_checkpoints(saving, last):
    saver = ModelCheckpoint("saves", "{step}", save_top_k=-1, auto_insert_metric_name=False, **saving)
    unbroken = fit(callbacks=[saver], enable_checkpointing=True, max_epochs=3)
    for path in Path("saves").iterdir():
        steps = int(path.stem)
        places = {(hook, step + (hook == "step")): at for at, (hook, _, step, *_) in enumerate(unbroken.events)}
        assert_same(fit(path, max_epochs=3), unbroken, places[last or "batch_end", steps] + 1, path)


def test_a_save_while_catching_up():
    unbroken = fit(callbacks=[saver := Saver()])
    path, done = [each for each in saver.saved if "batch_end" in each[0].name][2]
    fit(path, callbacks=[again := Saver("again")])
    for path, more in again.saved[:4]:
        assert_same(fit(path), unbroken, done + more, path)


def test_a_scaler_and_scheduled_accumulation():
    def options():
        scaled = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=4, growth_interval=1))
        return {"plugins": [scaled], "callbacks": [GradientAccumulationScheduler({0: 2})]}

    first = options()
    first["callbacks"].append(saver := Saver())
    unbroken = fit(**first)
    for path, done in (each for each in saver.saved if "batch_end" in each[0].name):
        assert_same(fit(path, **options()), unbroken, done, path)


class Stops(L.Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = True


@pytest.mark.parametrize(("stop", "done"), [({"max_steps": 1}, 5), ({"callbacks": [Stops()]}, 3)])
def test_a_save_after_a_fit_that_was_cut_short(stop, done):
    stopped = fit(accumulate_grad_batches=2, **stop)
    draw()
    stopped.trainer.save_checkpoint("stop.ckpt")
    assert_same(fit("stop.ckpt", accumulate_grad_batches=2), fit(accumulate_grad_batches=2), done)


def test_only_a_save_amid_accumulation_holds_gradients():
    model = fit(callbacks=[saver := Saver()], accumulate_grad_batches=2, max_epochs=1)
    holding = [path.stem for path, _ in saver.saved if torch.load(path)["lit_aug_resume"]["ranks"][0]["gradients"]]
    assert holding == ["2-batch_end", "3-batch_start"]
    model.trainer.save_checkpoint("weights.ckpt", weights_only=True)
    assert "lit_aug_resume" not in torch.load("weights.ckpt")


def test_a_hook_that_reads_the_batch_is_left_out_with_a_warning():
    class Reads(Fragile):
        def on_train_batch_end(self, outputs, batch, index):
            self.events.append(len(batch))

    unbroken = fit(model=Reads, callbacks=[saver := Saver()])
    path, done = saver.saved[2]
    with pytest.warns(UserWarning, match="before on_train_batch_end of LightningModule"):
        assert_same(fit(path, model=Reads), unbroken, done + 1)


def test_a_value_may_be_logged_with_other_options_after_a_resume():
    class Shows(Fragile):
        def log(self, *arguments, **options):
            super().log(*arguments, prog_bar=True, **options)

    unbroken = fit(callbacks=[saver := Saver()])
    path, done = saver.saved[2]
    assert_same(fit(path, model=Shows), unbroken, done)


def test_a_checkpoint_without_the_state_goes_on_with_the_next_epoch():
    fit(callbacks=[saver := Saver()])
    checkpoint = torch.load(saver.saved[6][0])
    del checkpoint["lit_aug_resume"]
    torch.save(checkpoint, "old.ckpt")
    assert fit("old.ckpt").events[0][:3] == ("epoch_start", 1, 3)


def test_the_trainer_can_still_be_pickled():
    trainer = pickle.loads(pickle.dumps(fit(data=partial(data, 2), max_epochs=1).trainer))
    trainer.save_checkpoint("copy.ckpt")
    assert "lit_aug_resume" in torch.load("copy.ckpt")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback")
@pytest.mark.parametrize("job", ["ranks", "signals", "spawned"])
def test_in_processes(job, tmp_path):
    (status,), output = run_together(tmp_path, ["tests.datamodules.unbroken", job])
    assert status == 0, output[-6000:]
