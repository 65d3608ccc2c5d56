"""The workloads in other libraries, each in the layout it prefers, with different randomness for every sample.

A module has `build(workload, images)`. It returns a function from nothing to a contiguous float32 batch, or
None if the library has no such pipeline.
"""

import importlib
from collections.abc import Callable
from typing import Any

from torch import Tensor

NAMES = ("torchvision", "kornia", "albumentations", "torchtransform", "dali")


def installed(workload: str, images: Tensor) -> dict[str, Callable[[], Any]]:
    runs = {}
    for name in NAMES:
        try:
            module = importlib.import_module(f"{__name__}.with_{name}")
        except ImportError as error:
            print(f"{name} is left out: {error}")
        else:
            runs[name] = module.build(workload, images)
    return {name: run for name, run in runs.items() if run is not None}
