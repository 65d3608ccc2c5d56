import warnings
from pathlib import Path

import lightning as L
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, WeightedRandomSampler

from lit_aug import AugmentedDataModule, DataModuleWrapper
from lit_aug.datasets import Photos
from tests.datamodules.kit import Keeper, Numbered, Recorder, quiet_trainer, random_pipeline
from tests.versions import WEIGHTS_ONLY


class SaveEverywhere(L.Callback):
    """A checkpoint from every hook that can save one, with the number of samples trained by then."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.saved = []

    def save(self, hook, trainer, model):
        path = self.folder / f"{len(self.saved)}-{hook}.ckpt"
        trainer.save_checkpoint(path)
        self.saved.append((path, len(model.seen["train"])))

    def on_train_epoch_start(self, trainer, model):
        self.save("epoch_start", trainer, model)

    def on_train_batch_start(self, trainer, model, *_):
        self.save("batch_start", trainer, model)

    def on_train_batch_end(self, trainer, model, *_):
        self.save("batch_end", trainer, model)

    def on_validation_end(self, trainer, model):
        self.save("validation_end", trainer, model)

    def on_train_epoch_end(self, trainer, model):
        self.save("epoch_end", trainer, model)


class AsksForLength(Recorder):
    """Makes Lightning set its loader up before it has restored its loops."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches > 0
        return super().configure_optimizers()


def module(train=None, **options):
    defaults = {"train_transform": random_pipeline(), "batch_size": 2, "num_workers": 0}
    return AugmentedDataModule(Numbered(5) if train is None else train, **defaults | options)


def run(dm, path=None, model=Recorder, saves=None, **options):
    model, saver = model(), SaveEverywhere(saves or ".")
    trainer = quiet_trainer(**{"max_epochs": 2, "callbacks": [saver] if saves else []} | options)
    trainer.fit(model, dm, ckpt_path=path, **WEIGHTS_ONLY)
    model.saved = saver.saved
    return model


def stopped(dm, steps):
    model = run(dm, max_steps=steps)
    model.trainer.save_checkpoint("stop.ckpt")
    return model


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ({}, {}),
        ({"val": Numbered(1)}, {"model": AsksForLength}),
        ({"val": Numbered(1)}, {"max_epochs": -1, "max_steps": 6, "val_check_interval": 2}),
        ({"sampler": WeightedRandomSampler([1, 2, 3, 4, 5], 7)}, {"limit_train_batches": 2, "max_steps": 4}),
    ],
)
def test_every_checkpoint_resumes_exactly(data, options, recwarn):
    unbroken = run(module(**data), saves="first", **options)
    for path, done in unbroken.saved:
        resumed = run(dm := module(**data), path, **options)
        assert resumed.seen["train"] == unbroken.seen["train"][done:], path
        assert dm.source("train").reads == [each.number for each in resumed.seen["train"]], path
        assert torch.equal(resumed.weight, unbroken.weight), path
    assert not [each for each in recwarn if "resum" in str(each.message) or "changed" in str(each.message)]


def test_a_run_that_is_resumed_again_and_again_stays_exact():
    unbroken = run(module(val=Numbered(1), seed=3), max_epochs=3)
    seen, path = [], None
    for attempt, hook in enumerate(
        ["batch_end", "batch_start", "batch_end", "batch_end", "batch_end", "validation_end"]
    ):
        model = run(module(val=Numbered(1), seed=3), path, saves=str(attempt), max_epochs=3)
        path, done = next(each for each in model.saved if hook in each[0].name)
        seen += model.seen["train"][:done]
    last = run(module(val=Numbered(1), seed=3), path, max_epochs=3)
    assert seen + last.seen["train"] == unbroken.seen["train"]
    assert torch.equal(last.weight, unbroken.weight)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": False}])
def test_stopped_at_batch_3_of_8_in_the_second_epoch(options):
    first = stopped(module(Numbered(16), seed=1), 11)
    rest = run(module(Numbered(16), **options), "stop.ckpt", max_epochs=3)
    assert first.seen["train"] + rest.seen["train"] == run(module(Numbered(16), seed=1), max_epochs=3).seen["train"]


def test_a_checkpoint_saved_after_a_later_evaluation_keeps_the_place():
    first = run(dm := module(Numbered(9), test=Numbered(1), seed=0), max_steps=2)
    first.trainer.test(first, dm)
    first.trainer.save_checkpoint("later.ckpt")
    rest = run(module(Numbered(9), batch_size=3), "later.ckpt")
    assert first.seen["train"] + rest.seen["train"] == run(module(Numbered(9), seed=0)).seen["train"]


