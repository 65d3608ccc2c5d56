"""A compact U-Net that carries colour hints along the regions that it finds."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad, pixel_shuffle

from lit_aug.compat.tensors import for_average_pooling
from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.nn._blocks import conv_block, lengths

_FALLOFF = 1 / 3  # of a hint's weight per pyramid level, on top of the averaging: about 1 / distance ** 3.6
_NO_HINT = 1e-12


class HintUNet(nn.Module):
    """A small colorization network that spreads colour hints over the regions that it finds.

    It maps what `ColorHints` gives, `(B, 4, H, W)` or three channels without the mask, to ab / 110, `(B, 2, H, W)`.
    It takes any size.

    Convolutions are slow to learn that a colour should be copied far and exactly. So the U-Net sorts the pixels
    into soft groups, each pixel takes the mean of the nearby hints in its group, and the U-Net says how far to
    trust that mean and what to add. The groups start as bands of lightness.

    Args:
        widths: The channels at a half, a quarter, ... of the image's size.
        groups: How many kinds of region are told apart.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import HintUNet
        >>> inputs = torch.zeros(1, 4, 16, 16)
        >>> inputs[0, 1:, 8, 8] = torch.tensor([0.5, 0.0, 1.0])  # one hint: a, b and the mask
        >>> ab = HintUNet().eval()(inputs)
        >>> ab.shape, round(ab[0, 0, 0, 0].item(), 2)  # even untrained, it reaches the corner
        (torch.Size([1, 2, 16, 16]), 0.44)
    """

    def __init__(self, widths: Sequence[int] = (24, 40, 64, 96), *, groups: int = 8) -> None:
        super().__init__()
        self.widths = lengths("widths", widths)
        self.groups = checks.integer("groups", groups, 1)
        pairs, first = list(itertools.pairwise(self.widths)), self.widths[0]
        self.stem = nn.Sequential(conv_block(7, first, 4, 2), conv_block(first, first))
        self.down = nn.ModuleList(nn.Sequential(conv_block(a, b, stride=2), conv_block(b, b)) for a, b in pairs)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in reversed(pairs))
        self.up = nn.ModuleList(conv_block(a, a) for a, _ in reversed(pairs))
        self.head = nn.Conv2d(first, 4 * (groups + 3), 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 4 or inputs.shape[1] not in (3, 4):
            raise InputError(f"HintUNet needs the (B, 4, H, W) that ColorHints gives, got {tuple(inputs.shape)}")
        height, width = inputs.shape[2:]
        # In float32 at least: a far hint's weight is too small for half precision.
        exact = pad(inputs, (0, width % 2, 0, height % 2), "replicate").to(
            torch.promote_types(inputs.dtype, torch.float)
        )
        lightness, hints = exact[:, :1], exact[:, 1:3]
        mask = exact[:, 3:] if exact.shape[1] == 4 else (hints != 0).any(1, keepdim=True).to(exact.dtype)
        centres = torch.linspace(-0.45, 0.45, self.groups, device=inputs.device).view(1, -1, 1, 1)
        bands = -((lightness - centres) * self.groups).square()

        guess, weight = _spread(hints, mask, bands.softmax(1))
        nearness = (weight + _NO_HINT).log().clamp_min(-20) / 10 + 1
        features = torch.cat([4 * lightness, 4 * hints, mask, 4 * guess, nearness], 1).to(inputs.dtype)
        regrouping, trust, correction = self._unet(features).to(exact.dtype).split([self.groups, 1, 2], 1)
        carried, _ = _spread(hints, mask, (bands / 2 + 2 * regrouping).softmax(1))
        ab = carried * (trust + 2).sigmoid() + correction / 10
        return ab[..., :height, :width].to(inputs.dtype)

    def _unet(self, features: Tensor) -> Tensor:
        levels = [self.stem(features.contiguous(memory_format=torch.channels_last))]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        features = levels.pop()
        for narrow, stage in zip(self.narrow, self.up, strict=True):
            skip = levels.pop()
            features = stage(skip + interpolate(narrow(features), skip.shape[2:], mode="bilinear"))
        return pixel_shuffle(self.head(features), 2).contiguous()


def _spread(hints: Tensor, mask: Tensor, membership: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's mean of the hints, weighted by nearness and by shared `membership`; and the total weight."""
    deposits = torch.cat([hints * mask, mask], 1)[:, :, None] * membership[:, None]
    # Channels last is faster on the CPU, and elsewhere it would only be undone for the pooling.
    layout = torch.channels_last if deposits.is_cpu else torch.contiguous_format
    levels = [avg_pool2d(deposits.flatten(1, 2).contiguous(memory_format=layout), 2)]
    while min(levels[-1].shape[2:]) >= 4:
        levels.append(avg_pool2d(for_average_pooling(levels[-1]), 4, 2, 1))
    field = _FALLOFF * levels[-1].mean((2, 3), keepdim=True) + levels.pop()
    for level in reversed(levels):
        field = level.add(interpolate(field, level.shape[2:], mode="bilinear"), alpha=_FALLOFF)
    field = interpolate(field, mask.shape[2:], mode="bilinear").contiguous().unflatten(1, (3, -1))
    total, weight = (field * membership[:, None]).sum(2).split([2, 1], 1)
    return total / (weight + _NO_HINT), weight
