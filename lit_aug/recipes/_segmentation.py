"""The recipes for segmenting photographs and scans."""

import math
from collections.abc import Sequence

from lit_aug import transforms as T
from lit_aug.core import checks
from lit_aug.recipes._supervised import Channels
from lit_aug.transforms import IMAGENET_MEAN, IMAGENET_STD

_ZOOM = (1 / 1.4, 1 / 0.7)  # nnU-Net's 0.7 to 1.4 scale the grid that it samples
_ANISOTROPIC = 3  # a patch's longest side over its depth, above which nnU-Net leaves the depth alone


def segmentation(
    size: int = 512,
    *,
    ignore_index: int = 255,
    mean: Channels = IMAGENET_MEAN,
    std: Channels = IMAGENET_STD,
    roles: dict[int | str, str] | None = None,
) -> T.Compose:
    """mmsegmentation's recipe for ADE20K: a random scale, a crop that no class dominates, a flip, and colour changes.

    Saturation is a blend with the pixel's grey, where the source scales it in HSV. Evaluate with `Resize(size,
    max_size=4 * size)`, `Normalize` and `PadToLargest(mask_fill=255)`.

    Args:
        size: The side of the result. Before the crop, the short side is from half to twice that.
        ignore_index: The label that does not count, which also pads the masks.
        mean: Each channel's mean for `Normalize`, on a 0..1 scale.
        std: Each channel's standard deviation for `Normalize`, on a 0..1 scale.
        roles: As for `Compose`. By default it takes `(images, masks)`, or a dict with a `"mask"`.

    Returns:
        A pipeline that gives `(B, 3, size, size)` images and their masks.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> images, masks = recipes.segmentation(32)((torch.rand(2, 3, 40, 60), torch.randint(5, (2, 40, 60))))
        >>> images.shape, masks.shape
        (torch.Size([2, 3, 32, 32]), torch.Size([2, 32, 32]))
    """
    size = checks.integer("size", size, 1)

    def contrast() -> T.Transform:
        return T.ColorJitter(brightness=0.5, p=0.5)  # the source's contrast is a factor about black

    def colour() -> list[T.Transform]:
        return [T.ColorJitter(saturation=0.5, p=0.5), T.ColorJitter(hue=0.1, p=0.5)]

    steps = [
        T.ScaleJitter((4 * size, size), (0.5, 2), antialias=False, size_order="any"),
        T.RandomCrop(size, allow_smaller=True, max_class_share=0.75, ignore_index=ignore_index),
        T.RandomHorizontalFlip(),
        T.RandomBrightnessContrast(32 / 255, 0),
        T.RandomChoice([T.Compose([contrast(), *colour()]), T.Compose([*colour(), contrast()])]),
        T.Normalize(mean, std),
        T.PadIfNeeded(size, size, position="top_left", mask_fill={"mask": ignore_index, "masks": 0}),
    ]
    return T.Compose(steps, roles={1: "mask"} if roles is None else roles)


def nnunet(
    patch_size: int | Sequence[int] = (128, 128, 128), *, roles: dict[int | str, str] | None = None
) -> T.Compose:
    """nnU-Net's recipe (Isensee et al., 2021), for scans that are resampled and normalized already.

    A patch is on foreground with a chance of a third, where the source takes the last third of each batch. The zoom is
    uniform, and not its inverse. Masks take the nearest voxel. Mirroring comes before the changes of intensity, which
    makes no difference to them. As in the source's code, 0.1 is the noise's largest deviation, and not its variance.
    Without an `eval_transform`, a data module evaluates on each scan's centre patch.

    Args:
        patch_size: `(depth, height, width)`, one side for all three, or `(height, width)` for slices. A patch that is
            over three times as wide as deep turns, zooms and loses resolution only within its slices.
        roles: As for `Compose`. By default it takes `(scans, masks)`, or a dict with a `"mask"`.

    Returns:
        A pipeline that gives `(B, C, *patch_size)` patches and their masks. Zeros pad a smaller scan.

    Examples:
        >>> import torch
        >>> from lit_aug import recipes
        >>> scans, masks = torch.randn(2, 4, 20, 30, 30), torch.randint(3, (2, 20, 30, 30))
        >>> scans, masks = recipes.nnunet((8, 16, 16))(scans, masks)
        >>> scans.shape, masks.shape
        (torch.Size([2, 4, 8, 16, 16]), torch.Size([2, 8, 16, 16]))
    """
    sides = checks.sides("patch_size", patch_size)
    patch = sides * 3 if len(sides) == 1 else sides
    is_flat = len(patch) == 2 or max(patch) > _ANISOTROPIC * patch[0]
    moving = patch[-2:] if is_flat else patch
    degrees: float | Sequence[float] = 30
    if is_flat:
        degrees = (180, 0, 0) if len(patch) == 3 else 180 if max(patch) <= 1.5 * min(patch) else 15
    # The first crop leaves room for any turn and zoom. It costs nothing, since only what the last one shows is read.
    reach = math.hypot(*moving) / _ZOOM[0]
    margins = [0] * (len(patch) - len(moving)) + [math.ceil((reach - side) / 2) for side in moving]
    with_room = [side + 2 * margin for side, margin in zip(patch, margins, strict=True)]

    def gamma(invert: bool) -> T.Transform:
        return T.RandomIntensityGamma(invert=invert, keep_statistics=True, balanced=True)

    steps = [
        T.RandomCrop(with_room, padding=margins[::-1], pad_if_needed=True, foreground=0.33),
        T.RandomRotation(degrees, p=0.2),
        T.RandomAffine(0, scale=[_ZOOM] * len(moving), keep_ratio=True, p=0.2),
        T.CenterCrop(patch),
        T.RandomFlip(range(len(patch))),
        T.GaussianNoise(sigma=(0, 0.1), clip=False, p=0.1),
        T.PerChannel([T.GaussianBlur(5, (0.5, 1), per_axis=True, p=0.5)], p=0.2),
        T.PerChannel([T.RandomIntensityScale()], p=0.15),
        T.PerChannel([T.RandomIntensityScale(keep_mean=True, keep_range=True)], p=0.15),
        T.PerChannel([T.RandomLowResolution(axes=(-2, -1) if is_flat else None, p=0.5)], p=0.25),
        T.PerChannel([gamma(invert=True)], p=0.1),
        T.PerChannel([gamma(invert=False)], p=0.3),
    ]
    return T.Compose(steps, roles={1: "mask"} if roles is None else roles)
