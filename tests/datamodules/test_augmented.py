import contextlib
import dataclasses
import os
import pickle
import warnings
from collections import Counter, namedtuple

import jsonargparse
import lightning as L
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset, WeightedRandomSampler

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, DataError, InputError
from tests.datamodules.kit import Flow, Keeper, Numbered, Recorder, quiet_trainer, random_pipeline

Pair = namedtuple("Pair", "image label")


@dataclasses.dataclass(frozen=True)
class Sample:
    image: torch.Tensor
    label: int


def module(train=None, **options):
    defaults = {"train_transform": random_pipeline(), "batch_size": 4, "num_workers": 0, "seed": 0}
    return AugmentedDataModule(Numbered(10) if train is None else train, **defaults | options)


def by_number(batches):
    return {int(number): image.tolist() for batch in batches for image, number in zip(*batch, strict=True)}


def test_each_stage_gets_its_own_pipeline():
    data, model, trainer = Numbered(5), Recorder(), quiet_trainer(num_sanity_val_steps=1)
    pipelines = {"train": T.RandomHorizontalFlip(1), "eval": T.RandomVerticalFlip(1), "predict": T.CenterCrop(4)}
    dm = module(data, val=data, test=data, predict=data, **{f"{k}_transform": v for k, v in pipelines.items()})
    for run in (trainer.fit, trainer.validate, trainer.test, trainer.predict, quiet_trainer().fit):
        run(model, datamodule=dm)
    plain = data.images / 255
    expected = dict.fromkeys(("sanity", "val", "test"), plain.flip(2))
    for stage, images in (expected | {"train": plain.flip(3), "predict": plain[..., 2:6, 2:6]}).items():
        assert model.batches[stage]
        for batch in model.batches[stage]:
            torch.testing.assert_close(batch[0], images[batch[1]])


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [
        ("32-true", torch.float32),
        ("bf16-mixed", torch.float32),
        ("bf16-true", torch.bfloat16),
        ("16-true", torch.float16),
        ("64-true", torch.float64),
    ],
)
def test_the_cast_comes_last_and_spares_coordinates(precision, dtype):
    sample = {"image": Numbered(1).images[0], "keypoints": torch.tensor([[1021.5, 2.5]]), "weight": torch.ones(())}
    model = Keeper()
    dm = module([sample], val=[sample], train_transform=T.RandomVerticalFlip(1), eval_transform=T.RandomVerticalFlip(1))
    quiet_trainer(precision=precision).fit(model, dm)
    for (batch,) in (model.batches["train"], model.batches["val"]):
        assert batch["image"].dtype == batch["weight"].dtype == dtype
        torch.testing.assert_close(batch["image"][0].float(), (sample["image"].flip(1) / 255).to(dtype).float())
        assert batch["keypoints"].tolist() == [[[1021.5, 5.5]]]


def test_a_pipeline_may_change_the_structure_under_a_cast():
    model, pipeline = Keeper(), T.Compose([T.ColorHints(2, 1)], roles={2: "image"})
    dm = module([(0, 1, image) for image in Numbered(2).images], train_transform=pipeline)
    quiet_trainer(precision="bf16-true").fit(model, dm)
    assert [(each.shape[1], each.dtype) for each in model.batches["train"][0]] == [
        (4, torch.bfloat16),
        (2, torch.bfloat16),
    ]


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: (x,), lambda x: {"images": x}], ids=["tensor", "tuple", "dict"]
)
def test_an_example_input_is_left_alone_and_changes_no_draw(wrap):
    runs, example, received = [Recorder(), Recorder()], torch.rand(2, 3, 8, 8), []
    runs[1].example_input_array = wrap(example)
    runs[1].register_forward_pre_hook(
        lambda _, args, kwargs: received.extend([*args, *kwargs.values()]), with_kwargs=True
    )
    for model in runs:
        quiet_trainer(enable_model_summary=True).fit(model, module())
    assert torch.equal(received[0], example)
    assert runs[0].seen == runs[1].seen


