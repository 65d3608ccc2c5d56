"""triton-augment fuses a fixed list of ops on CUDA. It takes floats, and has no resized crop, padding or policy."""

from collections.abc import Callable

import torch
import triton_augment as ta
from workloads import MEAN, STD


def build(workload: str, images: torch.Tensor) -> Callable | None:
    shared = {"horizontal_flip_p": 0.5, "mean": MEAN, "std": STD}
    if workload == "small-crop":
        crop = ta.TritonFusedAugment(crop_size=32, **shared)
        return lambda: crop(torch.nn.functional.pad(images, [4] * 4) / 255)
    if workload != "fixed-crop":
        return None
    # Its contrast does without the picture's mean, which is less work.
    colours = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4}
    affine = {"degrees": 30, "translate": (0.1, 0.1), "shear": 10, "interpolation": ta.InterpolationMode.BILINEAR}
    fused = ta.TritonFusedAugment(crop_size=224, **shared, **colours, **affine)
    return lambda: fused(images / 255)
