"""Draws the gallery: a sheet for each family of transforms in docs/images/gallery/, and the README's picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

import lit_aug.functional as F
import lit_aug.transforms as T

IMAGES = Path(__file__).parents[1] / "docs/images"
SIDE, DRAWS, GAP, CAPTION = 104, 3, 3, 24

# Each caption is the code that runs. A pair is (the steps that make its input, the caption).
Entry = str | tuple[str, str]
OBJECTS = [(33, 12, 58, 38), (57, 70, 103, 103)]
KSPACE = "CenteredFFT()"
SHEETS: dict[str, tuple[str, list[Entry]]] = {
    "sizes": (
        "astronaut",
        [
            "RandomResizedCrop(104)",
            "RandomCrop(72)",
            "RandomResize(48, 104)",
            "RandomShortestSize([48, 72, 96])",
            "ScaleJitter((104, 104), (0.3, 1))",
            "RandomZoomOut(side_range=(1.2, 2.5), p=1)",
            "Resize((56, 104))",
            "ResizeToFit((56, 104))",
            "CenterCrop(72)",
            "Pad(24, padding_mode='reflect')",
            "PadIfNeeded(104, 150)",
            "FiveCrop(64)",
            "TenCrop(64)",
        ],
    ),
    "warps": (
        "astronaut",
        [
            "RandomRotation(45)",
            "RandomAffine(20, (0.1, 0.1), (0.7, 1.2), 15)",
            "RandomPerspective(p=1)",
            "ElasticTransform(alpha=150)",
            "RandomQuarterTurn((1, 3))",
            "RandomHorizontalFlip(p=1)",
            "RandomVerticalFlip(p=1)",
            "RandomFlip(axis=-1, p=1)",
        ],
    ),
    "colour": (
        "astronaut",
        [
            "ColorJitter(0.5, 0.5, 0.5, 0.1)",
            "RandomPhotometricDistort(p=1)",
            "RandomBrightnessContrast(0.3, 0.3, p=1)",
            "RandomChannelPermutation()",
            "RandomGamma((0.4, 2.5))",
            "CLAHE(tile_grid_size=(4, 4), p=1)",
            "RandomGrayscale(p=1)",
            "Grayscale()",
            "RandomInvert(p=1)",
            "RandomSolarize(128, p=1)",
            "RandomPosterize(2, p=1)",
            "RandomEqualize(p=1)",
            ("ColorJitter(contrast=(0.4, 0.4))", "RandomAutocontrast(p=1)"),
            "ColorHints((5, 40), (3, 9))",
        ],
    ),
    "degrading": (
        "coffee",
        [
            "GaussianBlur(13, (0.5, 3))",
            "MotionBlur(15, p=1)",
            "GaussianNoise(sigma=0.15)",
            "JPEG((3, 20))",
            "RandomErasing(p=1)",
            "CoarseDropout((3, 6), p=1)",
            "RandomAdjustSharpness(6, p=1)",
            "RandomLowResolution((0.1, 0.4))",
            "PerChannel([GaussianBlur(13, (2, 4), p=0.5)])",
        ],
    ),
    "policies": (
        "chelsea",
        [
            "RandAugment(magnitude=15)",
            "TrivialAugmentWide()",
            "AutoAugment('imagenet')",
            "TimmAugment('rand-m9-mstd0.5-inc1')",
            "AugMix(severity=8)",
            "NamedOp('ShearX')",
            "WeightedPolicy(['Rotate', 'Solarize'], magnitudes=1)",
            "LearnablePolicy(['Rotate', 'Color', 'Brightness'])",
            "RandomApply([RandomRotation(45), RandomInvert()])",
            "RandomChoice([RandomRotation(45), RandomGrayscale(1)])",
            "MixUp(alpha=4, num_classes=2)",
            "CutMix(alpha=4, num_classes=2)",
            "MultiView(RandomResizedCrop(104), views=3)",
        ],
    ),
    "intensities": (
        "camera",
        [
            "RandomIntensityShift(80)",
            "RandomIntensityScale((0.5, 1.5))",
            "RandomIntensityGamma((0.3, 3))",
            "IntensityWindow(center=160, width=100)",
            "ScaleByPercentiles(30, 90)",
        ],
    ),
    "targets": (
        "astronaut with targets",
        [
            "RandomCrop(40, foreground=1)",
            "RandomCrop(40, max_class_share=0.75)",
            "RandomIoUCrop(sampler_options=[0.3])",
            "RandomResize(40, 90), PadToLargest(104, fill=128)",
            "PerItem({'left': RandomCrop(70), 'right': RandomRotation(40)})",
        ],
    ),
    "complex": (
        "complex camera",
        [
            "RandomPhase()",
            "ComplexNoise(0.2)",
            (KSPACE, "RandomUndersample(4)"),
            "CenteredFFT()",
            (KSPACE, "CenteredIFFT()"),
            "Magnitude()",
        ],
    ),
}
# They change a picture's scale, form or companions, and not what it shows.
NOT_SHOWN = ["Barrier", "Compose", "Denormalize", "Identity", "InputAndTarget", "LabToRGB", "Lambda", "Normalize"]
NOT_SHOWN += ["NormalizeMagnitude", "RGBToLab", "RepeatChannels", "SanitizeBoundingBoxes", "Standardize", "ToDtype"]
NOT_SHOWN += ["ToImage", "ToTensor"]

OVERVIEW = [
    "RandomResizedCrop(104, (0.3, 1)), RandomAffine(30, shear=10, fill=128)",
    "ColorJitter(0.5, 0.5, 0.5, 0.1), RandomErasing()",
    "TrivialAugmentWide(fill=128)",
    "RandomPerspective(p=1, fill=128), ElasticTransform(120, fill=128)",
]


def caption_of(entry: Entry) -> str:
    return entry if isinstance(entry, str) else entry[1]


def pipeline(code: str) -> T.Compose:
    return T.Compose(eval(f"[{code}]", dict(vars(T))), backend="torch")  # torch needs no compiling


def photograph(name: str) -> Tensor:
    """`(1, C, SIDE, SIDE)` in uint8, or complex with a phase that grows across the picture."""
    pixels = torch.from_numpy(getattr(skimage.data, name.removeprefix("complex ").split()[0])())
    square = F.center_crop(F.resize(torch.atleast_3d(pixels).permute(2, 0, 1)[None], SIDE), SIDE)
    if name.startswith("complex"):
        return torch.polar(square, torch.linspace(-1, 1, SIDE).expand_as(square))
    return (square * 255).round().byte()


def with_targets(photo: Tensor) -> dict[str, Tensor]:
    """The astronaut's face and her helmet, as boxes and as ellipses in a mask."""
    mask = Image.new("L", (SIDE, SIDE))
    for label, box in enumerate(OBJECTS, 1):
        ImageDraw.Draw(mask).ellipse(box, label)
    return {"image": photo, "mask": torch.from_numpy(np.array(mask))[None], "boxes": torch.tensor([OBJECTS])}