def test_the_modules_own_hooks_run_in_order_without_a_warning():
    calls = []

    class Hooked(Recorder):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            calls.append(("before", batch[0].dtype))
            batch[1] = batch[1] + 100
            return batch

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            calls.append(("transfer", batch[0].dtype))
            return batch

        def on_after_batch_transfer(self, batch, dataloader_idx):
            calls.append(("after", batch[0].dtype))
            return batch

    model = Hooked()
    with warnings.catch_warnings(record=True) as caught:
        quiet_trainer(precision="64-true").fit(model, module(Numbered(1)))
    assert calls == [("before", torch.uint8), ("transfer", torch.uint8), ("after", torch.float64)]
    assert model.numbers("train") == [100]
    assert not [each for each in caught if "overridden" in str(each.message)]


def test_observers_get_the_envelope_that_reproduces_the_batch():
    envelopes, dm, model = [], module(), Recorder()
    dm.observers.append(lambda envelope: envelopes.append(envelope) or contextlib.nullcontext())
    quiet_trainer().fit(model, dm)
    for envelope, after in zip(envelopes, model.batches["train"], strict=True):
        assert envelope.raw[0].dtype == torch.uint8
        assert torch.equal(dm.finish(envelope, 0)[0], after[0])


def test_mixed_sizes_equal_each_photograph_alone(photos):
    crops = [
        photo[:, :height, :width]
        for photo, height, width in zip(photos, (40, 20, 33, 17), (56, 50, 21, 17), strict=True)
    ]
    pipeline = T.Compose([T.Resize(12), T.CenterCrop(12)])
    pil = [Image.fromarray(crop.permute(1, 2, 0).numpy()) for crop in crops]
    for source in (crops, pil, DataLoader(crops, 4), DataLoader(pil, 4)):
        (batch,) = module(val=source, eval_transform=pipeline).batches("val")
        torch.testing.assert_close(batch, torch.cat([pipeline(crop[None]) for crop in crops]), atol=1 / 255, rtol=0)
    with pytest.raises(InputError, match="must end with images of one size"):
        next(module(val=crops, eval_transform=[]).batches("val"))


@pytest.mark.parametrize("kind", [Pair, Sample, lambda image, label: {"image": image, "label": label}])
def test_a_batch_keeps_its_structure(kind):
    data, model = Numbered(3), Keeper()
    samples = [kind(*data[index]) for index in range(3)]
    dm = module(test=samples, eval_transform=T.RandomHorizontalFlip(1))
    quiet_trainer(precision="64-true").test(model, dm)
    (batch,) = model.batches["test"]
    assert type(batch) is type(samples[0])
    torch.testing.assert_close(
        (batch["image"] if isinstance(batch, dict) else batch.image).float(), data.images.flip(3) / 255
    )
    (on_meta,) = dm.batches("test", device="meta")
    assert (on_meta["image"] if isinstance(batch, dict) else on_meta.image).is_meta


def test_a_collate_fn_may_add_rows_or_skip_a_step():
    def twice(samples):
        return None if len(samples) < 4 else torch.utils.data.default_collate(samples * 2)

    model = Recorder()
    quiet_trainer().fit(model, module(Numbered(5, constant=True), collate_fn=twice))
    assert len({str(each.pixels) for each in model.seen["train"]}) == len(model.seen["train"]) == 8


def test_batches_are_the_ones_that_the_model_gets():
    model, dm = Recorder(), module()
    quiet_trainer(max_epochs=2).fit(model, dm)
    alone = [batch for epoch in (0, 1) for batch in module().batches(epoch=epoch)]
    torch.testing.assert_close(alone, model.batches["train"], atol=0, rtol=0)
    assert sorted(model.numbers("train", 0)) == sorted(model.numbers("train", 1)) == list(range(10))
    assert model.numbers("train", 0) != model.numbers("train", 1)


