import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from skimage import color
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn import metrics as sk
from torch import nn
from torch.nn.functional import one_hot
from torchmetrics import MeanSquaredError, MetricCollection
from torchmetrics.classification import MulticlassAUROC, MulticlassConfusionMatrix, MulticlassRecall

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier, InputError, MetricTracker
from lit_aug.callbacks.tracker.confusion import draw_confusion
from lit_aug.callbacks.tracker.scoring import ClassificationScorer
from lit_aug.core.logits import Outputs
from tests.callbacks.helpers import Plain, accuracy, events, loader, scored, trainer, validate
from tests.versions import WEIGHTS_ONLY

pytestmark = pytest.mark.filterwarnings("ignore:.*has no TensorBoard")


@pytest.fixture
def data():
    return scored()


def calibration_error(probabilities, labels):
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.digitize(confidence, np.linspace(0, 1, 16)[1:-1])
    return sum((bins == b).mean() * abs(confidence[bins == b].mean() - right[bins == b].mean()) for b in set(bins))


@pytest.mark.parametrize("form", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
@pytest.mark.parametrize("task", [None, "classification"])
def test_classification_equals_scikit_learn(data, form, task):
    logits, labels = data
    probabilities = logits.softmax(1).numpy()
    assert validate(MetricTracker(task), Plain(form), loader(*data)) == pytest.approx(
        {
            "val/accuracy": sk.accuracy_score(labels, logits.argmax(1)),
            "val/top5_accuracy": sk.top_k_accuracy_score(labels, probabilities, k=5, labels=range(8)),
            "val/macro_f1": sk.f1_score(labels, logits.argmax(1), average="macro"),
            "val/calibration_error": calibration_error(probabilities, labels.numpy()),
        },
        abs=1e-6,
    )


@pytest.mark.parametrize("as_dict", [False, True])
def test_colorization_equals_scikit_image(photos, as_dict):
    class Pale(Plain):
        def forward(self, inputs):
            return inputs[:, 1:3] / 2 + 0.05

        def test_step(self, batch, batch_idx):
            self(batch["image"] if as_dict else batch[0])

    samples = [{"image": photo, "label": 0} if as_dict else photo for photo in photos]
    datamodule = AugmentedDataModule(test=samples, eval_transform=T.ColorHints(20), batch_size=3, seed=0)
    values = trainer(MetricTracker()).test(Pale(), datamodule=datamodule, verbose=False)[0]

    inputs = torch.cat([batch["image"] if as_dict else batch[0] for batch in datamodule.batches("test")])
    lab = torch.cat([inputs[:, :1] * 100 + 50, Pale()(inputs) * 110], 1).movedim(1, -1).double().numpy()
    pairs = list(zip(photos.movedim(1, -1).numpy() / 255, color.lab2rgb(lab), strict=True))
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2, "data_range": 1}
    expected = {
        "test/psnr": np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]),
        "test/ssim": np.mean([structural_similarity(*pair, **wang) for pair in pairs]),
        "test/ciede2000": np.mean([color.deltaE_ciede2000(*map(color.rgb2lab, pair)) for pair in pairs]),
    }
    assert values == pytest.approx(expected, rel=1e-3)


def test_soft_labels_count_as_their_larger_share_in_training(data):
    logits, labels = data
    mixed = 0.7 * one_hot(labels, 8) + 0.3 * one_hot(labels.roll(1), 8)
    run = trainer(MetricTracker(), limit_val_batches=0)
    run.fit(Plain(), loader(logits, mixed))
    assert float(run.callback_metrics["train/accuracy"]) == accuracy(*data)


@pytest.mark.parametrize("shape", [(50,), (50, 1)])
@pytest.mark.parametrize("form", [nn.Identity(), nn.Sigmoid()])
def test_one_score_is_two_classes_and_has_no_top5(shape, form):
    score, labels = torch.randn(50), torch.randint(2, (50,))
    values = validate(
        MetricTracker("classification"), Plain(form), loader(score.view(shape), labels.float().view(shape))
    )
    assert values["val/accuracy"] == pytest.approx(sk.accuracy_score(labels, score > 0))
    assert "val/top5_accuracy" not in values


@pytest.mark.parametrize("batch_size", [1, 4])
def test_small_logits_are_not_taken_for_probabilities_in_early_batches(batch_size):
    score = torch.tensor([0.2, 0.3, 0.4, 0.1, -2, 3, -1, 2])
    rows = loader(score, (score > 0).long(), batch_size=batch_size)
    assert validate(MetricTracker(outputs="logits"), Plain(), rows)["val/accuracy"] == 1
    with pytest.raises(InputError, match="outputs='logits'"):
        validate(MetricTracker(), Plain(), rows)


