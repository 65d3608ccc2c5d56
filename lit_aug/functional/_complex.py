"""Complex images and their k-space."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_aug.core import checks
from lit_aug.core.images import check_images, to_working
from lit_aug.functional._arrays import PerSample, per_sample, unsqueeze_like
from lit_aug.functional._call import image_function, require_complex
from lit_aug.functional._pixelwise import flat_pixels


def centered_fft(inpt: Tensor) -> Tensor:
    """Take the orthonormal Fourier transform over the spatial axes, with the zero frequency in the middle.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, real or complex.

    Returns:
        The k-space: complex, of the same shape, and in at least single precision.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.centered_fft(torch.ones(1, 1, 2, 2)).abs()[0, 0]
        tensor([[0., 0.],
                [0., 2.]])
    """
    return _centered(torch.fft.fftn, inpt)


def centered_ifft(inpt: Tensor) -> Tensor:
    """Invert `centered_fft`.

    Args:
        inpt: A k-space `(B, C, H, W)` or `(B, C, D, H, W)`, with the zero frequency in the middle.

    Returns:
        Complex images of the same shape, in at least single precision.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.centered_ifft(F.centered_fft(torch.tensor([[[[1.0, 2.0]]]]))).real.round()
        tensor([[[[1., 2.]]]])
    """
    return _centered(torch.fft.ifftn, inpt)


def _centered(transform: Callable[..., Tensor], image: Tensor) -> Tensor:
    image = to_working(check_images(image))
    if not len(image):  # MKL refuses an empty batch
        return image.to(image.dtype.to_complex())
    axes = tuple(range(2, image.ndim))
    return torch.fft.fftshift(transform(torch.fft.ifftshift(image, axes), dim=axes, norm="ortho"), axes)


@image_function
def shift_phase(inpt: Tensor, degrees: PerSample) -> Tensor:
    """Add an angle to the phase of every pixel.

    Args:
        inpt: Complex `(B, C, H, W)` or `(B, C, D, H, W)`.
        degrees: The angle. One number, or a `(B,)` tensor.

    Returns:
        Images of the same shape and magnitude.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.shift_phase(torch.ones(2, 1, 1, 1) + 0j, torch.tensor([30.0, -90.0])).angle().rad2deg().flatten().round()
        tensor([ 30., -90.])
    """
    require_complex("shift_phase", inpt.is_complex())
    angle = per_sample("degrees", degrees, inpt).deg2rad()
    return inpt * unsqueeze_like(torch.complex(angle.cos(), angle.sin()), inpt)


@image_function
def normalize_magnitude(inpt: Tensor, quantile: float = 1.0) -> Tensor:
    """Divide each sample by a quantile of its magnitudes, taken over all channels. The phase is kept.

    Args:
        inpt: `(B, C, H, W)` or `(B, C, D, H, W)`, real or complex.
        quantile: In 0..1; 1 is the largest magnitude, which is also used where the quantile is zero.

    Returns:
        Images of the same shape. One that is all zero stays so.

    Examples:
        >>> import torch
        >>> import lit_aug.functional as F
        >>> F.normalize_magnitude(torch.tensor([[[[3 + 4j, 1]]]])).flatten()
        tensor([0.6000+0.8000j, 0.2000+0.0000j])
    """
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
    return image / unsqueeze_like(scale.where(scale > 0, 1), image)
