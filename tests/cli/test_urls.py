"""Logs, checkpoints and outputs at URLs, and which run `best` and `last` mean."""

import io
import json
import uuid
from pathlib import Path

import fsspec
import lightning as L
import pytest
import torch
import yaml
from PIL import Image

from lit_aug import load
from tests.cli.runs import QUIET, TINY, lit_aug, refusal

SHORT = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=1", "--trainer.limit_val_batches=1"]
FIT = ["fit", "--config=classification", *TINY, *SHORT, "--data.backend=torch"]
STOP = f"--trainer.callbacks+={__name__}.Stop"
NO_LOGGER = "--trainer.logger=false"


class Stop(L.Callback):
    """Ends a run before it has saved anything."""

    def on_train_batch_end(self, *_):
        raise SystemExit(9)


@pytest.fixture(params=["memory", "file"])
def url(request, tmp_path_factory):
    root = f"memory://{uuid.uuid4().hex}" if request.param == "memory" else tmp_path_factory.mktemp("logs").as_uri()
    yield root
    assert not [*Path().glob("memory:*"), *Path().glob("file:*")]
    if names(root):
        filesystem, path = fsspec.url_to_fs(root)
        filesystem.rm(path, recursive=True)


def names(url):
    filesystem, path = fsspec.url_to_fs(url)
    return {each.removeprefix(f"{path}/") for each in filesystem.find(path)}


def contents(url):
    with fsspec.open(url) as file:
        return file.read()


def logger(kind="TensorBoardLogger", **arguments):
    return [f"--trainer.logger={kind}", *(f"--trainer.logger.{key}={value}" for key, value in arguments.items())]


def stopped(*args):
    with pytest.raises(SystemExit, match="9"):
        lit_aug(*args, STOP)


@pytest.fixture
def chosen(caplog):
    """Gives the checkpoint that a name stands for."""

    def choose(name, *args):
        caplog.clear()
        with caplog.at_level("INFO", "lightning.pytorch.utilities.rank_zero"):
            lit_aug("preview", f"--ckpt_path={name}", "--samples=1", *args)
        return next(each for each in caplog.messages if each.startswith("Using ")).removeprefix("Using ")

    return choose


def test_a_classifier_lives_at_a_url(url, capsys):
    root, run = f"--trainer.default_root_dir={url}", f"{url}/lightning_logs/version_0"
    lit_aug(*FIT, root, "--trainer.callbacks+=lit_aug.BatchPreview")
    assert f"--logdir {url.removeprefix('file://')}/lightning_logs\n" in capsys.readouterr().out
    assert {"config.yaml", "checkpoints/best.ckpt", "checkpoints/last.ckpt"} <= names(run)
    assert names(f"{run}/previews")
    assert len(load(f"{run}/checkpoints/best.ckpt").classes) == 6

    few = [
        *QUIET,
        "--trainer.limit_val_batches=1",
        "--trainer.limit_test_batches=1",
        "--trainer.limit_predict_batches=1",
    ]
    lit_aug("validate", "--ckpt_path=best", root, *few)
    lit_aug("validate", "--ckpt_path=best", root, NO_LOGGER, *few)
    assert {"version_0/val_samples.csv", "val_samples.csv"} <= names(f"{url}/lightning_logs/evaluations")
    lit_aug("test", f"--ckpt_path={run}/checkpoints/last.ckpt", root, f"--output={url}/out", *few)
    lit_aug("predict", "--ckpt_path=last", f"--config={run}/config.yaml", f"--output={url}/out/p.csv", *few)
    lit_aug("preview", "--ckpt_path=last", root, f"--output={url}/out/p.png")
    lit_aug("export", "--ckpt_path=best", f"--config={run}/config.yaml", f"--output={url}/out/model.pt2")
    assert {"test_samples.csv", "p.csv", "p.png", "model.pt2"} <= names(f"{url}/out")

    # Without validation, the best so far stays the best.
    lit_aug("fit", "--ckpt_path=last", root, "--trainer.max_epochs=2", "--trainer.limit_val_batches=0")
    resumed = f"{url}/lightning_logs/version_1/checkpoints"
    assert contents(f"{resumed}/best.ckpt") == contents(f"{run}/checkpoints/best.ckpt")
    assert torch.load(io.BytesIO(contents(f"{resumed}/last.ckpt")))["epoch"] == 1
    assert not list(Path().iterdir())


