"""Joins what the ranks have found, also when some have found nothing. Every rank must make the same calls."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_aug.compat.metrics import is_joined_before_gathering
from lit_aug.datamodules.ranks import from_all_ranks


def computed(metric: Metric, across_ranks: bool) -> Any:
    """The metric's value. A Trainer with one device may run in one rank of a finished job, and must ask no other."""
    for part in metric.modules():
        if isinstance(part, Metric) and across_ranks:
            part.dist_sync_fn = part.dist_sync_fn or _gather
            _pad_lists(part)
        elif isinstance(part, Metric):
            part.distributed_available_fn = lambda: False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The ``compute`` method")  # a rank that had only padding
        return metric.compute()


def _pad_lists(metric: Metric) -> None:
    """torchmetrics gathers a list that it does not join item by item, and would wait for a shorter one for ever."""
    for name, state in metric.metric_state.items():
        if isinstance(state, list) and not is_joined_before_gathering(metric, name):
            longest = max(from_all_ranks(len(state), metric.process_group))
            state += [torch.empty(0, device=metric.device)] * (longest - len(state))


def _gather(state: Tensor, group: Any = None) -> list[Tensor]:
    """Leaves out the placeholder of a rank without samples, whose dtype would abort torchmetrics' own gather."""
    states = from_all_ranks(state.cpu(), group)
    return [each.to(state.device) for each in [each for each in states if each.numel()] or states]
