"""Damaged files, sets on the device and computed statistics."""

import errno
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from PIL import Image
from torch.utils.data import DataLoader, SubsetRandomSampler
from torchvision.datasets import ImageFolder

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, DataError, InputError
from lit_aug.core.config import from_config
from tests.cli.runs import csv_rows
from tests.datamodules.file_jobs import DAMAGED, READABLE, numbered_folders, numbered_module
from tests.datamodules.kit import Flow, Numbered, Recorder, quiet_trainer, random_pipeline
from tests.datamodules.test_ranks import results, rows, run_together
from tests.datasets.folders import assert_same_batches, class_folders, truncate

pytestmark = pytest.mark.filterwarnings("ignore:Skipped", "ignore:.*validation_step")


@pytest.mark.parametrize("ours", [True, False])
def test_a_damaged_file_is_named_through_workers(ours):
    truncate(class_folders("photos", count=3) / "red/1.png")
    options = {"num_workers": 2, "batch_size": 2, "train_transform": T.Resize((4, 4))}
    if ours:
        data = ClassificationDataModule("photos", val_fraction=0, **options)
    else:
        data = AugmentedDataModule(ImageFolder("photos"), **options)
    with pytest.raises(DataError, match=r"^\S*photos/red/1.png cannot be read: image file is truncated"):
        quiet_trainer().fit(Recorder(), data)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"cache": "cache"}, {"on_device": True}])
def test_skipping_gives_every_other_sample_once(options):
    numbered_folders()
    data, model = numbered_module(**options), Recorder()
    with pytest.warns(UserWarning, match=r"Skipped \(\d so far\): .*train/03/a.png cannot be read"):
        quiet_trainer(max_epochs=2).fit(model, data)
    assert sorted(model.numbers("train", 1)) == model.numbers("val", 1) == READABLE
    assert torch.cat([labels for _, labels in model.batches["val"]]).tolist() == 2 * READABLE  # without any padding
    assert len(data.skipped) == 2 * len(DAMAGED)


def test_a_batch_of_only_damaged_files_counts_for_nothing():
    numbered_folders()
    dataset, options = ImageFolder("photos/val"), {"batch_size": 2, "num_workers": 0, "on_error": "skip"}
    data = AugmentedDataModule(val=dataset, predict=dataset, eval_transform=T.Resize((4, 4)), **options)
    model, trainer = Recorder(), quiet_trainer(callbacks=[lit_aug.PredictionWriter()])
    trainer.validate(model, data)
    assert (model.numbers("val"), len(model.batches["val"])) == (READABLE, 6)
    trainer.predict(model, data)
    assert [int(Path(row["file"]).parent.name) for row in csv_rows()] == READABLE


def test_skipping_everything_is_an_error():
    for path in class_folders("photos", count=2).rglob("*.png"):
        path.write_bytes(b"")
    for split in ("train", "val"):
        with pytest.raises(DataError, match=f"none of the 3 {split} .* can be read"):
            list(ClassificationDataModule("photos", on_error="skip", num_workers=0).batches(split))


def test_damaged_files_are_found_again_when_other_files_are_held_out():
    paths = sorted(class_folders("photos", count=5).rglob("*.png"))
    rows = [f"{path.relative_to('photos')},{path.parent.name}" for path in paths]
    Path("photos/list.csv").write_text("\n".join(["path,label", *rows]))
    for path in paths[::2]:
        path.write_bytes(b"")
    late, early = (
        ClassificationDataModule("photos/list.csv", val_fraction=fraction, on_error="skip") for fraction in (0.25, 0.75)
    )
    before = late.source("val")
    late.val_fraction = 0.75
    before, after, expected = (
        [each.name(index) for index in range(len(each))] for each in (before, late.source("val"), early.source("val"))
    )
    assert before != after == expected


def test_a_colorizer_skips_while_it_looks_for_grey():
    truncate(class_folders("photos", count=2) / "red/1.png")
    data = lit_aug.ColorizationDataModule("photos", val_fraction=0, on_error="skip", num_workers=0)
    assert (sum(len(inputs) for inputs, _ in data.batches()), len(data.skipped)) == (5, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="forks its ranks")
