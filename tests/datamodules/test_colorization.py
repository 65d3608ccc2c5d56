import pytest
import skimage.color
import torch
from PIL import Image

import lit_aug.transforms as T
from lit_aug import ColorizationDataModule, DataError, InputError
from lit_aug.functional import colorized
from tests.datasets.folders import save_photo


def test_flat_and_nested_photographs_count_and_grey_ones_are_told_once():
    for name in ("a.png", "b/c.jpg", "b/d/e.png", "f.png"):
        save_photo(f"photos/{name}")
    save_photo("photos/stored_as_rgb.jpg", "grey")
    Image.new("L", (20, 20)).save("photos/b/grey.png")
    data = ColorizationDataModule("photos", image_size=8, val_fraction=0.25, num_workers=0)
    with pytest.warns(UserWarning, match="2 of 6 photographs are grey") as told:
        counts = [len(next(data.batches(split))[0]) for split in ("train", "val")]
    assert counts == [3, 1]
    assert [str(each.message)[:6] for each in told if "grey" in str(each.message)] == ["2 of 6"]
    assert len(ColorizationDataModule("photos", val_fraction=0, keep_grey=True).source("train")) == 6


def test_only_grey_photographs_are_an_error():
    save_photo("photos/a.png", "grey")
    with pytest.raises(DataError, match="all 1 in .*photos are grey"):
        ColorizationDataModule("photos").batches("train")


def test_a_patch_larger_than_the_image_is_an_error():
    data = ColorizationDataModule(image_size=8, train_transform=T.ColorHints(patch_size=9))
    with pytest.raises(InputError, match="patch_size"):
        next(data.batches("train"))


def test_input_and_target_show_the_same_augmented_picture():
    geometry = [T.RandomResizedCrop(16), T.RandomRotation(30)]
    options = {"image_size": 24, "batch_size": 4, "seed": 3}
    rgb = next(ColorizationDataModule(train_transform=geometry, **options).batches("train"))
    inputs, ab = next(ColorizationDataModule(train_transform=[*geometry, T.ColorHints()], **options).batches("train"))
    lab = torch.from_numpy(skimage.color.rgb2lab(rgb.numpy(), channel_axis=1))
    torch.testing.assert_close(torch.cat([inputs[:, :1] * 100 + 50, ab * 110], 1), lab, atol=0.05, rtol=0)
    torch.testing.assert_close(colorized(inputs, ab), rgb, atol=0.01, rtol=0)


def test_evaluation_hints_are_fixed_per_image_and_training_hints_are_not():
    def masks(split, epoch, batch_size):
        data = ColorizationDataModule(image_size=16, batch_size=batch_size, seed=0)
        return next(data.batches(split, epoch=epoch))[0][:4, 3]

    assert masks("val", 0, 4).any()
    assert torch.equal(masks("val", 0, 4), masks("val", 5, 16))
    assert not torch.equal(masks("train", 0, 4), masks("train", 1, 4))
