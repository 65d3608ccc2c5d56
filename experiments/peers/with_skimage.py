"""scikit-image converts to Lab image by image."""

from collections.abc import Callable

import numpy as np
import torch
from skimage.color import rgb2lab

from peers.hints import hinted


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload != "lab-hints":
        return None
    arrays = images.numpy()
    return lambda: hinted((rgb2lab(each * np.float32(1 / 255), channel_axis=0) for each in arrays), np, arrays)
