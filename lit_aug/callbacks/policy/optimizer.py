"""Steps the parameters of policies on the host, alike on every rank."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import distributed, nn

from lit_aug.core.errors import DataError
from lit_aug.datamodules.ranks import host_group
from lit_aug.transforms import LearnablePolicy


class PolicyOptimizer:
    """AdamW for the logits and for the magnitudes of `policies`."""

    def __init__(self, policies: list[LearnablePolicy]) -> None:
        self.policies = policies
        groups = [[policy.logits for policy in policies], [policy.magnitudes for policy in policies]]
        self._adam = torch.optim.AdamW([{"params": group} for group in groups])

    def parameters(self) -> Iterator[nn.Parameter]:
        return (each for policy in self.policies for each in policy.parameters())

    def state_dict(self) -> dict[str, Any]:
        return {"policies": [policy.state_dict() for policy in self.policies], "adam": self._adam.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stored = [each["_extra_state"] for each in state_dict["policies"]]
        if stored != (expected := [policy.get_extra_state() for policy in self.policies]):
            raise DataError(f"the checkpoint's policies have the ops {stored}, but train_transform's have {expected}")
        for policy, state in zip(self.policies, state_dict["policies"], strict=True):
            policy.load_state_dict(state)
        self._adam.load_state_dict(state_dict["adam"])

    def zero_grad(self) -> None:
        self._adam.zero_grad()

    def has_finite_gradients(self) -> bool:
        return all(each.grad is None or each.grad.isfinite().all() for each in self.parameters())

    def average_gradients(self, is_scored: bool, across_ranks: bool) -> bool:
        """Over the ranks that have scored a batch; returns whether any has. Every rank must call this."""
        parameters = list(self.parameters())
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        total = torch.cat([*gradients, gradients[0].new_ones(1)])
        if not is_scored:
            total.zero_()
        if across_ranks:
            distributed.all_reduce(total, group=host_group())
        if total[-1] == 0:
            return False
        for parameter, gradient in zip(parameters, total[:-1].split(list(map(len, parameters))), strict=True):
            parameter.grad = gradient / total[-1] if parameter.requires_grad else None
        return True

    def step(self, lr: float, decay: float, magnitude_lr: float | None) -> None:
        """Without `magnitude_lr` the magnitudes, and Adam's memory of them, stay as they are."""
        logits, magnitudes = self._adam.param_groups
        logits.update(lr=lr, weight_decay=decay)
        magnitudes.update(lr=magnitude_lr or 0, weight_decay=0)
        for parameter in magnitudes["params"] if magnitude_lr is None else ():
            parameter.grad = None
        self._adam.step()
        for policy in self.policies:
            policy.magnitudes.detach().clamp_(0, 1)
