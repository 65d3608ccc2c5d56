"""All who read a classifier's outputs agree on what they are, and on which samples count."""

import csv
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule
from PIL import Image
from scipy.special import expit, softmax
from sklearn import metrics as sk
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.data import Subset, TensorDataset, default_collate
from torchmetrics import MeanSquaredError, Metric
from torchmetrics.classification import BinaryAUROC, BinaryRecall, MulticlassAccuracy, MultilabelF1Score
from torchvision.datasets import ImageFolder

import lit_aug.transforms as T
from lit_aug import (
    AugmentedDataModule,
    Classifier,
    Colorizer,
    InputError,
    MetricTracker,
    MistakeReport,
    PredictionWriter,
    Predictor,
    valid_rows,
)
from lit_aug.callbacks import scores as scores_module
from lit_aug.callbacks.tables import write_csv
from lit_aug.core.logits import Outputs
from lit_aug.datamodules.envelope import SampleIds
from lit_aug.datamodules.padding import real_rows
from lit_aug.datasets.metadata import labels_of
from lit_aug.tasks import labels as task_labels
from tests.callbacks.helpers import trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*has no TensorBoard")

WIDTHS = {"classification": 4, "binary": 1, "multilabel": 3}


class Own(LightningModule):
    def __init__(self, task):
        super().__init__()
        self.task = task

    def forward(self, images):
        return images.flatten(1)

    def validation_step(self, batch, batch_idx):
        self(batch[0])

    def predict_step(self, batch, batch_idx):
        return self(batch[0])


class Seen(Metric):
    """Counts the labels that it is given."""

    def __init__(self):
        super().__init__()
        self.add_state("count", torch.tensor(0), "sum")

    def update(self, preds, target):
        self.count += target.numel()

    def compute(self):
        return self.count


def problem(task, count=24):
    """Logits, their probabilities by scipy, and labels."""
    logits = 2 * torch.randn(count, WIDTHS[task])
    logits[0, 0] = -3
    shares = torch.tensor(softmax(logits.numpy(), 1) if task == "classification" else expit(logits.numpy()))
    if task == "multilabel":
        return logits, shares, torch.randint(2, logits.shape).float()
    return logits, shares, torch.arange(count) % max(2, WIDTHS[task])


def data(scores, labels, batch_size=4):
    samples = TensorDataset(scores[..., None, None], labels)
    return AugmentedDataModule(samples, samples, predict=samples, batch_size=batch_size, num_workers=0, seed=0)


def validated(model, scores, labels, *callbacks, batch_size=4):
    return trainer(*callbacks).validate(model, data(scores, labels, batch_size), verbose=False)[0]


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return [float(row[name]) for row in table(path)]


@pytest.mark.parametrize("task", WIDTHS)
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_every_reader_takes_both_kinds(task, kind):
    logits, shares, labels = problem(task)
    scores = logits if kind == "logits" else shares
    logged = validated(Own(task), scores, labels, MetricTracker(), MistakeReport(".", 0))
    said = shares.argmax(1) if task == "classification" else (shares > 0.5).squeeze(1)
    assert logged["val/accuracy"] == pytest.approx(sk.accuracy_score(labels, said))
    loss = sk.log_loss(labels.flatten(), shares.double().flatten()) if task != "classification" else None
    loss = loss or float(cross_entropy(logits, labels))
    assert np.mean(column("val_samples.csv", "loss")) == pytest.approx(loss, abs=1e-4)
    expected = torch.cat([1 - shares, shares], 1) if task == "binary" else shares
    trainer(PredictionWriter(top_k=1)).predict(Own(task), data(scores, labels))
    assert column("predictions.csv", "probability") == pytest.approx(expected.amax(1).tolist(), abs=2e-6)
    predictor = Predictor(Own(task), T.Compose([]))
    predictor.model.channels = WIDTHS[task]
    torch.testing.assert_close(predictor.probabilities(scores[..., None, None], batch_size=5), expected)


