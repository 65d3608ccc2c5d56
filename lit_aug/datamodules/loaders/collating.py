"""The worker's side of any dataset: readies the samples, stacks them, and puts the batch in an envelope."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from lit_aug.compat.tv_tensors import kind_of
from lit_aug.core.batch import Parts
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.images import refuse_video
from lit_aug.core.nested import fields_of
from lit_aug.core.roles import Roles
from lit_aug.datamodules.envelope import Envelope, image_of
from lit_aug.datasets.images.collate import collate
from lit_aug.datasets.images.objects import with_empty_objects
from lit_aug.datasets.images.samples import holds_encoded, loaded


class ReadOptions(NamedTuple):
    """What the data module wants of one loader's samples."""

    split: str
    roles: Roles | None = None
    load_size: int | None = None
    skips_damaged: bool = False
    on_device: bool = False
    repeats: int = 1


class Collator:
    """A `collate_fn` that gives an envelope. Without a function of the user's, it takes mixed sizes too.

    If the loader pins, `pins` has the pictures put straight into pinned memory, which saves a copy.
    """

    def __init__(self, reading: ReadOptions, collate_fn: Callable | None, pins: bool = False) -> None:
        self.split, self.roles, self.load_size = reading.split, reading.roles, reading.load_size
        self.pins = pins and torch.cuda.is_available()
        self.collate_fn = collate_fn
        self.is_default = collate_fn in (None, default_collate)
        self.keeps_photos = self.is_default and self.load_size is None  # so `Photos` can pack a batch by itself

    def __call__(self, samples: Any) -> Envelope:
        return self.stack(self.prepared(samples))

    def prepared(self, samples: Iterable[Any], indices: Sequence[int] = ()) -> list[Any]:
        """Decoded and shrunk one at a time, so that a batch is never in memory at its full size."""
        return list(map(self._prepared, samples, itertools.chain(indices, itertools.repeat(None))))

    def stack(self, samples: Any, in_colour: bool = False) -> Envelope:
        if self.collate_fn is not None and isinstance(samples, list) and samples:
            refuse_video(image_of(samples[0], self.roles))  # stacking would make it look like a volume
        needs_ours = self.collate_fn is default_collate and self._default_collate_fails(samples)
        if self.collate_fn is not None and not needs_ours:
            return Envelope(self.collate_fn(samples), self.split)
        pinned = self.pins and get_worker_info() is None
        return self.wrap(*collate(samples, self.roles, in_colour, flat=True, pinned=pinned))

    def wrap(self, batch: Any, sizes: Tensor | None) -> Envelope:
        # A list, as from any DataLoader: hooks assign to its items.
        return Envelope(list(batch) if type(batch) is tuple else batch, self.split, sizes=sizes)

    def _prepared(self, sample: Any, index: int | None) -> Any:
        # A collate_fn of the user's that is given bytes expects them.
        if self.load_size is None and not (self.is_default and self._is_encoded(sample)):
            return sample
        if sample is None:  # for a collate_fn that drops such samples
            return None
        if not self.is_default and (holds_encoded(sample) or image_of(sample, self.roles) is None):
            raise InputError(
                "load_size shrinks each sample before the collate_fn gets it, so the samples must hold decoded "
                "pictures, under the keys that roles= names; leave out load_size or the collate_fn"
            )
        try:
            return loaded(sample, self.roles, self.load_size)
        except DataError as error:
            name = (fields_of(sample) or {}).get("__key__", index)  # as WebDataset names it
            where = f"a {self.split} sample" if name is None else f"{self.split} sample {name}"
            raise type(error)(f"{where}: {error}") from None

    def _is_encoded(self, sample: Any) -> bool:
        return holds_encoded(sample) and image_of(sample, self.roles) is not None

    def _default_collate_fails(self, samples: Sequence[Any]) -> bool:
        """Whether torch's own function would fail: on PIL images or mixed sizes, or by garbling a target."""
        first = image_of(samples[0], self.roles)
        if isinstance(first, Tensor | np.ndarray) and first.ndim > 2:
            parts = Parts(with_empty_objects(samples, self.roles)[1], self.roles, is_sample=True)
            is_typed = any(kind_of(parts.items[key]) for key in parts.keys("mask", "boxes", "keypoints"))
            has_lists = bool(parts.keys("boxes")) and any(
                isinstance(each, list | tuple) for each in parts.items.values()
            )
            return is_typed or has_lists or parts.is_nested or len({_shapes(sample) for sample in samples}) > 1
        return isinstance(first, Image.Image)


def _shapes(sample: Any) -> tuple[Any, ...]:
    return tuple(getattr(item, "shape", None) for item in (fields_of(sample) or {0: sample}).values())
