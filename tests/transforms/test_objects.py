"""What belongs to a box stays with it, from the dataset to the result."""

import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError

IMAGE = torch.zeros(3, 20, 20, dtype=torch.uint8)
BOXES = torch.tensor([[0.0, 0, 2, 2], [8, 8, 12, 12]])  # the crop keeps the second


def sanitize(**options):
    return T.Compose([T.CenterCrop(10), T.SanitizeBoundingBoxes(**options)])


def first_batch(samples, route, **options):
    source = DataLoader(samples, len(samples)) if route == "loader" else samples
    data = AugmentedDataModule(val=source, eval_transform=sanitize(**options), on_device=route == "device")
    return next(data.batches("val"))


@pytest.mark.parametrize("route", ["dataset", "loader"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_picture_without_objects_may_lack_their_keys(order, route):
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(20, 20))
    full = {"image_id": 1, "boxes": boxes, "labels": torch.tensor([4, 5]), "masks": tv_tensors.Mask(IMAGE[:2])}
    empty, kept = first_batch([(IMAGE, {"image_id": 2}), (IMAGE, full)][::order], route)[1][::order]
    assert (kept["labels"].tolist(), kept["boxes"].tolist(), kept["image_id"]) == ([5], [[3, 3, 7, 7]], 1)
    assert [empty[key].shape for key in ("boxes", "labels", "masks")] == [(0, 4), (0,), (0, 10, 10)]


def test_keys_that_only_some_samples_have_are_not_lost():
    with pytest.raises(InputError, match="the same keys in 1"):
        first_batch([(IMAGE, {"boxes": BOXES}), (IMAGE, {"boxes": BOXES, "labels": [1, 2]})], "dataset")
    notes = [{"about": {"a": 1}}, {"about": {"a": 2, "b": 3}}]
    assert first_batch([(IMAGE, each) for each in notes], "dataset")[1] == notes


@pytest.mark.parametrize("route", ["dataset", "loader", "device"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_python_lists_stay_with_their_boxes(count, route):
    samples = [
        {"image": IMAGE, "boxes": BOXES, "labels": [row, 10 + row], "shape": ("round", f"square {row}")}
        for row in range(count)
    ]
    batch = first_batch(samples, route, labels_getter="shape")
    assert batch["labels"] == [[10 + row] for row in range(count)]
    assert batch["shape"] == [[f"square {row}"] for row in range(count)]
    with pytest.raises(InputError, match="inside out"):
        sanitize()(default_collate(samples))


def test_attributes_are_cut_at_any_depth_and_a_doubt_is_an_error():
    target = {"boxes": BOXES, "attributes": {"hidden": torch.tensor([1, 0])}, "size": torch.tensor([20, 20])}
    batch = IMAGE[None], [target], torch.tensor([[4, 5]])
    with pytest.raises(InputError, match="labels_getter=2"):
        sanitize(labels_getter="1.attributes")(batch)
    assert sanitize(labels_getter=lambda batch: batch[2])(batch, roles={"1.attributes": "ignore"})[2][0].tolist() == [5]
    _, (kept,), labels = sanitize(labels_getter=["1.attributes", 2])(batch)
    assert (kept["attributes"]["hidden"].tolist(), kept["size"].tolist(), labels[0].tolist()) == ([0], [20, 20], [5])
    with pytest.raises(InputError, match="may be about the whole picture"):
        sanitize()({"image": IMAGE[None], "boxes": [BOXES], "label": torch.tensor([[1.0, 0]])})


def test_boxes_in_another_frame_are_noticed():
    with pytest.raises(InputError, match=r"canvas_size=\(40, 40\), but their image has \(20, 20\)"):
        sanitize()(IMAGE[None], [tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(40, 40))])
    for boxes, message in [(BOXES / 20, "all lie in 0..1"), (torch.tensor([[8.0, 8, 4, 4]]), "boxes_xywh")]:
        with pytest.raises(InputError, match=message):
            sanitize()({"image": IMAGE[None], "boxes": [boxes]})


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("key", ["keypoints", "label", "tags", "mask"])
def test_a_length_that_matches_decides_nothing(key, is_nested):
    item = {"keypoints": torch.full((2, 2), 10.0), "mask": IMAGE[:2]}.get(key, torch.tensor([1, 0]))

    def result(boxes, roles=None, **options):
        target = {"boxes": [boxes], key: [item]}
        batch = {"image": IMAGE[None]} | ({"target": target} if is_nested else target)
        batch = sanitize(**options)(batch, roles=roles)
        return len(batch.get("target", batch)[key][0])

    name = f"target.{key}" if is_nested else key
    with pytest.raises(InputError, match=f"labels_getter='{name}'"):
        result(BOXES)
    assert (result(BOXES[:1]), result(BOXES, {name: "ignore"}), result(BOXES, labels_getter=name)) == (2, 2, 1)
    with pytest.raises(InputError, match="must have an entry for each box"):
        result(BOXES[:1], labels_getter=name)


def test_the_usual_items_belong_to_their_own_boxes():
    people = {"boxes": BOXES, "keypoints": torch.full((2, 5, 3), 9.0), "area": torch.tensor([4.0, 16])}
    cars = {"boxes": BOXES.flip(0), "labels": torch.tensor([4, 5])}
    _, (people,), (kept,) = sanitize()(IMAGE[None], [people], [cars])
    assert (len(people["keypoints"]), people["area"].tolist(), kept["labels"].tolist()) == (1, [16], [4])
    with pytest.raises(InputError, match="a dict of their own"):
        sanitize()(IMAGE[None], [cars | {"more": BOXES}], roles={"1.more": "boxes"})
    with pytest.raises(InputError, match="must have an entry for each box"):
        sanitize()(IMAGE[None], [cars | {"labels": torch.tensor([1, 0, 1])}])
