import json
import re
import shutil
import warnings
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier
from lit_aug.nn import SmallResNet
from tests.cli.runs import QUIET, TINY, csv_rows, lit_aug, refusal
from tests.datasets.folders import class_folders, save_photo

pytestmark = pytest.mark.slow

FIT = ["fit", "--config", "classification", *TINY]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The folder of a finished run, whose training photographs are in `run / "photos"`."""
    home = tmp_path_factory.mktemp("run")
    root = class_folders(home / "photos")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        options = ["--data.root", root, "--data.val_fraction=0.25", "--trainer.default_root_dir", home]
        lit_aug(*FIT, *options, "--trainer.max_epochs=8", "--model.lr=0.03")
    return home


@pytest.fixture
def last(run):
    return next(run.rglob("last.ckpt"))


def save_from_python(path, model, datamodule, **options):
    trainer = Trainer(accelerator="cpu", max_steps=1, logger=False, enable_checkpointing=False, limit_val_batches=0)
    trainer.fit(model, datamodule)
    trainer.save_checkpoint(path, **options)
    return trainer


def test_a_run_keeps_checkpoints_config_and_logs(run):
    folder = run / "lightning_logs/version_0"
    assert {path.name for path in (folder / "checkpoints").iterdir()} == {"best.ckpt", "last.ckpt"}
    accuracies = [event.value for event in EventAccumulator(str(folder)).Reload().Scalars("val/accuracy")]
    assert (folder / "val_confusion.png").is_file()
    best = torch.load(folder / "checkpoints/best.ckpt", weights_only=True)
    assert accuracies[best["epoch"]] == max(accuracies) == 1
    assert torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["epoch"] == 7


def test_an_overridden_size_reaches_everything_that_interpolates_it(run):
    data = yaml.safe_load((run / "lightning_logs/version_0/config.yaml").read_text())["data"]["init_args"]
    assert data["image_size"] == data["train_transform"][0]["init_args"]["size"] == 16


def test_the_number_of_classes_reaches_the_network(last):
    assert Classifier.load_from_checkpoint(last).eval()(torch.rand(1, 3, 16, 16)).shape == (1, 3)


def test_the_saved_config_repeats_the_run_and_the_places_are_told(run, last, capsys):
    lit_aug("fit", "--config", run / "lightning_logs/version_0/config.yaml", "--trainer.default_root_dir", ".")
    told = capsys.readouterr().out
    assert Path(re.search(r"Best checkpoint: +(\S+)", told)[1]).is_file()
    assert "tensorboard --logdir lightning_logs" in told
    again = torch.load(re.search(r"Last checkpoint: +(\S+)", told)[1])
    torch.testing.assert_close(again["state_dict"], torch.load(last)["state_dict"], rtol=0, atol=0)


@pytest.mark.filterwarnings("error::UserWarning")
def test_validate_and_test_need_only_the_checkpoint(last, capsys):
    lit_aug("validate", "--ckpt_path", last)
    assert re.search(r"val/accuracy\W+1\.0", capsys.readouterr().out)
    assert "no test folder" in refusal(capsys, "test", "--ckpt_path", last)
    class_folders("other/test", ["red"], 2)  # label 2 in training
    lit_aug("test", f"--ckpt_path={last}", "--data.root", "other")
    assert re.search(r"test/accuracy\W+1\.0", capsys.readouterr().out)
    assert [path.name for path in Path("lightning_logs").iterdir()] == ["evaluations"]
    assert next(Path("lightning_logs").rglob("test_confusion.png"))


def test_the_saved_config_serves_beside_the_checkpoint(run, last, capsys):
    lit_aug("validate", "--ckpt_path", last, "--config", run / "lightning_logs/version_0/config.yaml")
    assert re.search(r"val/accuracy\W+1\.0", capsys.readouterr().out)


@pytest.mark.filterwarnings("error::UserWarning")
def test_predict_writes_file_class_and_probability(run, last, capsys):
    for name, colour in {"new/a.jpg": "red", "new/deep/b,c.png": "blue", "=1+1.png": "green"}.items():
        save_photo(name, colour, (50, 31))
    moved = (run / "photos").rename(run / "moved")
    try:
        lit_aug("predict", "--ckpt_path", last, "new", "=1+1.png", "--output", "out/p.csv")
    finally:
        moved.rename(run / "photos")
    rows = csv_rows("out/p.csv")
    assert [(row["file"], row["class"]) for row in rows] == [
        ("new/a.jpg", "red"),
        ("new/deep/b,c.png", "blue"),
        ("'=1+1.png", "green"),
    ]
    assert all(1 / 3 < float(row["probability"]) <= 1 for row in rows)
    assert "Wrote 3 predictions to out/p.csv" in capsys.readouterr().out


def test_resuming_ends_with_the_weights_of_an_unbroken_run():
    every_epoch = {"class_path": "ModelCheckpoint", "init_args": {"save_top_k": -1, "filename": "{epoch}"}}
    options = ["--data.root", class_folders("photos"), "--trainer.callbacks", json.dumps([every_epoch])]
    lit_aug(*FIT, *options, "--trainer.max_epochs=3")
    lit_aug("fit", "--ckpt_path", "lightning_logs/version_0/checkpoints/epoch=0.ckpt")
    unbroken, resumed = (torch.load(f"lightning_logs/version_{n}/checkpoints/epoch=2.ckpt") for n in (0, 1))
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], rtol=0, atol=0)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_longer_run_continues_from_the_last_checkpoint_and_has_a_best_one(last, capsys):
    lit_aug("fit", "--ckpt_path", last, "--trainer.max_epochs=9", "--trainer.default_root_dir=.")
    told = capsys.readouterr().out
    assert torch.load(re.search(r"Last checkpoint: +(\S+)", told)[1])["epoch"] == 8
    assert Path(re.search(r"Best checkpoint: +(\S+)", told)[1]).is_file()


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_checkpoint_from_python_predicts_what_its_trainer_does(weights_only):
    pipeline = [T.Resize((12, 18)), T.Normalize(0.3, 0.1)]
    root = class_folders("photos", count=2)
    data = ClassificationDataModule(root, image_size=16, eval_transform=pipeline, num_workers=0)
    model = Classifier(SmallResNet(3, [4, 4]))
    trainer = save_from_python("own.ckpt", model, data, weights_only=weights_only)
    probabilities, labels = torch.cat(trainer.predict(model, data)).softmax(1).max(1)
    lit_aug("predict", "--ckpt_path", "own.ckpt", root.rename("elsewhere"), *QUIET)
    assert [row["class"] for row in csv_rows()] == [data.classes[label] for label in labels]
    assert [float(row["probability"]) for row in csv_rows()] == pytest.approx(probabilities.tolist(), abs=1e-6)


def test_class_names_that_look_like_yaml_stay_text():
    names = sorted(["007", "1e3", "null", "no", "${x}", "a: b", "é😀", "[1]"])
    for name in names:
        save_photo(f"photos/{name}/0.png")
    lit_aug(*FIT, "--data.root=photos", "--trainer.max_epochs=1")
    lit_aug("fit", "--ckpt_path", "last", "--trainer.max_epochs=2")
    assert torch.load("lightning_logs/version_1/checkpoints/last.ckpt")["lit_aug"]["data"]["classes"] == names
    lit_aug("predict", "--ckpt_path", "last", "photos")
    assert [row["class"] in names for row in csv_rows()] == [True] * len(names)


def test_a_checkpoint_trained_on_tensors_predicts_files():
    samples = [(torch.randint(256, (3, 8, 8), dtype=torch.uint8), n % 3) for n in range(4)]
    data = AugmentedDataModule(samples, eval_transform=T.Resize((8, 8)))
    save_from_python("own.ckpt", Classifier(SmallResNet(3, [4])), data)
    lit_aug("predict", "--ckpt_path", "own.ckpt", save_photo("a.png"), *QUIET)
    assert csv_rows()[0]["class"] in {"0", "1", "2"}


@pytest.mark.parametrize("config", [[], ["--config", "{}"]])
def test_what_cannot_be_rebuilt_is_asked_for(capsys, config):
    root = class_folders("photos", count=2)
    data = ClassificationDataModule(root, image_size=8, num_workers=0)
    save_from_python("hand.ckpt", Classifier(nn.Sequential(nn.Flatten(), nn.Linear(192, 3))), data)
    assert "--config" in refusal(capsys, "predict", "--ckpt_path", "hand.ckpt", root, *config)
    data = ClassificationDataModule(root, image_size=8, eval_transform=[T.Resize((8, 8)), lambda x: 1 - x])
    save_from_python("lambda.ckpt", Classifier(SmallResNet(3, [4])), data)
    assert "eval_transform in --config" in refusal(capsys, "predict", "--ckpt_path", "lambda.ckpt", root, *config)
    lit_aug(
        "predict",
        "--ckpt_path",
        "lambda.ckpt",
        root,
        "--data.eval_transform=[{class_path: lit_aug.transforms.Identity}]",
        "--data.batch_size=1",
        *QUIET,
    )
    assert len(csv_rows()) == 6


def test_a_users_own_module_beside_the_config():
    Path("my_project_model.py").write_text(
        "import torch, lightning\n"
        "class Model(lightning.LightningModule):\n"
        "    def __init__(self, num_classes: int):\n"
        "        super().__init__()\n"
        "        self.head = torch.nn.Linear(3, num_classes)\n"
        "    def forward(self, images): return self.head(images.mean((2, 3)))\n"
        "    def training_step(self, batch): return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])\n"
        "    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 1.0)\n"
    )
    root = class_folders("photos")
    model = ["--model", "my_project_model.Model", "--data.root", root]
    lit_aug("fit", "--config", "classification", *model, "--trainer.max_epochs=3", *QUIET)
    lit_aug("predict", "--ckpt_path", next(Path().rglob("last.ckpt")), root / "green", *QUIET)
    assert {row["class"] for row in csv_rows()} == {"green"}


def test_a_damaged_photograph_is_named_from_a_worker(last, capsys):
    shutil.copytree(class_folders("photos", count=2), "new")
    whole = save_photo("new/cut.jpg", size=(200, 200)).read_bytes()
    Path("new/cut.jpg").write_bytes(whole[: len(whole) // 2])
    options = ["--data.num_workers=2", "--data.batch_size=2"]
    assert "cut.jpg" in refusal(capsys, "predict", "--ckpt_path", last, "new", *options)


def test_a_checkpoint_keeps_the_pipelines_of_evaluation_and_prediction_apart(capsys):
    root, resize = class_folders("photos", count=2), T.Resize((8, 8))
    pipelines = {"eval_transform": [resize, T.Normalize(0.3, 0.1)], "predict_transform": [resize, T.Normalize(9, 0.1)]}
    data, model = ClassificationDataModule(root, num_workers=0, **pipelines), Classifier(SmallResNet(3, [4]))
    trainer = save_from_python("own.ckpt", model, data)
    trainer.limit_val_batches = 1.0
    (scores,) = trainer.validate(model, data, verbose=False)
    lit_aug("validate", "--ckpt_path", "own.ckpt", *QUIET)
    assert float(re.search(r"val/loss\W+([\d.]+)", capsys.readouterr().out)[1]) == pytest.approx(scores["val/loss"])
    lit_aug("predict", "--ckpt_path", "own.ckpt", root, *QUIET)
    expected = torch.cat(trainer.predict(model, data)).softmax(1).amax(1).tolist()
    assert [float(row["probability"]) for row in csv_rows()] == pytest.approx(expected, abs=1e-6)


def test_a_module_that_would_come_back_different_is_asked_for(capsys, monkeypatch):
    Path("own_steps.py").write_text(
        "import torch\n"
        "class Centre(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.register_buffer('mean', torch.zeros(3, 1, 1))\n"
        "    def forward(self, images): return images - self.mean\n"
        "class Dim(torch.nn.Module):\n"
        "    def __init__(self, percent):\n"
        "        super().__init__()\n"
        "        assert isinstance(percent, int)\n"
        "        self.percent = percent / 100\n"
        "    def forward(self, images): return images * self.percent\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    from own_steps import Centre, Dim

    def predict_with(step):
        data = ClassificationDataModule(image_size=8, eval_transform=[T.Resize((8, 8)), step])
        save_from_python("own.ckpt", Classifier(SmallResNet(6, [4])), data)
        return "predict", "--ckpt_path", "own.ckpt", save_photo("a.png"), *QUIET

    lit_aug(*predict_with(fitted := Centre()))
    fitted.mean += 0.5
    for step in (fitted, Dim(50)):
        assert "eval_transform in --config" in refusal(capsys, *predict_with(step))


def test_a_folder_may_end_in_help(last):
    lit_aug("predict", "--ckpt_path", last, save_photo("self-help/a.png").parent)
    assert [row["class"] for row in csv_rows()] == ["red"]


@pytest.mark.parametrize("subcommand", ["validate", "predict", "export"])
def test_outputs_reaches_what_reads_them(run, last, capsys, subcommand):
    options = ["--output=model.pt2"] if subcommand == "export" else QUIET
    message = refusal(capsys, subcommand, "--ckpt_path", last, "--outputs=probabilities", *options)
    assert "outputs is 'probabilities', but" in message
