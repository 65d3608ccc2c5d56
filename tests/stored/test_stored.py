"""What this format's release stored must open whole in every later one. Never regenerate these files."""

import json
from pathlib import Path

import pytest
import torch

import lit_aug
import lit_aug.transforms as T
from tests.cli import runs
from tests.versions import WEIGHTS_ONLY

STORED = Path(__file__).with_name("format_1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
RAMP = torch.linspace(-0.5, 0.5, 4 * 16 * 16).view(1, 4, 16, 16)


def last_checkpoint():
    return torch.load(max(Path().rglob("last.ckpt")), weights_only=True)


def test_models_give_the_stored_results():
    classifier = lit_aug.Classifier.load_from_checkpoint(STORED / "classifier.ckpt", **WEIGHTS_ONLY).eval()
    colorizer = lit_aug.Colorizer.load_from_checkpoint(STORED / "colorizer.ckpt", **WEIGHTS_ONLY).eval()
    assert classifier(RAMP[:, :3])[0].tolist() == pytest.approx(EXPECTED["logits"], abs=1e-4)
    assert colorizer(RAMP.abs())[0, :, 5, 5].tolist() == pytest.approx(EXPECTED["ab"], abs=1e-4)


def test_a_checkpoint_alone_predicts():
    runs.lit_aug("predict", "--ckpt_path", STORED / "classifier.ckpt", *runs.QUIET)
    assert [row["class"] for row in runs.csv_rows()[:5]] == EXPECTED["classes"]


def test_a_mid_epoch_checkpoint_resumes_to_where_the_config_leads():
    runs.lit_aug("fit", "--config", STORED / "config.yaml")
    unbroken = last_checkpoint()
    runs.lit_aug("fit", "--ckpt_path", STORED / "classifier.ckpt", "--config", STORED / "config.yaml")
    resumed = last_checkpoint()
    assert resumed["global_step"] == unbroken["global_step"]
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], atol=2e-3, rtol=0)


def test_an_exported_policy_draws_as_it_did():
    result = T.load_transform(STORED / "policy.yaml")((RAMP[:, :3] + 0.5).expand(4, -1, -1, -1), seed=0)
    assert result[:, 0, 2, 3].tolist() == pytest.approx(EXPECTED["policy"], abs=1e-4)
