"""At least one example of every public transform."""

import torch

import lit_aug.transforms as T

EXAMPLES = [
    T.Barrier(),
    T.CenterCrop((30, 60)),
    T.ColorHints(reveal=0.2),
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
]

# What spans samples, and so may depend on the batch.
SPANS_SAMPLES = ()
# Their skipped rows still have to come out in the new size or form.
CHANGES_SKIPPED_ROWS = (T.RandomCrop, T.RandomResizedCrop, T.ColorHints)
# The rows that take each op are only known per batch.
CHOOSES_OPS = ()


def example_input(transform, photos):
    """`photos` in a form that `transform` takes."""
    return photos


def name_of(transform):
    return type(transform).__name__
