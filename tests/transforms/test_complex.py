import numpy as np
import pytest
import torch

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import InputError

IMAGES = torch.randn(6, 2, 21, 40, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("images", [IMAGES, IMAGES[:, :, None].repeat(1, 1, 9, 1, 1).to(torch.complex128)])
def test_geometry_resamples_real_and_imaginary_parts(images):
    steps = [T.RandomResizedCrop(8), T.RandomAffine(30, p=0.5), T.ElasticTransform(p=0.5), T.GaussianBlur(3)]
    pipeline = T.Compose(steps, backend="torch")
    torch.testing.assert_close(
        pipeline(images, seed=0), torch.complex(*(pipeline(x, seed=0) for x in (images.real, images.imag)))
    )


def test_the_fft_is_numpys_centred_one():
    expected = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(IMAGES, (2, 3)), norm="ortho"), (2, 3))
    np.testing.assert_allclose(T.CenteredFFT()(IMAGES), expected, atol=1e-5)
    torch.testing.assert_close(T.Compose([T.CenteredFFT(), T.CenteredIFFT()])(IMAGES), IMAGES)
    torch.testing.assert_close(
        T.Compose([T.CenteredFFT(), T.CenteredIFFT(), T.Magnitude()])(IMAGES.abs()), IMAGES.abs()
    )
    torch.testing.assert_close(T.CenteredFFT()(IMAGES, sizes=[[9, 9]] * 6), F.centered_fft(IMAGES[..., :9, :9]))


def test_phase_noise_and_magnitude():
    turn = (T.RandomPhase()(IMAGES, seed=0) / IMAGES).flatten(1)
    torch.testing.assert_close(turn, turn[:, :1].sgn().expand_as(turn))
    assert len(turn[:, 0].angle().unique()) == 6
    noise = T.ComplexNoise(2)(IMAGES * 0, seed=0)
    assert (noise.real.var(), noise.imag.var()) == pytest.approx((2, 2), rel=0.05)
    for quantile in (1, 0.9):
        scale = IMAGES.abs().flatten(1).quantile(quantile, 1, interpolation="nearest")
        torch.testing.assert_close(T.NormalizeMagnitude(quantile)(IMAGES), IMAGES / scale.view(6, 1, 1, 1))
    assert not T.NormalizeMagnitude()(IMAGES * 0).any()


def test_undersampling_keeps_the_middle_and_each_samples_own_lines():
    result = T.RandomUndersample(4, 0.1)(IMAGES, seed=0)
    kept = result[:, 0, 0] != 0
    assert torch.equal(result, IMAGES * kept[:, None, None])
    assert kept.sum(1).eq(10).all()
    assert kept[:, 18:22].all()
    assert len(kept.unique(dim=0)) == 6
    assert (T.RandomUndersample(3, axis=0)(IMAGES)[:, 0, :, 0] != 0).sum(1).eq(7).all()


def test_only_the_input_is_degraded():
    pipeline = T.Compose([T.RandomPhase(), T.InputAndTarget(), T.RandomHorizontalFlip(1), T.ComplexNoise(0.5)])
    noisy, clean = pipeline(IMAGES, seed=0)
    assert torch.equal(clean, T.RandomPhase()(IMAGES, seed=0).flip(-1))
    assert (noisy - clean).std() == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    "transform", [T.ColorJitter(0.1), T.RandomEqualize(), T.RandAugment(), T.IntensityWindow(0, 1)]
)
def test_colour_ops_refuse_complex_images(transform):
    with pytest.raises(InputError, match="needs real images"):
        transform(IMAGES[:, :1])


def test_complex_ops_refuse_real_images():
    with pytest.raises(InputError, match="RandomPhase needs complex images"):
        T.RandomPhase()(IMAGES.real)
