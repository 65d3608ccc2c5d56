import re

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.nn.functional import interpolate, pad
from torch.profiler import ProfilerActivity, profile

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import InputError
from lit_aug.functional._sampling import pixel_centres

BACKENDS = ["torch", "numba"]
VOLUMES = torch.randint(-1000, 2000, (3, 2, 12, 17, 21), generator=torch.Generator().manual_seed(0)).short()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("transform", "oracle", "tolerance"),
    [
        (T.RandomFlip(0, 1), lambda x: x.flip(2), 0),
        (T.RandomHorizontalFlip(1), lambda x: x.flip(4), 0),
        (T.RandomVerticalFlip(1), lambda x: x.flip(3), 0),
        (T.RandomQuarterTurn(1), lambda x: x.rot90(1, (3, 4)), 0),
        (T.RandomQuarterTurn(3, (0, 2)), lambda x: x.rot90(3, (2, 4)), 0),
        (T.CenterCrop((4, 5, 7)), lambda x: x[..., 4:8, 6:11, 7:14], 0),
        (T.Pad((1, 2, 3), -1000), lambda x: pad(x, (1, 1, 2, 2, 3, 3), value=-1000), 0),
        (T.CenterCrop((14, 17, 21), fill=-1000), lambda x: pad(x, (0, 0, 0, 0, 1, 1), value=-1000), 0),
        (T.Pad(2, padding_mode="reflect"), lambda x: pad(x, (2,) * 6, "reflect"), 0),
        (T.Resize((20, 19, 30)), lambda x: interpolate(x, (20, 19, 30), mode="trilinear"), 0.02),
        (T.Resize((5, 9, 8), antialias=False), lambda x: interpolate(x, (5, 9, 8), mode="trilinear"), 0.02),
        (
            T.GaussianBlur(7, 1),
            lambda x: ndimage.gaussian_filter(x, 1, 0, None, "mirror", radius=3, axes=(2, 3, 4)),
            0.01,
        ),
        (T.IntensityWindow(40, 400), lambda x: ((x + 160) / 400).clamp(0, 1), 1e-6),
        (T.Standardize(), lambda x: torch.nn.functional.instance_norm(x), 1e-5),
    ],
    ids=lambda each: type(each).__name__,
)
def test_against_plain_torch_and_scipy(transform, oracle, tolerance, backend):
    result = T.Compose([transform], backend=backend)(VOLUMES)
    torch.testing.assert_close(result, torch.as_tensor(oracle(VOLUMES.float())), atol=tolerance, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_affine_matches_scipy(backend):
    pipeline = T.Compose(
        [T.RandomAffine(30, (0.1, 0.1, 0.1), (0.8, 1.2), fill=-1000), T.RandomFlip(0)], backend=backend
    )
    assert re.findall(r"stage \d", pipeline.explain(VOLUMES)) == ["stage 1"]
    result, geometry = pipeline(VOLUMES, seed=0, return_geometry=True)
    for ours, volume, matrix in zip(result[:, 0], VOLUMES[:, 0], geometry.matrix.inverse().numpy(), strict=True):
        linear, shift = matrix[2::-1, 2::-1], matrix[2::-1, 3]
        expected = ndimage.affine_transform(
            volume.float(), linear, shift + linear.sum(1) / 2 - 0.5, order=1, cval=np.nan
        )
        assert np.nanmax(np.abs(ours.numpy() - expected)) < 0.05


def test_degrees_are_about_each_axis():
    cube = VOLUMES[..., :12, :12]
    for axis, plane in enumerate([(3, 4), (2, 4), (2, 3)]):
        degrees = [(180, 180) if each == axis else 0 for each in range(3)]
        assert torch.equal(T.RandomRotation(degrees)(cube), cube.flip(plane).float())
    _, geometry = T.RandomAffine(20)(torch.zeros(300, 1, 5, 5, 5), return_geometry=True)
    assert (geometry.matrix[:, [0, 0, 1], [1, 2, 2]].std(0) > 0.15).all()


def test_random_pipelines_agree_between_back_ends():
    steps = [T.RandomResizedCrop((6, 20, 9)), T.RandomAffine(40, scale=(0.3, 1.5), p=0.7), T.RandomCrop(8, 2)]
    for seed in range(10):
        pipeline = [*steps[seed % 3 :], T.RandomErasing(value=7), T.Normalize(0, 1000)]
        ours, reference = (T.Compose(pipeline, backend=backend)(VOLUMES, seed=seed) for backend in BACKENDS)
        assert (ours - reference).abs().max() < 1e-3


def test_a_sphere_with_thick_slices_stays_a_sphere():
    offsets = pixel_centres(torch.zeros(4, 1, 16, 48, 48)) - torch.tensor([24, 24, 8]).view(3, 1, 1, 1)
    sphere = ((offsets * torch.tensor([1, 1, 3]).view(3, 1, 1, 1)).norm(dim=1, keepdim=True) < 18).float()

    def overlap(result, expected=sphere):
        return (result.round() * expected).sum() / expected.sum()

    assert overlap(T.Compose([T.RandomRotation(90)], spacing=(3, 1, 1))(sphere, seed=0)) > 0.92
    assert overlap(T.RandomRotation(90)(sphere, seed=0)) < 0.8
    resized = T.Compose([T.Resize((32, 32, 32)), T.RandomRotation(90)])(sphere, seed=0, spacing=[[3, 1, 1]] * 4)
    assert overlap(resized, T.Resize((32, 32, 32))(sphere).round()) > 0.9


def test_each_samples_spacing_may_travel_in_the_batch():
    spacing, steps = torch.tensor([[3.0, 1, 1], [1, 2, 1], [1, 1, 1]]), [T.RandomRotation(40), T.Resize((6, 17, 42))]
    for given in (spacing, list(spacing.T)):
        result = T.Compose(steps, roles={"sides": "spacing"})({"image": VOLUMES, "sides": given}, seed=0)
        assert torch.equal(result["image"], T.Compose(steps)(VOLUMES, seed=0, spacing=spacing))
        torch.testing.assert_close(result["sides"], spacing * torch.tensor([2, 1, 0.5]))


def test_metatensors_go_in_and_no_stale_affine_comes_out():
    monai = pytest.importorskip("monai")
    batch = monai.data.list_data_collate(
        [{"image": monai.data.MetaTensor(v), "mask": monai.data.MetaTensor(v[:1])} for v in VOLUMES]
    )
    pipeline = T.Compose([T.RandomFlip(0), T.RandomAffine(10), T.Standardize()])
    result = pipeline(batch, seed=0)
    assert {type(each) for each in result.values()} == {torch.Tensor}
    torch.testing.assert_close(result, pipeline({"image": VOLUMES, "mask": VOLUMES[:, :1]}, seed=0))
    output = monai.data.MetaTensor(torch.rand(1, 1, 5, 6, 7)).requires_grad_()
    T.Compose([T.RepeatChannels(3), T.Normalize(0, 0.5)])(output[..., 1:]).sum().backward()
    assert output.grad[..., 1:].eq(6).all()


@pytest.mark.parametrize("gradient", [True, False])
def test_repeat_and_normalize_keep_the_gradient_in_little_memory(gradient):
    output = torch.rand(1, 1, 256, 256, 256, requires_grad=gradient)
    pipeline = T.Compose([T.RepeatChannels(3), T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)], backend="torch")
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiled:
        result = pipeline(output)
    assert (
        result.nbytes <= sum(max(event.self_cpu_memory_usage, 0) for event in profiled.events()) < 1.1 * result.nbytes
    )
    torch.testing.assert_close(result[0, 2], (output[0, 0] - 0.406) / 0.225)
    if gradient:
        result.sum().backward()
        torch.testing.assert_close(output.grad, torch.full_like(output, sum(1 / std for std in T.IMAGENET_STD)))


