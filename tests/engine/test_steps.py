"""The steps that users write: what they may say, and that a mistake is named on every back end."""

import numpy as np
import pytest
import torch

import lit_aug
import lit_aug.transforms as T
from lit_aug.core.random import sample_keys
from lit_aug.engine import Apply, Border, Crop, Draw, Erase, Flip, Recolor, Rescale, Step

each_backend = pytest.mark.parametrize("backend", ["torch", "numba"])


class Gives(T.Transform):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def describe(self, draw, frame):
        return self.step


@each_backend
@pytest.mark.parametrize(
    ("step", "named"),
    [
        (Apply(lambda image: image.mean(1, keepdim=True)), "must keep the image's shape"),
        (Apply(lambda image: image[..., :5] * 1), "must keep the image's shape"),
        (Apply(lambda image: None), "got NoneType"),
        (Flip(-1), "Flip's axis"),
        (Flip(2), "Flip's axis"),
        (Flip(0, rows=np.array([1, 0, 0, 1])), "bool mask"),
        (Rescale(2, restores=True, rows=np.array([True])), "bool mask"),
        (Recolor(0.5), "matrices must have shape"),
        (Recolor(np.eye(3), mean_matrix=[1, 1, 1]), "matrices must have shape"),
        (Erase(0, 4, np.ones((4, 3))), "must be a number"),
        (Erase((0, 0, 0), 4), "start and stop must fit the shape"),
        (Crop((0, 0, 0), 4), "must fit the shape"),
        (Step(), "no kind of step"),
        ("flip", "must give steps"),
    ],
)
def test_a_mistake_is_named(backend, step, named, photos):
    with pytest.raises(lit_aug.LitAugError, match=named):
        T.Compose([Gives(step), T.ColorJitter(0.5)], backend=backend)(photos)


@each_backend
@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_rows_may_be_any_bool_sequence(backend, form, photos):
    result = T.Compose([Gives(Flip(0, rows=form([True, False, False, True])))], backend=backend)(photos)
    assert torch.equal(result, torch.cat([photos[:1].flip(-1), photos[1:3], photos[3:].flip(-1)]) / 255)


@each_backend
def test_a_fill_may_be_one_number(backend, photos):
    steps = [Crop(-2, 9, Border(51)), Erase(5, 7, 255)]
    result = T.Compose([Gives(steps)], backend=backend)(photos)
    assert (result[..., :2] == 0.2).all()
    assert (result[..., 5:7, 5:7] == 1).all()
    with pytest.raises(lit_aug.InputError, match="'edge'"):
        Border(mode="replicate")


@pytest.mark.parametrize("side", [0, np.inf, np.nan])
def test_each_side_of_a_voxel_must_be_finite_and_above_zero(side, photos):
    with pytest.raises(lit_aug.InputError, match="spacing must be"):
        T.RandomRotation(9)(photos, spacing=(1, side))


def test_integers_checks_its_ends():
    draw = Draw(sample_keys(0, 4000))
    assert set(draw.integers(np.uint8(0), np.uint8(255))) == set(range(256))
    for ends in [(-1.5, 1.5), (3, 1)]:
        with pytest.raises(lit_aug.LitAugError, match="integers needs"):
            draw.integers(*ends)


@each_backend
@pytest.mark.parametrize("sides", [(9, 21), (5, 9, 21)])
def test_quarter_turns_leave_values_that_are_not_finite_alone(backend, sides):
    images = torch.rand(2, 1, *sides)
    images[..., 0, 0], images[..., 4, 20], images[..., 8, 7] = torch.nan, torch.inf, -torch.inf
    result = T.Compose([T.RandomQuarterTurn(1), T.Pad(2)], backend=backend)(images)
    expected = torch.nn.functional.pad(images.rot90(1, (-2, -1)), [2, 2] * len(sides))
    torch.testing.assert_close(result, expected, atol=0, rtol=0, equal_nan=True)
