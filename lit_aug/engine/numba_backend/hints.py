"""Turns colour hints into kernel calls."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.threads import run_all
from lit_aug.engine import lab as reference
from lit_aug.engine.lab import Hints
from lit_aug.engine.numba_backend import lab
from lit_aug.engine.numba_backend.buffers import new_images
from lit_aug.engine.numba_backend.layout import dense, planes_of, source_of


def paint_hints(image: Tensor, hints: Hints) -> tuple[Tensor, Tensor]:
    """The inputs and the target for RGB images, in one sweep."""
    if image.dtype == torch.float64:
        return reference.paint_hints(image, hints)
    source, size = planes_of(source_of(image))
    inputs, target = (new_images(len(image), channels, size[:2]) for channels in (3 + hints.mask, 2))
    patches = dense(np.stack([hints.top, hints.left, hints.side], axis=-1), np.int64)
    revealed = np.zeros(len(image), bool) if hints.revealed is None else dense(hints.revealed, bool)
    arguments = source, size[0], patches, revealed, planes_of(inputs)[0], planes_of(target)[0]
    run_all([partial(lab.hint, *arguments, row) for row in range(len(image))])
    return torch.from_numpy(inputs), torch.from_numpy(target)
