import copy
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from experiments.device_ops import device_ops
from lit_aug import InputError
from lit_aug import nn as C
from lit_aug.core.config import from_config, to_config


def noise(*shape, dtype=torch.complex64):
    return torch.randn(*shape, dtype=dtype)


def channels_last(value):
    return value.movedim(1, -1).contiguous().movedim(-1, 1)


def assert_same_map(ours, native, value, **options):
    ours.assign(native.weight, native.bias)
    value = value.requires_grad_()
    result, expected = ours(value, **options), native(value, **options)
    assert_close(result, expected)
    direction = torch.randn_like(expected)
    of_input, real, imag = torch.autograd.grad(result, [value, ours.weight_real, ours.weight_imag], direction)
    tolerance = {"atol": 2e-4, "rtol": 1e-5} if value.dtype == torch.complex64 else {}
    wanted = torch.autograd.grad(expected, [value, native.weight], direction)
    assert_close((of_input, torch.complex(real, imag)), wanted, **tolerance)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Conv", {}),
        ("Conv", {"stride": 2, "padding": 1, "groups": 2, "bias": False}),
        ("Conv", {"dilation": 2, "padding": "same"}),
        ("Conv", {"padding": 2, "padding_mode": "circular"}),
        ("Conv", {"padding": "same", "padding_mode": "reflect"}),
        ("Conv", {"padding": "valid", "padding_mode": "replicate"}),
        ("ConvTranspose", {}),
        ("ConvTranspose", {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2, "dilation": 2}),
    ],
)
def test_convolutions_match_torchs_native_ones(name, options, dims, dtype):
    arguments, value = (4, 6, (3, 2, 3)[:dims]), noise(2, 4, *(7, 6, 5)[:dims], dtype=dtype)
    ours = getattr(C, f"Complex{name}{dims}d")(*arguments, **options, dtype=dtype)
    native = getattr(nn, f"{name}{dims}d")(*arguments, **options, dtype=dtype)
    for each in (value.clone(), channels_last(value), value[0].clone(), value.clone().conj()):
        assert_same_map(ours, native, each)


def test_linear_and_output_size_match_torchs_native_ones():
    for value in (noise(3), noise(2, 4, 3), noise(3, 5).T, noise(0, 3)):
        assert_same_map(C.ComplexLinear(3, 5), nn.Linear(3, 5, dtype=torch.complex64), value)
    native = nn.ConvTranspose2d(2, 3, 3, 2, 1, dtype=torch.complex64)
    assert_same_map(C.ComplexConvTranspose2d(2, 3, 3, 2, 1), native, noise(1, 2, 4, 5), output_size=(1, 3, 8, 9))


def test_a_convolution_is_one_real_kernel_and_keeps_the_memory_format():
    layer, value = C.ComplexConv2d(4, 6, 3), noise(2, 4, 9, 9)
    assert layer(value).is_contiguous()
    assert layer.to(memory_format=torch.channels_last)(channels_last(value)).stride(1) == 1
    names = device_ops(layer.to("meta"), channels_last(value).to("meta"))
    assert names.count("aten.convolution.default") == 1


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: C.ComplexConv2d(64, 64, 3), (4, 64, 12, 12)),
        (lambda: C.ComplexConvTranspose2d(64, 32, 2, 2, groups=2), (4, 64, 12, 12)),
        (lambda: C.ComplexLinear(200, 100), (50, 200)),
    ],
)
def test_initial_weights_are_circular_and_keep_the_power(layer, shape):
    layer = layer()
    assert C.ComplexReLU()(layer(noise(*shape))).abs().square().mean().item() == pytest.approx(1, rel=0.1)
    weight = layer.complex_weight().detach().flatten()
    assert scipy.stats.kstest(weight.angle(), "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.001
    assert scipy.stats.kstest(weight.abs() / weight.real.std(), "rayleigh").pvalue > 0.001


def test_xavier_uses_both_fans():
    C.complex_xavier_(real := torch.empty(300, 100), imag := torch.empty(300, 100))
    assert (real.square() + imag.square()).mean() == pytest.approx(2 / 400, rel=0.03)


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("BatchNorm1d", (4,), (9, 4)),
        ("BatchNorm2d", (4, 1e-3, None), (3, 4, 5, 6)),
        ("BatchNorm3d", (4, 1e-5, 0.1, False, False), (3, 4, 2, 5, 6)),
        ("GroupNorm", (2, 4), (3, 4, 5, 6)),
        ("InstanceNorm2d", (4,), (3, 4, 5, 6)),
        ("LayerNorm", ((5, 6),), (3, 4, 5, 6)),
    ],
)
def test_norms_are_torchs_on_any_line_through_zero(name, arguments, shape):
    ours, real, turn = getattr(C, f"Complex{name}")(*arguments), getattr(nn, name)(*arguments), np.exp(0.7j)
    weight, bias = (1, 0) if real.weight is None else noise(2, *real.weight.shape)
    if real.weight is not None:
        ours.assign(weight, bias)
        weight, bias = (each[(..., *[None] * (len(shape) - 2) * (name != "LayerNorm"))] for each in (weight, bias))
    for training in (True, True, False):
        value = 3 * torch.randn(shape) + 2
        assert_close(ours.train(training)(value * turn), real.train(training)(value) * turn * weight + bias)


