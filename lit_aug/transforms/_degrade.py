"""What cameras and codecs do to a photograph, and holes in it."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Apply, Draw, Erase, Frame
from lit_aug.engine.frame import size_text
from lit_aug.functional import _jpeg, _options
from lit_aug.functional._call import require_colour, require_flat, require_real
from lit_aug.functional._pixelwise import with_exact_white
from lit_aug.transforms._arguments import Range, unwrapped
from lit_aug.transforms._base import Transform


class JPEG(Transform):
    """Add the artefacts of JPEG compression to 2-D RGB or grey images in 0..1. No file is encoded.

    Args:
        quality: From 1 to 100: one number, or an inclusive range for each sample to draw from.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> images = torch.rand(2, 1, 16, 16)
        >>> poor, good = ((T.JPEG(quality)(images) - images).abs().mean() for quality in (10, 95))
        >>> bool(poor > 5 * good)
        True
    """

    def __init__(self, quality: int | Sequence[int], *, p: float = 1.0) -> None:
        super().__init__(p)
        self.quality = checks.whole_interval("quality", quality, 1)
        checks.integer("quality", self.quality[1], 1, 100)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        require_flat(self.name, frame.spatial_dims)
        require_colour(self.name, frame.channels)
        quality = draw.integers(*self.quality)
        self.note(draw, quality=quality)
        return Apply(_jpeg.compressed, (_jpeg.quantization_tables(quality),), unit_range=True)


class MotionBlur(Transform):
    """Blur each 2-D image along a line of random length and direction, reflecting at the border.

    Args:
        blur_limit: The line's length in pixels: an inclusive range of odd numbers, or one for 3 up to it.
        angle_range: `(min, max)` in degrees, counter-clockwise from the horizontal.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> dot = torch.zeros(1, 1, 5, 5)
        >>> dot[..., 2, 2] = 3
        >>> T.MotionBlur(3, angle_range=(0, 0), p=1)(dot)[0, 0, 2].round()
        tensor([0., 1., 1., 1., 0.])
    """

    def __init__(
        self, blur_limit: int | Sequence[int] = 7, *, angle_range: Sequence[float] = (0, 360), p: float = 0.5
    ) -> None:
        super().__init__(p)
        limits = (3, blur_limit) if len(checks.items(blur_limit)) == 1 else blur_limit
        self.blur_limit = checks.whole_interval("blur_limit", limits, 3, _options.MAX_COUNT)
        if not all(length % 2 for length in self.blur_limit):
            raise InputError(f"blur_limit must be odd, got {blur_limit!r}")
        self.angle_range = checks.interval("angle_range", angle_range)

    def describe(self, draw: Draw, frame: Frame) -> Apply:
        require_flat(self.name, frame.spatial_dims)
        require_real(self.name, frame.is_complex)
        shortest, longest = (length // 2 for length in self.blur_limit)
        if frame.sizes.min() <= longest:
            raise InputError(
                f"blur_limit {self.blur_limit} is too long for an image of {size_text(frame.sizes.min(0))}"
            )
        reach = draw.integers(shortest, longest)[:, None, None]
        degrees = draw.uniform(*self.angle_range)
        self.note(draw, length=2 * reach + 1, angle=degrees)
        angle = np.deg2rad(degrees)[:, None, None]
        y, x = np.mgrid[-longest : longest + 1, -longest : longest + 1]
        along, across = x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)
        line = (1 - abs(across)).clip(0) * (reach + 1 - abs(along)).clip(0, 1)
        return Apply(_convolved, (line / line.sum(axis=(1, 2), keepdims=True),))


def _convolved(image: Tensor, kernels: Tensor) -> Tensor:
    padded, reach = image, kernels.shape[-1] // 2
    for axis in (2, 3):  # torch's own mirrored padding has no deterministic gradient on CUDA
        before, after = (padded.narrow(axis, start, reach).flip(axis) for start in (1, -1 - reach))
        padded = torch.cat([before, padded, after], axis)
    weights = kernels[:, None].expand(-1, image.shape[1], -1, -1).flatten(0, 1)[:, None]
    return with_exact_white(conv2d(padded.flatten(0, 1)[None], weights, groups=len(weights)).view(image.shape))


class CoarseDropout(Transform):
    """Overwrite several random rectangles in each 2-D image, as albumentations does. Masks are left as they are.

    Args:
        num_holes_range: A count, or an inclusive range of counts.
        hole_height_range: `(min, max)` or one number: fractions of the height if they are at most 1, else pixels.
        hole_width_range: `(min, max)` or one number: fractions of the width if they are at most 1, else pixels.
        fill: One value or one per channel, on the scale of the pipeline's input.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> holed = T.CoarseDropout(1, hole_height_range=2, hole_width_range=0.5, p=1)(torch.ones(3, 1, 10, 10))
        >>> (holed == 0).sum((1, 2, 3))
        tensor([10, 10, 10])
    """

    def __init__(
        self,
        num_holes_range: int | Sequence[int] = (1, 2),
        hole_height_range: Range = (0.1, 0.2),
        hole_width_range: Range = (0.1, 0.2),
        fill: Range = 0,
        *,
        p: float = 0.5,
    ) -> None:
        super().__init__(p)
        self.num_holes_range = checks.whole_interval("num_holes_range", num_holes_range, 0, _options.MAX_COUNT)
        self.hole_height_range = checks.number_or_interval("hole_height_range", hole_height_range, 0)
        self.hole_width_range = checks.number_or_interval("hole_width_range", hole_width_range, 0)
        self.fill = unwrapped(checks.numbers("fill", fill))

    def describe(self, draw: Draw, frame: Frame) -> Iterator[Erase]:
        require_flat(self.name, frame.spatial_dims)
        count = draw.integers(*self.num_holes_range)
        low, high = np.array([self.hole_width_range, self.hole_height_range]).T
        in_pixels = high > 1
        for number in range(self.num_holes_range[1]):
            drawn = draw.uniform(low, high + in_pixels, shape=(2,))
            size = np.minimum(np.where(in_pixels, drawn, drawn * frame.sizes).astype(np.int64), frame.sizes)
            start = draw.integers(0, frame.sizes - size, shape=(2,))
            yield Erase(start, start + size, checks.numbers("fill", self.fill), rows=number < count)
