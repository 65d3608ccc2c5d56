"""The recipes for classifying images and clips."""

from collections.abc import Sequence

from lit_aug import transforms as T
from lit_aug.core import checks
from lit_aug.recipes._timm import from_timm
from lit_aug.transforms import IMAGENET_MEAN, IMAGENET_STD

Channels = float | Sequence[float]


def imagenet(size: int = 224, *, mean: Channels = IMAGENET_MEAN, std: Channels = IMAGENET_STD) -> T.Compose:
    """torchvision's first ImageNet recipe: a random resized crop and a flip. Evaluate with `evaluation()`.

    Args:
        size: The side of the result.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline that gives `(B, 3, size, size)`.

    Examples:
        >>> from lit_aug import recipes
        >>> recipes.imagenet(mean=0.5, std=0.25)
        Compose([
            RandomResizedCrop(size=224),
            RandomHorizontalFlip(),
            Normalize(mean=(0.5,), std=(0.25,)),
        ])
    """
    return T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.Normalize(mean, std)])


def imagenet_v2(
    size: int = 176, num_classes: int | None = 1000, *, mean: Channels = IMAGENET_MEAN, std: Channels = IMAGENET_STD
) -> T.Compose:
    """The recipe of torchvision's `IMAGENET1K_V2` weights: TrivialAugment, erasing, and MixUp or CutMix.

    As published, a batch has one kind of mixing and one weight. The rest of that recipe lies outside a pipeline:
    `repeats=4` in the data module, a label smoothing of 0.1, and `evaluation(224, 232)`.

    Args:
        size: The side of the result.
        num_classes: For mixing, after which the labels are `(B, classes)` weights. None leaves mixing out.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline for `(images, labels)` that gives `(B, 3, size, size)` images.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> images, labels = recipes.imagenet_v2(32, num_classes=10)((torch.rand(4, 3, 40, 60), torch.arange(4)))
        >>> images.shape, labels.shape
        (torch.Size([4, 3, 32, 32]), torch.Size([4, 10]))
    """
    steps = [T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.TrivialAugmentWide(), T.Normalize(mean, std)]
    return T.Compose([*steps, T.RandomErasing(0.1), *_mixing(0.2, num_classes)])


