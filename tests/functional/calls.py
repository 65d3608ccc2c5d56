"""A call of every public function, with an independent oracle that takes one sample at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import skimage.color
import torch
from scipy import stats
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as V

BILINEAR, BICUBIC, NEAREST = (InterpolationMode(name) for name in ("bilinear", "bicubic", "nearest-exact"))
CORNERS = torch.tensor([[0.0, 0], [56, 0], [56, 40], [0, 40]])


class Call(NamedTuple):
    name: str
    arguments: tuple = ()  # tensors have one row for each of four samples
    oracle: Callable | None = None  # given one image and its own arguments; by default torchvision's function
    prepare: Callable = lambda photos: photos / 255
    tolerance: float = 2e-4

    def expected(self, images):
        oracle, results = self.oracle or getattr(V, self.name), []
        for row, image in enumerate(images):
            own = [each[row].tolist() if torch.is_tensor(each) else each for each in self.arguments]
            results.append(torch.as_tensor(oracle(image, *own)))
        return torch.stack(results)


def each(*values):
    return torch.tensor(values)


def on_bytes(function):
    return lambda image, *arguments: function((image * 255).round().byte(), *arguments) / 255


def in_numpy(function):
    return lambda image, *arguments: function(image.numpy(), *arguments)


def as_complex(photos):
    return torch.complex(photos / 255, photos.flip(-1) / 255 - 0.5)


def as_lab(photos):
    return torch.from_numpy(skimage.color.rgb2lab(photos.numpy(), channel_axis=1)).float()


def centred(transform):
    return in_numpy(lambda x: np.fft.fftshift(transform(np.fft.ifftshift(x, (1, 2)), norm="ortho"), (1, 2)))


def colorized(inputs, ab):
    return skimage.color.lab2rgb(np.concatenate([inputs[:1] * 100 + 50, np.multiply(ab, 110)]), channel_axis=0)


def paint_hints(lab, tops, lefts, side):
    inputs = torch.cat([(lab[:1] - 50) / 100, torch.zeros_like(lab)])
    for top, left in zip(tops, lefts, strict=True):
        box = slice(top, top + side), slice(left, left + side)
        inputs[1:3, *box], inputs[3, *box] = lab[1:, *box].mean((1, 2), keepdim=True) / 110, 1
    return inputs


_RANDOM = torch.Generator().manual_seed(0)
FACTORS, WHOLE, ANGLES = each(0.0, 0.4, 1, 2.5), each(1, 4, 7, 12), each(-100.0, 0, 25, 180)
PAIRS = each([3.0, -2], [0, 0], [-7.5, 4], [1, 1])
STATISTICS = torch.rand(4, 3, generator=_RANDOM), torch.rand(4, 3, generator=_RANDOM) + 0.5

CALLS = [
    Call("adjust_brightness", (FACTORS,)),
    Call("adjust_contrast", (FACTORS,)),
    Call("adjust_gamma", (FACTORS + 0.3, each(1.0, 0.5, 0.9, 0.2))),
    Call("adjust_hue", (each(0, 0.13, -0.4, 0.5),)),
    Call("adjust_saturation", (FACTORS,)),
    Call("adjust_sharpness", (FACTORS,)),
    Call("affine", (ANGLES, PAIRS, each(0.7, 1, 1.2, 2), PAIRS * 2, BILINEAR), tolerance=0.01),  # the fade into fill
    Call("autocontrast", prepare=lambda photos: photos / 400 + 0.1),
    Call("center_crop", ([21, 61],), tolerance=0),
    Call("centered_fft", (), centred(np.fft.fft2), as_complex),
    Call("centered_ifft", (), centred(np.fft.ifft2), as_complex),
    Call("colorized", (torch.rand(4, 2, 40, 56, generator=_RANDOM) * 0.2 - 0.1,), colorized, lambda x: x / 400 - 0.3),
    Call("crop", (WHOLE, 2 * WHOLE - 5, 30, 40), tolerance=0),
    Call("denormalize", STATISTICS, lambda x, mean, std: x * each(*std)[:, None, None] + each(*mean)[:, None, None]),
    Call(
        "elastic",
        (torch.randn(4, 40, 56, 2, generator=_RANDOM) * 0.05,),
        lambda image, displacement: V.elastic(image, each(displacement)),
    ),
    Call("equalize", (), on_bytes(V.equalize), tolerance=0),
    Call("erase", (WHOLE, WHOLE, WHOLE + 1, 2 * WHOLE, FACTORS), tolerance=0),
    Call("gaussian_blur", ([5, 9], FACTORS + 0.1)),
    Call("gaussian_noise", (FACTORS - 0.5, torch.zeros(4))),
    Call("hflip", tolerance=0),
    Call("horizontal_flip", tolerance=0),
    Call(
        "intensity_window",
        (FACTORS / 3, FACTORS + 0.2),
        in_numpy(lambda x, center, width: np.interp(x, [center - width / 2, center + width / 2], [0, 1])),
    ),
    Call("invert"),
    Call("lab_to_rgb", (), in_numpy(lambda x: skimage.color.lab2rgb(x, channel_axis=0)), as_lab),
    Call("normalize", STATISTICS),
    Call(
        "normalize_magnitude",
        (0.9,),
        in_numpy(lambda x, quantile: x / np.quantile(abs(x), quantile, method="nearest")),
        as_complex,
    ),
    Call("pad", ([1, 2, 3, 9], [0.1, 0.2, 0.3]), tolerance=0),
    Call(
        "paint_hints", (torch.stack([WHOLE, WHOLE + 2], 1), torch.stack([WHOLE, 4 * WHOLE], 1), 9), paint_hints, as_lab
    ),
    Call("perspective", (CORNERS.expand(4, 4, 2), CORNERS + torch.randint(-9, 9, (4, 4, 2), generator=_RANDOM))),
    Call("posterize", (each(0, 3, 6, 8),), on_bytes(V.posterize), tolerance=0),
    Call("repeat_channels", (), lambda image: V.grayscale_to_rgb(image), lambda photos: photos[:, :1] / 255),
    Call("resize", (25, BICUBIC)),
    Call("resize", ([16, 91], NEAREST), tolerance=0),
    Call("resized_crop", (WHOLE, WHOLE - 3, WHOLE + 25, 2 * WHOLE + 9, [16, 16])),
    Call("rgb_to_grayscale"),
    Call("rgb_to_lab", (), in_numpy(lambda x: skimage.color.rgb2lab(x, channel_axis=0))),
    Call("rotate", (ANGLES, BILINEAR, False, PAIRS + 20), tolerance=0.01),
    Call("shift_phase", (ANGLES,), in_numpy(lambda x, degrees: x * np.exp(1j * np.deg2rad(degrees))), as_complex),
    Call("solarize", (each(0, 0.31, 0.5, 0.999),)),
    Call("standardize", (), in_numpy(lambda x: stats.zscore(x.astype(float), axis=(1, 2)))),
    Call("vertical_flip", tolerance=0),
    Call("vflip", tolerance=0),
]
