"""Each sample is made again with torchvision's functions, from nothing but the numbers that `draws` gives."""

import json
import math

import numpy as np
import pytest
import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as V

import lit_aug.transforms as T
from lit_aug import InputError
from lit_aug.engine import Apply, Crop, Erase, Rescale, Warp
from tests.transforms.examples import EXAMPLES, example_input, name_of

BILINEAR = {"interpolation": V.InterpolationMode.BILINEAR, "fill": [0.0]}
BOX = ("top", "left", "height", "width")
FACTORS = {
    "brightness": V.adjust_brightness,
    "contrast": V.adjust_contrast,
    "saturation": V.adjust_saturation,
    "hue": V.adjust_hue,
    "sharpness": V.adjust_sharpness,
    "gamma": V.adjust_gamma,
    "channels": V.permute_channels,
    "threshold": V.solarize,
    "sigma": lambda image, sigma: V.gaussian_blur(image, 5, sigma),
    "quarters": lambda image, quarters: image.rot90(quarters, (1, 2)),
    "flip": lambda image, flip: image.flip({"horizontal": 2, "vertical": 1}[flip]),
}


def with_op(image, op, magnitude=0):
    """torchvision counts a factor from 0, and is exact in bytes where an op works on levels."""
    magnitude -= op in ("Brightness", "Color", "Contrast", "Sharpness")
    is_in_bytes = op in ("Posterize", "Equalize")
    image = (image * 255).round().byte() if is_in_bytes else image
    policy = v2.RandAugment(fill=0)
    image = policy._apply_image_or_video_transform(image, op, magnitude, BILINEAR["interpolation"], policy._fill)
    return image / 255 if is_in_bytes else image


def redone(image, entries):
    for entry in entries:
        numbers = {name: each for name, each in entry.items() if name not in ("transform", "view", "chain")}
        if "op" in numbers:
            image = with_op(image, **numbers)
        elif "value" in numbers:
            image = V.erase(image, *map(numbers.get, BOX), torch.tensor(numbers["value"]).reshape(-1, 1, 1))
        elif "endpoints" in numbers:
            height, width = image.shape[1:]
            image = V.perspective(image, [[0, 0], [width, 0], [width, height], [0, height]], **numbers, **BILINEAR)
        elif "angle" in numbers:
            image = (V.affine if "shear" in numbers else V.rotate)(image, **numbers, **BILINEAR)
        else:
            if "top" in numbers:
                image = V.crop(image, *map(numbers.pop, BOX))
            if "size" in numbers:
                image = V.resize(
                    image, numbers.pop("size"), V.InterpolationMode(numbers.pop("interpolation", "bilinear"))
                )
            for name, value in numbers.items():
                image = FACTORS[name](image, value)
    return image.clamp(0, 1)


@pytest.fixture
def images(photos):
    return photos.repeat(6, 1, 1, 1) / 255


def assert_alike(found, expected):
    """torchvision darkens the edge of a warp twice, so a few pixels may differ."""
    assert found.shape == expected.shape
    assert (found.clamp(0, 1) - expected).abs().quantile(0.85) < 2e-3


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomResizedCrop((20, 24), interpolation="random", p=0.7), T.RandomHorizontalFlip()],
        [T.RandomCrop(36, padding=5), T.RandomQuarterTurn(), T.RandomFlip((0, 1))],
        [T.RandomRotation(200, p=0.7), T.RandomRotation(20)],
        [T.RandomAffine(40, (0.2, 0.1), (1, 1.4), (-10, 10, -5, 5))],
        [T.RandomPerspective(0.3)],
        [T.RandomZoomOut(side_range=(1, 1.5)), T.RandomResize(50, 60), T.CenterCrop(40)],
        [T.ColorJitter(0.4, 0.4, 0.4, 0.2, hue_mode="hsv", p=0.8), T.RandomGrayscale(0.3)],
        [T.RandomPhotometricDistort(), T.RandomGamma(), T.RandomSolarize(0.7), T.RandomAdjustSharpness(3)],
        [T.RandomErasing(value=(0.1, 0.5, 0.9), scale=(0.2, 0.3)), T.GaussianBlur(5, p=0.5)],
        [T.CoarseDropout((1, 3), 0.5, 0.5, fill=0.5)],
        [T.RandomChoice([T.RandomRotation(30), T.RandomApply([T.ColorJitter(0.5), T.RandomVerticalFlip()])])],
        [T.TrivialAugmentWide(p=0.8)],
        [T.RandAugment(1, 20)],
    ],
    ids=lambda steps: name_of(steps[0]),
)
def test_torchvision_makes_the_same_of_the_numbers(images, steps):
    pipeline = T.Compose(steps, fuse=False, backend="torch")
    for image, result, entries in zip(images, pipeline(images, seed=3), pipeline.draws(images, seed=3), strict=True):
        assert_alike(result, redone(image, entries))


