"""Where a training step's time goes."""

from lit_aug.callbacks.profiler.callback import PipelineProfiler

__all__ = ["PipelineProfiler"]
