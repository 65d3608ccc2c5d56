"""Pipelines that change: with the epoch, with the loader, or by assignment."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from torch.utils.data import DataLoader

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError, Schedule
from tests.cli import runs
from tests.datamodules.kit import Flow, Keeper, Numbered, Recorder, quiet_trainer
from tests.datasets.folders import class_folders


def phases():
    return {0: T.RandomCrop(4), 1: [T.RandomCrop(6), T.ColorJitter(0.4)], 3: None}


def scheduled():
    return AugmentedDataModule(Numbered(12), train_transform=Schedule(phases()), batch_size=4, seed=0)


def test_each_epoch_gets_the_batches_of_its_pipeline_alone():
    model, data = Recorder(), scheduled()
    quiet_trainer(max_epochs=4).fit(model, data)
    expected = []
    for epoch, start in enumerate([0, 1, 1, 3]):
        alone = AugmentedDataModule(Numbered(12), train_transform=phases()[start], batch_size=4, seed=0)
        expected += alone.batches(epoch=epoch)
    torch.testing.assert_close(model.batches["train"], expected, atol=0, rtol=0)
    torch.testing.assert_close(list(scheduled().batches(epoch=2)), expected[6:9], atol=0, rtol=0)
    assert [images.shape[-1] for images, _ in expected[::3]] == [4, 6, 6, 8]
    assert data.pipeline("train", epoch=2) is data.train_transform.at(1)


@pytest.mark.parametrize("step", [2, 3, 4, 8, 9])
def test_a_resume_gives_the_batches_of_an_unbroken_run(step):
    unbroken, resumed = Recorder(), Recorder()
    keeper = ModelCheckpoint(".", "{step}", every_n_train_steps=1, save_top_k=-1)
    quiet_trainer(max_epochs=4, callbacks=[keeper], enable_checkpointing=True).fit(unbroken, scheduled())
    quiet_trainer(max_epochs=4).fit(resumed, scheduled(), ckpt_path=f"step={step}.ckpt")
    torch.testing.assert_close(resumed.batches["train"], unbroken.batches["train"][step:], atol=0, rtol=0)


def test_a_schedule_works_in_yaml_and_resumes_from_its_checkpoint_alone(tmp_path):
    (tmp_path / "run.yaml").write_text("""
model: {class_path: tests.datamodules.test_schedule.Sides}
data:
  class_path: lit_aug.ClassificationDataModule
  init_args:
    train_transform:
      class_path: lit_aug.Schedule
      init_args:
        pipelines:
          0: [{class_path: lit_aug.transforms.RandomResizedCrop, init_args: {size: 8}}]
          2: {class_path: lit_aug.transforms.RandomResizedCrop, init_args: {size: 12}}