@pytest.mark.parametrize("task", WIDTHS)
def test_a_later_batch_that_contradicts_the_first_is_refused(task):
    logits, shares, labels = problem(task)
    scores = torch.cat([shares[:4], logits[4:]])
    for reader in (MetricTracker(), MistakeReport(".", 0)):
        with pytest.raises(InputError, match="outputs='logits' or"):
            validated(Own(task), scores, labels, reader)
    with pytest.raises(InputError, match="outputs='logits' or"):
        trainer(PredictionWriter()).predict(Own(task), data(scores, labels))
    assert not list(Path().glob("*.csv"))
    # What one callback is told holds for the other, and a task needs no telling.
    told = validated(Own(task), scores, labels, MetricTracker(), MistakeReport(".", 0, outputs="logits"))
    by_task = validated(Classifier(nn.Flatten(), task=task), scores, labels, MetricTracker())
    assert told.items() <= by_task.items()


def test_declarations_are_checked():
    logits, shares, labels = problem("classification")
    with pytest.raises(InputError, match="outputs is 'probabilities', but"):
        validated(Own("classification"), logits, labels, MetricTracker(outputs="probabilities"))
    with pytest.raises(InputError, match="must agree on outputs="):
        validated(Own(None), logits, labels, MetricTracker(outputs="logits"), MistakeReport(outputs="probabilities"))
    with pytest.raises(InputError, match="did you mean 'logits'"):
        PredictionWriter(outputs="logit")
    with pytest.raises(InputError, match="outputs='logits' or"):
        validated(Own("classification"), torch.cat([logits[:4], shares[4:]]), labels, MetricTracker())


def test_a_first_batch_of_nan_settles_nothing():
    outputs = Outputs()
    outputs.logits(torch.full((2, 3), torch.nan))
    assert outputs.verdicts() == set()
    outputs.logits(torch.eye(3))
    assert outputs.verdicts() == {"probabilities"}


def test_a_subclass_that_predicts_probabilities_keeps_them():
    class Softens(Classifier):
        def predict_step(self, batch, batch_idx):
            return super().predict_step(batch, batch_idx).softmax(1)

    logits, shares, labels = problem("classification")
    trainer(PredictionWriter()).predict(Softens(nn.Flatten()), data(logits, labels))
    assert column("predictions.csv", "probability") == pytest.approx(shares.amax(1).tolist(), abs=2e-6)


def test_an_export_keeps_probabilities_or_asks():
    pooled, images = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3)), torch.randint(256, (2, 3, 9, 9)).byte()
    for last, task in ((nn.Softmax(1), None), (nn.Sigmoid(), "multilabel")):
        network = nn.Sequential(*pooled, last)
        if task:
            with pytest.raises(InputError, match="outputs="):
                Predictor(network, T.Compose([]), task=task).export("model.pt2")
        Predictor(network, T.Compose([]), task=task, outputs=task and "probabilities").export("model.pt2")
        torch.testing.assert_close(torch.export.load("model.pt2").module()(images), network(images / 255))


@pytest.mark.parametrize("tracked", [None, "classification"])
@pytest.mark.parametrize("batch_size", [1, 24])
def test_added_metrics_do_not_depend_on_the_batches(tracked, batch_size):
    logits, shares, labels = problem("binary")
    labels[[5, 17]] = -100
    tracker, kept = MetricTracker(tracked, {"auroc": BinaryAUROC(), "recall": BinaryRecall()}), labels >= 0
    logged = validated(Classifier(nn.Flatten()), logits, labels, tracker, batch_size=batch_size)
    assert logged["val/auroc"] == pytest.approx(sk.roc_auc_score(labels[kept], shares[kept]))
    assert logged["val/recall"] == pytest.approx(sk.recall_score(labels[kept], shares[kept] > 0.5))
    assert logged["val/loss"] == pytest.approx(sk.log_loss(labels[kept], shares[kept]), abs=1e-5)


@pytest.mark.parametrize("ignored", [-100, 255, 2])
@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [9, 23]])
def test_an_ignored_label_counts_nowhere(ignored, rows):
    logits, _, labels = problem("classification")
    labels[rows] = ignored
    added, kept = {"seen": Seen(), "micro": MulticlassAccuracy(4, average="micro")}, labels != ignored
    tracker = MetricTracker("classification", added, ignore_index=ignored)
    logged = validated(Classifier(nn.Flatten()), logits, labels, tracker, MistakeReport(".", 0))
    accuracy = pytest.approx(sk.accuracy_score(labels[kept], logits[kept].argmax(1)))
    assert logged["val/accuracy"] == logged["val/micro"] == tracker.last["val/accuracy"] == accuracy
    assert logged["val/loss"] == pytest.approx(float(cross_entropy(logits, labels, ignore_index=ignored)))
    assert logged["val/seen"] == len(table("val_samples.csv")) == kept.sum()


