import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from sklearn.metrics import accuracy_score, log_loss
from torch import nn
from torch.utils.data import TensorDataset

from lit_aug import AugmentedDataModule, Classifier, InputError
from lit_aug.nn import SmallResNet
from tests.tasks.training import trainer
from tests.versions import WEIGHTS_ONLY

LABELS = torch.arange(10) % 3
IMAGES = (nn.functional.one_hot(LABELS) * 200).byte()[..., None, None].expand(-1, -1, 8, 8)


def data(labels=LABELS, images=IMAGES):
    return AugmentedDataModule(TensorDataset(images, labels), TensorDataset(images, labels), batch_size=4)


def linear(classes=3):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, classes))


@pytest.mark.parametrize("labels", [LABELS, nn.functional.one_hot(LABELS) * 0.7 + 0.1], ids=["hard", "soft"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true"])
def test_it_learns(labels, precision):
    run = trainer(max_epochs=4, precision=precision)
    run.fit(Classifier(linear()), data(labels))
    assert run.callback_metrics["val/accuracy"] == 1


def test_epoch_means_are_over_samples_with_a_short_last_batch():
    model, images = Classifier(linear()), torch.randint(256, IMAGES.shape, dtype=torch.uint8)
    (scores,) = trainer().validate(model, data(images=images), verbose=False)
    probabilities = model(images / 255).double().softmax(1).detach()
    assert scores["val/accuracy"] == pytest.approx(accuracy_score(LABELS, probabilities.argmax(1)))
    assert scores["val/loss"] == pytest.approx(log_loss(LABELS, probabilities), abs=1e-5)


def test_the_rate_warms_up_to_its_peak_then_falls_and_biases_do_not_decay():
    rates = []
    note = LambdaCallback(on_train_batch_start=lambda run, *_: rates.append(run.optimizers[0].param_groups[0]["lr"]))
    run = trainer(max_epochs=10, limit_val_batches=0, callbacks=note)
    run.fit(Classifier(linear(), lr=0.3), data())
    assert rates[:3] == pytest.approx([0.1, 0.2, 0.3])
    assert rates[2:] == sorted(rates[2:], reverse=True)
    assert 0 < rates[-1] < 0.003
    assert [(group["params"][0].ndim, group["weight_decay"]) for group in run.optimizers[0].param_groups] == [
        (2, 0.05),
        (1, 0),
    ]


@pytest.mark.parametrize("network", [None, SmallResNet(3, [4]), "test_resnet"], ids=["default", "ours", "timm"])
def test_a_checkpoint_rebuilds_the_network(network):
    if isinstance(network, str):
        pytest.importorskip("timm")
    model, run = Classifier(network, 3, pretrained=False), trainer(max_steps=1)
    run.fit(model, data())
    run.save_checkpoint("model.ckpt")
    loaded = Classifier.load_from_checkpoint("model.ckpt", **WEIGHTS_ONLY)
    assert torch.equal(loaded.eval()(IMAGES / 255), model.eval()(IMAGES / 255))


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Classifier(), "num_classes must be given"),
        (lambda: Classifier("resnet81", 3), "name of a timm model"),
        (lambda: trainer(max_steps=3).fit(Classifier(linear()), data(LABELS + 3)), r"labels must lie in 0\.\.2"),
        (lambda: trainer(max_steps=1).fit(Classifier(linear()), data(LABELS.float())), "labels must be whole"),
    ],
)
def test_mistakes_are_named(attempt, cause):
    if "timm" in cause:
        pytest.importorskip("timm")
    with pytest.raises(InputError, match=cause):
        attempt()
