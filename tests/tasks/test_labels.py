"""Labels as people have them: a column, binary, and several for an image."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier, DataError, InputError, MetricTracker
from tests.cli import runs
from tests.datamodules.kit import quiet_trainer
from tests.datasets.folders import tree
from tests.processes import run_together
from tests.tasks.multilabel_job import LABELS, SCORES, scores

IMAGES = torch.randn(12, 3, 1, 1, generator=torch.Generator().manual_seed(0)).expand(-1, -1, 6, 6)
SIGNS = (IMAGES[:, :, 0, 0] > 0).long()


def linear(outputs):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, outputs, 1))


def fitted(model, labels, **options):
    samples, tracker = list(zip(IMAGES, labels, strict=True)), MetricTracker(summary=False)
    trainer = quiet_trainer(max_epochs=12, callbacks=tracker)
    trainer.fit(model, AugmentedDataModule(samples, samples, batch_size=6, seed=0, **options))
    return trainer.callback_metrics


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("labels", [SIGNS[:, :1], SIGNS[:, 0].bool(), SIGNS[:, 0].float(), SIGNS[:, :1].double()])
def test_binary_labels_in_any_form_are_mixed_balanced_and_learned(labels, outputs):
    model = Classifier(linear(outputs), lr=0.5)
    logged = fitted(model, labels, sampler="balanced", train_transform=T.MixUp(num_classes=2))
    logits = model(IMAGES).detach()
    shares = (logits.sigmoid()[:, 0] if outputs == 1 else logits.softmax(1)[:, 1]).double()
    assert float(logged["val/accuracy"]) == pytest.approx(metrics.accuracy_score(SIGNS[:, 0], shares > 0.5))
    assert float(logged["val/loss"]) == pytest.approx(metrics.log_loss(SIGNS[:, 0], shares), abs=1e-5)
    assert logged["val/macro_f1"] > 0.8


def test_several_labels_are_mixed_balanced_and_learned():
    model = Classifier(linear(3), task="multilabel", lr=0.5)
    assert fitted(model, SIGNS, sampler="balanced", train_transform=T.CutMix())["val/mean_average_precision"] > 0.95


def test_balancing_gives_rare_labels_their_share():
    labels = torch.tensor([[1, 0, 0]] * 90 + [[1, 1, 0]] * 5 + [[0, 0, 1]] * 5)
    data = AugmentedDataModule([(IMAGES[0], each) for each in labels], sampler="balanced", batch_size=100, seed=0)
    assert next(data.batches())[1][:, 1:].sum(0).min() >= 28


@pytest.mark.parametrize("first", [SIGNS, torch.eye(3).repeat(4, 1)])
def test_multi_hot_rows_are_never_scored_as_probabilities(first):
    data = AugmentedDataModule(
        val=list(zip(IMAGES.repeat(2, 1, 1, 1), torch.cat([first, SIGNS]), strict=True)), batch_size=12
    )
    with pytest.raises(InputError, match="task='multilabel'"):
        quiet_trainer().validate(Classifier(linear(3)), data)


@pytest.mark.parametrize(
    "ranks", [1, pytest.param(2, marks=pytest.mark.skipif(sys.platform != "linux", reason="forks"))]
)
def test_multilabel_metrics_are_scikit_learns(ranks, tmp_path):
    if ranks == 1:
        scores(1)
    else:
        (status,), output = run_together(tmp_path, ["tests.tasks.multilabel_job"])
        assert status == 0, output[-4000:]
    expected = {
        "accuracy": metrics.accuracy_score(LABELS, SCORES > 0),
        "mean_average_precision": metrics.average_precision_score(LABELS, SCORES),
        **{f"{kind}_f1": metrics.f1_score(LABELS, SCORES > 0, average=kind) for kind in ("macro", "micro")},
        "loss": float(binary_cross_entropy_with_logits(SCORES, LABELS)),
    }
    assert json.loads(Path("scores.json").read_text()) == pytest.approx(
        {f"val/{name}": each for name, each in expected.items()}, abs=1e-6
    )
    precision, recall, *_ = metrics.precision_recall_fscore_support(LABELS, SCORES > 0)
    found = [(float(row["precision"]), float(row["recall"])) for row in runs.csv_rows("val_classes.csv")]
    np.testing.assert_allclose(found, np.stack([precision, recall], 1), atol=1e-4)
    assert [row["file"] for row in runs.csv_rows("val_samples.csv")] == list(map(str, range(len(LABELS))))


def rows_of(text, **options):
    tree("{a,b,c,d}.png")
    Path("data/list.csv").write_text(text)
    data = ClassificationDataModule("data/list.csv", val_fraction=0, **options)
    source = data.source("train")
    return data.classes, [np.asarray(source[row][1]).tolist() for row in range(len(source))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("path,labels\na.png,cat\nb.png,dog; cat\nc.png,\nd.png,dog\n", {}),
        ("path;labels\na.png;cat\nb.png;cat|dog\nc.png;\nd.png;dog\n", {}),
        ("path,label\na.png,['cat']\nb.png,\"['cat', 'dog']\"\nc.png,[]\nd.png,['dog']\n", {}),
        ("image_name,tags\na,cat\nb,cat dog\nc,\nd,dog\n", {"multilabel": True, "columns": {"label": "tags"}}),
        ('path,label\na.png,cat\nb.png,"cat, dog"\nc.png,\nd.png,dog\n', {"multilabel": True}),
        ("path,label\na.png,cat\nb.png,cat\nb.png,dog\nc.png,[]\nd.png,dog\n", {"multilabel": True}),
        ('path,label\na.png,"[1, 0]"\nb.png,"[1, 1]"\nc.png,"[0, 0]"\nd.png,"[0, 1]"\n', {"classes": ["cat", "dog"]}),
        ('path,label\na.png,"[""c\\u0061t""]"\nb.png,"[""cat"", ""dog""]"\nc.png,[]\nd.png,"[""dog""]"\n', {}),
        ("id,cat,dog\na,1,-1\nb,1,1\nc,-1,-1\nd,-1,1\n", {}),
        ("id,cat,dog\na,1.0E+00,0\nb,1,1\nc,0.0e0,0\nd,0,1\n", {}),
        ("id,dog,cat\na,0,1\nb,1,1\nc,0,0\nd,1,0\n", {}),
        ("path,cat,dog\na.png,TRUE,\nb.png,1.0,1.0\nc.png,,\nd.png,0,yes\n", {"columns": {"label": ["cat", "dog"]}}),
    ],
)
def test_manifests_with_several_labels(text, options):
    assert rows_of(text, **options) == (["cat", "dog"], [[1, 0], [1, 1], [0, 0], [0, 1]])


def test_manifests_that_only_resemble_those():
    assert rows_of("path,cat,dog\na.png,0,1\nb.png,1,0\n") == (["cat", "dog"], [1, 0])
    assert rows_of("path,label\na.png,pit bull\nb.png,bull\n") == (["bull", "pit bull"], [1, 0])
    assert rows_of("path,label\na.png,a;b\nb.png,a\n", classes=["a", "a;b"])[1] == [1, 0]
    with pytest.raises(DataError, match="look like lists.*multilabel=True"):
        rows_of("path,label\na.png,cat\nb.png,cat dog\nc.png,dog\n")
    with pytest.raises(DataError, match="line 4: dog must be 0 or 1, got '-1'"):
        rows_of("path,cat,dog\na.png,0,1\nb.png,1,0\nc.png,1,-1\n")


def test_from_a_manifest_to_predictions_with_several_labels():
    lines = ["path,labels"]
    for number in range(48):
        marks = [number >> bit & 1 for bit in range(3)]
        Image.new("RGB", (20, 20), tuple(30 + number + 170 * each for each in marks)).save(f"{number}.png")
        lines.append(f"{number}.png,{' '.join(name for name, each in zip('rgb', marks, strict=True) if each)}")
    Path("list.csv").write_text("\n".join(lines))
    options = "--data.root=list.csv", "--model.task=multilabel", "--trainer.max_epochs=20", "--model.lr=0.05"
    plain = json.dumps([{"class_path": "lit_aug.transforms.Resize", "init_args": {"size": 8}}])
    runs.lit_aug(
        "fit",
        "--config=classification",
        *runs.TINY,
        *options,
        "--data.train_transform",
        plain,
        "--data.eval_transform",
        plain,
    )
    runs.lit_aug("predict", "--ckpt_path=last", "0.png", "1.png", "6.png")
    assert [set(filter(None, row["class"].split(";"))) for row in runs.csv_rows()] == [set(), {"r"}, {"g", "b"}]
    predictor = lit_aug.load("lightning_logs/version_0/checkpoints/last.ckpt")
    assert [{label for label, _ in each} for each in predictor.predict(["0.png", "6.png"])] == [set(), {"g", "b"}]


def test_class_weights_and_a_loss_of_ones_own():
    labels, logits = torch.tensor([0] * 9 + [1] * 3), (network := linear(2))(IMAGES).flatten(1)
    weighted = cross_entropy(logits, labels, torch.tensor([12 / 18, 12 / 6]))
    cases = [({"class_weights": "balanced"}, weighted), ({"class_weights": np.array([1, 3])}, weighted)]
    for options, expected in [*cases, ({"loss": nn.MultiMarginLoss()}, nn.MultiMarginLoss()(logits, labels))]:
        trainer = quiet_trainer()
        trainer.fit(
            Classifier(network, lr=0, label_smoothing=0, **options),
            AugmentedDataModule(list(zip(IMAGES, labels, strict=True))),
        )
        torch.testing.assert_close(trainer.callback_metrics["train/loss"], expected.detach())
    trainer.save_checkpoint("a.ckpt")
    with pytest.raises(DataError, match="trained with a loss"):
        quiet_trainer().fit(Classifier(network), trainer.datamodule, ckpt_path="a.ckpt")


def test_flags_and_columns_that_could_be_misread():
    assert rows_of("path,label\na.png,[1 0 0]\nb.png,[0 0 1]\nc.png,[0 1 0]\n") == (["0", "1", "2"], [0, 2, 1])
    text = "path,label\na.png,red car\na.png,blue sky\nb.png,red bus\n"
    assert rows_of(text, multilabel=True)[0] == ["blue sky", "red bus", "red car"]
    text = "path,cat,dog,is_valid\na.png,1,1,0\nb.png,0,1,1\n"
    with pytest.warns(UserWarning, match="ignoring 'is_valid'; known: path, cat, dog"):
        assert rows_of(text, columns={"split": None})[0] == ["cat", "dog"]
    with pytest.raises(DataError, match="if 'bird.dog' is one class"):
        rows_of("path,label\na.png,cat;dog\nb.png,bird|dog\n", multilabel=True)
    with pytest.raises(ValueError, match="dog must be 0 or 1, got '-1.0'"):
        rows_of("path,cat,dog\na.png,1,-1.0\nb.png,0,1\n")
