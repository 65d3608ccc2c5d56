import numpy as np
import pytest
import skimage.color
import torch
from scipy import ndimage, stats

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import InputError
from lit_aug.core.random import sample_keys
from lit_aug.engine import Draw, Frame
from lit_aug.transforms._exporting import exported

BACKENDS = ["torch", "numba"]


def colour_cube():
    steps = torch.cat([torch.arange(20), torch.arange(20, 256, 5)]).to(torch.uint8)
    return torch.cartesian_prod(steps, steps, steps).T.reshape(1, 3, len(steps), -1)


def reference_lab(images):
    return torch.from_numpy(skimage.color.rgb2lab(images.numpy(), channel_axis=1)).float()


@pytest.mark.parametrize(("backend", "tolerance"), [("torch", 0.01), ("numba", 0.05)])
def test_lab_matches_scikit_image_both_ways(backend, tolerance):
    rgb = colour_cube()
    lab = reference_lab(rgb)
    assert (T.Compose([T.RGBToLab()], backend=backend)(rgb) - lab).abs().max() < tolerance
    assert (T.Compose([T.LabToRGB()], backend=backend)(lab) - rgb / 255).abs().max() < 0.1 / 255


def test_back_ends_agree_out_of_gamut():
    lab = torch.rand(2, 3, 30, 30) * 260 - 130
    ours, reference = (T.Compose([T.LabToRGB()], backend=backend)(lab) for backend in BACKENDS)
    torch.testing.assert_close(ours, reference, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_lab_is_float32_under_autocast(photos, dtype):
    images = (photos / 255).to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        lab = F.rgb_to_lab(images)
        back = F.lab_to_rgb(lab)
    assert lab.dtype == back.dtype == torch.float32
    assert (lab - reference_lab(images.float())).abs().max() < 0.01
    torch.testing.assert_close(back, images.float(), atol=1e-4, rtol=0)


def test_gradients_are_finite_at_black_white_primaries_and_out_of_gamut():
    rgb = torch.cat([torch.eye(3), torch.zeros(1, 3), torch.ones(1, 3), torch.tensor([[-0.2, 1.3, 0]])])
    rgb = rgb[..., None, None].requires_grad_()
    lab = F.rgb_to_lab(rgb)
    wild = torch.tensor([[0.0, 0, 0], [50, 128, -128], [0, -110, 110]])[..., None, None].requires_grad_()
    (F.lab_to_rgb(lab).sum() + F.lab_to_rgb(wild, clip=False).sum()).backward()
    assert rgb.grad.isfinite().all()
    assert wild.grad.isfinite().all()
    assert lab[0].flatten().tolist() == pytest.approx([53.24, 80.09, 67.20], abs=0.01)


def drawn(transform, count=4000, size=(40, 56)):
    frame = Frame(np.tile(size[::-1], (count, 1)), 3)
    return transform._draw_hints(Draw(sample_keys(0, count)).fork("ColorHints", 1), frame)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("mask", [True, False])
def test_patches_equal_a_plain_loop(photos, backend, mask):
    transform = T.ColorHints((20, 60), mask=mask)
    inputs, target = T.Compose([transform], backend=backend)(photos, seed=0)
    hints, lab = drawn(transform, len(photos)), reference_lab(photos)
    expected = torch.zeros(len(photos), 4, *photos.shape[2:])
    expected[:, 0] = (lab[:, 0] - 50) / 100
    for b in range(len(photos)):
        for top, left, side in zip(hints.top[b], hints.left[b], hints.side[b], strict=True):
            box = slice(top, top + side), slice(left, left + side)
            expected[b, 1:3, *box] = lab[b, 1:, *box].mean((1, 2), keepdim=True) / 110
            expected[b, 3, *box] = 1
    torch.testing.assert_close(inputs, expected[:, : 3 + mask], atol=3e-4, rtol=0)
    torch.testing.assert_close(target, lab[:, 1:] / 110, atol=3e-4, rtol=0)
    torch.testing.assert_close(F.colorized(inputs, target), photos / 255, atol=1e-3, rtol=0)


def test_default_hints_follow_the_published_distributions():
    hints = drawn(T.ColorHints(), 20000)
    used = hints.side > 0
    counts = used.sum(1)
    assert counts.mean() == pytest.approx(7, abs=0.15)
    assert (counts == 0).mean() == pytest.approx(1 / 8, abs=0.01)
    assert stats.chisquare(np.bincount(hints.side[used])[1:]).pvalue > 0.001
    assert set(hints.side[used]) == set(range(1, 10))
    rng = np.random.default_rng(0)
    for corner, length in ((hints.top, 40), (hints.left, 56)):
        room = length - hints.side[used]
        expected = rng.normal((room + 1) / 2, (room + 1) / 4).clip(0, room).astype(int)
        assert stats.ks_2samp(corner[used], expected).pvalue > 0.001


def test_fixed_counts_ranges_and_uniform_positions():
    assert set((drawn(T.ColorHints(3)).side > 0).sum(1)) == {3}
    assert set((drawn(T.ColorHints((0, 2))).side > 0).sum(1)) == {0, 1, 2}
    tops = np.bincount(drawn(T.ColorHints(5, 2, positions="uniform")).top.ravel())
    assert len(tops) == 39
    assert stats.chisquare(tops).pvalue > 0.001


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_hints_and_all_revealed(photos, backend):
    for hintless in (T.ColorHints(0), T.ColorHints(mean_hints=0), T.ColorHints(p=0, reveal=1)):
        assert not T.Compose([hintless], backend=backend)(photos)[0][:, 1:].any()
    inputs, target = T.Compose([T.ColorHints(reveal=1)], backend=backend)(photos)
    assert torch.equal(inputs[:, 1:3], target)
    assert inputs[:, 3].eq(1).all()


def test_the_batch_changes_its_structure(photos):
    hints, labels = T.ColorHints(), torch.arange(4)
    inputs, target = hints(photos, seed=0)
    torch.testing.assert_close(hints([photos, labels], seed=0), (inputs, target))
    expected = {"image": inputs, "label": labels, "target": target}
    torch.testing.assert_close(hints({"image": photos, "label": labels}, seed=0), expected)


def test_a_persons_hints_are_painted_in_order_and_cut_at_the_border():
    ab = torch.tensor([[[110.0, 0], [0, -55], [11, 11]]])
    top, left, size = torch.tensor([[[-1, 1, 4]], [[-1, 1, 4]], [[3, 2, 0]]])
    inputs = F.paint_hints(torch.full((1, 1, 6, 6), 75.0), top, left, size, ab)
    assert inputs[0, :, 0, 0].tolist() == [0.25, 1, 0, 1]
    assert inputs[0, :, 1, 1].tolist() == [0.25, 0, -0.5, 1]
    assert inputs[0, 3].sum() == 7
    nothing = torch.zeros(1, 0, dtype=torch.int64)
    assert not F.paint_hints(torch.rand(1, 3, 6, 6), nothing, nothing, nothing)[:, 1:].any()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: T.ColorHints()(torch.rand(1, 3, 8, 8)), r"patch_size must fit.*\(8, 8\).*9"),
        (lambda: T.ColorHints()(torch.rand(1, 1, 16, 16)), "3 channels, got 1"),
        (lambda: T.ColorHints()(torch.rand(1, 3, 16, 16) * 255), r"0\.\.1"),
        (lambda: T.Compose([T.Normalize(0.5, 0.5), T.ColorHints()])(torch.rand(1, 3, 16, 16)), "after Normalize"),
        (lambda: T.Compose([T.ColorHints(), T.ColorJitter(0.1)])(torch.rand(1, 3, 16, 16)), "after ColorHints"),
        (lambda: exported(T.ColorHints(p=0), torch.rand(1, 3, 16, 16), torch.float32), "ColorHints cannot be exported"),
        (lambda: T.ColorHints((5, 2)), "num_hints.*reversed"),
        (lambda: T.ColorHints(patch_size=0), "patch_size must be at least 1"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(InputError, match=message):
        action()


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_what_degrades_the_input_reaches_neither_the_target_nor_the_hints(backend, photos):
    degrade, crop = [T.RandomGrayscale(1), T.GaussianNoise(sigma=0.2)], T.RandomCrop(30)
    steps = [T.InputAndTarget(), *degrade, crop, T.ColorHints(5)]
    inputs, target = T.Compose(steps, backend=backend)(photos, seed=0)
    clean, truth = T.Compose([crop, T.ColorHints(5)])(photos, seed=0)
    noisy, _ = T.Compose(steps[1:])(photos, seed=0)
    torch.testing.assert_close(
        (target, inputs[:, 1:], inputs[:, 0]), (truth, clean[:, 1:], noisy[:, 0]), atol=1e-3, rtol=0
    )
    with pytest.raises(InputError, match="a second InputAndTarget"):
        T.Compose([T.InputAndTarget(), *degrade, T.InputAndTarget()])(photos)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_scribble_is_one_stroke_of_the_colours_under_it(backend):
    ramp = torch.linspace(0, 1, 100).expand(100, -1)
    images = torch.stack([ramp, ramp.T, 1 - ramp]).expand(32, -1, -1, -1)
    hints = T.ColorHints(0, num_scribbles=1, scribble_length=(0.2, 0.4), scribble_width=(1, 4))
    inputs, target = (pipeline := T.Compose([hints], backend=backend))(images, seed=torch.arange(32))
    assert {ndimage.label(each, np.ones((3, 3)))[1] for each in inputs[:, 3]} == {1}
    reach = [(each.nonzero().amax(0) - each.nonzero().amin(0)).float().norm() for each in inputs[:, 3]]
    assert 20 < np.median(reach) < max(reach) < 47
    assert ((inputs[:, 1:3] - target) * inputs[:, 3:]).abs().max() < 0.06
    torch.testing.assert_close(pipeline(images[:1], seed=torch.tensor([7]))[0], inputs[7:8])


@pytest.mark.parametrize("damage", [{"fading": 0.5}, {"blur": 1.5}, {"noise": 0.05}])
def test_damage_touches_only_the_inputs_lightness(damage, photos):
    (clean, truth), (inputs, target) = (T.ColorHints(5, **each)(photos, seed=0) for each in ({}, damage))
    assert torch.equal(target, truth)
    assert torch.equal(inputs[:, 1:], clean[:, 1:])
    for before, after in zip(clean[:, 0].numpy(), inputs[:, 0].numpy(), strict=True):
        if "fading" in damage:
            line = stats.linregress(before.ravel(), after.ravel())
            assert line.rvalue > 0.9999
            assert 0.5 <= line.slope < 1
        elif "blur" in damage:
            blurred = (
                ndimage.gaussian_filter(before, each, mode="mirror", radius=5) for each in np.arange(0, 1.5, 0.01)
            )
            assert min(np.abs(each - after).max() for each in blurred) < 0.005
        else:
            assert 0 < (after - before).std() < 0.052
