"""A sample's result is its own, and stays in range."""

import random

import pytest
import torch
from torch.utils._pytree import tree_leaves

import lit_aug.transforms as T
from tests.engine.random_steps import any_step
from tests.transforms.examples import EXAMPLES, example_input, name_of

each_backend = pytest.mark.parametrize("backend", ["torch", "numba"])


def some_step(rng):
    own = [
        T.CenterCrop(rng.randint(9, 40), fill=rng.choice([0, 1])),
        T.RandomPerspective(),
        T.RandomQuarterTurn(),
        T.GaussianBlur(9),
        T.RandAugment(),
        T.RandomAutocontrast(),
        T.RandomIntensityGamma(),
        T.PadIfNeeded(30, 30, padding_mode=rng.choice(["constant", "reflect"])),
    ]
    return rng.choice(own) if rng.random() < 0.5 else any_step(rng)


@each_backend
@pytest.mark.parametrize("seed", range(30))
def test_neither_neighbours_nor_padding_reach_a_result(seed, backend, photos):
    rng, keys = random.Random(seed), torch.arange(4) + seed
    steps = [some_step(rng) for _ in range(3)]
    steps = [each for each in steps if "bicubic" not in repr(each) or not isinstance(each, T.RandomAffine)]
    pipeline = T.Compose([*steps, T.Resize((13, 17))], backend=backend)
    sizes = [(40, 56), (rng.randint(5, 40), rng.randint(5, 56)), (7, 56), (40, 9)]
    padded = torch.randint(256, photos.shape, dtype=torch.uint8)
    for row, (height, width) in enumerate(sizes):
        padded[row, :, :height, :width] = photos[row, :, :height, :width]
    together = pipeline(padded, seed=keys, sizes=sizes)
    for row, (height, width) in enumerate(sizes):
        alone = pipeline(photos[row : row + 1, :, :height, :width], seed=keys[row : row + 1])
        torch.testing.assert_close(together[row], alone[0], atol=1 / 255, rtol=0, msg=lambda text: f"{text}\n{steps}")


@each_backend
@pytest.mark.parametrize("first", [True, False])
def test_a_neighbour_that_needs_padding_changes_nothing(first, backend):
    images, steps = (
        torch.randint(256, (2, 3, 48, 48), dtype=torch.uint8),
        [T.RandomRotation(30, fill=128), T.Resize(36)],
    )
    pipeline = T.Compose([steps[not first], T.CenterCrop(40 if first else 32), steps[first]], backend=backend)
    beside = pipeline(images, seed=0, sizes=[(48, 48), (12, 12)])
    torch.testing.assert_close(beside[0], pipeline(images, seed=0)[0], atol=1e-4, rtol=0)


def keeps_the_scale(transform):
    leaves_it = isinstance(transform, T.RandomIntensityScale | T.RandomIntensityShift | T.ColorHints)
    leaves_it |= getattr(transform, "keep_statistics", False)  # which is a change of scale too
    return not (leaves_it or transform.rescales or example_input(transform, torch.zeros(1, 3, 9, 9)).is_complex())


@each_backend
@pytest.mark.parametrize("transform", [*filter(keeps_the_scale, EXAMPLES)], ids=name_of)
def test_bytes_come_out_between_black_and_white(transform, backend):
    images = torch.full((8, 3, 40, 56), 255, dtype=torch.uint8)
    images[4:] *= torch.rand(4, 1, 10, 14).gt(0.3).repeat_interleave(4, 2).repeat_interleave(4, 3)
    images = example_input(transform, images)
    for result in tree_leaves(T.Compose([transform], backend=backend)(images, seed=0)):
        assert 0 <= result.min() <= result.max() <= 1


@each_backend
def test_an_elastic_field_does_not_depend_on_other_samples_voxels(backend):
    scans, keys, spacing = (
        torch.rand(3, 1, 12, 20, 24),
        torch.arange(3),
        torch.tensor([[3, 1, 1], [1, 1, 1], [1, 2, 4]]),
    )
    pipeline = T.Compose([T.ElasticTransform(30, 3)], backend=backend)
    together = pipeline(scans, seed=keys, spacing=spacing)
    for row in torch.arange(3)[:, None]:
        alone = pipeline(scans[row], seed=keys[row], spacing=spacing[row])
        torch.testing.assert_close(together[row], alone, atol=1e-4, rtol=0)
