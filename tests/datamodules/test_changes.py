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


def test_a_set_on_the_device_is_read_again_when_its_length_changes():
    class Replaces(Recorder):
        def on_train_epoch_end(self):
            samples[:] = [(image, 10 + number) for image, number in samples[:2]]

    model, samples = Replaces(), [Numbered(4)[index] for index in range(4)]
    trainer = quiet_trainer(max_epochs=2, reload_dataloaders_every_n_epochs=1)
    trainer.fit(model, AugmentedDataModule(samples, on_device=True))
    assert sorted(model.numbers("train", 1)) == [10, 11]


def test_a_set_that_grows_between_reloads_resumes_without_a_warning(recwarn):
    class Curriculum(AugmentedDataModule):
        def source(self, split):
            return Numbered(4 + 2 * self.trainer.current_epoch) if split == "train" else None

    def fit(data, epochs, path=None):
        model, trainer = Recorder(), quiet_trainer(max_epochs=epochs, reload_dataloaders_every_n_epochs=1)
        trainer.fit(model, data, ckpt_path=path)
        return model

    options = {"batch_size": 2, "num_workers": 0, "seed": 0}
    fit(Curriculum(**options), 2).trainer.save_checkpoint("stop.ckpt")
    resumed = fit(Curriculum(**options), 3, "stop.ckpt")
    assert resumed.numbers("train", 2) == fit(Curriculum(**options), 3).numbers("train", 2)
    assert not [each for each in recwarn if "data has changed" in str(each.message)]

    Curriculum.source = lambda self, split: Numbered(3) if split == "train" else None
    with pytest.warns(UserWarning, match="it had 6 training samples, and there are 3"):
        fit(Curriculum(**options), 3, "stop.ckpt")
