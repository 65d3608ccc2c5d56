"""MetricTracker(task="detection"), and metrics that take lists of dicts."""

import json
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from torchmetrics import Metric
from torchmetrics.detection import IntersectionOverUnion, MeanAveragePrecision
from torchvision import tv_tensors
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import box_convert

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError, MetricTracker, MissingDependencyError
from tests.callbacks.dense import Detector, coco_scores, numbered, numbers, scenes
from tests.callbacks.helpers import Plain, trainer, validate
from tests.cli.runs import csv_rows, lit_aug
from tests.versions import WEIGHTS_ONLY

PREDS, TARGETS = scenes()


def expected(preds=PREDS, targets=TARGETS, **options):
    return pytest.approx(coco_scores(preds, targets, **options), abs=1e-6)


def pairs(targets=TARGETS):
    return [(numbered(index), target) for index, target in enumerate(targets)]


def zipped(targets=TARGETS):
    return DataLoader(pairs(targets), 4, collate_fn=lambda samples: tuple(zip(*samples, strict=True)))


def ours(samples, *steps, roles=None):
    pipeline = T.Compose(steps, roles=roles) if steps or roles else None
    return AugmentedDataModule(val=samples, batch_size=4, eval_transform=pipeline)


def scores(data, module=None, task="detection", **options):
    return numbers(validate(MetricTracker(task, **options), module or Detector(PREDS), data))


def converted(records, layout):
    return [each | {"boxes": box_convert(each["boxes"], "xyxy", layout)} for each in records]


def padded(record, fill=0):
    extra = 6 - len(record["boxes"])
    return {key: torch.cat([item.new_full((extra, *item.shape[1:]), fill), item]) for key, item in record.items()}


def returns_both(preds, batch):
    return {"preds": preds, "target": batch[1]}


@pytest.mark.parametrize("returns", [lambda *_: None, lambda preds, _: {"preds": preds}, returns_both])
@pytest.mark.parametrize("data", [zipped, lambda: ours(pairs())])
def test_equals_pycocotools(returns, data):
    names = ["cat", "dog", "owl"]
    assert scores(data(), Detector(PREDS, returns), classes=names) == expected(names=names)


def test_the_steps_own_list_counts_before_the_networks_and_extract_before_both():
    def best(preds, batch):
        return [{key: item[:2] for key, item in each.items()} for each in preds]

    assert scores(zipped(), Detector(PREDS, best)) == expected(best(PREDS, None))
    alone = scores(zipped(), Detector(PREDS, best), None, metrics={"coco": MeanAveragePrecision(class_metrics=True)})
    assert alone == expected(best(PREDS, None), prefix="val/coco/")
    assert scores(zipped(), extract=lambda preds, batch: (best(preds, batch), batch[1])) == expected(best(PREDS, None))


@pytest.mark.parametrize("form", [dict, padded, lambda record: padded(record, -1)])
@pytest.mark.parametrize("nested", [False, True])
def test_boxes_beside_the_image_and_their_padding(form, nested):
    targets = [{"target": form(each)} if nested else form(each) for each in TARGETS]
    samples = [{"image": numbered(index), **target} for index, target in enumerate(targets)]
    assert scores(ours(samples)) == expected()
    if form is not dict:
        assert scores(DataLoader(samples, 4)) == expected()


def test_a_box_that_left_the_picture_is_not_missed():
    target = {"boxes": torch.tensor([[0.0, 0, 9, 9], [50, 50, 70, 70]]), "labels": torch.tensor([1, 1])}
    found = {"boxes": torch.tensor([[18.0, 18, 38, 38]]), "labels": torch.tensor([1]), "scores": torch.ones(1)}
    assert scores(ours(pairs([target]), T.CenterCrop(64)), Detector([found]))["val/map"] == 1


@pytest.mark.parametrize("layout", ["xywh", "cxcywh"])
@pytest.mark.parametrize("returns", [lambda *_: None, returns_both])
def test_formats_by_role_and_by_type(layout, returns):
    module, targets = Detector(PREDS, returns), converted(TARGETS, layout)
    assert scores(ours(pairs(targets), roles={"1.boxes": f"boxes_{layout}"}), module) == expected()
    options = {"format": layout, "canvas_size": (128, 128)}
    typed = [each | {"boxes": tv_tensors.BoundingBoxes(each["boxes"], **options)} for each in targets]
    assert scores(ours(pairs(typed)), module) == expected()
    assert scores(zipped(typed), module) == expected()


