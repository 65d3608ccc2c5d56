import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import lit_aug.transforms as T
from lit_aug import ClassificationDataModule, DataError, InputError
from tests.datasets.folders import class_folders, save_photo


def names(data, split):
    source = data.source(split)
    return [source.name(index) for index in range(len(source))]


def test_a_split_is_stratified_disjoint_and_the_same_for_every_seed_and_place():
    data = ClassificationDataModule(class_folders("photos"), val_fraction=0.25, seed=1)
    train, val = names(data, "train"), names(data, "val")
    assert len({*train, *val}) == len(train) + len(val) == 24
    assert Counter(name.partition("/")[0] for name in val) == {"blue": 2, "green": 2, "red": 2}
    assert names(ClassificationDataModule(shutil.move("photos", "moved"), val_fraction=0.25, seed=2), "val") == val


def test_a_class_missing_from_validation_leaves_the_numbers_alone():
    class_folders("photos/train", count=2)
    class_folders("photos/val", ["red"], 2)
    data = ClassificationDataModule("photos", num_workers=0)
    assert (data.classes, data.num_classes) == (["blue", "green", "red"], 3)
    assert next(data.batches("val"))[1].tolist() == [2, 2]


def test_a_class_unknown_to_training_is_an_error():
    class_folders("photos/train", ["blue", "green"], 1)
    class_folders("photos/test", ["red"], 1)
    with pytest.raises(DataError, match="'red', unknown to training"):
        ClassificationDataModule("photos").batches("test")


@pytest.mark.parametrize(("root", "cause"), [("no", "does not exist"), ("empty", "has none"), ("flat", "per class")])
def test_a_wrong_root_is_explained(root, cause):
    Path("empty").mkdir()
    save_photo("flat/a.png")
    with pytest.raises(DataError, match=cause):
        ClassificationDataModule(root).batches("train")


def test_mixed_sizes_come_out_as_torchvision_gives_each_alone(photos):
    pictures = [photos[0], photos[1, :, :32, :32], photos[2].mT[:, :48, :32]]
    Path("photos/val/a").mkdir(parents=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(f"photos/val/a/{number}.png")
    images, _ = next(ClassificationDataModule("photos", image_size=16, load_size=None).batches("val"))
    reference = v2.Compose([v2.Resize(16), v2.CenterCrop(16), v2.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)])
    torch.testing.assert_close(images, torch.stack([reference(each / 255) for each in pictures]), atol=0.02, rtol=0)


def test_training_crops_reach_the_borders_and_never_the_padding():
    Path("photos/a").mkdir(parents=True)
    for number, (height, width) in enumerate([(60, 200), (200, 60)]):
        picture = np.full((height, width, 3), 128, np.uint8)
        picture[:, -6:] = picture[-6:] = 255
        Image.fromarray(picture).save(f"photos/a/{number}.png")
    crop = T.RandomResizedCrop(8, scale=(0.05, 0.1))
    data = ClassificationDataModule("photos", val_fraction=0, train_transform=crop)
    images = torch.cat([next(data.batches("train", epoch=epoch))[0] for epoch in range(30)])
    assert images.min() == pytest.approx(128 / 255, abs=0.005)
    assert images.max() > 0.9


def test_no_inputs_and_an_unknown_split_are_refused():
    with pytest.raises(InputError, match="inputs must be None or name at least one"):
        ClassificationDataModule(class_folders("photos", count=1), inputs=[])
    for ask in (ClassificationDataModule().source, ClassificationDataModule().pipeline):
        with pytest.raises(InputError, match="got 'training'; did you mean 'train'"):
            ask("training")
