"""Real processes on gloo over loopback. `jobs.py` holds the runs."""

import sys
from collections import Counter

import pytest
import torch
from torch.nn.functional import cross_entropy

from tests.datamodules.jobs import HAS_LITDATA, free_port
from tests.datamodules.kit import Numbered
from tests.processes import run_together

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks its ranks, and names Linux's loopback"),
]


def job(folder, name):
    (status,), output = run_together(folder, ["tests.datamodules.jobs", name])
    assert status == 0, output[-6000:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    job(folder := tmp_path_factory.mktemp("ranks"), "forked")
    return folder


def results(folder, name, ranks):
    return [torch.load(folder / f"{name}-{ranks}.{rank}.pt") for rank in range(ranks)]


def rows(folder, name, ranks, stage="train"):
    return sorted(row for result in results(folder, name, ranks) for row in result["rows"].get(stage, []))


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    ("name", "train", "val"),
    [
        ("plain", 11, 5),
        ("single", 11, 1),
        ("weighted", 13, 0),
        ("dropping", 11, 6),
        ("wrapped", 11, 5),
        ("held", 9, 0),
    ],
)
def test_any_number_of_ranks_sees_the_same_pixels_in_equal_steps(folder, name, train, val, ranks):
    for stage, count in (("train", train), ("val", val)):
        assert rows(folder, name, ranks, stage) == rows(folder, name, 1, stage)
        assert len(rows(folder, name, ranks, stage)) == 2 * count
    first, *others = results(folder, name, ranks)
    assert all(other["steps"] == first["steps"] and torch.equal(other["weight"], first["weight"]) for other in others)
    assert not [message for message in first["warnings"] if "lit_aug" in message or "Sampler" in message]


@pytest.mark.parametrize("ranks", [2, 3])
def test_any_number_of_ranks_sees_the_same_hints(folder, ranks):
    alone, together = (torch.tensor([row[2] for row in rows(folder, "hints", n)]).view(14, 4, 36) for n in (1, ranks))
    assert alone[:, 3].any(dim=1).all()
    assert torch.equal(together[:, 3], alone[:, 3])
    # torch's cube root rounds the last bit by a value's place in the batch.
    torch.testing.assert_close(together, alone, atol=1e-6, rtol=0)


def test_all_ranks_hold_out_the_same_samples(folder):
    held = set(range(11)) - {number for _, number, _ in rows(folder, "held", 3)}
    assert [set(result["held"]) for result in results(folder, "held", 3)] == [held] * 3


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize(("count", "accuracy"), [(5, 0.8), (1, 0.0)])
def test_metrics_and_predictions_count_each_sample_once(folder, ranks, count, accuracy):
    logits = (Numbered(count).images / 255).mean((2, 3))
    labels = logits.argmax(1)
    lines = (folder / f"predictions{count}-{ranks}.csv").read_text().splitlines()[1:]
    assert [line.split(",")[:2] for line in lines] == [[str(n), str(label)] for n, label in enumerate(labels.tolist())]
    labels[0] = (labels[0] + 1) % 3
    for metrics in results(folder, f"metrics{count}", ranks):
        assert metrics["val/loss"] == pytest.approx(cross_entropy(logits, labels).item())
        assert metrics["val/tracked"] == pytest.approx(accuracy)


def test_constant_data_gets_four_draws_from_one_shared_seed(folder):
    assert len({str(pixels) for *_, pixels in rows(folder, "constant", 2)}) == 4
    assert len({result["seed"] for result in results(folder, "constant", 2)}) == 1


def count_of(text, result):
    return sum(text in message for message in result["warnings"])


def test_uneven_streams_keep_in_step_and_evaluate_exactly(folder):
    assert [row[:2] for row in rows(folder, "uneven", 2, "val")] == [(e, n) for e in range(2) for n in range(5)]
    for result in results(folder, "uneven", 2):
        assert result["steps"] == {"train": 2, "val": 4}
        assert (count_of("ends with the shortest", result), count_of("same samples", result)) == (1, 0)


