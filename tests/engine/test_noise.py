"""Dense noise is a function of the sample's key: the same in any batch and on any back end, and truly noise."""

import pytest
import torch
from scipy import stats

import lit_aug.transforms as T
from lit_aug.datasets.images.collate import collate

NOISES = [T.GaussianNoise(clip=False), T.RandomErasing(1, value="random"), T.NamedOp("RandBlend")]


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("noise", NOISES, ids=lambda each: each.name)
def test_it_depends_on_neither_the_batch_nor_the_back_end(noise, backend, photos):
    steps, keys = [noise, T.CenterCrop(16)], torch.arange(4)
    samples = [image[:, : 40 - 7 * row, 3 * row :] for row, image in enumerate(photos)]
    alone = [
        T.Compose(steps, backend="torch")(each[None], seed=key[None]) for each, key in zip(samples, keys, strict=True)
    ]
    for batch, sizes in (collate(samples, flat=True), collate(samples)):
        together = T.Compose(steps, backend=backend)(batch, seed=keys, sizes=sizes)
        torch.testing.assert_close(together, torch.cat(alone), atol=1e-5, rtol=0)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_it_is_normal_or_uniform_and_independent_along_every_axis(backend):
    blank, gaussian = torch.zeros(8, 3, 100, 100), T.GaussianNoise(sigma=1, clip=False)
    for transforms, law in (
        ([gaussian], stats.norm),
        ([T.NamedOp("Random")], stats.uniform),
        ([gaussian] * 2, stats.norm(0, 2**0.5)),
    ):
        noise = T.Compose(transforms, backend=backend)(blank, seed=0)
        assert stats.kstest(noise.flatten(), law.cdf).pvalue > 0.001
        for axis in range(4):
            assert stats.pearsonr(noise.flatten(), noise.roll(1, axis).flatten()).pvalue > 0.001
