"""What is given, else what is stored, else the default, wherever a model goes."""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import fsspec
import lightning as L
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision.datasets import ImageFolder

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier, DataError, InputError, LitAugError
from lit_aug.nn import SmallResNet
from tests.cli import runs
from tests.datamodules.kit import quiet_trainer
from tests.datasets.folders import class_folders, save_photo

LOADING = {"batch_size": 8, "num_workers": 0}
SETTINGS = {
    "default": {},
    "size and share": {"image_size": 16, "val_fraction": 0.25},
    "statistics": {"image_size": 16, "compute_statistics": True, "load_size": 12},
    "own training": {"train_transform": [T.RandomResizedCrop(12), T.RandomHorizontalFlip(), T.Normalize(0.3, 2)]},
    "own evaluation": {
        "image_size": 16,
        "eval_transform": [T.Resize((14, 14)), T.Normalize(T.IMAGENET_MEAN, T.IMAGENET_STD)],
    },
}


def classifier(count=3, **options):
    return Classifier(SmallResNet(count, widths=[4, 4]), **options)


def trained(data, model=None, **options):
    (trainer := quiet_trainer(**options)).fit(model := model or classifier(), data)
    trainer.save_checkpoint("model.ckpt")
    return model


def add_photos(root="photos", count=6):
    for number in range(count):
        save_photo(f"{root}/red/new {number}.png", seed=100 + number)


def files_of(data, split):
    return sorted(
        str(data.source(split).path(index).relative_to(data.root)) for index in range(len(data.source(split)))
    )


def scored(model, data, **options):
    """The probabilities, by validation file."""

    class Keep(L.Callback):
        def on_validation_batch_end(self, trainer, pl_module, outputs, *_):
            for index, row in zip(data.tickets.index, outputs["preds"].softmax(1), strict=True):
                found[str(data.source("val").path(int(index)).relative_to(data.root))] = row.tolist()

    found = {}
    quiet_trainer(callbacks=Keep()).validate(model, data, verbose=False, **options)
    return found


def by_load(path, names):
    rows = lit_aug.load(path).probabilities([f"photos/{name}" for name in names])
    return dict(zip(names, rows.tolist(), strict=True))


def by_command(path):
    runs.lit_aug("validate", "--ckpt_path", path, "--output=report", *runs.QUIET)
    return {"/".join(Path(row["file"]).parts[-2:]): row for row in runs.csv_rows("report/val_samples.csv")}


@pytest.mark.parametrize("name", SETTINGS)
def test_every_way_of_loading_gives_the_same_probabilities_and_files(name):
    def module(settings):
        return ClassificationDataModule(**settings, **LOADING)

    settings = {"root": class_folders("photos"), **SETTINGS[name]}
    model = trained(data := module(settings))
    expected = scored(model, data)
    add_photos()
    fsspec.filesystem("memory").put("model.ckpt", url := "memory://record/model.ckpt")
    found = {"load": by_load("model.ckpt", list(expected)), "load a URL": by_load(url, list(expected))}
    for given in (settings, {"root": "photos"}, {}):
        found[f"in memory {given}"] = scored(model, module(given))
        found[f"ckpt_path {given}"] = scored(classifier(), module(given), ckpt_path="model.ckpt")
        found[f"a task's {given}"] = scored(Classifier.load_from_checkpoint(url), module(given))
        (bare := classifier()).load_state_dict(model.state_dict())
        found[f"a module's {given}"] = scored(
            bare, ClassificationDataModule.load_from_checkpoint(url, **given, **LOADING)
        )
    for way, each in found.items():
        torch.testing.assert_close(each, expected, atol=1e-5, rtol=0, msg=lambda text, way=way: f"{way}: {text}")
    rows = by_command(url)
    assert rows.keys() == expected.keys()
    for file, row in rows.items():
        assert float(row["probability"]) == pytest.approx(max(expected[file]), abs=1e-3)


# The split

