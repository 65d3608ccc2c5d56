import copy
import csv
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest
import torch
from lightning.pytorch import LightningDataModule, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import lit_aug
import lit_aug.transforms as T
from lit_aug import DataError, InputError, PolicyLearner
from tests.callbacks.helpers import Plain, events, loader, trainer
from tests.callbacks.learning import OPS, colours, data, network, values
from tests.cli import runs

pytestmark = pytest.mark.slow

START = values(T.LearnablePolicy(OPS))


def learn(module=None, datamodule=None, *callbacks, learner=None, ckpt_path=None, **options):
    """The policy's values after a short fit. `module` is a function that builds one."""
    seed_everything(0, verbose=False)
    learner = learner or PolicyLearner(every_n_batches=2)
    module = module() if module else Plain(network())
    trainer(*callbacks, learner, **options).fit(module, datamodule=datamodule or data(), ckpt_path=ckpt_path)
    return values(learner.policies[0])


def stepping(step, base=Plain):
    """Builds a module whose loss is `step(module, batch)`."""
    return lambda: type("Custom", (base,), {"training_step": lambda self, batch, _: step(self, batch)})(network())


def test_it_turns_away_from_noise():
    policy = T.LearnablePolicy(["Identity", "FlipUD", "Random"], 1)
    learner = PolicyLearner(every_n_batches=1, held_out=24)
    learn(lambda: lit_aug.Classifier(network(), lr=1e-3), data(policy=policy), learner=learner, max_epochs=10)
    assert policy.probabilities[2] < 0.1


def test_one_step_moves_every_parameter_and_copies_still_work():
    learner = PolicyLearner()
    moved = learn(learner=learner, max_steps=2) != START
    (policy,) = learner.policies
    assert moved.tolist() == [True] * 4 + policy.has_magnitude.tolist()
    for other in (copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))):
        assert torch.equal(other.policies[0](colours()[0], seed=0), policy(colours()[0], seed=0))


@pytest.mark.parametrize(
    "options",
    [{}, {"accumulate_grad_batches": 3}, {"precision": "bf16-mixed"}, {"precision": "bf16-true"}],
    ids=str,
)
def test_the_model_trains_exactly_as_without_it(options):
    class Model(Plain):
        def training_step(self, batch, batch_idx):
            assert not batch[0].requires_grad
            return super().training_step(batch, batch_idx)

    outcomes = []
    # Steps too small to change a draw, but every pass is made.
    for learners in ([], [PolicyLearner(every_n_batches=1, held_out=8, lr=1e-12, magnitude_lr=1e-12)]):
        seed_everything(0, verbose=False)
        model, datamodule = Model(network(dropout=0.5).append(nn.BatchNorm1d(3).eval())), data()
        datamodule.hold_out(8)
        trainer(*learners, **options).fit(model, datamodule=datamodule)
        modes = [each.training for each in model.modules()]
        outcomes.append((model.state_dict(), [each.grad for each in model.parameters()], torch.get_rng_state(), modes))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    assert learners[0].policies[0].logits.all()


def test_held_out_samples_are_kept_from_training_and_given_back():
    seen = []

    def step(module, batch):
        seen.extend(batch[2].tolist())
        return cross_entropy(module.net(batch[0]), batch[1])

    datamodule = data(train=TensorDataset(*colours(), torch.arange(80)))
    learn(stepping(step), datamodule, learner=PolicyLearner(held_out=0.25), max_epochs=2)
    assert (len(seen), len(set(seen))) == (120, 60)
    assert sum(len(batch[0]) for batch in datamodule.batches()) == 80
    assert not datamodule.observers


