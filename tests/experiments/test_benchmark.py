import subprocess
import sys
from pathlib import Path

import pytest

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
SECTIONS = """
import scaling
from workloads import ON_CPU
for section in (scaling.profile, scaling.threads):
    print(section(list(ON_CPU), 1))
"""


@pytest.mark.slow
def test_workloads_with_labels_and_masks_are_profiled_too():
    done = subprocess.run([sys.executable, "-c", SECTIONS], cwd=EXPERIMENTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [done.stdout.count(f"| {name} |") for name in ("imagenet-v2", "masks", "recipes.deit")] == [2, 2, 2]
