"""The recipes of torchvision's detection references."""

from lit_aug import transforms as T
from lit_aug.core import checks

_MEAN_COLOUR = (123 / 255, 117 / 255, 104 / 255)


def ssd(size: int = 300, *, roles: dict[int | str, str] | None = None) -> T.Compose:
    """SSD's recipe (Liu et al., 2016): photometric distortion, a zoom out, a crop by IoU, and a flip.

    It ends with the resize that torchvision's SSD does by itself. Evaluate with `Resize((size, size))`.

    Args:
        size: The side of the result.
        roles: As for `Compose`. torchvision's `(image, {"boxes", "labels"})` samples need none.

    Returns:
        A pipeline that gives `(B, 3, size, size)` in 0..1, which torchvision's detectors normalize, and the boxes that
        are left.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> target = {"boxes": torch.tensor([[10.0, 10, 50, 40]]), "labels": torch.tensor([3])}
        >>> images, (target,) = recipes.ssd(32)((torch.rand(1, 3, 60, 80), [target]))
        >>> images.shape, target["labels"]
        (torch.Size([1, 3, 32, 32]), tensor([3]))
    """
    size = checks.integer("size", size, 1)
    steps = [
        T.ToTensor(),
        T.RandomPhotometricDistort(),
        T.RandomZoomOut(fill=_MEAN_COLOUR),
        T.RandomIoUCrop(),
        T.RandomHorizontalFlip(),
        T.Resize((size, size), antialias=False),
        T.SanitizeBoundingBoxes(),
    ]
    return T.Compose(steps, roles=roles)


def large_scale_jitter(size: int = 1024, *, roles: dict[int | str, str] | None = None) -> T.Compose:
    """Large-scale jitter (Ghiasi et al., 2021): a scale from 0.1 to 2, a crop or padding to one size, and a flip.

    Each axis of the crop has its own draw, where torchvision's references use one for both. Evaluate with
    `ResizeToFit(size)` and `PadToLargest()`.

    Args:
        size: The side of the result.
        roles: As for `Compose`. torchvision's `(image, {"boxes", "labels", "masks"})` samples need none.

    Returns:
        A pipeline that gives `(B, 3, size, size)` in 0..1, which torchvision's detectors normalize, and the boxes and
        masks that are left.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> target = {"boxes": torch.tensor([[0.0, 0, 80, 60]]), "masks": torch.ones(1, 60, 80, dtype=torch.bool)}
        >>> images, (target,) = recipes.large_scale_jitter(64)((torch.rand(1, 3, 60, 80), [target]))
        >>> images.shape, target["masks"].shape
        (torch.Size([1, 3, 64, 64]), torch.Size([1, 64, 64]))
    """
    size = checks.integer("size", size, 1)
    steps = [
        T.ToTensor(),
        T.ScaleJitter((size, size)),
        T.RandomCrop(size, allow_smaller=True),
        T.PadIfNeeded(size, size, position="top_left", fill=_MEAN_COLOUR),
        T.RandomHorizontalFlip(),
        T.SanitizeBoundingBoxes(),
    ]
    return T.Compose(steps, roles=roles)
