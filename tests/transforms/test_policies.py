import copy
import pickle
import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms import v2

import lit_aug.functional as F
import lit_aug.transforms as T
from experiments.device_ops import DeviceOps
from lit_aug import DataError, InputError
from lit_aug.core.random import sample_keys
from lit_aug.engine import Draw
from lit_aug.engine.frame import frame_of
from lit_aug.transforms._op_table import as_arrays, named_ops

BACKENDS = ["torch", "numba"]
TABLE = named_ops()
PILLOW = {
    "brightness": (lambda picture, x: ImageEnhance.Brightness(picture).enhance(x), 2),
    "contrast": (lambda picture, x: ImageEnhance.Contrast(picture).enhance(x), 2),
    "rounded_contrast": (lambda picture, x: ImageEnhance.Contrast(picture).enhance(x), 2),
    "saturation": (lambda picture, x: ImageEnhance.Color(picture).enhance(x), 2),
    "sharpness": (lambda picture, x: ImageEnhance.Sharpness(picture).enhance(x), 2),
    "autocontrast": (lambda picture, _: ImageOps.autocontrast(picture), 2),
    "equalize": (lambda picture, _: ImageOps.equalize(picture), 1e-3),
    "posterize": (lambda picture, x: ImageOps.posterize(picture, round(x)), 1e-3),
    "solarize": (lambda picture, x: ImageOps.solarize(picture, round(x * 255, 4)), 1e-3),
    "flip_x": (lambda picture, _: ImageOps.mirror(picture), 1e-3),
    "flip_y": (lambda picture, _: ImageOps.flip(picture), 1e-3),
    "invert": (lambda picture, _: ImageOps.invert(picture), 1e-3),
}


def drawn(policy, images, seed=0):
    """For each slot, every sample's position in the pool and its amount."""
    draw, frame = Draw(sample_keys(seed, len(images))).fork(type(policy).__name__, 1), frame_of(images, None)
    slots, pool = enumerate(policy.slots(draw)), as_arrays(tuple(policy._pool))
    return [(chosen, policy._amounts(draw.fork("slot", n), frame, pool, chosen, size)) for n, (chosen, size) in slots]


def assert_like_pillow(result, images, action, amounts):
    function, tolerance = PILLOW[action]
    for ours, image, amount in zip(result, images, amounts, strict=True):
        expected = np.asarray(function(Image.fromarray(image.permute(1, 2, 0).numpy()), float(amount)))
        assert np.abs(ours.permute(1, 2, 0).numpy() * 255 - expected).max() <= tolerance


