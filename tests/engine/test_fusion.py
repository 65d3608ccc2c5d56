"""Fusion must not change what a pipeline means, on either back end."""

import random

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as V

import lit_aug.transforms as T
from lit_aug.engine import Recolor, Warp
from lit_aug.functional import matrices
from tests.engine.random_steps import any_step, exact_step, volume_step

BACKENDS = ["torch", "numba"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_whole_pixel_pipelines_are_exact(backend, photos):
    for seed in range(80):
        rng = random.Random(seed)
        steps = [exact_step(rng) for _ in range(rng.randint(2, 5))]
        unfused = T.Compose(steps, fuse=False, backend="torch")(photos, seed=seed)
        assert torch.equal(T.Compose(steps, backend=backend)(photos, seed=seed), unfused), steps


@pytest.mark.parametrize("floating", [False, True])
def test_back_ends_agree_on_random_pipelines(floating, photos):
    for seed in range(150):
        rng = random.Random(seed)
        steps = [any_step(rng) for _ in range(rng.randint(1, 4))]
        steps = [T.RandomVerticalFlip(), T.Barrier(), *steps] if floating else steps
        ours, reference = (T.Compose(steps, backend=backend)(photos, seed=seed) for backend in BACKENDS)
        assert (ours - reference).abs().max() < 1 / 255, steps


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_back_ends_agree_on_random_volumes(dtype):
    volumes = torch.randint(256, (3, 2, 14, 19, 37)).to(dtype)
    for seed in range(60):
        rng = random.Random(seed)
        steps = [*(volume_step(rng) for _ in range(rng.randint(1, 3))), T.CenterCrop(17), T.Normalize((0, 1), 2)]
        ours, reference = (T.Compose(steps, backend=backend)(volumes, seed=seed) for backend in BACKENDS)
        assert (ours - reference).abs().max() < (1 / 255 if dtype == torch.uint8 else 1) / 20, steps


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("angles", [(90, 90), (30, 60)])
def test_turns_that_add_up_to_whole_quarters_still_fade_their_edges(backend, angles):
    images, steps = torch.ones(1, 3, 17, 30), [T.RandomRotation((angle, angle)) for angle in angles]
    nearly = [T.RandomRotation((angles[0] + 1e-4,) * 2), steps[1]]
    result, expected = (T.Compose(each, backend=backend)(images) for each in (steps, nearly))
    assert ((expected > 0.1) & (expected < 0.9)).any()
    torch.testing.assert_close(result, expected, atol=1e-3, rtol=0)


def test_back_ends_agree_at_every_width_and_factor():
    """The kernels have a way of their own for short rows, for each number of taps, and for far-apart taps."""
    for width in (1, 7, 15, 16, 17, 33, 100, 259):
        images = torch.randint(256, (2, 3, 40, width), dtype=torch.uint8)
        for factor in (0.3, 1, 1.2, 1.6, 2, 2.9, 3.4, 9):
            size = round(40 / factor), max(1, round(width / factor))
            for mode in ("nearest", "bilinear", "bicubic"):
                steps = [T.Resize(size, mode), T.RandomHorizontalFlip(), T.Normalize(0.5, 1)]
                ours, reference = (T.Compose(steps, backend=backend)(images, seed=1) for backend in BACKENDS)
                assert (ours - reference).abs().max() < 1e-5, (width, steps)


def test_back_ends_agree_on_long_runs_of_colour(photos):
    """Steps that need no clamp are multiplied together, also across a mean; floats may start outside 0..1."""
    choices = [T.ColorJitter(0.6), T.ColorJitter(0, 0.6), T.ColorJitter(0, 0, 0.9, p=0.8), T.ColorJitter(hue=0.2)]
    for seed in range(60):
        rng = random.Random(seed)
        steps = rng.choices([*choices, T.RandomInvert(), T.RandomGrayscale(0.3)], k=rng.randint(1, 7))
        for images in (photos, photos / 200 - 0.1):
            ours, reference = (T.Compose(steps, backend=backend)(images, seed=seed) for backend in BACKENDS)
            assert (ours - reference).abs().max() < 1e-5, steps


@pytest.mark.parametrize("backend", BACKENDS)
def test_padding_never_reaches_the_result(backend, photos):
    sizes = torch.tensor([[40, 56], [17, 50], [33, 9], [1, 1]])
    canvas = photos.clone()
    for image, (height, width) in zip(canvas, sizes, strict=True):
        image[:, height:], image[:, :, width:] = 255, 255
    for seed in range(60):
        rng, keys = random.Random(seed), torch.arange(4) + 4 * seed
        pipeline = T.Compose([*(any_step(rng) for _ in range(3)), T.Resize((12, 12))], backend=backend)
        together = pipeline(canvas, seed=keys, sizes=sizes)
        for row, (height, width) in enumerate(sizes):
            alone = pipeline(photos[row, None, :, :height, :width].clone(), seed=keys[row, None]) if width > 4 else None
            assert alone is None or (together[row] - alone[0]).abs().max() < 1 / 255, pipeline


@pytest.mark.parametrize("backend", BACKENDS)
def test_fused_and_unfused_geometry_agree_away_from_borders(backend):
    ramps = torch.stack(torch.meshgrid(torch.linspace(0, 1, 80), torch.linspace(0, 1, 96), indexing="ij"))
    images = torch.cat([ramps, torch.ones(1, 80, 96)]).expand(16, -1, -1, -1)
    steps = [T.RandomResizedCrop(48), T.RandomAffine(30, (0.1, 0.1), shear=10), T.RandomRotation(20), T.Pad(3)]
    fused, unfused = (T.Compose(steps, fuse=fuse, backend=backend)(images, seed=0) for fuse in (True, False))
    inside, outside = (-torch.nn.functional.max_pool2d(-each, 5, 1, 2) for each in (unfused[:, 2:], 1 - unfused[:, 2:]))
    assert ((fused - unfused) * (inside > 0.999)).abs().max() < 2 / 255
    assert not fused[(outside == 1).expand_as(fused)].any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_a_crop_removed_stays_removed(backend):
    images = torch.ones(8, 1, 40, 40)
    images[..., 10:30, 10:30] = 0
    for later in (T.RandomRotation(45), T.Pad(6), T.Resize(50), T.RandomAffine(0, scale=(0.3, 0.7))):
        assert not T.Compose([T.CenterCrop(20), later], backend=backend)(images, seed=0).any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_shrinking_does_not_alias(backend):
    stripes = (torch.arange(256) % 3 == 0).float().expand(2, 1, 256, 256)
    for steps in ([T.Resize(64)], [T.Resize(64), T.RandomRotation(20)], [T.RandomAffine(20, scale=(0.25, 0.25))]):
        middle = T.Compose([*steps, T.CenterCrop(32)], backend=backend)(stripes, seed=0)
        assert (middle - 1 / 3).abs().max() < 0.05


@pytest.mark.parametrize("backend", BACKENDS)
def test_colour_steps_clamp_in_between(backend, photos):
    steps = [T.ColorJitter(brightness=(2, 2)), T.ColorJitter(contrast=(1.8, 1.8)), T.ColorJitter(brightness=(0.5, 0.5))]
    expected = V.adjust_brightness(V.adjust_contrast(V.adjust_brightness(photos / 255, 2), 1.8), 0.5)
    torch.testing.assert_close(T.Compose(steps, backend=backend)(photos), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("channels", [1, 4, 13])
def test_any_number_of_channels(backend, channels):
    images = torch.randint(256, (3, channels, 21, 35), dtype=torch.uint8)
    pipeline = T.Compose([T.RandomResizedCrop(19), T.RandomRotation(30, p=0.5), T.Normalize(0.5, 2)], backend=backend)
    one_by_one = torch.cat([pipeline(plane, seed=0) for plane in images.split(1, dim=1)], dim=1)
    torch.testing.assert_close(pipeline(images, seed=0), one_by_one)


def crop_affine():
    return T.Compose(
        [
            T.RandomResizedCrop(224),
            T.RandomAffine(30, (0.1, 0.1), shear=10),
            T.RandomHorizontalFlip(),
            T.ColorJitter(0.4, 0.4, 0.4),
            T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD),
        ]
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_half_precision_and_channels_last_output(backend, photos):
    steps = [T.RandomRotation(20), T.Normalize(0.5, 0.5)]
    result = T.Compose([*steps, T.ToDtype(torch.bfloat16)], backend=backend, channels_last=True)(photos, seed=0)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(result, T.Compose(steps, backend=backend)(photos, seed=0).bfloat16())


def test_explain_and_print():
    assert crop_affine().explain(device="cpu") == (
        "stage 1  one bilinear resampling: RandomResizedCrop + RandomAffine + RandomHorizontalFlip\n"
        "         values: ColorJitter + Normalize\n"
        "         kernel 1 on numba: resample, 2 x brightness|saturation\n"
        "         kernel 2 on numba: contrast, 2 x brightness|saturation, rescale"
    )
    split = T.Compose([T.Resize(8), T.RandomRotation(5, "nearest"), T.Barrier(), T.RandomVerticalFlip()])
    assert split.explain().count("stage") == 3
    assert "the interpolation differs" in split.explain()
    assert repr(T.Compose([T.RandomCrop(8, p=0.5)], fuse=False)) == (
        "Compose([\n    RandomCrop(size=8, p=0.5),\n], fuse=False)"
    )


class Drift(T.Transform):
    def describe(self, draw, frame):
        yield Warp(matrices.translation(np.tile([2.0, 0], (frame.batch_size, 1))))
        yield Recolor(-np.eye(3), offset=1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_users_transform_fuses_like_ours(backend, photos):
    pipeline = T.Compose([T.RandomHorizontalFlip(1), Drift(), T.Normalize(0, 2)], backend=backend)
    assert [line for line in pipeline.explain().splitlines() if "kernel" not in line] == [
        "stage 1  one bilinear resampling: RandomHorizontalFlip + Drift",
        "         values: Drift + Normalize",
    ]
    torch.testing.assert_close(pipeline(photos)[..., 2:], (1 - photos.flip(-1)[..., :-2] / 255) / 2)


def test_back_ends_agree_on_a_picture_thinner_than_a_pixel():
    steps, images = [T.RandomAffine((10, 10), scale=(0.01, 0.01))], torch.ones(1, 3, 33, 33)
    torch.testing.assert_close(*(T.Compose(steps, backend=backend)(images) for backend in BACKENDS))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_quarter_turns_fused_with_a_resize_are_the_resize_of_the_turned_picture(backend, mode):
    images = torch.randint(256, (8, 3, 60, 90), dtype=torch.uint8)
    batch, turn = {"image": images, "mask": images[:, 0]}, T.RandomQuarterTurn()
    for resize in (T.Resize((45, 40), mode), T.Resize((9, 200), mode), T.RandomResizedCrop(30, interpolation=mode)):
        for steps in ([turn, resize], [turn, T.Pad(3, 99), resize], [resize, turn, T.CenterCrop(9)]):
            fused, unfused = (T.Compose(steps, fuse=fuse, backend=backend)(batch, seed=0) for fuse in (True, False))
            torch.testing.assert_close(fused, unfused, atol=1e-5, rtol=0)
    expected = V.resize(images.rot90(1, (2, 3)) / 255, (50, 45), antialias=True)
    for turn in (T.RandomQuarterTurn(1), T.RandomRotation((90, 90), expand=True)):
        torch.testing.assert_close(
            T.Compose([turn, T.Resize((50, 45))], backend=backend)(images), expected, atol=1e-5, rtol=0
        )


@pytest.mark.parametrize("backend", BACKENDS)
def test_padding_fused_with_a_warp_fades_as_it_does_unfused(backend, photos):
    for padding in (T.Pad(5, 200), T.RandomCrop(40, padding=6, fill=200)):
        steps = [padding, T.RandomAffine(30, (0.1, 0.1), (0.7, 1.6), 25, fill=200)]
        fused, unfused = (
            T.Compose(steps, fuse=fuse, backend=backend)(photos.repeat(4, 1, 1, 1), seed=0) for fuse in (True, False)
        )
        torch.testing.assert_close(fused, unfused, atol=1 / 255, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_padding_that_one_sample_needs_does_not_reach_another(backend):
    images, sizes = torch.full((2, 3, 33, 40), 255, dtype=torch.uint8), [(16, 40), (33, 3)]
    crops = [T.CenterCrop((33, 1)), T.CenterCrop(21), T.RandomResizedCrop((33, 2))]
    for steps in (crops, [T.CenterCrop((30, 3)), T.RandomRotation(30)]):
        pipeline = T.Compose([T.RandomAffine(20, (0.2, 0.2), (0.7, 1.5), 10), *steps], backend=backend)
        for keys in torch.arange(40).view(20, 2):
            alone = pipeline(images[1:, :, :, :3].clone(), seed=keys[1:])[0]
            torch.testing.assert_close(pipeline(images, seed=keys, sizes=sizes)[1], alone, atol=1e-4, rtol=0)
