"""Optimizers, schedules, frozen layers, and what is logged of them."""

import copy
import math
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import BackboneFinetuning, LearningRateFinder
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger
from torch.optim import LBFGS, SGD, Adam
from torch.optim import lr_scheduler as schedulers

import lit_aug
from lit_aug import Classifier, Colorizer, DataError, InputError, LitAugError
from tests.datamodules.kit import quiet_trainer
from tests.tasks.tuning import IMAGES, LABELS, Rates, SaveAt, fit, tensors, tiny, weights
from tests.versions import WEIGHTS_ONLY


def shares(steps):
    warmup = math.ceil(steps / 10)
    falling = [(1 + math.cos(math.pi * step / (steps - warmup + 1))) / 2 for step in range(1, steps - warmup + 1)]
    return [step / warmup for step in range(1, warmup + 1)] + falling


def logged():
    return yaml.safe_load(max(Path().rglob("hparams.yaml")).read_text())


def test_another_optimizer_trains_as_a_plain_loop_with_the_schedule():
    model = Classifier(tiny(), label_smoothing=0, optimizer=lambda own: SGD(own, 0.1, 0.9, weight_decay=0.01))
    network = copy.deepcopy(model.network)
    loader = torch.utils.data.DataLoader(list(zip(IMAGES, LABELS, strict=True)), 4)
    quiet_trainer(max_epochs=4, logger=CSVLogger("."), log_every_n_steps=1).fit(model, loader)
    groups = [[each for each in network.parameters() if (each.ndim > 1) == decays] for decays in (True, False)]
    plain = SGD([{"params": groups[0], "weight_decay": 0.01}, {"params": groups[1]}], momentum=0.9)
    for share, (images, labels) in zip(shares(12), list(loader) * 4, strict=True):
        plain.param_groups[0]["lr"] = plain.param_groups[1]["lr"] = 0.1 * share
        plain.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        plain.step()
    torch.testing.assert_close(weights(model.network), weights(network))
    assert (logged()["lr"], logged()["weight_decay"]) == (0.1, 0.01)
    assert logged()["optimizer"] == {"class_path": "torch.optim.SGD", "init_args": {"momentum": 0.9}}


@pytest.mark.parametrize(
    ("arguments", "peak"),
    [
        ({"optimizer": "SGD", "lr": 0.2}, 0.2),
        ({"optimizer": Adam}, 0.001),
        ({"optimizer": {"class_path": "torch.optim.RMSprop", "init_args": {"lr": 0.03}}}, 0.03),
        ({"optimizer": partial(LBFGS, lr=0.1, max_iter=2)}, 0.1),
    ],
)
def test_every_form_keeps_the_schedule(arguments, peak):
    fit(model := Classifier(tiny(), **arguments), tensors(), max_epochs=4, callbacks=(rates := Rates()))
    assert rates.first == pytest.approx([peak * each for each in shares(12)])
    assert (model.hparams.lr, model.hparams.weight_decay) == (peak, 0)


@pytest.mark.parametrize(
    ("scheduler", "given", "interval"),
    [
        (partial(schedulers.OneCycleLR, max_lr=0.1, total_steps=6), None, "step"),
        (partial(schedulers.CyclicLR, base_lr=0.01, max_lr=0.1, step_size_up=2), None, "step"),
        (partial(schedulers.StepLR, step_size=1), None, "epoch"),
        (lambda own: schedulers.StepLR(own, 2), "step", "step"),
        (partial(schedulers.CosineAnnealingLR, T_max=2), None, "epoch"),
        (partial(schedulers.CosineAnnealingLR, T_max=6), None, "step"),
    ],
)
def test_a_scheduler_steps_as_it_is_meant_to(scheduler, given, interval):
    model = Classifier(tiny(), lr=0.1, lr_scheduler=scheduler, scheduler_interval=given)
    fit(model, tensors(), max_epochs=2, callbacks=(rates := Rates()))
    plain, expected = scheduler(optimizer := Adam([torch.zeros(1)], 0.1)), []
    for step in range(6):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if interval == "step" or step == 2:
            plain.step()
    assert rates.first == pytest.approx(expected)
    assert model.hparams.scheduler_interval == interval


def test_one_cycle_lasts_the_run_keeps_the_layers_apart_and_is_logged():
    model = Classifier(tiny(), layer_decay=0.5, lr_scheduler=partial(schedulers.OneCycleLR, max_lr=0.1))
    fit(model, tensors(), max_epochs=4, callbacks=(rates := Rates()))
    assert max(rates.first) > 0.09 > 1e-5 > rates.first[-1]
    assert [each[-1] for each in rates.groups] == pytest.approx([each / 8 for each in rates.first])
    assert model.hparams.lr == 0.1


def test_a_plateau_scheduler_watches_the_validation_loss():
    scheduler = partial(schedulers.ReduceLROnPlateau, patience=0, threshold=0.99)
    fit(Classifier(tiny(), lr=0.01, lr_scheduler=scheduler), tensors(), max_epochs=3, callbacks=(rates := Rates()))
    assert rates.first[::3] == pytest.approx([0.01, 0.01, 0.001])