trainer: {max_epochs: 1, limit_train_batches: 1, limit_val_batches: 0}
""")
    Sides.seen = []
    runs.lit_aug("fit", "--config", "run.yaml", *runs.QUIET)
    runs.lit_aug("fit", "--ckpt_path", "last", "--trainer.max_epochs", "3")
    assert Sides.seen == [8, 8, 12]


class Sides(Recorder):
    def keep(self, stage, batch):
        Sides.seen.append(batch[0].shape[-1])
        return self(batch[0])


def test_statistics_and_the_back_end_reach_every_phase():
    schedule = Schedule({0: T.Normalize(0, 1), 1: [T.RandomCrop(4), T.Normalize(0, 1)]})
    data = AugmentedDataModule(Numbered(12), train_transform=schedule, compute_statistics=True, backend="torch")
    next(data.batches())
    for epoch in (0, 1):
        assert data.pipeline("train", epoch=epoch).backend == "torch"
        assert [*data.pipeline("train", epoch=epoch)][-1].mean == data.statistics().mean
    assert pickle.loads(pickle.dumps(data)).train_transform.pipelines.keys() == {0, 1}


def test_a_policy_learns_only_in_the_epochs_that_have_it():
    policy, logits = T.LearnablePolicy(["Solarize", "Rotate", "Brightness"]), []

    class Note(Callback):
        def on_train_epoch_end(self, trainer, module):
            logits.append(policy.logits.detach().clone())

    samples = [(image, number % 3) for image, number in Numbered(24)]
    data = AugmentedDataModule(samples, train_transform=Schedule({0: policy, 1: None}), batch_size=4, seed=0)
    learner = lit_aug.PolicyLearner(every_n_batches=1, filename=None)
    quiet_trainer(max_epochs=2, callbacks=[learner, Note()]).fit(lit_aug.Classifier(num_classes=3), data)
    assert logits[0].any()
    assert torch.equal(*logits)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Schedule({1: None}), "start at epoch 0"),
        (lambda: Schedule({0: None, "0": None}), "each epoch once"),
        (lambda: Schedule({0: None, 0.5: None}), "whole number"),
        (lambda: Schedule([T.Identity()]), "must map epochs"),
        (lambda: Schedule({0: T.Compose([], roles={1: "mask"}), 1: T.Identity()}), "same roles"),
        (lambda: AugmentedDataModule(eval_transform=Schedule({0: None})), "eval_transform cannot be a Schedule"),
        (lambda: AugmentedDataModule(train_transform=[Schedule({0: None})]), "cannot hold a Schedule"),
        (lambda: T.Compose([Schedule({0: None})])(torch.rand(1, 3, 8, 8)), "needs the epoch"),
        (lambda: AugmentedDataModule(Numbered(2), train_transform={0: None}).batches(), "write lit_aug.Schedule"),
        (lambda: AugmentedDataModule({"a": Numbered(2)}, train_transform={"b": None}).batches(), r"loaders \['a'\]"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def fixmatch(unlabelled):
    both = T.MultiView([T.CenterCrop(4), T.RandomCrop(6)])
    train = {"labelled": Numbered(4), "unlabelled": unlabelled}
    pipelines = {"unlabelled": both, "labelled": Schedule({0: T.RandomCrop(5), 1: T.RandomCrop(7)})}
    return AugmentedDataModule(train, train_transform=pipelines, batch_size=4, seed=0)


@pytest.mark.parametrize("unlabelled", [Numbered(12), DataLoader(Numbered(12), 4), Flow(12)])
def test_each_loader_of_a_dict_has_its_own_pipeline(unlabelled):
    model = Keeper()
    quiet_trainer(max_epochs=2, limit_train_batches=3).fit(model, fixmatch(unlabelled))
    batches = model.batches["train"]
    assert [batch["labelled"][0].shape[-1] for batch in batches] == [5] * 3 + [7] * 3
    for (weak, strong), numbers in (batch["unlabelled"] for batch in batches):
        torch.testing.assert_close(weak, Numbered(12).images[numbers, :, 2:6, 2:6] / 255)
        assert strong.shape == (4, 3, 6, 6)


def test_a_short_loader_draws_anew_in_each_cycle_also_without_a_trainer():
    model, data = Keeper(), fixmatch(Numbered(12))
    quiet_trainer().fit(model, fixmatch(Numbered(12)))
    for batches in (data.batches(), data.loader()):
        torch.testing.assert_close(list(batches), model.batches["train"], atol=0, rtol=0)
    assert not torch.equal(*(batch["labelled"][0] for batch in model.batches["train"][:2]))


def test_each_loader_has_its_own_roles():
    masked = [(image, image[0].long()) for image in Numbered(4).images]
    flip = T.RandomHorizontalFlip(1)
    pipelines = {"masks": T.Compose([flip], roles={1: "mask"}), "labels": flip}
    data = AugmentedDataModule(val={"masks": masked, "labels": Numbered(4)}, eval_transform=pipelines)
    (_, masks), (_, labels) = data.batches("val")
    assert torch.equal(masks, Numbered(4).images[:, 0].flip(-1).long())
    assert labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_assigned_pipeline_holds_from_the_next_batch(wrapped):
    class Change(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.datamodule.train_transform = [T.RandomCrop(3 + trainer.global_step)]

    model, data = Recorder(), AugmentedDataModule(Numbered(12), batch_size=4, backend="torch")
    if wrapped:
        from lightning.pytorch import LightningDataModule

        data = lit_aug.DataModuleWrapper(LightningDataModule.from_datasets(Numbered(12), batch_size=4), backend="torch")
    quiet_trainer(callbacks=[Change()]).fit(model, data)
    assert [images.shape[-1] for images, _ in model.batches["train"]] == [8, 4, 5]
    assert data.train_transform.backend == "torch"
    with pytest.raises(InputError, match="must be a lit_aug transform"):
        data.train_transform = "flip"


def test_assignments_reach_an_entry_and_an_argument_but_not_a_copy():
    data = fixmatch(Numbered(4))
    data.train_transform["labelled"] = [crop := T.RandomCrop(3)]
    assert next(data.batches())["labelled"][0].shape[-1] == 3
    crop.size = 2
    copy.copy(data).train_transform = None
    assert next(data.batches())["labelled"][0].shape[-1] == 2


def test_a_pipeline_assigned_in_a_run_gets_the_statistics():
    data = AugmentedDataModule(Numbered(8), train_transform=T.Normalize(0, 1), compute_statistics=True, batch_size=4)
    batches = data.batches()
    data.train_transform = [T.Normalize(0, 1)]
    assert torch.cat([images for images, _ in batches]).mean() == pytest.approx(0, abs=1e-4)


def test_the_load_size_serves_the_largest_phase_and_follows_an_assignment():
    schedule = Schedule({0: T.RandomResizedCrop(2), 5: T.RandomResizedCrop(4)})
    data = lit_aug.ClassificationDataModule(class_folders("photos"), train_transform=schedule, batch_size=1)
    assert data.source("train").load_size == 8
    data.train_transform = T.RandomResizedCrop(16)
    assert data.source("train").load_size == 32


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", ["files", "dataset"])
def test_a_pipeline_assigned_inside_an_epoch_gets_the_pixels_that_it_needs(kind, workers):
    pictures = torch.randint(256, (4, 3, 64, 64), dtype=torch.uint8)
    for number, picture in enumerate(pictures):
        (folder := Path("photos", "train", str(number % 2))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(folder / f"{number}.png")

    def module(transform):
        options = {"train_transform": transform, "batch_size": 1, "num_workers": workers, "seed": 0}
        if kind == "files":
            return lit_aug.ClassificationDataModule("photos", val_fraction=0, **options)
        return AugmentedDataModule([(each, 0) for each in pictures], load_size="auto", **options)

    data = module(T.RandomResizedCrop(4))
    next(running := data.batches())
    data.train_transform = T.RandomCrop(48)
    for (images, _), (expected, _) in zip(running, list(module(T.RandomCrop(48)).batches())[1:], strict=True):
        assert images.equal(expected)


def test_a_stream_that_cannot_give_more_pixels_says_so():
    class Pictures(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(torch.randint(256, (4, 3, 64, 64), dtype=torch.uint8))

    data = AugmentedDataModule(Pictures(), train_transform=T.RandomResizedCrop(4), load_size="auto", batch_size=1)
    next(running := data.batches())
    data.train_transform = T.RandomCrop(48)
    with pytest.raises(lit_aug.InputError, match="shrink pictures to 8 pixels, and now needs more"):
        next(running)


@pytest.mark.parametrize("options", [{"compute_statistics": True}, {"backend": "torch"}])
def test_a_change_to_the_callers_pipeline_reaches_the_modules_copy(options):
    pipeline = T.Compose([T.RandomCrop(6), T.Normalize(0, 1)])
    batches = lit_aug.AugmentedDataModule(Numbered(8), train_transform=pipeline, batch_size=4, **options).batches()
    assert next(batches)[0].shape[2:] == (6, 6)
    pipeline.transforms[0], pipeline.channels_last = T.RandomCrop(5), True
    images, _ = next(batches)
    assert images.shape[2:] == (5, 5)
    assert images.is_contiguous(memory_format=torch.channels_last)
