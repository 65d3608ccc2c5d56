"""The stand-ins for `grid_sample` and `prod`, against the ops themselves."""

import pytest
import torch
from torch.nn.functional import grid_sample

from lit_aug.functional._sampling import interpolate_by_gather, product


@pytest.mark.parametrize("padding_mode", ["border", "zeros"])
@pytest.mark.parametrize(
    ("mode", "shape"),
    [("bilinear", (4, 8)), ("bilinear", (1, 7)), ("bilinear", (3, 4, 5)), ("bicubic", (4, 8)), ("bicubic", (1, 3))],
)
@pytest.mark.parametrize("on_pixels", [False, True])
def test_gathering_equals_grid_sample(mode, shape, padding_mode, on_pixels):
    image = torch.rand(2, 3, *shape, dtype=torch.float64, requires_grad=True)
    grid = torch.rand(2, len(shape), *[9] * len(shape), dtype=torch.float64) * 4 - 2
    grid = ((grid * 8).round() / 8 if on_pixels else grid).requires_grad_()  # centres and edges, where slopes jump
    expected = grid_sample(image, grid.movedim(1, -1), mode, padding_mode, align_corners=False)
    result, direction = interpolate_by_gather(image, grid, mode, padding_mode), torch.randn_like(expected)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, [image, grid], direction) for each in (result, expected)))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_places_that_are_not_finite_are_read_in_bounds(mode):
    grid = torch.tensor([torch.nan, torch.inf, -torch.inf, 0]).expand(1, 2, 1, 4)
    assert interpolate_by_gather(torch.ones(1, 1, 4, 4), grid, mode, "border")[0, 0, 0, 3] == 1


def test_the_product_has_the_gradient_of_prod_also_at_zeros():
    factors = torch.randint(3, (9, 3, 9)).double().requires_grad_()
    results = product(factors), factors.prod(1, keepdim=True)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), factors) for each in results))
