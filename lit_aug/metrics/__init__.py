"""torchmetrics metrics that score each image, and average over images."""

from lit_aug.metrics._base import ImageMetric
from lit_aug.metrics._color import CIEDE2000, Colorfulness, ciede2000
from lit_aug.metrics._fidelity import PSNR, SSIM

__all__ = ["CIEDE2000", "PSNR", "SSIM", "Colorfulness", "ImageMetric", "ciede2000"]
