"""Computed statistics and `load_size="auto"` follow what the pipeline does."""

import lightning as L
import numpy as np
import pytest
import torch
from PIL import Image

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, InputError, recipes
from lit_aug.datamodules.pipelines import useful_size
from tests.datamodules.kit import Recorder, quiet_trainer

NORMALIZE = T.Normalize(0, 1)


def scans():
    return [(torch.randn(1, 4, 16, 16) * 300).short() for _ in range(8)]


def pictures():
    return [torch.randint(200, (3, 16, width), dtype=torch.uint8) for width in (16, 20) * 4]


def assert_standard(images):
    std, mean = torch.std_mean(images.transpose(0, 1).flatten(1), 1)
    torch.testing.assert_close((mean, std), (torch.zeros_like(mean), torch.ones_like(std)), atol=0.08, rtol=0)


@pytest.mark.parametrize(
    ("make", "before"),
    [
        (scans, [T.IntensityWindow(40, 400), T.RepeatChannels()]),
        (scans, [T.RandomChoice([T.IntensityWindow(40, 400), T.IntensityWindow(50, 450)])]),
        (pictures, [T.RandomCrop(14), T.RandomHorizontalFlip(), T.RGBToLab()]),
        (pictures, [T.ToDtype(torch.float32), T.RandomCrop(14)]),
        (pictures, [T.Resize((6, 6)), T.Pad(2, 255)]),
        (pictures, [T.RandomCrop(14), T.RandomApply([T.RandomGamma((2, 2)), T.RandomInvert(1)], 1)]),
        (pictures, [T.RandomCrop(6), T.Pad(2, 255)]),
        (pictures, [T.CenterCrop(14), T.Compose([torch.sqrt])]),
    ],
)
def test_statistics_are_those_of_what_reaches_normalize(make, before):
    module = AugmentedDataModule(make(), train_transform=[*before, NORMALIZE], compute_statistics=True, seed=0)
    assert_standard(next(module.batches()))


def test_augmentation_does_not_count_and_a_new_scale_is_measured_anew():
    steps = [T.RandomResizedCrop(16), T.TrivialAugmentWide(), T.RandomGrayscale(0.5), T.ToTensor(), NORMALIZE]
    module = AugmentedDataModule(samples := pictures(), train_transform=steps, compute_statistics=True)
    assert module.statistics() == AugmentedDataModule(samples).statistics()
    module.train_transform = T.MultiView(T.Compose([T.RandomCrop(16), T.RGBToLab(), NORMALIZE]))
    assert_standard(next(module.batches())[1])


@pytest.mark.parametrize("name", ["imagenet", "imagenet_v2", "deit", "deit3", "simclr", "byol", "dino", "fixmatch"])
def test_a_recipe_is_evaluated_without_its_augmentation(name):
    module = AugmentedDataModule(val=pictures(), train_transform=getattr(recipes, name)(96))
    assert [each.name for each in module.pipeline("val").leaves()][-2:] == ["CenterCrop", "Normalize"]


def test_grey_is_preprocessing_only_if_every_choice_has_it():
    def evaluated(*choices):
        module = AugmentedDataModule(val=pictures(), train_transform=[T.RandomChoice(choices), NORMALIZE])
        return [each.name for each in module.pipeline("val")]

    assert evaluated(T.Grayscale(3), T.RandomInvert()) == ["Normalize"]
    assert evaluated(T.Grayscale(3), T.Compose([T.Grayscale(3), T.RandomInvert(1)])) == ["Grayscale", "Normalize"]


def test_one_pair_of_numbers_cannot_serve_two_scales():
    with pytest.raises(InputError, match=r"one follows RGBToLab\(\) and another the plain image"):
        AugmentedDataModule(
            train_transform=[T.RGBToLab(), NORMALIZE], eval_transform=NORMALIZE, compute_statistics=True
        )


SMALL, LARGE, JITTER = T.RandomResizedCrop(8), T.RandomResizedCrop(40), T.ColorJitter(0.4)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([T.MultiView([SMALL, T.Compose([JITTER, LARGE])])], 80),
        ([T.RandomChoice([SMALL, JITTER]), LARGE], 80),
        ([T.RandomApply([SMALL]), LARGE], 80),
        ([SMALL, T.MultiView(LARGE)], 16),
        ([T.MultiView([SMALL, JITTER])], None),
        ([T.RandomApply([SMALL]), T.RandomCrop(8)], None),
    ],
)
def test_auto_serves_the_largest_view_on_any_way(steps, expected):
    assert useful_size([T.Compose(steps)]) == expected


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", ["folder", "cached", "dataset"])
def test_auto_follows_a_pipeline_that_grows_during_a_run(kind, workers, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    for name in "ab":
        (tmp_path / "root" / name).mkdir(parents=True)
        Image.fromarray(noise).save(f"root/{name}/0.png")
    options = {"train_transform": (resize := T.Resize(8)), "num_workers": workers}
    if kind == "dataset":
        module = AugmentedDataModule([(noise, 0)] * 2, load_size="auto", **options)
    else:
        module = ClassificationDataModule(
            "root", val_fraction=0, cache="cache" if kind == "cached" else None, **options
        )

    class Grow(L.Callback):
        def on_train_epoch_start(self, trainer, model):
            resize.size = 64 if trainer.current_epoch else 8

    quiet_trainer(max_epochs=2, callbacks=[Grow()]).fit(model := Recorder(), module)
    torch.testing.assert_close(model.batches["train"][1][0][0], torch.from_numpy(noise).movedim(-1, 0) / 255)


def test_a_fixed_step_that_is_assigned_later_counts():
    module = AugmentedDataModule(pictures(), train_transform=[T.RandomCrop(14), NORMALIZE], compute_statistics=True)
    assert_standard(next(module.batches()))
    module.train_transform = [T.RandomCrop(14), T.RandomInvert(1), NORMALIZE]
    assert_standard(next(module.batches()))
