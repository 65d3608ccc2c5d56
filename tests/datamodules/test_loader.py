"""`loader`, for Fabric and plain loops. `test_parallel.py` has it on real ranks."""

import os

import pytest
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from lit_aug import AugmentedDataModule, DataModuleWrapper, InputError
from tests.datamodules.kit import Flow, Numbered, Recorder, quiet_trainer, random_pipeline


def data(train=None, **options):
    train = Numbered(10) if train is None else train
    return AugmentedDataModule(train, train_transform=random_pipeline(), **{"batch_size": 4, "seed": 0} | options)


def wrapped():
    inner = LightningDataModule.from_datasets(Numbered(10), batch_size=4)
    return DataModuleWrapper(inner, train_transform=random_pipeline(), seed=0)


@pytest.mark.parametrize("make", [data, lambda: data(Flow(10)), wrapped])
def test_each_pass_is_the_trainers_next_epoch(make):
    model, loader = Recorder(), make().loader("train")
    quiet_trainer(max_epochs=3).fit(model, make())
    torch.testing.assert_close([*loader, *loader, *loader], model.batches["train"], atol=0, rtol=0)
    loader.set_epoch(1)
    torch.testing.assert_close([*loader, *loader], model.batches["train"][3:], atol=0, rtol=0)


def test_it_has_the_length_of_what_it_yields():
    several = AugmentedDataModule({"a": Numbered(4), "b": Numbered(9)}, [Numbered(5), Numbered(3)], batch_size=4)
    for loader in (data().loader(), data(drop_last=True).loader(), several.loader(), several.loader("val")):
        assert len(loader) == sum(1 for _ in loader)
    with pytest.raises(TypeError):
        len(data(Flow(3)).loader())


class ByProcess(Numbered):
    def __getitem__(self, index):
        return self.images[index], os.getpid()


def test_its_workers_stay_also_when_a_pass_is_broken_off():
    loader = data(ByProcess(8), num_workers=1).loader()
    processes = {int(next(iter(loader))[1][0])} | {int(each[0]) for _ in range(2) for _, each in loader}
    assert len(processes) == 1
    assert os.getpid() not in processes


def test_it_delivers_to_the_device_and_names_the_samples():
    assert [item.device.type for item in next(iter(data().loader("train", "meta")))] == ["meta", "meta"]
    loader = data().loader()
    assert all(numbers.tolist() == loader.indices.tolist() for _, numbers in loader)


@pytest.mark.parametrize(("count", "batch_size", "ranks"), [(9, 4, 2), (13, 2, 3), (8, 4, 2), (7, 4, 3), (5, 2, 4)])
def test_evaluation_has_each_sample_once_in_equal_steps(count, batch_size, ranks):
    module = AugmentedDataModule(val=Numbered(count), batch_size=batch_size, seed=0)
    loaders = [module.loader("val", rank=rank, world_size=ranks) for rank in range(ranks)]
    assert sorted(number for loader in loaders for _, numbers in loader for number in numbers) == list(range(count))
    assert len({len(loader) for loader in loaders} | {len(list(loader)) for loader in loaders}) == 1


def test_a_loader_with_a_sampler_of_its_own_is_sharded_too():
    class Backwards:
        def __len__(self):
            return 6

        def __iter__(self):
            return iter(range(5, -1, -1))

    module = data(DataLoader(Numbered(6), 3, sampler=Backwards()))
    with pytest.warns(UserWarning, match="cannot tell which samples"):
        shares = [next(iter(module.loader(rank=rank, world_size=2)))[1].tolist() for rank in range(2)]
    assert shares == [[5, 3, 1], [4, 2, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2, "world_size": 2}, "rank must be"),
        ({"rank": 0}, "world_size"),
        ({"rank": 0, "world_size": 2}, "seed="),
    ],
)
def test_a_share_that_is_unclear_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        data(seed=None).loader(**options)


def test_an_iterator_that_is_never_read_is_no_pass():
    model, expected = Recorder(), [*data().batches(epoch=0), *data().batches(epoch=1)]
    quiet_trainer(max_epochs=2).fit(model, data().loader("train"))
    torch.testing.assert_close(model.batches["train"], expected, atol=0, rtol=0)


def test_steps_that_cannot_be_evened_out_get_a_warning():
    with pytest.warns(UserWarning, match="cannot give 2 ranks the same number of steps"):
        AugmentedDataModule(val=Numbered(3), batch_size=1, seed=0).loader("val", rank=1, world_size=2)
