"""The recipes that give several views of each image."""

from collections.abc import Sequence

from lit_aug import transforms as T
from lit_aug.core import checks
from lit_aug.functional import _options
from lit_aug.recipes._supervised import Channels
from lit_aug.transforms import IMAGENET_MEAN, IMAGENET_STD

_CIFAR_MEAN, _CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)
_FIXMATCH_OPS = (
    *("Identity", "AutoContrast", "Equalize", "Posterize", "Solarize", "-Brightness", "-Color", "-Contrast"),
    *("-Sharpness", "Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"),
)


def simclr(
    size: int = 224,
    *,
    strength: float = 1.0,
    blur: bool = True,
    mean: Channels = IMAGENET_MEAN,
    std: Channels = IMAGENET_STD,
) -> T.Compose:
    """SimCLR's two views (Chen et al., 2020), as the PyTorch code in that paper's appendix has the colours.

    The TensorFlow source does not normalize (pass `mean=0, std=1` for that), does not antialias its bicubic crop, and
    pads the blur with zeros, where this mirrors.

    Args:
        size: The side of each view.
        strength: Of the colour jitter. The paper has 0.5 for CIFAR-10.
        blur: Blur half of the views, with a kernel of a tenth of the side. The paper leaves it out for CIFAR-10.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline that gives a tuple of two `(B, 3, size, size)` views in the image's place.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> first, second = recipes.simclr(32)(torch.rand(2, 3, 40, 60))
        >>> first.shape, torch.equal(first, second)
        (torch.Size([2, 3, 32, 32]), False)
    """
    strength = checks.number("strength", strength, 0, 2.5)
    jitter = *[0.8 * strength] * 3, 0.2 * strength
    view = _view(size, (0.08, 1), jitter, _tenth_of(size), 0.5 * blur, 0, T.Normalize(mean, std))
    return T.Compose([T.MultiView(view)])


def byol(size: int = 224, *, mean: Channels = IMAGENET_MEAN, std: Channels = IMAGENET_STD) -> T.Compose:
    """BYOL's two views (Grill et al., 2020): the first is always blurred, and the second seldom, but may be solarized.

    The jitter is torchvision's, whose brightness is a factor; the JAX source adds an offset. The blur mirrors at the
    border.

    Args:
        size: The side of each view.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline that gives a tuple of two `(B, 3, size, size)` views in the image's place.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> first, second = recipes.byol(32)(torch.rand(2, 3, 40, 60))
        >>> first.shape, torch.equal(first, second)
        (torch.Size([2, 3, 32, 32]), False)
    """
    views = [
        _view(size, (0.08, 1), (0.4, 0.4, 0.2, 0.1), _tenth_of(size), blur, solarize, T.Normalize(mean, std))
        for blur, solarize in ((1, 0), (0.1, 0.2))
    ]
    return T.Compose([T.MultiView(views)])


def dino(
    size: int = 224,
    local_size: int = 96,
    local_crops: int = 8,
    *,
    global_scale: Sequence[float] = (0.4, 1.0),
    local_scale: Sequence[float] = (0.05, 0.4),
    mean: Channels = IMAGENET_MEAN,
    std: Channels = IMAGENET_STD,
) -> T.Compose:
    """DINO's multi-crop (Caron et al., 2021): two large views as in `byol`, and then the small ones.

    The blur is a true Gaussian that mirrors at the border, where Pillow's is made of boxes.

    Args:
        size: The side of the two large views.
        local_size: The side of the small ones.
        local_crops: How many small ones there are.
        global_scale: The range of a large view's fraction of the image's area.
        local_scale: The range of a small view's fraction of the image's area.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline that gives a tuple of `2 + local_crops` views in the image's place.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> views = recipes.dino(32, local_size=16, local_crops=3)(torch.rand(2, 3, 40, 60))
        >>> [view.shape[-1] for view in views]
        [32, 32, 16, 16, 16]
    """
    forms = [(size, global_scale, 1.0, 0.0), (size, global_scale, 0.1, 0.2)]
    forms += [(local_size, local_scale, 0.5, 0.0)] * checks.count("local_crops", local_crops, 0, _options.MAX_STEPS)
    views = [
        _view(side, scale, (0.4, 0.4, 0.2, 0.1), 13, blur, solarize, T.Normalize(mean, std))
        for side, scale, blur, solarize in forms
    ]
    return T.Compose([T.MultiView(views)])


def fixmatch(
    size: int = 32,
    *,
    labelled: bool = False,
    flip: bool = True,
    mean: Channels = _CIFAR_MEAN,
    std: Channels = _CIFAR_STD,
) -> T.Compose:
    """FixMatch's weak and strong view (Sohn et al., 2020), for images that are `size` wide already, as CIFAR's are.

    The weak one is a flip and a shift by up to an eighth. The strong one adds two of the paper's 14 ops at random
    magnitudes, and Cutout. Its factors run over 0.1..1 and not 0.05..0.95, moves reach 0.33 of the side and not 0.3,
    and the hole, half a side wide, lies wholly inside the image.

    Args:
        size: The side of each view.
        labelled: Give the weak view alone, for the labelled loader.
        flip: Flip half of the samples left to right. The paper leaves it out for SVHN.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale; by default CIFAR-10's.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.

    Returns:
        A pipeline that gives `(weak, strong)` in the image's place, or with `labelled` the weak view.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> weak, strong = recipes.fixmatch()(torch.rand(2, 3, 32, 32))
        >>> recipes.fixmatch(labelled=True)
        Compose([
            RandomHorizontalFlip(),
            RandomCrop(size=32, padding=(4,), padding_mode='reflect'),
            Normalize(mean=(0.4914, 0.4822, 0.4465), std=(0.2471, 0.2435, 0.2616)),
        ])
    """

    def weak() -> list[T.Transform]:
        shift = T.RandomCrop(size, padding=checks.integer("size", size, 1) // 8, padding_mode="reflect")
        return [*[T.RandomHorizontalFlip()] * flip, shift]

    plain = T.Compose([*weak(), T.Normalize(mean, std)])
    cutout = T.ToTensor(), T.CoarseDropout(1, 0.5, 0.5, fill=0.5, p=1)  # grey on any input's scale
    strong = T.Compose([*weak(), T.RandAugment(2, 30, ops=_FIXMATCH_OPS), *cutout, T.Normalize(mean, std)])
    return plain if labelled else T.Compose([T.MultiView([plain, strong])])


def _tenth_of(size: int) -> int:
    return checks.integer("size", size, 1) // 20 * 2 + 1


def _view(
    size: int,
    scale: Sequence[float],
    jitter: Sequence[float],
    kernel_size: int,
    blur: float,
    solarize: float,
    normalize: T.Normalize,
) -> T.Compose:
    crop = T.RandomResizedCrop(size, scale, interpolation="bicubic")
    steps = [crop, T.RandomHorizontalFlip(), T.ColorJitter(*jitter, hue_mode="hsv", p=0.8), T.RandomGrayscale(0.2)]
    steps += [T.GaussianBlur(kernel_size, p=blur)] if blur else []
    steps += [T.RandomSolarize(None, p=solarize)] if solarize else []
    return T.Compose([*steps, normalize])
