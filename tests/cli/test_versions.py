"""A run moves between the installed versions and the oldest ones. `.ci/run` sets that second environment up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.cli.runs import TINY
from tests.processes import ENVIRONMENT

OLDEST = os.environ.get("LIT_AUG_OLDEST_PYTHON")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not OLDEST, reason="needs a second environment; set LIT_AUG_OLDEST_PYTHON"),
]


def run(versions, *words):
    python, environment = sys.executable, os.environ | ENVIRONMENT
    if versions == "oldest":
        python, environment["NUMBA_CACHE_DIR"] = OLDEST, os.environ.get("LIT_AUG_OLDEST_KERNELS", "kernels")
    done = subprocess.run([python, "-m", "lit_aug", *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


def last(version):
    return torch.load(Path(f"lightning_logs/version_{version}/checkpoints/last.ckpt"), weights_only=True)


@pytest.mark.parametrize(("first", "second"), [("oldest", "newest"), ("newest", "oldest")])
def test_a_checkpoint_resumes_and_a_config_repeats_on_the_other_versions(first, second):
    short = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=3", "--trainer.limit_val_batches=1"]
    run(first, "fit", "--config=classification", *TINY, *short)
    run(second, "fit", "--ckpt_path=last", "--trainer.max_epochs=2")
    run(second, "fit", "--config=lightning_logs/version_0/config.yaml")
    begun, resumed, repeated = map(last, range(3))
    assert begun["pytorch-lightning_version"] != resumed["pytorch-lightning_version"]
    assert (begun["global_step"], resumed["global_step"]) == (3, 6)
    torch.testing.assert_close(repeated["state_dict"], begun["state_dict"], atol=1e-2, rtol=0)