def test_pixels_count_as_samples_without_the_ignored_ones():
    logits, mask = torch.randn(6, 3, 5, 5), torch.randint(3, (6, 1, 5, 5))
    mask[:, :, 0] = 255
    values = validate(MetricTracker("classification", ignore_index=255), Plain(), loader(logits, mask))
    true, predicted = mask[:, 0, 1:].flatten(), logits.argmax(1)[:, 1:].flatten()
    assert values["val/macro_f1"] == pytest.approx(sk.f1_score(true, predicted, average="macro"))


def test_the_calibration_error_holds_over_millions_of_pixels():
    generator = torch.Generator().manual_seed(0)
    confidence = 0.98 + 0.02 * torch.rand(500, 1000, generator=generator)
    mask = (torch.rand(500, 1000, generator=generator) < 0.1).long()
    probabilities = torch.stack([confidence, 1 - confidence])
    rows = loader(probabilities.expand(24, -1, -1, -1), mask.expand(24, -1, -1), batch_size=1)
    expected = calibration_error(probabilities.flatten(1).T.double().numpy(), mask.flatten().numpy())
    found = validate(MetricTracker("classification"), Plain(), rows)["val/calibration_error"]
    assert found == pytest.approx(expected, rel=1e-5)


def test_scores_that_are_no_numbers_have_no_calibration_error(data):
    data[0][3] = torch.nan
    assert np.isnan(validate(MetricTracker(), Plain(), loader(*data))["val/calibration_error"])


def test_updates_read_nothing_from_the_device():
    logits = torch.empty(4, 8, device="meta")
    scorer = ClassificationScorer({"added": MulticlassRecall(8)}, logits, None, Outputs(), -100)
    scorer.update(logits, torch.empty(4, dtype=torch.long, device="meta"), None)
    scorer.update(logits, logits, None)
    assert scorer.preset.confusion.is_meta


@pytest.mark.parametrize("order", [1, -1])
def test_two_loaders_are_kept_apart(order):
    labels = torch.arange(6) % 3
    loaders = [loader(one_hot(labels).float(), labels), loader(one_hot(labels.roll(1)).float(), labels)][::order]
    values = validate(MetricTracker(), Plain(), loaders)
    assert [values[f"val/accuracy/dataloader_idx_{i}"] for i in range(2)] == [1.0, 0.0][::order]


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"task": "clasification"}, None, "did you mean 'classification'"),
        ({"stages": ["validate"]}, None, "stages must be one of"),
        ({"metrics": [MeanSquaredError]}, None, "Metric instances"),
        ({"metrics": [MeanSquaredError(), MeanSquaredError()]}, None, "different names"),
        ({"metrics": MulticlassConfusionMatrix(8)}, None, r"a number.*shape \(8, 8\)"),
        ({"source": "backbone"}, None, r"'backbone'; the module has \['net'"),
        ({"source": nn.Identity()}, None, "source must be the name of a submodule, got a Identity"),
        ({"prefix": None}, None, "prefix must be a string"),
        ({"extract": lambda output, batch: output}, None, "two tensors"),
        ({}, torch.full((50,), 8), r"0\.\.7.*50 are not"),
        ({}, torch.randn(50, 8), "cannot tell the task"),
        ({"task": "classification"}, torch.ones(50, 8), "sum to 1"),
        ({"task": "classification"}, torch.ones(50, 3), "needs scores"),
        ({"task": "colorization"}, None, "needs ab"),
    ],
)
def test_bad_input_is_named(data, options, labels, message):
    with pytest.raises(InputError, match=message):
        validate(MetricTracker(**options), Plain(), loader(data[0], data[1] if labels is None else labels))


def test_two_channels_alone_are_not_taken_for_colorization():
    with pytest.raises(InputError, match="cannot tell the task"):
        validate(MetricTracker(), Plain(), loader(*torch.rand(2, 4, 2, 12, 12)))


@pytest.mark.parametrize("wrap", [dict, MetricCollection])
def test_any_metrics(wrap):
    logits, labels = torch.randn(30, 3) * 3, torch.arange(30) % 3
    metrics = wrap({"auroc": MulticlassAUROC(3), "recall": MulticlassRecall(3, average=None)})
    recall = {f"val/recall/{i}": x for i, x in enumerate(sk.recall_score(labels, logits.argmax(1), average=None))}
    expected = recall | {"val/auroc": sk.roc_auc_score(labels, logits.softmax(1), multi_class="ovr")}
    assert validate(MetricTracker(metrics=metrics), Plain(), loader(logits, labels)) == pytest.approx(expected)


class Scheduled(Plain):
    """Gets `right[epoch]` of eight validation samples right, and all of them in the sanity check."""

    right = (2, 6, 4, 3, 5, 5)

    def validation_step(self, batch, batch_idx):
        count = 8 if self.trainer.sanity_checking else self.right[self.current_epoch]
        return {"preds": one_hot((torch.arange(8) >= count).long(), 2).float(), "target": batch[1]}

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val/accuracy"}}


