import re
from pathlib import Path

import pytest
import torch

import lit_aug

PAGE = (Path(__file__).parents[2] / "docs" / "adopting.md").read_text()


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def run(program):
    torch.manual_seed(0)
    exec(program, names := {"__name__": "project"})
    return names


def test_the_diff_applies_and_the_project_learns_alike():
    plain = adopted = block("python")
    for hunk in block("diff").split("\n\n"):
        old, new = ("\n".join(line[1:] for line in hunk.splitlines() if line[0] == sign) for sign in "-+")
        assert adopted.count(old) == 1
        adopted = adopted.replace(old, new)
    before, after = run(plain), run(adopted)
    assert isinstance(after["data"], lit_aug.DataModuleWrapper)
    assert after["trainer"].global_step == before["trainer"].global_step == 4
    torch.testing.assert_close(next(after["data"].batches("val")), next(iter(before["data"].val_dataloader())))
    losses = [names["trainer"].callback_metrics["val/loss"].item() for names in (before, after)]
    assert losses[1] == pytest.approx(losses[0], rel=0.2)
