"""Geometry with fixed parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.functional import _options, _sampling, matrices
from lit_aug.functional._arrays import PerSample, arange, per_sample, tensor_like
from lit_aug.functional._call import (
    fill_tensor,
    finish_resampled,
    image_function,
    join_complex,
    require_flat,
    split_complex,
)
from lit_aug.functional._options import Fill, Size
from lit_aug.functional._taps import Taps, copy_taps, filter_taps, resample_axes

Pair = Sequence[PerSample] | Tensor


@image_function
def horizontal_flip(inpt: Tensor) -> Tensor:
    """Mirror left to right. `hflip` is another name for it.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, of any range.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.horizontal_flip(torch.tensor([[[[1.0, 2, 3]]]]))
        tensor([[[[3., 2., 1.]]]])
    """
    return to_working(inpt.flip(-1))


@image_function
def vertical_flip(inpt: Tensor) -> Tensor:
    """Mirror top to bottom. `vflip` is another name for it.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, of any range.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.vertical_flip(torch.tensor([[[[1.0, 2], [3, 4]]]]))[0, 0]
        tensor([[3., 4.],
                [1., 2.]])
    """
    return to_working(inpt.flip(-2))


@image_function
def crop(inpt: Tensor, top: int | Tensor, left: int | Tensor, height: int, width: int) -> Tensor:
    """Cut a window out of each sample. What lies outside the image is zero.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        top: The window's first row. A whole number, or a `(B,)` tensor.
        left: The window's first column. A whole number, or a `(B,)` tensor.
        height: In pixels.
        width: In pixels.

    Returns:
        `(B, C, height, width)`.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> images = torch.tensor([1.0, 2, 3, 4]).expand(2, 1, 1, 4)
        >>> F.crop(images, top=0, left=torch.tensor([0, 3]), height=1, width=2).flatten(1)
        tensor([[1., 2.],
                [4., 0.]])
    """
    require_flat("crop", inpt.ndim - 2)
    size = checks.count("width", width, 1), checks.count("height", height, 1)
    corner = [per_sample(name, each, inpt, check=checks.integer) for name, each in (("left", left), ("top", top))]
    return _copy(inpt, corner, size, 0, "constant")


@image_function
def center_crop(inpt: Tensor, output_size: Size) -> Tensor:
    """Cut out the middle, padding with zeros where the image is too small.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        output_size: One side, or `(height, width)`.

    Returns:
        `(B, C, height, width)`.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.center_crop(torch.arange(16.0).view(1, 1, 4, 4), 2)[0, 0]
        tensor([[ 5.,  6.],
                [ 9., 10.]])
    """
    require_flat("center_crop", inpt.ndim - 2)
    height, width = checks.height_and_width("output_size", output_size)
    left, top = _options.centred_corner(_sizes(inpt), (width, height))[0]
    return crop(inpt, top, left, height, width)


@image_function
def pad(inpt: Tensor, padding: Size, fill: Fill = None, padding_mode: str = "constant") -> Tensor:
    """Add a border.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        padding: In pixels: one width, `(horizontal, vertical)` or `(left, top, right, bottom)`. Negative ones crop.
        fill: The value outside the image: one, or one per channel, on the input's scale. None is 0.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.

    Returns:
        `(B, C, top + H + bottom, left + W + right)`.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.pad(torch.tensor([[[[1.0, 2, 3]]]]), (2, 0), padding_mode="reflect")
        tensor([[[[3., 2., 1., 2., 3., 2., 1.]]]])
    """
    require_flat("pad", inpt.ndim - 2)
    left, top, right, bottom = map(int, _options.padding_sides(padding).flat)
    size = inpt.shape[-1] + left + right, inpt.shape[-2] + top + bottom
    if min(size) < 1:
        raise InputError(f"padding {padding} leaves nothing of an image of size {tuple(inpt.shape[-2:])}")
    corner = per_sample("padding", -left, inpt), per_sample("padding", -top, inpt)
    return _copy(inpt, corner, size, fill, _options.padding_mode_name(padding_mode))


@image_function
def resize(
    inpt: Tensor,
    size: Size | None,
    interpolation: Any = "bilinear",
    max_size: int | None = None,
    antialias: bool = True,
) -> Tensor:
    """Resize all samples to one size.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        size: `(height, width)`, or the short side, which keeps the aspect ratio. None brings the long side to
            `max_size`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        max_size: A limit on the long side, when `size` is the short one.
        antialias: Low-pass filter when shrinking.

    Returns:
        `(B, C, height, width)`.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.resize(torch.tensor([[[[0.0, 1]]]]), (1, 4))
        tensor([[[[0.0000, 0.2500, 0.7500, 1.0000]]]])
    """
    require_flat("resize", inpt.ndim - 2)
    width, height = _options.resized_sizes(_sizes(inpt), *_options.resize_target(size, max_size))[0]
    return resized_crop(inpt, 0, 0, inpt.shape[2], inpt.shape[3], (height, width), interpolation, antialias)


@image_function
def resized_crop(
    inpt: Tensor,
    top: int | Tensor,
    left: int | Tensor,
    height: int | Tensor,
    width: int | Tensor,
    size: Size,
    interpolation: Any = "bilinear",
    antialias: bool = True,
) -> Tensor:
    """Cut a box out of each sample, and resize it. What lies outside the image is zero.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        top: The box's first row. A whole number, or a `(B,)` tensor.
        left: The box's first column. A whole number, or a `(B,)` tensor.
        height: The box's height: a whole number, or a `(B,)` tensor with none above the image's.
        width: The box's width: a whole number, or a `(B,)` tensor with none above the image's.
        size: Of the result: one side, or `(height, width)`.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        antialias: Low-pass filter when shrinking.

    Returns:
        `(B, C, *size)`.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.resized_crop(torch.tensor([[[[9.0, 0, 1, 9]]]]), top=0, left=1, height=1, width=2, size=(1, 4))
        tensor([[[[0.0000, 0.2500, 0.7500, 1.0000]]]])
    """
    require_flat("resized_crop", inpt.ndim - 2)
    mode = _options.interpolation_name(interpolation)
    out_height, out_width = checks.height_and_width("size", size)

    def table(names: tuple[str, str], start: Any, span: Any, side: int, length: int) -> Taps:
        widest = side if isinstance(span, Tensor) else checks.integer(names[1], span, 1)
        start, span = per_sample(names[0], start, inpt, check=checks.integer), per_sample(names[1], span, inpt)
        centre = start[:, None] + (arange(length, start) + 0.5) * span[:, None] / length
        window = torch.zeros_like(start), torch.full_like(start, side)
        if mode == "nearest":
            return copy_taps(centre.floor(), window, "constant")
        return filter_taps(
            centre,
            (span / length).clamp(1, None if antialias else 1),
            max(1, widest / length) if antialias else 1,
            cubic=mode == "bicubic",
            antialias=bool(antialias),
            extent=(start, start + span),
            window=window,
            padding_mode="constant",
        )

    axes = [
        table(("left", "width"), left, width, inpt.shape[3], out_width),
        table(("top", "height"), top, height, inpt.shape[2], out_height),
    ]
    return finish_resampled(resample_axes(split_complex(inpt), axes, fill_tensor(0, inpt)), inpt, mode)


@image_function
def rotate(
    inpt: Tensor,
    angle: PerSample,
    interpolation: Any = "bilinear",
    expand: bool = False,
    center: Pair | None = None,
    fill: Fill = None,
) -> Tensor:
    """Rotate counter-clockwise.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        angle: In degrees. One number, or a `(B,)` tensor.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        expand: Enlarge the result to hold the corners. `angle` must then be one number, and `center` is ignored.
        center: The pivot in pixels: (x, y), or a `(B, 2)` tensor. By default the middle.
        fill: The value outside the image: one, or one per channel, on the input's scale. None is 0.

    Returns:
        Images of the same shape, unless `expand` is set.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.rotate(torch.tensor([[[[1.0, 2], [3, 4]]]]), 90)[0, 0]
        tensor([[2., 4.],
                [1., 3.]])
    """
    require_flat("rotate", inpt.ndim - 2)
    if not expand:
        matrix = matrices.rotation(per_sample("angle", angle, inpt), _center(center, inpt))
        return _warp(inpt, matrix, _sizes(inpt)[0], interpolation, fill)
    rotation = matrices.rotation(np.array([checks.number("angle (with expand)", angle)]), _sizes(inpt) / 2)
    matrix, sizes = _options.expanded_canvas(rotation, _sizes(inpt))
    return _warp(inpt, per_sample("angle", matrix, inpt, 3, 3), sizes[0], interpolation, fill)


@image_function
def affine(
    inpt: Tensor,
    angle: PerSample,
    translate: Pair,
    scale: PerSample,
    shear: PerSample | Pair,
    interpolation: Any = "bilinear",
    fill: Fill = None,
    center: Pair | None = None,
) -> Tensor:
    """Shear, scale and rotate about `center`, and then translate. Shrinking does not antialias.

    Args:
        inpt: `(B, C, H, W)`, of any range.
        angle: In degrees, clockwise as in torchvision. One number, or a `(B,)` tensor.
        translate: Pixels to the right and down: (x, y), or a `(B, 2)` tensor.
        scale: Above 1 enlarges. One number, or a `(B,)` tensor.
        shear: In degrees: (x, y) or a `(B, 2)` tensor. One number, or a `(B,)` tensor, is along x.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        fill: The value outside the image: one, or one per channel, on the input's scale. None is 0.
        center: The pivot in pixels: (x, y), or a `(B, 2)` tensor. By default the middle.

    Returns:
        Images of the same shape.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.affine(torch.tensor([[[[1.0, 2, 3, 4]]]]), angle=0, translate=(1, 0), scale=1, shear=0, fill=9)
        tensor([[[[9., 1., 2., 3.]]]])
    """
    require_flat("affine", inpt.ndim - 2)
    if isinstance(shear, Sequence):
        shear = (*shear, 0.0) if len(shear) == 1 else shear
    elif np.ndim(shear) < 2:
        shear = per_sample("shear", shear, inpt), 0.0
    matrix = matrices.affine(
        per_sample("angle", angle, inpt),
        per_sample("translate", translate, inpt, 2),
        per_sample("scale", scale, inpt, check=checks.positive),
        per_sample("shear", shear, inpt, 2),
        _center(center, inpt),
    )
    return _warp(inpt, matrix, _sizes(inpt)[0], interpolation, fill)


def _sizes(image: Tensor) -> np.ndarray:
    return np.array([[image.shape[-1], image.shape[-2]]])


def _center(center: Pair | None, image: Tensor) -> Tensor:
    return per_sample("center", _sizes(image) / 2 if center is None else center, image, 2)


def _copy(image: Tensor, corner: Sequence[Tensor], size: Sequence[int], fill: Fill, mode: str) -> Tensor:
    axes = [
        copy_taps(start[:, None] + arange(length, start), (start * 0, start * 0 + side), mode)
        for start, length, side in zip(corner, size, (image.shape[3], image.shape[2]), strict=True)
    ]
    fill_values = fill_tensor(fill, image) if mode == "constant" else None
    return join_complex(resample_axes(split_complex(image), axes, fill_values), image)


def _warp(image: Tensor, matrix: Tensor, size: Any, interpolation: Any, fill: Fill) -> Tensor:
    mode, source = _options.interpolation_name(interpolation), to_working(split_complex(image))
    centres = _sampling.pixel_centres(source, (int(size[1]), int(size[0])))
    coordinates = _sampling.affine_at(matrices.inverse(matrix)[:, :2], centres)
    sizes, fill_values = tensor_like(image, _sizes(image)), fill_tensor(fill, image)
    result = _sampling.sample_at(source, coordinates, sizes, mode, fill_values)
    if mode != "nearest":
        # grid_sample rounds even a whole-pixel move. Those rows take exact values, and keep their gradient.
        whole = ((coordinates % 1 - 0.5).abs() < 1e-4).flatten(1).all(1)[:, None, None, None]
        exact = _sampling.sample_at(source.detach(), coordinates.detach(), sizes, "nearest", fill_values)
        result = torch.where(whole, exact + (result - result.detach()), result)
    return finish_resampled(result, image, mode)
