"""A project that changes its sampler or its dataset between epochs."""

import pytest
import torch
from torch.utils.data import DataLoader, WeightedRandomSampler

from lit_aug import AugmentedDataModule, DataError
from tests.datamodules.kit import Numbered, Recorder, quiet_trainer


def test_new_weights_reach_the_sampler_through_the_trainer():
    class Reweights(Recorder):
        def on_train_epoch_end(self):
            sampler = self.trainer.train_dataloader.sampler
            sampler.weights = sampler.weights * (torch.arange(6) == 2)

    model, loader = Reweights(), DataLoader(Numbered(6), 2, sampler=WeightedRandomSampler([1] * 6, 6))
    quiet_trainer(max_epochs=2).fit(model, AugmentedDataModule(loader))
    assert model.numbers("train", 1) == [2] * 6


@pytest.mark.parametrize("size", [4, 8])
def test_another_length_needs_a_new_loader(size):
    def fit(**options):
        class Resizes(Recorder):
            def on_train_epoch_end(self):
                dataset.images = Numbered(size).images

        model, dataset = Resizes(), Numbered(6)
        quiet_trainer(max_epochs=2, **options).fit(model, AugmentedDataModule(DataLoader(dataset, 2, shuffle=True)))
        return sorted(model.numbers("train", 1))

    assert fit(reload_dataloaders_every_n_epochs=1) == list(range(size))
    with pytest.raises(DataError, match=f"from 6 to {size} samples.*reload_dataloaders_every_n_epochs"):
        fit()
