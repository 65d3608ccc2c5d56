"""Geometry that no affine matrix describes. Points are `(B, n, ...)` pixels, in (x, y, z) order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.functional import _options, _sampling
from lit_aug.functional._arrays import per_sample, tensor_like
from lit_aug.functional._call import fill_tensor, finish_resampled, image_function, require_flat, split_complex
from lit_aug.functional._options import Fill

_INVERSION_STEPS, _DAMPING = 32, 0.6


class Homography(NamedTuple):
    """`(B, 3, 3)` matrices from output to source points."""

    values: Tensor

    def to_source(self, points: Tensor) -> Tensor:
        moved = _sampling.affine_at(self.values, points)
        return moved[:, :2] / moved[:, 2:]

    def to_output(self, points: Tensor) -> Tensor:
        adjugate = torch.linalg.cross(self.values.roll(-1, 1), self.values.roll(-2, 1)).mT
        return Homography(adjugate).to_source(points)


class Displacement(NamedTuple):
    """`(B, n, ...)`: for each output pixel, the way to its source in pixels."""

    values: Tensor

    def to_source(self, points: Tensor) -> Tensor:
        return points + self._at(points)

    def to_output(self, points: Tensor) -> Tensor:
        """By damped iteration, which converges wherever the image does not fold over itself."""
        guess = points
        for _ in range(_INVERSION_STEPS):
            guess = guess.lerp(points - self._at(guess), _DAMPING)
        return guess

    def _at(self, points: Tensor) -> Tensor:
        row = points.flatten(2).unflatten(2, (*[1] * (self.values.ndim - 3), -1))
        return _sampling.interpolate_at(self.values, _sampling.normalized(row, self.values), "bilinear").view_as(points)


@image_function
def perspective(
    inpt: Tensor,
    startpoints: Sequence[Sequence[float]] | Tensor | None,
    endpoints: Sequence[Sequence[float]] | Tensor | None,
    interpolation: Any = "bilinear",
    fill: Fill = None,
    coefficients: Sequence[float] | Tensor | None = None,
) -> Tensor:
    """Apply the homography that takes four points to four others.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        startpoints: (x, y) pixels of the input, `(4, 2)` or `(B, 4, 2)`. None with `coefficients`.
        endpoints: Where they land, in the same form.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        fill: The value outside the image: one, or one per channel, on the input's scale. None is 0.
        coefficients: Pillow's 8 coefficients from output to input, `(8,)` or `(B, 8)`, in place of the points.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> corners = torch.tensor([[0.0, 0], [4, 0], [4, 1], [0, 1]])
        >>> F.perspective(torch.tensor([[[[1.0, 2, 3, 4]]]]), corners, corners + torch.tensor([1, 0]), "nearest")
        tensor([[[[0., 1., 2., 3.]]]])
    """
    require_flat("perspective", inpt.ndim - 2)
    if (coefficients is None) == (startpoints is None or endpoints is None):
        raise InputError("perspective needs either startpoints and endpoints, or coefficients")
    if coefficients is None:
        ends = per_sample("startpoints", startpoints, inpt, 4, 2), per_sample("endpoints", endpoints, inpt, 4, 2)
        matrix = homography(*ends)
    else:
        matrix = _completed(per_sample("coefficients", coefficients, inpt, 8))
    return _deformed(inpt, Homography(matrix).to_source(_sampling.pixel_centres(inpt)), interpolation, fill)


@image_function
def elastic(inpt: Tensor, displacement: Tensor, interpolation: Any = "bilinear", fill: Fill = None) -> Tensor:
    """Resample along a displacement field.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, of any range.
        displacement: From each output pixel to its source: `(B or 1, H, W, 2)` as (x, y), or `(B or 1, D, H, W, 3)`. As
            in torchvision, 1 is half of that axis' length.
        interpolation: `"bilinear"`, `"nearest"` or, for 2-D images, `"bicubic"`.
        fill: The value outside the image: one, or one per channel, on the input's scale. None is 0.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> one_pixel_right = torch.tensor([0.5, 0]).expand(1, 1, 4, 2)
        >>> F.elastic(torch.tensor([[[[1.0, 2, 3, 4]]]]), one_pixel_right)
        tensor([[[[2., 3., 4., 0.]]]])
    """
    sides = inpt.shape[:1:-1]
    shifts = per_sample("displacement", displacement, inpt, *inpt.shape[2:], len(sides)).unbind(-1)
    moves = torch.stack([shift * (side / 2) for shift, side in zip(shifts, sides, strict=True)], dim=1)
    return _deformed(inpt, _sampling.pixel_centres(inpt) + moves, interpolation, fill)


def homography(source: Tensor, output: Tensor) -> Tensor:
    """The matrices that take four `(B, 4, 2)` `output` points to `source`."""
    known = torch.nn.functional.pad(output, (0, 1), value=1)
    by_axis = torch.stack([torch.nn.functional.pad(known, each) for each in ((0, 3), (3, 0))], dim=2)
    system = torch.cat([by_axis, -source[..., None] * output[:, :, None]], dim=3).flatten(1, 2)
    return _completed(torch.linalg.solve_ex(system, source.flatten(1)).result)  # `solve` would wait for the device


def _completed(coefficients: Tensor) -> Tensor:
    return torch.nn.functional.pad(coefficients, (0, 1), value=1).view(-1, 3, 3)


def _deformed(image: Tensor, coordinates: Tensor, interpolation: Any, fill: Fill) -> Tensor:
    sizes = tensor_like(image, [image.shape[:1:-1]])
    mode, source = _options.interpolation_name(interpolation), to_working(split_complex(image))
    result = _sampling.sample_at(source, coordinates, sizes, mode, fill_tensor(fill, image))
    return finish_resampled(result, image, mode)
