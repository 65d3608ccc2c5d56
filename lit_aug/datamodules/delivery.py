"""A batch's way from its loader to the model."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lit_aug.compat.lightning import is_overridden
from lit_aug.core.batch import Parts
from lit_aug.core.nested import Key, fields_of
from lit_aug.core.roles import Roles
from lit_aug.datamodules.envelope import Envelope, image_of, moved, rewrapped, unwrapped, with_fields
from lit_aug.transforms import Compose

Observer = Callable[[Envelope], contextlib.AbstractContextManager[Any]]


class Augments(Protocol):
    def finish(self, envelope: Envelope, epoch: int) -> Any: ...

    def pipeline_for(self, envelope: Envelope, epoch: int) -> Compose | None: ...

    def pipelines_of(self, split: str, loader: Key | None = None) -> list[Compose]: ...

    def roles_for(self, split: str, loader: Key | None = None) -> Roles | None: ...


class Delivery:
    """The hooks before the transfer, the transfer, the pipeline, the cast to the precision, and the hooks after.

    Args:
        datamodule: Has the pipelines.
        trainer: None outside one.
        owners: Those whose own batch hooks Lightning drops in favour of the data module's, in their order.
    """

    def __init__(self, datamodule: Augments, trainer: Trainer | None, owners: Sequence[Any]) -> None:
        self.datamodule, self.trainer, self.owners = datamodule, trainer, owners

    def __call__(self, batch: Any, device: torch.device, dataloader_idx: int, epoch: int) -> Any:
        """The whole way, outside Lightning's loops."""
        batch = self.transfer(self.before_transfer(batch, dataloader_idx), device, dataloader_idx)
        return self.after_transfer(batch, dataloader_idx, epoch)

    def before_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        for hook in self._overridden("on_before_batch_transfer"):
            batch = rewrapped(batch, hook(unwrapped(batch), dataloader_idx))
        return batch

    def transfer(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if hooks := self._overridden("transfer_batch_to_device"):
            return rewrapped(batch, hooks[0](unwrapped(batch), device, dataloader_idx))
        if isinstance(batch, Envelope) and (on_host := self._read_on_host(batch)):
            parts = Parts(batch.contents, self._roles(batch))
            parts.items |= {
                key: moved(item, device) for key, item in parts.items.items() if key not in parts.keys(*on_host)
            }
            return batch.holding(parts.rebuild())
        return moved(batch, device)

    def after_transfer(self, batch: Any, dataloader_idx: int, epoch: int, observers: Iterable[Observer] = ()) -> Any:
        def augmented(envelope: Envelope) -> Any:
            envelope = envelope.with_an_id_for_each_row(self._roles(envelope))
            with contextlib.ExitStack() as observing:
                for observer in observers:
                    observing.enter_context(observer(envelope))
                finished = self.datamodule.finish(envelope, epoch)
            return self._in_precision(finished, envelope, epoch)

        batch = unwrapped(batch, augmented)
        for hook in self._overridden("on_after_batch_transfer"):
            batch = hook(batch, dataloader_idx)
        return batch

    def _in_precision(self, batch: Any, envelope: Envelope, epoch: int) -> Any:
        """Cast the batch to the Trainer's precision. Lightning skips this for an envelope."""
        if self.trainer is None or self.trainer.precision == "32-true":
            return batch
        cast, roles = self.trainer.precision_plugin.convert_input, self._roles(envelope)
        if fields_of(batch) is None or image_of(envelope.contents, roles) is None:
            return cast(batch)
        raw, pipeline = Parts(envelope.contents, roles), self.datamodule.pipeline_for(envelope, epoch)
        exact = raw.keys("boxes", "keypoints", "mask", "spacing")
        exact += [key for key in raw.keys("label") if _is_integer(raw.items[key])]  # mixing may have made them soft
        paired = isinstance(batch, tuple) and pipeline and any(each.makes_target for each in pipeline.leaves())
        if paired or self.trainer.precision == "64-true":  # an image has taken the second place, or nothing is rounded
            exact = []
        if not exact or not raw.is_nested:
            return with_fields(batch, lambda key, item: item if key in exact else cast(item))
        parts = Parts(batch, raw.exact_roles)
        parts.items |= {key: cast(item) for key, item in parts.items.items() if key not in exact}
        return parts.rebuild()

    def _read_on_host(self, envelope: Envelope) -> list[str]:
        """The roles whose values the pipeline decides by."""
        roles, pipelines = self._roles(envelope) or {}, self.datamodule.pipelines_of(envelope.split, envelope.loader)
        drops_boxes = pipelines and all(any(leaf.reads_boxes for leaf in each.leaves()) for each in pipelines)
        return ["spacing"] * ("spacing" in roles.values()) + ["boxes"] * bool(
            drops_boxes and envelope.contents is not None
        )

    def _roles(self, envelope: Envelope) -> Roles | None:
        return self.datamodule.roles_for(envelope.split, envelope.loader)

    def _overridden(self, name: str) -> list[Any]:
        return [getattr(owner, name) for owner in self.owners if is_overridden(name, owner)]


def _is_integer(labels: Any) -> bool:
    return isinstance(labels, Tensor) and not labels.is_floating_point()
