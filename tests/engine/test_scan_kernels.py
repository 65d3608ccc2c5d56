"""Deformations, changes of channels and the intensities of scans on both tuned back ends, against torch and NumPy."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

import lit_aug.transforms as T
from lit_aug.datasets.images.collate import collate


@pytest.fixture(params=["numba", "triton"])
def tuned(request):
    """Runs steps on the back end, which must leave none of them to torch."""
    device = request.getfixturevalue("triton_device") if request.param == "triton" else "cpu"

    def run(steps, batch, seed=1, **call):
        pipeline = T.Compose(steps, backend=request.param, roles=call.pop("roles", None))
        batch = tree_map(lambda item: item.to(device), batch)
        assert "on torch" not in pipeline.explain(batch)
        return tree_map(lambda item: item.cpu(), pipeline(batch, seed=seed, **call))

    return run


def reference(steps, batch, seed=1, **call):
    return T.Compose(steps, backend="torch", roles=call.pop("roles", None))(batch, seed=seed, **call)


def mixed(images, sizes):
    samples = [image[:, :height, :width] for image, (height, width) in zip(images, sizes, strict=True)]
    return collate([{"image": each, "mask": each[0].long()} for each in samples], flat=True)[0]


def assert_agree(result, expected, tolerance=1e-3, outliers=0.003):
    """A point within rounding of the line between two pixels may pick either."""
    for key, wanted in expected.items():
        for found, own in zip(result[key], wanted, strict=True):
            assert (found.shape, found.dtype) == (own.shape, own.dtype)
            assert ((found.float() - own.float()).abs() <= tolerance).float().mean() >= 1 - outliers, key


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("kind", ["perspective", "elastic"])
def test_deformations_of_pictures_and_masks(kind, interpolation, tuned, photos):
    options = {"interpolation": interpolation, "fill": (9, 99, 199), "mask_fill": 7, "p": 0.7}
    step = T.RandomPerspective(0.6, **options) if kind == "perspective" else T.ElasticTransform(200, (4, 3), **options)
    batch = {"image": photos[..., :37], "mask": photos[:, 0, :, :37].short()}
    for steps in ([step], [T.RandomHorizontalFlip(), step, T.Normalize(0.5, 1)]):
        assert_agree(tuned(steps, batch), reference(steps, batch))
    assert not torch.equal(tuned([step], batch)["mask"], batch["mask"])


def test_perspective_on_mixed_padded_and_thin_pictures(tuned, photos):
    steps, sizes = [T.RandomPerspective(0.5, p=1, fill=50), T.CenterCrop(30)], [(40, 30), (1, 19), (23, 1), (9, 56)]
    assert_agree(tuned(steps, batch := mixed(photos, sizes)), reference(steps, batch))
    padded = {"image": photos, "mask": photos[:, 0].long()}
    assert_agree(tuned(steps, padded, sizes=sizes), reference(steps, batch))


def test_elastic_volumes_larger_masks_and_instances(tuned):
    step, volumes = T.ElasticTransform(60, 2, fill=-5), torch.randint(-99, 99, (2, 2, 7, 9, 11), dtype=torch.int16)
    batch = {"image": volumes, "mask": volumes[:, 0] > 0}
    assert_agree(tuned([step], batch), reference([step], batch), 0.01)
    masks = [torch.randint(9, (count, 24, 40), dtype=torch.uint8) for count in (3, 1)]
    batch = {"image": torch.rand(2, 1, 12, 20), "masks": masks}
    for each in (step, T.RandomPerspective(p=1)):
        assert_agree(tuned([each], batch), reference([each], batch))


@pytest.mark.parametrize(
    ("channels", "steps"),
    [
        (3, [T.Grayscale()]),
        (3, [T.Resize((9, 12)), T.Grayscale(), T.RandomAutocontrast(1), T.Normalize(0.5, 0.2)]),
        (1, [T.Grayscale(3), T.ColorJitter(0.3, 0.3, 0.3)]),
        (1, [T.RandomBrightnessContrast(p=1), T.RandomBrightnessContrast(0.3, 0.3, False, p=1)]),
        (1, [T.RepeatChannels(), T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)]),
        (1, [T.RandomRotation(20), T.RepeatChannels(5), T.RandomErasing(1, value=[1, 2, 3, 4, 5])]),
        (3, [T.RandomGamma((0.2, 5), p=0.8)]),
    ],
)
def test_channels_and_gamma(channels, steps, tuned, photos):
    batch, steps = mixed(photos[:, :channels], [(14, 19), (9, 12), (5, 33), (40, 7)]), [*steps, T.CenterCrop(12)]
    assert_agree(tuned(steps, batch), reference(steps, batch), 1e-4, 0)
    assert_agree(tuned(steps[:-1], dense := {"image": photos[:, :channels]}), reference(steps[:-1], dense), 1e-4, 0)


def z_scores(values, counted):
    return np.where(counted, (values - values[counted].mean()) / values[counted].std(), 0)


def between(values, lower, upper):
    low, high = np.percentile(values, [lower, upper])
    return (values - low) / (high - low)


def raised(values, gamma):
    return ((values - values.min()) / np.ptp(values)) ** gamma * np.ptp(values) + values.min()


def by_channel(function):
    return lambda sample: np.stack([function(plane) for plane in sample])


FORMULAS = [
    (T.Standardize(), by_channel(lambda plane: z_scores(plane, plane == plane))),
    (T.Standardize(nonzero=True), by_channel(lambda plane: z_scores(plane, plane != 0))),
    (T.RandomIntensityScale((1.5, 1.5), keep_mean=True), by_channel(lambda plane: 1.5 * plane - plane.mean() / 2)),
    (T.RandomIntensityGamma(0.7), lambda sample: raised(sample, 0.7)),
    (T.ScaleByPercentiles(), lambda sample: between(sample, 0.5, 99.5).clip(0, 1)),
    (T.ScaleByPercentiles(0, 100, clip=False), lambda sample: between(sample, 0, 100)),
    (T.ScaleByPercentiles(33, 90, clip=False, channel_wise=True), by_channel(lambda plane: between(plane, 33, 90))),
]


@pytest.mark.parametrize("is_split", [False, True], ids=["one part", "several parts"])
@pytest.mark.parametrize(("step", "formula"), FORMULAS, ids=lambda each: getattr(each, "name", ""))
def test_intensities_are_numpys(step, formula, is_split, tuned):
    """Triton splits a plane among programs by its tiles, of which each slice has one here."""
    slices = 5 if isinstance(step, T.ScaleByPercentiles) else 66
    shape = (1, 2, slices, 9, 7) if is_split else (2, 2, 5, 7)
    scans = (torch.randn(shape) * 300 + 100) * (torch.rand(shape) > 0.2)
    for batch in (scans, scans.short()):
        expected = torch.from_numpy(np.stack([formula(each) for each in batch.double().numpy()])).float()
        tolerance = 2e-6 * float(expected.abs().max()) + 1e-6
        for run in (tuned, reference):
            torch.testing.assert_close(run([step], batch), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("step", [step for step, _ in FORMULAS], ids=lambda each: each.name)
def test_a_samples_statistics_are_its_own(step, tuned, photos):
    steps, sizes = [step, T.CenterCrop(5)], [(14, 19), (5, 33)]
    photos = photos[:2, :2]
    together = tuned(steps, mixed(photos, sizes))["image"]
    assert torch.equal(tuned(steps, {"image": photos}, sizes=sizes)["image"], together)
    for row, (height, width) in enumerate(sizes):
        assert torch.equal(tuned(steps, photos[row : row + 1, :, :height, :width])[0], together[row])


@pytest.mark.parametrize("last", [T.Standardize(), T.Standardize(True), T.ScaleByPercentiles(clip=False)], ids=repr)
@pytest.mark.parametrize("level", [-1000, 0, 30000])
def test_flat_stays_flat(level, last, tuned):
    air = torch.full((2, 1, 50, 60), level, dtype=torch.int16)
    moves = T.RandomResizedCrop(20), T.RandomRotation(30, interpolation="bicubic", fill=level), T.GaussianBlur(5)
    for run in (tuned, reference):
        assert run([*moves, last], air).eq(0).all()


def test_one_level_of_sixteen_bits_is_not_flat(tuned):
    scan = torch.full((1, 1, 4, 4), 65000.0)
    scan[..., :2] += 1
    for run in (tuned, reference):
        assert run([T.Standardize()], scan).abs().sub(1).abs().max() < 1e-5
        assert run([T.ScaleByPercentiles()], scan).unique().tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float32])
def test_white_stays_at_one(dtype, tuned):
    top = 1 if dtype.is_floating_point else torch.iinfo(dtype).max
    white = torch.full((3, 3, 45, 70), top, dtype=dtype)
    options = {"interpolation": "bilinear", "fill": top}
    for steps in (
        [T.Resize(37)],
        [T.Resize((5, 3))],
        [T.RandomResizedCrop(24, interpolation="bicubic")],
        [T.RandomRotation(20, **options)],
        [T.Pad(3, fill=top), T.Resize(33), T.RandomGamma(), T.RandomAffine(9, scale=(0.3, 1), **options)],
        [T.RandomPerspective(p=1, **options), T.ElasticTransform(**options)],
        [T.GaussianBlur(9), T.MixUp()],
    ):
        for run in (tuned, reference):
            result = run(steps, {"image": white, "target": white[:, :1]}, roles={"target": "paired"})
            assert [each.unique().tolist() for each in result.values()] == [[1], [1]], steps


def test_the_top_of_a_range_becomes_one(tuned):
    """Times its reciprocal, a span may be less. Triton's interpreter divides exactly, but a GPU does not."""
    images = torch.stack([torch.arange(40) / 255, torch.ones(40)], 1).view(40, 1, 1, 2)
    for step in (T.RandomAutocontrast(1), T.RandomIntensityGamma(0.7)):
        assert tuned([step], images)[..., 1].eq(1).all(), step
    assert tuned([T.IntensityWindow(0, 82)], torch.full((1, 1, 1, 2), 41, dtype=torch.int16)).eq(1).all()
