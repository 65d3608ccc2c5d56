import random

import lightning as L
import pytest
import torch
from torch.utils.data import DataLoader, SubsetRandomSampler, WeightedRandomSampler

import lit_aug.transforms as T
from lit_aug import InputError
from tests.datamodules.kit import Flow, Numbered, Recorder, quiet_trainer
from tests.datamodules.test_resume import module, run, stopped
from tests.datamodules.test_wrapper import Given, wrapped

OPTIONS = {"eval_transform": T.RandomVerticalFlip(1), "seed": 0}


def holding(dm, count=3):
    dm.hold_out(count)
    return dm


def held_numbers(dm):
    return {number for step in range(20) for number in dm.held_out_batch(step)[1].tolist()}


@pytest.mark.parametrize(
    ("make", "pool", "all_are_drawn"),
    [
        (lambda: module(Numbered(10), **OPTIONS), range(10), True),
        (lambda: module(Numbered(10), sampler="balanced", **OPTIONS), range(10), True),
        (lambda: module(Numbered(10), sampler=WeightedRandomSampler([1] * 10, 12), **OPTIONS), range(10), False),
        (lambda: wrapped(Given(DataLoader(Numbered(10), 2, shuffle=True)), **OPTIONS), range(10), True),
        (
            lambda: wrapped(Given(DataLoader(Numbered(10), 2, sampler=SubsetRandomSampler(range(5)))), **OPTIONS),
            range(5),
            True,
        ),
    ],
)
def test_held_out_samples_are_clean_and_never_trained_on(make, pool, all_are_drawn):
    dm = holding(make())
    trained = {each.number for each in run(dm, max_epochs=3).seen["train"]}
    held = held_numbers(dm)
    assert len(held) == 3
    assert held == held_numbers(holding(make()))
    assert not held & trained
    assert held | trained == set(pool) if all_are_drawn else held | trained <= set(pool)
    images, numbers = dm.held_out_batch(4)
    torch.testing.assert_close(images, Numbered(10).images[numbers].flip(2) / 255)


def test_a_batch_is_a_pure_function_of_the_step():
    class Noisy(Numbered):
        def __getitem__(self, index):
            return torch.rand(3, 8, 8) * random.random(), index

    dm, states = holding(module(Noisy(20), seed=0), 10), (torch.get_rng_state(), random.getstate())
    first, other = dm.held_out_batch(5), dm.held_out_batch(6)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert random.getstate() == states[1]
    torch.rand(1)
    torch.testing.assert_close(dm.held_out_batch(5), first, atol=0, rtol=0)
    assert not torch.equal(first[1], other[1])
    assert dm.held_out_batch(5, device="meta")[0].is_meta


def test_during_a_step_it_has_the_trainers_precision_and_leaves_the_current_batch_alone():
    class Learner(L.Callback):
        def setup(self, trainer, model, stage):
            trainer.datamodule.hold_out(2)

        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            assert trainer.datamodule.held_out_batch(batch_idx, device=model.device)[0].dtype == torch.float64
            assert trainer.datamodule.tickets.index.tolist() == batch[1].tolist()

    model = Recorder()
    quiet_trainer(callbacks=Learner(), precision="64-true").fit(model, module())
    assert len(model.seen["train"]) == 3


def test_the_same_samples_are_held_out_after_a_resume():
    first = stopped(before := holding(module(Numbered(12))), 2)
    rest = run(after := holding(module(Numbered(12))), "stop.ckpt")
    assert held_numbers(after) == held_numbers(before)
    assert sorted([*first.numbers("train"), *rest.numbers("train"), *held_numbers(after)]) == list(range(12))


def test_bad_input():
    with pytest.raises(InputError, match="call hold_out"):
        module().held_out_batch(0)
    with pytest.raises(InputError, match="count must be below the 5 training samples, got 5"):
        run(holding(module(), 5))
    with pytest.raises(InputError, match="hold_out needs a map-style dataset.*iterable Flow"):
        run(holding(module(Flow(5))))
    with pytest.raises(InputError, match="hold_out needs.*DataLoader with a list"):
        run(holding(wrapped(Given(DataLoader(Numbered(5), batch_sampler=[[0]])))))
    late = L.pytorch.callbacks.LambdaCallback(on_train_start=lambda trainer, _: trainer.datamodule.hold_out(1))
    with pytest.raises(InputError, match="before the training loader is made"):
        run(module(), callbacks=late)
