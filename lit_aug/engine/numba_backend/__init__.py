"""The tuned CPU back end. It takes a few images at a time through a whole stage, while they are in cache.

What has no kernel (doubles, complex images, turned nearest or bicubic sampling, most `Apply` steps) goes to torch.
"""

from lit_aug.engine.numba_backend.hints import paint_hints
from lit_aug.engine.numba_backend.stage import run_stage, runs_on

__all__ = ["paint_hints", "run_stage", "runs_on"]