def test_a_role_names_stacked_boxes_and_not_what_the_step_made_of_them():
    def corners(preds, batch):
        boxes = box_convert(batch["bbox"], "xywh", "xyxy")
        return {
            "preds": preds,
            "target": [{"boxes": b, "labels": c} for b, c in zip(boxes, batch["labels"], strict=True)],
        }

    targets = map(padded, converted(TARGETS, "xywh"))
    samples = [
        {"image": numbered(i), "bbox": each["boxes"], "labels": each["labels"]} for i, each in enumerate(targets)
    ]
    for module in (Detector(PREDS), Detector(PREDS, corners)):
        assert scores(ours(samples, roles={"bbox": "boxes_xywh"}), module) == expected()


def test_crowds_are_not_missed():
    targets = [each | {"iscrowd": (torch.arange(len(each["labels"])) == 1).long()} for each in TARGETS]
    assert coco_scores(PREDS, targets) != expected()
    assert scores(ours(pairs(targets))) == expected(targets=targets)


@pytest.mark.parametrize("task", [None, "detection"])
@pytest.mark.parametrize("layout", ["xyxy", "xywh"])
def test_added_metrics_take_the_lists_in_their_format(task, layout):
    metrics = {"coco": MeanAveragePrecision(layout, class_metrics=True), "boxes": IntersectionOverUnion(layout)}
    found = scores(zipped(converted(TARGETS, layout)), Detector(converted(PREDS, layout)), task, metrics=metrics)
    assert found.pop("val/boxes/iou") == pytest.approx(float(IntersectionOverUnion()(PREDS, TARGETS)["iou"]))
    preset = coco_scores(PREDS, TARGETS) if task else {}
    assert found == pytest.approx(preset | coco_scores(PREDS, TARGETS, prefix="val/coco/"), abs=1e-6)


def test_dicts_need_hold_no_boxes():
    class SameText(Metric):
        def __init__(self):
            super().__init__()
            self.add_state("same", torch.tensor(0), "sum")

        def update(self, preds, target):
            self.same += sum(a["text"] == b["text"] for a, b in zip(preds, target, strict=True))

        def compute(self):
            return self.same

    module = Detector([{"text": text} for text in "abcde"], lambda preds, _: {"preds": preds})
    assert scores(zipped([{"text": text} for text in "abxdy"]), module, None, metrics=SameText()) == {
        "val/same_text": 3
    }


def test_nothing_found_scores_zero_and_nan_scores_nan():
    nothing = {"boxes": torch.tensor([]), "labels": torch.tensor([]), "scores": torch.tensor([])}
    assert set(scores(zipped(), Detector([nothing] * 9)).values()) == {0}
    assert scores(zipped(), Detector([each | {"scores": each["scores"] * torch.nan} for each in PREDS])) == {}


def changed(**items):
    return Detector([each | {key: change(each[key]) for key, change in items.items()} for each in PREDS])


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (Detector(TARGETS), {}, r"'scores'\] in each prediction, got \['boxes', 'labels'\]"),
        (changed(boxes=lambda boxes: boxes.repeat(1, 2)), {}, r"boxes \(N, 4\).*\(5, 8\)"),
        (changed(labels=lambda labels: labels[1:]), {}, r"labels torch.int64 \(4,\)"),
        (changed(labels=torch.Tensor.float), {}, "whole labels"),
        (changed(labels=torch.Tensor.tolist), {}, "'labels' of each prediction as a tensor, got a list"),
        (Detector(PREDS, lambda preds, _: preds[1:]), {}, "for each target, got 3 and 4"),
        (Detector(PREDS, lambda preds, _: {"preds": preds[0]}), {}, "'preds' as a list"),
        (Detector(PREDS, lambda *_: {"preds": torch.ones(4)}), {}, "got a tensor"),
        (Detector(PREDS, lambda preds, _: {"preds": preds, "target": torch.ones(4)}), {}, "'target' must be a list"),
        (Plain(), {}, "validation_step: .*no list of dicts"),
        (None, {"classes": ["cat", "dog"]}, "label 2, but the 2 class names.*'background'"),
        (None, {"task": None}, "pass task='detection' or metrics="),
        (None, {"task": "classification"}, "classification needs tensors"),
        (None, {"metrics": [MeanAveragePrecision("xywh"), IntersectionOverUnion()]}, "one box_format"),
    ],
)
def test_bad_input_is_named(module, options, message):
    with pytest.raises(InputError, match=message):
        scores(zipped(), module, **options)


