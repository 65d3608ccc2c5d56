"""The recipes with targets in other libraries. Each function takes the samples, and gives one that makes a batch.

Each library gets the samples in its own layout beforehand, and keeps that layout in its result.
"""

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from target_workloads import CLASSES, PATCH
from workloads import MEAN, STD

from peers import module_of

Samples = list[Any]
Run = Callable[[], Any]

_GREY = (123, 117, 104)


def _albumentations() -> tuple[Any, Any]:
    module = module_of("albumentations")
    if module is None:
        raise ImportError("albumentations")
    module.cv2.setNumThreads(torch.get_num_threads())
    return module.A, module.cv2


def _balanced_window(mask: np.ndarray, side: int) -> tuple[slice, slice]:
    """Neither library has this crop, so both get the same few lines."""
    for _ in range(11):
        top, left = (random.randint(0, max(0, length - side)) for length in mask.shape)
        window = slice(top, top + side), slice(left, left + side)
        counts = np.bincount(mask[window].ravel(), minlength=256)[:255]
        if counts.max() < 0.75 * counts.sum():
            break
    return window


def segmentation_in_albumentations(samples: Samples) -> Run:
    A, _ = _albumentations()
    resize = A.Compose([A.SmallestMaxSize(list(range(256, 1025)))])
    colour = [A.RandomBrightnessContrast(32 / 255, 0.5, p=0.75), A.HueSaturationValue(18, 60, 0, p=0.75)]
    pad = A.PadIfNeeded(512, 512, position="top_left", fill_mask=255)
    rest = A.Compose([A.HorizontalFlip(), *colour, A.Normalize(MEAN, STD), pad])
    arrays = [{"image": image.permute(1, 2, 0).contiguous().numpy(), "mask": mask.numpy()} for image, mask in samples]
    images, masks = np.empty((len(arrays), 512, 512, 3), np.float32), np.empty((len(arrays), 512, 512), np.uint8)

    def run() -> Any:
        for row, sample in enumerate(arrays):
            resized = resize(**sample)
            window = _balanced_window(resized["mask"], 512)
            result = rest(image=resized["image"][window], mask=resized["mask"][window])
            images[row], masks[row] = result["image"], result["mask"]
        return images, masks

    return run


def segmentation_in_torchvision(samples: Samples) -> Run:
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    resize, pad = v2.RandomResize(256, 1025, antialias=False), v2.functional.pad
    colour = [
        v2.RandomApply([v2.ColorJitter(**{name: 0.1})]) for name in ("brightness", "contrast", "saturation", "hue")
    ]
    rest = v2.Compose([v2.RandomHorizontalFlip(), *colour, v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)])

    def one(image: torch.Tensor, mask: torch.Tensor) -> Any:
        image, mask = resize(image, tv_tensors.Mask(mask))
        window = _balanced_window(mask.numpy(), 512)
        image, mask = rest(image[:, *window], tv_tensors.Mask(mask[window]))
        margins = [0, 0, 512 - mask.shape[1], 512 - mask.shape[0]]
        return pad(image, margins), pad(mask, margins, 255)

    return lambda: [torch.stack(each) for each in zip(*(one(*sample) for sample in samples), strict=True)]


def _detection_in_torchvision(samples: Samples, steps: list[Any]) -> Run:
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    def typed(image: torch.Tensor, target: dict[str, Any]) -> Any:
        boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=image.shape[1:])
        masks = {"masks": tv_tensors.Mask(target["masks"])} if "masks" in target else {}
        return tv_tensors.Image(image), target | {"boxes": boxes} | masks

    to_float = v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True)
    pipeline, given = v2.Compose([*steps, v2.SanitizeBoundingBoxes(), to_float]), [typed(*each) for each in samples]

    def run() -> Any:
        images, targets = zip(*(pipeline(*sample) for sample in given), strict=True)
        return torch.stack(images), targets

    return run


