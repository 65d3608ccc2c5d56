"""Networks and arguments as people have them."""

import collections
import types

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import BatchSizeFinder
from lightning.pytorch.tuner import Tuner
from torch import nn

import lit_aug
import lit_aug.transforms as T
from lit_aug import AugmentedDataModule, ClassificationDataModule, Classifier, Colorizer, InputError
from lit_aug.nn import SmallResNet
from tests.datamodules.kit import quiet_trainer
from tests.datasets.folders import class_folders

SAMPLES = [(torch.full((3, 8, 8), float(number)), number % 2) for number in range(33)]
FEATURES = torch.zeros(4, 7)


class Wrapping(nn.Linear):
    def __init__(self, wrap):
        super().__init__(3, 2)
        self.wrap = wrap

    def forward(self, images):
        return self.wrap(super().forward(images.mean((2, 3))))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: types.SimpleNamespace(logits=logits, hidden=FEATURES),
        lambda logits: {"features": FEATURES, "logits": logits},
        lambda logits: {"scores": logits},
        lambda logits: collections.namedtuple("Outputs", "logits aux_logits")(logits, -logits),
        lambda logits: (FEATURES, logits),
        lambda logits: [logits, -logits],
        lambda logits: logits[..., None, None],
    ],
)
def test_any_usual_output_is_trained_tracked_and_predicted(wrap):
    model, data = Classifier(Wrapping(wrap), 2), AugmentedDataModule(SAMPLES[:4], SAMPLES[:4], predict=SAMPLES[:4])
    quiet_trainer(callbacks=lit_aug.MetricTracker(summary=False)).fit(model, data)
    (logits,) = quiet_trainer().predict(model, data)
    torch.testing.assert_close(logits, nn.Linear.forward(model.network, torch.arange(4.0)[:, None].expand(4, 3)))


def test_an_unclear_output_is_refused():
    with pytest.raises(InputError, match="pass num_classes= to tell which"):
        Classifier(Wrapping(lambda logits: (FEATURES, logits)))(torch.zeros(4, 3, 8, 8))


def test_a_timm_model_brings_its_preprocessing_to_new_runs_only():
    timm = pytest.importorskip("timm")

    def network():
        config = {"mean": (0.5,) * 3, "std": (0.25,) * 3, "crop_pct": 0.8, "interpolation": "bicubic"}
        return timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=config)

    data, trainer = ClassificationDataModule(class_folders("photos"), image_size=32), quiet_trainer()
    trainer.fit(Classifier(network()), data)
    trainer.save_checkpoint("new.ckpt")
    normalize = T.Normalize((0.5,) * 3, (0.25,) * 3)
    assert repr(data.eval_transform) == repr(T.Compose([T.Resize(40, "bicubic"), T.CenterCrop(32), normalize]))
    assert (data.train_transform.transforms[0].interpolation, data.train_transform.transforms[-1].std) == (
        "bicubic",
        normalize.std,
    )
    assert repr(lit_aug.load("new.ckpt", network=network()).transform) == repr(data.eval_transform)

    plain, trainer = ClassificationDataModule("photos", image_size=32), quiet_trainer()
    del (unpublished := network()).pretrained_cfg  # as the first release saw every network
    trainer.fit(Classifier(unpublished), plain)
    trainer.save_checkpoint("old.ckpt")
    quiet_trainer(max_epochs=2).fit(
        Classifier(network()), resumed := ClassificationDataModule("photos"), ckpt_path="old.ckpt"
    )
    assert str(resumed) == str(plain)


def test_numpy_numbers_leave_a_checkpoint_of_plain_values():
    numbers = {"lr": np.float32(0.5), "weight_decay": np.float64(0)}
    model = Classifier(
        SmallResNet(np.int64(2), np.array([4])), np.int64(2), pretrained=np.True_, class_weights=np.ones(2), **numbers
    )
    (trainer := quiet_trainer()).fit(model, AugmentedDataModule(SAMPLES, batch_size=np.int64(8), seed=np.int64(1)))
    trainer.save_checkpoint("a.ckpt")
    assert torch.load("a.ckpt", weights_only=True)["hyper_parameters"]["class_weights"] == [1, 1]
    assert type(Colorizer(**numbers).hparams_initial["lr"]) is float


def test_a_last_batch_of_one_is_learned_from():
    model, trainer = Classifier(num_classes=2), quiet_trainer()
    trainer.fit(model, AugmentedDataModule(SAMPLES, batch_size=32))
    assert trainer.global_step == 2
    assert all(each.training and not each._forward_pre_hooks for each in model.modules())


@pytest.mark.parametrize("by_callback", [True, False])
def test_the_schedule_ends_at_zero_after_the_batch_size_finder(by_callback):
    rates, search = [], {"init_val": 2, "max_trials": 2, "steps_per_trial": 1}

    class Watcher(L.Callback):
        def on_train_batch_end(self, trainer, *_):
            rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    model, data = (
        Classifier(Wrapping(lambda logits: logits), lr=1),
        AugmentedDataModule(SAMPLES * 2, SAMPLES[:2], batch_size=1),
    )
    trainer = quiet_trainer(max_epochs=3, callbacks=[Watcher(), *[BatchSizeFinder(**search)] * by_callback])
    if not by_callback:
        Tuner(trainer).scale_batch_size(model, datamodule=data, **search)
    trainer.fit(model, data)
    assert data.batch_size > 1
    assert rates[-1] == pytest.approx(0, abs=1e-9)
    assert 0 < rates[-2] < 0.02


def test_training_counts_every_view():
    data = AugmentedDataModule(SAMPLES[:4], train_transform=T.MultiView([T.Identity(), T.Normalize(0, 0.5)]))
    model, trainer = (
        Classifier(Wrapping(lambda logits: logits), lr=0, label_smoothing=0),
        quiet_trainer(callbacks=lit_aug.MetricTracker(summary=False)),
    )
    trainer.fit(model, data)
    views, labels = next(data.batches())
    expected = sum(nn.functional.cross_entropy(model(view), labels) for view in views) / 2
    torch.testing.assert_close(trainer.callback_metrics["train/loss"], expected.detach())