def test_what_cannot_be_vouched_for_is_reported_once(folder):
    assert count_of("every rank the same samples", results(folder, "copies", 2)[0]) == 1
    assert count_of("a DataLoader with a Backwards", results(folder, "opaque", 2)[0]) == 1
    assert [row[:2] for row in rows(folder, "opaque", 2, "val")] == [(e, n) for e in range(2) for n in range(5)]


def before_the_checkpoint(folder, name, ranks):
    """The rows of the killed run, less its two last steps, which are lost."""
    return [row for result in results(folder, f"{name}-killed", ranks) for row in result["rows"]["train"][:-4]]


needs_litdata = pytest.mark.skipif(not HAS_LITDATA, reason="needs the streaming extra")


@pytest.mark.parametrize(
    ("name", "ranks"), [("indexed", 1), ("indexed", 2), pytest.param("litdata", 2, marks=needs_litdata)]
)
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(folder, name, ranks):
    resumed, unbroken = (results(folder, f"{name}-{run}", ranks)[0] for run in (f"from{ranks}", "unbroken"))
    assert torch.equal(resumed["weight"], unbroken["weight"])
    together = before_the_checkpoint(folder, name, ranks) + rows(folder, f"{name}-from{ranks}", ranks)
    assert sorted(together) == rows(folder, f"{name}-unbroken", ranks)
    assert set(Counter(number for _, number, _ in together).values()) == {4}


@pytest.mark.parametrize(("before", "after"), [(1, 2), (1, 3), (2, 1), (2, 3)])
def test_another_number_of_ranks_neither_repeats_nor_skips(folder, before, after):
    together = before_the_checkpoint(folder, "indexed", before) + rows(folder, f"indexed-from{before}", after)
    assert sorted(together) == rows(folder, "indexed-unbroken", 1)
    first, *others = results(folder, f"indexed-from{before}", after)
    assert all(other["steps"] == first["steps"] for other in others)
    assert first["steps"]["val"] == (4 - before) * (2 if after == 1 else 1)  # no epoch loses its validation


@needs_litdata
def test_litdata_deals_the_rest_of_an_epoch_out_to_fewer_ranks(folder):
    together = before_the_checkpoint(folder, "litdata", 2) + rows(folder, "litdata-from2", 1)
    assert sorted(row[:2] for row in together) == [(epoch, number) for epoch in range(4) for number in range(24)]


def test_ddp_spawn(folder):
    job(folder, "ddp_spawn")
    for stage in ("train", "val"):
        assert rows(folder, "spawned", 2, stage) == rows(folder, "wrapped", 1, stage)


def test_an_error_in_one_ranks_data_ends_the_job(tmp_path):
    (status,), output = run_together(tmp_path, ["tests.datamodules.jobs", "broken"])
    assert status != 0
    assert "DataError: photo 7 is truncated" in output


def test_two_torchrun_nodes_train_through_the_command_line(tmp_path):
    torchrun = (
        f"torch.distributed.run --nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    fit = (
        "-m lit_aug fit --config classification --config ddp --trainer.accelerator cpu --trainer.num_nodes 2 "
        "--trainer.max_epochs 1 --trainer.limit_train_batches 3 --trainer.limit_val_batches 1 "
        "--data.image_size 16"
    )
    statuses, output = run_together(tmp_path, *(f"{torchrun} --node-rank {node} {fit}".split() for node in (0, 1)))
    assert statuses == [0, 0], output[-6000:]
    (path,) = tmp_path.rglob("last.ckpt")
    checkpoint = torch.load(path, weights_only=True)
    assert checkpoint["global_step"] == 3
    assert checkpoint["ClassificationDataModule"]["progress"]["loaders"][0]["per_step"] == 2 * 32


@pytest.mark.cuda
def test_a_stream_on_nccl(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    (status,), output = run_together(tmp_path, ["tests.datamodules.jobs", "nccl"])
    assert status == 0, output[-6000:]
    assert [row[:2] for row in rows(tmp_path, "nccl", 2, "val")] == [(e, n) for e in range(2) for n in range(5)]
