"""nnU-Net's steps, against NumPy, SciPy and torch's own functions."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch.testing import assert_close

import lit_aug.transforms as T
from lit_aug.core.errors import InputError


@pytest.fixture(params=["torch", "numba", "triton"])
def run(request):
    """Gives the result on a back end, and the draws."""
    device = request.getfixturevalue("triton_device") if request.param == "triton" else "cpu"

    def call(step, scans):
        pipeline = T.Compose([step], backend=request.param)
        return pipeline(scans.to(device), seed=1).cpu(), pipeline.draws(scans, seed=1)

    return call


@pytest.fixture
def scans():
    return torch.randn(2, 2, 5, 9, 12) * torch.tensor([1, 300]).view(2, 1, 1, 1) + 40


def gamma_of(x, gamma, invert):
    x = -x if invert else x
    y = ((x - x.min()) / (x.max() - x.min())) ** gamma
    y = (y - y.mean()) / y.std() * x.std() + x.mean()
    return -y if invert else y


def low_resolution_of(x, scale):
    small = F.interpolate(x[None, None], [round(side * scale) for side in x.shape], mode="nearest-exact")
    return F.interpolate(small, x.shape, mode="trilinear")[0, 0]


def blur_of(x, sigma):
    return torch.from_numpy(ndimage.gaussian_filter(x.numpy(), sigma[::-1], mode="mirror", radius=2))


STEPS = [
    (T.RandomIntensityGamma(keep_statistics=True), lambda x, gamma: gamma_of(x, gamma, False)),
    (T.RandomIntensityGamma(keep_statistics=True, invert=True), lambda x, gamma: gamma_of(x, gamma, True)),
    (
        T.RandomIntensityGamma(invert=True),
        lambda x, gamma: x.max() - np.ptp(x.numpy()) * ((x.max() - x) / np.ptp(x.numpy())) ** gamma,
    ),
    (
        T.RandomIntensityScale((1.2, 2), keep_mean=True, keep_range=True),
        lambda x, factor: ((x - x.mean()) * factor + x.mean()).clamp(x.min(), x.max()),
    ),
    (T.RandomIntensityScale(), lambda x, factor: x * factor),
    (T.RandomLowResolution(), low_resolution_of),
    (T.GaussianBlur(5, (0.5, 1), per_axis=True), blur_of),
]


@pytest.mark.parametrize(("step", "reference"), STEPS, ids=[repr(step) for step, _ in STEPS])
def test_each_channel_has_its_own_draw_and_statistics(step, reference, scans, run):
    result, draws = run(T.PerChannel([step]), scans)
    numbers = [[list(entry.values())[-1] for entry in sample] for sample in draws]
    assert len(set(map(str, [*numbers[0], *numbers[1]]))) == 4
    for row, channel in np.ndindex(2, 2):
        plane = scans[row, channel].double()
        expected = reference(plane, numbers[row][channel]).float()
        assert_close(result[row, channel], expected, atol=2e-4 * float(plane.std()), rtol=1e-5)


def test_statistics_are_kept_in_a_large_plane_and_a_constant_one_stays(run):
    scans = torch.stack([torch.rand(300, 260) * 50 + 3000, torch.full((300, 260), 7.0)])[None]
    result, _ = run(T.RandomIntensityGamma(1.5, keep_statistics=True), scans)
    assert_close(result[0, 0], gamma_of(scans[0, 0].double(), 1.5, False).float(), atol=5e-3, rtol=0)
    assert torch.equal(result[0, 1], scans[0, 1])


def test_a_containers_chance_is_for_the_sample_and_a_members_for_the_channel():
    changed = T.PerChannel([T.RandomInvert(0.5)], p=0.2)(torch.zeros(4000, 4, 1, 1), seed=0).flatten(1)
    assert float(changed.mean()) == pytest.approx(0.1, abs=0.015)
    assert float(changed.amax(1).mean()) == pytest.approx(0.2 * 15 / 16, abs=0.02)


def test_a_balanced_gamma_is_as_often_below_1_as_above():
    draws = T.RandomIntensityGamma((0.7, 1.5), balanced=True).draws(torch.zeros(4000, 1, 1, 1), seed=0)
    quartiles = np.quantile([entry["gamma"] for (entry,) in draws], [0, 0.25, 0.5, 0.75, 1])
    assert quartiles == pytest.approx([0.7, 0.85, 1, 1.25, 1.5], abs=0.02)


def test_low_resolution_leaves_targets_and_other_axes_sharp(scans):
    batch = {"image": scans, "mask": torch.randint(4, (2, 5, 9, 12)), "clean": scans}
    result = T.Compose([T.RandomLowResolution(0.4, axes=[0])], roles={"clean": "paired"})(batch)
    assert torch.equal(result["mask"], batch["mask"])
    assert torch.equal(result["clean"], scans)
    assert_close(result["image"], F.interpolate(scans[:, :, [1, 3]], (5, 9, 12), mode="trilinear"), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "inner", [T.RandomHorizontalFlip(), T.RepeatChannels(), T.Lambda(torch.abs), T.MixUp()], ids=range(4)
)
def test_a_channel_cannot_move_or_change_its_form(inner):
    with pytest.raises(InputError, match="PerChannel takes only changes of a channel's own values"):
        T.PerChannel([inner])(torch.zeros(2, 2, 8, 8))


@pytest.mark.parametrize("keep_ratio", [False, True])
def test_each_axis_has_its_own_zoom(keep_ratio):
    volume = torch.from_numpy(ndimage.gaussian_filter(np.random.default_rng(0).random((12, 14, 16)), 1)).float()
    step = T.RandomAffine(0, scale=[(1, 1.5), (1, 1.5), (1.2, 1.2)], keep_ratio=keep_ratio)
    (((entry,),), result) = step.draws(volume[None, None], seed=0), step(volume[None, None], seed=0)[0, 0]
    zoom, centre = np.array(entry["scale"][::-1]), (np.array(volume.shape) - 1) / 2
    assert zoom[0] == 1.2
    assert (zoom[1] == zoom[2]) == keep_ratio
    assert_close(result.numpy(), ndimage.affine_transform(volume, 1 / zoom, centre - centre / zoom, order=1))


def test_volumes_are_padded(scans):
    batch = {"image": scans, "mask": torch.ones(2, 5, 9, 12)}
    result = T.PadIfNeeded(13, None, None, 8, min_depth=8, fill=-5, mask_fill=255)(batch)
    assert_close(result["image"], F.pad(scans, (2, 2, 2, 2, 1, 2), value=-5))
    assert_close(result["mask"], F.pad(batch["mask"], (2, 2, 2, 2, 1, 2), value=255))
    assert T.PadIfNeeded(10, 10)(scans).shape[2:] == (5, 10, 12)
    assert T.PadToLargest(4)(scans).shape[2:] == (8, 12, 12)
    with pytest.raises(InputError, match="PadIfNeeded with a depth"):
        T.PadIfNeeded(4, 4, min_depth=4)(scans[:, :, 0])


@pytest.mark.parametrize("size", [(4, 5, 7), (6, 14, 15)])
@pytest.mark.parametrize(
    "step", [T.RandomLowResolution(0.5), T.PerChannel([T.RandomIntensityScale((2, 2)), T.RandomLowResolution(0.5)])]
)
def test_another_choice_may_resize_its_samples(step, size, scans, run):
    scans, resize, last = scans.repeat(3, 1, 1, 1, 1), T.Resize(size), T.CenterCrop((5, 9, 12))
    result, draws = run(T.Compose([T.RandomChoice([step, resize]), last]), scans)
    is_resized = torch.tensor([own[0]["transform"] == "Resize" for own in draws])
    assert 0 < is_resized.sum() < len(scans)
    assert_close(result[is_resized], last(resize(scans))[is_resized], atol=1e-2, rtol=1e-4)
    assert_close(result[~is_resized], step(scans)[~is_resized], atol=1e-2, rtol=1e-4)
