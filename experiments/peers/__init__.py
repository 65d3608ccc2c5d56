"""The workloads in other libraries, each in the layout it prefers, with different randomness for every sample.

A module has `build(workload, images)`. It returns a function from nothing to a contiguous float32 batch, or
None if the library has no such pipeline.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

NAMES = (
    "torchvision",
    "pillow",
    "timm",
    "kornia",
    "albumentations",
    "torchtransform",
    "dali",
    "triton_augment",
    "monai",
    "opencv",
    "skimage",
)
ON_HOST = ("albumentations", "opencv", "skimage", "pillow", "timm")  # on a GPU run, they work on the CPU and upload
PER_BATCH = "kornia with one op per batch"  # its policies, which are less work


def installed(workload: str, images: Tensor) -> dict[str, Callable[[], Any]]:
    runs = {}
    for name in NAMES:
        module = None if name == "triton_augment" and not images.is_cuda else module_of(name)
        run = module and module.build(workload, images.cpu() if name in ON_HOST else images)
        if run:
            runs[name] = _uploading(run, images.device) if name in ON_HOST else run
    return {_label(name, workload, images.device): run for name, run in runs.items()}


def _label(name: str, workload: str, device: torch.device) -> str:
    if name == "kornia" and workload.endswith(("randaug", "-v2")):
        return PER_BATCH
    label = "torchvision on Pillow images" if name == "pillow" else name
    return f"{label} on the CPU" if name in ON_HOST and device.type != "cpu" else label


def sets_a_ratio(name: str) -> bool:
    return name.split()[0] in (*NAMES, "batchgeneratorsv2") and name != PER_BATCH


@functools.cache
def module_of(name: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.with_{name}")
    except ImportError as error:
        print(f"{name} is left out: {error}")
        return None


def _uploading(run: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    return lambda: tree_map(lambda array: torch.as_tensor(array).to(device), run())
