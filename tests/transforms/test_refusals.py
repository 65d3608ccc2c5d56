"""Batches and arguments that would give a wrong result, or none for a long time, beside sound ones that pass."""

import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import lit_aug.functional as F
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError

FLIP = T.RandomHorizontalFlip(1)
IMAGE = torch.zeros(3, 40, 60, dtype=torch.uint8)
SOUND_BOX = [2.0, 2, 20, 20]


def with_boxes(*boxes, key="boxes"):
    return {"image": IMAGE.expand(len(boxes), -1, -1, -1), key: [torch.tensor([box]) for box in boxes]}


@pytest.mark.parametrize("step", [FLIP, T.SanitizeBoundingBoxes()], ids=repr)
@pytest.mark.parametrize(
    ("role", "box", "message"),
    [
        ("boxes", [40.0, 30, 10, 12], "ends before it begins"),
        ("boxes", [0.1, 0.2, 0.5, 1.02], "all lie in 0..1"),
        ("boxes_cxcywh", [0.5, 0.5, 0.2, 0.1], "all lie in 0..1"),
        ("boxes", [100, 80, 400, 300], "far beyond"),
        ("boxes_xywh", [40.0, 25, 58, 38], "far beyond"),
        ("boxes_cxcywh", [2.0, 2, 50, 30], "far beyond"),
    ],
)
def test_boxes_in_another_format_or_scale_are_refused_in_any_batch(step, role, box, message):
    pipeline = T.Compose([step], roles={"box": role})
    pipeline(with_boxes(SOUND_BOX, key="box"))
    with pytest.raises(InputError, match=message):
        pipeline(with_boxes(box, box, key="box"))


@pytest.mark.parametrize("role", ["boxes", "boxes_xywh"])
def test_padding_and_a_little_overhang_pass(role):
    FLIP(with_boxes([-1.0] * 4, [0.0] * 4, [-3.0, -2, 62, 43], key="box"), roles={"box": role})


def test_each_box_is_held_to_its_own_picture():
    batch = with_boxes(SOUND_BOX, [30.0, 2, 50, 8])
    T.Resize((8, 8))(batch, sizes=[[20, 20], [40, 60]])
    with pytest.raises(InputError, match=r"far beyond its image of size \(20, 20\)"):
        T.Resize((8, 8))(batch, sizes=[[40, 60], [20, 20]])


def test_keypoints_must_be_pixels_but_may_lie_outside():
    FLIP(with_boxes([500.0, -80, 1], key="keypoints"))
    with pytest.raises(InputError, match="all lie in 0..1"):
        FLIP(with_boxes([0.3, 0.9, 2], key="keypoints"))


@pytest.mark.parametrize("route", ["dataset", "loader", "collate_fn", "on_device", "lambda", "worker"])
@pytest.mark.parametrize(
    ("key", "sound", "wrong", "message"),
    [("boxes", [SOUND_BOX], [[40.0, 30, 10, 12]], "ends before"), ("y", [0.0, 1], [7.0, 9], "no spatial role")],
)
def test_a_data_module_checks_later_batches_without_reading_the_device(route, key, sound, wrong, message):
    def batches(values, steps):
        samples = [{"image": IMAGE, key: torch.tensor(each)} for each in values]
        source = samples
        if route in ("loader", "collate_fn"):
            source = DataLoader(samples, 1, collate_fn=None if route == "loader" else lambda x: default_collate(x))
        steps = [*steps, T.Lambda(torch.abs, moves_pixels=False)] if route == "lambda" else steps
        options = {"batch_size": 1, "on_device": route == "on_device", "num_workers": int(route == "worker")}
        return list(AugmentedDataModule(val=source, eval_transform=steps, **options).batches("val", device="meta"))

    assert len(batches([sound, sound], [FLIP])) == 2
    assert len(batches([sound, wrong], [T.Normalize(0, 1)])) == 2
    with pytest.raises(InputError, match=message):
        batches([sound, wrong], [FLIP])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize(("frames", "channels"), [(1, 3), (2, 3), (3, 3), (16, 3), (4, 1)])