@pytest.mark.parametrize("row", [0, 23])
@pytest.mark.parametrize("task", WIDTHS)
def test_a_bad_label_is_refused_in_any_batch(task, row):
    logits, _, labels = problem(task)
    labels[row] = 7
    for model, *readers in (
        [Classifier(nn.Flatten(), task=task)],
        [Own(task), MetricTracker()],
        [Own(task), MistakeReport()],
    ):
        with pytest.raises(InputError, match="labels.* 1 (are not|rows)"):
            validated(model, logits, labels, *readers)
    with pytest.raises(InputError, match="labels"):
        trainer(limit_val_batches=0).fit(Classifier(nn.PReLU(), task=task), data(logits, labels))


@pytest.mark.parametrize("task", ["classification", "binary"])
@pytest.mark.parametrize("ignored", [2, 6])
def test_training_leaves_ignored_labels_out(task, ignored):
    logits, _, labels = problem(task, 6)
    labels[:ignored] = -100
    logits.requires_grad_()
    target, counts, _ = task_labels.sorted_out(
        task_labels.as_target(labels, logits, task), task, max(2, WIDTHS[task]), -100
    )
    loss = task_labels.training_loss(logits, target, counts, task, 0.1, None)
    rest, truth = logits[ignored:], labels[ignored:]
    if task == "binary":
        expected = binary_cross_entropy_with_logits(rest[:, 0], truth * 0.9 + 0.05)
    else:
        expected = cross_entropy(rest, truth, label_smoothing=0.1)
    torch.testing.assert_close(loss, expected.nan_to_num())
    (gradient,) = torch.autograd.grad(loss, logits)
    assert gradient.isfinite().all()
    assert not gradient[:ignored].any()


@pytest.mark.parametrize("task", WIDTHS)
def test_a_classifiers_step_reads_nothing_from_the_device(task):
    logits, _, labels = (each.to("meta") for each in problem(task))
    model = Classifier(nn.Identity(), task=task)
    model.log = lambda *_, **__: None
    assert model.training_step((logits[..., None, None], labels), 0).is_meta


@pytest.mark.parametrize("row", [0, 23])
@pytest.mark.parametrize("task", WIDTHS)
def test_nan_is_no_answer(task, row):
    logits, _, labels = problem(task)
    logits[row, -1] = torch.nan
    model, tracker = Classifier(nn.Flatten(), task=task), MetricTracker("classification", {"seen": Seen()})
    assert all(map(math.isnan, [*validated(model, logits, labels, tracker).values(), *tracker.last.values()]))
    with pytest.raises(InputError, match="NaN for 1 samples"):
        validated(model, logits, labels, MistakeReport())
    with pytest.raises(InputError, match="NaN for 1 samples"):
        trainer(PredictionWriter()).predict(model, data(logits, labels))
    model.channels = WIDTHS[task]
    with pytest.raises(InputError, match="NaN for 1 samples"):
        Predictor(model, T.Compose([])).predict(logits[..., None, None])


def test_absent_classes_move_no_score():
    logits, shares, labels = problem("multilabel")
    wider = torch.cat([logits, torch.full((24, 300), -9.0)], 1), torch.cat([labels, torch.zeros(24, 300)], 1)
    tracker = MetricTracker("multilabel", {"f1": MultilabelF1Score(303, average="micro")})
    logged = validated(Own("multilabel"), *wider, tracker)
    assert logged["val/mean_average_precision"] == pytest.approx(sk.average_precision_score(labels, shares))
    assert logged["val/macro_f1"] == pytest.approx(sk.f1_score(labels, shares > 0.5, average="macro"))
    assert logged["val/f1"] == pytest.approx(sk.f1_score(labels, shares > 0.5, average="micro"))


