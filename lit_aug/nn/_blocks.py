"""What the small networks are built from."""

from typing import Any

from torch import nn

from lit_aug.core import checks


def lengths(name: str, value: Any) -> tuple[int, ...]:
    """One whole number above zero, or several."""
    return tuple(checks.count(name, each, 1, 16_384) for each in checks.numbers(name, value))


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Convolution, batch norm and ReLU; the size is only divided by `stride`."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - stride + 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