@pytest.mark.parametrize("transform", EXAMPLES, ids=name_of)
def test_every_transform_gives_plain_data_and_lists_the_samples_that_it_changes(photos, transform):
    batch = example_input(transform, photos)
    draws = transform.draws(batch, seed=1)
    assert json.loads(json.dumps(draws)) == draws == transform.draws(batch, seed=1)
    assert str(draws).count("sample ") >= len(draws) == len(batch)
    if not all(draws):
        pipeline = T.Compose([transform], backend="torch")
        before, after = T.Compose([], backend="torch")(batch), pipeline(batch, seed=1)
        for row in (row for row, entries in enumerate(draws) if not entries):
            torch.testing.assert_close(after[row], before[row])


def test_fusing_changes_no_draw_and_mixed_sizes_count_in_their_own_pixels(images):
    steps = [T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ColorJitter(0.3)]
    sizes, keys = torch.tensor([[40, 56], [20, 30]]).repeat(12, 1), torch.arange(24) * 7
    draws = T.Compose(steps).draws({"picture": images}, seed=keys, sizes=sizes, roles={"picture": "image"})
    assert draws == T.Compose(steps, fuse=False).draws(images, seed=keys, sizes=sizes)
    for image, result, entries in zip(images, T.Compose(steps)(images, seed=keys, sizes=sizes), draws, strict=True):
        assert_alike(result, redone(image, entries))


@pytest.mark.parametrize("views", [T.MultiView(T.RandomResizedCrop(12), 3), T.TenCrop(9)], ids=name_of)
def test_each_view_has_its_own_entries_after_those_that_they_share(images, views):
    pipeline = T.Compose([T.RandomVerticalFlip(), views], backend="torch")
    draws = pipeline.draws(images, seed=0)
    for view, batch in enumerate(pipeline(images, seed=0)):
        for image, result, entries in zip(images, batch, draws, strict=True):
            own = [each for each in entries if each.get("view", view) == view]
            if "flip" in own[-1]:  # an entry's numbers are in the order of application
                own[-1:] = {"flip": own[-1]["flip"]}, {name: own[-1][name] for name in BOX}
            assert_alike(result, redone(image, own))


def test_mixing_names_the_partner_and_its_share(images):
    mix = T.RandomChoice([T.MixUp(num_classes=24), T.CutMix(num_classes=24, p=0.7)])
    batch = images, torch.arange(24)
    draws, (mixed, labels) = mix.draws(batch, seed=0), mix(batch, seed=0)
    assert {entries[0]["transform"] if entries else None for entries in draws} == {"MixUp", "CutMix", None}
    for row, entries in enumerate(draws):
        expected = images[row].clone()
        for entry in entries:
            partner = images[entry["partner"]]
            assert labels[row, entry["partner"]].item() == pytest.approx(entry["share"])
            if entry["transform"] == "MixUp":
                expected = expected.lerp(partner, entry["share"])
            else:
                V.crop(expected, *map(entry.get, BOX)).copy_(V.crop(partner, *map(entry.get, BOX)))
        torch.testing.assert_close(mixed[row], expected)


def test_augmix_gives_its_weights_and_each_chains_ops(images):
    augmix = T.AugMix(chain_depth=1, severity=10, p=0.8)
    for image, result, entries in zip(images, augmix(images, seed=0), augmix.draws(images, seed=0), strict=True):
        first, *weights = entries[0]["weights"] if entries else [1]
        chains = [redone(image, [each for each in entries if each.get("chain") == n]) for n in range(len(weights))]
        expected = first * image + sum(map(torch.mul, chains, weights))
        assert (result - expected).abs().median() < 2e-3