def test_grey_photographs_move_no_score(photos):
    def scored(pictures):
        tracker = MetricTracker("colorization", [MeanSquaredError()])
        module = AugmentedDataModule(val=list(pictures), eval_transform=T.ColorHints(0), batch_size=2)
        return trainer(tracker).validate(model, module, verbose=False)[0] | {"own": tracker.last["val/psnr"]}

    model, greys = Colorizer(nn.Conv2d(4, 2, 1)), photos[:3, :1].expand(-1, 3, -1, -1)
    assert scored(torch.cat([greys, photos])) == pytest.approx(scored(photos), rel=1e-4)
    assert all(map(math.isnan, scored(greys).values()))


def test_only_what_is_written_is_kept(monkeypatch):
    monkeypatch.setattr(scores_module, "_BACKLOG_VALUES", 1000)
    logits = torch.full((12, 2000), -5.0)
    logits[:, [7, 1999]] = torch.tensor([1.0, 2.0])
    held, writer, report = [], PredictionWriter(), MistakeReport(".", 0)

    class Looks(Own):
        def forward(self, images):
            held.extend(len(each._backlog._held) for each in self.trainer.callbacks if each in (writer, report))
            return super().forward(images)

    trainer(writer).predict(Looks("multilabel"), data(logits, logits > 0))
    validated(Looks("multilabel"), logits, (logits > 0).float(), report)
    assert held == [0] * 6
    assert [row["class"] for row in table("predictions.csv")] == ["1999;7"] * 12
    assert [row["prediction"] for row in table("val_samples.csv")] == ["7;1999"] * 12


def test_a_report_is_whole_or_absent():
    logits, _, labels = problem("classification")
    samples = TensorDataset(logits[..., None, None], labels)
    drops = AugmentedDataModule(val=samples, batch_size=5, collate_fn=lambda rows: default_collate(rows[:4]))
    with pytest.raises(InputError, match="some of the batches"):
        trainer(MistakeReport(".")).validate(Own(None), drops, verbose=False)
    with pytest.warns(UserWarning, match="writes no report"):
        trainer(MistakeReport(".")).validate(Own(None), torch.utils.data.DataLoader(samples), verbose=False)
    assert not list(Path().glob("*.csv"))


def test_cells_come_back_as_they_were_but_for_formulas():
    kept = ["-1", "+2.5", "-1e-3", "-.5", "a\rb", "a\r\n", "a\nb", 'say "a,b"', "é", "a=b", "a\u2028b", ""]
    formulas = ["=1", "-1+1", "+a", "@a", "\t=1", "\r=1", "\n=1", " =1", "-", "-1;2", "-1\n"]
    write_csv("a.csv", [["name", "number"], *([each, -1] for each in kept + formulas)])
    assert [row["name"] for row in table("a.csv")] == kept + [f"'{each}" for each in formulas]
    assert {row["number"] for row in table("a.csv")} == {"-1"}


