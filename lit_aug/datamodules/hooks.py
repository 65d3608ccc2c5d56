"""The batch hooks that users have written, and the cast to the Trainer's precision."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lit_aug.compat.lightning import is_overridden
from lit_aug.core.batch import Parts
from lit_aug.core.nested import fields_of
from lit_aug.core.roles import ON_HOST
from lit_aug.datamodules.envelope import Envelope, image_of, rewrapped, unwrapped, with_fields


class BatchHooks:
    """Lightning drops a module's hooks in favour of the data module's, so they are called from there.

    Args:
        trainer: None outside one.
        owners: Those who may have hooks, in their order.
    """

    def __init__(self, trainer: Trainer | None, owners: Sequence[Any]) -> None:
        self.trainer, self.owners = trainer, owners

    @property
    def see_raw_batches(self) -> bool:
        """Whether one of them comes before the pipeline, and so must get whole pictures."""
        return self.has("on_before_batch_transfer") or self.has("transfer_batch_to_device")

    def has(self, name: str) -> bool:
        return bool(self._overridden(name))

    def before_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        for hook in self._overridden("on_before_batch_transfer"):
            batch = rewrapped(batch, hook(unwrapped(batch), dataloader_idx))
        return batch

    def transfer(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """`NotImplemented` if the transfer is left to us."""
        hooks = self._overridden("transfer_batch_to_device")
        return rewrapped(batch, hooks[0](unwrapped(batch), device, dataloader_idx)) if hooks else NotImplemented

    def after_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        for hook in self._overridden("on_after_batch_transfer"):
            batch = hook(batch, dataloader_idx)
        return batch

    def in_precision(self, batch: Any, envelope: Envelope) -> Any:
        """Cast what the pipeline made of `envelope`. Lightning skips this for an envelope."""
        if self.trainer is None or self.trainer.precision == "32-true":
            return batch
        cast, pipeline = self.trainer.precision_plugin.convert_input, envelope.pipeline
        if fields_of(batch) is None or image_of(envelope.contents, envelope.roles) is None:
            return cast(batch)
        raw = Parts(envelope.contents, envelope.roles)
        exact = raw.keys("boxes", "keypoints", "mask", *ON_HOST)
        exact += [key for key in raw.keys("label") if _is_integer(raw.items[key])]  # mixing may have made them soft
        paired = isinstance(batch, tuple) and pipeline and any(each.makes_target for each in pipeline.leaves())
        if paired or self.trainer.precision == "64-true":  # an image has taken the second place, or nothing is rounded
            exact = []
        if not exact or not raw.is_nested:
            return with_fields(batch, lambda key, item: item if key in exact else cast(item))
        parts = Parts(batch, raw.exact_roles)
        parts.items |= {key: cast(item) for key, item in parts.items.items() if key not in exact}
        return parts.rebuild()

    def _overridden(self, name: str) -> list[Any]:
        return [getattr(owner, name) for owner in self.owners if is_overridden(name, owner)]


def _is_integer(labels: Any) -> bool:
    return isinstance(labels, Tensor) and not labels.is_floating_point()
