"""Callbacks. Those that observe a run leave its weights and its randomness as they are."""

from lit_aug.callbacks.graphs import GraphLogger, log_graph
from lit_aug.callbacks.hint_curve import HintCurve
from lit_aug.callbacks.mistakes import MistakeReport
from lit_aug.callbacks.policy import PolicyLearner
from lit_aug.callbacks.predictions import PredictionWriter
from lit_aug.callbacks.previews import BatchPreview, write_preview
from lit_aug.callbacks.profiler import PipelineProfiler
from lit_aug.callbacks.tracker import MetricTracker

__all__ = [
    "BatchPreview",
    "GraphLogger",
    "HintCurve",
    "MetricTracker",
    "MistakeReport",
    "PipelineProfiler",
    "PolicyLearner",
    "PredictionWriter",
    "log_graph",
    "write_preview",
]