def test_labels_are_those_that_the_samples_have():
    class Merged(ImageFolder):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, min(label, 18)

    class Relabelled(Subset):
        __getitems__ = None

        def __getitem__(self, index):
            return super().__getitem__(index)[0], index % 2

    for number in range(40):
        Path(f"set/{number // 2:02}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(f"set/{number // 2:02}/{number}.png")
    stale = ImageFolder("set")
    stale.targets = [0] * 20 + [1] * 20  # which ImageFolder does not read
    odd = ImageFolder("set", target_transform=lambda label: torch.tensor(label % 2))
    for dataset in (Merged("set"), stale, odd, Subset(odd, [2, 0]), Relabelled(odd, range(9)), odd + Merged("set")):
        assert labels_of(dataset, None).tolist() == [int(dataset[row][1]) for row in range(len(dataset))]


@pytest.mark.parametrize(("sampler", "weights"), [(None, [2 / 3, 2, 0]), ("balanced", [1, 1, 0])])
def test_class_weights_follow_what_is_drawn(sampler, weights):
    samples = TensorDataset(torch.randn(12, 3, 1, 1), torch.tensor([0] * 9 + [1] * 3))
    model = Classifier(nn.PReLU(), class_weights="balanced")
    trainer().fit(model, AugmentedDataModule(samples, sampler=sampler))
    assert model._weights.tolist() == pytest.approx(weights)


def test_overriding_pipeline_is_refused():
    with pytest.raises(InputError, match="assign train_transform"):
        type("Old", (AugmentedDataModule,), {"pipeline": lambda self, split: None})


@pytest.mark.parametrize("ask", [valid_rows, lambda run: real_rows(run, 0, 0, 4)])
def test_padding_that_cannot_be_told_apart_is_refused_in_evaluation(ask):
    ids = SampleIds.for_rows(np.arange(2))._replace(real=np.array([True, False]))
    module = SimpleNamespace(tickets=ids, _hides_padding=ask is valid_rows)
    with pytest.raises(InputError, match="would count the padding.*devices=1"):
        ask(SimpleNamespace(datamodule=module, training=False, world_size=2))


class EndsIn(nn.Module):
    def __init__(self, last, modes=(True, False)):
        super().__init__()
        self.scale, self.last, self.modes = nn.Parameter(torch.ones(())), last, modes

    def forward(self, images):
        scores = self.scale * images.flatten(1)
        return self.last(scores) if self.training in self.modes else scores


@pytest.mark.parametrize(
    ("task", "last", "name"),
    [
        ("classification", nn.Softmax(1), "softmax"),
        ("classification", lambda scores: {"out": scores[..., None, None].softmax(1)}, "softmax"),
        ("binary", lambda scores: torch.sigmoid(scores).squeeze(1), "sigmoid"),
        ("multilabel", nn.Sigmoid(), "sigmoid"),
    ],
)
def test_a_classifier_refuses_a_network_that_gives_probabilities(task, last, name):
    logits, _, labels = problem(task)
    for modes in ([True], [False]):
        with pytest.raises(InputError, match=f"ends in a {name}"):
            trainer().fit(Classifier(EndsIn(last, modes), task=task), data(logits, labels))
    predictor = Predictor(Classifier(EndsIn(last), task=task), T.Compose([]))
    predictor.model.channels = WIDTHS[task]
    with pytest.raises(InputError, match=f"ends in a {name}"):
        predictor.predict(logits[0, :, None, None])


def test_a_classifier_that_gives_probabilities_is_not_exported():
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Softmax(1))
    with pytest.raises(InputError, match="ends in a softmax"):
        Predictor(Classifier(network), T.Compose([])).export("model.pt2")


@pytest.mark.parametrize(
    "last",
    [nn.LogSoftmax(1), lambda x: x * x.sigmoid(), lambda x: x.softmax(1).log(), lambda x: x.sigmoid().logit_()],
)
def test_a_softmax_or_a_sigmoid_before_the_end_is_no_fault(last):
    logits, _, labels = problem("classification")
    logged = validated(Classifier(EndsIn(last)), logits, labels)
    assert logged["val/loss"] == pytest.approx(float(cross_entropy(last(logits), labels)), abs=1e-5)


class Learns(Own):
    def __init__(self, task):
        super().__init__(task)
        self.unused = nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        return 0 * (self(batch[0]).sum() + self.unused)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("task", WIDTHS)
def test_small_logits_in_validation_are_not_taken_for_probabilities(task):
    logits, shares, labels = problem(task)
    sets = (TensorDataset(each[..., None, None], labels) for each in (logits, shares))
    stages, tracker = AugmentedDataModule(*sets, batch_size=24, num_workers=0), MetricTracker()
    if task == "classification":  # rows that add up to 1 leave no doubt
        trainer(tracker).fit(Learns(task), stages)
        assert tracker.last["val/calibration_error"] == pytest.approx(tracker.last["train/calibration_error"], abs=1e-5)
        return
    with pytest.raises(InputError, match="outputs='logits' or"):
        trainer(tracker).fit(Learns(task), stages)
    trainer(tracker := MetricTracker(outputs="logits")).fit(Learns(task), stages)
    assert tracker.last["val/accuracy"] == pytest.approx(sk.accuracy_score(labels, (shares > 0).squeeze(1)))


def test_an_absurd_number_of_classes_is_refused():
    for make in (lambda **count: Classifier(nn.Flatten(), **count), MetricTracker):
        with pytest.raises(InputError, match="num_classes must be between"):
            make(num_classes=10**12)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_classifier_can_be_traced_and_takes_a_scripted_network():
    logits, _, labels = problem("classification")
    assert Classifier(nn.Flatten()).to_torchscript(method="trace", example_inputs=logits)(logits).equal(logits)
    logged = validated(Classifier(torch.jit.script(nn.Flatten())), logits, labels)
    assert logged["val/loss"] == pytest.approx(float(cross_entropy(logits, labels)))
