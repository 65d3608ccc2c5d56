"""Pure, differentiable functions on batches, named and ordered as in `torchvision.transforms.v2.functional`.

Images are `(B, C, H, W)`; most functions also take volumes, but not those that crop, pad, resize or warp by a matrix.
Unsigned images (uint8 and uint16) come out as float32 on a 0..1 scale, and floating dtypes are kept. A parameter is
one value for the batch, or a tensor with one value per sample. Values in tensors are not checked, because that would
read from the device.
"""

from lit_aug.functional import matrices
from lit_aug.functional._color import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    adjust_sharpness,
    autocontrast,
    equalize,
    invert,
    posterize,
    rgb_to_grayscale,
    solarize,
)
from lit_aug.functional._complex import centered_fft, centered_ifft, normalize_magnitude, shift_phase
from lit_aug.functional._deform import elastic, perspective
from lit_aug.functional._filters import gaussian_blur, gaussian_noise
from lit_aug.functional._geometry import (
    affine,
    center_crop,
    crop,
    horizontal_flip,
    pad,
    resize,
    resized_crop,
    rotate,
    vertical_flip,
)
from lit_aug.functional._hints import colorized, paint_hints
from lit_aug.functional._intensity import adjust_gamma, intensity_window, repeat_channels, standardize
from lit_aug.functional._lab import lab_to_rgb, rgb_to_lab
from lit_aug.functional._values import denormalize, erase, normalize

hflip = horizontal_flip
vflip = vertical_flip

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "center_crop",
    "centered_fft",
    "centered_ifft",
    "colorized",
    "crop",
    "denormalize",
    "elastic",
    "equalize",
    "erase",
    "gaussian_blur",
    "gaussian_noise",
    "hflip",
    "horizontal_flip",
    "intensity_window",
    "invert",
    "lab_to_rgb",
    "matrices",
    "normalize",
    "normalize_magnitude",
    "pad",
    "paint_hints",
    "perspective",
    "posterize",
    "repeat_channels",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rgb_to_lab",
    "rotate",
    "shift_phase",
    "solarize",
    "standardize",
    "vertical_flip",
    "vflip",
]
