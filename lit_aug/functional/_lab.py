"""CIE Lab (D65, from sRGB), with the constants of scikit-image.

Only the sRGB curve is kornia's. On a GPU its colour matrices are convolutions, which TF32 rounds.
"""

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.images import check_images, to_working
from lit_aug.functional._arrays import tensor_like
from lit_aug.functional._call import require_real, require_rgb
from lit_aug.functional._pixelwise import mix_channels

L_MIDDLE, L_SCALE, AB_SCALE = 50.0, 100.0, 110.0  # a network sees (L - 50) / 100 and ab / 110

RGB_TO_XYZ = np.array([(0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227)])
RGB_TO_XYZ /= np.array([0.95047, 1.0, 1.08883])[:, None]  # relative to D65 white
XYZ_TO_RGB = np.linalg.inv(RGB_TO_XYZ)
KNEE, SLOPE, BLACK = 0.008856, 7.787, 4 / 29  # below the knee, a straight line stands in for the cube root


def rgb_to_lab(inpt: Tensor) -> Tensor:
    """Convert sRGB to CIE Lab (D65), with the constants of scikit-image.

    Args:
        inpt: `(B, 3, H, W)` or `(B, 3, D, H, W)` in 0..1, or unsigned.

    Returns:
        L in 0..100, and a and b within about ±110; of the same shape, and in at least float32.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
        >>> F.rgb_to_lab(red).flatten().round(decimals=1)
        tensor([53.2000, 80.1000, 67.2000])
    """
    from kornia.color import rgb_to_linear_rgb  # slow to import, and most pipelines never need it

    # One name throughout, so that each result frees the one before.
    image = rgb_to_linear_rgb(_three_channels("rgb_to_lab", inpt))
    image = mix_channels(image, tensor_like(image, RGB_TO_XYZ[None]))
    image = torch.where(image > KNEE, image.clamp(min=KNEE).pow_(1 / 3), torch.add(BLACK, image, alpha=SLOPE))
    x, y, z = image.unbind(1)
    return torch.stack([torch.add(-16, y, alpha=116), (x - y).mul_(500), (y - z).mul_(200)], dim=1).view(inpt.shape)


def lab_to_rgb(inpt: Tensor, *, clip: bool = True) -> Tensor:
    """Convert CIE Lab (D65) to sRGB.

    Args:
        inpt: `(B, 3, H, W)` or `(B, 3, D, H, W)`, with L in 0..100.
        clip: Clamp colours that are out of gamut to 0..1.

    Returns:
        RGB on a 0..1 scale; of the same shape, and in at least float32.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.lab_to_rgb(torch.tensor([50.0, 0, 0]).view(1, 3, 1, 1)).flatten().round(decimals=2)
        tensor([0.4700, 0.4700, 0.4700])
    """
    from kornia.color import linear_rgb_to_rgb

    lightness, a, b = _three_channels("lab_to_rgb", inpt).unbind(1)
    y = (lightness + 16) / 116
    image = torch.stack([y.add(a, alpha=1 / 500), y, y.sub(b, alpha=1 / 200).clamp(min=0)], dim=1)
    image = torch.where(image > KNEE ** (1 / 3), image**3, (image - BLACK) / SLOPE)
    image = linear_rgb_to_rgb(mix_channels(image, tensor_like(image, XYZ_TO_RGB[None]))).view(inpt.shape)
    return image.clamp(0, 1) if clip else image


def _three_channels(name: str, image: Tensor) -> Tensor:
    """A volume's slices are laid one below the other, because kornia takes only 2-D images."""
    image = check_images(image)
    require_real(name, image.is_complex())
    require_rgb(name, image.shape[1])
    return to_working(image).flatten(2, -2)
