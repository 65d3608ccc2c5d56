"""Whatever could be spatial moves with the image or is refused, and plain labels, ids and embeddings pass."""

import collections
import dataclasses
import io
import random
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError

FLIP = T.RandomHorizontalFlip(1)
NAMES = ["mask", "masks", "boxes", "keypoints", "label", "labels", "target", "y", "gt", "extra", "hr", "Ann", "data2"]


def png(array):
    Image.fromarray(array).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def random_map(rng, height, width):
    scale = rng.choice([1, 1, 2, 3, 0.5, 0.25, None])
    size = (rng.randint(12, 20), rng.randint(12, 20)) if scale is None else (int(height * scale), int(width * scale))
    plane = np.broadcast_to(np.arange(size[1], dtype=np.uint8), size).copy()
    bands = rng.choice([1, 2, 3, 7])
    forms = [
        lambda: plane,
        lambda: torch.from_numpy(plane).long(),
        lambda: torch.from_numpy(plane).float().repeat(bands, 1, 1),
        lambda: np.dstack([plane] * bands),
        lambda: tv_tensors.Mask(plane),
        lambda: tv_tensors.Image(plane),
        lambda: Image.fromarray(plane),
        lambda: [torch.from_numpy(plane)] * bands,
        lambda: png(plane),
        plane.tolist,
    ]
    return rng.choice(forms)()


def random_coordinates(rng, height, width):
    rows = np.array([[1.0, 2, 7, 9, 1]] * rng.randint(1, 4))[:, : rng.choice([2, 3, 4, 5])]
    boxes = [[1, 2, 7, 9]] * len(rows)
    forms = [
        lambda: rows,
        lambda: torch.from_numpy(rows).float(),
        lambda: torch.from_numpy(rows).long()[None],
        lambda: tv_tensors.BoundingBoxes(boxes, format=rng.choice(["XYXY", "XYWH"]), canvas_size=(height, width)),
        lambda: tv_tensors.KeyPoints(rows[:, :2], canvas_size=(height, width)),
        lambda: [{"bbox": box, "category_id": 3} for box in boxes],
        lambda: [{"x": 1.0, "y": 2.0}] * len(rows),
        lambda: list(map(tuple, rows.tolist())),
        rows.tolist,
    ]
    return rng.choice(forms)()


def random_flat_coordinates(rng, height, width):
    """A point, a box or landmarks: in pixels, whole or not, in 0..1, or about the centre."""
    shares = np.array([rng.uniform(0.55, 0.95) for _ in range(rng.choice([2, 3, 4, 5, 8, 51, 136]))])
    pixels = shares * min(height, width)
    values = rng.choice([shares, shares - 1, pixels, pixels.astype(np.int64)])
    return rng.choice([values, torch.from_numpy(values), values.tolist(), tuple(values.tolist())])


def random_container(rng, items):
    """With `items` by name, in their order."""
    forms = [
        lambda: items,
        lambda: collections.OrderedDict(items),
        lambda: tuple(items.values()),
        lambda: list(items.values()),
        lambda: collections.namedtuple("Fields", items)(**items),
        lambda: dataclasses.make_dataclass("Record", items)(**items),
    ]
    return rng.choice(forms + [lambda: types.SimpleNamespace(**items)] * ("image" not in items))()


def numbers_in(value):
    """In no particular order of axes, so that stacking changes nothing, but a flip does."""
    if isinstance(value, Image.Image | torch.Tensor | np.ndarray):
        return np.asarray(value).ravel().tolist()
    if isinstance(value, bytes):
        return numbers_in(Image.open(io.BytesIO(value)))
    if isinstance(value, int | float):
        return [value]
    members = (
        value.values()
        if isinstance(value, dict)
        else value
        if isinstance(value, list | tuple)
        else vars(value).values()
    )
    return [number for member in members for number in numbers_in(member)]


def second_item(batch):
    return list(
        batch.values()
        if isinstance(batch, dict)
        else batch
        if isinstance(batch, list | tuple)
        else vars(batch).values()
    )[1]