def test_ranks_and_resuming_stay_exact_with_a_cache_and_damaged_files(tmp_path):
    (status,), output = run_together(tmp_path, ["tests.datamodules.file_jobs"])
    assert status == 0, output[-6000:]
    for stage in ("train", "val"):
        alone = rows(tmp_path, "None", 1, stage)
        assert [number for epoch, number, _ in alone if epoch == 1] == READABLE
        for name in ("None", "memory", "cache"):
            assert rows(tmp_path, name, 2, stage) == alone
            first, second = results(tmp_path, name, 2)
            assert first["steps"] == second["steps"]
    resumed, unbroken = results(tmp_path, "resumed", 2), results(tmp_path, "cache", 2)
    for rest, whole in zip(resumed, unbroken, strict=True):
        assert 0 < len(rest["rows"]["train"]) < len(whole["rows"]["train"])
        assert rest["rows"]["train"] == whole["rows"]["train"][-len(rest["rows"]["train"]) :]
        assert torch.equal(rest["weight"], whole["weight"])


def test_a_set_on_the_device_is_read_once_and_gives_the_same_batches():
    options = {"train_transform": random_pipeline(), "batch_size": 3, "seed": 0}
    dataset, model, expected = Numbered(7), Recorder(), Recorder()
    data = AugmentedDataModule(dataset, on_device=True, num_workers=2, **options)
    (trainer := quiet_trainer(max_epochs=2)).fit(model, data)
    quiet_trainer(max_epochs=2).fit(expected, AugmentedDataModule(Numbered(7), num_workers=0, **options))
    assert model.seen == expected.seen
    assert (dataset.reads, trainer.train_dataloader.num_workers) == (list(range(7)), 0)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batches_are_gathered_on_the_device(device):
    root, options = class_folders("photos", count=3), {"image_size": 8, "batch_size": 2, "seed": 0, "num_workers": 0}
    data = ClassificationDataModule(root, on_device=True, **options)
    assert_same_batches(data.batches(), ClassificationDataModule(root, **options).batches())
    assert next(data.batches(device=device))[0].shape == (2, 3, 8, 8)
    [before_transfer] = data.loader("train", device)._combined.flattened
    assert [item.device.type for item in next(iter(before_transfer)).raw] == [device] * 2


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Flow(4), {"on_error": "skip"}, "needs a map-style dataset"),
        (Numbered(4), {"on_error": "ignore"}, "on_error must be"),
        (DataLoader(Numbered(4)), {"on_device": True}, "needs a map-style dataset"),
        (Numbered(4), {"on_device": True, "collate_fn": list}, "collate_fn"),
        (Numbered(4), {"compute_statistics": True}, "no pipeline has one"),
    ],
)
def test_an_option_that_cannot_work_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        list(AugmentedDataModule(source, **options).batches())


def test_a_set_that_does_not_fit_is_refused_at_its_first_sample():
    huge = torch.zeros(1, 1, 1, 1).expand(1000, 3, 10_000, 10_000)
    with pytest.raises(DataError, match="on_device needs at least 1,200,000 MB"):
        AugmentedDataModule(huge, on_device=True).batches()


def test_statistics_are_those_of_the_training_pixels():
    root = class_folders("photos/train", count=3)
    class_folders("photos/val", ["red"])
    pixels = np.concatenate([np.asarray(Image.open(path)).reshape(-1, 3) for path in root.rglob("*.png")]) / 255
    data = ClassificationDataModule("photos", batch_size=4, drop_last=True, sampler="balanced", num_workers=0)
    np.testing.assert_allclose(data.statistics(), [pixels.mean(0), pixels.std(0)], rtol=1e-5)

    floats = torch.randn(5, 2, 6, 7) * 300 - 1000
    expected = floats.mean((0, 2, 3)), floats.std((0, 2, 3), correction=0)
    np.testing.assert_allclose(AugmentedDataModule(floats, batch_size=2).statistics(), expected, rtol=1e-5)

    dataset = Numbered(6)
    part = AugmentedDataModule(DataLoader(dataset, 2, sampler=SubsetRandomSampler([1, 4])))
    np.testing.assert_allclose(part.statistics().mean, (dataset.images[[1, 4]] / 255).mean((0, 2, 3)), rtol=1e-5)


