import random
import time
from concurrent.futures import ThreadPoolExecutor

import kornia.augmentation as K
import pytest
import torch
import torchvision
from torchvision.transforms import v2

import lit_aug.transforms as T
from lit_aug import InputError


@pytest.mark.parametrize(
    "foreign",
    [K.RandomAffine(30, p=1), K.RandomPlanckianJitter(p=1), K.ImageSequential(K.RandomCrop((9, 9))), "python"],
    ids=lambda each: type(each).__name__,
)
def test_foreign_code_is_repeatable_and_leaves_the_generators_alone(foreign, photos):
    pipeline = T.Compose([(lambda x: x.mul_(random.random())) if foreign == "python" else foreign, T.Normalize(0, 2)])
    images, states = photos / 255, (torch.get_rng_state(), random.getstate())
    first, again, other = (pipeline(images, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(images, photos / 255)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]


def test_only_what_cannot_move_pixels_may_meet_a_mask(photos):
    batch = {"image": photos, "mask": photos[:, 0], "label": torch.arange(4)}
    for safe in (K.ColorJiggle(0.5), K.ImageSequential(K.RandomInvert()), T.Lambda(torch.sqrt, moves_pixels=False)):
        assert T.Compose([safe])(batch)["mask"] is batch["mask"]
    for moving in (K.RandomAffine(9), K.ImageSequential(K.RandomInvert(), K.RandomVerticalFlip()), torch.sqrt):
        with pytest.raises(InputError, match="cannot take the mask along"):
            T.Compose([moving])(batch)
    with pytest.raises(InputError, match="not their labels"):
        T.Compose([K.RandomMixUpV2()])(photos, batch["label"])


def test_a_jigsaw_keeps_each_image_with_its_label(photos):
    images, _ = T.Compose([K.RandomJigsaw((2, 2), p=1)])(photos, torch.arange(4))
    assert not torch.equal(images, photos / 255)
    torch.testing.assert_close(images.flatten(1).sort().values, (photos / 255).flatten(1).sort().values)


def test_a_module_follows_the_image_to_its_device(photos):
    convolution = torch.nn.Conv2d(3, 5, 1)
    assert T.Compose([convolution])(photos.to("meta")).shape[1] == 5
    assert not convolution.weight.is_meta


def of_albumentations(name, *arguments, **options):
    return getattr(pytest.importorskip("albumentations"), name)(*arguments, **options)


def of_monai(name, *arguments, **options):
    return getattr(pytest.importorskip("monai.transforms"), name)(*arguments, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: v2.GaussianBlur(5, (0.5, 2)),
        lambda: v2.RandomApply([v2.RandomRotation(90)], p=1),
        lambda: torchvision.transforms.Compose([torchvision.transforms.ColorJitter(0.5)]),
        lambda: torch.nn.Sequential(v2.RandomResizedCrop(9)),
        lambda: of_albumentations("Compose", [of_albumentations("Rotate", p=1)]),
        lambda: of_albumentations("GaussNoise", p=1),
        lambda: of_monai("RandAdjustContrast", prob=1),
        lambda: of_monai("Compose", [of_monai("RandRotate", 1, prob=1)]),
    ],
)
def test_a_library_that_draws_once_is_called_for_each_sample_with_that_samples_key(make, photos):
    pipeline, copies, keys = T.Compose([make()]), photos[:1].repeat(5, 1, 1, 1), torch.arange(5)
    with pytest.warns(UserWarning, match="for each sample by itself, which is slow") as said:
        first, part = (pipeline(copies[rows], seed=keys[rows]) for rows in (slice(5), slice(3, 5)))
    assert sum("slow" in str(each.message) for each in said) == 1
    assert len(first.unique(dim=0)) == 5
    assert torch.equal(first[3:], part)
    chosen = T.RandomApply(list(pipeline), 0.5)(copies, seed=keys) if first.shape == copies.shape else first
    assert all(
        any(torch.equal(row, each) for each in (own, copies[0] / 255)) for row, own in zip(chosen, first, strict=True)
    )


@pytest.mark.filterwarnings("error")
def test_what_draws_nothing_takes_the_whole_batch_in_silence(photos):
    steps = v2.Compose([v2.CenterCrop(9), v2.Normalize([0.5] * 3, [2] * 3)])
    assert torch.equal(T.Compose([steps])(photos), steps(photos / 255))


@pytest.mark.filterwarnings("ignore:.*which is slow")
def test_albumentations_gets_the_bytes_that_its_defaults_are_for(photos):
    result = T.Compose([of_albumentations("Normalize")])({"image": photos, "mask": photos[:, 0]})["image"]
    torch.testing.assert_close(result, v2.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)(photos / 255))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: v2.MixUp(), "use T.MixUp"),
        (lambda: v2.RandomRotation(30, fill=128), "divide that by 255"),
        (lambda: v2.Pad(1, fill={"others": 128}), "divide that by 255"),
        (lambda: v2.RandomErasing(1, value=128), "divide that by 255"),
        (lambda: v2.Normalize([127.5], [127.5]), "divide that by 255"),
        (lambda: v2.ToDtype(torch.uint8), "use T.ToDtype"),
        (lambda: v2.JPEG(50), "cannot take a sample.*leave this one in the dataset"),
        (lambda: v2.RandomResize(8, 30), "one shape"),
        (lambda: of_monai("RandFlipd", "image"), "use RandFlip,"),
    ],
)
def test_what_cannot_run_is_refused_with_advice(make, message, photos):
    with pytest.raises(InputError, match=message):
        T.Compose([make()])(photos, seed=0)


def test_threads_do_not_draw_from_each_others_seed(photos):
    def slow_noise(images):
        time.sleep(0.002)  # lets the other threads in
        return images + torch.rand(()) + random.random()

    pipeline, state = T.Compose([slow_noise]), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda seed: pipeline(photos, seed=seed), range(12)))
    assert all(torch.equal(result, pipeline(photos, seed=seed)) for seed, result in enumerate(results))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.filterwarnings("ignore:.*which is slow")
def test_albumentations_gets_floats_where_bytes_would_lose_values(photos):
    normalize, flip = v2.Normalize([0.5], [0.2]), of_albumentations("HorizontalFlip", p=1)
    assert torch.equal(T.Compose([normalize, flip])(photos), normalize(photos / 255).flip(-1))
    with pytest.raises(InputError, match="max_pixel_value=255"):
        T.Compose([of_albumentations("Normalize")])(photos.to(torch.uint16))
