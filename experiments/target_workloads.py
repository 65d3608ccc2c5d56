"""The benchmark's jobs with targets: for each recipe, samples as its datasets have them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import skimage.data
import torch
from PIL import Image
from skimage.segmentation import felzenszwalb
from workloads import photographs

from lit_aug import recipes
from lit_aug.transforms import Compose

CLASSES = 400  # of the clips
PATCH = (128, 128, 128)


class TargetWorkload(NamedTuple):
    pipeline: Callable[[], Compose]
    samples: Callable[[], list[Any]]
    batches: int = 1  # that are timed together, where a few samples differ too much in what they draw


def _segmented(count: int, sizes: list[tuple[int, int]]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """scikit-image's photographs, each with a map of about a dozen regions."""
    samples = []
    for number in range(count):
        source = Image.fromarray(getattr(skimage.data, ("astronaut", "chelsea", "coffee", "rocket")[number % 4])())
        size = sizes[number % len(sizes)]
        regions = felzenszwalb(np.asarray(source.resize((160, 120))), scale=300, min_size=500).astype(np.uint8)
        mask = np.array(Image.fromarray(regions).resize(size, Image.Resampling.NEAREST))
        image = torch.from_numpy(np.array(source.resize(size))).permute(2, 0, 1).contiguous()
        samples.append((image, torch.from_numpy(mask)))
    return samples


def _with_objects(count: int, has_masks: bool) -> list[tuple[torch.Tensor, dict[str, torch.Tensor]]]:
    """COCO's sizes, and as in COCO seven objects in a picture."""
    from torchvision.ops import masks_to_boxes

    samples = []
    for image, regions in _segmented(count, [(640, 480), (640, 427), (480, 640)]):
        numbers = regions.unique()
        masks = (regions == numbers[torch.arange(7) % len(numbers), None, None]).byte()
        target = {"boxes": masks_to_boxes(masks), "labels": torch.arange(7)}
        samples.append((image, target | {"masks": masks} if has_masks else target))
    return samples


def _scans(count: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """One normalized scan of 192 slices of 256 by 256 with two organs, `count` times."""
    scan = (photographs(192, 256)[:, 1] / 64 - 2)[None]
    z, y, x = torch.meshgrid(*map(torch.arange, scan.shape[1:]), indexing="ij")
    mask = ((z - 90) ** 2 + (y - 100) ** 2 + (x - 90) ** 2 < 50**2).byte()
    mask[(z - 60) ** 2 + (y - 170) ** 2 + (x - 190) ** 2 < 20**2] = 2
    return [(scan, mask)] * count


def _clips(count: int) -> list[tuple[torch.Tensor, int]]:
    """16 frames of 256 by 320 that pan over a photograph."""
    stills = photographs(count, 352)
    return [
        (torch.stack([still[:, t : t + 256, t : t + 320] for t in range(16)]), row) for row, still in enumerate(stills)
    ]


TARGET_WORKLOADS = {
    "recipes.segmentation": TargetWorkload(
        recipes.segmentation, lambda: _segmented(16, [(683, 512), (512, 683), (640, 480)])
    ),
    "recipes.ssd": TargetWorkload(recipes.ssd, lambda: _with_objects(32, has_masks=False)),
    "recipes.large_scale_jitter": TargetWorkload(recipes.large_scale_jitter, lambda: _with_objects(8, has_masks=True)),
    "recipes.nnunet": TargetWorkload(functools.partial(recipes.nnunet, PATCH), lambda: _scans(2), batches=8),
    "recipes.videomae": TargetWorkload(functools.partial(recipes.videomae, 224, CLASSES), lambda: _clips(8)),
}
