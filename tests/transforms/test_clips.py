"""Clips, and several cameras with pipelines of their own."""

import pytest
import torch
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.transforms import v2

import lit_aug.transforms as T
from lit_aug.core.config import from_config, to_config
from lit_aug.core.errors import InputError
from lit_aug.datasets.images.collate import collate
from lit_aug.transforms._evaluation import for_evaluation

KEYS = torch.tensor([5, 6, 7])
GEOMETRY = [T.RandomResizedCrop(20, scale=(0.5, 1)), T.RandomRotation(25), T.RandomHorizontalFlip()]


@pytest.fixture
def clips(photos):
    """`(3, 4, 3, 40, 56)`: no two frames of a clip are alike."""
    return torch.stack([photos.roll(shift, 0).roll(shift, -1) for shift in range(3)])


def frame_by_frame(pipeline, clips, **options):
    return torch.stack([pipeline(frame, seed=KEYS, **options) for frame in clips.unbind(1)], 1)


def test_a_clip_is_told_by_role_key_or_type(clips):
    pipeline = T.Compose([*GEOMETRY, T.RandAugment()])
    expected = frame_by_frame(pipeline, clips)
    assert_close(pipeline(clips, seed=KEYS, roles={0: "video"}), expected)
    assert_close(pipeline({"video": clips, "label": KEYS}, seed=KEYS)["video"], expected)
    assert_close(pipeline((tv_tensors.Video(clips), KEYS), seed=KEYS)[0], expected)
    assert_close(pipeline({"frames": tv_tensors.Video(clips)}, seed=KEYS)["frames"], expected)
    assert pipeline({"image": clips[:, 0], "video": KEYS})["video"] is KEYS  # a number is no clip


def test_fixed_steps_are_torchvisions(clips):
    ours = T.Compose([T.Resize((24, 30)), T.ColorJitter(contrast=(0.5, 0.5)), T.CenterCrop(20)], channels_last=True)
    theirs = v2.Compose([v2.Resize((24, 30)), v2.ColorJitter(contrast=(0.5, 0.5)), v2.CenterCrop(20)])
    result = ours({"video": clips})["video"]
    assert_close(result, theirs(tv_tensors.Video(clips / 255)).data, atol=1e-4, rtol=0)
    assert result.flatten(0, 1).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("backend", ["torch", "numba", "triton"])
@pytest.mark.parametrize("mix", [T.MixUp(num_classes=3), T.CutMix(num_classes=3)], ids=repr)
def test_mixing_pairs_clips(mix, backend, clips, request):
    device = request.getfixturevalue("triton_device") if backend == "triton" else "cpu"
    clips, labels = clips[..., ::4, ::4].contiguous(), torch.arange(3)
    steps = [T.RandomAffine(20, scale=(0.3, 0.6)), T.PerChannel([T.RandomIntensityScale()]), mix]
    pipeline = T.Compose(steps, backend=backend, roles={0: "video"})
    mixed, soft = pipeline((clips.to(device), labels), seed=KEYS)
    for t in range(4):
        frames, expected = T.Compose(steps, backend="torch")((clips[:, t], labels), seed=KEYS)
        assert_close(mixed[:, t].cpu(), frames, atol=2e-3, rtol=0)
        assert_close(soft.cpu(), expected)


def test_targets_may_have_frames(clips):
    masks, corners = torch.randint(5, (3, 4, 40, 56)), torch.rand(3, 4, 2, 2) * 18
    boxes, depth = torch.cat([corners, corners + 15], -1), torch.rand(3, 4, 1, 40, 56)
    listed = [boxes[0], boxes[1, :, :1], boxes[2, :, :0]]
    pipeline = T.Compose(GEOMETRY, roles={"depth": "paired", "still": "mask", "tracks": "boxes"})
    batch = {"mask": masks, "boxes": boxes, "depth": depth, "tracks": listed, "keypoints": corners}
    result = pipeline(batch | {"video": clips, "still": masks[:, 0]}, seed=KEYS)
    for t in range(4):
        own = {key: [each[t] for each in item] if key == "tracks" else item[:, t] for key, item in batch.items()}
        expected = pipeline(own | {"image": clips[:, t], "still": masks[:, 0]}, seed=KEYS)
        for key in batch:
            assert_close([each[t] for each in result[key]], list(expected[key]))
        assert_close(result["still"], expected["still"])


def test_an_object_stays_if_any_frame_shows_it():
    left, middle = [0.0, 0, 2, 2], [4.0, 4, 6, 6]
    target = {"boxes": torch.tensor([[left, left, middle], [left, middle, middle]]), "labels": torch.tensor([7, 8, 9])}
    pipeline = T.Compose([T.CenterCrop(4), T.SanitizeBoundingBoxes()], roles={0: "video"})
    _, (kept,) = pipeline((torch.rand(1, 2, 3, 10, 10), [target]))
    assert kept["labels"].tolist() == [8, 9]
    assert kept["boxes"].tolist() == [[[0, 0, 0, 0], [1, 1, 3, 3]], [[1, 1, 3, 3], [1, 1, 3, 3]]]


