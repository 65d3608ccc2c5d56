"""Previews of clips, cameras and the recipes with targets."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, BatchPreview, InputError, recipes, write_preview
from lit_aug.callbacks.previews.comparison import Comparison
from tests.callbacks.test_previews import NORMALIZE, rows_of, shown
from tests.cli.target_jobs import Saving, cameras
from tests.datamodules.kit import quiet_trainer
from tests.datamodules.test_target_recipes import JOBS, job, picture

FLIP, INVERT = T.RandomHorizontalFlip(1), T.RandomInvert(1)


def coloured(overlay):
    return np.ptp(overlay, axis=2) > 0


@pytest.mark.parametrize("form", ["role", "key", "type"])
def test_a_clip_shows_three_frames(form):
    clips = [picture(number, 5)[0] for number in range(2)]
    samples = [{"role": (clip, 0), "key": {"video": clip}, "type": tv_tensors.Video(clip)}[form] for clip in clips]
    steps = [T.CenterCrop(20), FLIP, NORMALIZE]
    rows = rows_of(samples, T.Compose(steps, roles={0: "video"} if form == "role" else None))
    assert list(rows) == [f"{title}, frame {frame}" for title in ("before", "after") for frame in (0, 2, 4)]
    for frame in (0, 2, 4):
        assert np.array_equal(rows[f"before, frame {frame}"][1], clips[1][frame].movedim(0, -1))
        assert np.array_equal(rows[f"after, frame {frame}"][1], clips[1][frame, :, 22:42, 32:52].flip(2).movedim(0, -1))


def test_each_frame_has_its_own_targets_and_the_still_ones():
    mask, instances = torch.zeros(2, 32, 32, dtype=torch.uint8), torch.zeros(2, 32, 32, dtype=torch.bool)
    mask[0, 1, 2] = mask[1, 5, 6] = instances[0, 7, 7] = instances[1, 9, 9] = 1
    boxes = torch.tensor([[[2.0, 2, 8, 8]], [[12.0, 12, 18, 18]]])
    rows = rows_of([{"video": torch.zeros(2, 3, 32, 32), "mask": mask, "masks": instances, "boxes": boxes}], FLIP)
    for frame, pixel in enumerate([[1, 29], [5, 25]]):
        title = f"after, frame {frame}"
        assert np.argwhere(coloured(rows[f"{title}, mask"][0])).tolist() == [pixel]
        assert np.argwhere(coloured(rows[f"{title}, mask 1"][0])).tolist() == [[7, 24], [9, 22]]
        assert [rows[title][0][8 * y, 8 * x].any() for x, y in [(24, 4), (14, 14)]] == [frame == 0, frame == 1]


@pytest.mark.parametrize("objects", [2, 3, 4])
def test_instance_masks_have_their_objects_before_their_frames(objects):
    instances = torch.zeros(objects, 3, 32, 32, dtype=torch.bool)
    for number in range(objects):
        instances[number, :, number, :3] = torch.eye(3, dtype=torch.bool)
    rows = rows_of([{"video": torch.zeros(3, 3, 32, 32), "masks": instances}], FLIP)
    for frame in range(3):
        pixels = np.argwhere(coloured(rows[f"after, frame {frame}, mask"][0])).tolist()
        assert pixels == [[number, 31 - frame] for number in range(objects)]


@pytest.mark.parametrize(
    ("steps", "titles"),
    [([T.MultiView([INVERT, NORMALIZE])], ["view 1", "view 2"]), ([T.InputAndTarget(), INVERT], ["after", "target"])],
)
def test_views_and_targets_of_clips_are_clips(steps, titles):
    rows = rows_of([picture(0, 2)[0]], T.Compose(steps, roles={0: "video"}))
    inverted, same = (rows[f"{title}, frame 1"] for title in titles)
    assert np.array_equal(same, rows["before, frame 1"])
    assert np.array_equal(inverted, 255 - np.array(same))


def test_a_clip_that_nothing_tells_is_not_shown_as_a_volume():
    with pytest.raises(InputError, match="could be video"):
        Comparison.of(torch.rand(2, 4, 3, 8, 8), None, None, 8)
    with pytest.raises(InputError, match="could be video"):
        shown(AugmentedDataModule(DataLoader([torch.rand(4, 3, 8, 8)])))


def test_each_camera_has_its_rows_and_its_own_normalisation_undone():
    wrist = T.Compose([T.CenterCrop(40), T.Normalize(0.2, 2)], roles={"wrist_mask": "mask"})
    front = T.Compose([T.CenterCrop(20), T.Normalize(0.7, 0.1)], roles={0: "video"})
    samples = [cameras(0), cameras(1)]
    rows = rows_of(samples, [T.PerItem({"wrist": wrist, "front": front}), T.Normalize(0.1, 3, any_range=True)])
    assert np.array_equal(rows["wrist, before"][1], samples[1]["wrist"].movedim(0, -1))
    assert np.array_equal(rows["wrist, after"][1], rows["wrist, before"][1][12:52, 22:62])
    assert np.array_equal(coloured(rows["wrist, after, mask"][1]), samples[1]["wrist_mask"][12:52, 22:62])
    assert np.array_equal(rows["front, before, frame 1"][1], samples[1]["front"][1].movedim(0, -1))
    assert np.array_equal(rows["front, after, frame 1"][1], rows["front, before, frame 1"][1][28:48, 23:43])
    assert len(rows) == 8


def test_the_ignore_label_has_stripes_and_no_colour():
    sample = {"image": torch.zeros(3, 24, 24), "mask": torch.ones(24, 24, dtype=torch.uint8)}
    [overlay] = rows_of([sample], T.PadToLargest(48, mask_fill={"mask": 255}))["after, mask"]
    assert coloured(overlay).sum() == coloured(overlay)[:24, :24].sum() == 24 * 24
    assert len(np.unique(overlay[24:])) == 2


@pytest.mark.parametrize("name", JOBS)
def test_a_recipe_shows_whole_pictures_in_a_run_and_without_one(name):
    pipeline, samples = job(name)
    data = AugmentedDataModule(samples, train_transform=pipeline, batch_size=3, seed=0, num_workers=0)
    quiet_trainer(callbacks=[BatchPreview(dirpath=".")], max_steps=1).fit(Saving(), data)
    sheets = [np.array(Image.open(path)) for path in ("train_epoch_000.png", write_preview(data, "offline.png"))]
    assert np.array_equal(*sheets)
    page = shown(data)
    assert "Crop" in str(page)
    for (title, *_), before in zip(page._details, next(iter(page._rows.values())), strict=True):
        height, width = samples[int(title.split()[1])][0].shape[-2:]
        assert before.width / before.height == pytest.approx(width / height, abs=0.01)


def test_a_patch_has_its_mask_in_place():
    scan, mask = JOBS["nnunet"][1](0)
    pipeline = T.Compose([T.RandomCrop((4, 12, 12), foreground=1)], roles=recipes.nnunet().roles)
    rows = shown(AugmentedDataModule([(mask[None].float(), mask)], train_transform=pipeline))._rows
    assert rows["before"][0].size[::-1] == scan.shape[2:]
    bright = np.array(rows["after"][0])[..., 0] > 0
    assert bright.any()
    assert np.array_equal(coloured(np.array(rows["after, mask"][0])), bright)