def drawn(batch: dict[str, Tensor]) -> Tensor:
    """Its one picture, with the mask tinted and the boxes outlined."""
    image = as_image(
        T.Identity()(batch["image"])[0].lerp(torch.tensor([0.0, 1, 1])[:, None, None], 0.4 * (batch["mask"] > 0))
    )
    for box in batch["boxes"][0].tolist():
        if any(box):
            ImageDraw.Draw(image).rectangle([*box[:2], box[2] - 1, box[3] - 1], outline="yellow")
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def results(code: str, photo: Any, count: int) -> list[Tensor]:
    """`count` draws, or the views of one. Each draw is a call of its own, since their sizes may differ."""
    transform, pictures = pipeline(code), []
    for seed in range(count):
        if code.startswith(("MixUp", "CutMix")):
            pictures.append(transform((torch.cat([photo, photograph("coffee")]), torch.arange(2)), seed=seed)[0][0])
        elif code.startswith("PerItem"):
            return [drawn(each) for each in transform({"left": photo, "right": photo}, seed=seed).values()]
        elif isinstance(photo, dict):
            pictures.append(drawn(transform(photo, seed=seed)))
        elif code.startswith("ColorHints"):
            inputs, _ = transform(photo, seed=seed)
            pictures.append(F.colorized(inputs, inputs[:, 1:3])[0])
        elif isinstance(result := transform(photo, seed=seed), tuple):
            return [view[0] for view in result[-count:]]
        else:
            pictures.append(result[0])
    return pictures[:1] if all(torch.equal(each, pictures[0]) for each in pictures) else pictures


def as_image(picture: Tensor) -> Image.Image:
    """Complex pictures have their phase as the hue, and k-space its magnitude on a log scale."""
    if picture.is_complex():
        magnitude = picture.abs()
        value = (100 * magnitude).log1p() / (100 * magnitude.max()).log1p() if magnitude.max() > 2 else magnitude
        hsv = torch.cat([picture.angle() / (2 * torch.pi) + 0.5, torch.full_like(value, 0.5), value])
        return Image.merge("HSV", as_image(hsv).split()).convert("RGB")
    levels = picture if picture.dtype == torch.uint8 else (picture.detach().clamp(0, 1) * 255).round().byte()
    image = Image.fromarray(levels.expand(3, -1, -1).permute(1, 2, 0).numpy())
    image.thumbnail((SIDE, SIDE))
    return image


def strip(entry: Entry, photo: Any, count: int) -> Image.Image:
    """The caption, and below it the input and the results."""
    before = photo if isinstance(entry, str) else pipeline(entry[0])(photo, seed=0)
    image = Image.new("RGB", ((count + 1) * (SIDE + GAP) + 8 * GAP, CAPTION + SIDE + 2 * GAP), "white")
    ImageDraw.Draw(image).text((0, GAP), caption_of(entry), "black", ImageFont.load_default(15))
    for place, picture in enumerate(
        [drawn(before) if isinstance(before, dict) else before[0], *results(caption_of(entry), before, count)]
    ):
        image.paste(as_image(picture), (place * (SIDE + GAP) + 2 * GAP * (place > 0), CAPTION))
    return image


def save_sheet(strips: Sequence[Image.Image], columns: int, path: Path) -> None:
    width, height = strips[0].size
    sheet = Image.new("RGB", (columns * width, -(-len(strips) // columns) * height), "white")
    for place, each in enumerate(strips):
        sheet.paste(each, (place % columns * width, place // columns * height))
    path.parent.mkdir(exist_ok=True)
    sheet.save(path, quality=85, optimize=True)


def main() -> None:
    save_sheet([strip(code, photograph("astronaut"), 7) for code in OVERVIEW], 1, IMAGES / "gallery.jpg")
    for name, (photo, entries) in SHEETS.items():
        given = with_targets(photograph(photo)) if photo.endswith("targets") else photograph(photo)
        save_sheet([strip(entry, given, DRAWS) for entry in entries], 2, IMAGES / f"gallery/{name}.jpg")


if __name__ == "__main__":
    main()