def test_drives_checkpoints_stopping_and_schedulers_and_survives_resume(capsys):
    rows = loader(torch.randn(8, 2), torch.zeros(8, dtype=torch.long), batch_size=8)
    keep = ModelCheckpoint("kept", monitor="val/accuracy", mode="max")
    stop = EarlyStopping("val/accuracy", mode="max", patience=2)
    run = trainer(stop, keep, MetricTracker(), max_epochs=6, num_sanity_val_steps=1, enable_checkpointing=True)
    run.fit(Scheduled(), rows, rows)
    assert (run.current_epoch, Path(keep.best_model_path).name) == (4, "epoch=1-step=2.ckpt")
    assert run.optimizers[0].param_groups[0]["lr"] == pytest.approx(0.001)
    assert ["val/accuracy", "0.3750", "0.7500", "1"] in [line.split() for line in capsys.readouterr().out.splitlines()]

    run.save_checkpoint("last.ckpt")
    resumed = MetricTracker()
    trainer(resumed, max_epochs=6).fit(Scheduled(), rows, rows, ckpt_path="last.ckpt", **WEIGHTS_ONLY)
    assert (resumed.best["val/accuracy"], resumed.last["val/accuracy"]) == ({"value": 0.75, "epoch": 1}, 0.625)
    trainer(resumed).fit(Scheduled(), rows, rows)
    assert resumed.best["val/accuracy"] == {"value": 0.25, "epoch": 0}


def test_evaluating_an_earlier_checkpoint_keeps_the_best_values():
    rows, tracker = loader(torch.randn(8, 2), torch.zeros(8, dtype=torch.long), batch_size=8), MetricTracker()
    run = trainer(tracker, ModelCheckpoint("kept", "{epoch}", save_top_k=-1), max_epochs=2, enable_checkpointing=True)
    run.fit(Scheduled(), rows, rows)
    run.test(dataloaders=rows, ckpt_path="kept/epoch=0.ckpt", verbose=False, **WEIGHTS_ONLY)
    assert tracker.best["val/accuracy"] == {"value": 0.75, "epoch": 1}


@pytest.mark.parametrize("sanity", [0, 1])
@pytest.mark.parametrize("hook", ["on_validation_epoch_end", "on_validation_batch_end"])
def test_a_name_that_the_module_logs_stays_the_modules(data, hook, sanity):
    module = type("Logs", (Plain,), {hook: lambda self, *_: self.log("val/accuracy", 7.0, prog_bar=True)})()
    logger = TensorBoardLogger("logs")
    trainer(MetricTracker(), max_epochs=2, num_sanity_val_steps=sanity, logger=logger).fit(module, *[loader(*data)] * 2)
    logged = events(logger.log_dir)
    assert [event.value for event in logged.Scalars("val/accuracy")] == [7, 7]
    assert len(logged.Scalars("val/macro_f1")) == len(logged.Scalars("train/macro_f1")) == 2


def test_with_our_classifier_in_half_precision_and_its_confusion_matrix():
    tracker, logger, datamodule = MetricTracker(), TensorBoardLogger("logs"), ClassificationDataModule(image_size=8)
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, datamodule.num_classes))
    run = trainer(tracker, logger=logger, precision="bf16-true", limit_train_batches=2)
    run.fit(Classifier(network), datamodule=datamodule)
    assert tracker.last["val/accuracy"] == pytest.approx(float(run.callback_metrics["val/accuracy"]), abs=0.005)
    assert events(logger.log_dir).Tags()["images"] == ["val/confusion"]
    assert (Path(logger.log_dir) / "val_confusion.png").is_file()


def test_the_confusion_matrix_has_true_classes_down():
    counts = np.array([[0, 9], [0, 0]])
    picture = np.array(draw_confusion(counts, ["cat", "dog"]).convert("L"))
    assert (picture[-94:-10:44, -94:-10:44] < 128).tolist() == [[False, True], [False, False]]
    assert draw_confusion(counts, ["a long name", "dog"]).width > picture.shape[1]
    assert draw_confusion(np.eye(1000, dtype=int), None).width < 1100


@pytest.mark.parametrize("with_csv", [False, True])
def test_without_images_in_the_logger_it_says_so_once(data, with_csv):
    run = trainer(MetricTracker(), max_epochs=2, logger=with_csv and CSVLogger("logs"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run.fit(Plain(), loader(*data), loader(*data))
    assert sum("MetricTracker" in str(each.message) for each in caught) == 1
    assert (Path(run.log_dir) / "val_confusion.png").is_file()
