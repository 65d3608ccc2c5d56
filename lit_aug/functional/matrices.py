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
    """Move right and down by `shift`, `(B, 2)` pixels."""
    zero = namespace(shift).zeros_like(shift[:, 0])
    return _about(shift * 0, shift, zero + 1, zero, zero, zero + 1)


def rotation(degrees: Array, center: Array) -> Array:
    """Turn counter-clockwise by `degrees`, `(B,)`, about `center`, `(B, 2)`."""
    xp = namespace(degrees)
    angle = xp.deg2rad(degrees)
    cos, sin = xp.cos(angle), xp.sin(angle)
    return _about(center, 0, cos, sin, -sin, cos)


def linear(degrees: Array, scale: Array, shear: Array) -> Array:
    """`(B, 2, 2)`: shear (`(B, 2)` degrees), scale and turn clockwise, as torchvision does."""
    xp = namespace(degrees)
    turn, shear = xp.deg2rad(degrees), xp.deg2rad(shear)
    cos, sin = scale * xp.cos(turn), scale * xp.sin(turn)
    slant_x, slant_y = xp.tan(shear[:, 0]), xp.tan(shear[:, 1])
    a, c = cos + sin * slant_y, sin - cos * slant_y
    return _matrix([[a, -a * slant_x - sin], [c, cos - c * slant_x]])


def affine(degrees: Array, shift: Array, scale: Array, shear: Array, center: Array) -> Array:
    """Shear (`(B, 2)` degrees), scale and turn clockwise about `center`, then move by `shift`."""
    return _about(center, shift, *linear(degrees, scale, shear).reshape(-1, 4).T)


def inverse(matrix: Array) -> Array:
    """Invert 2-D affine matrices in closed form; a solver would wait for the device."""
    a, b, c, d = matrix[:, 0, 0], matrix[:, 0, 1], matrix[:, 1, 0], matrix[:, 1, 1]
    determinant, offset = a * d - b * c, matrix[:, :2, 2]
    return _about(offset, -offset, d / determinant, -b / determinant, -c / determinant, a / determinant)


def hue_rotation(turns: Array) -> Array:
    """`(B, 3, 3)`: turn RGB about the grey axis. A third of a turn takes red to green."""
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
