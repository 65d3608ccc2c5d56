"""A new run that starts from a checkpoint."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.tuner import Tuner
from torch import nn

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier, Colorizer, DataError, InputError
from lit_aug.metrics._thresholds import best_thresholds
from lit_aug.nn import HintUNet, PropagationNet, SmallResNet
from tests.datamodules.kit import quiet_trainer
from tests.datasets.folders import class_folders, files_of, save_photo
from tests.processes import run_together
from tests.tasks import multilabel_job
from tests.tasks.tuning import IMAGES, LABELS, Rates, SaveAt, fit, tensors, tiny, weights
from tests.versions import WEIGHTS_ONLY

STORED = Path(__file__).parents[1] / "stored"
ALL = ("blue", "green", "grey", "red")
SCALE = T.Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7))


def photos(root="all", classes=ALL, **options):
    if not Path(root).exists():
        class_folders(root, classes)
    return ClassificationDataModule(root, **{"batch_size": 8, "num_workers": 0, "seed": 0} | options)


def source(network=None, **options):
    """Trained on three of the four colours, whose files `photos()` has too."""
    data = photos("few", ("blue", "grey", "red"), **{"image_size": 16, "val_fraction": 0.25} | options)
    fit(model := Classifier(network or tiny(), 3, pretrained=False), data, "source.ckpt")
    return model, data


@pytest.mark.parametrize("given", [{}, {"num_classes": 4}, {"network": tiny(4)}, {"network": tiny(3)}])
def test_known_classes_keep_their_rows_and_the_result_stands_alone(given):
    before = weights(source()[0].network)
    model, seen = Classifier(init_from="source.ckpt", **given), Rates()
    fit(model, data := photos(), "new.ckpt", callbacks=seen)
    start = seen.weights[0]
    torch.testing.assert_close({key: each[[0, 2, 3]] if "head" in key else each for key, each in start.items()}, before)
    assert (model.classes, data.image_size, model.hparams.num_classes) == (list(ALL), 16, 4)
    assert model.hparams.init_from == str(Path("source.ckpt").absolute())
    Path("source.ckpt").unlink()
    predictor = lit_aug.load("new.ckpt")
    for loaded in (predictor.model, Classifier.load_from_checkpoint("new.ckpt", **WEIGHTS_ONLY)):
        torch.testing.assert_close(weights(loaded), weights(model))
    assert (predictor.classes, repr(predictor.transform)) == (list(ALL), repr(data.eval_transform))


def test_as_many_classes_by_other_names_get_a_new_head():
    before = source()[0].network.head.weight.detach().clone()
    fit(Classifier(init_from="source.ckpt"), photos("other", ("blue", "green", "grey")), callbacks=(seen := Rates()))
    same = (seen.weights[0]["head.weight"][:, None] == before).all(2)
    assert same.nonzero().tolist() == [[0, 0], [2, 1]]


def test_before_it_trains_it_is_its_source():
    model, data = source()
    expected = quiet_trainer().validate(model, data, verbose=False)
    new = Classifier(init_from="source.ckpt")
    assert quiet_trainer().validate(new, photos("few"), verbose=False) == expected
    fit(new, photos())
    assert new.classes == list(ALL)
    assert Classifier(num_classes=7, init_from="source.ckpt").eval()(IMAGES).shape == (12, 7)


def test_one_logit_grows_to_several_classes_and_back():
    fit(Classifier(tiny(1)), tensors(LABELS % 2), "binary.ckpt")
    fit(Classifier(init_from="binary.ckpt"), photos(image_size=8), "four.ckpt")
    fit(Classifier(init_from="four.ckpt", task="binary"), photos("two", ALL[:2]), "two.ckpt")
    loaded = [lit_aug.load(name).model for name in ("four.ckpt", "two.ckpt")]
    assert [(each.task, each(IMAGES).shape[1]) for each in loaded] == [("classification", 4), ("binary", 1)]


def test_a_network_by_hand_is_given_again_with_any_head():
    def network(classes):
        return nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))

    source(network(3))
    with pytest.raises(DataError, match="built by hand"):
        Classifier(init_from="source.ckpt")
    fit(model := Classifier(network(3), init_from="source.ckpt"), photos(), "new.ckpt")
    for classes in (3, 4):
        torch.testing.assert_close(weights(lit_aug.load("new.ckpt", network=network(classes)).model), weights(model))


@pytest.mark.parametrize(
    "options",
    [
        {"train_transform": [T.RandomResizedCrop(16), SCALE, T.MixUp(num_classes=3)]},
        {"train_transform": lit_aug.Schedule({0: [T.RandomResizedCrop(16), SCALE]})},
        {"preprocessing": {"mean": SCALE.mean, "std": SCALE.std}},
        {"compute_statistics": True},
    ],
    ids=["own", "schedule", "timm", "computed"],
)
@pytest.mark.parametrize("size", [None, 24])
def test_the_preprocessing_comes_along(options, size):
    _, old = source(**options)
    scale = repr(old.eval_transform.transforms[-1])
    fit(Classifier(init_from="source.ckpt"), data := photos(image_size=size), "new.ckpt")
    stored = lit_aug.load("new.ckpt").transform
    for pipeline in (data.train_transform, data.eval_transform, stored):
        assert [repr(each) for each in pipeline if isinstance(each, T.Normalize)] == [scale]
    assert {next(data.batches(split))[0].shape[2:] for split in ("train", "val")} == {(size or 16,) * 2}
    assert size or repr(stored) == repr(old.eval_transform)


def test_a_given_pipeline_wins_and_one_that_was_not_stored_is_asked_for():
    own = [T.Resize((16, 16)), T.Lambda(lambda images: images * 2)]
    source(train_transform=own, eval_transform=own)
    with pytest.raises(DataError, match="cannot be rebuilt"):
        fit(Classifier(init_from="source.ckpt"), photos())
    fit(Classifier(init_from="source.ckpt"), data := photos(train_transform=[T.RandomResizedCrop(12), SCALE]))
    assert repr(data.eval_transform) == repr(T.Compose([T.Resize(12), T.CenterCrop(12), SCALE]))


def test_it_is_never_validated_on_what_its_source_trained_on():
    _, old = source()
    trained = set(files_of(old, "train"))
    fit(Classifier(init_from="source.ckpt"), data := photos())
    assert {name for name in files_of(data, "val") if "green" not in name} == set(files_of(old, "val"))
    with pytest.raises(DataError, match="cannot be held out"):
        fit(Classifier(init_from="source.ckpt"), photos(val_fraction=0.5))

    # Two runs later, through a dataset without files, and with a validation split of the user's.
    fit(Classifier(init_from="source.ckpt"), tensors(), "between.ckpt")
    for number, name in enumerate(ALL):
        save_photo(f"split/train/{name}/new.png", name, seed=100 + number)
    shutil.copytree("all", "split/val")
    with pytest.warns(UserWarning, match="though the model has trained on them"):
        fit(Classifier(init_from="between.ckpt"), data := photos("split"))
    assert {name.removeprefix("val/") for name in files_of(data, "val")} == set(
        files_of(photos(val_fraction=0), "train")
    ) - trained


def test_the_sources_folder_does_not_come_along():
    source()
    data = ClassificationDataModule(batch_size=8, num_workers=0)
    fit(model := Classifier(init_from="source.ckpt"), data, max_steps=1, limit_val_batches=0)
    assert (data.root, model.num_classes, data.image_size) == (None, 6, 16)


def test_a_format_1_source_is_marked_by_the_files_that_it_still_has():
    _, old = source()
    checkpoint = torch.load("source.ckpt", weights_only=True)
    for state in (checkpoint["lit_aug"]["data"], checkpoint["ClassificationDataModule"]):
        state["settings"]["classes"] = state.pop("classes")
        del state["split"]
    checkpoint["lit_aug"]["format_version"] = checkpoint["ClassificationDataModule"]["format_version"] = 1
    torch.save(checkpoint, "old.ckpt")
    shutil.copytree("few", "renamed")
    for path in list(Path("renamed").rglob("*.png")):
        path.rename(path.with_name(f"x{path.name}"))
    fit(Classifier(init_from="old.ckpt"), data := photos("renamed"))
    assert {name.replace("x", "") for name in files_of(data, "val")} == set(files_of(old, "val"))


@pytest.mark.parametrize(
    "name",
    [
        "format_1/classifier",
        "format_1_e43f885/multilabel",
        "format_1_e43f885/preprocessing",
        "format_1_e43f885/statistics",
        "format_1_e43f885/schedule",
        "format_1_e43f885/weights_only",
    ],
)
def test_stored_checkpoints_are_sources(name):
    old = lit_aug.load(path := STORED / f"{name}.ckpt")
    fit(model := Classifier(init_from=path), data := photos(), "new.ckpt", callbacks=(seen := Rates()))
    first, expected = next(iter(old.model.network.state_dict().items()))
    assert seen.weights[0][first].equal(expected)
    assert (model.task, model.classes) == ("classification", list(ALL))
    assert repr(lit_aug.load("new.ckpt").transform) == repr(old.transform)
    assert repr(data.train_transform.transforms[-1]) == repr(old.transform.transforms[-1])


@pytest.mark.parametrize("again", [True, False])
def test_it_resumes_inside_its_frozen_epochs(again):
    source(compute_statistics=True)
    model = Classifier(init_from="source.ckpt", freeze_epochs=1, layer_decay=0.5)
    fit(model, old := photos(), max_epochs=2, callbacks=SaveAt(2))
    if again:
        resumed = Classifier(init_from="source.ckpt", freeze_epochs=1)
    else:
        Path("source.ckpt").unlink()
        resumed = Classifier.load_from_checkpoint("middle.ckpt", **WEIGHTS_ONLY)
    fit(resumed, data := photos(), ckpt_path="middle.ckpt", max_epochs=2)
    torch.testing.assert_close(weights(resumed), weights(model), rtol=0, atol=0)
    assert (files_of(data, "val"), resumed.hparams.init_from) == (files_of(old, "val"), model.hparams.init_from)


def test_a_tuner_leaves_the_start_as_it_was():
    _, old = source(compute_statistics=True)
    model, data, trainer = Classifier(init_from="source.ckpt"), photos(), quiet_trainer(callbacks=(seen := Rates()))
    Tuner(trainer).lr_find(model, datamodule=data, num_training=2, update_attr=False)
    trainer.fit(model, data)
    assert seen.weights[0]["head.bias"][[0, 2, 3]].equal(lit_aug.load("source.ckpt").model.network.head.bias)
    assert repr(data.eval_transform) == repr(old.eval_transform)


def test_averaged_weights_have_the_new_head():
    source()
    averaging, seen = StochasticWeightAveraging(0.01, swa_epoch_start=1, annealing_epochs=1), Rates()
    network = (model := Classifier(init_from="source.ckpt")).network
    fit(model, photos(), max_epochs=3, callbacks=[averaging, seen])
    torch.testing.assert_close(network.head.bias, torch.stack([each["head.bias"] for each in seen.weights[:3]]).mean(0))


def test_bad_sources_are_refused_and_change_nothing():
    source()
    Path("text.ckpt").write_text("hello")
    before = weights(other := SmallResNet(3, [4, 4, 3]))
    for attempt, cause in [
        (lambda: Classifier(init_from=STORED / "format_1/colorizer.ckpt"), "init_from: this needs a classification"),
        (lambda: Colorizer(init_from="source.ckpt"), "trained for classification"),
        (lambda: Classifier(init_from=STORED / "format_1_e43f885/own_module.ckpt"), "of a lit_aug Classifier"),
        (lambda: Classifier(other, init_from="source.ckpt"), "same network.*of shape"),
        (lambda: Classifier(nn.Linear(1, 3), init_from="source.ckpt"), "same network.*lacks"),
        (lambda: Classifier(init_from="missing.ckpt"), "init_from must be a checkpoint file"),
        (lambda: Classifier(init_from="text.ckpt"), "cannot be read"),
        (lambda: fit(Classifier(init_from="source.ckpt"), photos(), ckpt_path="source.ckpt"), "starts a new run"),
    ]:
        with pytest.raises(lit_aug.LitAugError, match=cause):
            attempt()
    torch.testing.assert_close(weights(other), before)


def test_a_source_may_be_a_url():
    trainer = fit(model := Classifier(tiny()), tensors(), "memory://init_from/a.ckpt")
    torch.testing.assert_close(weights(Classifier(init_from="memory://init_from/a.ckpt")), weights(model))
    trainer.strategy.remove_checkpoint("memory://init_from/a.ckpt")


@pytest.mark.parametrize(
    ("network", "old", "new"),
    [
        (HintUNet([4, 4]), "huber", None),
        (PropagationNet(widths=[4] * 4), "classification", None),
        (PropagationNet(widths=[4] * 4), None, "classification"),
    ],
)
def test_a_colorizer_starts_from_a_checkpoint(network, old, new):
    options = {"max_steps": 1, "limit_val_batches": 0}
    data = lit_aug.ColorizationDataModule(image_size=16, batch_size=2, num_workers=0)
    fit(first := Colorizer(network, loss=old), data, "source.ckpt", **options)
    data = lit_aug.ColorizationDataModule(class_folders("photos"), batch_size=2, num_workers=0)
    fit(model := Colorizer(init_from="source.ckpt", loss=new), data, "new.ckpt", callbacks=(seen := Rates()), **options)
    torch.testing.assert_close({key: seen.weights[0][key] for key in network.state_dict()}, weights(first.network))
    Path("source.ckpt").unlink()
    loaded = lit_aug.load("new.ckpt").model
    torch.testing.assert_close(weights(loaded), weights(model))
    assert (loaded.loss, data.image_size) == (new or old, 16)


def test_a_transformer_trains_at_the_datas_size_and_is_resampled_for_another():
    timm = pytest.importorskip("timm")
    old, _ = source("test_vit", image_size=32)
    fit(model := Classifier(init_from="source.ckpt"), photos(image_size=48), "new.ckpt", callbacks=(seen := Rates()))
    expected = timm.layers.resample_abs_pos_embed(old.network.pos_embed.detach(), [3, 3])
    torch.testing.assert_close(seen.weights[0]["pos_embed"], expected)
    timm.create_model("test_vit", num_classes=4, img_size=48).load_state_dict(model.network.state_dict())
    Path("source.ckpt").unlink()
    assert lit_aug.load("new.ckpt").probabilities(torch.rand(3, 50, 70)).shape == (1, 4)
    fit(resumed := Classifier("test_vit", 4, pretrained=False), photos(), ckpt_path="new.ckpt", max_epochs=2)
    assert resumed.hparams.input_size == [48, 48]


@pytest.mark.slow
def test_a_size_that_a_network_cannot_take_is_refused():
    pytest.importorskip("timm")
    with pytest.raises(InputError, match="input_size is for a timm model"):
        Classifier("test_resnet", 3, pretrained=False, input_size=32)
    fit(
        Classifier("mixer_s32_224", 3, pretrained=False, input_size=32),
        AugmentedDataModule([(torch.rand(3, 32, 32), 0)]),
        "a.ckpt",
    )
    with pytest.raises(InputError, match="image_size of 64 x 64, since timm does not resample"):
        Classifier(init_from="a.ckpt", input_size=64)
    with pytest.raises(InputError, match=r"takes images of \[32, 32\].*image_size"):
        quiet_trainer().validate(Classifier(init_from="a.ckpt"), AugmentedDataModule(val=[(torch.rand(3, 64, 64), 0)]))


@pytest.mark.slow
def test_a_tuned_transformer_exports():
    pytest.importorskip("timm")
    source("test_vit", image_size=32)
    fit(Classifier(init_from="source.ckpt"), photos(image_size=48), "new.ckpt")
    Path("source.ckpt").unlink()
    (predictor := lit_aug.load("new.ckpt")).export("new.pt2")
    program, images = torch.export.load("new.pt2").module(), torch.randint(256, (2, 3, 60, 70), dtype=torch.uint8)
    torch.testing.assert_close(program(images), predictor.probabilities(images), atol=0.005, rtol=0)


@pytest.mark.slow
def test_two_ranks_stay_alike(tmp_path):
    source()
    photos()
    (status,), output = run_together(tmp_path, ["tests.tasks.tuning_job"])
    assert status == 0, output[-4000:]
    for name in ("frozen", "callback"):
        first, second = (torch.load(f"{name}{rank}.pt") for rank in (0, 1))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert [first[0]["stem.0.weight"].equal(each["stem.0.weight"]) for each in first[1:]] == [True, False]
    assert json.loads(Path("parent.json").read_text()) == [list(ALL), 4]
    expected = best_thresholds(multilabel_job.SCORES.sigmoid().numpy(), multilabel_job.LABELS.bool().numpy())
    for rank in (0, 1):
        assert json.loads(Path(f"thresholds{rank}.json").read_text()) == pytest.approx(expected)