class Replacing(Classifier):
    def configure_optimizers(self):
        return SGD(self.parameters())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"lr": 0.5, "optimizer": partial(SGD, lr=0.001)}, "lr is 0.5, but the optimizer's is 0.001"),
        ({"lr": 0.5, "optimizer": lambda own: SGD(own, 0.1)}, "give only one"),
        ({"weight_decay": 0.1, "optimizer": LBFGS}, "the optimizer has none"),
        ({"optimizer": "SDG"}, "must name a subclass of Optimizer"),
        ({"optimizer": SGD([torch.zeros(1)])}, "got a SGD"),
        ({"lr_scheduler": "StepLR"}, "lr_scheduler cannot be built.*step_size"),
        ({"lr_scheduler": partial(schedulers.OneCycleLR, max_lr=1, total_steps=4)}, "steps it 6 times"),
        ({"lr": 0.5, "lr_scheduler": partial(schedulers.OneCycleLR, max_lr=1)}, "max_lr=1"),
        ({"lr_scheduler": partial(schedulers.CosineAnnealingLR, T_max=7)}, "scheduler_interval"),
        ({"scheduler_interval": "epoch"}, "none is given"),
        ({"freeze_epochs": -1}, "freeze_epochs"),
        ({"layer_decay": 2}, "layer_decay"),
        ({"compile": "yes"}, "compile must be"),
        ({"network": torch.nn.Conv2d(3, 3, 8), "freeze_epochs": 1}, "needs layers before the head"),
        ({"network": torch.nn.Conv2d(3, 3, 8), "layer_decay": 0.5}, "needs layers before the head"),
        ({"kind": Replacing, "layer_decay": 0.5}, "does not use it"),
    ],
)
def test_what_cannot_take_effect_is_refused(arguments, cause):
    arguments = {"network": tiny()} | arguments
    with pytest.raises(LitAugError, match=cause):
        fit(arguments.pop("kind", Classifier)(**arguments), tensors(), max_epochs=2)


@pytest.mark.parametrize("arguments", [{}, {"optimizer": partial(SGD, lr=0.3), "layer_decay": 0.5}])
def test_the_rate_that_the_finder_suggests_is_used_and_logged(arguments):
    finder, rates = LearningRateFinder(1e-4, 1e-2, 14, early_stop_threshold=None), Rates()
    options = {"logger": CSVLogger("."), "log_every_n_steps": 1}
    fit(Classifier(tiny(), **arguments), tensors(), "a.ckpt", max_epochs=5, callbacks=[finder, rates], **options)
    found = finder.optimal_lr.suggestion()
    assert rates.first == pytest.approx([found * each for each in shares(15)])
    assert rates.groups[0][-1] == pytest.approx(rates.first[0] * arguments.get("layer_decay", 1) ** 3)
    assert logged()["lr"] == Classifier.load_from_checkpoint("a.ckpt", **WEIGHTS_ONLY).lr == found


def test_frozen_epochs_change_only_the_head():
    fit(Classifier(tiny(), freeze_epochs=1), tensors(), max_epochs=2, callbacks=(seen := Rates()))
    start, frozen, free = seen.weights
    assert [name for name in start if not start[name].equal(frozen[name])] == ["head.weight", "head.bias"]
    assert [name for name in start if start[name].equal(free[name])] == []


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_layer_decay_is_timms(name):
    optim = pytest.importorskip("timm.optim")
    model = Classifier(name, 3, pretrained=False, lr=1, layer_decay=0.75)
    data = lit_aug.AugmentedDataModule([(torch.rand(3, 32, 32), 0)] * 2)
    ours = fit(model, data).optimizers[0].param_groups
    theirs = optim.create_optimizer_v2(model.network, "adamw", 1, 0.05, layer_decay=0.75).param_groups
    expected = {each: (group["lr_scale"], group["weight_decay"]) for group in theirs for each in group["params"]}
    assert {
        each: (group["initial_lr"], group["weight_decay"]) for group in ours for each in group["params"]
    } == expected


def test_layer_decay_goes_by_the_blocks_of_another_network():
    groups = fit(model := Classifier(tiny(), lr=1, layer_decay=0.5), tensors()).optimizers[0].param_groups
    rates = {each: group["initial_lr"] for group in groups for each in group["params"]}
    blocks = model.network.stem, *model.network.stages, model.network.head
    assert [{rates[each] for each in block.parameters()} for block in blocks] == [{0.125}, {0.25}, {0.5}, {1}]


