"""Hydra's lists and dicts do what Python's do, and stay in nothing that is built from them."""

import io
import pickle

import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import metrics, nn
from lit_aug.core.config import class_path, from_config, to_config
from tests.functional.calls import CALLS
from tests.transforms.examples import EXAMPLES, MIXES, example_input, name_of


def target(kind, *arguments, **options):
    return {"_target_": class_path(kind), "_args_": list(arguments), **options}


def for_hydra(config):
    """One of our configs, with `_target_` in the place of `class_path`."""
    if isinstance(config, dict) and "class_path" in config:
        return {"_target_": config["class_path"], **for_hydra(config["init_args"])}
    if isinstance(config, dict):
        return {key: for_hydra(value) for key, value in config.items()}
    return [for_hydra(each) for each in config] if isinstance(config, list) else config


def built_both_ways(config):
    """With Hydra's containers, and with Python's."""
    built, expected = instantiate(config), instantiate(config, _convert_="all")
    assert b"omegaconf" not in pickle.dumps(built)
    assert repr(built) == repr(expected)
    assert to_config(built) == to_config(expected)
    torch.save({"config": to_config(built), "state": built.state_dict()}, file := io.BytesIO())
    stored = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    expected.load_state_dict(stored["state"])
    return built, expected


FLIP = target(T.RandomHorizontalFlip)
FORMS = [  # that the examples' own configs lack
    target(T.Compose, [FLIP], roles={0: "image", 1: "ignore"}, spacing=[1, 2]),
    target(T.MultiView, [FLIP, FLIP]),
    target(T.Pad, [1], {"image": [1, 2, 3], "mask": 4}),
    target(T.Resize, [9, 11]),
    target(T.RandomRotation, [5, 10], center=[3, 4], fill=[1, 2, 3]),
    target(T.RandomErasing, 1, value=[1, 2, 3]),
    target(T.ColorHints, [1, 3], [2, 4]),
    target(T.RandAugment, ops=["Rotate", "Color"]),
    target(T.TrivialAugmentWide, ops=["Rotate", "Color"]),
]


@pytest.mark.parametrize(
    "example", EXAMPLES + MIXES + [instantiate(each, _convert_="all") for each in FORMS], ids=name_of
)
def test_transforms(example, photos):
    built, _ = built_both_ways(for_hydra(to_config(example)))
    batch = example_input(example, photos), torch.arange(4) % 2
    results = [
        T.Compose([each], backend="torch")(batch, seed=0) for each in (example, built, from_config(to_config(built)))
    ]
    torch.testing.assert_close(results[1:], results[:1] * 2, atol=0, rtol=0)


@pytest.mark.parametrize(
    "config", [*FORMS, target(T.RandomAffine, [[0, 1], 2, [3, 4]])], ids=lambda each: each["_target_"]
)
def test_other_forms_of_arguments(config):
    assert class_path(type(built_both_ways(config)[0])) == config["_target_"]


def test_assigned_arguments_and_those_of_a_call(photos):
    given = {"size": [8, 9], "roles": {"x": "image"}, "sizes": [[20, 30]] * 4, "spacing": [1, 2]}
    results = []
    for each in (OmegaConf.create(given), dict(given)):
        pipeline = T.Compose([T.RandomRotation(30), crop := T.RandomCrop(4)], backend="torch")
        crop.size, pipeline.roles, pipeline.spacing = each["size"], each["roles"], each["spacing"]
        assert b"omegaconf" not in pickle.dumps(pipeline)
        results.append(pipeline({"x": photos}, seed=0, **{key: each[key] for key in ("roles", "sizes", "spacing")}))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
@pytest.mark.parametrize("shared", [False, True])
def test_functions(call, shared, photos):
    def plain(argument):
        is_listed = torch.is_tensor(argument) and call.name not in ("colorized", "elastic")  # those take pictures
        if is_listed and shared and call.name != "paint_hints":
            return argument[0].tolist()
        return argument.tolist() if is_listed else argument

    function, images = getattr(F, call.name), call.prepare(photos)
    lists = [plain(each) for each in call.arguments]
    configs = [OmegaConf.create(each) if isinstance(each, list) else each for each in lists]
    try:
        expected = function(images, *lists)
    except ValueError as error:
        with pytest.raises(type(error)):
            function(images, *configs)
    else:
        torch.testing.assert_close(function(images, *configs), expected, atol=0, rtol=0)


def test_keywords_of_functions(photos):
    config = {"angle": 10, "translate": [1, 2], "scale": 1, "shear": [3, 4], "fill": [1, 2, 3], "center": [5, 6]}
    partial = instantiate({"_target_": "lit_aug.functional.affine", "_partial_": True, **config})
    torch.testing.assert_close(partial(photos), F.affine(photos, **config))


def layers():
    for dims in (1, 2, 3):
        ones, twos = [1] * dims, [2] * dims
        for name, arguments in {
            "Conv": (2, 2, twos, twos, ones, twos),
            "ConvTranspose": (2, 2, twos, twos, ones, ones, 1, True, twos),
            "MaxPool": (twos, twos, ones, twos),
            "AvgPool": (twos, twos, ones),
            "AdaptiveMaxPool": (twos,),
            "AdaptiveAvgPool": (twos,),
        }.items():
            yield target(getattr(nn, f"Complex{name}{dims}d"), *arguments), dims
    yield target(nn.ComplexUpsample, [9, 7]), 2
    yield target(nn.ComplexLayerNorm, [6, 6]), 2
    yield target(nn.ComplexUNet, 2, widths=[2, 4]), 2


@pytest.mark.parametrize(("config", "dims"), list(layers()), ids=lambda each: str(each).split(",")[0])
def test_complex_layers(config, dims):
    value = torch.randn(2, 2, *[6] * dims, dtype=torch.complex64)
    torch.testing.assert_close(*(layer(value) for layer in built_both_ways(config)))


BACKBONE = target(torch.nn.Sequential, target(torch.nn.Conv2d, 3, 2, 1), target(torch.nn.ReLU))
STATISTICS = {"mean": [0, 0.5, 1], "std": [1, 2, 3]}


@pytest.mark.parametrize(
    ("config", "count"),
    [
        (target(nn.SmallResNet, widths=[2, 4]), 1),
        (target(nn.HintUNet, [2, 4]), 1),
        (target(nn.PerceptualLoss, BACKBONE, ["0", "1"], weights=[1, 2], size=[8, 9], axes=[0, 1], **STATISTICS), 2),
        *((target(kind), 2) for kind in (metrics.PSNR, metrics.SSIM, metrics.CIEDE2000, metrics.Colorfulness)),
    ],
)
def test_networks_losses_and_metrics(config, count, photos):
    images = (photos / 255, photos.flip(-1) / 255)[:count]
    torch.testing.assert_close(*(each(*images) for each in built_both_ways(config)))