def test_a_samples_pixels_depend_on_the_seed_and_epoch_alone():
    expected = by_number(module().batches())
    torch.rand(3)
    assert by_number(module(batch_size=3, num_workers=2).batches()) == expected
    assert by_number(module(DataLoader(Numbered(10), 7)).batches()) == expected
    assert by_number(pickle.loads(pickle.dumps(module())).batches()) == expected
    for other in (by_number(module(seed=1).batches()), by_number(module().batches(epoch=1))):
        assert all(other[number] != expected[number] for number in expected)


def test_the_seed_follows_seed_everything_and_the_global_generator_is_untouched():
    L.seed_everything(7, verbose=False)
    dm, state = module(seed=None, val=Numbered(3)), torch.get_rng_state()
    quiet_trainer(max_epochs=2).fit(Recorder(), dm)
    assert dm.seed == 7
    assert torch.equal(torch.get_rng_state(), state)


def test_a_sample_drawn_twice_gets_two_augmentations():
    sampler = WeightedRandomSampler([1, 0, 0, 1], 12)
    rows = [row for batch in module(Numbered(4), sampler=sampler).batches() for row in zip(*batch, strict=True)]
    assert {int(number) for _, number in rows} == {0, 3}
    assert len({str(image.tolist()) for image, _ in rows}) == 12


def test_balanced_draws_each_class_equally_often():
    data = TensorDataset(Numbered(40).images, torch.tensor([5] * 34 + [2] * 2 + [9] * 4), torch.arange(40))
    batches = list(module(Subset(data, range(1, 40)), sampler="balanced").batches())
    labels, numbers = (torch.cat([batch[column] for batch in batches]).tolist() for column in (1, 2))
    assert Counter(labels) == {5: 13, 2: 13, 9: 13}
    assert len({number for number in numbers if number < 34}) == 13


def test_several_evaluation_sets_and_drop_last():
    model = Recorder()
    quiet_trainer().fit(model, module(val=[Numbered(2), DataLoader(Numbered(3), 2)], drop_last=True))
    assert len(model.seen["train"]) == 8
    assert [batch[1].tolist() for batch in model.batches["val"]] == [[0, 1], [0, 1], [2]]


