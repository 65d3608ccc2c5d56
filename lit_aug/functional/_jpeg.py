"""What saving as a JPEG does to an image, with the tables of the standard's Annex K and libjpeg's qualities."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from lit_aug.functional._arrays import tensor_like
from lit_aug.functional._pixelwise import levels, mix_channels, with_gradient_of
from lit_aug.functional.matrices import LUMA

_SIDE = 8
_LUMINANCE = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMINANCE = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], (0, 4), constant_values=99
)
_TO_YCC = np.array([LUMA, (np.eye(3)[2] - LUMA) / (2 - 2 * LUMA[2]), (np.eye(3)[0] - LUMA) / (2 - 2 * LUMA[0])])
_COSINES = np.cos(np.outer(np.arange(_SIDE), np.arange(_SIDE) + 0.5) * np.pi / _SIDE) / 2
_COSINES[0] /= np.sqrt(2)


def quantization_tables(quality: NDArray) -> NDArray:
    """`(B, 2, 8, 8)` for qualities from 1 to 100."""
    percent = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)[:, None, None, None]
    return ((np.stack([_LUMINANCE, _CHROMINANCE]) * percent + 50) // 100).clip(1, 255).astype(float)


def compressed(image: Tensor, tables: Tensor) -> Tensor:
    """Grey or RGB in 0..1, with the colour at half the resolution. The gradient goes straight through."""
    (height, width), values = image.shape[2:], levels(image).to(image.dtype) - 128
    values = pad(values, (0, -width % (2 * _SIDE), 0, -height % (2 * _SIDE)), mode="replicate")
    if image.shape[1] == 1:
        result = _quantized(values, tables[:, 0])
    else:
        values = mix_channels(values, tensor_like(image, _TO_YCC[None])).round()
        colour = _quantized(avg_pool2d(values[:, 1:].contiguous(), 2), tables[:, 1])
        colour = interpolate(colour, scale_factor=2, mode="bilinear")
        values = torch.cat([_quantized(values[:, :1], tables[:, 0]), colour], dim=1)
        result = mix_channels(values, tensor_like(image, np.linalg.inv(_TO_YCC)[None]))
    return with_gradient_of((result[..., :height, :width].round() + 128).clamp(0, 255) / 255, image)


def _quantized(planes: Tensor, table: Tensor) -> Tensor:
    blocks = planes.unflatten(3, (-1, _SIDE)).unflatten(2, (-1, _SIDE)).transpose(3, 4)
    cosines, steps = tensor_like(planes, _COSINES), table[:, None, None, None]
    kept = (_transformed(blocks, cosines) / steps).round() * steps
    return _transformed(kept, cosines.T).transpose(3, 4).reshape(planes.shape).round().clamp(-128, 127)


def _transformed(blocks: Tensor, matrix: Tensor) -> Tensor:
    """`matrix @ block @ matrix.T` without a matmul, whose rounding depends on TF32 and on the batch."""
    for _ in range(2):
        total = blocks[..., :1] * matrix[:, 0]
        for column in range(1, _SIDE):
            total += blocks[..., column : column + 1] * matrix[:, column]
        blocks = total.mT
    return blocks
