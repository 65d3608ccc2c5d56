"""At least one example of every public transform."""

import pickle

import jsonargparse
import torch
import yaml

import lit_aug.transforms as T
from lit_aug.core.config import from_config, to_config

EXAMPLES = [
    T.Barrier(),
    T.CenterCrop((30, 60)),
    T.ColorHints(reveal=0.2),
    T.ColorHints(num_scribbles=(0, 2)),
    OLD_PRINT := T.ColorHints(fading=0.3, blur=1, noise=0.03),  # its damage is a torch function
    T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    T.Compose([T.RandomResizedCrop(24), T.RandomAffine(20, fill=0), T.ColorJitter(0.3, 0.3), T.Normalize(0.5, 0.5)]),
    T.Identity(),
    T.LabToRGB(),
    T.Lambda(torch.nn.Sigmoid()),
    T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD),
    T.Pad((1, 2, 3, 4), padding_mode="reflect"),
    T.RGBToLab(),
    T.RandomAffine(30, (0.1, 0.2), (0.4, 1.5), (-5, 5, -10, 10)),
    T.RandomCrop(32, padding=4),
    T.RandomErasing(),
    T.RandomGrayscale(0.5),
    T.RandomHorizontalFlip(),
    T.RandomResizedCrop((16, 20)),
    T.RandomResizedCrop(48, interpolation="bicubic"),
    T.RandomRotation(180),
    T.RandomRotation(45, "nearest"),
    T.RandomVerticalFlip(),
    T.Resize(17),
    T.ToDtype(torch.uint8),
    T.ToImage(),
    T.ToTensor(),
    T.AutoAugment("cifar10"),
    T.AutoAugment([[("Rotate", 0.5, 1), ("+Color", 1, 0.3)], [("FlipUD", 1, 0)]]),
    T.CenteredFFT(),
    T.CenteredIFFT(),
    T.ComplexNoise((0.1, 0.2)),
    T.Denormalize(0.5, 0.25),
    T.ElasticTransform(),
    T.GaussianBlur(5),
    T.GaussianNoise(),
    T.InputAndTarget(),
    T.IntensityWindow(0.5, 0.4),
    T.LearnablePolicy(["Rotate", "Solarize", "FlipLR", "-Brightness"]),
    T.Magnitude(),
    T.MultiView(T.RandomResizedCrop(12)),
    T.NamedOp("ShearX", 0.7),
    T.NormalizeMagnitude(0.9),
    T.RandAugment(),
    T.RandomAdjustSharpness(2),
    T.RandomApply([T.RandomRotation(30), T.ColorJitter(0.3)]),
    T.RandomAutocontrast(),
    T.RandomChoice([T.ColorJitter(0.3), T.RandomRotation(30), T.GaussianBlur(3)], [1, 2, 1]),
    T.RandomEqualize(),
    T.RandomFlip(0),
    T.RandomGamma(),
    T.RandomInvert(),
    T.RandomPerspective(),
    T.RandomPhase(),
    T.RandomPosterize(3),
    T.RandomQuarterTurn(2),
    T.RandomSolarize(1),
    T.RandomUndersample(),
    T.RepeatChannels(),
    T.SanitizeBoundingBoxes(2),
    T.Standardize(),
    T.TrivialAugmentWide(),
    T.AugMix(),
    T.CLAHE(tile_grid_size=(3, 2)),
    T.CoarseDropout((1, 3)),
    T.ColorJitter(0.4, 0.4, 0.4, 0.5, hue_mode="rotation"),
    T.FiveCrop(9),
    T.Grayscale(),
    T.JPEG((20, 80)),
    T.MotionBlur(),
    T.PadIfNeeded(50, None, None, 16, "random", padding_mode="reflect"),
    T.RandomBrightnessContrast(),
    T.RandomChannelPermutation(),
    T.RandomIntensityGamma(),
    T.RandomIntensityScale(),
    T.RandomIntensityShift((0.1, 0.2)),
    T.RandomPhotometricDistort(),
    T.RandomResize(20, 21),
    T.RandomResizedCrop(20, interpolation="random"),
    T.RandomRotation(40, padding_mode="reflect"),
    T.RandomShortestSize(20),
    T.RandomZoomOut(0, (1.5, 1.5), p=1),
    T.ResizeToFit(20),
    T.ScaleByPercentiles(),
    T.ScaleJitter((20, 30), (1, 1)),
    T.TenCrop((8, 9)),
    T.TimmAugment("rand-m9-mstd0.5-inc1-p1"),
    T.GaussianBlur(5, per_axis=True),
    T.PadToLargest(32),
    T.PerChannel([T.GaussianBlur(3, p=0.5), T.RandomGamma(), T.RandomLowResolution(p=0.5)]),
    T.PerItem({0: T.RandomRotation(30)}),
    T.RandomAffine(20, scale=[(0.8, 1.2), (1, 2)]),
    T.RandomIntensityGamma(invert=True, keep_statistics=True, balanced=True),
    T.RandomIntensityScale((0.5, 2), keep_mean=True, keep_range=True),
    T.RandomLowResolution((0.3, 0.8)),
    T.WeightedPolicy(["TranslateY", "Sharpness"], probabilities=[1, 3], magnitudes=[1, 0.5]),
]

