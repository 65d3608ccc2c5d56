"""What loaders do from one epoch to the next, and where they end up without their data module."""

import os
import random
import warnings

import pytest
import pytorch_lightning
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

from lit_aug import AugmentedDataModule, InputError, InputTypeError
from lit_aug import transforms as T
from tests.datamodules.kit import Numbered, Recorder, quiet_trainer


class Staged(Dataset):
    stage = 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.zeros(3, 4, 4), self.stage


class Curriculum(Staged):
    def __init__(self):
        self.stages = [0]

    def set_epoch(self, epoch):
        self.stages[0] = epoch

    def __getitem__(self, index):
        return torch.zeros(3, 4, 4), self.stages[0]


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: Subset(ConcatDataset([data]), range(4))])
@pytest.mark.parametrize("kind", [Staged, Curriculum])
def test_workers_see_a_dataset_that_changes_between_epochs(kind, wrap):
    class Changing(Recorder):
        def on_train_epoch_start(self):
            getattr(dataset, "set_epoch", lambda epoch: setattr(dataset, "stage", epoch))(self.current_epoch)

    dataset = kind()
    quiet_trainer(max_epochs=3).fit(model := Changing(), AugmentedDataModule(wrap(dataset), num_workers=1))
    assert [model.numbers("train", epoch) for epoch in range(3)] == [[0] * 4, [1] * 4, [2] * 4]


def test_the_workers_of_a_stream_that_is_made_again_draw_anew():
    class Shuffled(IterableDataset):
        def __iter__(self):
            return ((torch.zeros(3, 4, 4), number) for number in random.sample(range(12), 12))

    trainer = quiet_trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1)
    trainer.fit(model := Recorder(), AugmentedDataModule(Shuffled(), num_workers=1, seed=0))
    assert len({tuple(model.numbers("train", epoch)) for epoch in range(3)}) == 3


def test_prediction_on_a_bare_loader_asks_for_the_data_module():
    with pytest.raises(InputTypeError, match="Give the Trainer the data module"):
        quiet_trainer().predict(Recorder(), AugmentedDataModule(test=Numbered(4)).test_dataloader())


def test_the_older_package_sees_no_validation_loader_where_there_is_none():
    class Model(pytorch_lightning.LightningModule):
        def training_step(self, batch):
            return None

        def configure_optimizers(self):
            return None

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pytorch_lightning.Trainer(max_steps=1, barebones=True).fit(Model(), AugmentedDataModule(Numbered(4)))
    assert not [each for each in caught if "val_dataloader" in str(each.message)]


@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_stream_keeps_the_channels_that_it_began_with_or_is_refused(as_tensor):
    class Pictures(IterableDataset):
        def __init__(self, modes):
            self.modes = modes

        def __iter__(self):
            for mode in self.modes.split():
                yield torch.zeros(len(mode), 8, 8) if as_tensor else Image.new(mode, (8, 8))

    def channels(modes):
        return [each.shape[1] for each in AugmentedDataModule(DataLoader(Pictures(modes), 2)).batches()]

    assert (channels("L RGB L L"), channels("L L L")) == ([3, 3], [1, 1])
    with pytest.raises(InputError, match="grey with a few in colour"):
        channels("L L L RGB")


def test_a_few_colour_pictures_are_fine_where_the_pipeline_sets_the_channels():
    pictures = Subset([Image.new("RGB" if index == 3 else "L", (4, 4), "white") for index in range(100)], range(100))
    batches = AugmentedDataModule(pictures, train_transform=T.Grayscale(1), batch_size=4, num_workers=0).batches()
    torch.testing.assert_close(torch.cat(list(batches)), torch.ones(100, 1, 4, 4))


def test_only_the_samples_of_a_users_sampler_are_read():
    half = Subset({index: torch.zeros(1, 4, 4) for index in range(50)}, range(100))
    assert len(list(AugmentedDataModule(DataLoader(half, 10, sampler=range(50))).batches())) == 5


@pytest.mark.parametrize("key", ["image", "mask"])
def test_a_users_loader_still_joins_mixed_dtypes(key):
    first = {"image": torch.rand(3, 4, 4), "mask": torch.ones(4, 4, dtype=torch.uint8)}
    loader = DataLoader([first, first | {key: first[key].to({"image": torch.float64, "mask": torch.int64}[key])}], 2)
    torch.testing.assert_close(next(AugmentedDataModule(loader).batches())[key], next(iter(loader))[key])


def test_a_nested_tensor_comes_back_from_a_worker():
    def collate(samples):
        return {"image": torch.stack(samples), "ids": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])}

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*prototype")
        batch = next(AugmentedDataModule([torch.zeros(3, 4, 4)] * 2, collate_fn=collate, num_workers=1).batches())
    assert [len(each) for each in batch["ids"].unbind()] == [1, 2]


class Lazy(Dataset):
    """Each process opens the file at its first read, as with HDF5, zip and LMDB."""

    file = None

    def __len__(self):
        return 32

    def __getitem__(self, index):
        if self.file is None:
            self.file, self.opened_by = open(os.devnull), [os.getpid()]  # noqa: PTH123, SIM115
        return torch.zeros(3, 8, 8), int(self.opened_by == [os.getpid()])


@pytest.mark.parametrize("event", ["another pipeline", "a look at a sample"])
def test_workers_never_share_a_file_that_the_dataset_opens(event):
    class Model(Recorder):
        def on_train_batch_end(self, *_):
            if self.global_step == 1 and event == "another pipeline":
                data.train_transform = T.RandomCrop(6)
            elif self.global_step == 1:
                dataset.file = open(os.devnull)  # noqa: PTH123, SIM115

    data = AugmentedDataModule(dataset := Lazy(), train_transform=T.RandomCrop(4), batch_size=4, num_workers=2)
    quiet_trainer(max_epochs=2).fit(model := Model(), data)
    assert model.numbers("train", 1) == [1] * 32
    assert dataset.file is None or dataset.file.close() is None


def test_workers_see_a_setting_that_is_changed_in_place():
    class Configured(Staged):
        def __getitem__(self, index):
            return torch.zeros(3, 4, 4), self.settings["stage"]

    (dataset := Configured()).settings = {"stage": 0}
    list(loader := AugmentedDataModule(dataset, num_workers=1).loader("train"))
    dataset.settings["stage"] = 1
    assert next(iter(loader))[1].tolist() == [1] * 4