def test_loader_defaults(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    loader = module(Numbered(40), num_workers=None).train_dataloader()
    assert (loader.num_workers, loader.persistent_workers, loader.pin_memory) == (5, True, False)
    assert loader.dataset.images.shape == (40, 3, 8, 8)
    assert module(TensorDataset(Numbered(40).images), num_workers=None).train_dataloader().num_workers == 0


@pytest.mark.cuda
def test_on_cuda_batches_are_pinned_and_equal_the_cpus():
    model, trainer = Recorder(), quiet_trainer(accelerator="cuda", devices=1)
    trainer.fit(model, module())
    assert trainer.train_dataloader.pin_memory
    torch.testing.assert_close(model.batches["train"], list(module().batches()), check_device=False)


def test_without_validation_data_a_training_only_model_gets_no_warning():
    class OnlyTrains(Recorder):
        validation_step = L.LightningModule.validation_step

    with warnings.catch_warnings(record=True) as caught:
        quiet_trainer().fit(OnlyTrains(), module())
    assert not [each for each in caught if "val_dataloader" in str(each.message)]


def test_a_run_does_not_show_lightnings_use_of_a_deprecated_pytree_class(recwarn):
    quiet_trainer(num_sanity_val_steps=1).fit(Recorder(), module(val=Numbered(2), backend="torch"))
    assert not [each for each in recwarn if "LeafSpec" in str(each.message)]


def test_valid_rows_forgets_the_data_module_when_other_loaders_follow():
    trainer, model = quiet_trainer(), Recorder()
    trainer.fit(model, module())
    trainer.test(model, DataLoader(Numbered(3), 3, collate_fn=lambda rows: (torch.rand(3, 3, 2, 2), torch.arange(3))))
    assert lit_aug.valid_rows(trainer) == slice(None)
    assert model.numbers("test", 1) == [0, 1, 2]


def test_unaugmented_batches_never_reach_a_model():
    class OwnLoader(AugmentedDataModule):
        def train_dataloader(self):
            return DataLoader(Numbered(2))

    class TakesIterator(Recorder):
        def training_step(self, dataloader_iter):
            return super().training_step(*next(dataloader_iter)[:2])

    with pytest.raises(InputError, match=r"dm.loader"):
        quiet_trainer().fit(Recorder(), module().train_dataloader())
    with pytest.raises(InputError, match="OwnLoader overrides"):
        quiet_trainer().fit(Recorder(), OwnLoader())
    with pytest.raises(InputError, match="training_step takes dataloader_iter"):
        quiet_trainer().fit(TakesIterator(), module())


def test_a_worker_error_names_the_file(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save("cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:900])
    with pytest.raises(DataError, match="cut.jpg") as error:
        quiet_trainer().fit(Keeper(), module(lit_aug.datasets.Photos(["cut.jpg"]), num_workers=2))
    assert "Traceback" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1, got 0"),
        ({"num_workers": -1}, "num_workers must be at least 0"),
        ({"seed": "x"}, "seed must be a whole number"),
        ({"collate_fn": "stack"}, "collate_fn must be a function"),
        ({"train_transform": "flip"}, "train_transform must be"),
        ({"train": "photos/"}, "train must be a dataset.*ClassificationDataModule"),
        ({"train": iter([1])}, "train must be a dataset"),
        ({"train": []}, "train must have at least one sample"),
        ({"train": [Numbered(1), Numbered(1)]}, "ConcatDataset"),
        ({"train": [torch.zeros(8, 8, 3, dtype=torch.uint8)]}, "channels"),
        ({"drop_last": True, "batch_size": 11}, "drop_last leaves no batch of 11 from 10"),
        ({"sampler": "balance"}, "did you mean 'balanced'"),
        ({"sampler": [3, 10]}, r"indices in 0..9, got 3..10"),
        ({"sampler": [[0, 1]]}, "one whole number at a time"),
        ({"sampler": DistributedSampler(range(10), 2, 0)}, "shards by itself"),
        ({"sampler": "balanced", "train": Numbered(2).images}, "needs samples with a label"),
        ({"sampler": "balanced", "train": DataLoader(Numbered(2))}, "sampler needs a map-style dataset"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(lit_aug.LitAugError, match=message):
        next(module(**options).batches())


def test_missing_data_and_a_forgotten_normalize_are_named():
    with pytest.raises(DataError, match="no val data"):
        quiet_trainer().validate(Recorder(), module())
    with pytest.raises(InputError, match="split must be one of"):
        module().batches("validation")
    with pytest.warns(UserWarning, match="but evaluation has none"):
        module(val=Numbered(1), train_transform=T.Normalize(0.5, 0.5), eval_transform=[])


@pytest.mark.filterwarnings("error")
def test_printing_and_iterating_are_quiet():
    dm = module(val=Flow(2), train_transform=T.RandomCrop(4))
    assert str(dm) == "AugmentedDataModule(train_transform=Compose([\n    RandomCrop(size=4),\n]))"
    assert len([*dm.batches(), *dm.batches("val")]) == 4


def test_from_yaml():
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(L.LightningDataModule, "data")
    config = parser.parse_string("""
        data:
          class_path: lit_aug.AugmentedDataModule
          init_args:
            train: {class_path: tests.datamodules.kit.Numbered, init_args: {count: 6}}
            val: [{class_path: tests.datamodules.kit.Numbered, init_args: {count: 2}}]
            sampler: balanced
            batch_size: 6
            train_transform: [{class_path: lit_aug.transforms.RandomCrop, init_args: {size: 5}}]
    """)
    dm = parser.instantiate(parser.parse_string(parser.dump(config))).data
    assert [next(dm.batches(split))[0].shape for split in ("train", "val")] == [(6, 3, 5, 5), (2, 3, 5, 5)]
