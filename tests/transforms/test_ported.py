"""The transforms that people bring from torchvision, albumentations and MONAI, against those, OpenCV and Pillow."""

import io
import warnings

import numpy as np
import pytest
import skimage.color
import skimage.data
import torch
from PIL import Image
from scipy import ndimage
from torchvision.transforms import v2

import lit_aug.transforms as T
from lit_aug import InputError

each_backend = pytest.mark.parametrize("backend", ["torch", "numba"])


def close(first, second, levels=0.01):
    torch.testing.assert_close(first, second, atol=levels / 255, rtol=0)


def arrays(batch):
    return batch.movedim(1, -1).contiguous().numpy()


def as_batch(pictures):
    return torch.from_numpy(np.stack(pictures)).movedim(-1, 1) / 255


@each_backend
@pytest.mark.parametrize("shift", [-0.5, -0.13, 0.02, 0.4])
def test_hue_in_hsv_is_torchvisions(shift, backend, photos):
    steps = [
        T.ColorJitter(brightness=(0.9, 0.9)),
        T.ColorJitter(hue=(shift, shift), hue_mode="hsv"),
        T.ColorJitter((1.2, 1.2)),
    ]
    expected = v2.functional.adjust_hue(0.9 * photos[..., :53] / 255, shift)
    close(T.Compose(steps, backend=backend)(photos[..., :53]), (1.2 * expected).clamp(max=1))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomResize", (23, 24)),
        ("ScaleJitter", ((30, 30), (0.8, 0.8))),
        ("RandomShortestSize", ([30], 35)),
        ("Grayscale", (1,)),
        ("Grayscale", (3,)),
        ("FiveCrop", ((11, 20),)),
        ("TenCrop", (13,)),
        ("TenCrop", (13, True)),
    ],
)
def test_what_has_one_outcome_is_torchvisions(name, arguments, photos):
    close(
        getattr(T, name)(*arguments)(photos),
        tuple(r) if isinstance(r := getattr(v2, name)(*arguments)(photos / 255), tuple) else r,
        0.1,
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomResize", (10, 50)),
        ("ScaleJitter", ((30, 30),)),
        ("RandomShortestSize", ([9, 20, 30], 35)),
        ("RandomZoomOut", ()),
    ],
)
def test_drawn_sizes_and_places_are_distributed_as_torchvisions(name, arguments):
    image, whole = torch.ones(1, 20, 28), torch.tensor([[0.0, 0, 28, 20]])
    batch = {"image": image.expand(2000, -1, -1, -1), "boxes": whole.expand(2000, 1, 4)}
    boxes = T.Compose([getattr(T, name)(*arguments), T.PadIfNeeded(120, 120, position="top_left")])(batch, seed=0)[
        "boxes"
    ]
    theirs = getattr(v2, name)(*arguments)
    shown = [(theirs(image)[0] > 0.5).nonzero().flip(1) for _ in range(2000)]
    expected = torch.stack([torch.cat([each[0], each[-1] + 1]) for each in shown]).float()
    torch.testing.assert_close(torch.std_mean(boxes[:, 0], 0), torch.std_mean(expected, 0), atol=1.5, rtol=0)


@pytest.mark.parametrize("name", ["RandomPhotometricDistort", "RandomChannelPermutation", "AugMix"])
def test_random_colours_are_distributed_as_torchvisions(name, photos):
    image, options = (
        photos[1, :, :24, :24],
        {"interpolation": v2.InterpolationMode.BILINEAR} if name == "AugMix" else {},
    )
    ours, theirs = getattr(T, name)()(image.expand(1500, -1, -1, -1), seed=0), getattr(v2, name)(**options)
    expected = torch.stack([theirs(image) for _ in range(1500)]) / 255
    close(*(torch.std_mean(each.mean((2, 3)), 0) for each in (ours, expected)), levels=2.5)
    torch.testing.assert_close(*((each - image / 255).abs().mean() for each in (ours, expected)), rtol=0.1, atol=0)


@pytest.mark.parametrize("quality", [10, 50, 90])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_jpeg_is_what_pillow_saves(quality, mode):
    picture = Image.fromarray(skimage.data.chelsea()[50:150, 100:235]).convert(mode)
    picture.save(file := io.BytesIO(), "JPEG", quality=quality)
    image, saved = (as_batch([np.atleast_3d(each)]) for each in (picture, Image.open(file)))
    assert (T.JPEG(quality)(image) - saved).abs().mean() < 0.3 * (image - saved).abs().mean()


@pytest.mark.parametrize(("width", "limit"), [(56, 2), (53, 4), (53, 40)])
def test_clahe_is_opencvs(width, limit, photos):
    cv2 = pytest.importorskip("cv2")
    ours, images = T.CLAHE((limit, limit), (4, 2), p=1), photos[..., :width]
    grey = [cv2.createCLAHE(limit, (4, 2)).apply(each)[..., None] for each in arrays(images[:, :1])]
    close(ours(images[:, :1]), as_batch(grey), levels=1.01)
    # albumentations goes through 8-bit Lab, whose rounding alone moves a picture by more than a level.
    labs = [skimage.color.rgb2lab(each) for each in arrays(images)]
    for lab in labs:
        lab[..., 0] = cv2.createCLAHE(limit, (4, 2)).apply((lab[..., 0] * 2.55).round().astype(np.uint8)) / 2.55
    with warnings.catch_warnings(action="ignore"):  # of colours outside sRGB
        colour = as_batch([skimage.color.lab2rgb(lab) * 255 for lab in labs])
    assert (ours(images) - colour).abs().mean() < 0.2 / 255


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RandomBrightnessContrast", {"brightness_limit": (0.1, 0.1), "contrast_limit": (0.3, 0.3), "p": 1}),
        (
            "RandomBrightnessContrast",
            {"brightness_limit": (0.2, 0.2), "contrast_limit": (0, 0), "brightness_by_max": False, "p": 1},
        ),
        ("PadIfNeeded", {"min_height": 51, "min_width": 20, "fill": 9}),
        (
            "PadIfNeeded",
            {
                "min_height": None,
                "min_width": None,
                "pad_height_divisor": 16,
                "pad_width_divisor": 32,
                "position": "top_right",
            },
        ),
    ],
)
def test_what_has_one_outcome_is_albumentations(name, options, photos):
    theirs = getattr(pytest.importorskip("albumentations"), name)(**options)
    close(getattr(T, name)(**options)(photos), as_batch([theirs(image=each)["image"] for each in arrays(photos)]), 1.01)


