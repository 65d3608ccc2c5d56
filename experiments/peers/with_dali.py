"""DALI, in its GPU mode for images on CUDA, and without the prefetching that would move its work outside the timer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug.rand_augment import rand_augment
from torch.utils._pytree import tree_leaves
from workloads import MEAN, STD, WORKLOADS


def _uniform(low: float, high: float, **options: Any) -> Any:
    return fn.random.uniform(range=(low, high), **options)


def _jitter(images: Any, hue: float) -> Any:
    factors = {name: _uniform(0.6, 1.4) for name in ("brightness", "contrast", "saturation")}
    return fn.color_twist(images, hue=_uniform(-hue, hue) if hue else 0.0, **factors)


def _small_crop(images: Any) -> Any:
    corner = fn.random.uniform(values=list(range(-4, 5)), shape=2, dtype=types.INT32)
    return fn.slice(images, start=corner, shape=(32, 32), axes=(0, 1), out_of_bounds_policy="pad")


def _crop_jitter(images: Any) -> Any:
    return _jitter(fn.random_resized_crop(images, size=224), hue=36)


def _crop_affine(images: Any) -> Any:
    matrix = fn.transforms.shear(angles=_uniform(-10, 10, shape=2) * np.float32([1, 0]), center=(112, 112))
    matrix = fn.transforms.rotation(matrix, angle=_uniform(-30, 30), center=(112, 112))
    matrix = fn.transforms.translation(matrix, offset=_uniform(-22.4, 22.4, shape=2))
    return _jitter(fn.warp_affine(fn.random_resized_crop(images, size=224), matrix, fill_value=0), hue=0)


def _small_randaug(images: Any) -> Any:
    return rand_augment(_small_crop(images), 2, 9, shape=(32, 32, 3), interp_type=types.INTERP_LINEAR)


def _crop_randaug(images: Any) -> Any:
    cropped = fn.random_resized_crop(images, size=224)
    return rand_augment(cropped, 2, 9, shape=(224, 224, 3), interp_type=types.INTERP_LINEAR)


_STEPS = {
    "small-crop": _small_crop,
    "small-randaug": _small_randaug,
    "imagenet": lambda images: fn.random_resized_crop(images, size=224),
    "crop-jitter": _crop_jitter,
    "crop-affine": _crop_affine,
    "crop-randaug": _crop_randaug,
}


def build(workload: str, images: torch.Tensor) -> Callable | None:
    if workload not in _STEPS:
        return None
    on_gpu, pictures = images.is_cuda, images.permute(0, 2, 3, 1).contiguous()
    arrays, labels = pictures if on_gpu else pictures.numpy(), tree_leaves(WORKLOADS[workload].inputs(images))[1:]
    mean, std = ([255 * value for value in values] for values in (MEAN, STD))

    @pipeline_def(enable_conditionals=workload.endswith("randaug"), exec_async=False, exec_pipelined=False)
    def graph() -> Any:
        batch = _STEPS[workload](
            fn.external_source(lambda: arrays, layout="HWC", no_copy=True, device="gpu" if on_gpu else "cpu")
        )
        return fn.crop_mirror_normalize(batch, mirror=fn.random.coin_flip(), mean=mean, std=std)

    pipeline = graph(
        batch_size=len(arrays),
        num_threads=torch.get_num_threads(),
        device_id=images.device.index,
        prefetch_queue_depth=1,
    )
    pipeline.build()

    def run() -> list[torch.Tensor]:
        result = pipeline.run()[0].as_tensor()
        return [
            torch.as_tensor(result, device=images.device) if on_gpu else torch.from_numpy(np.asarray(result)),
            *labels,
        ]

    return run
