"""Each class's threshold, with several labels. The network's scores are its images' pixels."""

import json

import numpy as np
import pytest
import torch
from sklearn import metrics

import lit_aug
from lit_aug import AugmentedDataModule, Classifier, InputError, MetricTracker, MistakeReport, PredictionWriter
from lit_aug.metrics._thresholds import best_thresholds
from tests.cli.runs import csv_rows
from tests.datamodules.kit import quiet_trainer
from tests.tasks.multilabel_job import LABELS, SCORES
from tests.tasks.tuning import fit, tensors, tiny

SHIFTED = SCORES + torch.tensor([-3.0, 0, 2, 1])
PIXELS, SHARES = SHIFTED[..., None, None], SHIFTED.sigmoid().numpy()
SAMPLES = list(zip(PIXELS, LABELS, strict=True))


def model(thresholds):
    return Classifier(torch.nn.PReLU(init=1), task="multilabel", lr=0, thresholds=thresholds)


def data(val=SAMPLES):
    return AugmentedDataModule(SAMPLES, val, SAMPLES, SAMPLES, batch_size=5, num_workers=0)


def best_f1(true, shares):
    precision, recall, _ = metrics.precision_recall_curve(true, shares)
    return (2 * precision * recall / (precision + recall).clip(1e-9)).max()


def test_no_threshold_has_a_better_f1():
    generator = np.random.default_rng(0)
    shares, true = generator.integers(1, 9, (30, 40)).astype("f") / 8, generator.random((30, 40)) < 0.3
    shares[:2, 0], true[:, 0], true[0, 0] = (1, np.nextafter(np.float32(1), 0)), False, True
    found = metrics.f1_score(true, shares > np.array(best_thresholds(shares, true), "f"), average=None)
    assert found == pytest.approx(list(map(best_f1, true.T, shares.T)))
    assert best_thresholds(shares[:, :1], np.zeros((30, 1), bool)) == [0.5]


def test_validation_chooses_them_and_all_that_follows_keeps_them():
    fit(trained := model("f1"), data(), "a.ckpt", callbacks=(tracker := MetricTracker(summary=False)))
    named = np.array(trained.class_thresholds) < SHARES
    assert metrics.f1_score(LABELS, named, average=None) == pytest.approx(list(map(best_f1, LABELS.T, SHARES.T)))
    assert tracker.last["val/macro_f1"] == pytest.approx(metrics.f1_score(LABELS, SHARES > 0.5, average="macro"))

    trainer = quiet_trainer(callbacks=[MetricTracker(), MistakeReport(".", 0), PredictionWriter()])
    (scores,) = trainer.test(model(None), data(), ckpt_path="a.ckpt", verbose=False)
    assert scores["test/macro_f1"] == pytest.approx(metrics.f1_score(LABELS, named, average="macro"))
    assert scores["test/accuracy"] == pytest.approx(metrics.accuracy_score(LABELS, named))
    trainer.predict(model(None), data(), ckpt_path="a.ckpt")
    predicted = lit_aug.load("a.ckpt", network=torch.nn.PReLU()).predict(PIXELS)
    for found in (
        [row["prediction"] for row in csv_rows("test_samples.csv")],
        [row["class"] for row in csv_rows()],
        [";".join(each.label for each in row) for row in predicted],
    ):
        assert [sorted(map(int, filter(None, each.split(";")))) for each in found] == [
            list(*row.nonzero()) for row in named
        ]


def test_a_checkpoint_from_before_any_validation_names_no_class():
    fit(model("f1"), data(), "a.ckpt", max_epochs=1, check_val_every_n_epoch=2)
    predictor = lit_aug.load("a.ckpt", network=torch.nn.PReLU())
    for attempt in (lambda: predictor.predict(PIXELS), lambda: predictor.export("a.pt2")):
        with pytest.raises(InputError, match="no validation had chosen"):
            attempt()
    assert len(predictor.predict(PIXELS, top_k=2)[0]) == 2
    predictor.thresholds = [0.0] * 4
    assert len(predictor.predict(PIXELS)[0]) == 4


@pytest.mark.parametrize("given", [0.2, [0.1, 0.5, 0.9, 0.7]])
def test_given_ones_hold_in_validation_too(given):
    (scores,) = quiet_trainer(callbacks=MetricTracker()).validate(model(given), data(), verbose=False)
    assert scores["val/micro_f1"] == pytest.approx(metrics.f1_score(LABELS, np.array(given) < SHARES, average="micro"))


@pytest.mark.slow
def test_the_export_keeps_them():
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Conv2d(4, 4, 1))
    fit(trained := Classifier(network, task="multilabel", thresholds="f1"), data(), "a.ckpt")
    lit_aug.load("a.ckpt", network=network).export("a.pt2")
    torch.export.load("a.pt2", extra_files=(extra := {"thresholds": ""}))
    assert json.loads(extra["thresholds"]) == trained.class_thresholds != [0.5] * 4


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: model("best"), "thresholds must be"),
        (lambda: model(1.5), "thresholds must be"),
        (lambda: fit(model([0.5] * 3), data()), "one number or 4"),
        (lambda: fit(model("f1"), data(None)), "needs validation data"),
        (lambda: quiet_trainer().test(model("f1"), data()), "no validation has chosen"),
        (lambda: fit(Classifier(tiny(), thresholds="f1"), tensors()), "several labels"),
    ],
)
def test_mistakes_are_named(attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt()
