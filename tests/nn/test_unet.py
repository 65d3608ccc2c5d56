import pytest
import torch

from lit_aug import InputError
from lit_aug.nn import HintUNet, SmallResNet


@pytest.mark.parametrize("size", [(1, 1), (7, 30), (33, 33)])
@pytest.mark.parametrize("channels", [3, 4])
def test_any_size_with_or_without_the_mask(size, channels):
    assert HintUNet([4, 4])(torch.rand(2, channels, *size)).shape == (2, 2, *size)


def test_untrained_it_fills_each_region_from_its_own_hint():
    inputs = torch.zeros(1, 4, 32, 32)
    inputs[0, 0, :, :8], inputs[0, 0, :, 8:] = -0.3, 0.3
    inputs[0, 1:, 16, 2], inputs[0, 1:, 16, 30] = torch.tensor([0.5, 0, 1]), torch.tensor([-0.5, 0, 1])
    a = HintUNet([4, 4]).eval()(inputs)[0, 0]
    assert a[:, :8].min() > 0.3
    assert a[:, 12:].max() < -0.3  # columns 12 to 15 are nearer to the other region's hint


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_gradients_are_finite_without_hints_and_with_one(dtype):
    network, inputs = HintUNet([4, 4]).to(dtype), torch.zeros(2, 4, 32, 32, dtype=dtype)
    inputs[:, 0], inputs[0, 1:, 0, 0] = torch.rand(2, 32, 32) - 0.5, 1
    ab = network(inputs)
    (ab - 0.1).square().mean().backward()
    assert ab.dtype == dtype
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert network.head.weight.grad.any()


@pytest.mark.parametrize(("network", "channels"), [(HintUNet, 4), (SmallResNet, 3)])
def test_nothing_is_read_from_the_device(network, channels):
    assert network().to("meta")(torch.empty(2, channels, 32, 32, device="meta")).is_meta


@pytest.mark.parametrize("network", [HintUNet, SmallResNet])
def test_widths_are_checked(network):
    with pytest.raises(InputError, match="widths must hold at least one"):
        network(widths=[])
    assert network(widths=4).widths == (4,)


def test_other_inputs_are_refused():
    with pytest.raises(InputError, match="ColorHints"):
        HintUNet()(torch.rand(1, 1, 8, 8))