CHANGES = {
    "added": add_photos,
    "removed": lambda: [Path(f"photos/blue/{number}.png").unlink() for number in range(4)],
    "renamed": lambda: [
        each.rename(each.with_stem(f"{7 - int(each.stem)}x")) for each in list(Path("photos").glob("*/*"))
    ],
    "copied": lambda: [
        shutil.copy(each, each.with_stem(f"{each.stem} copy")) for each in list(Path("photos").glob("*/*"))
    ],
}


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_no_file_from_training_is_scored(change, moves):
    def contents(data, split):
        return {(data.root / name).read_bytes() for name in files_of(data, split)}

    trained(data := ClassificationDataModule(class_folders("photos"), image_size=8, val_fraction=0.25, **LOADING))
    seen = contents(data, "train")
    CHANGES[change]()
    root = Path("photos").rename("moved") if moves else "photos"
    later = ClassificationDataModule.load_from_checkpoint("model.ckpt", root=root)
    assert contents(later, "val")
    assert not contents(later, "val") & (seen | contents(later, "train"))


def test_a_share_that_only_training_files_could_fill_is_refused():
    trained(ClassificationDataModule(class_folders("photos"), image_size=8, val_fraction=0, **LOADING))
    with pytest.raises(DataError, match="has trained on 24"):
        scored(classifier(), ClassificationDataModule(val_fraction=0.5, **LOADING), ckpt_path="model.ckpt")


def test_a_second_fit_validates_on_nothing_that_the_first_trained_on():
    model = trained(first := ClassificationDataModule(class_folders("photos"), image_size=8, **LOADING))
    seen = set(files_of(first, "train"))
    add_photos(count=20)
    trained(second := ClassificationDataModule("photos", **LOADING), model)
    assert files_of(second, "val")
    assert not seen & set(files_of(second, "val"))


