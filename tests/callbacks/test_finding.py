"""How MetricTracker finds the predictions of a step."""

import copy
import pickle

import pytest
import torch
from lightning.pytorch import Callback
from torch import nn
from torch.utils.data import DataLoader

from lit_aug import InputError, MetricTracker
from tests.callbacks.helpers import Plain, accuracy, loader, scored, trainer, validate

pytestmark = pytest.mark.filterwarnings("ignore:.*has no TensorBoard")


@pytest.fixture
def data():
    return scored()


class TwoParts(Plain):
    """Both parts negate, so only their chain gives the logits back."""

    def __init__(self):
        super().__init__()
        self.net, self.head = nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)
        for part in (self.net, self.head):
            part.weight = nn.Parameter(-torch.eye(8), requires_grad=False)

    def logits(self, x):
        return self.head(self.net(x))


class CallsItself(TwoParts):
    def forward(self, x):
        return self.head(self.net(x))

    def logits(self, x):
        return self(x)


class CallsForward(CallsItself):
    def logits(self, x):
        return self.forward(x)


class Returns(TwoParts):
    def validation_step(self, batch, batch_idx):
        return {"preds": self.logits(batch[0]), "target": batch[1]}


class ReturnsClassNumbers(CallsItself):
    def validation_step(self, batch, batch_idx):
        return {"preds": self(batch[0]).argmax(1), "target": batch[1]}


class Twice(CallsItself):
    def logits(self, x):
        return self(x) + self(x.flip(0))


class Pair(nn.Module):
    def __init__(self, *keys):
        super().__init__()
        self.keys = keys

    def forward(self, x):
        return dict(zip(self.keys, (-x, x), strict=True))


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (CallsItself(), {}),
        (CallsForward(), {}),
        (Returns(), {}),
        (ReturnsClassNumbers(), {}),
        (TwoParts(), {"source": "head"}),
        (TwoParts(), {"source": "net", "extract": lambda output, batch: (-output, batch[1])}),
        (Returns(), {"extract": lambda output, batch: (output["preds"], batch[1])}),
        (Plain(Pair("features", "logits")), {}),
        (Plain(Pair("a", "b")), {"extract": lambda output, batch: (output["b"], batch[1])}),
    ],
)
def test_finds_the_predictions_and_leaves_no_trace(data, module, options):
    assert validate(MetricTracker(**options), module, loader(*data))["val/accuracy"] == accuracy(*data)
    assert not any("forward" in vars(each) for each in module.modules())


class Silent(Plain):
    def validation_step(self, batch, batch_idx):
        pass


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (TwoParts(), r"calls each of \['net', 'head'\]"),
        (Twice(), "calls forward 2 times"),
        (Plain(Pair("a", "b")), "several tensors"),
        (Silent(), "calls no network"),
    ],
)
def test_ambiguity_says_how_to_point_at_the_predictions(data, module, cause):
    with pytest.raises(InputError, match=f"validation_step: .*{cause}.*'preds'.*source=.*extract="):
        validate(MetricTracker("classification"), module, loader(*data))
    assert not any("forward" in vars(each) for each in module.modules())


def test_a_long_epoch_without_predictions_fails_early(data):
    run = trainer(MetricTracker())
    with pytest.raises(InputError, match="calls no network"):
        run.validate(Silent(), loader(*data, batch_size=1))
    assert run.validate_loop.batch_progress.current.completed == 10


def test_an_epoch_may_begin_with_skipped_steps(data):
    class Skips(Plain):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) if batch_idx >= 2 else None

    tracker = MetricTracker()
    trainer(tracker, max_epochs=2, limit_val_batches=0).fit(Skips(), loader(*data))
    assert tracker.last["train/accuracy"] == accuracy(data[0][8:], data[1][8:])


def test_a_squeezed_batch_of_one_counts():
    class Squeezes(Plain):
        def validation_step(self, batch, batch_idx):
            return {"preds": batch[0].squeeze(), "target": batch[1].squeeze()}

    rows = loader(torch.tensor([[2.0], [-2], [3], [1], [5]]), torch.tensor([1, 0, 1, 1, 0]))
    assert validate(MetricTracker(), Squeezes(), rows)["val/accuracy"] == pytest.approx(0.8)


def test_features_in_place_of_logits_are_refused(data):
    with pytest.raises(InputError, match="finds 16 scores per sample.* 8 classes.*num_classes=16"):
        validate(MetricTracker(num_classes=8), Plain(nn.Linear(8, 16)), loader(*data))


def test_two_trackers_need_their_own_names(data):
    def values(prefix):
        trackers = MetricTracker(source="head"), MetricTracker("classification", source="net", prefix=prefix)
        return trainer(*trackers).validate(TwoParts(), loader(*data), verbose=False)[0]

    both = values("aux_")
    assert [both["val/accuracy"], both["val/aux_accuracy"]] == [accuracy(*data), accuracy(-data[0], data[1])]
    with pytest.raises(InputError, match=r"two MetricTrackers log 'val/accuracy'.*prefix="):
        values("")


def test_dict_batches_by_customary_names(data):
    class Named(Plain):
        def validation_step(self, batch, batch_idx):
            self.net(batch["x"])

    def rows(key):
        return DataLoader([{"x": x, key: y} for x, y in zip(*data, strict=True)], 8)

    assert validate(MetricTracker(), Named(), rows("labels"))["val/accuracy"] == accuracy(*data)
    with pytest.raises(InputError, match=r"cannot find the target among .*'species'"):
        validate(MetricTracker(), Named(), rows("species"))


def test_lbfgs_counts_the_first_evaluation(data):
    class Repeats(CallsItself):
        def configure_optimizers(self):
            self.head.requires_grad_()
            return torch.optim.LBFGS(self.head.parameters(), max_iter=3)

    tracker = MetricTracker()
    trainer(tracker, limit_val_batches=0).fit(Repeats(), loader(*data, batch_size=50))
    assert tracker.last["train/accuracy"] == accuracy(*data)


def test_a_model_copied_in_mid_step_is_its_own(data):
    class Copies(Callback):
        def on_validation_batch_end(self, trainer, module, *_):
            self.copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))

    copier, module = Copies(), CallsItself()
    trainer(copier, MetricTracker(), limit_val_batches=1).validate(module, loader(*data), verbose=False)
    module.head.weight.zero_()
    assert all(torch.equal(each(data[0]), data[0]) for each in copier.copies)


@pytest.mark.parametrize("whole", [True, False])
def test_compiled_models_are_not_compiled_again(data, whole):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    module = (
        torch.compile(CallsItself(), backend=backend) if whole else Plain(torch.compile(CallsItself(), backend=backend))
    )
    tracker = MetricTracker()
    trainer(tracker, max_epochs=2).fit(module, loader(*data, batch_size=5), loader(*data, batch_size=5))
    assert tracker.last["train/accuracy"] == accuracy(*data)
    assert tracker.last["val/accuracy"] == accuracy(*data)
    assert 1 <= len(graphs) <= 2
