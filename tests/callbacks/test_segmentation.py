"""MetricTracker(task="segmentation")."""

import json
import math
from pathlib import Path

import pytest
import torch
from sklearn import metrics as sk
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, one_hot
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAUROC
from torchmetrics.segmentation import DiceScore

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, InputError, MetricTracker
from lit_aug.callbacks.tracker.segmentation import SegmentationScorer
from lit_aug.core.logits import Outputs
from tests.callbacks.dense import maps, numbers, sklearn_scores
from tests.callbacks.helpers import Plain, loader, trainer, validate
from tests.cli.runs import csv_rows, lit_aug
from tests.versions import WEIGHTS_ONLY

pytestmark = pytest.mark.filterwarnings("ignore:.*has no TensorBoard")


class Gives(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def scores(preds, mask, module=None, **options):
    return validate(MetricTracker("segmentation", **options), module or Plain(), loader(preds, mask, batch_size=3))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int16, torch.int64, torch.float32])
@pytest.mark.parametrize("has_channel", [False, True])
def test_equals_scikit_learn(dtype, has_channel):
    logits, mask = maps()
    mask[:, 0] = 255
    given = (mask[:, None] if has_channel else mask).to(dtype)
    assert scores(logits, given, ignore_index=255) == pytest.approx(sklearn_scores(logits.argmax(1), mask, None, 255))


@pytest.mark.parametrize(("size", "mode"), [((5, 6), "bilinear"), ((2, 3, 4), "trilinear")])
@pytest.mark.parametrize("stride", [1, 4])
def test_coarse_logits_are_upsampled_before_the_argmax(size, mode, stride):
    logits, mask = maps(size=size, stride=stride)
    mask = mask[..., 1:] if stride > 1 else mask  # a side that the stride does not divide
    predicted = interpolate(logits, mask.shape[1:], mode=mode, align_corners=False).argmax(1)
    assert scores(logits, mask) == pytest.approx(sklearn_scores(predicted, mask))


@pytest.mark.parametrize("has_channel", [False, True])
@pytest.mark.parametrize(("form", "threshold"), [(nn.Identity(), 0), (nn.Sigmoid(), 0.5)])
def test_one_channel_is_two_classes(has_channel, form, threshold):
    logits, mask = maps(classes=1, stride=3)
    preds = form(logits * 40)  # many probabilities are exactly 1
    predicted = interpolate(preds, mask.shape[1:], mode="bilinear") > threshold
    found = scores(preds if has_channel else preds[:, 0], mask.bool(), classes=["healthy", "lesion"])
    assert found == pytest.approx(sklearn_scores(predicted.long(), mask, ["healthy", "lesion"]))


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("size", [(6, 8), (3, 4, 5)])
def test_class_numbers(keepdim, size):
    logits, mask = maps(size=size)
    found = scores(logits.argmax(1, keepdim).byte(), mask, num_classes=4)
    assert found == pytest.approx(sklearn_scores(logits.argmax(1), mask))


def test_an_absent_class_is_left_out_and_one_that_is_only_predicted_is_not():
    mask, predicted = torch.tensor([[[0, 0, 1, 1]]]), torch.tensor([[[0, 0, 1, 2]]])
    found = scores(predicted, mask, classes=["road", "N/A", "N/A", "sky"])
    assert [found[f"val/iou/{name}"] for name in ("road", "N/A_1", "N/A_2")] == [1, 0.5, 0]
    assert math.isnan(found["val/iou/sky"])
    assert (found["val/miou"], found["val/mean_dice"]) == pytest.approx((1.5 / 3, (1 + 2 / 3) / 3))


def test_an_ignored_class_is_left_out_of_the_mean():
    logits, mask = maps()
    found = scores(logits, mask, ignore_index=0)
    assert numbers(found) == pytest.approx(sklearn_scores(logits.argmax(1), mask, ignored=0))