def test_backbone_finetuning_sets_its_rates_and_the_schedule_goes_on_from_them():
    callback, seen = BackboneFinetuning(1, lambda epoch: 2, backbone_initial_lr=1e-4, train_bn=False), Rates()
    fit(Classifier(tiny(), lr=0.1), tensors(), max_epochs=3, callbacks=[callback, seen])
    stem = [each["stem.0.weight"] for each in seen.weights]
    assert (stem[0].equal(stem[1]), stem[1].equal(stem[2])) == (True, False)
    falling = shares(9)
    expected = [
        rate * falling[start + step] / falling[start] for rate, start in ((1e-4, 3), (2e-4, 6)) for step in range(3)
    ]
    assert [each[-1] for each in seen.groups[3:]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "callbacks", "step"),
    [
        ({"freeze_epochs": 2, "layer_decay": 0.5, "optimizer": lambda own: SGD(own, 0.1, 0.9)}, list, 4),
        ({"optimizer": partial(SGD, lr=1), "lr_scheduler": partial(schedulers.OneCycleLR, max_lr=0.1)}, list, 4),
        ({}, lambda: [BackboneFinetuning(1)], 4),
    ],
)
@pytest.mark.parametrize("again", [True, False])
def test_a_resumed_run_is_the_unbroken_one(arguments, callbacks, step, again):
    fit(model := Classifier(tiny(), **arguments), tensors(), max_epochs=3, callbacks=[*callbacks(), SaveAt(step)])
    resumed = Classifier(tiny(), **arguments if again else {})
    fit(resumed, tensors(), ckpt_path="middle.ckpt", max_epochs=3, callbacks=callbacks())
    torch.testing.assert_close(weights(resumed), weights(model), rtol=0, atol=0)
    assert resumed.hparams == model.hparams


def test_an_optimizers_rate_that_the_scheduler_ignores_is_named():
    model = Classifier(tiny(), optimizer=partial(SGD, lr=1), lr_scheduler=partial(schedulers.OneCycleLR, max_lr=0.1))
    with pytest.warns(UserWarning, match="lr is 1, but max_lr is 0.1"):
        fit(model, tensors(), max_epochs=2)


def test_a_resumed_run_takes_a_new_rate_but_no_other_optimizer():
    model = Classifier(tiny(), optimizer=partial(SGD, lr=0.1), layer_decay=0.5)
    fit(model, tensors(), max_epochs=2, callbacks=[before := Rates(), SaveAt(3)])
    resume = partial(fit, data=tensors(), ckpt_path="middle.ckpt", max_epochs=2)
    resume(Classifier(tiny(), optimizer=partial(SGD, lr=0.05)), callbacks=(after := Rates()))
    torch.testing.assert_close(torch.tensor(after.groups) * 2, torch.tensor(before.groups[3:]))
    for other in ({"optimizer": Adam}, {"layer_decay": 0.9}, {"lr_scheduler": "ConstantLR"}):
        with pytest.raises(InputError, match=f"keeps its {next(iter(other))}"):
            resume(Classifier(tiny(), **other))


def test_a_scheduler_function_is_asked_for_only_to_resume():
    model = Classifier(tiny(), optimizer="SGD", lr_scheduler=lambda own: schedulers.StepLR(own, 1))
    fit(model, tensors(), "a.ckpt")
    torch.testing.assert_close(weights(lit_aug.load("a.ckpt").model), weights(model))
    with pytest.raises(DataError, match="give it again to resume"):
        fit(Classifier(tiny()), tensors(), ckpt_path="a.ckpt", max_epochs=2)


def test_a_colorizer_takes_an_optimizer():
    data = lit_aug.ColorizationDataModule(image_size=16, batch_size=2, num_workers=0)
    model = Colorizer(lit_aug.nn.HintUNet([4, 4]), optimizer=partial(SGD, lr=0.1))
    trainer = fit(model, data, max_steps=3, limit_val_batches=0, callbacks=(rates := Rates()))
    assert type(trainer.optimizers[0]) is SGD
    assert rates.first == pytest.approx([0.1 * each for each in shares(3)])


@pytest.mark.filterwarnings("ignore")  # Lightning's, that it overrides the method, and about sys.argv
@pytest.mark.parametrize("flag", ["--optimizer", "--model.optimizer"])
def test_a_projects_own_command_line_logs_the_rate_that_it_used(flag):
    defaults = {"max_steps": 1, "enable_progress_bar": False, "accelerator": "cpu"}
    args = ["--model.num_classes=3", f"{flag}=SGD", f"{flag}.lr=0.25"]
    cli = LightningCLI(Classifier, args=args, run=False, trainer_defaults=defaults, save_config_callback=None)
    cli.trainer.fit(cli.model, tensors())
    assert (type(cli.trainer.optimizers[0]), logged()["lr"], logged()["weight_decay"]) == (SGD, 0.25, 0)


@pytest.mark.slow
def test_compiling_changes_neither_the_result_nor_the_checkpoint():
    graphs = []

    @torch._dynamo.register_backend
    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    fit(plain := Classifier(tiny(), freeze_epochs=1), tensors(), max_epochs=2)
    fit(Classifier(tiny(), freeze_epochs=1, compile={"backend": "counting"}), tensors(), "a.ckpt", max_epochs=2)
    assert 1 <= len(graphs) <= 3  # frozen, free, and evaluation
    torch.testing.assert_close(weights(lit_aug.load("a.ckpt").model), weights(plain))