def ssd_in_torchvision(samples: Samples) -> Run:
    from torchvision.transforms import v2

    steps = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(_GREY), v2.RandomIoUCrop(), v2.RandomHorizontalFlip()]
    return _detection_in_torchvision(samples, [*steps, v2.Resize((300, 300), antialias=False)])


def large_scale_jitter_in_torchvision(samples: Samples) -> Run:
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    crop = v2.RandomCrop(1024, pad_if_needed=True, fill={tv_tensors.Image: _GREY, "others": 0})
    return _detection_in_torchvision(samples, [v2.ScaleJitter((1024, 1024)), crop, v2.RandomHorizontalFlip()])


def large_scale_jitter_in_albumentations(samples: Samples) -> Run:
    A, _ = _albumentations()
    crop = A.RandomCrop(1024, 1024, pad_if_needed=True, pad_position="top_left", fill=_GREY)
    steps = [A.LongestMaxSize(list(range(102, 2049))), crop, A.HorizontalFlip(), A.ToFloat()]
    pipeline = A.Compose(steps, bbox_params=A.BboxParams("pascal_voc", ["rows"], min_width=1, min_height=1))
    arrays = [
        {
            "image": image.permute(1, 2, 0).contiguous().numpy(),
            "masks": target["masks"].numpy(),
            "bboxes": target["boxes"].numpy(),
            "rows": np.arange(len(target["boxes"])),
        }
        for image, target in samples
    ]
    images = np.empty((len(arrays), 1024, 1024, 3), np.float32)

    def run() -> Any:
        targets = []
        for row, sample in enumerate(arrays):
            result = pipeline(**sample)
            images[row], kept = result["image"], np.asarray(result["rows"], int)
            targets.append((result["bboxes"], np.asarray(result["masks"])[kept]))
        return images, targets

    return run