def hugging_face(logits):
    from transformers.modeling_outputs import SemanticSegmenterOutput

    return SemanticSegmenterOutput(loss=logits.sum(), logits=logits, hidden_states=(-logits,))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: {"aux": -x, "out": x},
        lambda x: [x, -x[..., ::2, ::2]],
        lambda x: {"out": (x, -x)},
        lambda x: (x.sum(), x),
        lambda x: {"seg": x},
        hugging_face,
    ],
)
@pytest.mark.parametrize("from_step", [False, True])
def test_finds_the_main_output(wrap, from_step):
    class Returns(Plain):
        def validation_step(self, batch, batch_idx):
            return {"preds": wrap(batch[0])}

    logits, mask = maps()
    found = scores(logits, mask, Returns() if from_step else Plain(Gives(wrap)))
    assert found == pytest.approx(sklearn_scores(logits.argmax(1), mask))


@pytest.mark.parametrize(
    ("beside", "key", "roles"),
    [({"label": 1}, "mask", None), ({"label": 1}, "seg", {"seg": "mask"}), ({}, "label", {"label": "mask"})],
)
def test_finds_the_mask_by_its_role_and_the_names_in_the_dataset(beside, key, roles):
    class Named(list):
        classes = ("a", "b", "c", "d")

    class Segmenter(Plain):
        task = "segmentation"

        def validation_step(self, batch, batch_idx):
            self.net(batch["image"])

    logits, mask = maps()
    samples = Named({"image": x, **beside, key: y} for x, y in zip(logits, mask, strict=True))
    data = AugmentedDataModule(val=samples, batch_size=3, eval_transform=T.Compose([], roles=roles))
    found = validate(MetricTracker(), Segmenter(), data)
    assert found == pytest.approx(sklearn_scores(logits.argmax(1), mask, "abcd"))
    assert Path("val_confusion.png").is_file()


def test_of_several_masks_only_the_one_so_named_is_taken():
    class Segmenter(Plain):
        def validation_step(self, batch, batch_idx):
            self.net(batch["image"])

    def found(key):
        samples = [{"image": x, "edges": y * 0, key: y} for x, y in zip(logits, mask, strict=True)]
        pipeline = T.Compose([], roles={"edges": "mask", key: "mask"})
        data = AugmentedDataModule(val=samples, batch_size=3, eval_transform=pipeline)
        return validate(MetricTracker("segmentation"), Segmenter(), data)

    logits, mask = maps()
    assert found("mask") == pytest.approx(sklearn_scores(logits.argmax(1), mask))
    with pytest.raises(InputError, match="cannot find the target"):
        found("parts")


def test_nan_counts_only_where_the_pixel_does():
    logits, mask = maps()
    logits[2, 1, 0, 0] = torch.nan
    assert numbers(scores(logits, mask)) == {}
    mask[2, 0, 0] = -100
    assert scores(logits, mask) == pytest.approx(sklearn_scores(logits.argmax(1), mask, ignored=-100))


def test_added_metrics_get_the_pixels_that_count_or_whole_maps():
    logits, mask = maps(stride=2)
    large = interpolate(logits, scale_factor=2, mode="bilinear")
    expected = DiceScore(4, input_format="index")(large.argmax(1), mask)
    found = scores(logits, mask, metrics={"by_image": DiceScore(4, input_format="index")})
    assert found["val/by_image"] == pytest.approx(float(expected))

    mask[:, 0] = 255
    shares = large.softmax(1)[:, :, 1:].movedim(1, -1).reshape(-1, 4)
    found = scores(logits, mask, metrics={"auroc": MulticlassAUROC(4)}, ignore_index=255)
    assert found["val/auroc"] == pytest.approx(sk.roc_auc_score(mask[:, 1:].flatten(), shares, multi_class="ovr"))


LOGITS, MASK = maps()