def test_whitening_is_the_inverse_root_of_the_covariance():
    parts = torch.randn(500, 2, dtype=torch.float64) @ torch.tensor([[2, 1.5], [0, 0.3]]).double() + 4
    layer = C.ComplexBatchNorm1d(1, 1e-3, 1.0, whiten=True).double()
    for training in (True, False):
        covariance = 2 * np.cov(parts.T, ddof=int(not training)) + 1e-3 * np.eye(2)
        expected = (parts - parts.mean(0)).numpy() @ np.linalg.inv(scipy.linalg.sqrtm(covariance))
        result = layer.train(training)(torch.view_as_complex(parts)[:, None])
        np.testing.assert_allclose(torch.view_as_real(result[:, 0]).detach(), expected, atol=1e-9)
    assert C.ComplexBatchNorm1d(8, whiten=True)(torch.randn(50, 8) * (3e3 + 4e3j)).isfinite().all()


def test_activations_follow_their_formulas():
    value = noise(2, 3, 9)
    kept = value.clone()
    assert_close(C.ComplexReLU()(value), torch.complex(value.real.relu(), value.imag.relu()))
    assert_close(C.ModReLU(3, init=-0.5)(value), torch.polar((value.abs() - 0.5).relu(), value.angle()))
    assert_close(C.Cardioid()(value), value * (1 + value.angle().cos()) / 2)
    assert_close(C.PartWise(nn.ELU(inplace=True))(value), torch.view_as_complex(nn.ELU()(torch.view_as_real(kept))))
    assert torch.equal(value, kept)


@pytest.mark.parametrize("scale", [1e-20, 1e-7, 1e-5, 1e20])
def test_the_cardioid_is_the_same_at_any_scale(scale):
    value = (noise(50) * scale).requires_grad_()
    exact = value.detach().to(torch.complex128).requires_grad_()
    result, expected = C.Cardioid()(value), exact * (1 + exact.angle().cos()) / 2
    assert_close(result / scale, (expected / scale).to(result.dtype))
    (result.real.sum() + expected.real.sum()).backward()
    assert_close(value.grad, exact.grad.to(value.dtype))


def test_modrelu_is_exact_on_raw_k_space():
    value = noise(2, 50) * 1e-5
    expected = torch.polar((value.abs() - 5e-6).relu(), value.angle())
    assert_close(C.ModReLU(init=-5e-6)(value) * 1e5, expected * 1e5)


def test_pooling_keeps_the_largest_magnitude_with_its_phase():
    value = noise(2, 3, 4, 6)
    windows = value.unfold(2, 2, 2).unfold(3, 2, 2).flatten(-2)
    largest = windows.gather(-1, windows.abs().argmax(-1, keepdim=True))[..., 0]
    for each in (value, channels_last(value)):
        assert torch.equal(C.ComplexMaxPool2d(2)(each), largest)
    assert torch.equal(C.ComplexAdaptiveMaxPool3d((3, 2, 3))(value), largest)
    assert_close(C.ComplexAvgPool2d(2)(value), windows.mean(-1))
    assert_close(C.ComplexAdaptiveAvgPool2d((2, 3))(value), windows.mean(-1))
    assert torch.equal(C.ComplexUpsample(scale_factor=2)(value)[..., 1::2, ::2], value)
    pooled, indices = C.ComplexMaxPool1d(3, 2, 1, return_indices=True, ceil_mode=True)(value[0])
    expected = functional.max_pool1d(value[0].abs(), 3, 2, 1, ceil_mode=True, return_indices=True)
    assert_close((pooled.abs(), indices), expected)


def test_dropout_drops_whole_numbers():
    value = noise(20, 20, 3, 3)
    for layer in (C.ComplexDropout(0.5, inplace=True), C.ComplexDropout2d(0.5)):
        result = layer(value)
        assert torch.equal(result, 2 * value * (result != 0))
        assert (result == 0).float().mean() == pytest.approx(0.5, abs=0.1)
        assert torch.equal(layer.eval()(value), value)
    assert torch.equal((result == 0).any((2, 3)), (result == 0).all((2, 3)))


