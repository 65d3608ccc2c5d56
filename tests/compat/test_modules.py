import pytest
import torch
from torch import nn

from lit_aug.compat import modules


@pytest.mark.parametrize("register", [nn.Module.register_forward_hook, nn.Module.register_forward_pre_hook])
def test_forward_hooks_are_seen_while_they_last(register):
    layer = nn.ReLU()
    with register(layer, lambda *_: None):
        assert modules.has_forward_hooks(layer)
    assert not modules.has_forward_hooks(layer)


def test_a_shallow_copy_shares_children_but_not_their_table():
    model = nn.Sequential(first := nn.ReLU(), second := nn.Tanh())
    other = modules.shallow_copy(model)
    other[0] = nn.Sigmoid()
    other.register_buffer("extra", torch.zeros(1), persistent=False)
    assert list(model) == [first, second]
    assert other[1] is second
    assert not list(model.buffers())


def test_a_child_that_is_used_twice_has_both_names():
    layer = nn.ReLU()
    assert modules.children_by_name(nn.Sequential(layer, layer)) == {"0": layer, "1": layer}


def test_own_tensors_leave_out_those_of_children():
    norm = nn.BatchNorm1d(2)
    norm.plain, norm.child = torch.zeros(1), nn.Linear(1, 1)
    assert modules.own_tensors(norm).keys() == {"plain", *nn.BatchNorm1d(2).state_dict()}


def test_torch_takes_the_base_for_a_batch_norm():
    norm = type("Norm", (modules.BatchNormBase,), {})(2)
    assert isinstance(nn.SyncBatchNorm.convert_sync_batchnorm(norm), nn.SyncBatchNorm)


@pytest.mark.parametrize("method", ["forward", "_conv_forward", "extra_repr"])
def test_a_replaced_method_is_seen_if_the_layer_computes_with_it(method):
    layer = type("Zero", (nn.Conv1d,), {method: lambda *_: None})(1, 1, 1)
    assert modules.overrides_computation(layer, nn.Conv1d) == (layer(torch.ones(1, 1)) is None)


@pytest.mark.parametrize(("kind", "device"), [(modules.Unmoved, "cpu"), (modules.KeepsDtypes, "meta")])
def test_a_parent_does_not_cast_them(kind, device):
    module = kind()
    module.register_buffer("state", torch.ones(1))
    nn.Sequential(module).to("meta", torch.float16)
    assert (module.state.device.type, module.state.dtype) == (device, torch.float32)
