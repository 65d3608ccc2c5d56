"""Small projects in the styles that people have, each run as it is and with its `adopt.diff`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.processes import run_together

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs" / "adopting.md").read_text()
NEEDS = {"old_import": "torchvision", "hydra_config": "hydra", "fabric_loop": "torchvision", "hugging_face": "datasets"}
NEEDS["lightning_cli"] = "torchvision"
# The same before and after. With the configs' batch size there would be 12 steps, and a crop of no size would fail.
ARGUMENTS = {
    "hydra_config": ["data.batch_size=8", "data.train_transform.0.size=[16,16]"],
    "lightning_cli": ["fit", "--config=config.yaml", "--data.batch_size=8", "--data.size=16"],
}


def write_photos(root):
    """Three classes that differ in colour, in mixed sizes."""
    generator = np.random.default_rng(0)
    for split, count in (("train", 16), ("val", 4)):
        for channel, name in enumerate(["red", "green", "blue"]):
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = generator.integers(128, size=(*generator.integers(20, 40, 2), 3), dtype=np.uint8)
                pixels[..., channel] += 100
                Image.fromarray(pixels).save(root / split / name / f"{number}.png")


def hunks(project):
    for hunk in (HERE / project / "adopt.diff").read_text().split("\n\n"):
        file, *lines = hunk.splitlines()
        yield file, *([line[1:] for line in lines if line[0] == sign] for sign in "-+ ")


def start(folder, project, adopted):
    shutil.copytree(HERE / project, folder)
    shutil.copy(HERE / "model.py", folder)
    write_photos(folder / "photos")
    for file, old, new, context in hunks(project) if adopted else ():
        text = (folder / file).read_text()
        assert file != "model.py"
        before = "\n".join(context + old)
        assert text.count(before) == 1
        (folder / file).write_text(text.replace(before, "\n".join(context + new)))
    (status,), output = run_together(folder, ["train", *ARGUMENTS.get(project, [])])
    assert status == 0, output[-4000:]
    return re.findall(r"accuracy \S+ after \d+ steps", output)


@pytest.mark.slow
@pytest.mark.parametrize("project", NEEDS)
def test_a_project_learns_as_well_with_its_module_unchanged(project, tmp_path, monkeypatch):
    pytest.importorskip(NEEDS[project])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    before, after = (start(tmp_path / name, project, name == "after") for name in ("before", "after"))
    assert before == after == ["accuracy 1.00 after 18 steps"]


@pytest.mark.parametrize("project", NEEDS)
def test_the_manual_counts_the_changed_lines(project):
    removed, added = (sum(len(hunk[side]) for hunk in hunks(project)) for side in (1, 2))
    assert f"{project}/adopt.diff) | {added} | {removed} |" in PAGE


@pytest.mark.parametrize("project", ARGUMENTS)
def test_the_manual_shows_the_whole_change(project):
    lines = [line for line in (HERE / project / "adopt.diff").read_text().splitlines() if line[:1] in ("+", "-")]
    assert [line for line in lines if f"\n{line}\n" not in PAGE] == []


def test_the_readme_counts_them_too():
    added = [sum(len(new) for _, _, new, _ in hunks(project)) for project in NEEDS]
    assert f"change {min(added)} to {max(added)} lines" in (HERE.parents[1] / "README.md").read_text()
