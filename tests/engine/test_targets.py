"""Masks, paired images, boxes and keypoints move with the image, and a call's geometry can be reused."""

import random

import pytest
import torch
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms.v2 import functional as V

import lit_aug.transforms as T
from experiments.device_ops import device_ops
from lit_aug import InputError
from lit_aug.functional._sampling import pixel_centres


def random_geometry(seed, dims):
    rng = random.Random(seed)
    steps = [
        T.RandomFlip(range(dims)),
        T.RandomResizedCrop(rng.randint(24, 34), scale=(0.5, 1)),
        T.RandomCrop(26, padding=3, pad_if_needed=True),
        T.Compose([T.RandomQuarterTurn(axes=(0, -1)), T.CenterCrop(28)]),
        T.RandomAffine(25, (0.1,) * dims, (0.8, 1.2), 8, p=0.8),
        T.RandomRotation(180, p=0.8),
        T.ElasticTransform(60, 6, p=0.8),
        T.RandomChoice([T.RandomRotation(20), T.RandomVerticalFlip(1)]),
    ]
    if dims == 2:
        steps += [T.RandomPerspective(0.3, 0.8), T.RandAugment(ops=["Rotate", "ShearX", "TranslateY", "FlipLR"])]
    return T.Compose(rng.sample(steps, 3), fuse=seed % 4 > 0, backend=rng.choice(["torch", "numba"]))


def scene(dims):
    """Images that hold each pixel's own coordinates and a constant, a box of ones as the mask, and points."""
    sides = (32, 36, 40)[-dims:]
    blank = torch.ones(3, 1, *sides)
    mask = torch.zeros(3, *sides, dtype=torch.int64)
    mask[(..., *[slice(10, 22)] * dims)] = 1
    boxes = torch.tensor([10.0] * dims + [22.0] * dims).expand(3, 1, -1)
    image = torch.cat([pixel_centres(blank), blank], dim=1)
    return {"image": image, "mask": mask, "boxes": boxes, "keypoints": torch.rand(3, 30, dims) * 20 + 6}


def values_at(images, points):
    grid = points / torch.tensor(images.shape[:1:-1]) * 2 - 1
    grid = grid.view(len(grid), *[1] * (images.ndim - 3), *grid.shape[1:])
    return torch.nn.functional.grid_sample(images, grid, align_corners=False).flatten(2).mT


@pytest.mark.parametrize(("dims", "seed"), [(2, seed) for seed in range(40)] + [(3, seed) for seed in range(12)])
def test_random_pipelines_keep_everything_in_line_and_invert(dims, seed):
    batch = scene(dims)
    result, geometry = random_geometry(seed, dims)(batch, seed=seed, return_geometry=True)
    under = values_at(result["image"], result["keypoints"])
    shown = under[..., -1] > 0.999
    assert shown.any()
    assert (under[..., :-1] - batch["keypoints"])[shown].abs().max() < 0.5
    assert geometry.keeps(batch["keypoints"])[shown].all()

    source, solid = result["image"][:, :-1], result["image"][:, -1] > 0.999
    depth = (6 - (source - 16).abs()).amin(1)
    assert result["mask"][solid & (depth > 1.5)].all()
    assert not result["mask"][solid & (depth < -1.5)].any()
    centres = pixel_centres(result["image"]).movedim(1, -1)
    for mask, inside, (box,), at in zip(result["mask"], solid & (depth > 1), result["boxes"], centres, strict=True):
        assert ((at[inside] > box[:dims] - 1) & (at[inside] < box[dims:] + 1)).all()
        assert mask.any() or not inside.any()

    back = geometry.inverse().move_keypoints(result["keypoints"])
    torch.testing.assert_close(back[shown], batch["keypoints"][shown], atol=0.01, rtol=0)
    torch.testing.assert_close(geometry.apply(batch), result, atol=1e-3, rtol=0)
    restored = geometry.inverse().apply(result["image"])
    assert ((restored - batch["image"]).abs().amax(1))[restored[:, -1] > 0.999].mean() < 0.1


