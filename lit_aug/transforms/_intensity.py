"""Brightness, contrast and gamma for scans, whose values have any range. Nothing here clamps unasked."""

import numpy as np

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Draw, Frame, Step, ops
from lit_aug.engine.steps.values import Remap, Slot
from lit_aug.functional._call import require_real
from lit_aug.functional._intensity import fraction_digits
from lit_aug.transforms._arguments import Range, positive_range
from lit_aug.transforms._base import Transform


class RandomIntensityShift(Transform):
    """Add a random offset to each sample. It takes values of any range, and does not clamp.

    Args:
        offset: `(min, max)`, or one number `d` for `(-d, d)`, on the scale of the pipeline's input. After `Normalize`
            or a window, it is on their scale.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomIntensityShift(100)(torch.zeros(3, 1, 1, 1), seed=0).flatten().round()
        tensor([-24., -87.,  44.])
    """

    def __init__(self, offset: Range, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.offset = checks.symmetric_interval("offset", offset)

    def describe(self, draw: Draw, frame: Frame) -> Slot:
        require_real(self.name, frame.is_complex)
        offset = draw.uniform(*self.offset, shape=(1,))
        self.note(draw, offset=offset)
        return Slot((ops.rescale,), (1, offset / frame.value_scale))


class RandomIntensityScale(Transform):
    """Multiply each sample by a random factor. It takes values of any range, and does not clamp.

    Args:
        factor: `(min, max)` of the factor.
        keep_mean: Scale about each channel's mean, which changes the contrast and not the brightness.
        keep_range: With `keep_mean`, clamp each channel to the lowest and highest value that it had.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomIntensityScale((2, 2), keep_mean=True)(torch.tensor([[[[100.0, 300]]]]))
        tensor([[[[  0., 400.]]]])
    """

    keep_range = False  # also of one that was pickled without it

    def __init__(
        self, factor: Range = (0.75, 1.25), *, keep_mean: bool = False, keep_range: bool = False, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.factor = checks.interval("factor", factor, 0)
        self.keep_mean, self.keep_range = bool(keep_mean), bool(keep_range)
        if self.keep_range and not self.keep_mean:
            raise InputError("keep_range is for a change of contrast, so it needs keep_mean=True")

    def describe(self, draw: Draw, frame: Frame) -> Step:
        require_real(self.name, frame.is_complex)
        factor = draw.uniform(*self.factor, shape=(1,))
        self.note(draw, factor=factor)
        if not self.keep_mean:
            return Slot((ops.rescale,), (factor, 0))
        return Slot((ops.scale_within_extremes if self.keep_range else ops.scale_about_mean,), (factor[:, 0],))


class RandomIntensityGamma(Transform):
    """Apply a random gamma between each sample's lowest and highest value, which stay. It takes values of any range.

    Args:
        gamma: `(min, max)`, or one number. Above 1 darkens.
        invert: Apply it to the negative, so that it bends the bright end as it otherwise does the dark one.
        keep_statistics: Take each channel between its own extremes, and then give it back its mean and deviation.
        balanced: Draw as often below 1 as above it, as nnU-Net does, and not evenly over the range.
        p: The probability of applying it, for each sample.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.RandomIntensityGamma(2)(torch.tensor([[[[-100.0, 0, 100]]]]))
        tensor([[[[-100.,  -50.,  100.]]]])
    """

    invert = keep_statistics = balanced = False  # also of one that was pickled without them

    def __init__(
        self,
        gamma: Range = (0.7, 1.5),
        *,
        invert: bool = False,
        keep_statistics: bool = False,
        balanced: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.gamma = positive_range("gamma", gamma)
        self.invert, self.keep_statistics, self.balanced = bool(invert), bool(keep_statistics), bool(balanced)

    def describe(self, draw: Draw, frame: Frame) -> list[Step]:
        require_real(self.name, frame.is_complex)
        low, high = self.gamma
        if self.balanced and low < 1 < high:
            gamma = np.interp(draw.uniform(), (0, 0.5, 1), (low, 1, high))
        else:
            gamma = draw.uniform(low, high)
        self.note(draw, gamma=gamma)
        curve = Slot((ops.gamma_keeping_statistics if self.keep_statistics else ops.gamma_between_extremes,), (gamma,))
        negation = Slot((ops.rescale,), (-1, 0))
        return [negation, curve, negation] if self.invert else [curve]


class ScaleByPercentiles(Transform):
    """Map two percentiles of each sample to 0 and 1, as for MRI, which has no fixed scale. A constant one becomes 0.

    Args:
        lower: The percentile that becomes 0, in 0..100.
        upper: The percentile that becomes 1, in 0..100.
        clip: Clamp to 0..1, after which colour ops may follow.
        channel_wise: Take the percentiles of each channel by itself.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> T.ScaleByPercentiles(25, 75)(torch.tensor([[[[0.0, 100, 150, 200, 9000]]]]))
        tensor([[[[0.0000, 0.0000, 0.5000, 1.0000, 1.0000]]]])
    """

    rescales = True

    def __init__(
        self, lower: float = 0.5, upper: float = 99.5, *, clip: bool = True, channel_wise: bool = False
    ) -> None:
        super().__init__()
        self.lower, self.upper = checks.number("lower", lower, 0, 100), checks.number("upper", upper, 0, 100)
        if self.lower >= self.upper:
            raise InputError(f"lower must be below upper, got {lower} and {upper}")
        self.clip, self.channel_wise = bool(clip), bool(channel_wise)

    def describe(self, draw: Draw, frame: Frame) -> Step:
        require_real(self.name, frame.is_complex)
        self.note(draw)
        parameters = fraction_digits(self.lower / 100), fraction_digits(self.upper / 100), self.clip
        return Remap((ops.channel_percentiles if self.channel_wise else ops.percentiles,), parameters, clamps=self.clip)
