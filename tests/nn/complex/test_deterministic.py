"""What stands in on a GPU in deterministic mode equals torch's own layer, in values and gradients."""

import pytest
import torch

from lit_aug import nn
from lit_aug.nn.complex import _linear, _pooling

SIDES = (7, 5, 8)


@pytest.mark.parametrize(
    ("layer", "dims"),
    [
        (nn.ComplexAvgPool3d(2), 3),
        (nn.ComplexAvgPool3d((3, 2, 4), (2, 1, 3), (1, 0, 2), ceil_mode=True), 3),
        (nn.ComplexAvgPool3d(3, 2, 1, ceil_mode=True, count_include_pad=False), 3),
        (nn.ComplexAvgPool3d(3, 2, 1, divisor_override=5), 3),
        (nn.ComplexAdaptiveAvgPool1d(3), 1),
        (nn.ComplexAdaptiveAvgPool2d((None, 3)), 2),
        (nn.ComplexAdaptiveAvgPool3d((1, 9, 3)), 3),
        (nn.ComplexUpsample(scale_factor=1.7, mode="linear"), 1),
        (nn.ComplexUpsample((9, 4), mode="bilinear", align_corners=True), 2),
        (nn.ComplexUpsample(scale_factor=(1.5, 2.3), mode="bicubic"), 2),
        (nn.ComplexUpsample(scale_factor=1.5, mode="trilinear", recompute_scale_factor=True), 3),
        (nn.ComplexUpsample((3, 4), mode="area"), 2),
        (nn.ComplexUpsample(scale_factor=1.5), 2),
        (nn.ComplexUpsample(11, mode="nearest-exact"), 3),
        (nn.ComplexConv1d(2, 2, 4, padding="same", padding_mode="reflect"), 1),
        (nn.ComplexConv3d(2, 2, 3, padding=(1, 4, 0), padding_mode="reflect"), 3),
    ],
    ids=str,
)
def test_the_stand_in_equals_the_layer(layer, dims, monkeypatch):
    value = torch.randn(2, 2, *SIDES[:dims], dtype=torch.complex128, requires_grad=True)
    expected = layer(value)
    for module in (_linear, _pooling):
        monkeypatch.setattr(module, "needs_deterministic_backward", lambda _: True)
    result, direction = layer(value), torch.randn_like(expected)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, value, direction) for each in (result, expected)))
