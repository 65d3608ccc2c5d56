"""Segmenters and detectors whose predictions are known, and what scikit-learn and pycocotools make of them."""

import contextlib
import io

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import f1_score, jaccard_score
from torch import nn

from tests.callbacks.helpers import Plain

COCO_NAMES = ["map", "map_50", "map_75", "map_small", "map_medium", "map_large"]
COCO_NAMES += ["mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"]


def maps(count=7, classes=4, size=(6, 8), stride=1):
    generator = torch.Generator().manual_seed(count)
    logits = torch.randn(count, classes, *size, generator=generator)
    return logits, torch.randint(max(2, classes), (count, *(side * stride for side in size)), generator=generator)


def sklearn_scores(predicted, mask, names=None, ignored=None):
    predicted, mask = predicted.flatten().numpy(), mask.flatten().numpy()
    predicted, mask = predicted[mask != ignored], mask[mask != ignored]
    labels = sorted({*predicted.tolist(), *mask.tolist()} - {ignored})
    scores = {}
    for kind, mean, score in (("iou", "miou", jaccard_score), ("dice", "mean_dice", f1_score)):
        by_class = score(mask, predicted, labels=labels, average=None)
        scores[f"val/{mean}"] = by_class.mean()
        for label, value in zip(labels, by_class, strict=True):
            scores[f"val/{kind}/{names[label] if names else label}"] = value
    return scores


def numbers(scores):
    return {name: value for name, value in scores.items() if not np.isnan(value)}


def scenes(count=9):
    """Predictions and targets. Some pictures lack either, and many scores are equal, so that their order matters."""
    generator = torch.Generator().manual_seed(count)

    def whole(high, *shape):
        return torch.randint(high, shape, generator=generator)

    preds, targets = [], []
    for index in range(count):
        objects = (3, 0, 5, 1)[index % 4]
        corners = whole(60, objects + 2, 2) + 1.0
        boxes, labels = torch.cat([corners, corners + 12 + whole(50, objects + 2, 2)], 1), whole(3, objects + 2)
        targets.append({"boxes": boxes[:objects], "labels": labels[:objects]})
        found = {"boxes": boxes + whole(6, objects + 2, 4), "labels": labels, "scores": (whole(3, objects + 2) + 1) / 4}
        preds.append({key: item[: 0 if index == 3 else None] for key, item in found.items()})
    return preds, targets


def coco_scores(preds, targets, names=None, prefix="val/"):
    def annotations(records):
        for image, record in enumerate(records):
            for row, (left, top, right, bottom) in enumerate(record["boxes"].tolist()):
                box = [left, top, right - left, bottom - top]
                own = {"image_id": image, "category_id": int(record["labels"][row]), "bbox": box}
                own |= {"area": box[2] * box[3], "iscrowd": 0}
                yield own | {key.rstrip("s"): record[key][row].item() for key in ("scores", "iscrowd") if key in record}

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(targets))],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [each | {"id": number + 1} for number, each in enumerate(annotations(targets))],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        run = COCOeval(truth, truth.loadRes(list(annotations(preds))), "bbox")
        # torchmetrics makes COCO's thresholds in float32, so a recall of exactly 0.6 falls on their other side.
        run.params.iouThrs = torch.linspace(0.5, 0.95, 10).double().numpy()
        run.params.recThrs = torch.linspace(0, 1, 101).double().numpy()
        run.evaluate()
        run.accumulate()
        run.summarize()
    scores = dict(zip(COCO_NAMES, run.stats, strict=True))
    for label in range(3):
        name = names[label] if names else label
        scores[f"map/{name}"] = run.eval["precision"][:, :, label, 0, -1].mean()
        scores[f"mar_100/{name}"] = run.eval["recall"][:, label, 0, -1].mean()
    return {prefix + name: value for name, value in scores.items() if value != -1}


def numbered(index):
    """A picture that says which it is."""
    return torch.full((3, 128, 128), float(index))


class Lookup(nn.Module):
    def __init__(self, preds):
        super().__init__()
        self.preds = preds

    def forward(self, images):
        return [self.preds[int(image[0, 0, 0])] for image in images]


class Detector(Plain):
    """`returns` maps the network's output and the batch to the step's output."""

    def __init__(self, preds, returns=lambda preds, batch: None):
        super().__init__(Lookup(preds))
        self.returns = returns

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.returns(self.net(batch["image"] if isinstance(batch, dict) else batch[0]), batch)