# These have no Triton kernel, and neither has anything on complex images.
ON_TORCH = (T.Lambda, T.NormalizeMagnitude, T.AugMix, T.CLAHE, T.JPEG, T.MotionBlur)
# They need labels, and have a suite of their own.
NEED_LABELS = ("MixUp", "CutMix")
MIXES = [T.MixUp(num_classes=2), T.CutMix(num_classes=2)]
# They look at the targets, so their part of the suite has batches with a mask and boxes.
LOOKING = [
    T.RandomCrop(20, max_class_share=0.6),
    T.RandomCrop(12, foreground=0.7),
    T.Compose([T.RandomRotation(30), T.RandomIoUCrop(), T.Resize((20, 24))]),
]
# Their skipped rows still have to come out in the new size or form.
CHANGES_SKIPPED_ROWS = (T.RandomCrop, T.RandomResizedCrop, T.ColorHints)
CHANGES_SKIPPED_ROWS += (T.RandomResize, T.RandomShortestSize, T.RandomZoomOut, T.ScaleJitter)
# Their `p` is that of each of several changes.
HAS_SEVERAL_CHANCES = (T.RandomChoice, T.RandomPhotometricDistort)
# The rows that take each op are only known per batch.
CHOOSES_OPS = (T.AugMix, T.TimmAugment, T.AutoAugment, T.RandAugment, T.TrivialAugmentWide)


def example_input(transform, photos):
    """`photos` in a form that `transform` takes."""
    fourier = isinstance(transform, T.CenteredFFT | T.CenteredIFFT | T.Magnitude)
    if fourier or transform.example_hints().get("dtype") == torch.complex64:
        return torch.complex(*(T.Identity()(each) for each in (photos, photos.flip(-1))))
    return photos[:, :1] if isinstance(transform, T.RepeatChannels) else photos


def with_targets(photos):
    """Each sample has one object, at a place of its own."""
    boxes = torch.tensor([[[4.0, 2, 20, 16]], [[30, 20, 50, 38]], [[10, 22, 26, 30]], [[40, 4, 54, 24]]])[: len(photos)]
    mask = torch.zeros(len(photos), *photos.shape[-2:], dtype=torch.uint8)
    for own, (left, top, right, bottom) in zip(mask, boxes[:, 0].long(), strict=True):
        own[top:bottom, left:right] = 2
    return {"image": photos, "mask": mask, "boxes": boxes}


def rebuilt_copies(transform):
    """Through pickle, through a checkpoint's config, and through YAML that is parsed, printed and parsed again."""
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--transform", type=torch.nn.Module)
    parsed = parser.parse_string(yaml.safe_dump({"transform": to_config(transform)}))
    from_yaml = parser.instantiate(parser.parse_string(parser.dump(parsed))).transform
    return pickle.loads(pickle.dumps(transform)), from_config(to_config(transform)), from_yaml


def name_of(transform):
    return type(transform).__name__
