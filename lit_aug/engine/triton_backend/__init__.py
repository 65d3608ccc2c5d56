"""The tuned CUDA back end: resampling, colour and `Normalize` of RGB pictures in one kernel.

What has no kernel (other channel counts, volumes, doubles, turned nearest or bicubic sampling, other steps) goes to
torch.
"""

from lit_aug.engine.lab import paint_hints
from lit_aug.engine.triton_backend.stage import run_stage, runs_on

__all__ = ["paint_hints", "run_stage", "runs_on"]