def test_policies_give_their_own_names_in_order(images):
    listed = T.AutoAugment([[("FlipLR", 1, 0), ("-Brightness", 1, 1), ("Rotate", 0, 1)]]).draws(images, seed=0)
    assert {tuple(each["op"] for each in entries) for entries in listed} == {("FlipLR", "-Brightness")}
    timm = T.TimmAugment("rand-m10-n1-p1-inc1").draws(images.repeat(9, 1, 1, 1), seed=0)
    rotations = {(each["magnitude"], each.get("interpolation")) for (each,) in timm if each["op"] == "Rotate"}
    assert rotations == {(30, None), (-30, None), (30, "bicubic"), (-30, "bicubic")}
    learned = T.LearnablePolicy(["Color", "Equalize"], num_ops=1)
    with learned.traced() as trace:
        learned(images, seed=0)
    assert [each["op"] for (each,) in learned.draws(images, seed=0)] == [learned.ops[i] for i in trace.slots[0]]


def lifted(image, amount):
    return image + amount[:, None, None, None]


def test_a_users_transform_is_read_from_its_steps(images):
    class Own(T.Transform):
        def describe(self, draw, frame):
            self.angles, self.lifts = draw.uniform(-90, 90), draw.uniform()
            cos, sin = 2 * np.cos(np.deg2rad(self.angles)), 2 * np.sin(np.deg2rad(self.angles))
            linear = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)
            matrix = np.tile(np.eye(3), (frame.batch_size, 1, 1))
            matrix[:, :2, :2], matrix[:, :2, 2] = (
                linear,
                np.add(frame.center, (3, 0)) - (linear @ frame.center[..., None])[..., 0],
            )
            return Warp(matrix), Apply(lifted, (self.lifts,)), Erase(0, (4, 2), 0.5), Crop((1, 2), 8)

    own = Own()
    first, second = own.draws(images, seed=0)[5]
    moved = {"angle": pytest.approx(own.angles[5]), "translate": [3, 0], "scale": [2, 2], "shear": 0}
    erased = {"top": 0, "left": 0, "height": 2, "width": 4, "value": 0.5}
    assert first == {"transform": "Own", **moved, "amount": own.lifts[5], **erased}
    assert second == {"transform": "Own", "top": 2, "left": 1, "height": 8, "width": 8}


def test_a_users_note_takes_the_place_of_the_steps(images):
    class Exposure(T.Transform):
        def describe(self, draw, frame):
            self.note(draw, stops=(stops := draw.integers(-3, -1))[: self.count], unit="EV", rows=self.rows)
            return Rescale(2.0 ** stops[:, None], rows=self.rows)

    exposure = Exposure(p=0.5)
    exposure.count = exposure.rows = None
    draws = exposure.draws(images, seed=0)
    assert {tuple(entries[0]) for entries in draws if entries} == {("transform", "stops", "unit")}
    gains = torch.tensor([math.prod(2.0 ** each["stops"] for each in entries) for entries in draws])
    torch.testing.assert_close(exposure(images, seed=0), images * gains.view(-1, 1, 1, 1))
    exposure.count, exposure.p, exposure.rows = None, 1, np.arange(24) == 3
    assert [row for row, entries in enumerate(exposure.draws(images, seed=0)) if entries] == [3]
    exposure.count = 2
    with pytest.raises(InputError, match="stops needs one row per sample"):
        exposure.draws(images, seed=0)


def test_opaque_code_is_run_for_the_size_that_it_leaves(images):
    def halve(batch):
        return batch[..., ::2, ::2]

    pipeline = T.Compose([halve, T.RandomCrop(16)], backend="torch")
    for image, result, (first, crop) in zip(
        images, pipeline(images, seed=0), pipeline.draws(images, seed=0), strict=True
    ):
        assert first == {"transform": "halve"}
        assert torch.equal(result, redone(halve(image), [crop]))


def test_volumes_empty_batches_and_a_forward_of_the_users():
    volumes = torch.rand(2, 1, 6, 8, 10)
    (entry,), _ = (crop := T.RandomCrop((2, 3, 4))).draws(volumes, seed=0)
    box = [
        slice(entry[start], entry[start] + entry[side])
        for start, side in zip(("front", *BOX[:2]), ("depth", *BOX[2:]), strict=True)
    ]
    assert torch.equal(T.Compose([crop], backend="torch")(volumes, seed=0)[0, 0], volumes[0, 0][tuple(box)])
    assert crop.draws(volumes[:0], seed=0) == []
    crop.register_forward_pre_hook(lambda _, batch: batch[0].flip(0))
    with pytest.raises(InputError, match="hooks"):
        crop.draws(volumes, seed=0)