def test_holes_have_their_number_and_size():
    ones = torch.ones(400, 1, 200, 100)
    holes = T.CoarseDropout((1, 3), (2, 4), 0.05, p=1)(ones, seed=0)[:, 0] == 0
    found = [ndimage.find_objects(ndimage.label(each)[0]) for each in holes.numpy()]
    assert {len(each) for each in found} == {1, 2, 3}
    sizes = {(rows.stop - rows.start, columns.stop - columns.start) for (rows, columns), *others in found if not others}
    assert sizes >= {(2, 5), (3, 5), (4, 5)}
    assert holes.sum((1, 2)).float().mean() == pytest.approx(2 * 3 * 5, rel=0.08)


@pytest.mark.parametrize(("angle", "axis"), [(0, 3), (90, 2)])
def test_motion_blur_is_a_moving_mean(angle, axis, photos):
    expected = torch.from_numpy(ndimage.uniform_filter1d(photos / 255, 5, axis, mode="mirror"))
    close(T.MotionBlur((5, 5), angle_range=(angle, angle), p=1)(photos), expected)


@each_backend
@pytest.mark.parametrize(("mode", "theirs"), [("edge", "nearest"), ("reflect", "mirror"), ("symmetric", "reflect")])
def test_a_warps_border_is_scipys(mode, theirs, backend, photos):
    batch = {"image": photos, "mask": photos[:, 0].long() + 1}
    result = T.Compose([T.RandomRotation((40, 40), padding_mode=mode)], backend=backend)(batch)
    close(result["image"], torch.from_numpy(ndimage.rotate(photos / 255, 40, (3, 2), False, order=1, mode=theirs)), 0.1)
    assert result["mask"].all()


def test_each_sample_draws_one_of_the_interpolations(photos):
    copies = photos[:1].expand(64, -1, -1, -1)
    mixed, linear, cubic = (
        T.RandomResizedCrop(50, interpolation=each)(copies, seed=0) for each in ("random", "bilinear", "bicubic")
    )
    is_linear, is_cubic = ((mixed - each).abs().flatten(1).amax(1) < 1e-4 for each in (linear, cubic))
    assert (is_linear ^ is_cubic).all()
    assert 20 < is_linear.sum() < 44


def test_one_choice_for_the_whole_batch():
    choice = T.RandomChoice([T.RandomInvert(1), T.Identity()], per_sample=False)
    assert {float(choice(torch.zeros(16, 1, 2, 2), seed=seed).mean()) for seed in range(12)} == {0, 1}


def test_intensities_of_scans_in_mixed_sizes_are_monais():
    monai = pytest.importorskip("monai.transforms")
    scans, sizes = 400 * torch.randn(2, 2, 5, 8, 8), [(5, 8, 8), (4, 6, 7)]
    pairs = [
        (T.RandomIntensityShift((30, 30)), monai.ShiftIntensity(30)),
        (T.RandomIntensityScale((1.2, 1.2)), lambda scan: 1.2 * scan),
        (T.RandomIntensityScale((2, 2), keep_mean=True), lambda scan: 2 * scan - scan.mean((1, 2, 3), keepdim=True)),
        (T.RandomIntensityGamma(1.4), monai.AdjustContrast(1.4)),
        (T.ScaleByPercentiles(5, 90), monai.ScaleIntensityRangePercentiles(5, 90, 0, 1, clip=True)),
        (
            T.ScaleByPercentiles(0, 99, clip=False, channel_wise=True),
            monai.ScaleIntensityRangePercentiles(0, 99, 0, 1, channel_wise=True),
        ),
    ]
    for ours, theirs in pairs:
        results = T.Compose([ours, T.CenterCrop((4, 6, 7))])(scans, sizes=sizes)
        expected = torch.as_tensor(theirs(scans[1, :, :4, :6, :7])).as_subclass(torch.Tensor)
        torch.testing.assert_close(results[1], expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: T.AugMix()({"image": torch.rand(1, 3, 8, 8), "mask": torch.zeros(1, 8, 8)}), "the mask cannot follow"),
        (lambda: T.Compose([T.Normalize(0, 1), T.AugMix()])(torch.rand(1, 3, 8, 8)), "after Normalize"),
        (lambda: T.FiveCrop(9)(torch.rand(1, 3, 8, 12)), "must fit inside the image"),
        (lambda: T.JPEG((50, 101)), "quality"),
        (lambda: T.MotionBlur(4), "must be odd"),
        (lambda: T.PadIfNeeded(8), "one of min_width and pad_width_divisor"),
        (lambda: T.ScaleByPercentiles(60, 40), "lower must be below upper"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(InputError, match=message):
        action()
