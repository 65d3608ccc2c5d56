"""Colour hints as people write them: a loop over images and patches."""

from typing import Any

import numpy as np

_RANDOM = np.random.default_rng(0)


def paint(lab: Any, inputs: Any, target: Any) -> None:
    """Fill one image's `inputs` and its `target` from `(3, H, W)` Lab, as arrays or tensors."""
    inputs[0], inputs[1:], target[:] = (lab[0] - 50) / 100, 0, lab[1:] / 110
    for _ in range(_RANDOM.geometric(1 / 8) - 1):
        side = _RANDOM.integers(1, 10)
        rooms = (length - side for length in lab.shape[1:])
        top, left = (int(min(max(_RANDOM.normal((room + 1) / 2, (room + 1) / 4), 0), room)) for room in rooms)
        box = slice(top, top + side), slice(left, left + side)
        inputs[1:3, *box], inputs[3, *box] = target[:, *box].mean((1, 2))[:, None, None], 1


def hinted(labs: Any, arrays: Any, like: Any = None, kept: Any = None) -> tuple[Any, Any]:
    """`labs` yields the Lab of each image of the batch `like`, or is that batch; `arrays` is numpy or torch.

    `kept` is an earlier result, to write into.
    """
    count, _, *size = (like := labs if like is None else like).shape
    options = {"dtype": arrays.float32, "device": like.device}
    inputs, target = kept or (arrays.empty((count, channels, *size), **options) for channels in (4, 2))
    for each in zip(labs, inputs, target, strict=True):
        paint(*each)
    return inputs, target
