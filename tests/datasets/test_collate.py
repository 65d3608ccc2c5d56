import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader
from torchvision.datasets import ImageFolder

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, InputError
from lit_aug.datasets.images.collate import collate
from tests.datasets.folders import assert_same_batches, class_folders


def evaluated(source, transform, **options):
    return AugmentedDataModule(val=source, eval_transform=transform, num_workers=0, **options).batches("val")


@pytest.mark.parametrize("transform", [None, np.asarray])
def test_an_image_folder_of_mixed_sizes_works_directly(transform):
    root, resize = class_folders("photos/val", count=3), T.Resize((8, 8))
    expected = ClassificationDataModule("photos", eval_transform=resize, load_size=None, num_workers=0)
    assert_same_batches(evaluated(ImageFolder(root, transform), resize), expected.batches("val"))
    assert_same_batches(evaluated(DataLoader(ImageFolder(root, transform), 64), resize), expected.batches("val"))


@pytest.mark.parametrize("as_array", [False, True])
def test_a_hugging_face_dataset_works_directly(as_array):
    datasets = pytest.importorskip("datasets")
    images = [Image.new("RGB", (9, 12), (51, 102, 204)), Image.new("L", (14, 8), 51)]
    dataset = datasets.Dataset.from_dict({"image": images, "label": [0, 1], "tags": [["a"], []]})
    (batch,) = evaluated(dataset.with_format("numpy" if as_array else None), T.Resize((4, 4)))
    torch.testing.assert_close(batch["image"].mean((2, 3)), torch.tensor([[0.2, 0.4, 0.8], [0.2] * 3]))
    assert batch["label"].tolist() == [0, 1]
    assert [list(tags) for tags in batch["tags"]] == [["a"], []]


def test_grey_photographs_keep_the_channels_of_their_set():
    grey, colour = Image.new("L", (6, 6)), Image.new("RGB", (6, 6))
    assert [batch.shape[1] for batch in evaluated([grey, colour, grey], None, batch_size=1)] == [3, 3, 3]
    assert [batch.shape[1] for batch in evaluated([grey, grey], None, batch_size=1)] == [1, 1]


@pytest.mark.parametrize("options", [{}, {"on_device": True}])
def test_targets_of_different_lengths_and_sizes_move_with_their_images(options):
    pictures = [torch.randint(256, (3, 6, width), dtype=torch.uint8) for width in (8, 12, 10)]
    boxes = [[[1, 1, 3, 4], [0, 0, 2, 2]], [], np.array([[2, 2, 5, 5]], np.float32)]
    samples = [
        {
            "image": image,
            "twin": image.permute(1, 2, 0).numpy(),
            "boxes": own,
            "note": None,
            "tags": np.array(["a"] * len(own)),
        }
        | {"keypoints": torch.ones(len(own), 2), "label": torch.arange(len(own))}
        for image, own in zip(pictures, boxes, strict=True)
    ]
    pipeline = T.Compose([T.RandomHorizontalFlip(1), T.Resize((6, 4))], roles={"twin": "paired"})
    (batch,) = evaluated(samples, pipeline, **options)
    torch.testing.assert_close(batch["twin"], batch["image"])
    assert [each.tolist() for each in batch["label"]] == [[0, 1], [], [0]]
    expected = [[[2.5, 1, 3.5, 4], [3, 0, 4, 2]], [], [[2.0, 2, 3.2, 5]]]
    torch.testing.assert_close(batch["boxes"], [torch.tensor(each).reshape(-1, 4) for each in expected])
    torch.testing.assert_close(batch["keypoints"][2], torch.tensor([[3.6, 1]]))


def test_what_would_fall_out_of_line_is_refused():
    image = torch.zeros(3, 6, 6)
    with pytest.raises(InputError, match="a paired image must have its image's size"):
        collate([(image, torch.zeros(3, 5, 6))], {1: "paired"})
    with pytest.raises(InputError, match="the same items"):
        collate([{"image": image}, {"image": image, "mask": image[0]}])
    with pytest.raises(InputError, match=r"the same multiple.*\[1, 2\]"):
        collate([{"image": image, "mask": torch.zeros(side, side)} for side in (6, 12)])


def test_one_colour_photograph_is_found_in_a_list_and_refused_elsewhere():
    photos = [Image.new("L", (6, 6))] * 99
    photos.insert(50, Image.new("RGB", (6, 6)))
    assert {batch.shape[1] for batch in evaluated(photos, None, batch_size=4)} == {3}
    for batch_size in (1, 4):
        with pytest.raises(InputError, match="val images are grey with a few in colour"):
            list(evaluated(ConcatDataset([photos]), None, batch_size=batch_size))