def test_clips_of_mixed_sizes_and_their_geometry(clips):
    samples = [{"video": clip[..., : 30 + 4 * row, 5 * row :]} for row, clip in enumerate(clips)]
    pipeline = T.Compose([T.RandomRotation(20), T.GaussianBlur(3), T.RandomResizedCrop(16), T.ColorJitter(0.4, 0.4)])
    for flat in (True, False):
        batch, sizes = collate(samples, flat=flat)
        result, geometry = pipeline(batch, sizes=sizes, seed=KEYS, return_geometry=True)
        for row, sample in enumerate(samples):
            alone = pipeline({"video": sample["video"][None]}, seed=KEYS[row : row + 1])
            assert_close(result["video"][row], alone["video"][0])
        back = geometry.inverse().apply(result["video"])
        assert [each.shape for each in back] == [each["video"].shape for each in samples]


def test_foreign_code_draws_once_for_a_clip():
    still = torch.rand(3, 1, 3, 8, 8).expand(-1, 4, -1, -1, -1)
    result = T.Lambda(lambda images: images * torch.rand(len(images), 1, 1, 1))({"video": still}, seed=0)["video"]
    assert_close(result, result[:, :1].expand_as(result))
    assert len((result / still).flatten(1).mean(1).round(decimals=4).unique()) == 3


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (torch.zeros(2, 4, 3, 16, 16), "could be video.*roles=.0: 'video'"),
        ({"video": torch.zeros(4, 3, 16, 16)}, r"\(B, T, C, H, W\).*clip\[None\]"),
        ({"video": torch.zeros(2, 4, 16, 16, 3)}, "channels-last"),
        ({"video": torch.zeros(2, 3, 8, 16, 16)}, r"\(B, C, T, H, W\).*transpose"),
        ({"video": torch.zeros(2, 4, 3, 16, 16), "mask": torch.zeros(2, 4, 8, 8)}, "mask at 'mask' must have shape"),
    ],
)
def test_what_is_no_batch_of_clips_is_refused(batch, message):
    with pytest.raises(InputError, match=message):
        T.RandomHorizontalFlip()(batch)


def test_clips_of_different_lengths_are_refused():
    with pytest.raises(InputError, match=r"one length, got \[2, 3\] frames"):
        collate([{"video": torch.zeros(count, 3, 8, 8)} for count in (2, 3)])


def test_cameras_have_their_own_draws_and_sizes(photos, clips):
    crop = T.Compose([T.RandomCrop(16), T.ColorJitter(0.5)])
    batch = {"wrist": photos[:3], "front": photos[:3], "top": tv_tensors.Video(clips), "action": torch.rand(3, 16, 7)}
    pipeline = T.Compose([T.PerItem({"wrist": crop, "front": crop, "top": T.Resize(10)}), T.Normalize(0.5, 0.5)])
    result = pipeline(batch, seed=KEYS)
    assert result["action"] is batch["action"]
    assert result["wrist"].shape == result["front"].shape == (3, 3, 16, 16)
    assert not (result["wrist"] == result["front"]).flatten(1).all(1).any()
    assert_close(result["top"], v2.Resize(10)(clips / 255) * 2 - 1, atol=1e-4, rtol=0)
    for row, entries in enumerate(pipeline.draws(batch, seed=KEYS)):
        place, light = (each for each in entries if each["item"] == "front" and each["transform"] != "Normalize")
        window = v2.functional.crop(photos[row] / 255, place["top"], place["left"], 16, 16)
        assert_close(result["front"][row], (window * light["brightness"]).clamp(0, 1) * 2 - 1, atol=1e-5, rtol=0)
    # A camera's draws follow from its key, whatever other cameras there are.
    alone = T.Compose([T.PerItem({"front": crop}), T.Normalize(0.5, 0.5)])({"front": photos[1:3]}, seed=KEYS[1:])
    assert_close(alone["front"], result["front"][1:])
    assert_close(from_config(to_config(pipeline))(batch, seed=KEYS), result)
    assert "stage 1 of 'top'" in pipeline.explain(batch)


def test_transforms_around_cameras_draw_once_for_all(photos):
    pipeline = T.Compose([T.RandomRotation(30), T.PerItem({0: T.Identity(), 1: T.RandomInvert(1)}), T.RandomCrop(20)])
    first, second = pipeline((photos, photos))
    assert_close(first, 1 - second, atol=1e-4, rtol=0)