@pytest.mark.parametrize("options", [{}, {"max_steps": 6}])
def test_a_crash_during_validation_repeats_the_whole_of_it(options):
    class Crashes(Recorder):
        def validation_step(self, batch, batch_idx):
            assert batch_idx < 1, "crash"

    saver = L.pytorch.callbacks.OnExceptionCheckpoint(".", "crash")
    with pytest.raises(AssertionError, match="crash"):
        run(module(val=Numbered(5), seed=0), model=Crashes, callbacks=saver, enable_checkpointing=True, **options)
    resumed, unbroken = (run(module(val=Numbered(5), seed=0), path, **options) for path in ("crash.ckpt", None))
    assert resumed.seen["val"] == unbroken.seen["val"]
    assert torch.equal(resumed.weight, unbroken.weight)


def test_a_concatenation_with_an_empty_part_resumes():
    def make():
        return module(ConcatDataset([Numbered(5), []]), seed=0)

    first = stopped(make(), 1)
    assert first.seen["train"] + run(make(), "stop.ckpt").seen["train"] == run(make()).seen["train"]


def test_gradient_accumulation():
    options = {"accumulate_grad_batches": 2}
    unbroken = run(module(Numbered(9)), saves="first", **options)
    path, _ = [each for each in unbroken.saved if "batch_end" in each[0].name][6]
    assert torch.equal(run(module(Numbered(9)), path, **options).weight, unbroken.weight)


@pytest.mark.parametrize("model", [Recorder, AsksForLength])
@pytest.mark.parametrize("sizes", [(2, 5, 1), (5, 1, 3), (3, 20, 2)])
def test_another_batch_size_neither_repeats_nor_skips(sizes, model):
    seen, path = [], None
    for attempt, size in enumerate(sizes):
        part = run(module(Numbered(13), val=Numbered(1), batch_size=size, seed=0), path, model, saves=str(attempt))
        path, done = next(each for each in part.saved if "batch_end" in each[0].name)
        seen += part.seen["train"] if attempt == 2 else part.seen["train"][:done]
        assert attempt != 1 or len(part.batches["val"]) == 2
    assert seen == run(module(Numbered(13), seed=0)).seen["train"]


def test_combined_wrapped_loaders():
    class Two(L.LightningDataModule):
        def train_dataloader(self):
            return [DataLoader(Numbered(count), 2, shuffle=True) for count in (10, 4)]

    def make():
        return DataModuleWrapper(Two(), train_transform=random_pipeline(), seed=0)

    unbroken = run(make(), model=Keeper, saves="first", max_epochs=1)
    for steps, (path, _) in enumerate((each for each in unbroken.saved if "batch_end" in each[0].name), 1):
        resumed = run(make(), path, Keeper, max_epochs=1)
        torch.testing.assert_close(resumed.batches["train"], unbroken.batches["train"][steps:], atol=0, rtol=0)


class Versioned(Numbered):
    def __init__(self, version):
        super().__init__(5)
        self.fingerprint = lambda: version


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ({}, {"train": Numbered(6)}, "it had 5 training samples, and there are 6"),
        ({"train": Versioned("a")}, {"train": Versioned("b")}, "training samples, their labels"),
        ({"train": Subset(Numbered(9), range(5))}, {"train": Subset(Numbered(9), range(1, 6))}, "numbering"),
        (
            {"train": TensorDataset(Numbered(5).images, torch.arange(5))},
            {"train": TensorDataset(Numbered(5).images.flip(0), torch.arange(5))},
            "training samples",
        ),
        ({"seed": 1}, {"seed": 2}, "another seed"),
    ],
)
def test_changed_data_is_explained_and_the_epoch_starts_over(before, after, reason):
    stopped(module(**before), 4)
    with pytest.warns(UserWarning, match=f"data has changed.*{reason}.*epoch 1.*starts over"):
        resumed = run(dm := module(**after), "stop.ckpt")
    assert len(set(resumed.numbers("train", 1))) == len(resumed.seen["train"]) == len(dm.source("train"))


def test_changed_data_between_epochs_is_explained():
    stopped(module(), 3)
    with pytest.warns(UserWarning, match="goes on with epoch 1"):
        assert sorted(run(module(Numbered(7)), "stop.ckpt").numbers("train", 1)) == list(range(7))


def test_renamed_files_are_a_change_and_a_moved_folder_is_none():
    for folder in ("here", "there"):
        Path(folder).mkdir()
        for name in "abcd":
            Image.new("RGB", (8, 8)).save(f"{folder}/{name}.png")

    def files(folder, names):
        return module(Photos([f"{name}.png" for name in names], [0, 1, 2], root=folder))

    stopped(files("here", "abc"), 1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The data has changed")
        assert len(run(files("there", "abc"), "stop.ckpt").numbers("train", 0)) == 1
    with pytest.warns(UserWarning, match="data has changed"):
        run(files("here", "abd"), "stop.ckpt")