@pytest.mark.parametrize(
    ("preds", "mask", "options", "message"),
    [
        (LOGITS, torch.full_like(MASK, 255).byte(), {}, r"0\.\.3 .* 336 pixels do not.*ignore_index=255"),
        (LOGITS, torch.full_like(MASK, 156).byte(), {}, "336 pixels do not"),  # -100 as a byte
        (LOGITS, torch.full_like(MASK, -1), {"ignore_index": 255}, "336 pixels do not"),
        (LOGITS, MASK + 0.5, {}, "336 pixels do not"),
        (MASK + 4, MASK, {"num_classes": 4}, r"predicted classes must lie in 0\.\.3"),
        (MASK, MASK, {}, "pass num_classes="),
        (LOGITS, MASK, {"num_classes": 5}, "finds 4 scores"),
        (LOGITS[:, :1], MASK % 2, {"classes": ["lesion"]}, "2 classes, but 1 names"),
        (LOGITS, MASK[:, :3], {}, "no larger than the masks"),
        (MASK[:, :3], MASK, {"num_classes": 4}, "class numbers of the masks' size"),
        (LOGITS, one_hot(MASK).movedim(-1, 1), {}, r"Got .*\(3, 4, 6, 8\) and .*\(3, 4, 6, 8\)"),
        (LOGITS[..., 0, 0], MASK[:, 0, 0], {}, "segmentation needs scores"),
        (LOGITS, MASK, {"metrics": DiceScore(4)}, "input_format='index'"),
        (LOGITS, MASK, {"module": Plain(Gives(lambda x: {"a": x, "b": x}))}, "not plain which of.*'a'.*'b'"),
        (LOGITS, MASK, {"module": Plain(Gives(list))}, "not plain which of"),
    ],
)
def test_bad_input_is_named(preds, mask, options, message):
    with pytest.raises(InputError, match=message):
        scores(preds, mask, **options)


@pytest.mark.parametrize("classes", [1, 5])
def test_updates_read_nothing_from_the_device_and_keep_only_counts(classes):
    logits = torch.empty(2, classes, 4, 4, device="meta")
    scorer = SegmentationScorer({}, logits, None, Outputs(), 255, ())
    scorer.update(logits, torch.empty(2, 16, 16, dtype=torch.uint8, device="meta"), None)
    assert sum(state.numel() for state in scorer.preset.metric_state.values()) == max(2, classes) ** 2 + 2


def test_beside_the_sanity_check_two_loaders_and_a_resume():
    def fit(epochs, **options):
        tracker = MetricTracker("segmentation")
        run = trainer(tracker, max_epochs=epochs, num_sanity_val_steps=1)
        run.fit(Plain(), loader(*first), [loader(*first), loader(*second)], **options)
        run.save_checkpoint("last.ckpt")
        return tracker

    first, second = maps(7), maps(5)
    fit(1)
    tracker = fit(2, ckpt_path="last.ckpt", **WEIGHTS_ONLY)
    expected = [sklearn_scores(logits.argmax(1), mask)["val/miou"] for logits, mask in (first, second, first)]
    names = "val/miou/dataloader_idx_0", "val/miou/dataloader_idx_1", "train/miou"
    assert [tracker.last[name] for name in names] == pytest.approx(expected)
    assert tracker.best["val/iou/2/dataloader_idx_1"]["epoch"] == 0


class Fixed(Plain):
    def __init__(self):
        super().__init__()

    def training_step(self, batch, batch_idx):
        return cross_entropy(self.net(batch[0]), batch[1], ignore_index=255) + 0 * self.unused

    def train_dataloader(self):
        return DataLoader(TensorDataset(LOGITS, MASK.where(MASK != 3, 255)), 4)

    val_dataloader = train_dataloader


def test_from_a_config():
    options = {"task": "segmentation", "ignore_index": 255, "classes": list("abcd")}
    callbacks = [{"class_path": "lit_aug.MetricTracker", "init_args": options}]
    settings = {"max_epochs": 1, "accelerator": "cpu", "enable_progress_bar": False, "callbacks": callbacks}
    Path("run.yaml").write_text(json.dumps({"model": f"{__name__}.Fixed", "trainer": settings}))
    lit_aug("fit", "--config=run.yaml")
    lit_aug("validate", "--ckpt_path=last", "--output=report")
    found = {row["metric"]: float(row["value"]) for row in csv_rows("report/val_metrics.csv")}
    expected = sklearn_scores(LOGITS.argmax(1), MASK.where(MASK != 3, 255), "abcd", 255)
    assert found == pytest.approx(expected, abs=1e-4)


def test_a_clips_frames_are_not_taken_for_classes():
    clips, masks = torch.randn(3, 5, 3, 6, 6), torch.randint(3, (3, 5, 6, 6))
    with pytest.raises(InputError, match=r"look like \(B, T, classes, H, W\)"):
        scores(clips, masks)
    found = scores(clips, masks, Plain(Gives(lambda x: x.transpose(1, 2))))
    assert found == pytest.approx(sklearn_scores(clips.argmax(2), masks))
