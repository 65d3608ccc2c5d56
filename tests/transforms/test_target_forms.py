"""Detection targets, instance masks, larger pairs, second images and joints, against torchvision and plain loops."""

import pytest
import torch
from torch.nn.functional import avg_pool2d
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import lit_aug.transforms as T
from experiments.device_ops import device_ops
from lit_aug import AugmentedDataModule, InputError, write_preview
from tests.engine.test_targets import random_geometry

FLIP = T.RandomHorizontalFlip(1)


def only_batch(source, transform, **options):
    (batch,) = AugmentedDataModule(val=source, eval_transform=transform, **{"num_workers": 0} | options).batches("val")
    return batch


def detection_sample(count, width, layout="XYXY"):
    corners = torch.tensor([[0.0, 1, 3, 5], [8, 6, 14, 12], [10, 2, 22, 18]])[:count]
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(20, width))
    target = {
        "boxes": v2.ConvertBoundingBoxFormat(layout)(boxes),
        "labels": torch.arange(count) + 1,
        "masks": tv_tensors.Mask(torch.rand(count, 20, width) > 0.5),
        "image_id": torch.tensor([width]),
    }
    return tv_tensors.Image(torch.randint(256, (3, 20, width), dtype=torch.uint8)), target


@pytest.mark.parametrize("layout", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("route", ["dataset", "loader", "on_device", "worker"])
@pytest.mark.parametrize("forms", [[(2, 24), (0, 30), (3, 28)], [(1, 24), (1, 24)], [(0, 24)]], ids=str)
def test_detection_samples_come_out_as_from_torchvision(layout, route, forms):
    samples = [detection_sample(*form, layout) for form in forms]
    ours, theirs = ([kit.RandomHorizontalFlip(1), kit.CenterCrop(12), kit.SanitizeBoundingBoxes()] for kit in (T, v2))
    options = {"on_device": route == "on_device", "num_workers": int(route == "worker")}
    images, targets = only_batch(DataLoader(samples, 8) if route == "loader" else samples, ours, **options)
    for image, target, sample in zip(images, targets, samples, strict=True):
        expected_image, expected = v2.Compose(theirs)(sample)
        torch.testing.assert_close((image, target), (expected_image.data / 255, expected))
        assert (target["boxes"].format.name, target["boxes"].canvas_size) == (layout, (12, 12))


def test_load_size_and_previews_take_detection_samples():
    samples = [detection_sample(2, 24, "XYWH"), detection_sample(0, 30, "XYWH")]
    pipeline = T.Compose([T.Resize((10, 12)), FLIP])
    (_, small), (_, full) = (only_batch(samples, pipeline, load_size=size) for size in (10, None))
    torch.testing.assert_close(small[0], full[0])
    for transform in (pipeline, T.MultiView(pipeline)):
        write_preview(AugmentedDataModule(samples, train_transform=transform), "preview.png")


@pytest.mark.parametrize("width", [8, 10])
def test_a_typed_mask_needs_no_role(width):
    samples = [(torch.zeros(3, 8, side), tv_tensors.Mask(torch.randint(9, (8, side)))) for side in (8, width)]
    _, masks = only_batch(samples, [FLIP, T.CenterCrop(8)])
    assert all(torch.equal(got, v2.CenterCrop(8)(mask.flip(-1))) for got, (_, mask) in zip(masks, samples, strict=True))


def test_plain_boxes_in_other_formats():
    batch = {
        "image": torch.zeros(1, 1, 10, 20),
        "a": torch.tensor([[[1.0, 2, 4, 6]]]),
        "b": torch.tensor([[[3.0, 5, 4, 6]]]),
    }
    result = FLIP(batch, roles={"a": "boxes_xywh", "b": "boxes_cxcywh"})
    assert (result["a"].tolist(), result["b"].tolist()) == ([[[15, 2, 4, 6]]], [[[17, 5, 4, 6]]])


@pytest.mark.parametrize(("dims", "seed"), [(2, seed) for seed in range(16)] + [(3, seed) for seed in range(4)])
def test_each_instance_moves_as_it_would_alone(dims, seed):
    sides, pipeline = (32, 36, 40)[-dims:], random_geometry(seed, dims)
    images, padded, counts = torch.zeros(3, 1, *sides), torch.rand(3, 3, *sides) > 0.5, (2, 0, 3)
    listed = [masks[:count] for masks, count in zip(padded, counts, strict=True)]
    got, expected = (pipeline({"image": images, "mask": each}, seed=seed)["mask"] for each in (listed, padded))
    torch.testing.assert_close(got, [masks[:count] for masks, count in zip(expected, counts, strict=True)])


def test_instances_and_larger_pairs_on_triton(triton_device):
    batch = {
        "image": torch.rand(2, 1, 8, 8),
        "mask": [torch.rand(n, 8, 8) > 0.5 for n in (1, 2)],
        "large": torch.rand(2, 1, 16, 16),
    }
    steps, roles = [T.RandomResizedCrop(6), T.RandomHorizontalFlip()], {"large": "paired"}
    there = {
        key: [x.to(triton_device) for x in item] if key == "mask" else item.to(triton_device)
        for key, item in batch.items()
    }
    got, expected = (
        T.Compose(steps, roles=roles, backend="triton")(there, seed=0),
        T.Compose(steps, roles=roles)(batch, seed=0),
    )
    torch.testing.assert_close(got, expected, check_device=False, atol=1e-3, rtol=0)


def test_the_device_is_neither_read_nor_given_work_for_each_sample():
    def ops(count):
        targets = [{"boxes": torch.ones(2, 4).cumsum(1), "masks": torch.zeros(2, 8, 8, device="meta")}] * count
        images = torch.zeros(count, 3, 8, 8, device="meta")
        pipeline = T.Compose([FLIP, T.SanitizeBoundingBoxes()], roles={2: "paired"})
        return device_ops(pipeline, (images, targets, torch.zeros(count, 3, 16, 16, device="meta")), seed=0)

    assert ops(4) == ops(32)
    _, targets = next(
        AugmentedDataModule([detection_sample(2, 24)], train_transform=[FLIP, T.SanitizeBoundingBoxes()]).batches(
            device="meta"
        )
    )
    assert all(item.is_meta for item in targets[0].values())


@pytest.mark.parametrize("seed", range(24))
def test_a_larger_pair_stays_in_line(seed):
    scale = 2 + seed % 3
    rows, columns = torch.meshgrid(*(torch.arange(scale * side) / scale for side in (36, 40)), indexing="ij")
    large = torch.stack([rows, columns, torch.ones_like(rows)]).expand(3, -1, -1, -1)
    small, moved = random_geometry(seed, 2)(avg_pool2d(large, scale), large, seed=seed, roles={1: "paired"})
    moved = avg_pool2d(moved, scale)
    solid = -torch.max_pool2d(-small[:, 2:].minimum(moved[:, 2:]), 5, 1, 2) > 0.999
    assert solid.any()
    assert ((small - moved) * solid)[..., 2:-2, 2:-2].abs().max() < 0.6


@pytest.mark.parametrize("options", [{}, {"on_device": True}, {"load_size": 8}])
def test_super_resolution_crops_of_mixed_sizes_are_exact(options):
    smalls = [torch.randint(256, (3, 8, width), dtype=torch.uint8) for width in (9, 14, 11)]
    samples = [(each, each.repeat_interleave(3, 1).repeat_interleave(3, 2)) for each in smalls]
    steps = [
        T.RandomCrop(6),
        T.RandomHorizontalFlip(),
        T.RandomQuarterTurn(),
        T.RandomErasing(1),
        T.Normalize(0.5, 0.25),
    ]
    small, large = only_batch(samples, T.Compose(steps, roles={0: "image", 1: "image"}), **options)
    torch.testing.assert_close(large, small.repeat_interleave(3, 2).repeat_interleave(3, 3))
    with pytest.raises(InputError, match="make the smaller picture the image"):
        only_batch([sample[::-1] for sample in samples], T.Compose(steps, roles={1: "paired"}), **options)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_second_image_takes_every_step_or_only_normalize(backend, photos):
    moves, normalize = [T.RandomResizedCrop(20), T.RandomRotation(20, fill=128)], T.Normalize(0.5, 0.25)
    steps = [
        *moves,
        T.ColorJitter(0.4, 0.4),
        T.RandAugment(ops=["Solarize"]),
        T.Lambda(torch.sqrt, moves_pixels=False),
        normalize,
    ]
    roles, other = {"left": "image", "right": "image", "clean": "paired_normalized"}, photos.flip(0)
    result = T.Compose(steps, roles=roles, backend=backend)({"left": photos, "right": other, "clean": other}, seed=0)
    torch.testing.assert_close(result["right"], T.Compose(steps, backend=backend)(other, seed=0))
    torch.testing.assert_close(result["clean"], T.Compose([*moves, normalize], backend=backend)(other, seed=0))
    with pytest.raises(InputError, match="3 channels of torch.uint8, got 1"):
        normalize(photos, photos[:, :1], roles={1: "paired_normalized"})


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_normalized_pair_keeps_its_channels(backend, photos):
    options, normalize = {"roles": {1: "paired_normalized"}, "backend": backend}, T.Normalize(0.5, 0.25)
    grey, colour = T.Compose([T.Grayscale(), normalize], **options)(photos, photos)
    torch.testing.assert_close(grey, normalize(T.Grayscale()(photos)))
    torch.testing.assert_close(colour, normalize(photos))
    with pytest.raises(InputError, match="image of 3 channels, but the paired_normalized at 1 has 1"):
        T.Compose([T.RepeatChannels(), normalize, FLIP], **options)(photos[:, :1], photos[:, :1])


def test_left_and_right_joints_change_places_in_mirrored_samples():
    joints = torch.tensor([[10.0, 2, 1], [4, 5, 1], [15, 6, 0]]).expand(32, 2, 3, 3)
    batch, steps = (
        {"image": torch.zeros(32, 1, 20, 20), "keypoints": joints},
        [T.RandomHorizontalFlip(), T.RandomRotation(5), T.RandomVerticalFlip()],
    )
    result, geometry = T.Compose(steps, flip_pairs=[(1, 2)])(batch, seed=0, return_geometry=True)
    plain, mirrored = T.Compose(steps)(batch, seed=0)["keypoints"], geometry.matrix.det() < 0
    assert 8 < mirrored.sum() < 24
    torch.testing.assert_close(result["keypoints"], plain[:, :, [0, 2, 1]].where(mirrored.view(-1, 1, 1, 1), plain))
    torch.testing.assert_close(geometry.inverse().move_keypoints(result["keypoints"]), joints, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=r"up to joint 3, but the keypoints at 'keypoints' have \[3\]"):
        T.Compose(steps, flip_pairs=[(1, 3)])(batch)
    with pytest.raises(InputError, match="each joint once"):
        T.Compose(steps, flip_pairs=[(1, 2), (2, 0)])
