"""The insides of a torchmetrics metric."""

from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


def is_joined_before_gathering(metric: Metric, state: str) -> bool:
    """Whether the list `state` crosses between ranks as one tensor, and not item by item."""
    return metric._reductions[state] is dim_zero_cat


def reduced(metric: Metric, state: str, stacked: Tensor) -> Tensor:
    """The ranks' values of the tensor `state`, joined as the metric has declared."""
    reduce = metric._reductions[state]
    return stacked if reduce is None else reduce(stacked)  # type: ignore[operator]
