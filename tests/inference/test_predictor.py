"""A checkpoint alone predicts as its run did, from Python as on the command line."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier, DataError, InputError
from lit_aug.nn import SmallResNet
from tests.cli import runs
from tests.datamodules.kit import quiet_trainer
from tests.datasets.folders import class_folders, save_photo, truncate
from tests.versions import WEIGHTS_ONLY

STORED = Path(__file__).parents[1] / "stored/format_1"
STEPS = [T.Resize(12), T.CenterCrop(10), T.Normalize(0.5, 0.5)]


def trained(data=None, network=None, weights_only=False, **options):
    data = data or ClassificationDataModule(class_folders("photos"), train_transform=STEPS, eval_transform=STEPS)
    trainer = quiet_trainer(max_epochs=2)
    trainer.fit(Classifier(network or SmallResNet(3, (8, 8)), 3, **options), data)
    trainer.save_checkpoint("a.ckpt", weights_only=weights_only)
    return data


def test_every_form_of_an_image_gives_the_command_lines_answer():
    trained()
    files = [
        save_photo(f"new/{name}.png", name, (20 + 30 * row, 44)) for row, name in enumerate(["blue", "green", "red"])
    ]
    runs.lit_aug("predict", "--ckpt_path=a.ckpt", "new", "--top_k=2", *runs.QUIET)
    predictor = lit_aug.load("a.ckpt")
    assert predictor.classes == ["blue", "green", "red"]
    for row, (first, second) in zip(runs.csv_rows(), predictor.predict(files, top_k=2), strict=True):
        assert (row["class"], row["class_2"]) == (first.label, second.label)
        assert float(row["probability_2"]) == pytest.approx(second.probability, abs=1e-5)
    pictures, expected = [Image.open(each) for each in files], predictor.probabilities(files)
    arrays = [np.asarray(each) for each in pictures]
    tensors = [torch.tensor(each).permute(2, 0, 1) for each in arrays]
    mixed = [files[0].read_bytes(), tensors[1] / 255, np.asarray(pictures[2].convert("RGBA"))]
    for images in (pictures, arrays, tensors, mixed):
        torch.testing.assert_close(predictor.probabilities(images, batch_size=2), expected, atol=2e-3, rtol=0)
    torch.testing.assert_close(predictor.probabilities(files[1]), expected[1:2])
    assert predictor.probabilities([]).shape == (0, 3)


def test_the_releases_checkpoints_load():
    predictor = lit_aug.load(STORED / "classifier.ckpt")
    runs.lit_aug("predict", "--ckpt_path", STORED / "classifier.ckpt", photo := save_photo("a.png"), *runs.QUIET)
    ((label, share),), (row,) = *predictor.predict([photo]), runs.csv_rows()
    assert (label, share) == (row["class"], pytest.approx(float(row["probability"]), abs=1e-5))
    with pytest.raises(InputError, match="needs a colorizer's"):
        predictor.colorize(photo)
    colorizer = lit_aug.load(STORED / "colorizer.ckpt")
    Path("hints.csv").write_text("x,y,color\n3,4,red\n")
    runs.lit_aug("colorize", "--ckpt_path", STORED / "colorizer.ckpt", photo, "--hints=hints.csv")
    assert np.array_equal(colorizer.colorize(photo, [(3, 4, "red")]), Image.open("colorized/a.png"))
    with pytest.raises(InputError, match="needs a classifier's"):
        colorizer.export("a.onnx")


def test_a_colour_that_is_almost_black_comes_back_from_a_file():
    colorizer, photo = lit_aug.load(STORED / "colorizer.ckpt"), save_photo("a.png")
    Path("hints.csv").write_text("x,y,color\n3,4,#010001\n")
    assert np.array_equal(colorizer.colorize(photo, "hints.csv"), colorizer.colorize(photo, [(3, 4, "#010001")]))
    with pytest.raises(DataError, match=r"0\.\.255"):
        colorizer.colorize(photo, [(3, 4, (1, 0, 1))])


@pytest.mark.parametrize("given", [str, lit_aug.datasets.read_hints])
def test_a_photograph_gets_only_its_own_hints_of_an_album(given):
    colorizer, photo = lit_aug.load(STORED / "colorizer.ckpt"), save_photo("a.png")
    Path("album.csv").write_text("x,y,color,file\n3,4,red,a.png\n5,2,blue,b.png\n")
    with pytest.warns(UserWarning, match="b.png"):
        found = colorizer.colorize(photo, given("album.csv"))
    assert np.array_equal(found, colorizer.colorize(photo, [(3, 4, "red")]))
    Path("other.csv").write_text("x,y,color,file\n5,2,blue,b.png\n")
    with pytest.raises(DataError, match="no hint's file is among the inputs"):
        colorizer.colorize(photo, given("other.csv"))


@pytest.mark.parametrize("weights_only", [False, True])
@pytest.mark.parametrize("way", ["ckpt_path", "model", "data", "other class"])
def test_every_way_of_loading_brings_the_pipelines_back(way, weights_only):
    data = trained(weights_only=weights_only)
    new = ClassificationDataModule(inputs=["photos/red"])
    new = AugmentedDataModule(predict=[torch.zeros(3, 20, 20)]) if way == "other class" else new
    if way == "data":
        new = ClassificationDataModule.load_from_checkpoint("a.ckpt", **WEIGHTS_ONLY)
        assert (new.root, repr(new.train_transform)) == (data.root, repr(data.train_transform))
    elif way == "model":
        quiet_trainer().predict(model := Classifier.load_from_checkpoint("a.ckpt", **WEIGHTS_ONLY), new)
        assert model.classes == new.classes == data.classes
    else:
        quiet_trainer().predict(Classifier(SmallResNet(3, (8, 8))), new, ckpt_path="a.ckpt")
    assert repr(new.pipeline("predict")) == repr(data.pipeline("predict"))


def test_the_callers_own_pipeline_or_size_stays():
    trained(ClassificationDataModule(class_folders("photos"), image_size=16))
    own = ClassificationDataModule("photos", eval_transform=T.Resize((9, 9)))
    larger, plain = ClassificationDataModule("photos", image_size=20), ClassificationDataModule("photos")
    for data in (own, larger, plain):
        quiet_trainer().validate(Classifier(SmallResNet(3, (8, 8))), data, ckpt_path="a.ckpt", verbose=False)
    assert [next(each.batches("val"))[0].shape[-1] for each in (own, larger, plain)] == [9, 20, 16]


def test_what_a_checkpoint_cannot_hold_is_asked_for():
    def network():
        return nn.Sequential(nn.Flatten(), nn.Linear(300, 3))

    steps = [*STEPS, lambda images: 2 * images]
    trained(
        AugmentedDataModule(ImageFolder(class_folders("photos")), train_transform=steps, eval_transform=steps),
        network(),
    )
    with pytest.raises(DataError, match="pass it as network="):
        lit_aug.load("a.ckpt")
    with pytest.raises(DataError, match="pass it as transform="):
        lit_aug.load("a.ckpt", network=network())
    predictor = lit_aug.load("a.ckpt", network=network(), transform=steps)
    assert predictor.predict("photos/red/0.png")[0][0].label == "red"
    with pytest.raises(DataError, match="eval_transform cannot be rebuilt"):
        quiet_trainer().validate(Classifier(network()), ClassificationDataModule("photos"), ckpt_path="a.ckpt")


def test_views_are_averaged_everywhere():
    trained()
    photo, flip = (
        Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 20, 3), dtype=np.uint8)),
        T.RandomHorizontalFlip(1),
    )
    plain, flipped, both = ([*STEPS, last] for last in (T.Identity(), flip, T.MultiView([T.Identity(), flip])))
    first, second, mean = (
        lit_aug.load("a.ckpt", transform=each).probabilities(photo) for each in (plain, flipped, both)
    )
    assert not torch.allclose(first, second)
    torch.testing.assert_close(mean, (first + second) / 2)
    model, samples = Classifier.load_from_checkpoint("a.ckpt", **WEIGHTS_ONLY), [(photo, 1)]
    data = AugmentedDataModule(val=samples, predict=[photo], train_transform=STEPS, eval_transform=both)
    torch.testing.assert_close(quiet_trainer().predict(model, data)[0].softmax(1), mean, atol=0.02, rtol=0)
    (logits,), (scores,) = quiet_trainer().predict(model, data), quiet_trainer().validate(model, data, verbose=False)
    assert scores["val/loss"] == pytest.approx(-float(logits.log_softmax(1)[0, 1]), abs=1e-5)


def test_bad_input():
    trained()
    predictor = lit_aug.load("a.ckpt")
    for image in (truncate(save_photo("cut.jpg", size=(90, 90))), Image.open("cut.jpg")):
        with pytest.raises(DataError, match="cut.jpg cannot be read"):
            predictor.probabilities([image])
    with pytest.raises(InputError, match="values in 0..1"):
        predictor.probabilities([np.full((20, 20, 3), 200.0)])
    with pytest.raises(InputError, match="3 channels"):
        predictor.probabilities([torch.zeros(2, 20, 20)])
    checkpoint = torch.load("a.ckpt", weights_only=True)
    torch.save(checkpoint | {"lit_aug": checkpoint["lit_aug"] | {"format_version": 99}}, "later.ckpt")
    torch.save({"state_dict": {}}, "other.ckpt")
    for name, message in {
        "later.ckpt": "upgrade",
        "other.ckpt": "not from a lit_aug",
        "cut.jpg": "cannot be read",
    }.items():
        with pytest.raises(DataError, match=message):
            lit_aug.load(name)


@pytest.mark.parametrize("from_file", [True, False])
def test_new_data_is_read_and_labelled_as_in_training_also_with_views_added(from_file):
    steps, views = [T.CenterCrop(10), T.Normalize(0.5, 0.5)], T.MultiView([T.Identity(), T.RandomHorizontalFlip(1)])
    model, trainer = Classifier(SmallResNet(3, (8, 8)), 3), quiet_trainer(max_epochs=1)
    options = {"train_transform": steps, "eval_transform": steps, "load_size": 12}
    trainer.fit(model, ClassificationDataModule(class_folders("photos"), **options))
    trainer.save_checkpoint("a.ckpt")
    model = Classifier.load_from_checkpoint("a.ckpt", **WEIGHTS_ONLY) if from_file else model
    files = [save_photo(f"other/test/{name}/a.png", name, (40, 44)) for name in ("green", "red")]
    data = ClassificationDataModule("other")
    data.eval_transform = [*data.eval_transform, views]
    (scores,) = quiet_trainer().test(model, data, verbose=False)
    assert (repr(data.eval_transform), data.load_size) == (repr(T.Compose([*steps, views])), 12)
    expected = lit_aug.load("a.ckpt", transform=[*steps, views]).probabilities(files)[[0, 1], [1, 2]]
    assert scores["test/loss"] == pytest.approx(-expected.log().mean().item(), abs=1e-4)


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.stem = nn.Conv2d(4, 3, 1), nn.Conv2d(3, 4, 1)

    def forward(self, images):
        return self.head(hidden := self.stem(images).mean((2, 3), keepdim=True)), hidden


def test_channels_and_the_scale_of_fills_are_those_of_training(photos):
    steps = [T.ResizeToFit(16), T.CenterCrop(16, fill=114), T.Normalize(0.5, 0.5)]
    data, trainer = (
        ClassificationDataModule(class_folders("photos"), train_transform=steps, eval_transform=steps),
        quiet_trainer(),
    )
    trainer.fit(Classifier(HeadFirst()), data)
    trainer.save_checkpoint("a.ckpt")
    predictor = lit_aug.load("a.ckpt", network=HeadFirst())
    # Bytes are rounded as they are shrunk, and floats afterwards.
    torch.testing.assert_close(
        predictor.probabilities(photos / 255), predictor.probabilities(photos), atol=1e-3, rtol=0
    )
    with pytest.raises(InputError, match="classes must be 3 names"):
        lit_aug.load("a.ckpt", network=HeadFirst(), classes=["x"])


def test_a_default_evaluation_has_the_size_of_training_or_is_refused():
    assert ClassificationDataModule(train_transform=lit_aug.recipes.imagenet()).image_size == 224
    with pytest.raises(DataError, match="Pass image_size=224"):
        ClassificationDataModule(image_size=64, train_transform=lit_aug.recipes.imagenet()).loader("train")
