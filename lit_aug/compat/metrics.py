"""The insides of a torchmetrics metric."""

from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


def is_joined_before_gathering(metric: Metric, state: str) -> bool:
    """Whether the list `state` crosses between ranks as one tensor, and not item by item."""
    return metric._reductions[state] is dim_zero_cat
