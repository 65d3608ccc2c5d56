"""The colour ops of augmentation policies, on working images in 0..1. Pillow is the reference.

Each takes a `(B,)` amount, whether it uses it or not, and the true (x, y) `sizes` if some pixels are padding.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from lit_aug.compat.tensors import extremes, for_average_pooling
from lit_aug.functional import matrices
from lit_aug.functional._arrays import unsqueeze_like
from lit_aug.functional._pixelwise import (
    HALF_LEVEL,
    flat_pixels,
    from_levels,
    inside_boxes,
    levels,
    mean_pixel,
    with_gradient_of,
)

THRESHOLD_SLACK = 1e-6  # a level that equals the threshold is inverted, however its division was rounded
FLAT_SPAN = 0.5 / 255  # the rounding of a resampled flat image, which autocontrast must not stretch
UPPER_HALF = (128 - HALF_LEVEL) / 255  # from here on, a value rounds to level 128 or above
_SOFTNESS = 0.02  # the width of the step that stands in for solarize's when its threshold needs a gradient


def grey(image: Tensor) -> Tensor:
    """`(B, 1, ...)`."""
    planes, weights = image.split(1, 1), matrices.grey_weights(image.shape[1])
    total = planes[0] * weights[0]
    for plane, weight in zip(planes[1:], weights[1:], strict=True):
        total.add_(plane, alpha=weight)
    return total


def brighten(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    return (image * unsqueeze_like(factor, image)).clamp_(0, 1)


def contrast(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    return unsqueeze_like(grey(mean_pixel(image, sizes)), image).lerp(image, unsqueeze_like(factor, image)).clamp_(0, 1)


def rounded_contrast(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    """About a mean that is a whole level, as in Pillow. It shows only at factors far above 2."""
    mean = from_levels(levels(mean_pixel(from_levels(levels(grey(image)), image), sizes)), image)
    mean = with_gradient_of(mean, grey(mean_pixel(image, sizes)))
    return unsqueeze_like(mean, image).lerp(image, unsqueeze_like(factor, image)).clamp_(0, 1)


def saturate(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    return grey(image).lerp(image, unsqueeze_like(factor, image)).clamp_(0, 1)


def sharpen(image: Tensor, factor: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Pooling rather than a convolution, which TF32 would round. The outermost pixels stay."""
    if min(image.shape[2:]) < 3:
        return image.clamp(0, 1)
    detail = pad(image[:, :, 1:-1, 1:-1] - avg_pool2d(for_average_pooling(image), 3, stride=1), (1, 1, 1, 1))
    if sizes is not None:
        detail = detail.where(inside_boxes(torch.zeros_like(sizes), sizes - 1, image), 0)
    # Pillow's smoothing (centre 5, others 1) is 9 parts of the plain mean and 4 of the pixel.
    return image.addcmul(detail, unsqueeze_like(factor - 1, image), value=9 / 13).clamp_(0, 1)


def posterize(image: Tensor, bits: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Straight through for the image; for `bits`, the difference to the next depth."""
    fixed, depth = image.detach(), bits.detach().round()

    def at(depth: Tensor) -> Tensor:
        upper_bits = 256 - (256 >> depth.clamp(0, 8).long())
        kept = from_levels(levels(fixed).bitwise_and_(unsqueeze_like(upper_bits, image)), image)
        return kept.where(unsqueeze_like(depth < 8, image), fixed)

    result = with_gradient_of(at(depth), image)
    if bits.requires_grad:
        lower = depth.clamp(max=7)
        result = with_gradient_of(result, (at(lower + 1) - at(lower)) * unsqueeze_like(bits, image))
    return result


def solarize(image: Tensor, threshold: Tensor, sizes: Tensor | None = None) -> Tensor:
    result = image.where(image < unsqueeze_like(threshold - THRESHOLD_SLACK, image), 1 - image)
    if threshold.requires_grad:
        fixed = image.detach()
        result = with_gradient_of(
            result, ((fixed - unsqueeze_like(threshold, image)) / _SOFTNESS).sigmoid() * (1 - 2 * fixed)
        )
    return result


def solarize_add(image: Tensor, amount: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Brighten the lower half of the levels."""
    return (image + unsqueeze_like(amount, image)).clamp_(max=1).where(image < UPPER_HALF, image)


def hsv_hue(image: Tensor, turns: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Shift the hue, within half a turn. A pixel keeps its highest and its lowest value."""
    if image.shape[1] == 1:
        return image.clamp(0, 1)
    red, green, blue = image.clamp(0, 1).split(1, 1)
    high = red.maximum(green).maximum(blue)
    chroma = high - red.minimum(green).minimum(blue)
    # The hue in sixths of a turn, times the chroma, so that nothing is divided.
    hue = torch.where(
        red == high, green - blue, torch.where(green == high, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    hue = hue + chroma * unsqueeze_like(6 * turns, image)
    away = (torch.cat([hue, hue - 2 * chroma, hue - 4 * chroma], dim=1)).abs()
    away = away.minimum((6 * chroma - away).abs())
    return high - (away - chroma).clamp(min=0).minimum(chroma)


def autocontrast(image: Tensor, amount: Tensor | None = None, sizes: Tensor | None = None) -> Tensor:
    first_pixel = unsqueeze_like(image.flatten(2)[..., 0], image) if sizes is not None else 0  # never padding
    low, high = (unsqueeze_like(end, image) for end in extremes(flat_pixels(image, sizes, first_pixel), 2))
    span = high - low
    flat = span <= FLAT_SPAN
    return (image - low.masked_fill(flat, 0)).div_(span.masked_fill_(flat, 1)).clamp_(0, 1)


def equalize(image: Tensor, amount: Tensor | None = None, sizes: Tensor | None = None) -> Tensor:
    """Straight through."""
    level = flat_pixels(levels(image).long(), sizes, 256)
    # Each level is counted one place up, so that the running sum is the number of pixels below a level.
    counts = level.new_zeros(*level.shape[:2], 258)
    counts[..., 1:].scatter_add_(2, level, level.new_ones(()).expand_as(level))
    below = counts[..., :257].cumsum(2)
    # All but the pixels of the brightest level are spread out. The remainder drops the levels above that one.
    step = (below % below[..., 256:]).amax(2, keepdim=True) // 255
    table = from_levels(((below + step // 2) // step.clamp(min=1)).clamp_(max=255), image)
    equalized = table.gather(2, level).view(image.shape)
    return with_gradient_of(equalized.where(unsqueeze_like(step > 0, image), image.detach()), image)
