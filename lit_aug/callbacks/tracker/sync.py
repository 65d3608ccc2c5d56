"""Joins what the ranks have found, also when some have found nothing. Every rank must make the same calls."""

import warnings
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_aug.compat.metrics import is_joined_before_gathering, reduced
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


def join_states(metric: Metric) -> None:
    """Give a metric on the host the state that it would have if one process had seen all samples.

    torchmetrics' own way sends a list entry by entry, and fails if the ranks have different numbers of them. Entries
    are taken from the ranks in turn, as the samples were dealt out, since COCO breaks ties of scores by their order.
    """
    for part in metric.modules():
        if not isinstance(part, Metric):
            continue
        for name, state in part.metric_state.items():
            states: list[Any] = from_all_ranks(state, part.process_group)
            if isinstance(state, list):
                setattr(part, name, [each for turn in zip_longest(*states) for each in turn if each is not None])
            else:
                setattr(part, name, reduced(part, name, torch.stack(states)))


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
