"""Complex images and their k-space."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.images import check_images, to_working
from lit_aug.functional._arrays import PerSample, per_sample, spread
from lit_aug.functional._call import image_function, require_complex
from lit_aug.functional._pixelwise import flat_pixels


def centered_fft(inpt: Tensor) -> Tensor:
    """The orthonormal Fourier transform over the spatial axes, with the zero frequency in the middle.

    Real images become complex, in at least single precision.
    """
    return _centered(torch.fft.fftn, inpt)


def centered_ifft(inpt: Tensor) -> Tensor:
    """The inverse of `centered_fft`."""
    return _centered(torch.fft.ifftn, inpt)


def _centered(transform: Callable[..., Tensor], image: Tensor) -> Tensor:
    image = to_working(check_images(image))
    if not len(image):  # MKL refuses an empty batch
        return image.to(image.dtype.to_complex())
    axes = tuple(range(2, image.ndim))
    return torch.fft.fftshift(transform(torch.fft.ifftshift(image, axes), dim=axes, norm="ortho"), axes)


@image_function
def shift_phase(inpt: Tensor, degrees: PerSample) -> Tensor:
    """Add `degrees` to the phase of every pixel."""
    require_complex("shift_phase", inpt.is_complex())
    angle = per_sample("degrees", degrees, inpt).deg2rad()
    return inpt * spread(torch.complex(angle.cos(), angle.sin()), inpt)


@image_function
def normalize_magnitude(inpt: Tensor, quantile: float = 1.0) -> Tensor:
    """Divide each sample by a quantile of its magnitudes, over all channels; 1 is the largest. Zero stays zero."""
    return unit_magnitude(to_working(inpt), checks.number("quantile", quantile, 0, 1))


def unit_magnitude(image: Tensor, quantile: float, sizes: Tensor | None = None) -> Tensor:
    magnitudes = flat_pixels(image.abs(), sizes, 0).flatten(1)
    scale = magnitudes.amax(1)
    if quantile < 1:
        total = magnitudes.shape[1]
        count = torch.full_like(scale, total, dtype=torch.int64) if sizes is None else sizes.prod(1) * image.shape[1]
        place = total - count + ((count - 1) * quantile).round().long().minimum(count - 1)  # padding sorts first
        chosen = magnitudes.sort(1).values.gather(1, place[:, None])[:, 0]
        scale = chosen.where(chosen > 0, scale)
    return image / spread(scale.where(scale > 0, 1), image)