def nnunet_in_batchgeneratorsv2(samples: Samples) -> Run:
    """As `nnUNetTrainer` sets it up, with each class's voxels listed beforehand."""
    from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
    from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
    from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
    from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
    from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
    from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
    from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
    from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
    from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
    from batchgeneratorsv2.transforms.utils.random import RandomTransform

    turn, factor, gamma = math.radians(30), BGContrast((0.75, 1.25)), BGContrast((0.7, 1.5))
    moves = {"p_rotation": 0.2, "rotation": (-turn, turn), "p_scaling": 0.2, "scaling": (0.7, 1.4)}
    spatial = SpatialTransform(
        PATCH, 0, False, p_synchronize_scaling_across_axes=1, bg_style_seg_sampling=False, **moves
    )
    chances = {
        GaussianNoiseTransform((0, 0.1), 1, True): 0.1,
        GaussianBlurTransform((0.5, 1.0), False, False, 0.5, benchmark=True): 0.2,
        MultiplicativeBrightnessTransform(factor, False): 0.15,
        ContrastTransform(factor, True, False): 0.15,
        SimulateLowResolutionTransform((0.5, 1), False, True, None, p_per_channel=0.5): 0.25,
        GammaTransform(gamma, 1, False, 1, 1): 0.1,
        GammaTransform(gamma, 0, False, 1, 1): 0.3,
    }
    steps = [spatial, *(RandomTransform(*each) for each in chances.items()), MirrorTransform((0, 1, 2))]
    pipeline, margin = ComposeTransforms(steps), (205 - PATCH[0]) // 2  # the patch that it cuts first is 205 wide
    places = [(samples[0][1] == label).nonzero() for label in (1, 2)]

    def one(scan: torch.Tensor, mask: torch.Tensor) -> Any:
        centre = [random.randint(side // 2, length - side // 2) for side, length in zip(PATCH, mask.shape, strict=True)]
        if random.random() < 0.33:
            voxels = random.choice(places)
            centre = voxels[random.randrange(len(voxels))].tolist()
        spans = [
            (middle - side // 2 - margin, middle + side // 2 + margin)
            for middle, side in zip(centre, PATCH, strict=True)
        ]
        window = [slice(max(low, 0), high) for low, high in spans]
        padding = [
            each
            for (low, high), length in zip(spans, mask.shape, strict=True)
            for each in (max(high - length, 0), max(-low, 0))
        ]
        scan, mask = (torch.nn.functional.pad(each[:, *window], padding[::-1]) for each in (scan, mask[None]))
        result = pipeline(image=scan, segmentation=mask.short())
        return result["image"], result["segmentation"]

    return lambda: [torch.stack(each) for each in zip(*(one(*sample) for sample in samples), strict=True)]


def nnunet_in_monai(samples: Samples) -> Run:
    """It crops first and turns the patch alone, which is less work and leaves its corners empty."""
    import monai
    from monai import transforms as M

    monai.data.set_track_meta(False)
    both, turn = ["image", "mask"], [math.radians(30)] * 3
    steps = [
        M.RandCropByPosNegLabeld(both, "mask", PATCH, pos=1, neg=2, fg_indices_key="on", bg_indices_key="off"),
        M.RandAffined(both, PATCH, 0.36, turn, scale_range=[0.3] * 3, mode=("bilinear", "nearest"), cache_grid=True),
        M.RandGaussianNoised("image", 0.1, std=0.1),
        M.RandGaussianSmoothd("image", *[(0.5, 1)] * 3, prob=0.1),
        M.RandScaleIntensityd("image", 0.25, 0.15),
        M.RandScaleIntensityFixedMeand("image", 0.25, preserve_range=True, prob=0.15),
        M.RandSimulateLowResolutiond("image", 0.125, zoom_range=(0.5, 1)),
        M.RandAdjustContrastd("image", 0.1, (0.7, 1.5), invert_image=True, retain_stats=True),
        M.RandAdjustContrastd("image", 0.3, (0.7, 1.5), retain_stats=True),
        *(M.RandFlipd(both, 0.5, axis) for axis in range(3)),
    ]
    pipeline, (on, off) = M.Compose(steps), M.FgBgToIndices()(samples[0][1][None])

    def run() -> Any:
        results = [pipeline({"image": scan, "mask": mask[None], "on": on, "off": off})[0] for scan, mask in samples]
        return [torch.stack([each[key] for each in results]) for key in both]

    return run


def videomae_in_timm(samples: Samples) -> Run:
    """timm's policy on Pillow's frames, replayed for each, and then torchvision on the clip's bytes."""
    from timm.data.auto_augment import rand_augment_transform
    from torchvision.transforms import v2

    policy = rand_augment_transform("rand-m7-n4-mstd0.5-inc1", {"interpolation": Image.Resampling.BICUBIC})
    steps = [v2.RandomResizedCrop(224, antialias=False), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, True)]
    rest = v2.Compose([*steps, v2.Normalize(MEAN, STD, True), v2.RandomErasing(0.25, value="random", inplace=True)])
    mix = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)])
    clips = [[Image.fromarray(frame) for frame in clip.permute(0, 2, 3, 1).numpy()] for clip, _ in samples]
    labels, seeds = torch.tensor([label for _, label in samples]), random.Random(0)

    def one(frames: list[Image.Image]) -> torch.Tensor:
        seed, results = seeds.getrandbits(32), []
        for frame in frames:
            random.seed(seed)
            np.random.seed(seed)
            results.append(np.asarray(policy(frame)))
        return rest(torch.from_numpy(np.stack(results)).permute(0, 3, 1, 2))

    def run() -> Any:
        images, soft = mix(torch.stack(list(map(one, clips))).flatten(1, 2), labels)
        return images.unflatten(1, (-1, 3)), soft

    return run


def installed(workload: str, samples: Samples) -> dict[str, Run]:
    """The peers that can express the recipe."""
    runs, prefix = {}, f"{workload.removeprefix('recipes.')}_in_"
    for name, build in list(globals().items()):
        try:
            if name.startswith(prefix):
                runs[name.removeprefix(prefix)] = build(samples)
        except ImportError as error:
            print(f"{name.removeprefix(prefix)} is left out: {error}")
    return runs