def test_a_camera_takes_its_targets_along(photos):
    mask = photos[:, 0].clone()
    crop = T.Compose([T.RandomCrop(16)], roles={"wrist_mask": "mask"})
    batch = {"wrist": photos, "wrist_mask": mask, "front": {"image": photos[..., :30], "mask": mask[..., :30]}}
    result, geometries = T.PerItem({"wrist": crop, "front": T.RandomCrop(8)})(batch, return_geometry=True)
    assert_close(result["wrist"][:, 0], result["wrist_mask"] / 255)
    assert_close(result["front"]["image"][:, 0], result["front"]["mask"] / 255)
    assert_close(geometries["wrist"].move_mask(mask), result["wrist_mask"])


@pytest.mark.parametrize(
    ("items", "after", "message"),
    [
        ({"mask": torch.zeros(2, 8, 8)}, [], "'mask' could be a picture or its target"),
        ({"depth": torch.zeros(2, 1, 8, 8)}, [], "'depth' could be a picture or its target"),
        ({"front": None, "back": 1}, [], "must be a tensor.*NoneType"),
        ({"front": torch.zeros(3, 3, 8, 8)}, [], "same number of samples"),
        ({"label": torch.arange(2)}, [T.MixUp(num_classes=2)], "MixUp cannot follow"),
    ],
)
def test_what_cameras_cannot_take_is_refused(items, after, message):
    batch = {"wrist": torch.zeros(2, 3, 8, 8), "front": torch.zeros(2, 3, 8, 8)} | items
    with pytest.raises(InputError, match=message):
        T.Compose([T.PerItem(dict.fromkeys(("wrist", "front"), T.RandomCrop(4))), *after])(batch)
    with pytest.raises(InputError, match="PerItem names 'top'"):
        T.PerItem({"top": T.Identity()})(batch)


def test_a_cameras_options_are_its_own():
    images, joints = torch.rand(1, 3, 16, 16), torch.tensor([[[1.0, 2], [9, 8]]])

    def camera(name, mask_fill, **options):
        steps = [T.RandomHorizontalFlip(p=1), T.RandomRotation((40, 40), mask_fill=mask_fill)]
        return T.Compose(steps, roles={f"{name}_joints": "keypoints", f"{name}_sizes": "sizes"}, **options)

    own = {"a": camera("a", 100, spacing=(1, 3), flip_pairs=[(0, 1)]), "b": camera("b", 200)}
    cameras = T.Compose([T.PerItem(own)])
    batch, geometries = cameras(
        {"a": images, "a_joints": joints, "b": images, "b_joints": joints}, return_geometry=True
    )
    for name, mask_fill in [("a", 100), ("b", 200)]:
        alone = own[name]({"image": images, f"{name}_joints": joints})
        assert_close(batch[name], alone["image"])
        assert_close(batch[f"{name}_joints"], alone[f"{name}_joints"])
        assert_close(geometries[name].move_keypoints(joints), alone[f"{name}_joints"])
        assert batch[f"{name}_sizes"].tolist() == [[16, 16]]
        assert geometries[name].inverse().move_mask(torch.ones(1, 16, 16).long()).unique().tolist() == [1, mask_fill]


def test_a_scan_and_a_picture_share_a_batch():
    scan = T.Compose([T.RandomCrop((3, 4, 4))], spacing=(3, 1, 1))
    both = T.Compose([T.PerItem({"scan": scan, "photo": T.RandomCrop((5, 5))})])
    for pipeline in (both, for_evaluation([both])):
        batch = pipeline({"scan": torch.rand(2, 1, 3, 8, 8), "photo": torch.rand(2, 3, 8, 8)})
        assert (batch["scan"].shape, batch["photo"].shape) == ((2, 1, 3, 4, 4), (2, 3, 5, 5))
        assert "'photo'" in pipeline.explain()


@pytest.mark.parametrize("frames", [3, 5])
def test_a_dropped_object_takes_its_keypoints_from_every_frame(frames):
    boxes = torch.tensor([[0.0, 0, 0, 0], [1, 1, 5, 5], [2, 2, 6, 6]]).repeat(2, frames, 1, 1)
    batch = {"video": torch.rand(2, frames, 1, 8, 8), "boxes": boxes, "keypoints": torch.rand(2, frames, 3, 7, 2) * 8}
    kept = T.Compose([T.SanitizeBoundingBoxes()], roles={"video": "video"})(batch)
    assert_close(torch.stack(kept["keypoints"]), batch["keypoints"][:, :, 1:])


@pytest.mark.parametrize("key", ["image", "pixel_values"])
@pytest.mark.parametrize("channels", [3, 4])
def test_the_first_place_names_a_dicts_picture_as_a_clip(key, channels):
    clips, pipeline = torch.rand(2, 5, channels, 8, 8), T.Compose([T.CenterCrop(2)], roles={0: "video"})
    batch, _ = collate([{key: clip} for clip in clips], pipeline.roles)
    assert_close(pipeline(batch)[key], clips[..., 3:5, 3:5])
