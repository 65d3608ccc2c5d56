"""A user's own transform has the right traits without declaring them."""

import random
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, InputError, Predictor
from lit_aug.core.random import generator_states
from lit_aug.datamodules.pipelines import useful_size
from lit_aug.engine import Apply, Crop, Erase, Flip, Recolor, Rescale

NORMALIZE = T.Normalize(0, 1)


class Own(T.Transform):
    def __init__(self, steps, p=1.0):
        super().__init__(p)
        self.steps = steps

    def describe(self, draw, frame):
        return self.steps


class RandomGain(T.Transform):
    def describe(self, draw, frame):
        return Rescale(draw.uniform(0.5, 2, shape=(1,)))


def pictures():
    return list(torch.randint(256, (8, 3, 12, 12), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (Own(Flip(0), p=0.5), 16),
        (T.RandomApply([Own([Flip(1), Recolor(np.eye(3)[::-1])])]), 16),
        (Own(Crop(0, 20)), None),
        (Own([Flip(0), Erase(0, 4)]), None),
        (Own(Apply(torch.sqrt)), None),
        (Own([]), None),
    ],
)
def test_auto_stays_on_unless_a_transform_counts_pixels(first, expected, tmp_path):
    for name in "ab":
        (tmp_path / "root" / name).mkdir(parents=True)
        Image.new("RGB", (64, 64)).save(tmp_path / "root" / name / "0.png")
    steps = [first, T.RandomResizedCrop(8)]
    data = ClassificationDataModule(tmp_path / "root", image_size=8, val_fraction=0, train_transform=steps)
    assert data.source("train").load_size == expected


def test_a_declared_trait_holds_and_an_inferred_one_follows_the_arguments():
    class Declared(Own):
        counts_pixels = False

    assert useful_size([T.Compose([Declared(Apply(torch.sqrt)), T.Resize(8)])]) == 16
    own = Own(Flip(0))
    assert not own.counts_pixels
    own.steps = Crop(0, 20)
    assert own.counts_pixels


def test_statistics_see_a_transform_that_rescales():
    steps = [Own(Rescale(2, -1)), NORMALIZE]
    data = AugmentedDataModule(pictures(), train_transform=steps, eval_transform=steps, compute_statistics=True)
    plain = AugmentedDataModule(pictures()).statistics()
    np.testing.assert_allclose(data.statistics().mean, 2 * np.array(plain.mean) - 1, atol=1e-5)
    with pytest.raises(InputError, match=r"(?s)one follows Own\(.* another the plain image"):
        AugmentedDataModule(train_transform=steps, eval_transform=NORMALIZE, compute_statistics=True)


@pytest.mark.parametrize("gain", [RandomGain(), Own(Rescale(2), p=0.5)])
def test_a_random_gain_is_augmentation(gain):
    options = {"train_transform": [gain, NORMALIZE], "eval_transform": NORMALIZE, "compute_statistics": True}
    assert AugmentedDataModule(pictures(), **options).statistics() == AugmentedDataModule(pictures()).statistics()


def test_a_predictor_takes_any_range_before_a_transform_that_rescales():
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    (own := Own(Rescale(1e-3))).fill = "mean"  # an attribute that means something else in ours
    scan = torch.full((3, 4, 4), 900.0)
    assert Predictor(network, T.Compose([own, T.Normalize(0.5, 0.5)])).probabilities(scan).shape == (1, 3)
    with pytest.raises(InputError, match="The predictor"):
        Predictor(network, T.Compose([Own(Flip(0)), T.Normalize(0.5, 0.5)])).probabilities(scan)


def test_a_dry_run_leaves_no_trace_and_is_made_once():
    runs = []

    class Counting(T.Transform):
        calls = 0

        def describe(self, draw, frame):
            self.calls += 1
            runs.append((random.random(), np.random.rand(), torch.rand(1)))
            return Flip(0)

    counting, states = Counting(p=0.5), generator_states(torch.device("cpu"))
    assert (counting.counts_pixels, counting.rescales) == (False, False)
    assert (counting.calls, len(runs)) == (0, 1)
    assert generator_states(torch.device("cpu")) == states


def test_a_transform_that_fails_in_a_dry_run_has_the_cautious_traits():
    (locked := Own(Flip(0))).lock = threading.Lock()
    for transform in (Own(Flip(2)), locked):
        assert (transform.counts_pixels, transform.rescales) == (True, None)
