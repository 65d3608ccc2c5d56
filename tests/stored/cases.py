"""Calls whose results every release must repeat. Only public names are used, so any release can run them.

`PYTHONPATH=CHECKOUT python tests/stored/cases.py FOLDER` stores what that checkout gives. Never store one twice.
"""

import importlib
import inspect
import json
import sys
from pathlib import Path

import numpy as np
import skimage.data
import torch
from torch.utils._pytree import tree_leaves

import lit_aug.transforms as T

PACKAGES = ("", ".transforms", ".functional", ".functional.matrices", ".engine", ".datasets", ".metrics", ".nn")
PACKAGES += (".nn.complex", ".datamodules", ".callbacks", ".tasks")
COUNT, CLASSES = 6, 10
SIZES = [[20, 28], [13, 28], [20, 9], [17, 21], [20, 28], [11, 12]]

NORMALIZE, FLIP = T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD), T.RandomHorizontalFlip()
CROP = T.RandomResizedCrop(12)
MIX = T.RandomChoice([T.MixUp(alpha=0.2, num_classes=CLASSES), T.CutMix(num_classes=CLASSES)])
VIEW = [
    CROP,
    FLIP,
    T.ColorJitter(0.8, 0.8, 0.8, 0.2, hue_mode="rotation", p=0.8),
    T.RandomGrayscale(0.2),
    T.GaussianBlur(23, p=0.5),
]
BICUBIC = [T.RandomResizedCrop(12, interpolation="bicubic"), FLIP, T.RandAugment(2, 9, interpolation="bicubic")]

