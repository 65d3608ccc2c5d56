"""Real processes beyond DDP: plain loops, sharded and tensor-parallel models, and workers that are spawned."""

import sys

import pytest
import torch

from tests.cli.runs import csv_rows
from tests.datamodules.jobs import data
from tests.datamodules.kit import Numbered
from tests.datamodules.parallel_jobs import rows_of
from tests.processes import run_together

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks its ranks, and names Linux's loopback"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (status,), output = run_together(folder := tmp_path_factory.mktemp("parallel"), ["tests.datamodules.parallel_jobs"])
    assert status == 0, output[-6000:]
    return folder


def results(folder, name):
    return [torch.load(path) for path in sorted(folder.glob(f"{name}.*.pt"))]


def test_ranks_with_seeds_of_their_own_share_one_ranks_samples_and_pixels(folder):
    first, second = results(folder, "loop")
    alone = data(Numbered(12), val=Numbered(5), seed=7)
    for epoch in (0, 1):
        assert sorted(first["epochs"][epoch] + second["epochs"][epoch]) == sorted(rows_of(alone.batches(epoch=epoch)))
    assert sorted(first["val"] + second["val"]) == rows_of(alone.batches("val"))
    assert first["steps"] == second["steps"] == [3, 2, 1]
    assert sorted(number for number, _ in first["wrapped"] + second["wrapped"]) == list(range(8))
    assert (folder / "downloads.txt").read_text() == "once\n"
    assert "batches() gives every rank all the samples" in second["warnings"][0]


@pytest.mark.parametrize("name", ["dataset", "stream"])
def test_a_strategy_that_restores_late_resumes_with_the_stored_seed_at_the_next_batch(folder, name):
    for rank in results(folder, name):
        assert len(rank["unbroken"]) == 12
        assert rank["resumed"] == rank["unbroken"]


def test_tensor_parallel_ranks_count_a_sample_once(folder):
    assert [rank["count"] for rank in results(folder, "mesh")] == [7] * 4
    for file in ("ours.csv", "plain.csv"):
        assert [row["file"] for row in csv_rows(folder / file)] == list("0123456")


def test_one_side_group_serves_a_run_and_ends_with_it(folder):
    assert results(folder, "groups") == [{"during": [2, 2, 2], "after": 1}] * 2


def test_a_script_without_a_main_guard_gets_no_spawned_workers_unasked(tmp_path):
    (tmp_path / "unguarded.py").write_text("""
import multiprocessing
import lit_aug
from lit_aug.datamodules.loaders import workers
from tests.datamodules.kit import Numbered

workers.usable_cores = lambda: 4
data = lit_aug.AugmentedDataModule(Numbered(8), batch_size=2)
for method in ("fork", "forkserver", "spawn"):
    multiprocessing.set_start_method(method, force=True)
    print(method, data.train_dataloader().num_workers, len(list(data.loader())))
""")
    (status,), output = run_together(tmp_path, ["unguarded"])
    assert status == 0, output
    assert [line for line in output.splitlines() if line.endswith(" 4")] == ["fork 3 4", "forkserver 0 4", "spawn 0 4"]