def test_a_colorizer_lives_at_a_url(url, capsys):
    network = json.dumps({"class_path": "lit_aug.nn.PropagationNet", "init_args": {"widths": [4, 4, 4, 4]}})
    small = [*QUIET, *SHORT, "--data.image_size=32", "--data.batch_size=2", "--data.backend=torch"]
    root = f"--trainer.default_root_dir={url}"
    lit_aug("fit", "--config=colorization", "--model.network", network, *small, root)
    Image.new("L", (30, 20), 99).save("a.png")
    lit_aug("colorize", "--ckpt_path=last", "a.png", root, f"--output={url}/out")
    assert Image.open(io.BytesIO(contents(f"{url}/out/a.png"))).size == (30, 20)
    assert "--image_size" in refusal(capsys, "paint", "--ckpt_path=last", root, "--image_size=0")


def test_a_logger_or_a_config_says_where_the_runs_are(url, chosen):
    for name in ("b", "a/deep"):
        lit_aug(*FIT, *logger("CSVLogger", save_dir=url, name=name))
    assert chosen("best", *logger(save_dir=url)).endswith("a/deep/version_0/checkpoints/best.ckpt")
    assert chosen("best", *logger(save_dir=url, name="b")).endswith("b/version_0/checkpoints/best.ckpt")
    Path("where.yaml").write_text(yaml.safe_dump({"trainer": {"default_root_dir": url}}))
    assert chosen("last", "--config=where.yaml", "--data.batch_size=2").endswith("deep/version_0/checkpoints/last.ckpt")


def test_a_checkpoint_callbacks_own_folder_is_followed(url, chosen):
    own = ["--trainer.callbacks+=ModelCheckpoint", f"--trainer.callbacks.dirpath={url}"]
    own += ["--trainer.callbacks.save_last=true"]
    lit_aug(*FIT, *own, "--ckpt_path=last")
    assert chosen("last") == f"{url.removeprefix('file://')}/last.ckpt"
    lit_aug(*FIT, *own, "--ckpt_path=last", "--trainer.max_epochs=2")
    assert yaml.safe_load(contents("lightning_logs/version_1/config.yaml"))["ckpt_path"].endswith("/last.ckpt")


@pytest.mark.parametrize(
    "where", [[], [NO_LOGGER], logger(save_dir=".", name="mine", version=3), logger(save_dir=".", sub_dir="train")]
)
def test_a_run_that_saved_nothing_is_an_error(where, chosen, capsys):
    lit_aug(*FIT, *where)
    assert chosen("last").endswith("checkpoints/last.ckpt")
    stopped(*FIT, *where)
    for name in ("best", "last"):
        assert "saved none" in refusal(capsys, "fit", f"--ckpt_path={name}")


def test_a_resumed_run_that_saved_nothing_is_where_it_was_resumed(chosen):
    lit_aug(*FIT)
    lit_aug(*FIT, "--model.lr=0.5")
    first = "lightning_logs/version_0/checkpoints/last.ckpt"
    stopped("fit", "--ckpt_path", first, "--trainer.max_epochs=2")
    with pytest.warns(UserWarning, match="version_2 saved nothing"):
        assert chosen("last") == first
    assert contents(chosen("best")) == contents(first.replace("last", "best"))


def test_evaluations_trials_and_other_projects_are_no_runs(chosen):
    lit_aug(*FIT)
    for where in ([], logger(save_dir=".")):
        lit_aug("validate", "--ckpt_path=last", *QUIET, "--trainer.limit_val_batches=1", *where)
    lit_aug(*FIT, "--trainer.fast_dev_run=true")
    lit_aug(*FIT, "--trainer.default_root_dir=elsewhere")
    assert chosen("last") == "lightning_logs/version_0/checkpoints/last.ckpt"


def test_a_config_with_last_starts_a_run_and_then_resumes_it():
    with pytest.warns(UserWarning, match="no last checkpoint"):
        lit_aug(*FIT, "--ckpt_path=last")
    lit_aug(*FIT, "--ckpt_path=last", "--trainer.max_epochs=2")
    config = yaml.safe_load(contents("lightning_logs/version_1/config.yaml"))
    assert config["ckpt_path"].endswith("version_0/checkpoints/last.ckpt")


def test_a_wrong_url_is_named(url, capsys):
    assert "gone.ckpt is not a file" in refusal(capsys, "validate", f"--ckpt_path={url}/gone.ckpt")
    assert "has none" in refusal(capsys, "export", "--ckpt_path=best", f"--trainer.default_root_dir={url}")
    assert "gone.yaml" in refusal(capsys, "fit", f"--config={url}/gone.yaml")


def test_a_checkpoint_in_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    lit_aug(*FIT, "--trainer.default_root_dir=~/runs")
    path = "~/runs/lightning_logs/version_0/checkpoints/last.ckpt"
    lit_aug("validate", "--ckpt_path", path, *QUIET, "--trainer.limit_val_batches=1")
    assert load(path).classes
    assert not Path("~").exists()
