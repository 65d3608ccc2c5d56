"""Recipes with targets, clips and cameras, through data modules and into models from elsewhere."""

import gc
import weakref

import lightning as L
import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, IterableDataset
from torchvision import models, tv_tensors
from torchvision.models import detection

import lit_aug
import lit_aug.transforms as T
from lit_aug import recipes
from lit_aug.core.config import to_config
from lit_aug.core.errors import InputError
from lit_aug.core.nested import leaves_in
from lit_aug.core.ragged import Ragged
from lit_aug.datasets.images.collate import collate
from tests.datamodules.kit import quiet_trainer
from tests.transforms.examples import rebuilt_copies


def picture(number, *leading):
    """Noise with a bright box, in a size of its own, and the box's mask."""
    generator, (height, width) = torch.Generator().manual_seed(number), (60 + 4 * number, 90 - 6 * number)
    mask = torch.zeros(height, width, dtype=torch.uint8)
    mask[10:40, 8 + number : 40] = 1
    return torch.randint(100, (*leading, 3, height, width), generator=generator).byte() + 150 * mask, mask


def with_objects(number):
    image, mask = picture(number)
    count = int(number != 2)
    boxes = torch.tensor([[8.0 + number, 10, 40, 40]])[:count]
    return image, {"boxes": boxes, "labels": torch.ones(count, dtype=torch.long), "masks": mask[None][:count]}


def scan(number):
    mask = torch.zeros(40 + number, 70, 80, dtype=torch.uint8)
    mask[20:24, 50:56, 30 + number : 40] = 1
    return torch.randn(2, *mask.shape, generator=torch.Generator().manual_seed(number)) + 3 * mask, mask


def segmenter():
    network = models.segmentation.lraspp_mobilenet_v3_large(num_classes=2, weights_backbone=None)
    return network, lambda images, masks: cross_entropy(network(images)["out"], masks.long(), ignore_index=255)


def detector(has_masks):
    backbone = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU())
    backbone.out_channels, anchors = 8, detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    sizes = {"min_size": 64, "max_size": 64, "rpn_post_nms_top_n_train": 4}
    network = (detection.MaskRCNN if has_masks else detection.FasterRCNN)(
        backbone, 2, rpn_anchor_generator=anchors, **sizes
    )
    return network, lambda images, targets: sum(network(list(images), targets).values())


def scan_segmenter():
    network = pytest.importorskip("monai").networks.nets.UNet(3, 2, 2, (4, 8), (2,))
    return network, lambda scans, masks: cross_entropy(network(scans), masks.long())


def clip_classifier():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    network = transformers.VideoMAEForVideoClassification(
        transformers.VideoMAEConfig(image_size=32, num_frames=4, **sizes)
    )
    return network, lambda clips, labels: cross_entropy(network(clips).logits, labels)


JOBS = {
    "segmentation": ({"size": 64}, picture, segmenter),
    "ssd": ({"size": 64}, with_objects, lambda: detector(False)),
    "large_scale_jitter": ({"size": 64}, with_objects, lambda: detector(True)),
    "nnunet": ({"patch_size": [8, 12, 16]}, scan, scan_segmenter),
    "videomae": ({"size": 32, "num_classes": 2}, lambda number: (picture(number, 4)[0], number % 2), clip_classifier),
}
every = pytest.mark.parametrize("name", JOBS)


def job(name):
    arguments, sample, _ = JOBS[name]
    return getattr(recipes, name)(**arguments), [sample(number) for number in range(6)]


class Outside(L.LightningModule):
    def __init__(self, network, loss):
        super().__init__()
        self.network, self.loss, self.losses = network, loss, []

    def training_step(self, batch, batch_idx):
        self.losses.append(self.loss(*batch))
        return self.losses[-1]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


