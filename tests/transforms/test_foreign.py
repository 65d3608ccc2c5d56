import random

import kornia.augmentation as K
import pytest
import torch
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


def test_torchvisions_random_transforms_are_warned_about():
    with pytest.warns(UserWarning, match="once for the whole batch"):
        T.Compose([v2.ColorJitter(0.4)])
