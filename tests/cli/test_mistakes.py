"""`validate` and `test` say where a classifier is wrong."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import log_loss, precision_recall_fscore_support

from lit_aug import load
from tests.cli.runs import QUIET, TINY, csv_rows, lit_aug
from tests.datasets.folders import class_folders, save_photo

pytestmark = pytest.mark.slow


def test_the_report_is_scikit_learns_and_shows_the_mislabelled_photograph(capsys):
    class_folders("photos/train")
    class_folders("photos/test", count=3)
    save_photo("photos/test/red/really blue.png", "blue")
    lit_aug("fit", "--config=classification", "--data.root=photos", *TINY, "--trainer.max_epochs=8")
    lit_aug("test", "--ckpt_path=last", *QUIET, "--output=report")
    assert "Wrote report/test_mistakes.png" in capsys.readouterr().out
    samples, predictor = csv_rows("report/test_samples.csv"), load("lightning_logs/version_0/checkpoints/last.ckpt")
    labels, said = ([row[name] for row in samples] for name in ("label", "prediction"))
    assert [row["file"] for row in samples if row["label"] != row["prediction"]] == ["test/red/really blue.png"]
    shares = predictor.probabilities([f"photos/{row['file']}" for row in samples])
    assert np.mean([float(row["loss"]) for row in samples]) == pytest.approx(log_loss(labels, shares), abs=1e-4)
    found = [[float(cell) for cell in list(row.values())[1:]] for row in csv_rows("report/test_classes.csv")]
    np.testing.assert_allclose(found, np.transpose(precision_recall_fscore_support(labels, said)), atol=1e-4)
    red, _, blue = Image.open("report/test_mistakes.png").getpixel((100, 150))
    assert blue > red + 100
    lit_aug("validate", "--ckpt_path=last", *QUIET)
    assert len(list(Path("lightning_logs/evaluations").glob("*/val_*.csv"))) == 2


def test_the_page_from_photographs_to_onnx(capsys):
    pytest.importorskip("onnxscript")
    page = (Path(__file__).parents[2] / "docs/deploying.md").read_text(encoding="utf-8")
    shutil.copytree(class_folders("photos") / "red", "new")
    shutil.copy("new/0.png", "new/a.jpg")
    # Small enough for a test, and without a download.
    small = ["--model.network=test_resnet", "--model.pretrained=false", "--data.image_size=32", "--data.batch_size=4"]
    lines, blocks = re.findall("^lit-aug (.*)", page, re.M), re.findall("^```python\n(.*?)^```", page, re.S | re.M)
    assert lines
    assert blocks
    for line in lines:
        arguments = shlex.split(line, comments=True)
        lit_aug(*arguments, *[*small, *QUIET, "--model.lr=0.02"] * (arguments[0] == "fit"))
    for block in blocks:
        capsys.readouterr()
        exec(block, {})
        assert csv_rows()[-1]["class"] in capsys.readouterr().out
