"""Run as a script: segmentation and detection on two gloo ranks. Each writes its scores."""

import json
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import Metric
from torchmetrics.detection import IntersectionOverUnion, MeanAveragePrecision

import lit_aug
from tests.callbacks.dense import Detector, maps, numbered, numbers, scenes
from tests.callbacks.helpers import Plain, validate

COUNTS = (9, 1)  # in batches of two, the second rank's last batch is all padding, and then its only one


class Pictures(Metric):
    def __init__(self):
        super().__init__()
        self.add_state("count", torch.tensor(0), "sum")

    def update(self, preds, target):
        self.count += len(preds)

    def compute(self):
        return self.count


class SkipsPadding(Detector):
    def validation_step(self, batch, batch_idx):
        if lit_aug.valid_rows(self.trainer).any():
            super().validation_step(batch, batch_idx)


def with_masks(record):
    left, top, right, bottom = record["boxes"].T[..., None, None]
    x, y = torch.arange(128), torch.arange(128)[:, None]
    return record | {"masks": (x >= left) & (x < right) & (y >= top) & (y < bottom)}


def segmentation(count, way, **ranks):
    logits, mask = maps(count, stride=2)
    mask[:, 0] = 255
    samples = TensorDataset(logits, mask)
    data = DataLoader(samples, 2) if way == "plain" else lit_aug.AugmentedDataModule(val=samples, batch_size=2)
    return numbers(validate(lit_aug.MetricTracker("segmentation", ignore_index=255), Plain(), data, **ranks))


def detection(count, way, **ranks):
    preds, targets = (list(map(with_masks, records)) for records in scenes(count))
    samples = [(numbered(index), target) for index, target in enumerate(targets)]
    if way == "plain":
        data = DataLoader(samples, 2, collate_fn=lambda batch: tuple(zip(*batch, strict=True)))
    else:
        data = lit_aug.AugmentedDataModule(val=samples, batch_size=2)
    module = SkipsPadding(preds) if way == "skipping" else Detector(preds)
    metrics = {"masks": MeanAveragePrecision(iou_type="segm"), "boxes": IntersectionOverUnion(), "count": Pictures()}
    return numbers(validate(lit_aug.MetricTracker("detection", metrics), module, data, **ranks))


def all_scores(**ranks):
    runs = [(segmentation, "plain"), (segmentation, "ours")]
    runs += [(detection, "plain"), (detection, "ours"), (detection, "skipping")]
    return {f"{task.__name__} {way} {count}": task(count, way, **ranks) for task, way in runs for count in COUNTS}


def main():
    found = all_scores(devices=2, strategy="ddp")
    rank = torch.distributed.get_rank()
    Path(f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.barrier()


if __name__ == "__main__":
    main()