# Each is (the kind of input, the transforms). Erasing is constant here, because dense noise is not held to a release.
CASES = {
    "imagenet": ("many", [CROP, FLIP, NORMALIZE]),
    "imagenet-v2": ("many", [CROP, FLIP, T.TrivialAugmentWide(), NORMALIZE, T.RandomErasing(0.1), MIX]),
    "bicubic-randaug": ("many", [*BICUBIC, NORMALIZE, T.RandomErasing(0.25), MIX]),
    "simclr": ("many", [T.MultiView(T.Compose([*VIEW, NORMALIZE]))]),
    "masks": ("targets", [CROP, T.RandomRotation(15), FLIP, T.ColorJitter(0.4, 0.4, 0.4), NORMALIZE]),
    "crop-hints": ("many", [CROP, FLIP, T.ColorHints()]),
    "crop-affine": ("many", [CROP, T.RandomAffine(30, (0.1, 0.1), shear=10), FLIP, T.ColorJitter(0.4, 0.4, 0.4)]),
    "mixed-sizes": ("sizes", [T.ColorJitter(0.3, 0.5), T.RandomEqualize(), T.RandomRotation(10), CROP]),
    "volume": ("volume", [T.RandomAffine(17, scale=(0.9, 1.1)), FLIP, T.RandomResizedCrop(7), T.GaussianBlur(3)]),
    "AutoAugment": ("many", [T.AutoAugment()]),
    "Barrier": ("rgb", [T.Resize(9), T.Barrier(), T.Resize(15)]),
    "CenterCrop": ("targets", [T.CenterCrop((11, 30), fill=40, mask_fill=7)]),
    "CenteredFFT": ("complex", [T.CenteredFFT()]),
    "CenteredIFFT": ("complex", [T.CenteredIFFT()]),
    "ColorHints": ("rgb", [T.ColorHints(reveal=0.3)]),
    "ColorJitter": ("rgb", [T.ColorJitter(0.4, 0.4, 0.4, 0.1, hue_mode="rotation")]),
    "Compose": ("rgb", [T.Compose([CROP, T.RandomRotation(20)], fuse=False)]),
    "CutMix": ("rgb", [T.CutMix(num_classes=CLASSES, p=0.8)]),
    "Denormalize": ("rgb", [T.Denormalize(0.5, 0.25)]),
    "ElasticTransform": ("targets", [T.ElasticTransform()]),
    "GaussianBlur": ("rgb", [T.GaussianBlur((5, 9), p=0.7)]),
    "Identity": ("rgb", [T.Identity()]),
    "InputAndTarget": ("rgb", [T.InputAndTarget(), T.GaussianBlur(3), CROP]),
    "IntensityWindow": ("volume", [T.IntensityWindow(0.5, 0.4)]),
    "LabToRGB": ("rgb", [T.RGBToLab(), T.RandomRotation(9), T.LabToRGB()]),
    "Lambda": ("rgb", [CROP, T.Lambda(torch.sqrt), FLIP]),
    "LearnablePolicy": ("rgb", [T.LearnablePolicy(["Rotate", "Solarize", "FlipLR", "-Brightness"])]),
    "Magnitude": ("complex", [T.Magnitude()]),
    "MixUp": ("rgb", [T.MixUp(num_classes=CLASSES, per_sample=False)]),
    "MultiView": ("targets", [T.MultiView([CROP, T.RandomCrop(9)])]),
    "NamedOp": ("rgb", [T.NamedOp("BadContrast", p=0.5), T.NamedOp("ShearX", 0.7)]),
    "Normalize": ("rgb", [NORMALIZE]),
    "NormalizeMagnitude": ("complex", [T.NormalizeMagnitude(0.9)]),
    "Pad": ("targets", [T.Pad((1, 2, 3, 4), padding_mode="reflect")]),
    "RGBToLab": ("rgb", [T.RGBToLab(), T.Normalize(0, 100)]),
    "RandAugment": ("many", [T.RandAugment(3, 14, fill=99)]),
    "RandomAdjustSharpness": ("rgb", [T.RandomAdjustSharpness(2)]),
    "RandomAffine": ("targets", [T.RandomAffine(30, (0.1, 0.2), (0.3, 1.5), (-5, 5, -10, 10), fill=(9, 99, 199))]),
    "RandomApply": ("rgb", [T.RandomApply([T.RandomRotation(30), T.ColorJitter(0.3)])]),
    "RandomAutocontrast": ("rgb", [T.RandomAutocontrast()]),
    "RandomChoice": ("rgb", [T.RandomChoice([T.ColorJitter(0.3), T.RandomRotation(30), T.GaussianBlur(3)])]),
    "RandomCrop": ("targets", [T.RandomCrop(16, padding=4)]),
    "RandomEqualize": ("rgb", [T.RandomEqualize()]),
    "RandomErasing": ("rgb", [T.RandomErasing(0.8, value=(9, 99, 199))]),
    "RandomFlip": ("volume", [T.RandomFlip((0, 2))]),
    "RandomGamma": ("rgb", [T.RandomGamma()]),
    "RandomGrayscale": ("rgb", [T.RandomGrayscale(0.5)]),
    "RandomHorizontalFlip": ("targets", [FLIP]),
    "RandomInvert": ("rgb", [T.RandomInvert()]),
    "RandomPerspective": ("targets", [T.RandomPerspective(p=0.8)]),
    "RandomPhase": ("complex", [T.RandomPhase()]),
    "RandomPosterize": ("rgb", [T.RandomPosterize(3)]),
    "RandomQuarterTurn": ("targets", [T.RandomQuarterTurn(), T.CenterCrop(18)]),
    "RandomResizedCrop": ("targets", [T.RandomResizedCrop((9, 33), interpolation="bicubic")]),
    "RandomRotation": ("rgb", [T.RandomRotation(180, "nearest")]),
    "RandomSolarize": ("rgb", [T.RandomSolarize(128)]),
    "RandomUndersample": ("complex", [T.RandomUndersample()]),
    "RandomVerticalFlip": ("rgb", [T.RandomVerticalFlip()]),
    "RepeatChannels": ("volume", [T.RepeatChannels(2), T.Normalize((0, 1), 2)]),
    "Resize": ("rgb", [T.Resize(7), T.Resize(17, antialias=False)]),
    "Standardize": ("volume", [T.Standardize()]),
    "ToDtype": ("rgb", [T.ToDtype(torch.float16), T.Normalize(0, 255)]),
    "ToImage": ("rgb", [T.ToImage()]),
    "ToTensor": ("rgb", [T.ToTensor(), T.Pad(1, 0.5)]),
    "TrivialAugmentWide": ("many", [T.TrivialAugmentWide()]),
    "WeightedPolicy": ("rgb", [T.WeightedPolicy(["TranslateY", "Sharpness"], probabilities=[1, 3])]),
}
# Of these, the strength that each sample draws is stored.
NOISY = {"GaussianNoise": T.GaussianNoise(sigma=(0.01, 1), clip=False), "ComplexNoise": T.ComplexNoise((0.01, 1))}


