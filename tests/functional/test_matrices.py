import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from skimage.transform import AffineTransform

from lit_aug.functional import matrices

DEGREES, SHIFT, CENTER = np.array([25.0, -100]), np.array([[3.0, -2], [0, 7]]), np.array([[5.0, 9], [20, 1]])


def about(center, **options):
    there = AffineTransform(translation=center).params
    return there @ AffineTransform(**options).params @ np.linalg.inv(there)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_matrices_match_scikit_image_and_scipy(kind):
    def same(function, arguments, expected):
        result = function(*map(kind, arguments))
        assert type(result) is type(kind(DEGREES))
        np.testing.assert_allclose(result, expected, atol=1e-12)

    turns = np.deg2rad(DEGREES)
    moved = [about(CENTER[n], rotation=turns[n], scale=2, translation=SHIFT[n]) for n in range(2)]
    same(matrices.translation, [SHIFT], [AffineTransform(translation=each).params for each in SHIFT])
    same(matrices.rotation, [DEGREES, CENTER], [about(CENTER[n], rotation=-turns[n]) for n in range(2)])
    same(matrices.affine, [DEGREES, SHIFT, np.full(2, 2.0), np.zeros((2, 2)), CENTER], moved)
    same(matrices.inverse, [np.stack(moved)], np.linalg.inv(moved))
    same(matrices.hue_rotation, [DEGREES / 360], Rotation.from_rotvec(turns[:, None] * np.ones(3) / 3**0.5).as_matrix())
