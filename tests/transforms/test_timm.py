"""`TimmAugment` and `from_timm` against timm itself."""

import collections
import random

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from scipy import stats

import lit_aug.transforms as T
from lit_aug import InputError, recipes
from lit_aug.core.random import Draw, hash_keys
from lit_aug.engine.frame import frame_of
from lit_aug.transforms import _timm, _timm_ops

timm = pytest.importorskip("timm")
theirs = pytest.importorskip("timm.data.auto_augment")

PHOTO = Image.fromarray(skimage.data.astronaut()).resize((72, 64), Image.Resampling.BOX)


def batch_of(picture):
    return torch.from_numpy(np.array(picture)).movedim(-1, 0)[None]


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("magnitude", [3, 9])
@pytest.mark.parametrize("name", sorted(_timm_ops.timm_ops(0.45).keys() - {"GaussianBlurRand"}))
def test_each_op_at_a_fixed_magnitude(name, magnitude, backend, monkeypatch):
    monkeypatch.setattr(_timm_ops, "RAND", [name])
    ours = T.Compose([T.TimmAugment(f"rand-n1-p1-m{magnitude}", interpolation="bilinear")], backend=backend)
    op = theirs.AugmentOp(name, 1, magnitude, {"img_mean": (128,) * 3, "interpolation": Image.Resampling.BILINEAR})
    random.seed(0)
    expected = torch.cat([batch_of(op(PHOTO)) for _ in range(12)]).unique(dim=0).float()  # one for each sign
    results = 255 * ours(batch_of(PHOTO).expand(12, -1, -1, -1), seed=0)
    errors = (results[:, None] - expected).abs().flatten(2)
    assert set(errors.mean(2).argmin(1).tolist()) == set(range(len(expected)))
    # Pillow cuts its results off to whole levels, has hard edges, and blurs with boxes.
    assert errors.mean(2).amin(1).max() < (1.6 if name.startswith(("Rot", "Shear", "Trans", "Gauss")) else 1)
    assert errors.median(2).values.amin(1).max() <= 1


def timms_draws(config, count, monkeypatch):
    """For each sample, its ops with their amounts."""
    drawn = []
    for name, function in theirs.NAME_TO_OP.items():
        record = lambda image, *amount, name=function.__name__, **_: drawn[-1].append((name, *(amount or [0]))) or image  # noqa: E731
        monkeypatch.setitem(theirs.NAME_TO_OP, name, record)
    transform = (theirs.rand_augment_transform if config.startswith("rand") else theirs.auto_augment_transform)(
        config, {"x": 0}
    )
    random.seed(0), np.random.seed(0)
    for _ in range(count):
        drawn.append([])
        transform(None)
    return drawn


def our_draws(config, count, monkeypatch):
    names = {
        "autocontrast": "auto_contrast",
        "saturation": "color",
        "translate_x": "translate_x_rel",
        "translate_y": "translate_y_rel",
    }
    transform, slots = T.TimmAugment(config), []
    monkeypatch.setattr(_timm, "slot_steps", lambda choices, *_: slots.append(choices) or ())
    list(transform.describe(Draw(hash_keys(0, np.arange(count))), frame_of(torch.empty(count, 3, 1, 1), None)))
    actions = [_timm_ops.timm_ops(0.45)[name].op.action for name in transform._weights]
    drawn = [
        [(actions[slot.chosen[row]], slot.amount[row]) for slot in slots if slot.chosen[row] >= 0]
        for row in range(count)
    ]
    return [
        [(names.get(name, name), amount * (255 if "solarize" in name else 1)) for name, amount in row] for row in drawn
    ]


