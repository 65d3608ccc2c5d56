"""A program written against a release keeps working, and a seed keeps its draws. `release_1` is from commit 1795981."""

import ast
import inspect
import json
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lit_aug.transforms as T
from tests.stored import cases

STORED = Path(__file__).with_name("release_1")
OUTPUTS = np.load(STORED / "outputs.npz")
SIGNATURES = json.loads((STORED / "signatures.json").read_text())
# Each has its entry in the changelog.
CHANGED_DEFAULTS = {("cache", "KEYWORD_ONLY", "None"): ["cache", "KEYWORD_ONLY", "'auto'"]}
CHANGED_DEFAULTS["hue_mode", "KEYWORD_ONLY", "'rotation'"] = ["hue_mode", "KEYWORD_ONLY", "'hsv'"]
# These now say with None that they are not given, and then have the value that they had.
NOT_GIVEN = ("image_size", "val_fraction", "apply_profile", "keep_grey", "compute_statistics")
NOT_GIVEN_TO_TASKS = ("lr", "weight_decay", "label_smoothing", "loss")


def check_case(name, backend, device="cpu"):
    results = cases.results(name, torch.from_numpy(OUTPUTS["images"]), device, backend=backend)
    assert len(results) == sum(key.startswith(f"{name}/") for key in OUTPUTS)
    for number, result in enumerate(results):
        stored = torch.from_numpy(OUTPUTS[f"{name}/{number}"])
        if result.is_floating_point():
            torch.testing.assert_close(result.float(), stored.float(), atol=1 / 255, rtol=0)
        else:
            torch.testing.assert_close(result, stored)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("name", cases.CASES)
def test_the_same_seed_gives_the_same_pixels(name, backend):
    check_case(name, backend)


@pytest.mark.parametrize("name", cases.NOISY)
def test_the_same_seed_gives_noise_of_the_same_strength(name):
    torch.testing.assert_close(cases.noise_strengths(name), torch.from_numpy(OUTPUTS[name]), atol=0, rtol=0.02)


def test_every_released_transform_has_a_case():
    released = {name.split(".")[2] for name in SIGNATURES if name.startswith("lit_aug.transforms.")}
    classes = {name for name in released if inspect.isclass(cls := getattr(T, name)) and issubclass(cls, T.Transform)}
    assert classes - {*cases.CASES, *cases.NOISY} == {"Transform"}


def test_released_names_take_the_same_arguments():
    """New parameters need a default, and must not move the positional ones."""
    current = cases.signatures()
    assert SIGNATURES.keys() <= current.keys()
    for name, released in SIGNATURES.items():
        positional = [each for each in released if "POSITIONAL" in each[1]]
        assert current[name][: len(positional)] == positional, name
        released = [CHANGED_DEFAULTS.get(tuple(each), each) for each in released]
        if name.endswith(".write_preview"):  # without `step` and `file`, None means what these did
            released = [[*each[:2], "None"] if each[0] in ("split", "samples", "epoch") else each for each in released]
        unset = {"DataModule": NOT_GIVEN, "Classifier": NOT_GIVEN_TO_TASKS, "Colorizer": NOT_GIVEN_TO_TASKS}
        for end, names in unset.items():
            for each in (each for each in released if name.endswith(end) and each[0] in names):
                built = pkgutil.resolve_name(name)(**{"num_classes": 2} if end == "Classifier" else {})
                assert (getattr(built, each[0]) or False) == ast.literal_eval(each[2]), (name, each)
                released = [[*each[:2], "None"] if other is each else other for other in released]
        assert [each for each in released if each not in current[name]] == [], name
        assert [each for each in current[name] if each not in released and each[2] is None] == [], name
