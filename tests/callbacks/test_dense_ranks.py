"""Segmentation and detection are exact on several ranks."""

import json
from pathlib import Path

import pytest
from torch.nn.functional import interpolate

from tests.callbacks.dense import coco_scores, maps, scenes, sklearn_scores
from tests.callbacks.dense_ranks import all_scores
from tests.processes import run_together


def oracle(task, count):
    if task == "segmentation":
        logits, mask = maps(count, stride=2)
        mask[:, 0] = 255
        return sklearn_scores(interpolate(logits, scale_factor=2, mode="bilinear").argmax(1), mask, ignored=255)
    preds, targets = scenes(count)
    # The masks fill their boxes. Of masks alone, torchmetrics leaves out the pictures without an object.
    with_objects = [pair for pair in zip(preds, targets, strict=True) if len(pair[1]["labels"])]
    of_masks = coco_scores(*zip(*with_objects, strict=True))["val/map"]
    return coco_scores(preds, targets) | {"val/masks/map": of_masks, "val/count": count}


def test_the_order_of_the_pictures_matters_to_these_scores():
    preds, targets = scenes()
    rank_by_rank = coco_scores(preds[::2] + preds[1::2], targets[::2] + targets[1::2])
    assert rank_by_rank["val/map"] != pytest.approx(coco_scores(preds, targets)["val/map"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*has no TensorBoard")
def test_two_ranks_equal_one_process_and_the_oracles(tmp_path):
    (status,), output = run_together(tmp_path, ["tests.callbacks.dense_ranks"])
    assert status == 0, output[-6000:]
    alone = all_scores()
    for rank in range(2):
        assert json.loads(Path(f"{rank}.json").read_text()) == alone
    for run, scores in alone.items():
        task, _, count = run.split()
        expected = oracle(task, int(count))
        assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6), run
