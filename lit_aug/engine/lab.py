"""Steps to and from Lab, and the one that makes a colorization's inputs and target."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lit_aug.engine.frame import Frame
from lit_aug.engine.pixels import PixelStep
from lit_aug.engine.transfer import send
from lit_aug.functional import _hints, _lab
from lit_aug.functional._arrays import Array, real_dtype, spread
from lit_aug.functional._call import require_real, require_rgb


class _OnThreeChannels(PixelStep):
    def prepare(self, frame: Frame, name: str) -> Self:
        require_real(name, frame.is_complex)
        require_rgb(name, frame.channels)
        return self


@dataclass(eq=False)
class ToLab(_OnThreeChannels):
    """RGB, clamped to 0..1, becomes Lab."""

    @property
    def needs_unit_range(self) -> bool:
        return True

    def after(self, frame: Frame, name: str) -> Frame:
        return dataclasses.replace(frame, value_scale=1, rescaled_by=name)

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        return _lab.rgb_to_lab(image.clamp(0, 1))


@dataclass(eq=False)
class FromLab(_OnThreeChannels):
    """Lab becomes RGB, clamped to 0..1."""

    @property
    def gives_unit_range(self) -> bool:
        return True

    def after(self, frame: Frame, name: str) -> Frame:
        return dataclasses.replace(frame, rescaled_by=None)

    def apply(self, image: Tensor, sizes: Tensor | None) -> Tensor:
        return _lab.lab_to_rgb(image)


@dataclass(eq=False)
class Hints:
    """Each sample's square patches, which lie inside the picture."""

    top: Array  # (B, N)
    left: Array
    side: Array  # 0 where a sample has fewer than N
    revealed: Array | None  # (B,): the samples that show all their colour
    mask: bool


def paint_hints(image: Tensor, hints: Hints) -> tuple[Tensor, Tensor]:
    """The inputs and the target for RGB images."""
    lab = _lab.rgb_to_lab(image if image.dtype == torch.uint8 else image.clamp(0, 1))
    sent, widest = send(hints, image.device, real_dtype(image)), int(hints.side.max(initial=0))
    inputs = _hints.paint_hints(lab, sent.top, sent.left, sent.side, mask=hints.mask, max_size=widest)
    target = lab[:, 1:] / _lab.AB_SCALE
    if sent.revealed is not None:
        everything = torch.cat([inputs[:, :1], target, torch.ones_like(inputs[:, 3:])], dim=1)
        inputs = everything.where(spread(sent.revealed, inputs), inputs)
    return inputs, target
