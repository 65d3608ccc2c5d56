"""Layouts and depths of the pictures that a dataset gives."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError

FLIP = T.RandomHorizontalFlip(1)
LEVELS = (300 + 151 * np.arange(400)).reshape(20, 20).astype(np.uint16)


def only_batch(source, transform=FLIP, **options):
    (batch,) = AugmentedDataModule(val=source, eval_transform=transform, num_workers=0, **options).batches("val")
    return batch


@pytest.mark.parametrize(
    "shape", [(1, 9, 12), (3, 9, 12), (6, 16, 20), (13, 32, 48), (13, 14, 14), (200, 9, 9), (30, 120, 130)]
)
@pytest.mark.parametrize("is_last", [False, True])
def test_an_array_is_read_in_either_layout(shape, is_last):
    bands = torch.rand(shape)
    assert torch.equal(only_batch([(bands.movedim(0, -1) if is_last else bands).numpy()])[0], bands.flip(-1))


@pytest.mark.parametrize(
    "shape", [(16, 16, 16), (20, 30, 40), (10, 12, 9), (3, 3, 103), (20, 30, 30, 2), (8, 32, 32, 3)]
)
def test_an_array_whose_channels_are_unclear_is_refused(shape):
    with pytest.raises(InputError, match="unclear which axis"):
        only_batch([np.zeros(shape, np.float32)])


def test_the_images_size_settles_a_targets_layout():
    target = np.random.default_rng(0).random((10, 12, 11), np.float32)
    sample = {"image": torch.zeros(3, 10, 12), "mask": target, "other": target}
    batch = only_batch([sample], T.Compose([FLIP], roles={"other": "paired"}))
    torch.testing.assert_close(
        [batch["mask"][0], batch["other"][0]], [torch.from_numpy(target).movedim(-1, 0).flip(-1)] * 2
    )


def test_channels_last_batches_and_clips_without_their_role_are_refused():
    with pytest.raises(InputError, match="looks channels-last"):
        FLIP(torch.zeros(2, 64, 64, 13))
    clip = tv_tensors.Video(torch.zeros(2, 3, 8, 8))
    attempts = [
        lambda: FLIP(clip),
        lambda: F.hflip(clip),
        lambda: FLIP(torch.zeros(1, 8, 3, 16, 16, dtype=torch.uint8)),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match="video"):
            attempt()
    assert FLIP(torch.flatten(clip.data, -4, -3)[None]).shape == (1, 6, 8, 8)


@pytest.mark.parametrize("options", [{}, {"on_device": True}])
@pytest.mark.parametrize("form", [Image.fromarray, np.copy, torch.from_numpy, lambda levels: levels.astype(">u2")])
def test_sixteen_bits_keep_every_level(form, options):
    samples = [form(LEVELS), form(np.pad(LEVELS, 2))]
    steps = [T.CenterCrop(20), FLIP, T.Pad(1, 65535)]
    expected = torch.from_numpy(np.pad(LEVELS[:, ::-1], 1, constant_values=65535).astype(np.float32)).expand(
        2, 1, -1, -1
    )
    torch.testing.assert_close(only_batch(samples, steps, **options), expected / 65535)
    torch.testing.assert_close(only_batch(samples, [*steps, T.ToDtype(torch.float32)], **options), expected)


def test_uint16_counts_as_uint8_does(photos):
    deep = (photos.int() * 257).to(torch.uint16)
    steps = [T.RandomResizedCrop(20, interpolation="bicubic"), T.ColorJitter(0.4, 0.4), T.Normalize(0.5, 0.25)]
    pipeline = T.Compose(steps, roles={1: "paired"})
    torch.testing.assert_close(pipeline(deep, deep, seed=0)[0], pipeline(photos, photos, seed=0)[0], atol=0.01, rtol=0)
    torch.testing.assert_close(FLIP(deep, deep, roles={1: "paired"})[1], photos.flip(-1) / 255)
    torch.testing.assert_close(F.adjust_contrast(F.resize(deep, 9), 2), F.adjust_contrast(F.resize(photos, 9), 2))
    torch.testing.assert_close(T.IntensityWindow(257 * 100, 257 * 50)(deep), T.IntensityWindow(100, 50)(photos))
    with pytest.raises(InputError, match="divide both by 65535"):
        T.Normalize(1200, 300)(deep)


def encoded(levels):
    Image.fromarray(levels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "form", [Image.fromarray, encoded, *(lambda x, kind=kind: Image.fromarray(x.astype(kind)) for kind in "fi")]
)
def test_a_depth_map_keeps_its_values(form):
    samples, pipeline = (
        [{"image": Image.new("RGB", (20, 20)), "depth": form(LEVELS)}],
        T.Compose([FLIP], roles={"depth": "paired"}),
    )
    expected = torch.from_numpy(LEVELS.astype(np.float32)).flip(-1)[None, None]
    assert torch.equal(only_batch(samples, pipeline)["depth"], expected)
    small = torch.nn.functional.interpolate(expected, 10, mode="bilinear", antialias=True)
    torch.testing.assert_close(only_batch(samples, pipeline, load_size=10)["depth"], small, atol=0.51, rtol=0)


def test_a_few_deep_pictures_fit_in_among_ordinary_ones():
    deep = Image.fromarray(np.full((4, 4), 257 * 51, np.uint16))
    for other, channels in ((Image.new("RGB", (4, 4), (51,) * 3), 3), (Image.new("L", (4, 4), 51), 1)):
        for size in (1, 2):
            batches = AugmentedDataModule(val=[deep, other], train_transform=FLIP, batch_size=size).batches("val")
            torch.testing.assert_close(torch.cat(list(batches)), torch.full((2, channels, 4, 4), 0.2))