def test_there_are_36_names():
    assert len(set(T.OP_NAMES)) == 36


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", [name for name, op in TABLE.items() if op.action in PILLOW])
def test_named_colour_ops_match_pillow(name, backend, photos):
    images, op = torch.cat([photos, photos // 3 + 40, photos * 0 + 77]), T.NamedOp(name)
    ((_, amounts),) = drawn(op, images)
    assert_like_pillow(T.Compose([op], backend=backend)(images, seed=0), images, TABLE[name].action, amounts)


def test_functions_and_single_transforms_match_pillow(photos):
    bits, levels, factors = torch.tensor([[1, 3, 6, 8], [0, 77, 128, 255], [0, 0.5, 1.5, 2]])
    assert_like_pillow(F.posterize(photos, bits), photos, "posterize", bits)
    assert_like_pillow(F.solarize(photos, levels), photos, "solarize", levels.double() / 255)
    assert_like_pillow(F.adjust_sharpness(photos, factors), photos, "sharpness", factors)
    for action, function, transform, amount in [
        ("autocontrast", F.autocontrast, T.RandomAutocontrast(1), 0),
        ("equalize", F.equalize, T.RandomEqualize(1), 0),
        ("invert", F.invert, T.RandomInvert(1), 0),
        ("posterize", lambda images: F.posterize(images, 2), T.RandomPosterize(2, 1), 2),
        ("solarize", lambda images: F.solarize(images, 128), T.RandomSolarize(128, 1), 128 / 255),
        ("sharpness", lambda images: F.adjust_sharpness(images, 2), T.RandomAdjustSharpness(2, 1), 2),
    ]:
        for result in (function(photos), transform(photos)):
            assert_like_pillow(result, photos, action, [amount] * 4)


def test_solarize_takes_its_threshold_on_the_scale_of_uint16():
    solarize, images = T.RandomSolarize(32768, 1), torch.tensor([[[[13107, 32767, 32768, 65535]]]]).to(torch.uint16)
    torch.testing.assert_close(solarize(images), torch.tensor([[[[13107, 32767, 32767, 0]]]]) / 65535)
    assert "solarize" in solarize.explain(device="cpu")


def torchvisions_op(image, name, amount):
    bilinear = v2.InterpolationMode.BILINEAR
    return v2.RandAugment()._apply_image_or_video_transform(image, name, amount, bilinear, {"others": None})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("policy", [T.RandAugment(1, 17), T.TrivialAugmentWide()], ids=["rand", "trivial"])
def test_every_sample_gets_one_of_torchvisions_results(policy, backend, photos):
    images, space = photos.repeat(30, 1, 1, 1), getattr(v2, policy.name)._AUGMENTATION_SPACE
    result, ((chosen, amounts),) = T.Compose([policy], backend=backend)(images, seed=0), drawn(policy, images)
    names = list(T._op_table.RAND_AUGMENT)
    assert {names[position] for position in chosen} == set(space)
    for ours, image, position, amount in zip(result, images, chosen, amounts, strict=True):
        name, op = names[position], policy._pool[position]
        magnitude = {"Posterize": round(amount), "Solarize": amount}.get(name, amount - op.neutral)
        if (allowed := space[name][0](31, 40, 56)) is not None:
            allowed = (allowed + 1e-5).trunc() if name.startswith("Translate") else allowed
            assert ((allowed[17] if policy.name == "RandAugment" else allowed) - abs(magnitude)).abs().min() < 1e-5
        if name in ("Posterize", "Equalize"):
            expected = torchvisions_op(image, name, magnitude) / 255
        else:
            expected = torchvisions_op(image / 255, name, magnitude - 1e-6 * (name == "Solarize"))
        assert (ours - expected).abs().max() < 1 / 255, name


@pytest.mark.parametrize("name", ["imagenet", "cifar10", "svhn"])
def test_auto_augment_follows_the_published_tables(name):
    theirs, names = v2.AutoAugment(v2.AutoAugmentPolicy(name)), list(T._op_table.AUTO_AUGMENT)
    slots = drawn(T.AutoAugment(v2.AutoAugmentPolicy(name)), torch.empty(20000, 3, 8, 8, device="meta"))
    for slot, (chosen, _) in enumerate(slots):
        for position, op in enumerate(names):
            expected = sum(each[slot][1] for each in theirs._policies if each[slot][0] == op) / 25
            assert (chosen == position).mean() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", [name for name, op in TABLE.items() if op.has_magnitude])
def test_magnitude_zero_is_the_identity_and_strengths_are_uniform(name):
    images, op = torch.rand(3, 3, 9, 11), TABLE[name]
    images[..., 0] = 1
    for backend in BACKENDS:
        torch.testing.assert_close(T.Compose([T.NamedOp(name, 0)], backend=backend)(images), images, atol=1e-6, rtol=0)
    ((_, amounts),) = drawn(T.NamedOp(name, 0.5), torch.empty(4000, 3, 1, 1))
    quantiles = np.quantile((amounts - op.neutral) * 2 + op.neutral, [0, 0.25, 0.5, 0.75, 1])
    assert quantiles == pytest.approx(np.linspace(op.low, op.high, 5), abs=0.03 * (op.high - op.low))


def test_harmful_ops_ignore_the_magnitude_and_destroy(photos):
    for name in (name for name, op in TABLE.items() if op.harmful):
        result = T.NamedOp(name, 0)(photos, seed=0)
        assert torch.equal(result, T.NamedOp(name, 1)(photos, seed=0))
        assert (result - photos / 255).abs().mean() > 0.1
    assert not T.NamedOp("BTranslateX")(photos)[..., :43].any()
    assert not T.NamedOp("BTranslateY-")(photos)[..., 10:, :].any()
    ((_, moves),) = drawn(T.NamedOp("TranslateX", translate_pixels=20), torch.empty(999, 3, 200, 200, device="meta"))
    assert (moves.min(), moves.max()) == pytest.approx((-20, 20), abs=0.3)


@pytest.mark.parametrize("name", [name for name, op in TABLE.items() if op.has_magnitude])
def test_gradients_reach_image_and_magnitude_and_leave_the_result_alone(name, photos):
    images, magnitude = (photos / 255).requires_grad_(), torch.tensor(0.8, requires_grad=True)
    result = T.NamedOp(name, magnitude)(images, seed=0)
    assert (result - T.NamedOp(name, 0.8)(images.detach(), seed=0)).abs().max() < 1 / 255
    (result * torch.rand_like(result)).sum().backward()
    assert all(each.isfinite().all() and each.any() for each in (images.grad, magnitude.grad))
    assert T.NamedOp(name, magnitude)(images.to("meta")).requires_grad


@pytest.mark.parametrize("name", ["Rotate", "ShearX", "TranslateY", "Contrast", "Color", "-Brightness", "Sharpness"])
def test_smooth_ops_pass_gradcheck(name):
    inputs = torch.rand(2, 3, 6, 7, dtype=torch.float64) * 0.2 + 0.4, torch.tensor(0.37, dtype=torch.float64)

    def op(images, magnitude):
        return T.NamedOp(name, magnitude)(images, seed=0)

    assert torch.autograd.gradcheck(op, [each.requires_grad_() for each in inputs], fast_mode=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_policies_see_only_true_pixels(backend, photos):
    images, keys = photos.repeat(16, 1, 1, 1), torch.arange(64)
    pipeline = T.Compose([T.RandAugment(), T.GaussianBlur(5), T.RandomPerspective(), T.Resize((9, 9))], backend=backend)
    sizes = torch.tensor([[30, 37], [40, 56]]).repeat_interleave(32, 0)
    alone = pipeline(images[:32, :, :30, :37], seed=keys[:32])
    assert (pipeline(images, seed=keys, sizes=sizes)[:32] - alone).abs().max() < 1 / 255


def test_the_cost_is_not_ops_times_batch():
    images = torch.empty(280, 3, 64, 64, dtype=torch.uint8, device="meta")
    with DeviceOps() as ops:
        T.RandAugment(1)(images, seed=0)
    assert ops.names.count("aten.grid_sampler_2d.default") == 1
    assert sum(ops.sizes) < 25 * 4 * images.numel()  # all 14 ops on the whole batch would write over 100 times its size


def test_random_choice_and_apply_decide_per_sample(photos):
    images = photos[:1].expand(400, -1, -1, -1)
    choices = [T.RandomInvert(1), T.RandomHorizontalFlip(1), T.Compose([T.RandomVerticalFlip(1), T.RandomInvert(1)])]
    choice = T.RandomChoice([*choices, torch.sqrt], p=[1, 2, 1, 1])
    result = choice(images, seed=0)
    shares = [(result - each(images)).abs().flatten(1).amax(1).lt(1e-6).float().mean() for each in choice]
    assert shares == pytest.approx([0.2, 0.4, 0.2, 0.2], abs=0.06)
    assert sum(shares) == pytest.approx(1)
    plan = T.RandomChoice([T.RandomRotation(9), T.ColorJitter(1), T.RandomAffine(9)]).explain()
    assert re.findall(r"stage \d", plan) == ["stage 1"]
    result = T.RandomApply(choices[:2], p=0.25)(images, seed=0)
    changed = (result != images / 255).flatten(1).any(1)
    assert changed.float().mean() == pytest.approx(0.25, abs=0.06)
    torch.testing.assert_close(result[changed], 1 - images[changed].flip(-1) / 255)


def test_views_are_independent_and_carry_their_masks(photos):
    view = T.Compose([T.RandomResizedCrop(16, interpolation="nearest"), T.RandomHorizontalFlip()])
    batch = {"image": photos, "mask": photos[:, 0], "label": torch.arange(4)}
    result = T.MultiView(view, 3)(batch, seed=0, sizes=[[40, 56], [30, 30], [20, 50], [40, 9]])
    assert result["label"] is batch["label"]
    assert len(torch.stack(result["image"]).unique(dim=0)) == 3
    for image, mask in zip(result["image"], result["mask"], strict=True):
        assert torch.equal(image[:, 0], mask / 255)
    assert [each.shape[-1] for each in T.MultiView([T.Resize((8, 8)), T.CenterCrop(5)])(photos)] == [8, 5]


def test_a_learnable_policy_learns_only_while_traced_and_exports(photos, tmp_path):
    policy = T.LearnablePolicy(["Rotate", "Color", "Solarize", "FlipLR"], p=0.8).to("meta", torch.float16)
    images = photos.repeat(8, 1, 1, 1)
    plain = policy(images, seed=0)
    assert not plain.requires_grad
    with policy.traced() as trace:
        result = policy(images, seed=0)
    assert (result - plain).abs().mean() < 1e-4
    assert torch.equal(trace.slots[0] < 0, trace.slots[1] < 0)
    assert torch.equal(plain[trace.slots[0] < 0], images[trace.slots[0] < 0] / 255)
    (result.square().mean() + policy.probabilities[0].log()).backward()
    assert torch.equal(policy.magnitudes.grad != 0, policy.has_magnitude)
    torch.optim.Adam(policy.parameters(), 0.3).step()
    learned = policy(images, seed=0)
    fresh = T.LearnablePolicy(policy.ops, p=0.8)
    fresh.load_state_dict(policy.state_dict())
    for other in (fresh, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))):
        assert torch.equal(other(images, seed=0), learned)
    policy.export(tmp_path / "policy.yaml")
    fixed = T.load_transform(tmp_path / "policy.yaml")
    assert fixed.probabilities == pytest.approx(policy.probabilities.tolist(), rel=1e-5)
    assert fixed.magnitudes == pytest.approx(policy.magnitudes.tolist(), rel=1e-5)
    with pytest.raises(DataError, match="stored policy has the ops"):
        T.LearnablePolicy(policy.ops[::-1]).load_state_dict(policy.state_dict())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: T.NamedOp("Rotat"), "did you mean 'Rotate'"),
        (lambda: T.RandAugment(ops=["Color", "solarize"]), "did you mean 'Solarize'"),
        (lambda: T.NamedOp("Rotate", 9), "magnitude must be between 0 and 1, got 9"),
        (lambda: T.RandAugment(2, 31), "magnitude must be between 0 and 30"),
        (lambda: T.AutoAugment([["Rotate"]]), r"\(op, chance, magnitude\)"),
        (lambda: T.RandomChoice([T.Identity()], [1, 2]), "p must be 1 weights"),
        (lambda: T.RandAugment()(torch.rand(1, 1, 8, 8, 8)), "2-D images"),
        (lambda: T.RandomSolarize(257)(torch.rand(1, 3, 8, 8).byte()), r"threshold.*0\.\.255"),
        (lambda: T.RandomSolarize(128)(torch.rand(1, 3, 8, 8)), r"threshold.*0\.\.1"),
        (lambda: T.Compose([T.MultiView(T.Identity()), T.Normalize(0, 1)]).explain(), "move Normalize inside"),
        (lambda: T.RandomApply([T.RepeatChannels()])(torch.rand(1, 1, 8, 8)), "some samples only"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(InputError, match=message):
        action()
