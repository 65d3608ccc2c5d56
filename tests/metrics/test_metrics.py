import copy
import pickle

import numpy as np
import pytest
import torch
import torchmetrics
from skimage import color
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import nn

from lit_aug import InputError
from lit_aug.metrics import CIEDE2000, PSNR, SSIM, Colorfulness, ImageMetric, ciede2000

WANG = {"gaussian_weights": True, "use_sample_covariance": False}


def colorfulness(image):
    red, green, blue = 255 * image.astype(np.float64)
    rg, yb = red - green, (red + green) / 2 - blue
    return np.hypot(rg.std(), yb.std()) + 0.3 * np.hypot(rg.mean(), yb.mean())


ORACLES = {
    PSNR: lambda x, y: peak_signal_noise_ratio(y, x, data_range=1),
    SSIM: lambda x, y: structural_similarity(x, y, data_range=1, channel_axis=0, **WANG),
    CIEDE2000: lambda x, y: color.deltaE_ciede2000(*(color.rgb2lab(np.moveaxis(z, 0, -1)) for z in (x, y))).mean(),
    Colorfulness: lambda x, y: colorfulness(x),
}
each_metric = pytest.mark.parametrize("kind", ORACLES)


def expected(kind, preds, target):
    return [ORACLES[kind](x, y) for x, y in zip(preds.double().numpy(), target.double().numpy(), strict=True)]


@pytest.fixture
def pair(photos):
    target = photos / 255
    return (target + torch.randn_like(target) * torch.tensor([0.01, 0.03, 0.1, 0.3]).view(4, 1, 1, 1)).clamp(
        0, 1
    ), target


@each_metric
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_equals_the_oracle_in_any_precision_and_batch_size(kind, dtype, pair):
    preds, target = (each.to(dtype) for each in pair)
    metric = nn.ModuleList([kind()]).to(dtype)[0]
    with torch.autocast("cpu", torch.bfloat16):
        scores = metric.per_image(preds, target)
        for rows in (slice(0, 3), slice(3, 3), slice(3, 4)):
            metric.update(preds[rows], target[rows])
    assert scores.tolist() == pytest.approx(expected(kind, preds, target), rel=2e-4)
    assert float(metric.compute()) == pytest.approx(np.mean(expected(kind, preds, target)), rel=2e-4)


@each_metric
def test_volumes_and_uint8(kind):
    target = torch.randint(256, (2, 3, 12, 13, 14), dtype=torch.uint8)
    preds = target // 2 + 40
    assert kind().per_image(preds, target).tolist() == pytest.approx(expected(kind, preds / 255, target / 255), 2e-4)


@each_metric
@pytest.mark.parametrize("rows", [torch.tensor([True, False, True, False]), torch.tensor([0, 2]), slice(0, 4, 2)])
def test_rows_left_out_do_not_count_even_if_nan(kind, rows, pair):
    preds, target = pair
    preds[1] = torch.nan
    metric = kind()
    metric.update(preds, target, rows)
    assert float(metric.compute()) == pytest.approx(np.mean(expected(kind, preds[::2], target[::2])), rel=2e-4)


@each_metric
def test_reads_nothing_from_the_device(kind):
    metric, images = kind().to("meta"), torch.empty(2, 3, 16, 16, device="meta")
    metric.update(images, images, torch.empty(2, dtype=torch.bool, device="meta"))
    assert metric.compute().is_meta


@each_metric
@pytest.mark.cuda
def test_cuda_matches_cpu(kind, pair):
    assert float(kind().cuda()(*(each.cuda() for each in pair))) == pytest.approx(float(kind()(*pair)), rel=2e-4)


@each_metric
def test_survives_inference_mode_copying_and_collections(kind, pair):
    metric = kind()
    with torch.inference_mode():
        metric.reset()
    metric.update(*pair)
    value = metric.compute()
    assert pickle.loads(pickle.dumps(metric)).compute() == copy.deepcopy(metric).compute() == value
    together = torchmetrics.MetricCollection([each() for each in ORACLES])
    together.update(*pair)
    together.update(*pair)
    assert together.compute()[kind.__name__] == value