def example_of(name):
    """A public layer, and the shape of an input."""
    dims = int(name[-2]) if name[-2:] in ("1d", "2d", "3d") else 2
    arguments = {
        "Conv": (2, 3, 3),
        "Linear": (4, 3),
        "GroupNorm": (1, 2),
        "LayerNorm": (4,),
        "Norm": (2,),
        "Pool": (2,),
        "Upsample": (5,),
        "UNet": (2, 1, (2, 3)),
        "PartWise": (nn.PReLU(),),
    }
    layer = getattr(C, name)(*next((each for key, each in arguments.items() if key in name), ()))
    return layer, (2, 2, *[4] * dims)


LAYERS = [name for name in C.complex.__all__ if name[0].isupper()]


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_keeps_the_contract(name):
    layer, shape = example_of(name)
    value = noise(*shape)
    assert not any(each.is_complex() for each in layer.state_dict().values())
    with pytest.raises(InputError, match=rf"{name} needs a complex tensor, got torch.float32.*to\(torch.complex64\)"):
        layer(value.real)

    zeros = torch.zeros_like(value, requires_grad=True)
    layer(zeros).real.sum().backward()
    assert zeros.grad.isfinite().all()
    assert all(each.grad.isfinite().all() for each in layer.parameters())
    assert copy.deepcopy(layer).to("meta")(value.to("meta")).is_meta

    expected = layer.eval()(value)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(value), expected)
    assert_close(layer(value.to(torch.complex128)), expected.to(torch.complex128), atol=1e-4, rtol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(value), expected, atol=0.1, rtol=0.05)
    assert_close(copy.deepcopy(layer).bfloat16()(value), expected, atol=0.1, rtol=0.05)
    assert torch.autograd.gradcheck(layer.double(), value.to(torch.complex128).requires_grad_(), fast_mode=True)


@pytest.mark.cuda
@pytest.mark.parametrize("name", LAYERS)
def test_cuda_matches_the_cpu(name):
    layer, shape = example_of(name)
    expected = layer.eval()(value := noise(*shape))
    assert_close(layer.cuda()(value.cuda()).cpu(), expected, atol=0.02, rtol=0.01)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((13,), {"activation": "cardioid", "norm": "instance"}),
        ((1, 9), {"activation": "modrelu"}),
        ((3, 5, 9), {"norm": "batch"}),
    ],
)
def test_the_unet_takes_any_size_and_all_of_it_learns(size, options):
    network = C.ComplexUNet(2, 3, (4, 4, 6), spatial_dims=len(size), **options)
    result = network(noise(2, 2, *size))
    assert result.shape == (2, 3, *size)
    result.abs().sum().backward()
    assert all(each.grad.any() for each in network.parameters())
    assert repr(from_config(to_config(network))) == repr(network)


def test_the_unet_exports_and_takes_metatensors():
    network, value = C.ComplexUNet(widths=(2, 2), norm="batch").eval(), noise(2, 1, 6, 7)
    assert_close(torch.export.export(network, (2 * value,)).module()(value), network(value))
    monai = pytest.importorskip("monai")
    batch = monai.data.list_data_collate([monai.data.MetaTensor(each) for each in value])
    assert_close(network(batch).as_tensor(), network(value))


def test_a_residual_unet_starts_as_the_identity():
    assert torch.equal(C.ComplexUNet(residual=True)(value := noise(1, 1, 7, 9)), value)


@pytest.mark.filterwarnings("ignore:Complex modules")
@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: C.ComplexConv2d(2, 3, 3)(noise(1, 4, 5, 5)), r"\(B, 2, H, W\), got \(1, 4, 5, 5\)"),
        (lambda: C.ComplexConv2d(3, 3, 3, groups=2), "divisible by groups"),
        (lambda: C.ComplexLinear(2, 3)(noise(4)), r"\(\.\.\., 2\)"),
        (lambda: C.ComplexLinear(2, 3).to(torch.complex64)(noise(2)), r"module.double\(\)"),
        (lambda: C.ComplexLinear(2, 3).assign(noise(2)), r"weight of shape \(3, 2\)"),
        (lambda: C.ComplexConvTranspose1d(1, 1, 2, 2)(noise(1, 1, 3), [9]), r"output_size must be from \(6,\)"),
        (lambda: C.ComplexBatchNorm2d(3)(noise(2, 1, 4, 4)), r"\(B, 3, H, W\)"),
        (lambda: C.ComplexBatchNorm1d(3)(noise(1, 3)), "more than one value"),
        (lambda: C.ModReLU(3)(noise(2, 1, 4)), r"\(B, 3, \.\.\.\)"),
        (lambda: C.ComplexUNet()(noise(1, 1, 4, 4, 4)), r"\(B, 1, H, W\)"),
        (lambda: C.ComplexUNet(1, 2, residual=True), "residual=True needs"),
        (lambda: C.complex_kaiming_(noise(2, 2), noise(2, 2)), "weight_real and weight_imag"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(InputError, match=message):
        action()
