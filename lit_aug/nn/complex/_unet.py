"""A U-Net of complex layers."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.nn._blocks import lengths
from lit_aug.nn.complex import _batch_norm, _linear, _norms
from lit_aug.nn.complex._activations import Cardioid, ComplexReLU, ModReLU
from lit_aug.nn.complex._parts import signal_input

_ACTIVATIONS: dict[str, Callable[[int], nn.Module]] = {
    "relu": lambda _: ComplexReLU(),
    "modrelu": ModReLU,
    "cardioid": lambda _: Cardioid(),
}
_NORMS = {"batch": _batch_norm, "instance": _norms}


class ComplexUNet(nn.Module):
    """A U-Net from complex `(B, in_channels, ...)` to `(B, out_channels, ...)` of the same size, which may be any.

    Args:
        in_channels: Complex channels, such as coils.
        out_channels: By default as many.
        widths: The complex channels at the full size, a half, a quarter, ...
        spatial_dims: 1 for signals, 2 for images, 3 for volumes.
        activation: `"relu"`, `"modrelu"` or `"cardioid"`.
        norm: `"batch"`, `"instance"` or None.
        residual: Add the input to the output, and start as the identity. It suits denoising.

    Examples:
        >>> import torch
        >>> from lit_aug.nn import ComplexUNet
        >>> image = torch.randn(2, 1, 13, 16, dtype=torch.complex64)
        >>> torch.equal(ComplexUNet(residual=True)(image), image)
        True
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int | None = None,
        widths: Sequence[int] = (16, 32, 64),
        *,
        spatial_dims: int = 2,
        activation: str = "relu",
        norm: str | None = None,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = checks.integer("in_channels", in_channels, 1)
        self.out_channels = in_channels if out_channels is None else checks.integer("out_channels", out_channels, 1)
        self.widths = lengths("widths", widths)
        self.spatial_dims = checks.integer("spatial_dims", spatial_dims, 1, 3)
        self.activation = checks.one_of("activation", activation, _ACTIVATIONS)
        self.norm = None if norm is None else checks.one_of("norm", norm, _NORMS)
        self.residual = bool(residual)
        if self.residual and self.out_channels != in_channels:
            raise InputError(f"residual=True needs as many out_channels as the {in_channels} in, got {out_channels}")

        pairs, first = list(itertools.pairwise(self.widths)), self.widths[0]
        transposed = getattr(_linear, f"ComplexConvTranspose{spatial_dims}d")
        self.stem = self._block(in_channels, first)
        self.down = nn.ModuleList(self._block(a, b, stride=2) for a, b in pairs)
        self.grow = nn.ModuleList(transposed(b, a, 2, 2) for a, b in reversed(pairs))
        self.up = nn.ModuleList(self._block(2 * a, a) for a, _ in reversed(pairs))
        self.head = getattr(_linear, f"ComplexConv{spatial_dims}d")(first, self.out_channels, 1)
        if self.residual:
            self.head.assign(weight=torch.zeros_like(self.head.weight_real))

    def forward(self, input: Tensor) -> Tensor:
        value = signal_input(self, input, self.in_channels, self.spatial_dims, needs_batch=True)
        size, multiple = value.shape[2:], 2 ** len(self.down)
        features = pad(value, [width for side in reversed(size) for width in (0, -side % multiple)])
        # With channels last, the layers need no copies to view their input as real.
        features = self.stem[0](features).movedim(1, -1).contiguous().movedim(-1, 1)
        for layer in list(self.stem)[1:]:
            features = layer(features)
        skips = []
        for stage in self.down:
            skips.append(features)
            features = stage(features)
        for grow, stage in zip(self.grow, self.up, strict=True):
            both = [each.movedim(1, -1) for each in (skips.pop(), grow(features))]
            features = stage(torch.cat(both, -1).movedim(-1, 1))
        result = self.head(features)[(..., *map(slice, size))].contiguous()
        return value + result if self.residual else result

    def _block(self, before: int, after: int, stride: int = 1) -> nn.Sequential:
        convolution, block = getattr(_linear, f"ComplexConv{self.spatial_dims}d"), nn.Sequential()
        for channels, step in ((before, stride), (after, 1)):
            block.append(convolution(channels, after, 3, step, 1, bias=self.norm is None))
            if self.norm is not None:
                norm = getattr(_NORMS[self.norm], f"Complex{self.norm.title()}Norm{self.spatial_dims}d")
                block.append(norm(after, affine=True))
            block.append(_ACTIVATIONS[self.activation](after))
        return block