@pytest.mark.parametrize(
    "config",
    [
        "rand-m9-mstd0.5-inc1",
        "rand-m7-n3-p0.7-mstd101",
        "rand-m12-mmax15-mstd2-tweights",
        "original-mstd0.5",
        "originalr",
        "v0",
        "v0r",
    ],
)
def test_thousands_of_draws_have_timms_ops_magnitudes_and_untouched_samples(config, monkeypatch):
    ours, expected = (draws(config, 6000, monkeypatch) for draws in (our_draws, timms_draws))
    for length in range(4):
        assert np.mean([len(row) == length for row in ours]) == pytest.approx(
            np.mean([len(row) == length for row in expected]), abs=0.025
        )
    amounts = [collections.defaultdict(list) for _ in range(2)]
    for by_name, rows in zip(amounts, (ours, expected), strict=True):
        for name, amount in (entry for row in rows for entry in row):
            by_name[name].append(round(float(amount), 6))
    assert amounts[0].keys() == amounts[1].keys()
    for name, own in amounts[0].items():
        other = amounts[1][name]
        assert abs(len(own) - len(other)) < 4 * (len(own) + len(other)) ** 0.5, name
        assert stats.ks_2samp(own, other).pvalue > 1e-4, name


@pytest.mark.parametrize("config", ["augmix-m5-w2-d2", "3a", "rand-t3a-m8", "rand-t3aw-n3"])
def test_the_other_policies_change_a_picture_as_much_as_timms(config):
    options = {"auto_augment": config, "scale": (1, 1), "ratio": (72 / 64,) * 2, "hflip": 0, "color_jitter": None}
    transform = timm.data.create_transform((64, 72), True, mean=(0.5,) * 3, std=(1,) * 3, **options)
    random.seed(0), np.random.seed(0)
    expected, plain = torch.stack([transform(PHOTO) for _ in range(300)]), batch_of(PHOTO) / 255 - 0.5
    ours = recipes.from_timm(None, True, size=(64, 72), mean=0.5, std=1, **options)(
        batch_of(PHOTO).expand(300, -1, -1, -1), seed=0
    )
    torch.testing.assert_close((ours - plain).abs().mean(), (expected - plain).abs().mean(), rtol=0.15, atol=0)


@pytest.mark.parametrize(
    "config",
    [
        "resnet18.a1_in1k",
        "vit_base_patch16_224.augreg_in1k",
        {"input_size": (3, 96, 96), "crop_pct": 1.0, "crop_mode": "squash", "interpolation": "bicubic"},
        {"input_size": (3, 96, 96), "crop_mode": "border", "crop_pct": 0.95},
        {"input_size": (3, 64, 112), "crop_border_pixels": 5},
    ],
    ids=str,
)
def test_evaluation_is_within_half_a_level_of_timms(config):
    with torch.device("meta"):
        source = timm.create_model(config) if isinstance(config, str) else config
    resolved = timm.data.resolve_model_data_config(source) if isinstance(config, str) else config
    expected, std = (
        timm.data.create_transform(**resolved),
        torch.tensor(resolved.get("std", T.IMAGENET_STD)).view(3, 1, 1),
    )
    assert repr(recipes.from_timm(source)) == repr(recipes.from_timm(config)) == repr(recipes.from_timm(resolved))
    for photo in map(
        Image.fromarray, (skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket().swapaxes(0, 1).copy())
    ):
        assert (255 * std * (recipes.from_timm(source)(batch_of(photo))[0] - expected(photo))).abs().mean() < 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.TimmAugment("rnd-m9"), "did you mean 'rand'"),
        (lambda: T.TimmAugment("rand-m9-mstd"), "'mstd', but 'rand' takes"),
        (lambda: T.TimmAugment("original-m9"), "'original' takes mstd"),
        (lambda: T.TimmAugment("rand-p2"), "p in config"),
        (lambda: recipes.from_timm(re_count=2), "re_count only as 1"),
        (lambda: recipes.from_timm(auto_agument="v0"), "did you mean 'auto_augment'"),
        (lambda: recipes.from_timm("no_such_net"), "must name a timm model"),
        (lambda: recipes.from_timm(torch.nn.ReLU()), "must be a timm model"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make()
