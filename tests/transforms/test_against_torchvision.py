"""Ranges of zero width fix our draws, so that torchvision's functions can be the oracle."""

import inspect
from functools import partial

import pytest
import torch
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as V

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug.core.random import sample_keys
from lit_aug.engine import Draw
from lit_aug.engine.frame import frame_of

BILINEAR, BICUBIC, NEAREST = (v2.InterpolationMode(name) for name in ("bilinear", "bicubic", "nearest-exact"))
EXACT, CLOSE = 0, 1e-4

CASES = [
    (T.RandomHorizontalFlip(1), "horizontal_flip", (), EXACT),
    (T.RandomVerticalFlip(1), "vertical_flip", (), EXACT),
    *((T.CenterCrop(size), "center_crop", (size,), EXACT) for size in ([21, 31], [45, 20], [43, 61])),
    *((T.Pad([1, 2, 3, 9], 0, mode), "pad", ([1, 2, 3, 9], 0, mode), EXACT) for mode in ("edge", "reflect")),
    (T.Pad([5, 2], 0, "symmetric"), "pad", ([5, 2], 0, "symmetric"), EXACT),
    (T.Pad([-3, 2], 0.5), "pad", ([-3, 2], 0.5), EXACT),
    *(
        (T.Resize(size, mode, None, antialias), "resize", (size, mode, None, antialias), CLOSE)
        for size in ([9], [31, 75], [97])
        for mode in (BILINEAR, BICUBIC)
        for antialias in (True, False)
    ),
    (T.Resize([23, 91], NEAREST), "resize", ([23, 91], NEAREST), EXACT),
    (T.Resize(30, max_size=35), "resize", ([30], BILINEAR, 35), CLOSE),
    (T.ColorJitter(brightness=(1.6, 1.6)), "adjust_brightness", (1.6,), CLOSE),
    (T.ColorJitter(contrast=(1.7, 1.7)), "adjust_contrast", (1.7,), 2e-4),
    (T.ColorJitter(saturation=(0.3, 0.3)), "adjust_saturation", (0.3,), 2e-4),
    (T.ColorJitter(hue=(0.1, 0.1)), "adjust_hue", (0.1,), CLOSE),
    (T.ColorJitter(hue=(1 / 3, 1 / 3), hue_mode="rotation"), "adjust_hue", (1 / 3,), CLOSE),
    (T.RandomGrayscale(1), "rgb_to_grayscale", (3,), 2e-4),
    (T.Normalize([0.1, 0.2, 0.3], [1, 2, 3]), "normalize", ([0.1, 0.2, 0.3], [1, 2, 3]), CLOSE),
]


def ways(transform, function):
    return [function, *(T.Compose([transform], backend=backend) for backend in ("torch", "numba"))]


@pytest.mark.parametrize(("transform", "name", "arguments", "tolerance"), CASES, ids=lambda value: str(value)[:40])
def test_fixed_parameters(transform, name, arguments, tolerance, photos):
    images = photos / 255
    for way in ways(transform, lambda batch: getattr(F, name)(batch, *arguments)):
        torch.testing.assert_close(way(images), getattr(V, name)(images, *arguments), atol=tolerance, rtol=0)
        if not getattr(transform, "fill", 0) and getattr(transform, "interpolation", "") != "bicubic":
            torch.testing.assert_close(way(photos), way(images), atol=tolerance and 1e-6, rtol=0)


@pytest.mark.parametrize(
    ("transform", "name", "options"),
    [
        (T.RandomRotation((25, 25)), "rotate", {"angle": 25}),
        (T.RandomRotation((-70, -70), expand=True), "rotate", {"angle": -70, "expand": True}),
        (T.RandomRotation((10, 10), center=(5, 30)), "rotate", {"angle": 10, "center": [5, 30]}),
        (
            T.RandomAffine((15, 15), None, (1.3, 1.3), (10, 10, -5, -5)),
            "affine",
            {"angle": 15, "translate": [0, 0], "scale": 1.3, "shear": [10, -5]},
        ),
    ],
)
def test_warps(transform, name, options, photos):
    oracle = partial(getattr(V, name), interpolation=BILINEAR, **options)
    inside = oracle(torch.ones(photos.shape)) > 0.9999
    for way in ways(transform, partial(getattr(F, name), **options)):
        error = (way(photos) - oracle(photos / 255)).abs()
        assert error[inside].max() < CLOSE
        assert error.max() < 0.01  # the one-pixel fade into the fill


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_quarter_turns_are_exact(turns, photos):
    transform = T.RandomRotation((90 * turns,) * 2, expand=True)
    for way in ways(transform, partial(F.rotate, angle=90 * turns, expand=True)):
        assert torch.equal(way(photos), photos.rot90(turns, (2, 3)) / 255)


@pytest.mark.parametrize("first", [("ToTensor",), ("ToDtype", torch.float32, True), ("ToDtype", torch.float32)])
def test_a_later_dtype_keeps_the_scale(first, photos):
    name, *arguments = first
    theirs = v2.ToDtype(torch.float32, scale=True) if name == "ToTensor" else v2.ToDtype(*arguments)
    ours = T.Compose([getattr(T, name)(*arguments), T.ToDtype(torch.float16)])
    torch.testing.assert_close(ours(photos), v2.Compose([theirs, v2.ToDtype(torch.float16)])(photos))


def test_random_boxes_follow_torchvisions_distributions():
    images = torch.zeros(1500, 1, 60, 100)
    draw, frame = Draw(sample_keys(0, len(images))), frame_of(images, None)
    crop, _ = T.RandomResizedCrop(8).describe(draw, frame)
    theirs = [v2.RandomResizedCrop(8).make_params([image]) for image in images]
    for ours, key in zip([*crop.corner.T, *crop.size.T], ("left", "top", "width", "height"), strict=True):
        assert stats.ks_2samp(ours, [each[key] for each in theirs]).pvalue > 0.001
    erase = T.RandomErasing().describe(draw, frame)
    theirs = [v2.RandomErasing().make_params([image]) for image in images]
    for ours, key in zip([*erase.start.T, *(erase.stop - erase.start).T], "jiwh", strict=True):
        assert stats.ks_2samp(ours, [each[key] for each in theirs]).pvalue > 0.001


@pytest.mark.parametrize(
    "name", sorted(set(T.__all__) & set(dir(v2)) - {"Transform", "InterpolationMode", "AutoAugmentPolicy", "Lambda"})
)
def test_transforms_have_torchvisions_arguments_in_order(name):
    assert positional(getattr(T, name).__init__) == positional(getattr(v2, name).__init__)


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
