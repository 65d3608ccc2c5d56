import pytest
import torch
from torch.utils.data import DataLoader

import lit_aug
from tests.datamodules.kit import Flow, Numbered, Recorder, quiet_trainer, write_litdata
from tests.datamodules.test_resume import AsksForLength, module, run, stopped


def test_an_iterable_works_in_every_stage():
    dm, trainer, model = module(Flow(5), val=Flow(3), predict=Flow(3), seed=0), quiet_trainer(max_epochs=2), Recorder()
    trainer.fit(model, dm)
    assert model.numbers("train", 0) == model.numbers("train", 1) == list(range(5))
    assert len({str(each.pixels) for each in model.seen["train"]}) == 10
    assert model.numbers("val", 1) == [0, 1, 2]
    assert [len(each) for each in trainer.predict(model, dm)] == [2, 1]
    torch.testing.assert_close(list(dm.batches(epoch=1)), model.batches["train"][3:], atol=0, rtol=0)


def test_workers_that_get_the_same_samples_are_refused_before_a_step():
    with pytest.raises(lit_aug.InputError, match="every worker the same samples.*get_worker_info"):
        next(module(Flow(4, sharded=False), num_workers=2).batches())
    assert sorted(run(module(Flow(4), num_workers=2)).numbers("train")) == [0, 1, 2, 3]


def test_by_default_an_iterable_has_no_workers_to_repeat_it():
    assert module(Flow(4, sharded=False), num_workers=None).train_dataloader().num_workers == 0


@pytest.mark.parametrize("model", [Recorder, AsksForLength])
def test_a_stream_without_state_is_read_up_to_its_place(model):
    first = stopped(module(Flow(7), seed=0), 6)
    with pytest.warns(UserWarning, match="first 2 batches are read and dropped"):
        rest = run(module(Flow(7)), "stop.ckpt", model, max_epochs=3, max_steps=12)
    assert first.seen["train"] + rest.seen["train"] == run(module(Flow(7), seed=0), max_epochs=3).seen["train"]


def test_a_stream_at_another_batch_size_starts_its_epoch_over():
    stopped(module(Flow(7)), 2)
    with pytest.warns(UserWarning, match="batch size or the number of ranks differs.*starts over"):
        assert run(module(Flow(7), batch_size=3), "stop.ckpt").numbers("train") == list(range(7))


class KeepsItsPlace:
    def __init__(self):
        self.batches, self.done, self.start = list(DataLoader(Numbered(6), 2)), 0, 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        for batch in self.batches[self.done :]:
            self.done += 1
            yield batch

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


def test_a_loader_with_state_resumes_although_lightning_reads_ahead():
    unbroken = run(module(KeepsItsPlace()), saves="first")
    for path, done in unbroken.saved:
        assert run(module(KeepsItsPlace()), path).seen["train"] == unbroken.seen["train"][done:], path


@pytest.mark.parametrize("workers", [0, 2])
def test_litdata_shuffles_and_resumes(tmp_path, workers):
    litdata = pytest.importorskip("litdata")
    write_litdata(tmp_path / "chunks", 12)

    def make():
        return module(litdata.StreamingDataset(str(tmp_path / "chunks"), shuffle=True), num_workers=workers)

    unbroken = run(make(), saves="first", max_epochs=3)
    orders = [unbroken.numbers("train", epoch) for epoch in range(3)]
    assert all(sorted(order) == list(range(12)) for order in orders)
    assert orders[0] != orders[1] != orders[2]
    for hook, number in (("batch_end", 8), ("epoch_end", 0)):
        path, done = [each for each in unbroken.saved if hook in each[0].name][number]
        resumed = run(make(), path, AsksForLength, max_epochs=3)
        assert resumed.seen["train"] == unbroken.seen["train"][done:]
        assert torch.equal(resumed.weight, unbroken.weight)
