"""`pytorch_lightning` beside `lightning.pytorch`. The resume tests hold `fit_loop` and `trainer` to their word."""

import contextlib
import subprocess
import sys
import warnings

import lightning.pytorch as L
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import lit_aug
import lit_aug.transforms as T
from tests.callbacks.helpers import small_network
from tests.cli import runs
from tests.datamodules.kit import Flow, Numbered, random_pipeline

QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
SAMPLES = [(image, number % 3) for image, number in Numbered(12)]


def trainer(package, **options):
    return package.Trainer(**QUIET | {"accelerator": "cpu", "max_epochs": 2} | options)


def model_of(package):
    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return ["hooked", batch]

        def training_step(self, batch, batch_idx):
            self.seen.append(batch[1] if batch[0] == "hooked" else None)
            return self.weight.square()

        def validation_step(self, batch, batch_idx):
            raise AssertionError("there is no validation data")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Model()


def wrapped(package, loaders):
    class Inner(package.LightningDataModule):
        def train_dataloader(self):
            return loaders(package)

    return lit_aug.DataModuleWrapper(Inner(), train_transform=random_pipeline(), seed=0)


DATA = {
    "dataset": lambda _: lit_aug.AugmentedDataModule(SAMPLES, train_transform=random_pipeline(), batch_size=4, seed=0),
    "wrapped": lambda package: wrapped(package, lambda _: DataLoader(SAMPLES, 4, shuffle=True)),
    "stream": lambda package: wrapped(package, lambda _: DataLoader(Flow(12), 4)),
    "combined": lambda package: wrapped(
        package, lambda own: own.utilities.CombinedLoader([DataLoader(SAMPLES, 4), DataLoader(SAMPLES, 2)], "min_size")
    ),
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize(("first", "second"), [(pl, L), (L, pl)], ids=["old then new", "new then old"])
def test_a_run_gives_the_same_batches_in_either_package_and_resumes_in_the_other(kind, first, second):
    unbroken, before, after = model_of(L), model_of(first), model_of(second)
    trainer(L).fit(unbroken, DATA[kind](L))
    (stopped := trainer(first, max_steps=4)).fit(before, DATA[kind](first))
    stopped.save_checkpoint("stopped.ckpt")
    trainer(second).fit(after, DATA[kind](second), ckpt_path="stopped.ckpt")
    assert len(unbroken.seen) == 6
    torch.testing.assert_close(before.seen + after.seen, unbroken.seen, atol=0, rtol=0)


def test_our_tasks_and_callbacks_do_the_same_in_either_package():
    def run(package):
        torch.manual_seed(0)
        policy = T.LearnablePolicy(["Solarize", "Rotate", "Brightness"])
        model, tracker = lit_aug.Classifier(small_network()), lit_aug.MetricTracker(summary=False)
        data = lit_aug.AugmentedDataModule(*[SAMPLES] * 4, train_transform=policy, batch_size=4, seed=0)
        callbacks = [
            tracker,
            lit_aug.PolicyLearner(every_n_batches=1),
            lit_aug.PipelineProfiler(),
            lit_aug.GraphLogger(),
        ]
        callbacks += [lit_aug.BatchPreview(), lit_aug.BatchPreview(), writer := lit_aug.PredictionWriter()]
        runner = trainer(package, callbacks=callbacks, logger=package.loggers.TensorBoardLogger(package.__name__))
        with warnings.catch_warnings(record=True, action="always") as said:
            runner.fit(model, data)
            runner.test(model, data, verbose=False)
            runner.predict(model, data)
        texts = {str(each.message) for each in said if issubclass(each.category, UserWarning)}
        return model.state_dict(), tracker.last, writer.path.read_text(), texts

    old, new = run(pl), run(L)
    torch.testing.assert_close(old[:2], new[:2], atol=0, rtol=0)
    assert old[2:] == new[2:]


@pytest.mark.parametrize("package", [pl, L], ids=lambda each: each.__name__)
def test_no_hook_looks_overridden_only_because_of_the_other_package(package):
    model, data = lit_aug.Classifier(num_classes=3), lit_aug.AugmentedDataModule()
    model.trainer = data.trainer = trainer(package)
    is_overridden = package.utilities.model_helpers.is_overridden
    inherited = "configure_model", "optimizer_step", "transfer_batch_to_device", "val_dataloader", "lr_scheduler_step"
    assert [name for name in inherited if is_overridden(name, model)] == []
    assert not is_overridden("prepare_data", data)


def test_a_mixin_keeps_its_hooks():
    class Downloads(L.LightningDataModule):
        def prepare_data(self):
            return "downloaded"

    class Mine(lit_aug.AugmentedDataModule, Downloads):
        pass

    assert Mine().prepare_data() == "downloaded"


@pytest.mark.parametrize(("of_trainer", "of_data"), [(pl, L), (L, pl)], ids=["old Trainer", "new Trainer"])
def test_a_real_mix_is_named(of_trainer, of_data):
    message = f"Trainer is from {of_trainer.__name__}, but Inner is a data module of {of_data.__name__}. .* be mixed"
    with pytest.raises(lit_aug.InputTypeError, match=message):
        trainer(of_trainer).fit(model_of(of_trainer), DATA["wrapped"](of_data))


class OldModel(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = small_network()

    def training_step(self, batch, batch_idx):
        return self.net(batch[0]).mean()


def test_the_command_takes_the_package_of_its_configs_classes(capsys):
    args = ["fit", "--model", f"{__name__}.OldModel", "--data", "lit_aug.ClassificationDataModule", *runs.QUIET]
    args += ["--optimizer", "SGD", "--trainer.max_epochs", "1", "--trainer.limit_train_batches", "2"]
    runs.lit_aug(*args, "--trainer.logger", "pytorch_lightning.loggers.CSVLogger", "--trainer.logger.save_dir", ".")
    runs.lit_aug("fit", "--ckpt_path", "last", "--trainer.max_epochs", "2")
    assert torch.load("lightning_logs/version_1/checkpoints/last.ckpt", weights_only=True)["global_step"] == 4
    with pytest.raises(SystemExit):
        runs.lit_aug(*args, "--trainer.callbacks", "lightning.pytorch.callbacks.Timer")
    assert "The two cannot be mixed" in capsys.readouterr().err


def test_importing_ours_leaves_lightnings_messages_with_their_logger():
    program = (
        "import logging, lightning; logging.getLogger('lightning.pytorch').setLevel('ERROR'); "
        "import lit_aug; lit_aug.MetricTracker; lightning.Trainer()"
    )
    assert (
        "GPU available"
        not in subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, text=True).stderr
    )


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_leaves_no_warning_filter_behind(fails):
    model, data = model_of(L), lit_aug.AugmentedDataModule(SAMPLES, predict=SAMPLES)
    trainer(L).fit(model_of(L), lit_aug.AugmentedDataModule(SAMPLES))  # whatever Lightning imports late
    before = [each for each in warnings.filters if each[1] is not None]
    assert not [each for each in before if "overridden" in each[1].pattern]
    model.training_step = (lambda *_: 1 / 0) if fails else model.training_step
    with warnings.catch_warnings(record=True) as said:
        with pytest.raises(ZeroDivisionError) if fails else contextlib.nullcontext():
            trainer(L).fit(model, data)
        after = [each for each in warnings.filters if each[1] is not None]  # leaving the block restores them
    assert not [each for each in said if "overridden" in str(each.message)]
    assert after == before


def test_a_count_of_batches_stays_whole_whichever_union_was_written_first():
    code = "from typing import *; Optional[Union[float, int]], Optional[float | int | None]; "
    code += "from lit_aug.cli import main; main()"
    wanted = {"limit_train_batches": 1, "limit_val_batches": 1.0, "val_check_interval": 1, "overfit_batches": 1}
    flags = [f"--trainer.{name}={value}" for name, value in wanted.items()]
    command = [sys.executable, "-c", code, "fit", "--config=classification", *flags, "--print_config"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert {f"  {name}: {value}" for name, value in wanted.items()} <= set(lines)