def random_sample(seed):
    rng = random.Random(seed)
    height, width = rng.choice([(24, 24), (24, 32), (40, 20)])
    target = rng.choice([random_map, random_coordinates, random_flat_coordinates])(rng, height, width)
    for _ in range(rng.choice([0, 0, 1, 2])):
        target = random_container(rng, {rng.choice(NAMES): target})
    image = torch.zeros(3, height, width, dtype=torch.uint8)
    return random_container(rng, {"image": image, rng.choice(NAMES): target}), rng.randint(1, 5)


def through(route, transform, samples):
    if route == "call":
        return transform(default_collate(samples))
    source = samples if route == "dataset" else DataLoader(samples, len(samples))
    return next(AugmentedDataModule(source, train_transform=transform, num_workers=0).batches())


@pytest.mark.parametrize("route", ["dataset", "loader", "call"])
def test_no_spatial_target_comes_back_unmoved_without_an_error(route):
    outcomes = collections.Counter()
    for seed in range(600):
        sample, count = random_sample(seed)
        try:
            default_collate([sample] if route != "dataset" else [0])
        except TypeError:  # torch itself cannot stack it
            continue
        try:
            flipped = through(route, FLIP, [sample] * count)
        except InputError:
            outcomes["refused"] += 1
            continue
        unmoved = through(route, T.Identity(), [sample] * count)
        assert numbers_in(second_item(flipped)) != numbers_in(second_item(unmoved)), seed
        outcomes["moved"] += 1
    assert min(outcomes["refused"], outcomes["moved"]) >= 10, outcomes


