"""Each logger's real client gets what it can show: W&B offline, and MLflow on a local store."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
import yaml
from PIL import Image
from torch import nn

import lit_aug
import lit_aug.transforms as T
from tests.callbacks.helpers import events, small_images, small_network
from tests.datamodules.kit import quiet_trainer

each_package = pytest.mark.parametrize(
    "package", [lightning.pytorch, pytorch_lightning], ids=lambda each: each.__name__
)
EXPECTED = {
    "data/seed": 3,
    "data/batch_size": 4,
    "data/train_transform/0": "RandomCrop(size=10)",
    "data/train_transform/1": "RandomApply([ColorJitter(brightness=(0.5, 1.5))])",
    "data/eval_transform/0": "CenterCrop(size=10)",
}


def data(batch_size=4):
    samples = list(zip(*small_images(), strict=True))
    steps = [T.RandomCrop(10), T.RandomApply([T.ColorJitter(0.5)])]
    options = {"train_transform": steps, "eval_transform": T.CenterCrop(10), "batch_size": batch_size, "seed": 3}
    return lit_aug.AugmentedDataModule(samples, samples, samples, **options)


def fit(package, logger, datamodule=None, **options):
    callbacks = [lit_aug.BatchPreview(), lit_aug.MetricTracker(summary=False), lit_aug.GraphLogger()]
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    trainer = package.Trainer(max_epochs=1, logger=logger, callbacks=callbacks, **quiet, **options)
    trainer.fit(lit_aug.Classifier(small_network()), datamodule or data())
    return trainer


def assert_files_are_beside_the_checkpoints(trainer):
    folder = Path(trainer.checkpoint_callback.dirpath).parent
    assert folder != Path.cwd()
    assert (folder / "previews/train_epoch_000.png").is_file()
    assert (folder / "val_confusion.png").is_file()
    assert not [*Path().glob("*.png"), *Path().glob("previews")]


def texts_of(page):
    drawing = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    return [text.text for text in drawing.iter("text")]


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb_home"))
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CONSOLE": "off"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    yield (client := pytest.importorskip("wandb"))
    client.teardown()


@each_package
def test_wandb(package, wandb):
    trainer = fit(package, logger := package.loggers.WandbLogger(offline=True))
    config, media = dict(logger.experiment.config), Path(logger.experiment.dir, "media")
    wandb.finish()
    assert config.items() >= (EXPECTED | {"lr": 5e-3}).items()
    pictures = {re.sub(r"_\d.*", "", str(path.relative_to(media / "images"))) for path in media.rglob("*.png")}
    assert pictures == {"preview/train", "preview/val", "val/confusion"}
    [page] = media.glob("html/graph*.html")
    assert texts_of(page.read_text()).count("conv2d") == 2
    assert_files_are_beside_the_checkpoints(trainer)


@pytest.fixture
def mlflow_store(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"file:{tmp_path}/mlruns")
    pytest.importorskip("mlflow")
    return uri


@each_package
def test_mlflow(package, mlflow_store):
    trainer = fit(package, logger := package.loggers.MLFlowLogger(tracking_uri=mlflow_store))
    client, run = logger.experiment, logger.run_id
    assert client.get_run(run).data.params.items() >= {key: str(each) for key, each in EXPECTED.items()}.items()
    assert {each.path for each in client.list_artifacts(run)} == {"graph.html", "previews", "val_confusion.png"}
    assert Image.open(client.download_artifacts(run, "previews/val_epoch_000.png")).width > 400
    assert texts_of(Path(client.download_artifacts(run, "graph.html")).read_text()).count("conv2d") == 2
    assert_files_are_beside_the_checkpoints(trainer)
    fit(package, logger, data(batch_size=6))  # MLflow would refuse the other batch size
    assert lit_aug.log_graph(logger, nn.Linear(2, 2), torch.ones(1, 2))


@each_package
def test_tensorboard_gets_the_datas_hyperparameters_in_one_table_with_the_models(package):
    trainer = fit(package, logger := package.loggers.TensorBoardLogger("logs"))
    assert yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text()).items() >= EXPECTED.items()
    tables = events(logger.log_dir).PluginTagToContent("hparams")["_hparams_/experiment"]
    assert b"data/seed" in tables
    assert b"weight_decay" in tables
    assert events(logger.log_dir).Tags()["graph"]
    stored = torch.load(trainer.checkpoint_callback.best_model_path, weights_only=True)
    assert "data/seed" not in json.dumps([stored["hyper_parameters"], stored.get("datamodule_hyper_parameters")])


def test_any_other_logger_gets_hyperparameters_and_files():
    logger = lightning.pytorch.loggers.CSVLogger("logs")
    with pytest.warns(UserWarning, match="saves the graph as"):
        trainer = fit(lightning.pytorch, logger)
    trainer.test(trainer.lightning_module, data(batch_size=6), verbose=False)
    assert yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text()).items() >= EXPECTED.items()
    assert "weight [4, 3, 3, 3], bias [4]" in texts_of(Path(logger.log_dir, "graph.html").read_text())
    assert_files_are_beside_the_checkpoints(trainer)


@pytest.mark.parametrize("logs_own", [True, False])
def test_a_wrapped_modules_own_hyperparameters_are_logged_as_it_says(logs_own):
    class Inner(lightning.pytorch.LightningDataModule):
        def __init__(self, folder="photos"):
            super().__init__()
            self.save_hyperparameters(logger=logs_own)

        def train_dataloader(self):
            return torch.utils.data.DataLoader(list(zip(*small_images(), strict=True)), 5)

    logger, wrapper = lightning.pytorch.loggers.CSVLogger("logs"), lit_aug.DataModuleWrapper(Inner(), seed=2**60)
    quiet_trainer(logger=logger).fit(lit_aug.Classifier(small_network()), wrapper)
    logged = logger.experiment.hparams
    assert (logged["data/batch_size"], int(logged["data/seed"]), "folder" in logged) == (5, 2**60, logs_own)
    assert wrapper.hparams_initial == {"folder": "photos"}


def test_a_wrapped_modules_batch_size_is_that_of_its_loader(mlflow_store):
    class Inner(lightning.pytorch.LightningDataModule):
        batch_size = 8

        def train_dataloader(self):
            return torch.utils.data.DataLoader(list(zip(*small_images(), strict=True)), self.batch_size // 2)

    loggers = lightning.pytorch.loggers
    board, flow = loggers.TensorBoardLogger("logs"), loggers.MLFlowLogger(tracking_uri=mlflow_store)
    for logger in (board, flow):
        quiet_trainer(logger=logger).fit(lit_aug.Classifier(small_network()), lit_aug.DataModuleWrapper(Inner()))
    assert yaml.safe_load(Path(board.log_dir, "hparams.yaml").read_text())["data/batch_size"] == 4
    assert flow.experiment.get_run(flow.run_id).data.params["data/batch_size"] == "4"
