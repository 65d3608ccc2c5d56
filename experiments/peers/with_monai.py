"""MONAI goes volume by volume, here without tracking metadata and with its grid cached."""

import math
from collections.abc import Callable

import monai
import torch
from monai import transforms


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload != "volume":
        return None
    monai.data.set_track_meta(False)
    ranges = {"rotate_range": [math.radians(17)] * 3, "scale_range": [0.1] * 3}
    grid = {"spatial_size": images.shape[2:], "cache_grid": True, "device": images.device}
    affine = transforms.RandAffine(1, padding_mode="zeros", **ranges, **grid)
    each = transforms.Compose([affine, transforms.RandFlip(0.5, 2), transforms.NormalizeIntensity(0.5, 0.25)])
    return lambda: torch.stack([each(volume) for volume in images])
