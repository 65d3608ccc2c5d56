import sys
from pathlib import Path

import pytest
import torch

from tests.cli.runs import csv_rows
from tests.datasets.folders import class_folders, save_photo
from tests.processes import run_together

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="forks its ranks, and names Linux's loopback")
def test_fit_resume_and_predict(tmp_path):
    class_folders(Path("photos"))
    files = [str(save_photo(f"new/{number}.png")) for number in range(3)]
    (status,), output = run_together(tmp_path, ["tests.cli.two_processes"])
    assert status == 0, output[-6000:]

    last = max(int(path.stem.removeprefix("step=")) for path in Path("steps").glob("*") if "-v" not in path.stem)
    unbroken, resumed = (torch.load(f"steps/step={last}{run}.ckpt", weights_only=True) for run in ("", "-v1"))
    assert last >= 4  # so the first step ends inside an epoch
    assert resumed["ClassificationDataModule"]["progress"]["loaders"][0]["per_step"] == 4
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], rtol=0, atol=0)

    alone, together = csv_rows("1.csv"), csv_rows("2.csv")
    assert [row["file"] for row in together] == files
    assert [row["class"] for row in together] == [row["class"] for row in alone]
    assert [float(row["probability"]) for row in together] == pytest.approx(
        [float(row["probability"]) for row in alone], abs=1e-5
    )