def test_masks_keep_their_values_and_fills_are_exact():
    mask = torch.tensor([0, 3, 10])[torch.randint(3, (2, 20, 20))]
    batch = {"image": torch.randint(-500, 500, (2, 1, 20, 20), dtype=torch.int16), "mask": mask}
    options = {"fill": -1000, "mask_fill": 255}
    for transform in (T.RandomRotation((45, 45), **options), T.RandomPerspective(1, 1, **options)):
        result = transform(batch, seed=1)
        assert (result["mask"].dtype, result["mask"].shape) == (torch.int64, mask.shape)
        assert result["mask"].unique().tolist() == [0, 3, 10, 255]
        assert result["image"][..., 0, 0].eq(-1000).all()
        assert result["mask"][..., 0, 0].eq(255).all()


def test_one_bright_pixel_and_its_keypoint():
    image = torch.zeros(32, 1, 40, 64)
    image[..., 21, 30] = 1
    batch = {"image": image, "keypoints": torch.tensor([30.5, 21.5]).expand(32, 1, 2)}
    result = T.Compose([T.RandomCrop(36), T.RandomHorizontalFlip()])(batch, seed=0)
    assert torch.equal(result["image"][:, 0].nonzero()[:, 1:].flip(1) + 0.5, result["keypoints"][:, 0])


def test_boxes_match_torchvision_and_lists_match_padding():
    boxes = torch.tensor([[5.0, 6, 20, 25], [30, 2, 55, 12], [18, 20, 19, 38]])
    images, rotation = torch.zeros(3, 1, 40, 56), T.RandomRotation((30, 30))
    expected = V.rotate(tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(40, 56)), 30)
    listed = rotation({"image": images, "boxes": [boxes, boxes[:0], boxes[1:]]})["boxes"]
    torch.testing.assert_close(listed, [expected.data, boxes[:0], expected.data[1:]])
    assert rotation({"image": images, "boxes": [boxes[:0]] * 3})["boxes"][0].shape == (0, 4)


def test_what_left_the_picture_is_marked_even_if_padding_brings_its_place_back():
    batch = {
        "image": torch.zeros(1, 1, 40, 40),
        "keypoints": torch.tensor([[[5.0, 5, 2], [20, 20, 2]]]),
        "boxes": torch.tensor([[[0.0, 0, 8, 8, 7], [0, 0, 20, 20, 9], [0, 0, 0, 0, 0]]]),
    }
    result = T.Compose([T.CenterCrop(20), T.Pad(10)])(batch)
    assert result["keypoints"].tolist() == [[[5, 5, 0], [20, 20, 2]]]
    assert result["boxes"].tolist() == [[[0, 0, 0, 0, 7], [10, 10, 20, 20, 9], [0, 0, 0, 0, 0]]]


