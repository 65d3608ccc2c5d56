"""Small runs whose checkpoints every later release must open. Only documented names are used.

`PYTHONPATH=CHECKOUT python tests/stored/trained.py FOLDER`, from an empty folder with a neutral name, stores what that
checkout gives. Never store one twice.
"""

import csv
import json
import shutil
import sys
from pathlib import Path

import lightning as L
import numpy as np
import torch
import yaml
from PIL import Image, ImageCms

import lit_aug
import lit_aug.transforms as T
from lit_aug.cli import main

CLASSES = ("ant", "bee", "cat")
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
DATA = {"image_size": 16, "batch_size": 8, "num_workers": 0, "backend": "torch"}
FLAGS = ["--trainer.accelerator=cpu", "--trainer.enable_progress_bar=false", "--data.num_workers=0"]
# The runs of the command line, and the data of each.
ROOTS = {
    "propagation": "photos",
    "multilabel": "photos/tags.csv",
    "schedule": "photos",
    "statistics": "photos",
    "preprocessing": "photos",
}


def write_photos():
    """36 pictures of mixed sizes in `photos/<class>/`, and a manifest that gives them several labels."""
    random, rows = np.random.RandomState(0), ["path,label"]
    # With red and green swapped, it shows whether the profile was applied.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    for channel, name in enumerate(CLASSES):
        Path("photos", name).mkdir(parents=True)
        for number in range(12):
            pixels = random.randint(0, 140, (5 + number % 3, 7, 3)).repeat(4, 0).repeat(4, 1)
            pixels[..., channel] += 100
            Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{name}/{number}.png", icc_profile=profile)
            rows.append(f"{name}/{number}.png,{name}" + ("" if number % 3 else ";small"))
    Path("photos/tags.csv").write_text("\n".join(rows) + "\n")


class Scans(L.LightningDataModule):
    """Its state is the number of epochs that it has been trained on."""

    epochs = 0

    def train_dataloader(self):
        images = torch.from_numpy(np.random.RandomState(1).rand(16, 3, 20, 20)).float()
        return torch.utils.data.DataLoader([(image, index % 2) for index, image in enumerate(images)], 4)

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


class OwnModule(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.AvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(48, 3))

    def forward(self, images):
        return self.network(images)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        return self(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)


def built(name):
    """The model and the data of a run from Python."""
    L.seed_everything(0, verbose=False)
    if name == "own_module":
        return OwnModule(), lit_aug.ClassificationDataModule("photos", val_fraction=0.25, **DATA)
    if name == "weights_only":
        return _classifier(3), lit_aug.ClassificationDataModule("photos", val_fraction=0.25, **DATA)
    normalize = T.Normalize(0.5, 0.25)
    pipelines = {"train_transform": [T.RandomCrop(16), normalize], "eval_transform": [T.CenterCrop(16), normalize]}
    return _classifier(2), lit_aug.DataModuleWrapper(Scans(), backend="torch", **pipelines)


def trainer(epochs, **options):
    return L.Trainer(max_epochs=epochs, logger=False, enable_checkpointing=False, **QUIET, **options)


def predictions(path):
    """What `lit_aug.load` gives for three of the files."""
    predictor = lit_aug.load(path, network=OwnModule() if path.stem == "own_module" else None)
    files = [f"photos/{name}/1.png" for name in CLASSES]
    if path.stem == "propagation":
        return {"colors": np.asarray(predictor.colorize(files[0]))[::9, ::9].flatten().tolist()}
    classes = predictor.classes and list(predictor.classes)
    return {"classes": classes, "probabilities": predictor.probabilities(files).flatten().tolist()}


def validation_files(path):
    """Those that `lit-aug validate` scores."""
    root = ROOTS.get(path.stem, "photos")
    main(["validate", f"--ckpt_path={path}", f"--data.root={root}", "--output=report", *FLAGS])
    with Path("report/val_samples.csv").open(encoding="utf-8-sig", newline="") as file:
        return sorted("/".join(Path(row["file"]).parts[-2:]) for row in csv.DictReader(file))


def statistics(path):
    data = lit_aug.ClassificationDataModule.load_from_checkpoint(path, root="photos", compute_statistics=True)
    return [float(value) for each in data.statistics() for value in each]


