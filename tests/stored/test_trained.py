"""The runs that commit e43f885 stored open whole, predict and resume as they did. Never regenerate these files."""

import json
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

import lit_aug
from tests.cli import runs
from tests.stored import trained

STORED = Path(__file__).with_name("format_1_e43f885")
EXPECTED = json.loads((STORED / "expected.json").read_text())


def having(key):
    return [name for name, each in EXPECTED.items() if key in each]


def check_weights(found, name):
    assert found["step"] == EXPECTED[name]["resumed"]["step"]
    assert found["weights"] == pytest.approx(EXPECTED[name]["resumed"]["weights"], abs=2e-4)


@pytest.fixture(autouse=True)
def _photos(_fresh_start):
    trained.write_photos()


@pytest.mark.parametrize("name", having("probabilities"))
def test_a_classifier_predicts_as_it_did(name):
    found = trained.predictions(STORED / f"{name}.ckpt")
    assert found["classes"] == EXPECTED[name]["classes"]
    assert found["probabilities"] == pytest.approx(EXPECTED[name]["probabilities"], abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*ignoring 'side'")
@pytest.mark.parametrize(
    ("name", "checkpoint"),
    [("propagation", STORED / "propagation.ckpt"), ("unet", STORED / "../format_1/colorizer.ckpt")],
)
def test_a_table_of_hints_gives_the_picture_that_it_gave(name, checkpoint):
    hints = STORED.with_name("hints_1")
    found = lit_aug.load(checkpoint, transform=[]).colorize(skimage.data.coffee()[::5, ::6], hints / "hints.csv")
    np.testing.assert_allclose(found, np.array(Image.open(hints / f"{name}.png"), int), atol=1)


def test_a_propagation_net_colours_as_it_did():
    found = trained.predictions(STORED / "propagation.ckpt")
    assert found["colors"] == pytest.approx(EXPECTED["propagation"]["colors"], abs=1)


@pytest.mark.parametrize("name", having("validation"))
def test_the_same_files_are_held_out(name):
    assert trained.validation_files(STORED / f"{name}.ckpt") == EXPECTED[name]["validation"]


@pytest.mark.parametrize("name", having("resumed"))
def test_a_run_resumes_as_it_did(name):
    check_weights(trained.resumed(STORED / f"{name}.ckpt"), name)


def test_a_saved_config_with_a_schedule_repeats_its_run():
    runs.lit_aug("fit", "--config", STORED / "schedule.yaml")
    check_weights(trained.summary(trained.latest_checkpoint()), "schedule")


def test_computed_statistics_come_back():
    for path in Path("photos/ant").iterdir():  # computing them again would now give others
        path.write_bytes(Path("photos/bee", path.name).read_bytes())
    found = trained.statistics(STORED / "statistics.ckpt")
    assert found == pytest.approx(EXPECTED["statistics"]["statistics"], abs=1e-6)


def test_a_wrapped_data_module_gets_its_state_back():
    model, data = trained.built("wrapper")
    trained.trainer(3).fit(model, data, ckpt_path=STORED / "wrapper.ckpt")
    assert data.datamodule.epochs == 2
