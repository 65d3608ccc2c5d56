"""How close an image or a volume is to its target."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv3d

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.core.images import to_working
from lit_aug.metrics._base import ImageMetric

DataRange = float | Literal["target"]

_SMALLEST_ERROR = 1e-10  # caps a perfect image at 100 dB
WINDOW_SIDES = {"gaussian": 11, "uniform": 7}
_SIGMA = 1.5
_K1, _K2 = 0.01, 0.03


class _RangedMetric(ImageMetric):
    higher_is_better = True
    is_differentiable = True

    def __init__(self, data_range: DataRange = 1.0, **options: Any) -> None:
        super().__init__(**options)
        if isinstance(data_range, str):
            checks.one_of("data_range", data_range, ["target"])
        self.data_range = data_range if isinstance(data_range, str) else checks.positive("data_range", data_range)

    def _in_units_of_range(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        preds, target = self._real(preds), self._real(target)
        if not isinstance(self.data_range, str):
            return preds / self.data_range, target / self.data_range
        axes = tuple(range(1, target.ndim))
        span = target.amax(axes, keepdim=True) - target.amin(axes, keepdim=True)
        span = span.where(span > 0, 1)
        return preds / span, target / span

    def _real(self, image: Tensor) -> Tensor:
        if image.dtype == torch.uint8 and not isinstance(self.data_range, str) and self.data_range > 1:
            return image.float()
        return image.abs() if image.is_complex() else to_working(image)


class PSNR(_RangedMetric):
    """The peak signal-to-noise ratio of each image or volume in dB, averaged. A perfect one counts as 100.

    Takes `preds` and `target` of one shape, `(B, C, H, W)` or `(B, C, D, H, W)`.
    Complex input is compared by its magnitude.

    Args:
        data_range: The distance from black to white, or `"target"` for each target's own maximum less its
            minimum. uint8 is read on a 0..1 scale, unless this is a number above 1.
        **options: Passed to `torchmetrics.Metric`, such as `sync_on_compute`.

    Examples:
        >>> import torch
        >>> from lit_aug.metrics import PSNR
        >>> target = torch.zeros(2, 3, 8, 8)
        >>> PSNR()(target + torch.tensor([0.1, 0.01]).view(2, 1, 1, 1), target)  # the mean of 20 and 40 dB
        tensor(30.)
    """

    def score(self, preds: Tensor, target: Tensor) -> Tensor:
        preds, target = self._in_units_of_range(preds, target)
        return -10 * (preds - target).square().flatten(1).mean(1).clamp_min(_SMALLEST_ERROR).log10()


class SSIM(_RangedMetric):
    """The structural similarity of each image or volume, over its channels and all whole windows, averaged.

    Takes `preds` and `target` of one shape, `(B, C, H, W)` or `(B, C, D, H, W)`.
    Complex input is compared by its magnitude.

    Args:
        data_range: The distance from black to white, or `"target"`, as for `PSNR`.
        window: `"gaussian"` is that of Wang et al. (2004), 11 pixels wide with a sigma of 1.5. `"uniform"` is
            scikit-image's default, 7 pixels wide with the sample covariance.
        **options: Passed to `torchmetrics.Metric`, such as `sync_on_compute`.

    Examples:
        >>> import torch
        >>> from lit_aug.metrics import SSIM
        >>> image = torch.rand(2, 3, 16, 16)
        >>> round(float(SSIM()(image, image)), 4), bool(SSIM()(1 - image, image) < 0)
        (1.0, True)
    """

    def __init__(self, data_range: DataRange = 1.0, *, window: str = "gaussian", **options: Any) -> None:
        super().__init__(data_range, **options)
        self.window = checks.one_of("window", window, WINDOW_SIDES)
        self._side = WINDOW_SIDES[window]

    def score(self, preds: Tensor, target: Tensor) -> Tensor:
        if min(size := tuple(target.shape[2:])) < self._side:
            raise InputError(f"SSIM needs at least {self._side} pixels along each axis for its window, got {size}")
        preds, target = self._in_units_of_range(preds, target)
        # Variances are differences of squares, which lose their digits far from zero.
        offset = target.mean(tuple(range(2, target.ndim)), keepdim=True).detach()
        x, y = preds - offset, target - offset
        mean_x, mean_y, squares, product = self._blur(torch.cat([x, y, x * x + y * y, x * y], 1)).chunk(4, 1)
        pixels = self._side ** len(size)
        unbias = pixels / (pixels - 1) if self.window == "uniform" else 1
        variances = unbias * (squares - mean_x.square() - mean_y.square())
        covariance = unbias * (product - mean_x * mean_y)
        mean_x, mean_y = mean_x + offset, mean_y + offset
        luminance = (2 * mean_x * mean_y + _K1**2) / (mean_x.square() + mean_y.square() + _K1**2)
        return (luminance * (2 * covariance + _K2**2) / (variances + _K2**2)).flatten(1).mean(1)

    def _blur(self, maps: Tensor) -> Tensor:
        distance = torch.arange(self._side, dtype=maps.dtype, device=maps.device) - self._side // 2
        weights = (-distance.square() / (2 * _SIGMA**2) * (self.window == "gaussian")).softmax(0)
        channels, axes = maps.shape[1], maps.ndim - 2
        for axis in range(axes):
            shape = [self._side if each == axis else 1 for each in range(axes)]
            kernel = weights.view(shape).expand(channels, 1, *shape)
            maps = (conv2d if axes == 2 else conv3d)(maps, kernel, groups=channels)
        return maps
