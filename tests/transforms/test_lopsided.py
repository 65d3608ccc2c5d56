"""Arguments that are neither square nor symmetric mean what they mean in torchvision."""

import pytest
import torch
from torchvision.transforms import v2

import lit_aug.functional as F
import lit_aug.transforms as T

BILINEAR = {"interpolation": v2.InterpolationMode.BILINEAR}
COUNT = 500
CORNERS = [[0, 0], [39, 0], [39, 23], [0, 23]]


@pytest.fixture
def picture():
    """Where each pixel is along x and along y, and a pattern that a blur or a small move changes."""
    y, x = torch.meshgrid(torch.arange(24.0), torch.arange(40.0), indexing="ij")
    return torch.stack([x / 39, y / 23, 0.5 + (x * 0.9).sin() / 4 + (y * 0.7).cos() / 4])


def named(case):
    return case if isinstance(case, str) else ""


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("Resize", ((10, 33),), {}),
        ("Resize", (20,), {"max_size": 30}),
        ("Resize", (None,), {"max_size": 30}),
        ("CenterCrop", ((31, 17),), {}),
        ("Pad", ((1, 5),), {}),
        ("Pad", ((1, 2, 3, 7),), {"padding_mode": "reflect"}),
        ("GaussianBlur", ((3, 9), (2, 2)), {}),
        ("ScaleJitter", ((50, 18), (1, 1)), {}),
        ("ScaleJitter", ((18, 50), (1.5, 1.5)), {}),
        ("RandomShortestSize", (20, 30), {}),
        ("RandomRotation", ((25, 25),), {"center": [9, 20], **BILINEAR}),
        ("RandomAffine", ((0, 0),), {"shear": (20, 20), **BILINEAR}),
        (
            "RandomAffine",
            ((15, 15),),
            {"shear": (10, 10, -25, -25), "center": [30, 5], "scale": (1.3, 1.3), **BILINEAR},
        ),
        ("ColorJitter", (), {"hue": (-0.2, -0.2)}),
    ],
    ids=named,
)
def test_one_outcome(name, arguments, options, picture):
    ours, theirs = (getattr(library, name)(*arguments, **options) for library in (T, v2))
    white = theirs(torch.ones_like(picture[None]))
    is_solid = (white < 1e-6) | (white > 1 - 1e-5)  # torchvision fades an edge twice
    torch.testing.assert_close(ours(picture[None]) * is_solid, theirs(picture[None]) * is_solid, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("RandomCrop", ((10, 30),), {"padding": (9, 0)}),
        ("RandomCrop", ((20, 30),), {"padding": (0, 9, 5, 1)}),
        ("RandomCrop", ((35, 20),), {"pad_if_needed": True}),
        ("RandomResizedCrop", ((9, 20),), {"scale": (0.05, 0.2), "ratio": (2, 4)}),
        ("RandomResizedCrop", ((9, 20),), {"scale": (0.9, 1), "ratio": (0.3, 0.5)}),
        ("RandomAffine", ((0, 0),), {"translate": (0.4, 0.05), **BILINEAR}),
        ("RandomAffine", ((5, 50),), {"shear": (0, 30, -10, 0), "scale": (0.6, 1), **BILINEAR}),
        ("RandomRotation", ((0, 60),), BILINEAR),
        ("RandomErasing", (1, (0.1, 0.2), (0.1, 0.3)), {}),
        ("GaussianBlur", ((1, 9), (0.5, 3)), {}),
        ("ColorJitter", ((0.5, 0.9), (0.3, 1), (1, 1.9), (0, 0.2)), {}),
    ],
    ids=named,
)
def test_random_outcomes(name, arguments, options, picture):
    ours, transform = getattr(T, name)(*arguments, **options), getattr(v2, name)(*arguments, **options)
    results = ours(picture.expand(COUNT, -1, -1, -1), seed=0), torch.stack([transform(picture) for _ in range(COUNT)])
    (our_spread, our_mean), (spread, mean) = (torch.std_mean(each, 0) for each in results)
    assert ((our_mean - mean).abs() - 4 * spread * (2 / COUNT) ** 0.5).clamp(min=0).mean() < 0.003  # four errors
    assert (our_spread - spread).abs().mean((1, 2)).max() < 0.2 * spread.mean() + 0.003


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ElasticTransform", ((60, 0), (3, 3))),
        ("ElasticTransform", ((40, 40), (2, 3))),
        ("ElasticTransform", ((80, 20), (4, 2.5))),
        ("RandomPerspective", (0.3, 1)),
    ],
    ids=named,
)
def test_deformations_move_as_far_and_as_smoothly(name, arguments):
    places = torch.stack(torch.meshgrid(torch.arange(120.0), torch.arange(80.0), indexing="xy"))
    ours = getattr(T, name)(*arguments)(places.expand(150, -1, -1, -1), seed=0)
    theirs = torch.stack([getattr(v2, name)(*arguments)(places) for _ in range(150)])

    def spreads(moved):
        moves = (moved - places)[..., 20:-20, 25:-25]
        return torch.stack([each.std((0, 2, 3)) for each in (moves, moves.diff(dim=2), moves.diff(dim=3))])

    torch.testing.assert_close(spreads(ours), spreads(theirs), atol=1e-3, rtol=0.2)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("gaussian_blur", ([3, 9], [0.5, 3.0]), {}),
        ("resized_crop", (2, 7, 11, 25, [20, 9]), {}),
        ("crop", (-2, 7, 11, 45), {}),
        ("pad", ([1, 2, 3, 7],), {}),
        ("center_crop", ([31, 17],), {}),
        ("rotate", (25,), {"center": [9, 20], **BILINEAR}),
        ("rotate", (25,), {"expand": True, **BILINEAR}),
        ("affine", (10, [7, -2], 1.2, [15, -5]), {"center": [30, 5], **BILINEAR}),
        ("perspective", (CORNERS, [[5, 1], [30, 4], [37, 15], [1, 22]]), {}),
        ("erase", (2, 7, 5, 20, torch.tensor(0.5)), {}),
        ("adjust_hue", (0.13,), {}),
    ],
    ids=named,
)
def test_functions(name, arguments, options, picture):
    ours, theirs = (getattr(library, name)(picture[None], *arguments, **options) for library in (F, v2.functional))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