def test_a_half_precision_parent_leaves_the_sum_whole(pair):
    metric = PSNR()
    metric.update(*pair)
    before = metric.total.clone()
    nn.Sequential(metric).to(torch.bfloat16)
    assert metric.total.dtype == torch.float32
    assert metric.total == before


def test_psnr_is_not_pooled_and_stays_finite():
    target = torch.zeros(2, 3, 8, 8)
    preds = target + torch.tensor([0.1, 0.01]).view(2, 1, 1, 1)
    assert float(PSNR()(preds, target)) == pytest.approx(30)
    preds[1] = 0
    assert float(PSNR()(preds, target)) == pytest.approx((20 + 100) / 2)


@pytest.mark.parametrize("kind", [PSNR, SSIM])
def test_complex_input_counts_by_magnitude(kind):
    target = torch.randn(2, 1, 16, 16, dtype=torch.complex64) / 4
    preds = (target + torch.randn_like(target) / 20) * 1j
    assert kind().per_image(preds, target).tolist() == pytest.approx(expected(kind, preds.abs(), target.abs()), 1e-4)


@pytest.mark.parametrize("kind", [PSNR, SSIM])
def test_data_range(kind, photos):
    noisy = photos // 8 * 8
    unit = float(kind()(noisy / 255, photos / 255))
    for preds, data_range in ((noisy, 255), (noisy.float(), 255), (noisy / 255, 1)):
        assert float(kind(data_range)(preds, photos)) == pytest.approx(unit, rel=1e-5)
    own = [float(kind(float(y.max() - y.min()))(x[None], y[None])) for x, y in zip(noisy, photos, strict=True)]
    assert kind("target").per_image(noisy, photos).tolist() == pytest.approx(own, rel=1e-5)


def test_uniform_window_is_scikit_images_default_also_far_from_zero(pair):
    preds, target = (each + 100 for each in pair)
    images = zip(preds.double().numpy(), target.double().numpy(), strict=True)
    oracle = [structural_similarity(x, y, data_range=1, channel_axis=0) for x, y in images]
    assert SSIM(window="uniform").per_image(preds, target).tolist() == pytest.approx(oracle, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_34_published_pairs(real_data, dtype):
    table = torch.from_numpy(np.loadtxt(real_data / "ciede2000" / "ciede2000_test_data.txt")).to(dtype)
    first, second, published = table[:, 2:5], table[:, 17:20], table[:, 15]
    assert len(table) == 34
    for one, other in ((first, second), (second, first)):
        scores = CIEDE2000(space="lab").per_image(one[..., None, None], other[..., None, None])
        assert (scores - published).abs().max() < 1e-4


def test_ciede2000_on_random_grey_and_equal_colours():
    one, other = (torch.rand(2, 5000, 3) - torch.tensor([0, 0.5, 0.5])) * torch.tensor([100, 220, 220])
    one[:200, 1:], other[100:300, 1:], other[300:400] = 0, 0, one[300:400]
    oracle = color.deltaE_ciede2000(one.double().numpy(), other.double().numpy())
    assert np.abs(ciede2000(one, other).numpy() - oracle).max() < 1e-3


class PerChannel(ImageMetric):
    def score(self, preds, target):
        return (preds - target).abs().mean((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: PerChannel()(x, x), r"one value for each of the 2 images, got \(2, 3\)"),
        (lambda x: PSNR()(x, x, torch.tensor([True])), r"one flag for each of the 2 images, got \(1,\)"),
        (lambda x: PSNR()(x, x[:1]), "one shape"),
        (lambda x: PSNR()(x[0], x[0]), "batch axis"),
        (lambda x: PSNR(0), "above 0"),
        (lambda x: PSNR("auto"), "'target'"),
        (lambda x: SSIM()(x[..., :8], x[..., :8]), "at least 11 pixels"),
        (lambda x: SSIM(window="gauss"), "did you mean 'gaussian'"),
        (lambda x: CIEDE2000()(x[:, :2], x[:, :2]), "three real channels"),
        (lambda x: CIEDE2000()(x * 255, x * 255), "in 0..1"),
        (lambda x: Colorfulness()(x * 255), "in 0..1"),
        (lambda x: ciede2000(x[:, :2], x), r"\(B, 3, ...\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(torch.rand(2, 3, 16, 16))