def photographs():
    pictures = [getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee")]
    windows = [picture[top : top + 180 : 9, :392:14] for picture in pictures for top in (0, 100)]
    return torch.from_numpy(np.stack(windows)).permute(0, 3, 1, 2).contiguous()


def results(name, images, device="cpu", **options):
    """The case's tensors, on the host."""
    (kind, transforms), images, sizes = CASES[name], images.to(device), None
    if kind == "many":
        images = images[..., :16, 4:26].repeat(4, 1, 1, 1)
    elif kind == "volume":
        images = images.view(3, 1, 6, 20, 28)[..., :9, :10] / 255
    elif kind == "complex":
        images = torch.complex(images[:, :1] / 255, images[:, 1:2] / 255)
    elif kind == "sizes":
        sizes = SIZES
    batch = images, torch.arange(len(images), device=device) % CLASSES
    if kind == "targets":
        boxes = torch.tensor([[3.0, 4, 15, 12], [10, 2, 27, 19]], device=device).expand(COUNT, 2, 4)
        batch = {"image": images, "mask": images[:, 0] // 64, "boxes": boxes, "keypoints": boxes[..., 2:]}
    leaves = tree_leaves(T.Compose(transforms, **options)(batch, seed=2026, sizes=sizes))
    return [(torch.view_as_real(each) if each.is_complex() else each).cpu() for each in leaves]


def noise_strengths(name):
    blank = torch.zeros(COUNT, 1, 200, 200, dtype=torch.complex64 if name == "ComplexNoise" else torch.float32)
    return NOISY[name](blank, seed=2026).flatten(1).std(1)


def signatures():
    """Each public function, class and method, with the name, kind and default of every parameter."""
    found = {}
    for suffix in PACKAGES:
        package = importlib.import_module(f"lit_aug{suffix}")
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            found[path] = _parameters(value)
            for base in getattr(value, "__mro__", ()):
                members = vars(base) if base.__module__.startswith("lit_aug.") else ()
                found |= {
                    f"{path}.{each}": _parameters(getattr(value, each)) for each in members if _is_public(value, each)
                }
    return found


def _is_public(owner, member):
    """Of a transform only the methods below are public, and of a step only the arguments."""
    if issubclass(owner, T.Transform):
        return member in ("forward", "describe", "explain", "inverse", "fixed", "export", "traced", "probabilities")
    return not member.startswith("_") and not issubclass(owner, importlib.import_module("lit_aug.engine").Step)


def _parameters(value):
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(inspect.unwrap(function)):
        return []
    parameters = inspect.signature(function).parameters.values()
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)] for each in parameters
    ]


if __name__ == "__main__":
    folder, images = Path(sys.argv[1]), photographs()
    arrays = {"images": images.numpy()} | {name: noise_strengths(name).numpy() for name in NOISY}
    for name in CASES:
        for number, each in enumerate(results(name, images, backend="torch")):
            is_picture = each.is_floating_point() and each.ndim > 3 and each.abs().max() < 4
            arrays[f"{name}/{number}"] = (each.half() if is_picture else each).numpy()
    np.savez_compressed(folder / "outputs.npz", **arrays)
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in signatures().items())
    (folder / "signatures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