def test_a_missing_back_end_is_named_at_once(monkeypatch):
    for name in ("pycocotools", "faster_coco_eval"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingDependencyError, match="pip install .*pycocotools"):
        MetricTracker("detection")


class Torchvisions(Plain):
    """Gives losses in training, and boxes in evaluation."""

    def __init__(self):
        backbone = torch.nn.Conv2d(3, 32, 16, 16)
        backbone.out_channels = 32
        anchors = AnchorGenerator(((16,),), ((1.0,),))
        super().__init__(FCOS(backbone, 3, 128, 128, anchor_generator=anchors, score_thresh=0))
        self.seen = {}

    def training_step(self, batch, batch_idx):
        return sum(self.net(*batch).values())

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.seen[dataloader_idx, batch_idx] = self.net(batch[0])


def test_a_torchvision_detector_with_the_sanity_check_two_loaders_and_a_resume():
    def fit(epochs, **options):
        module, tracker = Torchvisions(), MetricTracker("detection")
        run = trainer(tracker, max_epochs=epochs, num_sanity_val_steps=1)
        run.fit(module, zipped(TARGETS[:4]), [zipped(TARGETS[:4]), zipped(TARGETS[:3])], **options)
        run.save_checkpoint("last.ckpt")
        return module, tracker

    _, before = fit(1)
    module, tracker = fit(2, ckpt_path="last.ckpt", **WEIGHTS_ONLY)
    wanted = {}
    for index, count in enumerate((4, 3)):
        own = coco_scores(module.seen[index, 0], TARGETS[:count])
        wanted |= {f"{name}/dataloader_idx_{index}": value for name, value in own.items()}
    assert numbers(tracker.last) == pytest.approx(wanted, abs=1e-6)
    name = "val/map_50/dataloader_idx_0"
    assert tracker.best[name]["value"] == max(before.last[name], tracker.last[name])
    with pytest.raises(InputError, match="cannot find the predictions of training_step"):
        trainer(MetricTracker("detection", stages=["train"]), limit_val_batches=0).fit(Torchvisions(), zipped())


class Fixed(Detector):
    def __init__(self):
        super().__init__(PREDS)

    def training_step(self, batch, batch_idx):
        return {"loss": self.unused * 0, "preds": self.net(batch[0])}

    def train_dataloader(self):
        return zipped()

    val_dataloader = train_dataloader


def test_training_is_scored_if_it_gives_boxes():
    tracker = MetricTracker("detection")
    trainer(tracker, limit_val_batches=0).fit(Fixed())
    assert numbers(tracker.last) == expected(prefix="train/")


def test_from_the_command_line():
    metrics = {"boxes": {"class_path": "torchmetrics.detection.IntersectionOverUnion"}}
    tracker = ["--trainer.callbacks+=lit_aug.MetricTracker", "--trainer.callbacks.task=detection"]
    tracker += ["--trainer.callbacks.classes=[a,b,c]", f"--trainer.callbacks.metrics={json.dumps(metrics)}"]
    lit_aug("fit", f"--model={__name__}.Fixed", "--trainer.max_epochs=1", "--trainer.accelerator=cpu", *tracker)
    lit_aug("validate", "--ckpt_path=last", "--output=report")
    found = numbers({row["metric"]: float(row["value"]) for row in csv_rows(Path("report/val_metrics.csv"))})
    assert found.pop("val/boxes/iou") > 0
    assert found == pytest.approx(coco_scores(PREDS, TARGETS, "abc"), abs=1e-4)