def test_standardize_over_nonzero_voxels_and_on_constants():
    volumes = VOLUMES.float().clamp(min=0)
    result = F.standardize(volumes, nonzero=True)
    values = volumes[1, 1][volumes[1, 1] > 0]
    torch.testing.assert_close(result[1, 1][volumes[1, 1] > 0], (values - values.mean()) / values.std(correction=0))
    assert not result[volumes == 0].any()
    for value in (0, 0.1, -1000.3):
        constant = torch.full((1, 1, 33, 37, 41), float(value), requires_grad=True)
        result = T.Standardize(nonzero=True)(constant)
        result.sum().backward()
        assert not result.any()
        assert constant.grad.isfinite().all()


def test_normalize_inverts_and_gamma_is_finite_at_black(photos):
    normalize = T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)
    restored = T.Compose([normalize.inverse(), T.RandomGamma(2)])(normalize(photos))
    torch.testing.assert_close(restored, (photos / 255) ** 2)
    black = torch.zeros(1, 1, 2, 2, requires_grad=True)
    F.adjust_gamma(black, 0.5).sum().backward()
    assert black.grad.isfinite().all()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: T.RepeatChannels(3)(torch.zeros(1, 9, 9, 9)), r"add the batch axis with image\[None\]"),
        (lambda: T.RandomPerspective()(VOLUMES), "2-D images.*fold the slices"),
        (lambda: T.RandomCrop((4, 4))(VOLUMES), r"\(depth, height, width\)"),
        (lambda: T.RandomRotation(9, "bicubic")(VOLUMES), "bicubic on volumes"),
        (lambda: T.RandomAffine((1, 2, 3))(VOLUMES[:, :, 0]), "needs volumes"),
        (lambda: T.RandomFlip(2)(VOLUMES[:, :, 0]), "2 spatial axes"),
        (lambda: T.RandomFlip(0)(VOLUMES, spacing=(1, 1)), "spacing must be 3 lengths"),
        (lambda: T.Compose([T.IntensityWindow(40, 400), T.Pad(1, -1000)])(VOLUMES), "after IntensityWindow"),
        (lambda: T.GaussianNoise()(VOLUMES), r"clip=True.*0\.\.1"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(InputError, match=message):
        action()