def test_copies_stay_together_and_a_class_keeps_a_training_image():
    for number in range(12):
        save_photo(f"photos/pairs/{number}.png", seed=number // 2)
        save_photo(f"photos/same/{number}.png", "blue")
    data = ClassificationDataModule("photos", val_fraction=0.5)
    held = files_of(data, "val")
    assert set(Counter(int(Path(name).stem) // 2 for name in held).values()) == {2}
    assert [Path(name).parent.name for name in held] == ["pairs"] * 6


def test_several_labels_are_stratified():
    rows = [f"{save_photo(f'{number}.png', seed=number)},common{';rare' * (number < 5)}" for number in range(50)]
    Path("labels.csv").write_text("\n".join(["path,labels", *rows]))
    data = ClassificationDataModule(manifest="labels.csv", multilabel=True, val_fraction=0.2)
    assert data.source("val").labels.sum(0).tolist() == [10, 1]


# Classes


@pytest.mark.parametrize("case", ["val", "test", "joined", "model"])
def test_sets_that_number_their_classes_differently_are_refused(case):
    whole, part = ImageFolder(class_folders("whole")), ImageFolder(class_folders("part", ("green", "red")))
    options = {"train_transform": T.Resize((8, 8)), **LOADING}
    ways = {
        "val": lambda: trained(AugmentedDataModule(whole, Subset(part, range(4)), **options)),
        "test": lambda: quiet_trainer().test(classifier(), AugmentedDataModule(whole, test=part, **options)),
        "joined": lambda: trained(AugmentedDataModule(ConcatDataset([whole, part]), **options)),
        "model": lambda: quiet_trainer().test(
            trained(AugmentedDataModule(whole, **options)), AugmentedDataModule(test=DataLoader(part))
        ),
    }
    with pytest.raises(LitAugError, match="blue"):
        ways[case]()


def test_a_folder_that_lacks_a_class_gets_the_models_numbers():
    model = trained(ClassificationDataModule(class_folders("photos"), image_size=8, **LOADING))
    add_photos("other/val")
    scored(model, data := ClassificationDataModule("other", **LOADING))
    assert set(data.source("val").labels.tolist()) == {2}


def test_class_weights_follow_the_data_of_each_fit():
    model = trained(
        ClassificationDataModule(class_folders("a"), image_size=8, val_fraction=0, **LOADING),
        classifier(class_weights="balanced"),
    )
    add_photos("a", 8)
    trained(ClassificationDataModule("a", **LOADING), model)
    assert model._weights.tolist() == pytest.approx([4 / 3, 4 / 3, 2 / 3])


# Preprocessing


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [
        (
            [T.RandomResizedCrop(12), T.ColorJitter(0.4), T.Normalize(0.5, 2)],
            [T.Resize(12), T.CenterCrop(12), T.Normalize(0.5, 2)],
        ),
        (
            [T.Resize(16), T.RandomCrop(12), T.RandAugment(), T.Grayscale()],
            [T.Resize(16), T.CenterCrop(12), T.Grayscale()],
        ),
        (lit_aug.Schedule({0: T.RandomCrop(8), 3: T.RandomCrop(12)}), [T.CenterCrop(12)]),
    ],
)
def test_evaluation_follows_training(training, evaluation):
    photos = ImageFolder(class_folders("photos"))
    derived, given = (
        next(
            AugmentedDataModule(photos, photos, train_transform=training, eval_transform=each, **LOADING).batches("val")
        )
        for each in (None, evaluation)
    )
    torch.testing.assert_close(derived, given)


def test_evaluation_that_cannot_be_told_is_asked_for():
    samples = [(torch.rand(3, 8, 8), 0)] * 4
    data = AugmentedDataModule(samples, samples, train_transform=T.Lambda(lambda x: 2 * x - 1, moves_pixels=False))
    with pytest.raises(LitAugError, match="eval_transform"):
        next(data.batches("val"))


class Own(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, images):
        return self.layer(images.mean((2, 3)))

    def training_step(self, batch):
        return self(batch[0]).square().mean()

    def test_step(self, batch):
        self.tested = batch[0]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_users_module_brings_its_preprocessing_to_another_class_of_data_module(weights_only):
    data = ClassificationDataModule(class_folders("photos"), image_size=8, val_fraction=0, **LOADING)
    (trainer := quiet_trainer()).fit(Own(), data)
    trainer.save_checkpoint("model.ckpt", weights_only=weights_only)
    photos = ImageFolder("photos")
    quiet_trainer().test(model := Own(), AugmentedDataModule(test=Subset(photos, [0])), ckpt_path="model.ckpt")
    torch.testing.assert_close(
        model.tested, data.eval_transform(torch.from_numpy(np.array(photos[0][0])).permute(2, 0, 1)[None])
    )
    assert lit_aug.load("model.ckpt", network=Own()).classes == photos.classes


def test_a_batch_hook_is_asked_for():
    class Scaling(AugmentedDataModule):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            images, labels = super().on_after_batch_transfer(batch, dataloader_idx)
            return 255 * images, labels

    trained(Scaling(samples := [(torch.rand(3, 8, 8), 0)] * 4))
    with pytest.raises(DataError, match="on_after_batch_transfer"):
        lit_aug.load("model.ckpt")
    with pytest.raises(DataError, match="on_after_batch_transfer"):
        quiet_trainer().test(classifier(), AugmentedDataModule(test=samples), ckpt_path="model.ckpt")


def test_format_1_keeps_its_way_of_shrinking():
    stored = Path(__file__).with_name("format_1_e43f885") / "weights_only.ckpt"
    predictor, photo = lit_aug.load(stored), save_photo("photo.png", size=(301, 203))
    shrunk = lit_aug.datasets.read_image(photo, load_size=int(predictor.load_size))
    torch.testing.assert_close(predictor.probabilities([photo]), predictor.probabilities([shrunk]), atol=1e-7, rtol=0)
    assert min(shrunk.shape[1:]) == predictor.load_size < min(Image.open(photo).size)


# What is given


def test_assigning_is_giving():
    data = ClassificationDataModule(class_folders("photos"), **LOADING)
    next(data.batches("val"))
    data.image_size, data.val_fraction, data.root = 10, 0.5, class_folders("other", ("blue", "red"))
    assert (next(data.batches("val"))[0].shape, data.classes) == ((8, 3, 10, 10), ["blue", "red"])
    with pytest.raises(InputError, match="root is empty"):
        data.root = " "


@pytest.mark.parametrize(("given", "used"), [({}, 0.01), ({"lr": 0.005}, 0.005)])
def test_a_resume_has_the_given_rate_or_else_the_stored_one(given, used):
    samples = [(torch.rand(3, 8, 8), 0)] * 4
    trained(AugmentedDataModule(samples), classifier(lr=0.01))
    (trainer := quiet_trainer(max_epochs=2)).fit(
        model := classifier(**given), AugmentedDataModule(samples), ckpt_path="model.ckpt"
    )
    assert trainer.lr_scheduler_configs[0].scheduler.base_lrs == [used, used]
    assert model.hparams.lr == used


def test_a_compiled_networks_checkpoint_loads_either_way():
    plain = classifier()
    compiled = Classifier(torch.compile(plain.network, backend="eager"))
    (trainer := quiet_trainer(max_epochs=0)).fit(compiled, AugmentedDataModule([(torch.rand(3, 8, 8), 0)]))
    trainer.save_checkpoint("model.ckpt")
    torch.testing.assert_close(Classifier.load_from_checkpoint("model.ckpt").state_dict(), plain.state_dict())
    again = Classifier.load_from_checkpoint("model.ckpt", network=torch.compile(classifier().network, backend="eager"))
    torch.testing.assert_close(again.state_dict(), compiled.state_dict())


# One run after another


def evaluation_of(path="model.ckpt"):
    return repr(lit_aug.load(path).transform)


@pytest.mark.parametrize(
    "training", [[T.RandomResizedCrop(8), T.Normalize(0.5, 0.1)], lit_aug.Schedule({0: T.RandomCrop(8)})]
)
def test_a_new_fit_is_evaluated_as_it_trains(training):
    photos = ImageFolder(class_folders("photos"))
    model = trained(AugmentedDataModule(photos, train_transform=training, **LOADING))
    trained(ClassificationDataModule("photos", image_size=16, **LOADING), model)
    assert evaluation_of() == repr(ClassificationDataModule(image_size=16).eval_transform)


@pytest.mark.parametrize(("given", "side"), [(None, 8), (T.RandomCrop(12), 12)])
def test_a_resume_is_evaluated_as_it_trains(given, side):
    photos = ImageFolder(class_folders("photos"))
    trained(AugmentedDataModule(photos, train_transform=T.RandomCrop(8), load_size=14, **LOADING))
    data = AugmentedDataModule(photos, photos, train_transform=given, **LOADING)
    quiet_trainer(max_epochs=2).fit(classifier(), data, ckpt_path="model.ckpt")
    assert [next(data.batches(split))[0].shape[-1] for split in ("train", "val")] == [side, side]
    assert data.load_size == 14


@pytest.mark.filterwarnings("ignore:.*trained on them")
@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("had_val", [False, True])
def test_training_files_that_move_to_another_split_are_left_out(had_val, split):
    class_folders("photos/train")
    add_photos("photos/val", int(had_val))
    trained(ClassificationDataModule("photos", image_size=8, val_fraction=0, **LOADING))
    add_photos(f"photos/{split}", 2)
    Path("photos/train/red/3.png").rename(f"photos/{split}/red/moved.png")
    later = ClassificationDataModule.load_from_checkpoint("model.ckpt")
    assert [Path(name).name for name in files_of(later, split)] == ["new 0.png", "new 1.png"]


def test_testing_on_other_data_leaves_the_record_alone():
    data = ClassificationDataModule(class_folders("photos"), image_size=8, **LOADING)
    (trainer := quiet_trainer()).fit(model := classifier(), data)
    trainer.test(model, AugmentedDataModule(test=[(torch.rand(3, 9, 9), 0)], eval_transform=[]), verbose=False)
    trainer.save_checkpoint("model.ckpt")
    later = ClassificationDataModule.load_from_checkpoint("model.ckpt", **LOADING)
    assert (later.image_size, files_of(later, "val")) == (8, files_of(data, "val"))


def test_another_size_keeps_the_scale_of_a_schedule():
    training = lit_aug.Schedule({0: [T.RandomResizedCrop(8), T.Normalize(0.5, 2)]})
    trained(ClassificationDataModule(class_folders("photos"), train_transform=training, **LOADING))
    later = ClassificationDataModule.load_from_checkpoint("model.ckpt", image_size=10)
    assert repr(later.eval_transform) == repr(T.Compose([T.Resize(10), T.CenterCrop(10), T.Normalize(0.5, 2)]))


def test_statistics_follow_an_assigned_root():
    data = ClassificationDataModule(class_folders("a", ("blue", "grey")), compute_statistics=True, **LOADING)
    before, data.root = data.statistics(), class_folders("b", ("red", "grey"))
    assert before != data.statistics() == ClassificationDataModule("b", compute_statistics=True, **LOADING).statistics()


def test_the_command_line_refuses_another_optimizer_and_drops_an_old_layout(capsys):
    rows = [f"{path.relative_to('photos')},x{path.parent.name}" for path in class_folders("photos").glob("*/*")]
    Path("list.csv").write_text("\n".join(["path,label", *rows]))
    fit = ["--config=classification", "--data.root=photos", "--data.manifest=list.csv", "--trainer.max_epochs=1"]
    runs.lit_aug("fit", *fit, *runs.TINY, "--optimizer=SGD", "--optimizer.lr=0.1")
    assert "keeps its optimizer" in runs.refusal(capsys, "fit", "--ckpt_path=last", "--optimizer.lr=0.001")
    runs.lit_aug("fit", "--ckpt_path=last", "--trainer.max_epochs=2")
    save_photo("other/val/xred/a.png", seed=99)
    runs.lit_aug("validate", "--ckpt_path=last", "--data.root=other", "--output=report", *runs.QUIET)
    assert [row["label"] for row in runs.csv_rows("report/val_samples.csv")] == ["xred"]


@pytest.mark.slow
def test_forked_ranks_hand_the_record_back():
    class_folders("photos")
    script = """
import lightning, lit_aug
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_fork", max_steps=1, barebones=True)
trainer.fit(lit_aug.Classifier(num_classes=3), lit_aug.ClassificationDataModule("photos", image_size=8, num_workers=0))
trainer.save_checkpoint("model.ckpt")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    assert evaluation_of() == repr(ClassificationDataModule(image_size=8).eval_transform)


@pytest.mark.parametrize(
    ("header", "tail", "settings"),
    [
        ("scan,finding", "", {"columns": {"path": "scan", "label": "finding"}}),
        ("path,label", "é", {"encoding": "cp1252"}),
        ("path,label", ";small", {"multilabel": False}),
        ("path,finding,label", ",a;b", {"columns": {"label": "finding"}}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*ignoring")
def test_a_trainers_ckpt_path_says_how_to_read_the_manifest(header, tail, settings):
    rows = [f"{path.relative_to('photos')},{path.parent.name}{tail}" for path in class_folders("photos").glob("*/*")]
    Path("photos/list.csv").write_text("\n".join([header, *rows]), encoding="cp1252")
    data = ClassificationDataModule("photos", manifest="photos/list.csv", image_size=8, **LOADING, **settings)
    expected = scored(trained(data), data)
    later, model = ClassificationDataModule("photos", manifest="photos/list.csv", **LOADING), classifier()
    assert scored(model, later, ckpt_path="model.ckpt") == expected
    assert model.task == "classification"
    later = ClassificationDataModule("photos", manifest="photos/list.csv", **LOADING)
    quiet_trainer(max_epochs=2).fit(classifier(), later, ckpt_path="model.ckpt")
    assert files_of(later, "val") == files_of(data, "val")


def test_a_manifest_that_no_checkpoint_explains_is_still_refused():
    Path(class_folders("photos"), "list.csv").write_text("scan,finding\nred/0.png,red")
    with pytest.raises(DataError, match="columns="):
        trained(ClassificationDataModule("photos/list.csv", **LOADING))


def test_a_larger_transform_for_load_is_not_given_shrunk_pictures():
    model = trained(ClassificationDataModule(class_folders("photos"), image_size=8, load_size=6, **LOADING)).eval()
    photo, larger = "photos/red/3.png", T.Compose([T.Resize(20), T.CenterCrop(20)])
    for pipeline, size in ((larger, None), (lit_aug.load("model.ckpt").transform, 6)):
        expected = model(pipeline(lit_aug.datasets.read_image(photo, load_size=size)[None])).softmax(1)
        found = lit_aug.load("model.ckpt", transform=pipeline).probabilities(photo)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)