def resumed(path):
    """The step and a few weights at the end of the third epoch."""
    if path.stem in ROOTS:
        main(["fit", f"--ckpt_path={path}", f"--data.root={ROOTS[path.stem]}", "--trainer.max_epochs=3", *FLAGS])
        return summary(latest_checkpoint())
    run = trainer(3)
    run.fit(*built(path.stem), ckpt_path=path)
    run.save_checkpoint("resumed.ckpt")
    return summary("resumed.ckpt")


def latest_checkpoint():
    return max(Path("lightning_logs").rglob("last.ckpt"), key=lambda path: path.stat().st_mtime)


def summary(path):
    checkpoint = torch.load(path, weights_only=True)
    matrices = [each for each in checkpoint["state_dict"].values() if each.ndim > 1]
    weights = torch.cat([matrices[0].flatten()[:4], matrices[-1].flatten()[:4]])
    return {"step": checkpoint["global_step"], "weights": weights.tolist()}


def _classifier(count):
    return lit_aug.Classifier(lit_aug.nn.SmallResNet(num_classes=count, widths=[4, 4]), count)


def _spec(name, **arguments):
    return {"class_path": name, "init_args": arguments}


def _config(name):
    model = _spec("lit_aug.Classifier", network=_spec("lit_aug.nn.SmallResNet", widths=[4, 4]))
    data = _spec("lit_aug.ClassificationDataModule", root=ROOTS[name], **DATA)
    options = QUIET | {"max_epochs": 2}
    if name == "propagation":
        model = _spec("lit_aug.Colorizer", network=_spec("lit_aug.nn.PropagationNet", widths=[4, 4, 4, 4]))
        data = _spec("lit_aug.ColorizationDataModule", root=ROOTS[name], **DATA | {"image_size": 32})
    elif name == "multilabel":
        model["init_args"]["task"] = "multilabel"
        data["init_args"]["val_fraction"] = 0.25
    elif name == "statistics":
        data["init_args"]["compute_statistics"] = True
    elif name == "preprocessing":
        published = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4], "interpolation": "bicubic", "crop_pct": 0.8}
        data["init_args"] |= {"preprocessing": published, "apply_profile": True}
    else:
        normalize = _spec("lit_aug.transforms.Normalize", mean=list(T.IMAGENET_MEAN), std=list(T.IMAGENET_STD))
        sizes = {0: 8, 1: 12, 2: 16}
        crops = {
            epoch: [_spec("lit_aug.transforms.RandomResizedCrop", size=sizes[epoch]), normalize] for epoch in sizes
        }
        data["init_args"]["train_transform"] = _spec("lit_aug.Schedule", pipelines=crops)
        saving = {"every_n_train_steps": 1, "save_top_k": -1, "save_last": True, "filename": "{step}"}
        options |= {"max_epochs": 3, "callbacks": [_spec("lightning.pytorch.callbacks.ModelCheckpoint", **saving)]}
    return {"seed_everything": 0, "trainer": options, "model": model, "data": data}


def _store(folder):
    write_photos()
    for name in ROOTS:
        Path("run.yaml").write_text(yaml.safe_dump(_config(name)))
        main(["fit", "--config", "run.yaml"])
        saved = latest_checkpoint()
        if name == "schedule":
            saved = saved.with_name("step=7.ckpt")
            shutil.copyfile(saved.parents[1] / "config.yaml", folder / "schedule.yaml")
        shutil.copyfile(saved, folder / f"{name}.ckpt")
    for name in ("weights_only", "wrapper", "own_module"):
        run, (model, data) = trainer(2), built(name)
        run.fit(model, data)
        if name == "wrapper":
            data.datamodule.epochs = 2
        run.save_checkpoint(folder / f"{name}.ckpt", weights_only=name == "weights_only")

    expected = {}
    for path in sorted(folder.glob("*.ckpt")):
        found = expected[path.stem] = predictions(path)
        if path.stem not in ("propagation", "wrapper", "own_module"):
            found["validation"] = validation_files(path)
        if path.stem != "weights_only":
            found["resumed"] = resumed(path)
    expected["statistics"]["statistics"] = statistics(folder / "statistics.ckpt")
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in expected.items())
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _store(Path(sys.argv[1]))
