"""`--name` and `lit-aug compare`."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_aug.cli.subcommands.compare import _labels, _Row
from lit_aug.cli.subcommands.compare.differences import differences
from lit_aug.cli.subcommands.compare.groups import read_groups
from tests.cli.runs import QUIET, TINY, csv_rows, lit_aug, refusal
from tests.datasets.folders import class_folders

FIT = ["fit", "--config=classification", *TINY, "--trainer.limit_train_batches=2", "--trainer.limit_val_batches=1"]


def table(*args):
    lit_aug("compare", *args)
    return csv_rows("lightning_logs/compare.csv")


def logged(folder, metric):
    return [each.value for each in EventAccumulator(str(folder)).Reload().Scalars(metric)]


def write_run(folder, losses, name=None, seed=0, is_finished=True, **data):
    """As `fit` leaves it, for the rules that need many runs."""
    config = {"name": name, "seed_everything": seed, "trainer": {}, "data": {"class_path": "D", "init_args": data}}
    history = {"is_finished": is_finished, "best_by": ["val/loss", "min"], "config": config}
    history["epochs"] = {epoch: {"val/loss": loss} for epoch, loss in enumerate(losses)}
    history["saved_at"] = len(list(Path().rglob("run_history.json")))
    (run := Path("lightning_logs", folder)).mkdir(parents=True)
    (run / "config.yaml").write_text(json.dumps(config))
    (run / "run_history.json").write_text(json.dumps(history))


def test_the_table_has_the_loggers_numbers_and_a_resumed_run_is_one_run(capsys):
    lit_aug(*FIT, "--trainer.max_epochs=2", "--name=plain")
    lit_aug(*FIT, "--trainer.max_epochs=1", "--name=plain", "--seed_everything=1")
    lit_aug(*FIT, "--trainer.max_epochs=2", "--name==turned", "--data.train_transform.2.degrees=90", "--ckpt_path=last")
    lit_aug("fit", "--ckpt_path=last", "--name=plain", "--trainer.max_epochs=2")
    shutil.rmtree("lightning_logs/plain/version_1")  # a finished run of other settings
    turned, plain = sorted(table(), key=lambda row: row["name"])
    assert list(plain)[:4] == ["name", "data.train_transform.2.degrees", "runs", "seeds"]
    assert list(plain.values())[:4] == ["plain", "15.0", "2", "0 1"]
    assert list(turned.values())[:4] == ["'=turned", "90.0", "1", "0"]
    losses = [logged(f"lightning_logs/plain/version_{each}", "val/loss")[-1] for each in (0, 2)]
    assert float(plain["val/loss mean"]) == pytest.approx(statistics.mean(losses))
    assert float(plain["val/loss std"]) == pytest.approx(statistics.stdev(losses), rel=1e-4)
    assert turned["val/loss std"] == ""
    assert f"{statistics.mean(losses):.4f} +/- " in capsys.readouterr().out
    assert list(json.loads(Path("lightning_logs/plain/version_2/run_history.json").read_text())["epochs"]) == ["0", "1"]
    colours = {colour for _, colour in Image.open("lightning_logs/compare.png").getcolors(10**6)}
    assert {(0, 114, 178), (213, 94, 0)} <= colours
    lit_aug("validate", "--ckpt_path=best", "--name==turned", *QUIET, "--trainer.limit_val_batches=1")
    assert "none called 'other'" in refusal(capsys, "export", "--ckpt_path=best", "--name=other")


def test_a_resumed_run_is_not_taken_for_one_from_scratch():
    lit_aug(*FIT, "--trainer.max_epochs=2")
    source = Path("lightning_logs/version_0/checkpoints/last.ckpt").absolute()
    tune = [*FIT, "--model.init_from", source]
    lit_aug(*tune, "--trainer.max_epochs=1")
    lit_aug("fit", "--ckpt_path=last", "--trainer.max_epochs=2")
    lit_aug(*tune, "--trainer.max_epochs=1", "--seed_everything=1")
    lit_aug(*tune, "--trainer.max_epochs=2", "--seed_everything=1", "--ckpt_path=last")
    rows = [(row["model.init_from"], row["seeds"]) for row in table() if row["trainer.max_epochs"] == "2"]
    assert rows == [("null", "0"), (str(source), "0 1")]


def test_the_legend_has_what_tells_rows_of_one_name_apart():
    for number, name in enumerate("aab"):
        write_run(f"version_{number}", [1.0], name, size=number)
    cells = [["64", "/a/long/path/best.ckpt"], ["64", "/a/long/path/last.ckpt"], ["32", "null"]]
    groups, _ = read_groups("lightning_logs")
    rows = [_Row(runs[0].name, own, runs, {}) for runs, own in zip(groups, cells, strict=True)]
    assert _labels(rows) == ["a best.ckpt", "a last.ckpt", "b"]


def test_a_name_follows_that_of_the_users_logger():
    logger = ["--trainer.logger=CSVLogger", "--trainer.logger.save_dir=logs", "--trainer.logger.name=exp"]
    for epochs in (1, 2):
        options = [*logger, "--trainer.logger.version=v", "--name=0.10", "--ckpt_path=last"]
        lit_aug(*FIT, *options, f"--trainer.max_epochs={epochs}")
    assert torch.load("logs/exp/0.10/v/checkpoints/last.ckpt", weights_only=True)["global_step"] == 4
    assert csv_rows("logs/exp/0.10/v/metrics.csv")[0]["epoch"] == "1"
    lit_aug("compare", "logs", "--output=out")
    assert [row["name"] for row in csv_rows("out/compare.csv")] == ["0.10"]


@pytest.mark.parametrize(
    "options",
    [["a/b"], ["1e-3"], [".."], [""], ["version_3"], ["evaluations"], ["a" * 300], ["a", "--trainer.logger=false"]],
)
def test_a_name_that_gives_no_folder_is_refused(capsys, options):
    assert "--name" in refusal(capsys, *FIT, "--name", *options)
    assert not list(Path().iterdir())


def test_folds_are_averaged_at_the_last_or_the_best_epoch():
    for fold, losses in enumerate([[3, 1, 2], [5, 3, 6, 4]]):
        write_run(f"version_{fold}", losses, folds=2, fold=fold, num_workers=fold)
    (row,) = table()
    assert (row["name"], row["folds"], row["val/loss mean"]) == ("version_0, version_1", "0 1", "3")
    assert table("--epoch=best")[0]["val/loss mean"] == "2"


def test_what_cannot_count_is_left_out_and_said(capsys):
    for number, loss in enumerate([1, 2, 9, 9]):
        write_run(f"version_{number}", [loss], is_finished=number != 2)
    Path("lightning_logs/version_3/run_history.json").write_text("[1")
    assert [(row["runs"], row["val/loss mean"]) for row in table()] == [("1", "2")]
    said = capsys.readouterr().err
    assert re.search("version_0: .*version_1 repeats it.*\n.*version_2: .*not finished\n.*version_3: .*damaged", said)


def test_names_keep_rows_apart_unless_each_seed_has_its_own():
    for number, (name, seed, size) in enumerate([("old", 0, 1), ("new", 0, 1), ("a0", 0, 2), ("a1", 1, 2)]):
        write_run(f"version_{number}", [1, float("nan")], name, seed, size=size)
    assert [(row["name"], row["val/loss mean"]) for row in table()] == [
        (each, "nan") for each in ("old", "new", "a0, a1")
    ]


def test_a_metric_that_a_run_lacks_is_left_blank():
    write_run("version_0", [1], size=1)
    write_run("version_1", [], size=2)
    assert [row["val/loss mean"] for row in table()] == ["1", ""]
    assert Path("lightning_logs/compare.png").is_file()


def test_users_text_stays_text(capsys):
    write_run("version_0", [1], root='=HYPERLINK("x")')
    write_run("version_1", [1], root="a,b\n\x1b[2Jé")
    assert [row["data.root"] for row in table()] == ['\'=HYPERLINK("x")', "a,b\n\x1b[2Jé"]
    assert "\x1b" not in capsys.readouterr().out


def test_bad_input_changes_no_file(capsys):
    Path("empty").mkdir()
    write_run("version_0", [1])
    before = sorted(Path().rglob("*"))
    assert "nowhere is no folder" in refusal(capsys, "compare", "nowhere")
    assert "empty has no finished run" in refusal(capsys, "compare", "empty")
    assert "they have val/loss" in refusal(capsys, "compare", "--metrics", "val/los")
    assert "must be a folder" in refusal(capsys, "compare", "--output=table.csv")
    assert sorted(Path().rglob("*")) == before


def test_settings_differ_also_in_lists_of_other_lengths():
    def steps(*members):
        return {"t": [{"class_path": f"m.{name}", "init_args": {"p": p}} for name, p in members]}

    plain, more = steps(("Crop", 1), ("Last", 1)), steps(("Crop", 1), ("Blur", 1), ("Last", 0))
    assert differences([plain, more, steps(("Crop", 1), ("Blur", 0.5), ("Last", 0))]) == {
        "t": {0: "... (none) ...", 1: "... Blur ...", 2: "... Blur ..."},
        "t.-1.p": {0: "1", 1: "0", 2: "0"},
        "t.1.p": {1: "1", 2: "0.5"},
    }
    assert differences([plain, steps(("Pad", 1), ("Last", 1))]) == {"t.0": {0: "Crop", 1: "Pad"}}


@pytest.mark.slow
def test_the_page_from_a_checkpoint_to_a_table():
    page = (Path(__file__).parents[2] / "docs/research.md").read_text(encoding="utf-8")
    (script,) = re.findall("^```bash\n(.*?)^```", page, re.S | re.M)
    class_folders("photos")
    shutil.rmtree(class_folders("pretraining") / "red")
    # The shell expands the commands, and this process runs them, which saves eight imports.
    commands = subprocess.check_output(["bash", "-ec", f'lit-aug() {{ echo "$@"; }}\n{script}'], text=True)
    for arguments in map(shlex.split, commands.splitlines()):
        if arguments[0] == "fit":
            arguments += [*QUIET, "--trainer.max_epochs=1"]
        lit_aug(*arguments)
    rows = csv_rows("lightning_logs/compare.csv")
    assert [list(row.values())[:5] for row in rows] == [
        ["mild", "10.0", "ColorJitter", "2", "0 1"],
        ["turned", "90.0", "ColorJitter", "2", "0 1"],
        ["randaugment", "15.0", "RandAugment", "2", "0 1"],
    ]
    assert all(f"`{heading}`" in page for heading in list(rows[0])[1:3])
    assert len({row["val/loss mean"] for row in rows}) == 3