def test_a_clip_is_no_volume_unless_it_has_a_spacing(frames, channels, dtype):
    clip = torch.zeros(2, frames, channels, 16, 16, dtype=dtype)
    with pytest.raises(InputError, match="could be video.*spacing="):
        FLIP(clip)
    assert T.Compose([FLIP], spacing=(1, 1, 1))(clip).shape == clip.shape
    assert FLIP(clip.short()).shape == clip.shape
    with pytest.raises(InputError, match="could be video"):
        F.gaussian_blur(clip.byte(), 3)


@pytest.mark.parametrize("before", [[], [FLIP, T.ToTensor()], [T.RandomErasing(), T.RepeatChannels()]], ids=str)
@pytest.mark.parametrize(("mean", "std"), [(0.1307, 0.3081), (0.5, 0.5)])
def test_a_normalized_batch_is_not_normalized_again(before, mean, std):
    images = torch.rand(2, 1, 16, 16)
    for wrong in ((images - mean) / std, images * 255):
        with pytest.raises(InputError, match="Normalize expects.*any_range=True"):
            T.Compose([*before, T.Normalize(mean, std)], backend="torch")(wrong)
        T.Compose([*before, T.Normalize(mean, std, any_range=True)], backend="torch")(wrong)
    T.Compose([*before, T.Normalize(mean, std)], backend="torch")(images)
    with pytest.raises(InputError, match="a second time"):
        T.Compose([T.Normalize(mean, std), *before, T.Normalize(mean, std)])(images)


@pytest.mark.parametrize(
    "steps",
    [
        [T.Normalize(40, 400)],
        [T.Normalize(0, 1)],
        [T.IntensityWindow(40, 400), T.Normalize(0.5, 0.25)],
        [T.ScaleByPercentiles(), T.Normalize(0.5, 0.25)],
        [T.Denormalize(0.5, 0.001), T.Normalize(0.5, 0.25)],
        [T.Lambda(torch.sigmoid), T.Normalize(0.5, 0.25)],
    ],
)
def test_scans_are_still_normalized(steps):
    T.Compose(steps, backend="torch")(torch.randn(2, 1, 16, 16) * 100)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: T.Resize(n),
        lambda n: T.Resize(8, max_size=n),
        lambda n: T.RandomResizedCrop((8, n)),
        lambda n: T.RandomCrop(8, padding=n),
        lambda n: T.Pad(-n),
        lambda n: T.RandomResize(8, n),
        lambda n: T.RandomShortestSize([8, n]),
        lambda n: T.ScaleJitter((8, 8), (1, n)),
        lambda n: T.RandomZoomOut(side_range=(1, n)),
        lambda n: T.PadIfNeeded(n, n),
        lambda n: T.GaussianBlur(n),
        lambda n: T.MotionBlur(n),
        lambda n: T.CLAHE(tile_grid_size=n),
        lambda n: T.CoarseDropout((1, n)),
        lambda n: T.RepeatChannels(n),
        lambda n: T.RandAugment(n),
        lambda n: T.TrivialAugmentWide(n),
        lambda n: T.LearnablePolicy(["Rotate"], num_ops=n),
        lambda n: T.AugMix(mixture_width=n),
        lambda n: T.AugMix(chain_depth=n),
        lambda n: T.MultiView(FLIP, views=n),
        lambda n: T.MixUp(num_classes=n),
        lambda n: T.ColorHints(num_hints=n),
        lambda n: T.ColorHints(mean_hints=n),
        lambda n: T.ColorHints(num_scribbles=n),
        lambda n: T.ColorHints(blur=n),
        lambda n: T.TimmAugment(f"rand-n{n}"),
        lambda n: F.resize(IMAGE[None], n),
    ],
)
@pytest.mark.parametrize("number", [10**9 + 1, 10**400 + 1], ids=["large", "no float"])
def test_absurd_arguments_are_refused_at_once(make, number):
    with pytest.raises(InputError, match="must be (between|at least|finite)"):
        make(number)


def test_an_absurd_result_is_refused_before_it_is_made():
    for step, shape in [(T.Resize(50_000), (8, 8)), (T.Pad(40_000), (8, 8)), (T.Resize(2000), (8, 8, 8))]:
        with pytest.raises(InputError, match="would make an image of size"):
            step(torch.zeros(1, 1, *shape, device="meta"))
