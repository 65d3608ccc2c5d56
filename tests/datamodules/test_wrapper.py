import copy
import pickle

import jsonargparse
import lightning as L
import pytest
import torch
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader, SubsetRandomSampler, get_worker_info

import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, DataError, DataModuleWrapper, InputError
from tests.datamodules.kit import Keeper, Numbered, Recorder, quiet_trainer, random_pipeline
from tests.versions import WEIGHTS_ONLY


class Plain(L.LightningDataModule):
    def __init__(self, batch_size: int = 4, count: int = 10):
        super().__init__()
        self.save_hyperparameters()
        self.batch_size = batch_size
        self.calls = []
        self.note = "new"

    def prepare_data(self):
        self.calls.append("prepare_data")

    def setup(self, stage):
        self.calls.append(f"setup {getattr(stage, 'value', stage)}")
        self.data = Numbered(self.hparams.count)

    def teardown(self, stage):
        self.calls.append(f"teardown {stage.value}")

    def on_exception(self, exception):
        self.calls.append(repr(exception))

    def train_dataloader(self):
        return DataLoader(self.data, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return [DataLoader(self.data, 10), DataLoader(self.data, batch_sampler=[[3], [2, 1]])]

    def state_dict(self):
        return {"note": self.note}

    def load_state_dict(self, state_dict):
        self.note = state_dict["note"]


class Given(L.LightningDataModule):
    def __init__(self, loaders):
        super().__init__()
        self.loaders = loaders

    def train_dataloader(self):
        return self.loaders


def wrapped(inner=None, **options):
    return DataModuleWrapper(inner or Plain(), **{"train_transform": random_pipeline(), "seed": 0} | options)


def test_the_inner_module_lives_its_whole_life():
    dm, model, trainer = wrapped(eval_transform=T.RandomVerticalFlip(1)), Recorder(), quiet_trainer()
    trainer.fit(model, dm)
    assert dm.calls == ["prepare_data", "setup fit", "teardown fit"]
    assert dm.datamodule.trainer is trainer
    assert dm.hparams == {"batch_size": 4, "count": 10}
    assert model.numbers("val") == [*range(10), 3, 2, 1]
    for images, numbers in model.batches["val"]:
        torch.testing.assert_close(images, dm.data.images[numbers].flip(2) / 255)
    same_data = AugmentedDataModule(Numbered(10), train_transform=random_pipeline(), batch_size=4, seed=0)
    torch.testing.assert_close(model.batches["train"], list(same_data.batches()), atol=0, rtol=0)


def test_attributes_settings_and_exceptions_reach_the_inner_module():
    inner = Plain()
    inner.prepare_data_per_node = False
    dm = copy.deepcopy(pickle.loads(pickle.dumps(wrapped(inner, train_transform=T.RandomCrop(9)))))
    dm.note = "changed"
    assert (dm.datamodule.note, dm.prepare_data_per_node) == ("changed", False)
    assert not hasattr(dm, "nothing")
    with pytest.raises(InputError):
        quiet_trainer().fit(Recorder(), dm)
    assert dm.calls[-1].startswith("InputError")


def test_it_offers_only_the_inner_modules_loaders():
    for dm, expected in ((wrapped(), ["train", "val"]), (wrapped(Plain.from_datasets(None, None, Numbered(1))), None)):
        offered = [each for each in ("train", "val", "test", "predict") if is_overridden(f"{each}_dataloader", dm)]
        assert offered == (expected or ["train", "val", "test"])
    with pytest.warns(UserWarning, match="have no `val_dataloader`"):
        quiet_trainer().fit(Recorder(), wrapped(Given(DataLoader(Numbered(2)))))
    with pytest.raises(DataError, match="Plain has no test_dataloader"):
        wrapped().batches("test")


def test_the_order_of_hooks():
    calls = []

    class Hooks:
        def on_before_batch_transfer(self, batch, dataloader_idx):
            calls.append((self.who, "before", batch[0].shape[-1]))
            return batch

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            calls.append((self.who, "transfer", batch[0].shape[-1]))
            return super().transfer_batch_to_device(batch, device, dataloader_idx)

        def on_after_batch_transfer(self, batch, dataloader_idx):
            calls.append((self.who, "after", batch[0].shape[-1]))
            return batch

    model, inner = type("Model", (Hooks, Recorder), {"who": "model"}), type("Data", (Hooks, Given), {"who": "data"})
    quiet_trainer().fit(model(), wrapped(inner(DataLoader(Numbered(1)))))
    before = [("data", "before", 8), ("model", "before", 8), ("data", "transfer", 8)]
    assert calls == [*before, ("data", "after", 6), ("model", "after", 6)]


def test_a_hook_may_give_the_batch_its_image():
    class Renames(Given):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch["x"], batch["y"]

    samples = [{"x": image, "y": 0} for image in Numbered(4, constant=True).images]
    for loader in (DataLoader(samples, 2), DataLoader(samples, batch_sampler=[[0, 1], [2, 3]])):
        model = Recorder()
        quiet_trainer().fit(model, wrapped(Renames(loader)))
        assert len({str(each.pixels) for each in model.seen["train"]}) == 4


@pytest.mark.parametrize(("mode", "steps"), [(None, 3), ("min_size", 1), ("max_size", 3)])
def test_combined_training_loaders_each_draw_their_own(mode, steps):
    loaders = {"long": DataLoader(Numbered(6, constant=True), 2), "short": DataLoader(Numbered(2, constant=True), 2)}
    model = Keeper()
    quiet_trainer().fit(model, wrapped(Given(CombinedLoader(loaders, mode) if mode else loaders)))
    images = [image for batch in model.batches["train"] for part in batch.values() if part for image in part[0]]
    assert len(model.batches["train"]) == steps
    assert {image.shape for image in images} == {(3, 6, 6)}
    assert len({str(image.tolist()) for image in images}) == len(images)


def darken(worker):
    get_worker_info().dataset.images = get_worker_info().dataset.images * 0
    assert type(get_worker_info().dataset) is Numbered


def as_dict(samples):
    return dict(zip(("image", "label"), torch.utils.data.default_collate(samples), strict=True))


def test_a_loader_keeps_its_sampler_collate_fn_and_workers():
    options = {"collate_fn": as_dict, "num_workers": 1, "worker_init_fn": darken, "drop_last": True}
    loader = DataLoader(Numbered(10), 2, sampler=SubsetRandomSampler([1, 4, 6, 7, 9]), **options)
    batches = list(wrapped(Given(loader)).batches())
    assert len({int(number) for batch in batches for number in batch["label"]} & {1, 4, 6, 7, 9}) == 4
    assert not any(batch["image"].any() for batch in batches)


def test_it_resumes_a_checkpoint_from_before_wrapping_and_its_own():
    inner, trainer = Plain(), quiet_trainer()
    inner.note = "trained"
    trainer.fit(Keeper(), inner)
    trainer.save_checkpoint("plain.ckpt")
    for epoch, (path, saved) in enumerate((("plain.ckpt", "wrapped.ckpt"), ("wrapped.ckpt", "again.ckpt")), 1):
        dm, model, trainer = wrapped(), Recorder(), quiet_trainer(max_epochs=epoch + 1)
        callbacks = list(trainer.callbacks)
        trainer.fit(model, dm, ckpt_path=path, **WEIGHTS_ONLY)
        trainer.save_checkpoint(saved)
        assert dm.note == "trained"
        assert sorted(each[:2] for each in model.seen["train"]) == [(epoch, number) for number in range(10)]
        assert trainer.callbacks == callbacks
    quiet_trainer().validate(Recorder(), dm := wrapped(), ckpt_path="plain.ckpt")
    assert dm.note == "trained"


def test_an_unwrapped_checkpoint_from_inside_an_epoch_is_explained():
    trainer, model = quiet_trainer(max_steps=1), Recorder()
    trainer.fit(Keeper(), Plain())
    trainer.save_checkpoint("plain.ckpt")
    with pytest.warns(UserWarning, match="inside an epoch without lit_aug"):
        quiet_trainer().fit(model, wrapped(), ckpt_path="plain.ckpt")
    assert len(model.batches["train"]) == 2


def test_a_step_that_takes_the_iterator_is_refused():
    class TakesIterator(Recorder):
        def validation_step(self, dataloader_iter):
            return super().validation_step(*next(dataloader_iter))

    with pytest.raises(InputError, match="validation_step takes dataloader_iter"):
        quiet_trainer().fit(TakesIterator(), wrapped())


MAKERS = {
    "wrapper": wrapped,
    "augmented": lambda: AugmentedDataModule(
        Numbered(10), Numbered(10), train_transform=random_pipeline(), batch_size=4, num_workers=0, seed=0
    ),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
class TestTrainerFeatures:
    def expected(self, make, epochs=1):
        return [batch for epoch in range(epochs) for batch in make().batches(epoch=epoch)]

    def test_the_tuner(self, make):
        dm, model, trainer = make(), Recorder(), quiet_trainer()
        Tuner(trainer).lr_find(model, datamodule=dm, num_training=5, update_attr=False)
        model.batches.clear()
        trainer.fit(model, dm)
        torch.testing.assert_close(model.batches["train"], self.expected(make))
        trainer = quiet_trainer()
        size = Tuner(trainer).scale_batch_size(model, datamodule=dm, init_val=3, max_trials=1, steps_per_trial=1)
        model.batches.clear()
        trainer.fit(model, dm)
        assert size != 4
        assert len(model.batches["train"][0][0]) == size
        assert sorted(number for batch in model.batches["train"] for number in batch[1].tolist()) == list(range(10))

    @pytest.mark.parametrize(
        ("options", "steps"),
        [
            ({"fast_dev_run": True}, 1),
            ({"accumulate_grad_batches": 2}, 6),
            ({"reload_dataloaders_every_n_epochs": 1}, 6),
        ],
    )
    def test_loop_options(self, make, options, steps):
        model = Recorder()
        quiet_trainer(max_epochs=2, **options).fit(model, make())
        torch.testing.assert_close(model.batches["train"], self.expected(make, 2)[:steps])

    def test_overfit_batches(self, make, recwarn):
        model = Recorder()
        quiet_trainer(max_epochs=2, overfit_batches=1).fit(model, make())
        assert model.numbers("train", 0) == model.numbers("train", 1)
        assert [batch[0].shape for batch in model.batches["train"]] == [(4, 3, 6, 6)] * 2
        assert not [each for each in recwarn if "shuffling" in str(each.message)]

    def test_manual_optimisation(self, make):
        class Manual(Recorder):
            def training_step(self, batch, batch_idx):
                self.optimizers().zero_grad()
                self.manual_backward(super().training_step(batch, batch_idx))
                self.optimizers().step()

        manual, automatic = Manual(), Recorder()
        manual.automatic_optimization = False
        for model in (manual, automatic):
            quiet_trainer().fit(model, make())
        assert torch.equal(manual.weight, automatic.weight)


def test_a_compiled_model():
    class Small(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(6))

        def training_step(self, batch, batch_idx):
            return (batch[0] * self.weight).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1)

    compiled, plain = Small(), Small()
    for model in (torch.compile(compiled, backend="eager"), plain):
        quiet_trainer().fit(model, wrapped(Plain(count=8)))
    torch.testing.assert_close(compiled.weight, plain.weight)
    assert (plain.weight < 1).all()


def test_from_yaml():
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(L.LightningDataModule, "data")
    config = parser.parse_string("""
        data:
          class_path: lit_aug.DataModuleWrapper
          init_args:
            datamodule: {class_path: tests.datamodules.test_wrapper.Plain, init_args: {batch_size: 3}}
            train_transform: [{class_path: lit_aug.transforms.RandomCrop, init_args: {size: 5}}]
    """)
    assert next(parser.instantiate(config).data.batches())[0].shape == (3, 3, 5, 5)


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        (Plain, "must be an instance"),
        (DataLoader([]), "AugmentedDataModule"),
        (AugmentedDataModule(), "already augments"),
    ],
)
def test_bad_input(inner, message):
    with pytest.raises(InputError, match=message):
        DataModuleWrapper(inner)


def test_batches_tell_the_inner_hooks_their_loader_as_the_trainer_does():
    class Tagging(Plain):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0], batch[1] + 100 * dataloader_idx

    model = Recorder()
    quiet_trainer().validate(model, DataModuleWrapper(Tagging()))
    numbers = torch.cat([labels for _, labels in DataModuleWrapper(Tagging()).batches("val")])
    assert numbers.tolist() == model.numbers("val") == [*range(10), 103, 102, 101]
