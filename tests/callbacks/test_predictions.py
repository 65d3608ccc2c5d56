import csv
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import expit
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torchvision.datasets import ImageFolder

from lit_aug import AugmentedDataModule, Classifier, DataModuleWrapper, InputError, MistakeReport, PredictionWriter
from lit_aug.datasets import Photos
from tests.datamodules.kit import Flow, Numbered, quiet_trainer


class MeanColour(L.LightningModule):
    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return batch[0].mean((2, 3))


def predicted(data, path="out/predictions.csv", outputs=None):
    quiet_trainer(callbacks=PredictionWriter(path, outputs=outputs)).predict(MeanColour(), data)
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


def paint(*names):
    for name, colour in zip(names, ("red", "lime", "blue"), strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), colour).save(name)


def test_files_classes_and_probabilities_stay_text():
    paint("a.png", "=b.png", "c,é.png")
    dm = AugmentedDataModule(predict=[Photos(["a.png", "=b.png"], [0, 0]), Photos(["c,é.png"], [0])], num_workers=0)
    dm.classes = ["red", "+green", "blue"]
    sure = f"{torch.e / (torch.e + 2):.6f}"
    assert predicted(dm, outputs="logits") == [
        ["file", "class", "probability"],
        ["a.png", "red", sure],
        ["'=b.png", "'+green", sure],
        ["c,é.png", "blue", sure],
    ]


def test_a_wrapped_shuffled_image_folder_comes_out_in_order():
    class Folder(L.LightningDataModule):
        def predict_dataloader(self):
            return DataLoader(ImageFolder("photos"), 2, shuffle=True)

    names = [str(Path("photos/x") / name) for name in ("1.png", "2.png", "3.png")]
    paint(*names)
    assert [row[:2] for row in predicted(DataModuleWrapper(Folder()))[1:]] == [
        [name, str(n)] for n, name in enumerate(names)
    ]


def test_samples_without_names_are_numbered():
    labels = Numbered(5).images.float().mean((2, 3)).argmax(1).tolist()
    plain = DataLoader([(image / 255,) for image in Numbered(5).images], batch_size=2)
    for data in (plain, AugmentedDataModule(predict=Flow(5), batch_size=2)):
        assert [row[:2] for row in predicted(data)[1:]] == [[str(n), str(label)] for n, label in enumerate(labels)]


class Given(L.LightningModule):
    def predict_step(self, batch, batch_idx):
        return batch


def written(scores, path="out.csv"):
    quiet_trainer(callbacks=PredictionWriter(path)).predict(Given(), DataLoader(scores, batch_size=2))
    rows = list(csv.DictReader(Path(path).expanduser().read_text().splitlines()))
    return [int(row["class"]) for row in rows], [float(row["probability"]) for row in rows]


def test_a_single_logit_is_two_classes():
    labels, probabilities = written(torch.tensor([[2.0], [-1], [0.5]]))
    assert labels == [1, 0, 1]
    assert probabilities == pytest.approx(expit([2, 1, 0.5]), abs=1e-6)


def test_the_logit_of_an_only_class_names_it():
    dm = AugmentedDataModule(predict=[(torch.ones(1, 4, 4), 0)], num_workers=0)
    dm.classes = ["cat"]
    assert predicted(dm)[1:] == [["0", "cat", "1.000000"]]


@pytest.mark.parametrize("classes", [1, 3])
def test_probabilities_give_the_file_that_their_logits_give(classes):
    logits = 3 * torch.randn(9, classes)
    logits[2:4] = 1 / classes  # one batch alone may look like probabilities by chance
    labels, shares = written(logits.softmax(1) if classes > 1 else logits.sigmoid())
    assert (labels, pytest.approx(shares, abs=2e-6)) == written(logits)


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    written(torch.randn(2, 3), "~/out.csv")
    assert not Path("~").exists()


def test_bad_input_leaves_the_old_file():
    Path("old.csv").write_text("kept")
    dm = AugmentedDataModule(predict=Numbered(4), collate_fn=lambda samples: default_collate(samples[1:]))
    with pytest.raises(InputError, match="one prediction for each sample"):
        predicted(dm, "old.csv")
    assert Path("old.csv").read_text() == "kept"
    with pytest.raises(InputError, match="must be a .csv file"):
        predicted(dm, "best.ckpt")


@pytest.mark.parametrize("classes", [np.array(["7", "9"]), [7, 9]])
def test_a_mistake_report_takes_the_modules_class_names_in_any_form(classes):
    model = Classifier(torch.nn.Flatten())
    model.classes = classes
    data = AugmentedDataModule(val=TensorDataset(torch.eye(2).view(2, 2, 1, 1), torch.arange(2)))
    quiet_trainer(callbacks=MistakeReport("report")).validate(model, data, verbose=False)
    assert [line.partition(",")[0] for line in Path("report/val_classes.csv").read_text().split()[1:]] == ["7", "9"]
