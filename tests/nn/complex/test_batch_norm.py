"""Tools that look for torch's batch norms reach the complex ones. As a module, this is one of two gloo ranks."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import distributed, nn
from torch.testing import assert_close

from lit_aug.nn import ComplexBatchNorm1d, ComplexBatchNorm2d
from tests.callbacks.helpers import Plain, loader, trainer
from tests.processes import run_together

SHARES = [(slice(0, 4), slice(4, 5)), (slice(0, 5), slice(5, 5))]  # a rank may have one sample, or none


def batch():
    value, direction = torch.randn(2, 5, 3, dtype=torch.complex128, generator=torch.Generator().manual_seed(0))
    return value + value.real + 2, direction


def outcome(layer, rows=slice(None)):
    value, direction = (each[rows] for each in batch())
    result = layer.double()(value.requires_grad_())
    result.backward(direction)
    return result.detach(), value.grad, layer.weight_imag.grad, layer.state_dict()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
def test_two_synchronised_ranks_equal_one_with_the_whole_batch(tmp_path):
    codes, output = run_together(tmp_path, *(["tests.nn.complex.test_batch_norm", rank] for rank in "01"))
    assert codes == [0, 0], output
    found = zip(torch.load("0.pt"), torch.load("1.pt"), strict=True)
    for whiten in (False, True):
        for _ in SHARES:
            results, of_input, of_weight, states = zip(*next(found), strict=True)
            expected = outcome(ComplexBatchNorm1d(3, whiten=whiten))
            assert_close((torch.cat(results), torch.cat(of_input), sum(of_weight)), expected[:3])
            assert_close(states, [expected[3]] * 2)


def test_synchronising_changes_nothing_on_one_rank_and_can_be_undone():
    layer, plugin = ComplexBatchNorm1d(3, momentum=0.3, whiten=True), TorchSyncBatchNorm()
    synchronised = plugin.apply(copy.deepcopy(layer))
    assert any(isinstance(each, nn.SyncBatchNorm) for each in synchronised.modules())
    assert_close(outcome(synchronised), outcome(layer))
    assert_close(outcome(plugin.revert(synchronised)), outcome(layer))


def test_weight_averaging_measures_again():
    class Model(Plain):
        def training_step(self, batch, batch_idx):
            return self.net(batch[0]).abs().mean()

    value, layer = torch.randn(8, 3, 4, 4, dtype=torch.complex64) + 5j, ComplexBatchNorm2d(3, momentum=0.01)
    averaging = StochasticWeightAveraging(0.01, 1, annealing_epochs=1)
    trainer(averaging, max_epochs=2, limit_val_batches=0).fit(Model(layer), loader(value))
    assert_close(torch.view_as_complex(layer.running_mean), value.mean((0, 2, 3)))
    assert layer.momentum == 0.01


def test_freezing_every_batch_norm_and_resetting():
    layer, (value, _) = ComplexBatchNorm1d(3, whiten=True).double(), batch()
    fresh = copy.deepcopy(layer.state_dict())
    layer(value)
    expected = copy.deepcopy(layer).eval()(value)
    layer.apply(lambda each: each.eval() if isinstance(each, nn.modules.batchnorm._BatchNorm) else None)
    assert_close(layer(value), expected)
    layer.reset_parameters()
    assert_close(layer.state_dict(), fresh)


if __name__ == "__main__":
    rank = int(sys.argv[1])
    distributed.init_process_group("gloo", Path("meeting").absolute().as_uri(), world_size=2, rank=rank)
    outcomes = [
        outcome(TorchSyncBatchNorm().apply(ComplexBatchNorm1d(3, whiten=whiten)), rows[rank])
        for whiten in (False, True)
        for rows in SHARES
    ]
    torch.save(outcomes, f"{rank}.pt")
    distributed.destroy_process_group()
