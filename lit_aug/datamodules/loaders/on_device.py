"""A whole dataset on the device, from which a batch is one gather per item."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.compat.tv_tensors import wrapped_like
from lit_aug.core.batch import Parts
from lit_aug.core.errors import DataError
from lit_aug.core.images import plain
from lit_aug.core.nested import Key
from lit_aug.core.roles import ON_HOST, Roles
from lit_aug.datamodules.envelope import checked_on_host
from lit_aug.datasets.images.arrays import picture_tensor
from lit_aug.datasets.images.collate import collate
from lit_aug.datasets.resources import free_memory

_MAX_SHARE = 0.5  # of the free memory; the model needs the rest


class DeviceDataset:
    """Batches equal those that `collate` makes of the same samples.

    Args:
        samples: One for each index, or the error that it gave.
        count: How many there are.
        on_host: The roles whose items stay on the host, where a pipeline looks at them.
    """

    def __init__(
        self, samples: Iterable[Any], count: int, roles: Roles | None, device: torch.device, on_host: Sequence[str] = ()
    ) -> None:
        self.count, self.roles, self.device = count, roles, device
        self.errors: dict[int, DataError] = {}
        kept, largest, room = [], np.ones(1, np.int64), _MAX_SHARE * _free_bytes(device)
        for index, sample in enumerate(samples):
            if isinstance(sample, DataError):
                self.errors[index] = sample
                continue
            kept.append(sample)
            image = picture_tensor(Parts(sample, roles, is_sample=True))
            largest = np.maximum(largest, image.shape)
            if (needed := count * math.prod(largest.tolist()) * image.element_size()) > room:
                raise DataError(
                    f"on_device needs at least {needed / 1e6:,.0f} MB for {count} images, and {device} has room for "
                    f"{room / 1e6:,.0f} MB; leave it out, or load smaller images"
                )
        if not kept:
            raise DataError(f"none of the {count} samples can be read; the first: {self.errors[0]}")
        self._rows = np.cumsum([index not in self.errors for index in range(count)]) - 1
        with torch.inference_mode(False):  # it may be made in validation, and used with gradients
            batch, sizes = collate(kept, roles)
            if isinstance(sizes, dict):
                raise DataError(f"on_device needs each item of PerItem in one size, but {list(sizes)} have several")
            self.finding = checked_on_host(batch, roles, sizes)
            parted = [Parts(sample, roles, is_sample=True) for sample in kept]
            self._roles = {key: role.replace("video", "image") for key, role in parted[0].exact_roles.items()}
            parts = Parts(batch, parted[0].exact_roles)
            self._pictures = [] if sizes is None else parts.keys("image", "mask", "paired")
            self._gathered = {
                key: item if parts.roles.get(key) in (*on_host, *ON_HOST) else item.to(device)
                for key, item in parts.items.items()
                if isinstance(item, Tensor)
            }
        self._canvas = parts.image.shape[-1]
        # Text and lists stay with the host, and so does a copy of the boxes, which tells the lists that are theirs.
        moved = self._gathered.keys() - parts.keys("boxes")
        self._rest = [_without(sample, moved) for sample in parted]

    def take(self, indices: list[int]) -> tuple[Any, Tensor | None]:
        rows = torch.from_numpy(self._rows[indices])
        batch, sizes = collate([self._rest[row] for row in rows.tolist()], self._roles)
        parts, on_device = Parts(batch, self._roles), rows.to(self.device, non_blocking=True)
        window = parts.image.shape[2:]
        for key, whole in self._gathered.items():
            part, index = plain(whole), rows if whole.is_cpu else on_device
            if key in self._pictures:
                corner: Any = (..., *(slice(side * whole.shape[-1] // self._canvas) for side in window))
                part = part[corner]
            if part.dtype == torch.uint16:  # which has no gather
                parts.items[key] = part.view(torch.int16).index_select(0, index).view(torch.uint16)
            else:
                parts.items[key] = wrapped_like(part.index_select(0, index), whole)
        return parts.rebuild(), sizes


def _without(sample: Parts, keys: Iterable[Key]) -> Any:
    """The sample without those items. An image without channels keeps its size."""
    size = picture_tensor(sample).shape[1 + sample.is_clip :]
    sample.items |= dict.fromkeys(keys) | {sample.image_key: torch.empty(0, *size, device="cpu")}
    return sample.rebuild()


def _free_bytes(device: torch.device) -> float:
    """The set is put together on the host, so it must fit there too."""
    host = free_memory()
    return min(host, torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else host
