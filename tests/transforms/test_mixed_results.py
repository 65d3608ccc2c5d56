"""Results of mixed sizes, the way back to them, and a fill for each item."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import lit_aug.transforms as T
from lit_aug.core.errors import InputError
from lit_aug.datasets.images.collate import collate

SIZES = [(40, 56), (30, 44), (36, 20)]


@pytest.fixture
def samples(photos):
    pictures = [photo[:, :height, :width] for photo, (height, width) in zip(photos, SIZES, strict=False)]
    return [{"image": each, "mask": each[0] // 64, "boxes": torch.tensor([[2.0, 4, 18, 28]])} for each in pictures]


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("flat", [True, False])
def test_each_sample_sits_in_its_corner_as_it_would_come_alone(backend, flat, samples):
    steps, keys = [T.RandomShortestSize([24, 31, 40]), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25)], [3, 4, 5]
    pipeline = T.Compose([*steps, T.PadToLargest(32, mask_fill=255)], roles={"sizes": "sizes"}, backend=backend)
    batch, sizes = collate(samples, flat=flat)
    # The item tells the sizes of a padded batch, as the argument does.
    result = pipeline(batch if flat else batch | {"sizes": sizes}, seed=torch.tensor(keys))
    assert list(result["image"].shape[2:]) == (-(-result["sizes"].amax(0) // 32) * 32).tolist()
    for row, sample in enumerate(samples):
        alone = T.Compose(steps)({key: item[None] for key, item in sample.items()}, seed=torch.tensor([keys[row]]))
        height, width = alone["mask"].shape[1:]
        assert result["sizes"][row].tolist() == [height, width]
        margins = 0, result["mask"].shape[2] - width, 0, result["mask"].shape[1] - height
        assert_close(result["image"][row], F.pad(alone["image"][0], margins), atol=1e-4, rtol=0)
        assert_close(result["mask"][row], F.pad(alone["mask"][0], margins, value=255))
        assert_close(result["boxes"][row], alone["boxes"][0])


def test_sizes_follow_in_nested_targets_and_views(photos):
    targets = [{"boxes": torch.tensor([[2.0, 2, 9, 9]]), "size": torch.tensor(size)} for size in SIZES]
    _, moved = T.Compose([T.Resize(10), T.PadToLargest()], roles={"1.size": "sizes"})((photos[:3], targets))
    assert [each["size"].tolist() for each in moved] == [[10, 14], [10, 14], [18, 10]]
    views = T.Compose([T.MultiView([T.CenterCrop(4), T.Resize(20)])], roles={"sizes": "sizes"})({"image": photos[:1]})
    assert [each.tolist() for each in views["sizes"]] == [[[4, 4]], [[20, 28]]]


@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_picture_is_as_large_as_what_it_shows(seed):
    steps = [T.RandomResize(10, 31), T.PadToLargest(8), T.MixUp(num_classes=4, p=0.6)]
    batch = T.Compose(steps, roles={"sizes": "sizes"})(
        {"image": torch.ones(4, 1, 20, 40), "label": torch.arange(4)}, seed=seed
    )
    assert batch["sizes"].tolist() == [(each[0].nonzero().amax(0) + 1).tolist() for each in batch["image"]]


def test_nothing_may_move_after_padding_to_the_largest(photos):
    with pytest.raises(InputError, match="RandomHorizontalFlip would move the pictures out of PadToLargest's corner"):
        T.Compose([T.PadToLargest(), T.RandomHorizontalFlip()])(photos)


@pytest.mark.parametrize("stride", [1, 4, 7])
def test_coarse_scores_go_back_to_originals_of_mixed_sizes(stride, samples):
    batch, sizes = collate(samples)
    pipeline = T.Compose([T.Resize(32), T.RandomHorizontalFlip(1), T.PadToLargest(16)], roles={"sizes": "sizes"})
    result, geometry = pipeline(batch, sizes=sizes, return_geometry=True)
    scores = F.avg_pool2d(result["image"], stride, ceil_mode=True)
    back, labels = geometry.inverse().apply(scores), geometry.inverse().move_mask(scores.argmax(1))
    for row, (size, (height, width)) in enumerate(zip(SIZES, result["sizes"].tolist(), strict=True)):

        def undone(maps, size=size, own=(..., slice(height), slice(width)), **how):
            return F.interpolate(F.interpolate(maps, result["image"].shape[2:], **how)[own].flip(-1), size, **how)[0]

        assert_close(back[row], undone(scores[row, None], mode="bilinear", antialias=True), atol=1e-4, rtol=0)
        expected = undone(scores[row, None].argmax(1, keepdim=True).double(), mode="nearest-exact")[0]
        assert (labels[row] != expected).float().mean() < 0.02  # ties between two pixels


def test_a_size_that_is_no_stride_is_refused(photos):
    _, geometry = T.RandomHorizontalFlip()(photos, return_geometry=True)
    with pytest.raises(InputError, match=r"size \(40, 56\), or for predictions at a stride"):
        geometry.inverse().apply(torch.zeros(4, 2, 20, 14))
    with pytest.raises(InputError, match=r"size \(40, 56\), got"):
        geometry.apply(torch.zeros(4, 2, 20, 28))


def test_each_view_has_its_geometry(photos):
    pipeline = T.Compose([T.RandomHorizontalFlip(), T.TenCrop(30)])
    views, geometries = pipeline(photos, seed=0, return_geometry=True)
    assert_close([each.apply(photos) for each in geometries], list(views))
    shown = geometries.inverse().apply([torch.ones_like(view) for view in views])
    assert_close(sum(geometries.inverse().apply(views)) / sum(shown), photos / 255)
    with pytest.raises(InputError, match="10 views"):
        geometries.inverse().apply(views[0])


LOSING = [
    T.RandomRotation((40, 40)),
    T.RandomCrop(16),
    T.CenterCrop(20),
    T.RandomPerspective(0.6, p=1),
    T.ElasticTransform(300.0),
    T.RandomResizedCrop(32, scale=(0.2, 0.3)),
]


@pytest.mark.parametrize("step", LOSING, ids=repr)
def test_what_cannot_come_back_is_never_class_0(step):
    moved, geometry = T.Compose([step, T.CenterCrop(14)])(torch.rand(1, 3, 32, 32), seed=3, return_geometry=True)
    ones, inverse = torch.ones(1, 14, 14, dtype=torch.long), geometry.inverse()
    assert inverse.move_mask(ones).unique().tolist() == [1, 255]
    assert inverse.move_mask(ones, fill=-100).unique().tolist() == [-100, 1]
    assert inverse.move_mask(ones.char()).unique().tolist() == [-1, 1]
    both = inverse.apply({"image": moved, "mask": ones, "masks": [ones.byte()]})
    assert (both["mask"].unique().tolist(), both["masks"][0].unique().tolist()) == ([1, 255], [0, 1])
    _, geometry = T.Compose([step, T.CenterCrop(14, mask_fill=999)])(torch.rand(1, 3, 32, 32), return_geometry=True)
    assert geometry.inverse().move_mask(ones).unique().tolist() == [1, 999]


@pytest.mark.parametrize("backend", ["torch", "numba", "triton"])
@pytest.mark.parametrize("fill", [255, {"mask": 255, "masks": 0}, {"1.mask": 255}], ids=str)
def test_an_ignore_label_never_lands_in_an_instance_mask(fill, backend, request):
    device = request.getfixturevalue("triton_device") if backend == "triton" else "cpu"
    ones = torch.ones(2, 12, 12, dtype=torch.uint8, device=device)
    steps = [T.RandomRotation((30, 30), mask_fill=fill), T.RandomPerspective(p=1, mask_fill=fill)]
    for step in [*steps, T.Pad(2, mask_fill=fill), T.NamedOp("Rotate", mask_fill=fill)]:
        _, target = T.Compose([step], backend=backend)(
            (ones[:, None], {"mask": ones, "masks": [ones, ones[:1]]}), seed=1
        )
        assert target["mask"].unique().tolist() == [1, 255]
        assert torch.cat(target["masks"]).unique().tolist() == [0, 1]


def test_each_item_has_its_own_fill():
    ones, roles = torch.ones(1, 1, 2, 2), {"parts": "mask", "depth": "paired", "other": "mask"}
    batch = {"image": ones, "parts": ones[0], "depth": ones, "other": ones[0]}
    pipeline = T.Compose([T.Pad(1, mask_fill={"parts": 7, "depth": -1, "mask": 255})], roles=roles)
    assert [float(each.flatten()[0]) for each in pipeline(batch).values()] == [0, 7, -1, 255]
    with pytest.raises(InputError, match=r"fills for \['parts'\], but none for the mask at 'other'"):
        T.Compose([T.Pad(1, mask_fill={"parts": 7})], roles=roles)(batch)


@pytest.mark.parametrize(
    ("key", "fill"), [("mask", 254), ("mask", {"mask": 254, "masks": 0}), ("parts", {"parts": 254})], ids=str
)
def test_a_geometry_gives_each_kind_of_mask_its_fill(key, fill):
    ones = torch.ones(1, 12, 12, dtype=torch.uint8)
    pipeline = T.Compose([T.RandomRotation((45, 45), mask_fill=fill)], roles={key: "mask"})
    _, geometry = pipeline({"image": ones[None], key: ones, "masks": [ones]}, return_geometry=True)
    for each in (geometry, geometry.inverse()):
        assert each.move_mask(ones).unique().tolist() == [1, 254]
        assert each.move_mask([ones])[0].unique().tolist() == [0, 1]
    assert geometry.inverse().move_mask(ones.bool()).unique().tolist() == [False, True]


def test_an_inverse_fills_a_mask_that_the_pipeline_did_not_name():
    ones = torch.ones(1, 1, 12, 12)
    pipeline = T.Compose([T.RandomRotation((45, 45), mask_fill={"depth": -1})], roles={"depth": "paired"})
    _, geometry = pipeline({"image": ones, "depth": ones}, return_geometry=True)
    assert geometry.inverse().move_mask(ones[0].long()).unique().tolist() == [1, 255]
