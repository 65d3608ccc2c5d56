"""A colorization's inputs and target, in torch."""

import torch
from torch import Tensor

from lit_aug.engine.plan import Plan
from lit_aug.engine.program import PaintHints
from lit_aug.engine.transfer import send
from lit_aug.functional import _hints, _lab
from lit_aug.functional._arrays import real_dtype, unsqueeze_like


def paint_hints(instruction: PaintHints, image: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
    hints = plan.entries[instruction.step].step
    lab = _lab.rgb_to_lab(image if image.dtype == torch.uint8 else image.clamp(0, 1))
    sent, widest = send(hints, image.device, real_dtype(image)), int(hints.side.max(initial=0))
    inputs = _hints.paint_hints(lab, sent.top, sent.left, sent.side, mask=hints.mask, max_size=widest)
    target = lab[:, 1:] / _lab.AB_SCALE
    if sent.revealed is not None:
        everything = torch.cat([inputs[:, :1], target, torch.ones_like(inputs[:, 3:])], dim=1)
        inputs = everything.where(unsqueeze_like(sent.revealed, inputs), inputs)
    return inputs, target
