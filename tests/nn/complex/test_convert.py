import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from lit_aug import InputError
from lit_aug.nn import Cardioid, ComplexConv2d, ComplexUNet, to_complex

IMAGES = torch.randn(2, 3, 16, 16, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))


def resnet():
    return torchvision.models.resnet.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], 5)


def monai_unet():
    return pytest.importorskip("monai").networks.nets.UNet(2, 3, 2, (4, 8, 8), (2, 2), num_res_units=1, dropout=0.1)


def mixed():
    return nn.Sequential(
        *(nn.ReflectionPad2d(1), nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.SiLU(inplace=True), nn.AvgPool2d(2)),
        *(nn.ZeroPad2d(1), nn.Upsample(4, mode="bilinear"), nn.Dropout2d(), nn.Flatten(), nn.LayerNorm(64, bias=False)),
    )


@pytest.mark.parametrize("build", [resnet, monai_unet, mixed])
def test_the_copy_computes_the_same_on_real_signals_and_learns_complex_ones(build):
    real = build()
    real(IMAGES.real + 1)  # moves the running statistics
    before = copy.deepcopy(real.eval())
    converted = to_complex(real)
    assert not any(layer.training for layer in converted.modules())
    assert_close(converted(IMAGES.real + 0j), real(IMAGES.real) + 0j, atol=1e-4, rtol=1e-4)
    to_complex(real, example=IMAGES[:1])

    (converted.train()(IMAGES) - 1j).abs().square().mean().backward()
    assert all(each.grad.any() for name, each in converted.named_parameters() if name.endswith("weight_imag"))
    assert repr(real) == repr(before)
    assert_close(real.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_sharing_freezing_and_precision_carry_over():
    shared, tied = nn.Linear(3, 3), nn.Linear(3, 3)
    tied.weight = shared.weight
    tied.bias.requires_grad_(False)
    first, second, third = to_complex(nn.Sequential(shared, shared, tied).double(), keep_weights=False)
    assert first is second
    assert third.weight_imag is first.weight_imag
    assert first.weight_imag.dtype == torch.float64
    assert first.weight_imag.all()
    assert (first.bias_imag.requires_grad, third.bias_imag.requires_grad) == (True, False)


def test_native_complex_layers_and_our_own_keep_their_values():
    native = nn.Conv2d(3, 3, 3, dtype=torch.complex64)
    assert isinstance(to_complex(native), ComplexConv2d)
    model = nn.Sequential(native, ComplexUNet(3, widths=[2, 2]))
    assert_close(to_complex(model)(IMAGES), model(IMAGES), atol=1e-4, rtol=1e-4)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.function = nn.Conv2d(3, 3, 1), function

    def forward(self, x):
        return self.function(self.conv(x))


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return self.gamma * x


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: nn.LSTM(3, 3), r"\(LSTM\) has no complex form"),
        (lambda: nn.Softmax(1), r"\(Softmax\) has no complex form"),
        (lambda: nn.InstanceNorm2d(3, track_running_stats=True), ".*track_running_stats"),
        (lambda: nn.LazyLinear(3), ".*run the real model once"),
        (lambda: Doubled(3, 3, 1), ".*changes what Conv2d computes"),
        (lambda: nn.utils.weight_norm(nn.Linear(3, 3)), ".*hooks"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)), ".*parametrization"),
        (lambda: Calls(lambda x: functional.max_pool2d(x.relu_(), 2)), r"\(Calls\) calls relu_, max_pool2d"),
        (Scaled, r".*own parameters \(gamma\)"),
    ],
)
def test_every_layer_that_cannot_be_converted_is_named(layer, message):
    with pytest.raises(InputError, match=rf"'1\.0' {message}.*\n  '2' \(Embedding\)"):
        to_complex(nn.Sequential(nn.ReLU(), nn.Sequential(layer()), nn.Embedding(2, 2)))


def test_an_example_finds_what_the_search_cannot_and_changes_nothing():
    hidden = nn.Sequential(nn.ReLU(), Calls(lambda x: x.relu() if x.ndim == 4 else x))
    with pytest.raises(InputError, match=r"'1' \(Calls\) fails on the example"):
        to_complex(hidden, example=IMAGES)
    with pytest.raises(InputError, match="example must be complex"):
        to_complex(hidden, example=IMAGES.real)
    state = torch.get_rng_state()
    converted = to_complex(nn.Sequential(Scaled(), nn.Dropout(), nn.BatchNorm2d(3)), example=IMAGES)
    assert torch.equal(state, torch.get_rng_state())
    assert not converted[2].running_mean.any()


def test_real_functions_of_a_magnitude_pass_and_converters_come_first():
    assert_close(to_complex(Calls(lambda x: x.abs().softmax(1)))(IMAGES).sum(1), torch.ones(2, 16, 16))
    converters = {nn.ReLU: lambda _: Cardioid(), Scaled: lambda layer: layer}
    assert_close(to_complex(nn.Sequential(nn.ReLU(), Scaled()), converters=converters)(IMAGES), 2 * Cardioid()(IMAGES))
