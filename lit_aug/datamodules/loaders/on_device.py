"""A whole dataset on the device, from which a batch is one gather per item."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_aug.core.batch import Parts, Roles
from lit_aug.core.errors import DataError
from lit_aug.datasets.images.collate import collate, image_tensor, stacked_if_alike

_MAX_SHARE = 0.5  # of the free memory; the model needs the rest
_MEMORY_REPORT = Path("/proc/meminfo")


class DeviceDataset:
    """Batches equal those that `collate` makes of the same samples.

    Args:
        samples: One for each index, or the error that it gave.
        count: How many there are.
    """

    def __init__(self, samples: Iterable[Any], count: int, roles: Roles | None, device: torch.device) -> None:
        self.count, self.roles, self.device = count, roles, device
        self.errors: dict[int, DataError] = {}
        kept, largest, room = [], np.ones(1, np.int64), _MAX_SHARE * _free_bytes(device)
        for index, sample in enumerate(samples):
            if isinstance(sample, DataError):
                self.errors[index] = sample
                continue
            kept.append(sample)
            image = image_tensor(Parts(sample, roles).image)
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
            batch, self._sizes = collate(kept, roles)
            parts = Parts(batch, roles)
            for key, item in parts.items.items():
                if isinstance(item, Tensor):
                    parts.items[key] = item.to(device)
                elif key not in parts.keys("boxes", "keypoints"):  # text and nested items stay with the host
                    parts.items[key] = [Parts(sample, roles).items[key] for sample in kept]
            self._batch = parts.rebuild()

    def take(self, indices: list[int]) -> tuple[Any, Tensor | None]:
        rows, parts = torch.from_numpy(self._rows[indices]), Parts(self._batch, self.roles)
        sizes = None if self._sizes is None else self._sizes[rows]
        window: Any = () if sizes is None else tuple(map(slice, sizes.amax(0).tolist()))
        on_device, pictures = rows.to(self.device, non_blocking=True), parts.keys("image", "mask", "paired")
        for key, item in parts.items.items():
            if isinstance(item, Tensor):
                parts.items[key] = (item[(..., *window)] if key in pictures else item).index_select(0, on_device)
            else:
                parts.items[key] = stacked_if_alike([item[row] for row in rows.tolist()])
        return parts.rebuild(), None if sizes is None or (sizes == sizes[0]).all() else sizes


def _free_bytes(device: torch.device) -> float:
    """The set is put together on the host, so it must fit there too."""
    host = _free_on_host()
    return min(host, torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else host


def _free_on_host() -> float:
    """Where the system does not tell, all of its memory."""
    if _MEMORY_REPORT.exists() and (found := re.search(r"MemAvailable: *(\d+) kB", _MEMORY_REPORT.read_text())):
        return 1024 * int(found[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