class Theirs(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(TensorDataset(*colours()), 12, shuffle=True)


class Forward(Plain):
    def forward(self, pixels, scale=2):
        return {"features": pixels, "logits": self.net(pixels.view(-1, 3, 8, 8)) * scale}


class WholeBatch(Plain):
    def forward(self, batch):
        return self.net(batch[0])


def records(roles=None):
    rows = [{"pixels": image, "name": "x", "y": label} for image, label in zip(*colours(), strict=True)]
    pipeline = T.Compose([T.RandomHorizontalFlip(), T.LearnablePolicy(OPS)], roles=roles or {"pixels": "image"})
    return lit_aug.AugmentedDataModule(rows, train_transform=pipeline, batch_size=12, seed=0)


def in_two_parts(module, batch):
    return module.net[2:](module.net[:2](batch[0]))


def test_every_way_to_write_one_model_learns_the_same():
    expected = learn()
    assert not torch.equal(expected, START)
    pipeline = [T.RandomHorizontalFlip(), T.LearnablePolicy(OPS)]
    flat = stepping(lambda m, b: cross_entropy(m(pixels=b[0].flatten(1), scale=1)["logits"], b[1]), Forward)
    parts = stepping(lambda m, b: cross_entropy(in_two_parts(m, b), b[1]))
    found = {
        "dict": learn(stepping(lambda m, b: cross_entropy(m.net(b["pixels"]), b["y"])), records()),
        "wrapper": learn(None, lit_aug.DataModuleWrapper(Theirs(), train_transform=pipeline, seed=0)),
        "keywords": learn(flat),
        "whole batch": learn(stepping(lambda m, b: cross_entropy(m(b), b[1]), WholeBatch)),
        "forward=": learn(parts, learner=PolicyLearner(every_n_batches=2, forward=in_two_parts)),
        "source=": learn(learner=PolicyLearner(every_n_batches=2, source="net")),
        "loss=": learn(learner=PolicyLearner(loss=nn.CrossEntropyLoss(reduction="none"), every_n_batches=2)),
        "compiled": learn(lambda: Plain(torch.compile(network(), backend="eager"))),
        "observed": learn(None, None, lit_aug.MetricTracker(), lit_aug.PipelineProfiler(), lit_aug.BatchPreview()),
    }
    assert [name for name, each in found.items() if not torch.allclose(each, expected, atol=1e-4)] == []


def test_the_modules_own_batch_hook_is_part_of_what_is_scored():
    class Normalizing(Plain):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return (batch[0] - 0.5) / 0.25, batch[1]

    normalized = data(T.Normalize(0.5, 0.25), eval_transform=T.Normalize(0.5, 0.25))
    assert torch.allclose(learn(lambda: Normalizing(network())), learn(None, normalized), atol=1e-3)


def test_soft_labels_other_losses_and_manual_optimisation():
    def manual(module, batch):
        module.optimizers().zero_grad()
        module.manual_backward(cross_entropy(module.net(batch[0]), batch[1]))
        module.optimizers().step()

    def by_hand():
        module = stepping(manual)()
        module.automatic_optimization = False
        return module

    assert torch.allclose(learn(by_hand), learn())
    assert (learn(None, data(T.MixUp(num_classes=3))) != START).sum() == 6
    hints = T.ColorHints(patch_size=2)
    learner = PolicyLearner(loss=nn.L1Loss(reduction="none"))
    colorizer = lit_aug.Colorizer(nn.Conv2d(4, 2, 1))
    assert (learn(lambda: colorizer, data(hints, eval_transform=hints), learner=learner) != START).sum() == 6


def test_segmentation_shared_weights_and_closures():
    class Closures(Plain):
        def configure_optimizers(self):
            return torch.optim.LBFGS(self.parameters(), lr=0.01, max_iter=2)

    def shared():
        layer = nn.Linear(3, 3)
        return Closures(nn.Sequential(network(), layer, nn.Tanh(), layer))

    model = shared()
    weight = model.net[1].weight
    assert (learn(lambda: model, precision="64-true") != START).sum() == 6
    assert model.net[1].weight is weight
    rows = [{"image": image, "mask": image.argmax(0)} for image in colours()[0]]
    segmenter = stepping(lambda m, b: cross_entropy(m.net(b["image"]), b["mask"]))()
    segmenter.net = nn.Conv2d(3, 3, 1)
    assert (learn(lambda: segmenter, data(train=rows)) != START).sum() == 6


def test_decay_pulls_toward_equal_probabilities():
    policy = T.LearnablePolicy(OPS)
    policy.logits.data[0] = 4
    same_for_all = PolicyLearner(loss=lambda logits, _: logits.sum().expand(len(logits)), lr=0.1, decay=0.5)
    found = learn(None, data(policy=policy, batch_size=8), learner=same_for_all, max_steps=2)
    assert found[:4].tolist() == pytest.approx([4 * 0.95, 0, 0, 0])


def test_skipped_batches_single_samples_and_infinite_scores_do_no_harm():
    calls = iter(range(1000))
    skipping = stepping(lambda m, b: cross_entropy(m.net(b[0]), b[1]) if next(calls) % 3 else None)
    assert (learn(skipping) != START).sum() == 6
    assert learn(None, data(batch_size=1), max_steps=4).isfinite().all()
    with pytest.warns(UserWarning, match="not finite"):
        assert torch.equal(learn(learner=PolicyLearner(loss=lambda logits, _: logits[:, 0] / 0)), START)


def test_magnitudes_stay_in_range_and_can_be_kept():
    assert set(learn(learner=PolicyLearner(magnitude_lr=5))[5:7].tolist()) <= {0, 1}
    assert torch.equal(learn(learner=PolicyLearner(magnitude_lr=0))[4:], START[4:])
    with pytest.warns(UserWarning, match="cannot learn magnitudes"):
        found = learn(None, data(torch.Tensor.detach))
    assert (found != START).tolist() == [True] * 4 + [False] * 4


@pytest.mark.parametrize("step", [3, 6])  # right before a learning step, and at the end of an epoch
def test_a_resumed_run_learns_the_same(step):
    def model():
        return lit_aug.Classifier(network())

    keeper = ModelCheckpoint(".", "{step}", every_n_train_steps=3, save_top_k=-1)
    whole = learn(model, None, keeper, max_epochs=2, enable_checkpointing=True)
    assert torch.load(f"step={step}.ckpt", weights_only=True)["state_dict"].keys() == model().state_dict().keys()
    assert torch.equal(learn(model, ckpt_path=f"step={step}.ckpt", max_epochs=2), whole)
    with pytest.raises(DataError, match="checkpoint's policies have the ops"):
        learn(model, data(policy=T.LearnablePolicy(OPS[:2])), ckpt_path=f"step={step}.ckpt")


def test_it_logs_and_exports_each_policy():
    learner = PolicyLearner(every_n_batches=2)
    datamodule = data(T.RandomApply([T.LearnablePolicy(["Color", "Color", "FlipLR"])]))
    learn(None, datamodule, learner=learner, logger=TensorBoardLogger(".", "logs", ""), log_every_n_steps=2)
    logs = events("logs")
    history = logs.Scalars("policy/probability/Rotate")
    assert [each.step for each in history] == [0, 3, 5, 6]
    assert (history[0].value, history[-1].value) == pytest.approx((0.25, learner.policies[0].probabilities[1].item()))
    assert {tag.split("/", 1)[1] for tag in logs.Tags()["scalars"] if tag.startswith("policy_1/m")} == {
        "magnitude/Color_0",
        "magnitude/Color_1",
    }
    for policy, name in zip(learner.policies, ("learned_policy", "learned_policy_1"), strict=True):
        assert policy.logits.all()
        assert T.load_transform(f"logs/{name}.yaml").probabilities == pytest.approx(policy.probabilities.tolist(), 1e-5)


def test_the_export_goes_to_any_file_system_and_never_ends_a_run():
    learn(default_root_dir="memory://learner", max_steps=1)
    assert b"WeightedPolicy" in fsspec.filesystem("memory").cat("learner/learned_policy.yaml")
    learn(fast_dev_run=True)
    assert not list(Path().iterdir())
    Path("learned_policy.yaml").mkdir()
    with pytest.warns(UserWarning, match="cannot export"):
        learn(max_steps=1)


def test_a_second_fit_goes_on_and_evaluation_needs_no_policy():
    learner, datamodule, model = PolicyLearner(), data(), Plain(network())
    run = trainer(learner)
    run.fit(model, datamodule=datamodule)
    first = values(learner.policies[0])
    run.validate(model, loader(colours()[0] / 255, colours()[1]), verbose=False)
    run.fit_loop.max_epochs = 2
    run.fit(model, datamodule=datamodule)
    assert learner.state_dict()["batches"] == 12
    assert not torch.equal(values(learner.policies[0]), first)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(*colours(), strict=True)


def regression():
    module = data(train=TensorDataset(colours()[0], torch.randn(80, 3)))
    module.train_transform = T.Compose(list(module.train_transform), roles={1: "label"})
    return module


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: learn(None, data(policy=T.RandAugment())), "needs a LearnablePolicy.*RandAugment"),
        (lambda: learn(None, Theirs()), "DataModuleWrapper"),
        (lambda: learn(None, data(train=Stream())), "one map-style training dataset"),
        (lambda: learn(None, data(train=[loader(*colours())] * 2)), "one map-style training dataset"),
        (lambda: learn(learner=PolicyLearner(held_out=80)), "held_out must leave some of the 80"),
        (lambda: learn(learner=PolicyLearner(loss=nn.CrossEntropyLoss())), "reduction='none'"),
        (
            lambda: learn(learner=PolicyLearner(loss=lambda logits, _: logits.T)),
            "each of the batch's 12 samples, got 3",
        ),
        (lambda: learn(learner=PolicyLearner(loss=lambda logits, _: logits.detach())), "has no gradient"),
        (lambda: learn(learner=PolicyLearner(source="nett")), "source must name a submodule"),
        (lambda: learn(stepping(lambda m, b: m.net(b[0] * 2).sum())), "something other than the batch.*forward="),
        (lambda: learn(stepping(lambda m, b: m.net(b[0]).sum() + m.net(b[0]).sum())), "calls net 2 times"),
        (lambda: learn(stepping(lambda m, b: mse_loss(m.net(b[0]), b[1])), regression()), "default loss.*loss="),
        (lambda: learn(stepping(lambda m, b: m.net(b).sum()), data(train=colours()[0])), "cannot find the target"),
        (lambda: learn(stepping(lambda m, b: m.net(b[0][0]).sum()), data(T.MultiView(T.Identity()))), "held-out"),
        (lambda: PolicyLearner(loss=nn.CrossEntropyLoss), "loss must be a function"),
        (lambda: PolicyLearner(held_out=1.5), "held_out must be a whole number"),
        (lambda: PolicyLearner(every_n_batches=0), "every_n_batches must be at least 1"),
        (lambda: PolicyLearner(source="net", forward=print), "give one of them"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(InputError, match=message):
        action()


def test_the_preset_exports_a_policy_that_a_config_takes():
    short = [*runs.TINY, "--trainer.max_steps=3", "--trainer.limit_val_batches=1"]
    runs.lit_aug("fit", "--config", "learned_policy", *short)
    path = "lightning_logs/version_0/learned_policy.yaml"
    assert len(set(T.load_transform(path).probabilities)) > 1
    runs.lit_aug("fit", "--config", "classification", *short, "--data.train_transform", f"[{path}]")
    assert "WeightedPolicy" in Path("lightning_logs/version_1/config.yaml").read_text()


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
def test_on_a_gpu(precision):
    found = learn(accelerator="cuda", devices=1, precision=precision)
    assert found.is_cpu
    assert (found != START).sum() == 6


@pytest.mark.skipif(sys.platform != "linux", reason="forks its ranks, and names Linux's loopback")
def test_two_real_ranks_agree_and_resume():
    environment = {"PYTHONPATH": str(Path(__file__).parents[2]), "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "tests.callbacks.learning"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    first, *others = (json.loads(path.read_text()) for path in sorted(Path().glob("*_[01].json")))
    assert others == [first] * 5
    assert not first["shared"]
    assert (torch.tensor(first["policy"]) != START).sum() == 6
    assert json.loads(Path("parent.json").read_text()) == first["policy"]
    assert T.load_transform("whole/learned_policy.yaml").magnitudes == pytest.approx(first["policy"][4:], 1e-5)
    with Path("whole/metrics.csv").open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == list(range(10))
