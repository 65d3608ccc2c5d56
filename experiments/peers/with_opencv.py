"""OpenCV converts to Lab image by image, in float32: its 8-bit Lab is rounded to whole units."""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from peers.hints import hinted


def _lab(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture * np.float32(1 / 255), cv2.COLOR_RGB2Lab).transpose(2, 0, 1)


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload != "lab-hints":
        return None
    cv2.setNumThreads(torch.get_num_threads())
    pictures = images.permute(0, 2, 3, 1).contiguous().numpy()
    kept = hinted(map(_lab, pictures), np, images.numpy())  # lit_aug reuses freed memory too
    return lambda: hinted(map(_lab, pictures), np, images.numpy(), kept)
