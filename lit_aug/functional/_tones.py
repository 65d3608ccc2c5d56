"""The colour ops of augmentation policies, on working images in 0..1. Pillow is the reference.

Each takes a `(B,)` amount, whether it uses it or not, and the true (x, y) `sizes` if some pixels are filler.
"""

import torch
from torch import Tensor

from lit_aug.functional import matrices
from lit_aug.functional._arrays import spread
from lit_aug.functional._pixelwise import flat_pixels, inside_boxes, levels, mean_pixel, with_gradient_of

THRESHOLD_SLACK = 1e-6  # a level that equals the threshold is inverted, however its division was rounded
_SOFTNESS = 0.02  # the width of the step that stands in for solarize's when its threshold needs a gradient


def grey(image: Tensor) -> Tensor:
    """`(B, 1, ...)`."""
    weights = matrices.grey_weights(image.shape[1])
    return sum((plane * weight for plane, weight in zip(image.split(1, 1), weights, strict=True)), start=0)  # type: ignore[return-value]


def brighten(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    return (image * spread(factor, image)).clamp(0, 1)


def contrast(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    return spread(grey(mean_pixel(image, sizes)), image).lerp(image, spread(factor, image)).clamp(0, 1)


def rounded_contrast(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    """About a mean that is a whole level, as in Pillow. It shows only at factors far above 2."""
    mean = levels(mean_pixel(levels(grey(image)) / 255, sizes)) / 255
    mean = with_gradient_of(mean, grey(mean_pixel(image, sizes)))
    return spread(mean, image).lerp(image, spread(factor, image)).clamp(0, 1)


def saturate(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    return grey(image).lerp(image, spread(factor, image)).clamp(0, 1)


def sharpen(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Sums of slices rather than a convolution, which TF32 would round. The outermost pixels stay."""
    if min(image.shape[2:]) < 3:
        return image.clamp(0, 1)
    rows = image[:, :, :-2] + image[:, :, 1:-1] + image[:, :, 2:]
    detail = (9 * image[:, :, 1:-1, 1:-1] - rows[..., :-2] - rows[..., 1:-1] - rows[..., 2:]) / 13
    detail = torch.nn.functional.pad(detail, (1, 1, 1, 1))
    if sizes is not None:
        detail = detail.where(inside_boxes(torch.zeros_like(sizes), sizes - 1, image), 0)
    return image.addcmul(detail, spread(factor - 1, image)).clamp(0, 1)


def posterize(image: Tensor, bits: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Straight through for the image; for `bits`, the difference to the next depth."""
    level, depth = levels(image), spread(bits.detach().round(), image)

    def at(depth: Tensor) -> Tensor:
        step = (8 - depth).exp2().round()
        return ((level / step).floor() * step / 255).where(depth < 8, image.detach())

    result = with_gradient_of(at(depth), image)
    if bits.requires_grad:
        lower = depth.clamp(max=7)
        result = with_gradient_of(result, (at(lower + 1) - at(lower)) * spread(bits, image))
    return result


def solarize(image: Tensor, threshold: Tensor, sizes: Tensor | None = None) -> Tensor:
    threshold = spread(threshold, image)
    result = image.where(image < threshold - THRESHOLD_SLACK, 1 - image)
    if threshold.requires_grad:
        fixed = image.detach()
        result = with_gradient_of(result, ((fixed - threshold) / _SOFTNESS).sigmoid() * (1 - 2 * fixed))
    return result


def autocontrast(image: Tensor, amount: Tensor | None = None, sizes: Tensor | None = None) -> Tensor:
    low = spread(flat_pixels(image, sizes, torch.inf).amin(2), image)
    span = spread(flat_pixels(image, sizes, -torch.inf).amax(2), image) - low
    varies = span > 0.5 / 255  # less is the rounding of a resampled flat picture
    return ((image - low * varies) / span.where(varies, 1)).clamp(0, 1)


def equalize(image: Tensor, amount: Tensor | None = None, sizes: Tensor | None = None) -> Tensor:
    """Straight through."""
    level = flat_pixels(levels(image), sizes, 256).long()
    counts = level.new_zeros(*level.shape[:2], 257).scatter_add_(2, level, level.new_ones(()).expand_as(level))
    below = counts.cumsum(2) - counts
    step = below[..., :256].where(counts[..., :256] > 0, 0).amax(2, keepdim=True) // 255
    table = ((below + step // 2) // step.clamp(min=1)).clamp(max=255).to(image.dtype) / 255
    return with_gradient_of(
        table.gather(2, level).view(image.shape).where(spread(step > 0, image), image.detach()), image
    )
