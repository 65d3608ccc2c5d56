"""Per-sample matrices for geometry and colour, from NumPy arrays or from tensors.

Geometric matrices are `(B, 3, 3)` and move a point `(x, y, 1)` of the input to its place in the output.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from lit_aug.functional._arrays import Array, namespace

__all__ = ["affine", "hue_rotation", "inverse", "rotation", "translation"]

LUMA = (0.299, 0.587, 0.114)


def _matrix(rows: Sequence[Sequence[Array]]) -> Array:
    entries = [entry for row in rows for entry in row]
    stacked = torch.stack(entries, -1) if torch.is_tensor(entries[0]) else np.array(entries).T.copy()
    return stacked.reshape(-1, len(rows), len(rows[0]))


def _about(center: Array, shift: Array, a: Array, b: Array, c: Array, d: Array) -> Array:
    """The linear map `[[a, b], [c, d]]` about `center`, followed by `shift`."""
    x, y = center[:, 0], center[:, 1]
    target = center + shift
    zero = namespace(a).zeros_like(a)
    return _matrix(
        [
            [a, b, target[:, 0] - a * x - b * y],
            [c, d, target[:, 1] - c * x - d * y],
            [zero, zero, zero + 1],
        ]
    )


def translation(shift: Array) -> Array:
    """Make the matrices of translations.

    Args:
        shift: `(B, 2)` pixels to the right and down.

    Returns:
        `(B, 3, 3)`: a tensor for tensors, and an array for arrays.

    Examples:
        >>> import torch
        >>> from lit_aug.functional import matrices
        >>> matrices.translation(torch.tensor([[3.0, 4]])) @ torch.tensor([1.0, 1, 1])
        tensor([[4., 5., 1.]])
    """
    zero = namespace(shift).zeros_like(shift[:, 0])
    return _about(shift * 0, shift, zero + 1, zero, zero, zero + 1)


def rotation(degrees: Array, center: Array) -> Array:
    """Make the matrices of rotations.

    Args:
        degrees: `(B,)`, counter-clockwise.
        center: `(B, 2)`: the (x, y) that stays in place, in pixels.

    Returns:
        `(B, 3, 3)`: a tensor for tensors, and an array for arrays.

    Examples:
        >>> import torch
        >>> from lit_aug.functional import matrices
        >>> matrix = matrices.rotation(torch.tensor([90.0]), center=torch.tensor([[5.0, 5]]))
        >>> (matrix @ torch.tensor([8.0, 5, 1])).round()  # from the right of the centre to above it
        tensor([[5., 2., 1.]])
    """
    xp = namespace(degrees)
    angle = xp.deg2rad(degrees)
    cos, sin = xp.cos(angle), xp.sin(angle)
    return _about(center, 0, cos, sin, -sin, cos)


def linear(degrees: Array, scale: Array, shear: Array) -> Array:
    """`(B, 2, 2)`: shear (`(B, 2)` degrees), scale and rotate clockwise, as torchvision does."""
    xp = namespace(degrees)
    angle, shear = xp.deg2rad(degrees), xp.deg2rad(shear)
    cos, sin = scale * xp.cos(angle), scale * xp.sin(angle)
    slant_x, slant_y = xp.tan(shear[:, 0]), xp.tan(shear[:, 1])
    a, c = cos + sin * slant_y, sin - cos * slant_y
    return _matrix([[a, -a * slant_x - sin], [c, cos - c * slant_x]])


def affine(degrees: Array, shift: Array, scale: Array, shear: Array, center: Array) -> Array:
    """Make the matrices that shear, scale and rotate about `center`, and then translate, as torchvision does.

    Args:
        degrees: `(B,)`, clockwise.
        shift: `(B, 2)` pixels to the right and down.
        scale: `(B,)`; above 1 enlarges.
        shear: `(B, 2)` degrees, along x and y.
        center: `(B, 2)`: the (x, y) that only `shift` moves, in pixels.

    Returns:
        `(B, 3, 3)`: a tensor for tensors, and an array for arrays.

    Examples:
        >>> import torch
        >>> from lit_aug.functional import matrices
        >>> zeros = torch.zeros(1, 2)
        >>> matrix = matrices.affine(torch.zeros(1), torch.tensor([[10.0, 0]]), torch.tensor([2.0]), zeros, zeros)
        >>> matrix @ torch.tensor([1.0, 3, 1])
        tensor([[12.,  6.,  1.]])
    """
    return _about(center, shift, *linear(degrees, scale, shear).reshape(-1, 4).T)


def inverse(matrix: Array) -> Array:
    """Invert 2-D affine matrices. Unlike a solver, it does not wait for the device.

    Args:
        matrix: `(B, 3, 3)`, each with the last row `(0, 0, 1)`.

    Returns:
        `(B, 3, 3)`: a tensor for tensors, and an array for arrays.

    Examples:
        >>> import torch
        >>> from lit_aug.functional import matrices
        >>> matrices.inverse(matrices.translation(torch.tensor([[3.0, 4]]))) @ torch.tensor([4.0, 5, 1])
        tensor([[1., 1., 1.]])
    """
    a, b, c, d = matrix[:, 0, 0], matrix[:, 0, 1], matrix[:, 1, 0], matrix[:, 1, 1]
    determinant, offset = a * d - b * c, matrix[:, :2, 2]
    return _about(offset, -offset, d / determinant, -b / determinant, -c / determinant, a / determinant)


def hue_rotation(turns: Array) -> Array:
    """Make the matrices that rotate RGB colours about the grey axis.

    Args:
        turns: `(B,)` fractions of a full circle. A third takes red to green.

    Returns:
        `(B, 3, 3)`, to multiply `(R, G, B)` columns with. A tensor for a tensor, and an array for an array.

    Examples:
        >>> import torch
        >>> from lit_aug.functional import matrices
        >>> (matrices.hue_rotation(torch.tensor([1 / 3])) @ torch.tensor([3.0, 2, 1])).round()
        tensor([[1., 3., 2.]])
    """
    xp = namespace(turns)
    cos, sin = xp.cos(2 * math.pi * turns), xp.sin(2 * math.pi * turns) / math.sqrt(3)
    shared = (1 - cos) / 3
    own, ahead, behind = shared + cos, shared + sin, shared - sin
    return _matrix([[own, behind, ahead], [ahead, own, behind], [behind, ahead, own]])


def grey_matrix(channels: int) -> Array:
    """`(C, C)`: sets every channel to the pixel's grey."""
    return np.full((channels, channels), grey_weights(channels))


def grey_weights(channels: int) -> tuple[float, ...]:
    """Each channel's share of a pixel's grey: luma for RGB, otherwise equal shares."""
    return LUMA if channels == 3 else (1 / channels,) * channels
