"""Crops that look at masks and boxes, against plain loops and torchvision."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torch.testing import assert_close
from torchvision import tv_tensors
from torchvision.ops import box_iou
from torchvision.transforms import v2

import lit_aug.transforms as T
from lit_aug.core.errors import InputError

BEFORE = [
    [],
    [T.RandomHorizontalFlip(), T.ScaleJitter((60, 60), (0.8, 1.6))],
    [T.RandomRotation(180, mask_fill=255), T.ColorJitter(0.3), T.RandomVerticalFlip()],
    [T.ElasticTransform(mask_fill=255), T.Lambda(torch.sqrt, moves_pixels=False), T.RandomQuarterTurn()],
    [T.RandomChoice([T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)])],
]


def batch_of(mask, count):
    return {"image": torch.zeros(count, 1, *mask.shape), "mask": mask.expand(count, *mask.shape)}


def largest_share(mask):
    counts = mask[mask != 255].unique(return_counts=True)[1]
    return float(counts.max() / counts.sum()) if len(counts) else 1


@pytest.mark.parametrize("before", BEFORE, ids=range(len(BEFORE)))
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_the_first_window_that_no_class_dominates_is_kept(before, dtype):
    mask = torch.zeros(48, 48, dtype=dtype)
    mask[:, :18], mask[:14] = 3, 255
    batch, balanced = batch_of(mask, 200), T.RandomCrop(24, max_class_share=0.75, ignore_index=255)
    plain, result = (T.Compose([*before, crop])(batch, seed=0)["mask"] for crop in (T.RandomCrop(24), balanced))
    was_fine, is_fine = (torch.tensor([largest_share(each) < 0.75 for each in masks]) for masks in (plain, result))
    assert 0.2 < was_fine.float().mean() < 0.8
    assert torch.equal(result[was_fine], plain[was_fine])
    assert is_fine.float().mean() > 0.9


def test_ten_tries_as_in_mmsegmentation():
    mask = torch.zeros(1, 41, dtype=torch.uint8)
    mask[0, -1] = 1  # one of the 40 windows has both classes
    result = T.RandomCrop((1, 2), max_class_share=0.75)(batch_of(mask, 4000), seed=0)["mask"]
    assert float(result.sum()) / 4000 == pytest.approx(1 - (39 / 40) ** 11, abs=0.02)


@pytest.mark.parametrize("before", BEFORE, ids=range(len(BEFORE)))
def test_a_window_on_foreground_sees_the_steps_before(before):
    mask = torch.zeros(48, 48, dtype=torch.uint8)
    mask[30:34, 12:16] = 1
    result = T.Compose([*before, T.RandomCrop(5, foreground=1, ignore_index=255)])(batch_of(mask, 50), seed=0)
    assert (result["mask"][:, 2, 2] == 1).all()


def test_each_class_and_each_of_its_voxels_is_equally_likely():
    mask = torch.zeros(20, 30, 40, dtype=torch.int16)
    mask[2:8, 2:12, 2:12], mask[15, 20, 30:33], mask[0] = 1, 700, -1
    batch = batch_of(mask, 900) | {"image": torch.arange(24000.0).view(1, 1, 20, 30, 40).expand(900, -1, -1, -1, -1)}
    result = T.RandomCrop((3, 3, 3), foreground=2 / 3)(batch, seed=0)
    labels, places = result["mask"][:, 1, 1, 1], result["image"][:, 0, 1, 1, 1]
    assert float((labels == 700).float().mean()) == pytest.approx(1 / 3, abs=0.05)
    assert float((labels == 1).float().mean()) == pytest.approx(1 / 3, abs=0.05)
    assert places[labels == 700].unique(return_counts=True)[1].tolist() == pytest.approx([100] * 3, abs=30)


def test_a_window_on_foreground_stays_inside_and_falls_back():
    corner, crop = torch.zeros(20, 20, dtype=torch.bool), T.RandomCrop(8, foreground=1)
    batch = batch_of(corner, 9) | {"image": torch.rand(9, 1, 20, 20)}
    assert_close(crop(batch, seed=0), T.RandomCrop(8)(batch, seed=0))  # as in nnU-Net, without foreground
    corner[-1, 0] = True
    assert_close(crop(batch, seed=0)["image"], batch["image"][..., -8:, :8])


def test_larger_masks_instances_frames_and_padded_batches_are_seen():
    crop, images, spot = T.RandomCrop(3, foreground=1), torch.zeros(2, 1, 20, 20), torch.zeros(2, 20, 20).byte()
    spot[:, 5, 12] = 1
    large = spot.repeat_interleave(2, 1).repeat_interleave(2, 2)
    assert crop({"image": images, "mask": large})["mask"][:, 2:4, 2:4].all()
    assert crop({"image": images, "masks": [torch.stack([spot[0] * 0, spot[0]]), spot[:0]]})["masks"][0][1, 1, 1]
    frames = torch.stack([spot * 0, spot], 1)
    assert crop({"video": images[:, None].repeat(1, 2, 1, 1, 1), "mask": frames})["mask"][:, 1, 1, 1].all()
    spot[:, 15:] = 9  # in the padding
    assert (crop({"image": images, "mask": spot}, sizes=[[10, 20], [15, 16]])["mask"][:, 1, 1] == 1).all()


@pytest.mark.parametrize("crop", [T.RandomCrop(4, foreground=0.01), T.RandomCrop(4, max_class_share=0.5)], ids=repr)
def test_a_crop_without_its_mask_is_refused(crop):
    with pytest.raises(InputError, match="RandomCrop.* looks at the batch's mask, but there is none"):
        crop(torch.zeros(1, 1, 8, 8))
    with pytest.raises(InputError, match="mask at 'mask' must have shape"):
        crop({"image": torch.zeros(1, 1, 8, 8), "mask": torch.zeros(1, 6, 6)})


BOXES = torch.tensor([[10.0, 12, 50, 60], [40, 30, 110, 75], [100, 2, 118, 20]])
CROP = T.Compose([T.RandomIoUCrop(), T.PadToLargest()], roles={"sizes": "sizes"})


def test_iou_windows_are_distributed_as_torchvisions():
    count, theirs = 1500, v2.RandomIoUCrop()
    batch = {"image": torch.zeros(count, 1, 80, 120), "boxes": BOXES.expand(count, -1, -1)}
    inputs = [batch["image"][0], tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(80, 120))]
    whole = {"top": 0, "left": 0, "height": 80, "width": 120}
    expected = [theirs.make_params(inputs) or whole for _ in range(count)]
    found = [entries[0] if len(entries) > 1 else whole for entries in CROP.draws(batch, seed=0)]
    for name in whole:
        assert ks_2samp([each[name] for each in found], [each[name] for each in expected]).pvalue > 0.001, name


@pytest.mark.parametrize("role", ["boxes", "boxes_xywh"])
def test_iou_crop_sees_the_steps_before_and_drops_boxes_by_their_centre(role):
    before, count = [T.RandomHorizontalFlip(), T.RandomZoomOut(side_range=(1, 1.5))], 60
    boxes = BOXES if role == "boxes" else v2.functional.convert_bounding_box_format(BOXES, "XYXY", "XYWH")
    batch = {"image": torch.zeros(count, 1, 80, 120), "boxes": boxes.expand(count, -1, -1)}
    steps = [*before, T.RandomIoUCrop(sampler_options=[0.5]), T.PadToLargest()]
    pipeline, earlier = (T.Compose(each, roles={"boxes": role}) for each in (steps, [*before, T.PadToLargest()]))
    results = zip(pipeline(batch, seed=0)["boxes"], earlier(batch, seed=0)["boxes"], strict=True)
    for (found, seen), entries in zip(results, pipeline.draws(batch, seed=0), strict=True):
        if role != "boxes":
            found, seen = (v2.functional.convert_bounding_box_format(each, "XYWH", "XYXY") for each in (found, seen))
        top, left, height, width = (entries[-2][name] for name in ("top", "left", "height", "width"))
        centres = (seen[:, :2] + seen[:, 2:]) / 2 - torch.tensor([left, top])
        is_held = ((centres > 0) & (centres < torch.tensor([width, height]))).all(1)
        assert box_iou(seen[is_held], torch.tensor([[left, top, left + width, top + height]])).max() >= 0.5
        typed = tv_tensors.BoundingBoxes(seen, format="XYXY", canvas_size=(999, 999))
        expected = v2.functional.crop(typed, top, left, height, width).data * is_held[:, None]
        assert_close(found, expected)


def test_iou_crop_leaves_a_picture_without_boxes_whole():
    batch = {"image": torch.rand(3, 1, 80, 120), "boxes": [BOXES[:0], torch.zeros(2, 4), BOXES]}
    result = T.Compose([T.RandomIoUCrop(sampler_options=[0.3]), T.PadToLargest()], roles={"sizes": "sizes"})(batch)
    assert torch.equal(result["image"][:2], batch["image"][:2])
    assert np.prod(result["sizes"][2].tolist()) < 80 * 120
    tiny = batch | {"boxes": [torch.tensor([[5.0, 5, 7, 7]])] * 3}  # no window can meet the only option
    assert torch.equal(T.RandomIoUCrop(sampler_options=[0.9])(tiny)["image"], batch["image"])
    with pytest.raises(InputError, match="RandomIoUCrop looks at the batch's boxes, but there is none"):
        T.RandomIoUCrop()(batch["image"])


def test_a_bfloat16_mask_is_refused():
    batch = {"image": torch.rand(1, 3, 8, 8), "mask": torch.ones(1, 8, 8, dtype=torch.bfloat16)}
    with pytest.raises(InputError, match="cannot look at the bfloat16 mask at 'mask'"):
        T.RandomCrop(4, foreground=1)(batch)