@every
def test_a_recipe_from_yaml_trains_a_model_from_elsewhere(name, tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text(yaml.safe_dump({"class_path": f"lit_aug.recipes.{name}", "init_args": JOBS[name][0]}))
    pipeline, samples = job(name)
    pipelines = pipeline, T.load_transform(path), *rebuilt_copies(pipeline)
    first, *others = (
        next(lit_aug.AugmentedDataModule(samples, train_transform=each, seed=0).batches()) for each in pipelines
    )
    torch.testing.assert_close(others, [first] * len(others), rtol=0, atol=0)
    assert [to_config(each) for each in pipelines] == [to_config(pipeline)] * len(pipelines)
    model = Outside(*JOBS[name][2]())
    before = [each.detach().clone() for each in model.parameters()]
    quiet_trainer().fit(model, lit_aug.AugmentedDataModule(samples, train_transform=pipeline, batch_size=2))
    assert len(model.losses) == 3
    assert torch.stack(model.losses).isfinite().all()
    assert not all(map(torch.equal, before, model.parameters()))


def batches(samples, pipeline, **options):
    return list(
        lit_aug.AugmentedDataModule(samples, train_transform=pipeline, batch_size=3, seed=0, **options).batches()
    )


class Unplanned(T.Compose):
    """Its own `forward` keeps workers from preparing it."""

    def forward(self, *batch, **options):
        return super().forward(*batch, **options)


@every
def test_windows_workers_and_whole_pictures_give_the_same_batches(name):
    pipeline, samples = job(name)
    expected = batches(samples, Unplanned([pipeline]), num_workers=0)
    for options in ({"num_workers": 0}, {"num_workers": 1}, {"on_device": True}, {"cache": "memory"}):
        assert_close(batches(samples, pipeline, **options), expected, atol=1e-4, rtol=0)


class Streamed(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


@every
@pytest.mark.parametrize("source", ["dataset", "stream", "on_device", "schedule"])
def test_nothing_is_read_from_the_device(name, source):
    pipeline, samples = job(name)
    if source == "schedule":  # a later stage looks at what this one does not
        pipeline = lit_aug.Schedule({0: T.Compose([T.CenterCrop(8)], roles=pipeline.roles), 1: pipeline})
    data = lit_aug.AugmentedDataModule(
        Streamed(samples) if source == "stream" else samples, train_transform=pipeline, on_device=source == "on_device"
    )
    (batch,) = data.loader("train", "meta")
    moved = [batch[0], *([each["boxes"] for each in batch[1]] if isinstance(batch[1], list) else batch[1:])]
    assert all(each.is_meta for each in moved)


@every
def test_triton_leaves_no_op_on_an_image_to_torch(name, triton_device):
    from tests.engine.interpreter import TorchOps

    small = {"patch_size": [4, 6, 8]} if name == "nnunet" else {"size": 16}
    pipeline = getattr(recipes, name)(**JOBS[name][0] | small)
    samples = [JOBS[name][1](number) for number in range(2)]
    if name == "videomae":  # the interpreter is slow
        samples = [(clip[:2, :, ::4, ::4], label) for clip, label in samples]
    for each in pipeline.modules():
        if name == "nnunet" and isinstance(each, T.Transform) and each.p < 1:
            each.p = 1
    (images, targets), _ = collate(samples, pipeline.roles, flat=True)
    on_triton, sent = T.Compose([pipeline], backend="triton"), images.to(triton_device)
    on_triton._checks_made = frozenset({"range", "targets"})  # which the first call makes
    with TorchOps() as ops:
        result = on_triton((sent, targets), seed=0)
    assert "on torch" not in on_triton.explain((images, targets))
    sizes = {images.pixels.numel(), result[0].numel()}
    assert not [call for call, shapes in ops.calls if sizes & {shape.numel() for shape in shapes}]
    for found, expected in zip(tree_leaves(result), tree_leaves(pipeline((images, targets), seed=0)), strict=True):
        assert ((found.cpu().float() - expected).abs() > 0.02).float().mean().nan_to_num() < 0.01


@every
def test_a_result_is_freed_at_once(name):
    pipeline, samples = job(name)
    batch, _ = collate(samples, pipeline.roles, flat=True)
    gc.disable()
    try:
        result = weakref.ref(pipeline(batch)[0])
    finally:
        gc.enable()
    assert result() is None


def test_a_patch_is_all_that_leaves_the_worker():
    mask = torch.zeros(120, 130, 140, dtype=torch.uint8)
    mask[90:95, 100:110, 110:115] = 1
    data = lit_aug.AugmentedDataModule(
        [(mask[None].float(), mask)] * 24, train_transform=recipes.nnunet(12), num_workers=0
    )
    data.setup("fit")
    loader = data.train_dataloader()
    data._work_ahead(loader, torch.device("cpu"))
    (envelope,) = loader
    windows = [pictures.sizes for _, pictures in leaves_in(envelope.contents, Ragged)]
    assert len(windows) == 2
    assert 12 * 1.3 < np.max(windows) < 12 * 3  # some are turned or zoomed
    scans, masks = data.finish(envelope, 0)
    assert 4 <= masks.flatten(1).any(1).sum() <= 16
    assert ((scans[:, 0] > 0.5) == masks).float().mean() > 0.95


def test_a_pipeline_that_changes_under_way_still_sees_whole_masks():
    samples, roles = [scan(number) for number in range(6)], {1: "mask"}
    data = lit_aug.AugmentedDataModule(
        samples, train_transform=T.Compose([T.RandomCrop(5, foreground=0.01)], roles=roles), batch_size=1, num_workers=1
    )
    for number, (_, masks) in enumerate(data.batches()):
        assert number == 0 or masks[0, 2, 2, 2] == 1
        data.train_transform.transforms[0].foreground = 1


@pytest.mark.parametrize("form", ["typed", "array", "frames", "loader"])
def test_clips_come_as_decoders_give_them(form):
    clips = [picture(number, 4)[0] for number in range(3)]
    given = {
        "array": lambda clip: clip.movedim(1, -1).numpy(),
        "frames": lambda clip: [Image.fromarray(frame) for frame in clip.movedim(1, -1).numpy()],
    }.get(form, tv_tensors.Video)
    samples = [(given(clip), 0) for clip in clips]
    pipeline = T.Compose([T.CenterCrop(20)], roles={0: "video"} if form in ("array", "frames") else None)
    data = lit_aug.AugmentedDataModule(
        val=DataLoader(samples, 3) if form == "loader" else samples, eval_transform=pipeline
    )
    found, _ = next(data.batches("val"))
    assert_close(found, torch.stack([T.CenterCrop(20)(clip) for clip in clips]))


def test_a_collate_fn_that_loses_the_type_is_refused():
    samples = [(tv_tensors.Video(torch.zeros(2, 2, 8, 8)), 0)]
    with pytest.raises(InputError, match="type Video.*roles"):
        batches(samples, T.RandomHorizontalFlip(), collate_fn=lambda samples: torch.stack([samples[0][0]]))


@pytest.mark.parametrize("options", [{"num_workers": 0}, {"num_workers": 1}], ids=str)
def test_cameras_of_any_sizes_go_through_a_data_module(options):
    def sample(number):
        (wrist, mask), front = picture(number), picture(5 - number, 2)[0]
        items = {"wrist": Image.fromarray(wrist.movedim(0, -1).numpy()), "wrist_mask": mask.numpy(), "front": front}
        return items | {"action": torch.full((4, 7), float(number))}

    wrist = T.Compose([T.RandomCrop(5, foreground=1)], roles={"wrist_mask": "mask"})
    cameras = T.PerItem({"wrist": wrist, "front": T.Compose([T.RandomResizedCrop(12)], roles={0: "video"})})
    data = lit_aug.AugmentedDataModule(
        *[list(map(sample, range(6)))] * 2, train_transform=cameras, batch_size=3, **options
    )
    for batch in data.batches():
        assert batch["front"].shape == (3, 2, 3, 12, 12)
        assert_close(batch["wrist"][:, 0] >= 150 / 255, batch["wrist_mask"] == 1)
        assert batch["wrist_mask"][:, 2, 2].all()
    for batch in data.loader("train", "meta"):
        assert batch["wrist_mask"].is_meta
    evaluated = next(data.batches("val"))  # whose pipeline follows from training's
    assert (evaluated["wrist"].shape, evaluated["front"].shape) == ((3, 3, 5, 5), (3, 2, 3, 12, 12))
    assert evaluated["action"][:, 0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"load_size": 32}, {"on_device": True}], ids=str)
def test_a_batch_carries_each_pictures_true_size(options):
    samples = [{"image": (image := picture(number)[0]), "size": tuple(image.shape[1:])} for number in range(3)]
    pipeline = T.Compose([T.Resize(30), T.PadToLargest(8)], roles={"size": "sizes", "also": "sizes"})
    (batch,) = lit_aug.AugmentedDataModule(val=samples, eval_transform=pipeline, **options).loader("val", "meta")
    assert batch["size"].tolist() == batch["also"].tolist()
    assert_close(batch["size"], torch.tensor([[30, 45], [30, 39], [30, 34]]), atol=1, rtol=0)
    assert batch["image"].shape == (3, 3, 32, 48)