@pytest.mark.parametrize(
    "extra",
    [
        {"gt_bboxes": torch.zeros(2, 4)},
        {"landmarks": torch.zeros(2, 136)},
        {"target": torch.tensor([[1, 2, 9, 12], [0, 0, 20, 16]])},
        {"target": [[1, 2, 9, 12], [0, 0, 20, 16]]},
        {"object": {"bndbox": {"xmin": torch.ones(2), "ymin": torch.ones(2)}}},
        {"segmentation": [{"size": [16, 20], "counts": "a1b2"}] * 2},
        {"columns": torch.zeros(2, 2, 17)},
        {"context": torch.zeros(2, 77, 768)},
        {"label": torch.tensor([[0, 1, 5, 7], [1, 0, 4, 6]])},
        {"token_boxes": torch.zeros(2, 7, 4)},
        {"flat_mask": torch.zeros(2, 320)},
        {"instance_ids": torch.zeros(2, 8, 10)},
        {"features": torch.zeros(2, 64, 8, 10)},
        {"levels": [torch.zeros(2, side, side) for side in (5, 6, 7)]},
        {"ragged": torch.nested.nested_tensor([torch.zeros(1, 4), torch.zeros(3, 4)], layout=torch.jagged)},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_other_forms_are_refused_until_they_are_ignored(extra):
    batch, (key,) = {"image": torch.zeros(2, 3, 16, 20)} | extra, extra
    with pytest.raises(InputError, match=rf"no spatial role.*roles=\{{'{key}': 'ignore'"):
        T.RandomHorizontalFlip()(batch)
    assert T.Compose([FLIP], roles={key: "ignore"})(batch)[key] is batch[key]
    assert T.ColorJitter(0.4)(batch)[key] is batch[key]


@pytest.mark.parametrize("count", [1, 2, 4, 16])
def test_labels_ids_and_embeddings_pass(count):
    plain = {
        "label": torch.eye(4)[torch.arange(count) % 4],
        "several": torch.ones(count, 80),
        "column": torch.zeros(count, 1),
        "regression": torch.randn(count),
        "classes": torch.arange(3 * count).view(count, 3),
        "ids": torch.arange(4 * count).view(count, 4),
        "embedding": torch.zeros(count, 256),
        "pooled_embeds": torch.zeros(count, 512, 1, 1),
        "contextTokens": torch.zeros(count, 77, 768),
        "token_embeddings": torch.zeros(count, 10, 24),
        "text": {"input_ids": torch.zeros(count, 5, 7), "mask": torch.ones(count, 77)},
        "attention_mask": torch.ones(count, 1, 9, 9),
        "masks": torch.ones(count, 77),
        "meta": [{"path": Path("a.png"), "size": (16, 16), "depth": 3, "center": 1, "tags": ["a"]}] * count,
        "box_labels": [torch.zeros(row) for row in range(count)],
        "note": None,
    }
    result = T.RandomHorizontalFlip()({"image": torch.zeros(count, 3, 16, 16)} | plain)
    assert all(result[key] is item for key, item in plain.items())


def test_the_advice_works():
    batch = torch.zeros(2, 3, 8, 10), {"extra": {"depth": torch.rand(2, 8, 10)}}
    with pytest.raises(InputError, match="roles=.'1.extra.depth': 'mask'"):
        FLIP(batch)
    moved = FLIP(batch, roles={"1.extra.depth": "mask"})[1]["extra"]["depth"]
    assert torch.equal(moved, batch[1]["extra"]["depth"].flip(-1))


@pytest.mark.parametrize(
    "extra",
    [
        {"annotation": {"object": [{"name": ["cat"] * 2, "bndbox": {"xmin": ["1", "2"], "ymin": ["3", "4"]}}]}},
        {"bbox": ["[1, 2, 9, 12]"] * 2},
        dict.fromkeys(["x1", "y1", "x2", "y2"], torch.ones(2)),
        dict.fromkeys(["left_eye_x", "left_eye_y"], (1.0, 2.0)),
        dict.fromkeys(["noseX", "noseY"], torch.ones(2)),
        {"faces": [[{"left": 1, "top": 2, "width": 3, "height": 4}]] * 2},
        {"text_regions": torch.zeros(2, 3, 4)},
        {"text": {"gt": torch.zeros(2, 3, 4)}},
        {"landmark_labels": torch.full((2, 136), 7.5)},
        {"target": torch.zeros(2, 5, 56)},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_coordinates_as_text_in_columns_and_under_misleading_names_are_refused(extra):
    batch = {"image": torch.zeros(2, 3, 16, 20)} | extra
    with pytest.raises(InputError, match="no spatial role"):
        FLIP(batch)
    FLIP(batch, roles=dict.fromkeys(extra, "ignore"))


def test_what_only_resembles_coordinates_passes():
    plain = {
        "text_embeddings": torch.zeros(2, 32, 32),
        "class_ids": torch.tensor([[0, 1, 5, 7], [1, 0, 4, 6]]),
        "joint_angles": torch.zeros(2, 6),
        "center": torch.eye(5)[:2],
        "original_sizes": torch.ones(2, 1, 2),
        "bbox_file": ["1.xml", "2.xml"],
    }
    result = T.RandomHorizontalFlip()({"image": torch.zeros(2, 3, 64, 64)} | plain)
    assert all(result[key] is item for key, item in plain.items())


@pytest.mark.parametrize("route", ["dataset", "loader", "call"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_labels_pass_as_tensors_arrays_and_lists(route, count):
    rows = [torch.tensor([0, 1, 1]), torch.tensor([True, False]), torch.tensor([0.2, 0.7, 0.1]), torch.tensor([5.5])]
    for row in rows:
        for label in (row, row.numpy(), row.tolist()):
            through(route, FLIP, [(torch.zeros(3, 8, 8), label)] * count)
    FLIP(torch.zeros(count, 3, 8, 8), torch.randn(count, 1000).softmax(1).bfloat16())


@pytest.mark.parametrize("later", [torch.tensor([[3, 5]]), torch.tensor([[0.3, 0.5]]), torch.tensor([[-0.5, 1.5]])])
def test_every_batch_is_checked_until_the_item_has_a_role(later):
    flip, images = T.RandomHorizontalFlip(), torch.zeros(1, 3, 8, 8)
    flip(images, torch.tensor([[0, 1]]))
    with pytest.raises(InputError, match="or 'label' if it is one"):
        flip(images, later)
    with pytest.raises(InputError, match="no spatial role"):
        T.Compose([T.MixUp(), flip])(images, later)
    assert flip(images, later, roles={1: "label"})[1] is later


def test_a_number_for_each_box_passes_and_a_flat_box_beside_them_does_not():
    def target(count, **more):
        return {"boxes": torch.tensor([[1.0, 1, 5, 5]] * count), "depths": torch.rand(count) + 2} | more

    images = torch.zeros(2, 3, 8, 8)
    FLIP(images, [target(count, orig_size=torch.tensor([8, 8])) for count in (2, 4)])
    with pytest.raises(InputError, match="'1.crop' could be boxes"):
        FLIP(images, [target(count, crop=torch.tensor([1, 1, 5, 5])) for count in (2, 4)])