def test_computed_statistics_normalize_and_are_restored_not_recomputed():
    pipeline = T.Compose([T.Normalize(0, 1)])
    options = {"train_transform": pipeline, "eval_transform": pipeline, "num_workers": 0}
    data, model = AugmentedDataModule(Numbered(6), compute_statistics=True, **options), Recorder()
    quiet_trainer(callbacks=[ModelCheckpoint(".", "run")], enable_checkpointing=True).fit(model, data)
    ((images, _),) = model.batches["train"]
    torch.testing.assert_close(torch.std_mean(images, (0, 2, 3), correction=0), (torch.ones(3), torch.zeros(3)))
    assert pipeline.transforms[0].mean == (0,)
    (stored,) = from_config(torch.load("run.ckpt")["AugmentedDataModule"]["eval_transform"])
    assert (stored.mean, stored.std) == data.statistics()

    quiet_trainer().test(model, AugmentedDataModule(test=Numbered(6), compute_statistics=True, **options), "run.ckpt")
    assert sorted(model.seen["test"])[0].pixels == sorted(model.seen["train"])[0].pixels
    with pytest.raises(DataError, match="test pipeline normalizes otherwise"):
        quiet_trainer().test(model, AugmentedDataModule(test=Numbered(6), **options), "run.ckpt")


def test_a_set_must_fit_into_the_memory_that_is_free(monkeypatch):
    Path("meminfo").write_text("MemTotal:       64000000 kB\nMemAvailable:       4000 kB\n")
    monkeypatch.setattr("lit_aug.datasets.resources._PROC", Path())
    data = AugmentedDataModule([torch.zeros(3, 1000, 1000, dtype=torch.uint8)], on_device=True)
    with pytest.raises(DataError, match=r"needs at least 3 MB .* room for 2 MB"):
        next(data.batches("train"))


def test_grey_photographs_count_in_every_channel_of_the_statistics():
    photos = [Image.new("L", (4, 4), 51)] * 99
    photos.insert(1, Image.new("RGB", (4, 4), (255, 51, 0)))
    expected = np.stack([np.array(each.convert("RGB")) for each in photos]).mean((0, 1, 2)) / 255
    assert AugmentedDataModule(photos, batch_size=4).statistics().mean == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("on_device", [False, True])
def test_evaluation_batches_without_a_trainer_repeat_no_sample(on_device):
    truncate(class_folders("few", count=1) / "green/0.png")
    data = AugmentedDataModule(val=ImageFolder("few"), batch_size=1, on_error="skip", on_device=on_device)
    assert [labels.tolist() for _, labels in data.batches("val")] == [[0], [2]]
    assert len(data.skipped) == 1


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 2}, {"batch_size": 2, "num_workers": 2}])
def test_prediction_returns_the_readable_samples_and_tells_writers_their_indices(options):
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
            self.indices = [index for batch in batch_indices[0] for index in batch]

    class Labels(Recorder):
        def predict_step(self, batch):
            return batch[1]

    numbered_folders()
    options = {"num_workers": 0, "eval_transform": T.Resize((4, 4)), "on_error": "skip"} | options
    data, writer = AugmentedDataModule(predict=ImageFolder("photos/val"), **options), Writer("epoch")
    assert torch.cat(quiet_trainer(callbacks=writer).predict(Labels(), data)).tolist() == writer.indices == READABLE
    assert len(data.skipped) == len(DAMAGED)


def test_running_out_of_descriptors_is_no_damage_to_skip():
    class Starved(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            raise OSError(errno.EMFILE, "Too many open files")

    with pytest.raises(OSError, match="Too many open files") as raised:
        next(AugmentedDataModule(Starved(), on_error="skip", num_workers=0).batches())
    assert not isinstance(raised.value, DataError)