def deit(
    size: int = 224, num_classes: int | None = 1000, *, mean: Channels = IMAGENET_MEAN, std: Channels = IMAGENET_STD
) -> T.Compose:
    """DeiT's recipe (Touvron et al., 2021): timm's RandAugment, erasing with noise, and MixUp or CutMix.

    A sample is mixed with the one before it, where timm takes its mirror image in the batch. The labels are not
    smoothed: give the loss a `label_smoothing` of 0.1. The source also has `repeats=3` in the data module, and
    `evaluation(interpolation="bicubic")`.

    Args:
        size: The side of the result.
        num_classes: For mixing, after which the labels are `(B, classes)` weights. None leaves mixing out.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale, and the fill of the warps.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline for `(images, labels)` that gives `(B, 3, size, size)` images.

    Examples:
        >>> from lit_aug import recipes
        >>> [transform.name for transform in recipes.deit()]
        ['RandomResizedCrop', 'RandomHorizontalFlip', 'TimmAugment', 'Normalize', 'RandomErasing', 'RandomChoice']
    """
    config = {"input_size": size, "interpolation": "bicubic", "mean": mean, "std": std}
    steps = from_timm(config, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel")
    return T.Compose([*steps, *_mixing(0.8, num_classes)])


def deit3(
    size: int = 224,
    num_classes: int | None = 1000,
    *,
    simple_crop: bool = False,
    mean: Channels = IMAGENET_MEAN,
    std: Channels = IMAGENET_STD,
) -> T.Compose:
    """DeiT III's 3-Augment (Touvron et al., 2022): grey, solarize or blur, then jitter, and MixUp or CutMix.

    The blur is a true Gaussian that mirrors at the border, where Pillow's is made of boxes. Mixing is as in `deit`. The
    source also has `repeats=3`, a binary cross-entropy, and `evaluation(size, size, "bicubic")`.

    Args:
        size: The side of the result.
        num_classes: For mixing, after which the labels are `(B, classes)` weights. None leaves mixing out.
        simple_crop: Resize and crop with mirrored padding, as for ImageNet-21k, in place of the random resized crop.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline for `(images, labels)` that gives `(B, 3, size, size)` images.

    Examples:
        >>> from lit_aug import recipes
        >>> [transform.name for transform in recipes.deit3(num_classes=None)]
        ['RandomResizedCrop', 'RandomHorizontalFlip', 'RandomChoice', 'ColorJitter', 'Normalize']
    """
    crop: list[T.Transform] = [T.RandomResizedCrop(size, interpolation="bicubic")]
    if simple_crop:
        crop = [T.Resize(size, "bicubic"), T.RandomCrop(size, padding=4, padding_mode="reflect")]
    one_of_three = T.RandomChoice([T.Grayscale(3), T.RandomSolarize(None, p=1), T.GaussianBlur(13)])
    steps = [*crop, T.RandomHorizontalFlip(), one_of_three, T.ColorJitter(0.3, 0.3, 0.3), T.Normalize(mean, std)]
    return T.Compose([*steps, *_mixing(0.8, num_classes)])


def videomae(
    size: int = 224,
    num_classes: int | None = 400,
    *,
    flip: bool = True,
    mean: Channels = IMAGENET_MEAN,
    std: Channels = IMAGENET_STD,
    roles: dict[int | str, str] | None = None,
) -> T.Compose:
    """VideoMAE's fine-tuning (Tong et al., 2022): RandAugment, a random resized crop, erasing, and MixUp or CutMix.

    A clip's frames share every draw. That includes the noise in the erased box, which the source draws for each frame.
    Mixing is as in `deit`. The source also has `repeats=2` in the data module, and a label smoothing of 0.1.

    Args:
        size: The side of the result.
        num_classes: For mixing, after which the labels are `(B, classes)` weights. None leaves mixing out.
        flip: Mirror half of the clips. The source does not for Something-Something, whose classes tell left from right.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.
        roles: As for `Compose`. By default it takes `(clips, labels)`, or a dict with a `"video"`.

    Returns:
        A pipeline that gives `(B, T, 3, size, size)` clips.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> clips, labels = recipes.videomae(16, num_classes=5)((torch.rand(2, 4, 3, 24, 32), torch.arange(2)))
        >>> clips.shape, labels.shape
        (torch.Size([2, 4, 3, 16, 16]), torch.Size([2, 5]))
    """
    steps = [
        T.TimmAugment("rand-m7-n4-mstd0.5-inc1", interpolation="bicubic"),
        T.RandomResizedCrop(size, antialias=False),
        *([T.RandomHorizontalFlip()] if flip else []),
        T.Normalize(mean, std),
        T.RandomErasing(0.25, (0.02, 1 / 3), (0.3, 1 / 0.3), "random"),
    ]
    return T.Compose([*steps, *_mixing(0.8, num_classes)], roles={0: "video"} if roles is None else roles)


def evaluation(
    size: int = 224,
    resize: int | None = None,
    interpolation: str = "bilinear",
    *,
    mean: Channels = IMAGENET_MEAN,
    std: Channels = IMAGENET_STD,
) -> T.Compose:
    """The pipeline that the recipes are evaluated with: a resize, a centre crop and `Normalize`.

    Args:
        size: The side of the result.
        resize: The short side before the crop; by default `size / 0.875`, which is 256 for 224.
        interpolation: `"bilinear"`, `"nearest"` or `"bicubic"`.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline that gives `(B, 3, size, size)`.

    Examples:
        >>> from lit_aug import recipes
        >>> recipes.evaluation(mean=0.5, std=0.25)
        Compose([
            Resize(size=256),
            CenterCrop(size=224),
            Normalize(mean=(0.5,), std=(0.25,)),
        ])
    """
    resize = int(checks.integer("size", size, 1) / 0.875) if resize is None else resize
    return T.Compose([T.Resize(resize, interpolation), T.CenterCrop(size), T.Normalize(mean, std)])


def _mixing(mixup_alpha: float, num_classes: int | None) -> list[T.Transform]:
    if num_classes is None:
        return []
    mixup = T.MixUp(alpha=mixup_alpha, num_classes=num_classes, per_sample=False)
    return [T.RandomChoice([mixup, T.CutMix(num_classes=num_classes, per_sample=False)], per_sample=False)]
