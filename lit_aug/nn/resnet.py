"""A small residual network that learns in minutes on a CPU."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_aug.core import checks
from lit_aug.nn._blocks import conv_block, lengths


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv_block(width, width), conv_block(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


class SmallResNet(nn.Module):
    """A small classifier from images `(B, in_channels, H, W)` of any size to logits `(B, num_classes)`.

    After a stem, each stage halves the size and adds a residual block.

    Args:
        num_classes: The number of logits.
        widths: The channels of the stem and of each stage.
        stem_stride: How much the stem shrinks the image; 1 suits 32 pixels, and 2 suits 64 or more.
        in_channels: The channels of the images.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import SmallResNet
        >>> SmallResNet(10)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """

    def __init__(
        self,
        num_classes: int = 10,
        widths: Sequence[int] = (16, 32, 64, 96),
        *,
        stem_stride: int = 2,
        in_channels: int = 3,
    ) -> None:
        super().__init__()
        self.num_classes = checks.count("num_classes", num_classes, 1, checks.MAX_CLASSES)
        self.widths = lengths("widths", widths)
        self.stem_stride = checks.count("stem_stride", stem_stride, 1, 1_000)
        self.in_channels = checks.count("in_channels", in_channels, 1)
        self.stem = conv_block(in_channels, self.widths[0], stem_stride + 2, stem_stride)
        self.stages = nn.Sequential(
            *(
                nn.Sequential(conv_block(narrow, wide, stride=2), _Residual(wide))
                for narrow, wide in itertools.pairwise(self.widths)
            )
        )
        self.head = nn.Linear(self.widths[-1], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stages(self.stem(images.contiguous(memory_format=torch.channels_last)))
        return self.head(features.mean((2, 3)))
