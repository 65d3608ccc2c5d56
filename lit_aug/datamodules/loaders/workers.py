"""How many workers a loader gets when the user has not said."""

import multiprocessing
import sys
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Subset, TensorDataset

from lit_aug.datasets import DemoScenes
from lit_aug.datasets.cache import CachedPhotos
from lit_aug.datasets.images.samples import holds_encoded
from lit_aug.datasets.parallel import usable_cores

_MAX_WORKERS = 8


def useful_workers(dataset: Any, batches: float, ranks_on_node: int) -> int:
    """Zero for pixels in memory, else this rank's share of the cores, less the one that trains."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if batches <= 1 or isinstance(dataset, TensorDataset | DemoScenes | Tensor | np.ndarray):
        return 0
    if isinstance(dataset, list | tuple) and not any(map(holds_encoded, dataset[:1])):
        return 0
    # From a cache, one worker is enough to have the disk read ahead.
    most = 1 if isinstance(dataset, CachedPhotos) else _MAX_WORKERS
    return int(max(0, min(usable_cores() // ranks_on_node - 1, most, batches)))


def may_start_unasked() -> bool:
    """A worker that is not forked runs the main script again, which fails without a `__main__` guard."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if method == "fork" or multiprocessing.parent_process() is not None:  # the script has been imported again already
        return True
    main = getattr(sys.modules["__main__"], "__spec__", None)
    return Path(sys.argv[0]).stem == "lit-aug" or getattr(main, "name", None) == "lit_aug.__main__"
