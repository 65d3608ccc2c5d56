import pytest
import torch
from scipy.spatial import ConvexHull
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as V

import lit_aug.functional as F
import lit_aug.transforms as T


def test_blur_matches_torchvision(photos):
    images, sigmas = photos / 255, torch.tensor([0.1, 0.7, 1.5, 4])
    expected = [V.gaussian_blur(image, [5, 9], [float(sigma)]) for image, sigma in zip(images, sigmas, strict=True)]
    torch.testing.assert_close(F.gaussian_blur(photos, (5, 9), sigmas), torch.stack(expected))
    torch.testing.assert_close(F.gaussian_blur(photos, 7), V.gaussian_blur(images, [7, 7]))
    torch.testing.assert_close(T.GaussianBlur(7, 1.5)(photos), V.gaussian_blur(images, [7, 7], [1.5]))


def test_noise_has_the_asked_statistics():
    noise = T.GaussianNoise(0.1, 0.3, clip=False)(torch.zeros(2, 3, 99, 99), seed=0)
    assert (noise.mean(), noise.std()) == pytest.approx((0.1, 0.3), abs=0.005)
    assert T.GaussianNoise(sigma=9)(torch.zeros(2, 3, 9, 9)).aminmax() == (0, 1)
    each = F.gaussian_noise(torch.zeros(2, 3, 99, 99), 0, torch.tensor([1.0, 2]), clip=False, seed=0)
    assert each.flatten(1).std(1).tolist() == pytest.approx([1, 2], abs=0.03)


def test_elastic_fields_are_as_strong_and_smooth_as_torchvisions():
    ramp = torch.arange(128.0).expand(24, 1, 128, 128)
    ours, theirs = T.ElasticTransform()(ramp, seed=0), torch.stack([v2.ElasticTransform()(each) for each in ramp])
    ours, theirs = ((each - ramp)[..., 20:-20, 20:-20] for each in (ours, theirs))
    assert abs(ours.std() / theirs.std() - 1) < 0.1
    assert abs(ours.diff().std() / theirs.diff().std() - 1) < 0.1


def test_the_strongest_perspective_does_not_tear_the_picture():
    corners = torch.tensor([[0.0, 0], [60, 0], [60, 40], [0, 40]]).expand(500, 4, 2)
    result = T.RandomPerspective(1, 1)({"image": torch.ones(500, 1, 40, 60), "keypoints": corners}, seed=0)
    hulls = [ConvexHull(each) for each in result["keypoints"]]
    assert all(len(hull.vertices) == 4 for hull in hulls)
    assert result["image"].sum((1, 2, 3)).tolist() == pytest.approx([hull.volume for hull in hulls], rel=0.05, abs=5)


def test_perspective_moves_the_corners_inward():
    corners = torch.tensor([[0.0, 0], [60, 0], [60, 40], [0, 40]]).expand(500, 4, 2)
    moved = T.RandomPerspective(0.5, 1)({"image": torch.zeros(500, 1, 40, 60), "keypoints": corners})["keypoints"]
    inward = (moved - corners) * (1 - 2 * (corners > 0))
    assert inward.min() > -1e-3
    assert inward.amax((0, 1)).tolist() == pytest.approx([15, 10], abs=0.1)