def test_a_paired_image_takes_only_the_geometry(photos):
    moves = [T.RandomResizedCrop(20), T.RandomRotation(30, fill=128), T.RandomPerspective(fill=128)]
    pipeline = T.Compose([*moves, T.ColorJitter(0.5), T.Normalize(0.5, 0.5)], roles={1: "paired", 2: "paired"})
    _, paired, depth = pipeline(photos, photos, photos[:, :1].double() / 255, seed=0)
    assert torch.equal(paired, T.Compose(moves)(photos, seed=0))
    unfilled = T.Compose([moves[0], T.RandomRotation(30), T.RandomPerspective()])(photos[:, :1], seed=0)
    torch.testing.assert_close(depth, unfilled.double(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dims", [2, 3])
def test_targets_never_read_from_the_device(dims):
    def ops(count):
        batch = {key: item[:1].expand(count, *item.shape[1:]).to("meta") for key, item in scene(dims).items()}
        batch["boxes"] = list(batch["boxes"])
        return device_ops(T.Compose([T.RandomAffine(20), T.RandomCrop(20), T.ElasticTransform()]), batch, seed=0)

    assert ops(4) == ops(32)


def test_geometry_moves_masks_and_gives_its_matrix(photos):
    batch = {"image": photos, "mask": photos[:, 0] > 99, "keypoints": torch.rand(4, 1, 2) * 4}
    result, geometry = T.Compose([T.RandomCrop(30), T.RandomRotation(40)])(batch, return_geometry=True)
    assert torch.equal(geometry.move_mask(batch["mask"]), result["mask"])
    matrix = geometry.matrix.float()
    torch.testing.assert_close(batch["keypoints"] @ matrix[:, :2, :2].mT + matrix[:, None, :2, 2], result["keypoints"])
    with pytest.raises(InputError, match=r"4 images of size \(40, 56\)"):
        geometry.apply(result["image"])
    with pytest.raises(InputError, match="sqrt does not tell"):
        T.Compose([torch.sqrt])(photos, return_geometry=True)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"mask": torch.zeros(2, 8, 9)}, r"mask.*\(2, \.\.\., 8, 8\).*\(2, 8, 9\)"),
        ({"boxes": torch.zeros(2, 3, 2)}, r"\(2, N, 4\)"),
        ({"keypoints": [torch.zeros(3, 2)]}, "2 tensors"),
        ({"boxes": []}, "2 tensors"),
        ({"boxes": [torch.zeros(1, 5), torch.zeros(0, 4)]}, r"differ only in length.*\(1, 5\), \(0, 4\)"),
        ({"boxes": [tv_tensors.BoundingBoxes(torch.ones(1, 5), format="XYWHR", canvas_size=(8, 8))] * 2}, "XYWHR"),
        ({"mask": torch.zeros(2, 8, 8, dtype=torch.uint8)}, r"mask_fill.*0\.\.255"),
    ],
)
def test_bad_targets(targets, message):
    with pytest.raises(InputError, match=message):
        T.RandomRotation(9, mask_fill=-1)({"image": torch.zeros(2, 1, 8, 8)} | targets)


def test_boxes_and_keypoints_follow_a_strong_elastic_field():
    mask = torch.zeros(8, 128, 128, dtype=torch.uint16)
    mask[:, 30:90, 40:100] = 1
    points, boxes = torch.rand(8, 200, 2) * 80 + 24, torch.tensor([40.0, 30, 100, 90]).expand(8, 1, 4)
    batch = {"image": pixel_centres(torch.zeros(8, 1, 128, 128)), "mask": mask, "boxes": boxes, "keypoints": points}
    result = T.ElasticTransform(150, 5)(batch, seed=0)
    assert result["mask"].dtype == torch.uint16
    torch.testing.assert_close(result["boxes"][:, 0], masks_to_boxes(result["mask"].long()) + 0.5, atol=2, rtol=0)
    assert ((values_at(result["image"], result["keypoints"]) - points).abs().amax(2) < 0.5).float().mean() > 0.998


def test_an_inverse_zeroes_what_was_cut_off(photos):
    result, geometry = T.Compose([T.RandomCrop(16), T.Resize(32), T.Pad(8)])(photos, return_geometry=True)
    assert geometry.inverse().apply(torch.ones_like(result)).sum((2, 3)).round().eq(256).all()


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("first", [T.RandomPerspective(p=0), T.CutMix(p=0), T.RandomRotation(9, p=0)], ids=repr)
def test_a_step_that_no_sample_takes_does_not_hand_over_the_callers_tensors(backend, dtype, first, photos):
    batch = {"image": photos.to(dtype), "mask": photos[:, 0].to(dtype), "pair": photos.to(dtype)}
    before = {key: item.clone() for key, item in batch.items()}
    T.Compose([first, T.Barrier(), T.RandomHorizontalFlip()], roles={"pair": "paired"}, backend=backend)(batch, seed=0)
    torch.testing.assert_close(batch, before, atol=0, rtol=0)
