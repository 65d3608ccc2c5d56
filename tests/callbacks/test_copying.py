"""Drawing a graph runs a copy of the model. Whatever that run stores must not reach the original."""

import collections
import functools
import types

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn

from lit_aug import log_graph
from tests.callbacks.helpers import events

FEATURES = []


class Saver:
    def __init__(self):
        self.features = []

    def __call__(self, module, args, output):
        self.features.append(output)


def save_to(features, module, args, output):
    features.append(output)


def by_closure(model):
    return lambda module, args, output: model.features.append(output)


def by_default_argument(model):
    return lambda module, args, output, features=model.features: features.append(output)


def by_partial(model):
    return functools.partial(save_to, model.features)


def by_object(model):
    saver = Saver()
    model.features = saver.features
    return saver


def by_method(model):
    return by_object(model).__call__


def by_global(model):
    model.features = FEATURES
    return lambda module, args, output: FEATURES.append(output)


class Hooked(nn.Module):
    def __init__(self, hook_for):
        super().__init__()
        self.body, self.head, self.features = nn.Linear(2, 2), nn.Linear(2, 2), []
        self.body.register_forward_hook(hook_for(self))

    def keep(self, module, args, output):
        self.features.append(output)

    def forward(self, x):
        self.body(x)
        return self.head(self.features[-1])


@pytest.mark.parametrize("hook_for", [by_closure, by_default_argument, by_partial, by_object, by_method, by_global])
def test_an_outside_hook_is_not_run(hook_for):
    model = Hooked(hook_for)
    with pytest.warns(UserWarning, match="writes no graph"):  # its forward needs what the hook stores
        assert not log_graph(TensorBoardLogger("logs"), model, torch.rand(1, 2))
    assert log_graph(TensorBoardLogger("logs"), model.body, torch.rand(1, 2))
    assert model.features == []


def test_a_hook_that_is_a_method_stores_its_features_in_the_copy():
    model, logger = Hooked(lambda model: model.keep), TensorBoardLogger("logs")
    assert log_graph(logger, model, torch.rand(1, 2))
    assert model.features == []
    graph = {node.name: node for node in events(logger.log_dir).Graph().node}
    assert graph["Hooked/Linear[head]/linear"].input == ["Hooked/Linear[body]/linear"]


@pytest.mark.parametrize("container", [list, tuple])
def test_a_closure_over_the_original_is_not_run(container):
    class Indirect(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.steps = nn.BatchNorm1d(2), container([lambda x: self.norm(x)])

        def forward(self, x):
            return self.steps[0](x)

    with pytest.warns(UserWarning, match="calls a closure"):
        assert not log_graph(TensorBoardLogger("logs"), model := Indirect(), torch.rand(4, 2))
    assert model.norm.num_batches_tracked == 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.parametrizations.spectral_norm])
def test_computed_weights(wrap):
    assert log_graph(TensorBoardLogger("logs"), nn.Sequential(wrap(nn.Linear(2, 2)), nn.GRU(2, 2)), torch.rand(1, 2))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_child_is_drawn_and_left_alone():
    model = nn.Sequential(torch.jit.script(nn.BatchNorm1d(2)), nn.ReLU())
    assert log_graph(TensorBoardLogger("logs"), model, torch.rand(4, 2))
    assert (model[0].training, model[0].num_batches_tracked) == (True, 0)


def test_state_outside_tensors_and_lists_is_left_alone():
    class Remembers(nn.Linear):
        def forward(self, x):
            self.queue.append(x)
            self.by_name["x"].append(x)
            self.saver(self, (), x)
            self.counts += 1
            self.notes.calls += 1
            return super().forward(x)

    model = Remembers(2, 2)
    model.queue, model.by_name, model.saver = collections.deque(maxlen=3), collections.defaultdict(list), Saver()
    model.counts, model.notes = np.zeros(1), types.SimpleNamespace(calls=0)
    model.loop = [model.queue]
    model.loop.append(model.loop)
    assert log_graph(TensorBoardLogger("logs"), model, torch.rand(1, 2))
    assert not any([model.queue, model.by_name, model.saver.features, model.counts[0], model.notes.calls])
