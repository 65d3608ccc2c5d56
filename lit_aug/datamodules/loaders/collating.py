"""The worker's side of any dataset: readies the samples, gathers them, and copies the batch into an envelope."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from lit_aug.compat.tv_tensors import kind_of
from lit_aug.core.batch import Parts
from lit_aug.core.errors import DataError, InputError
from lit_aug.core.images import plain
from lit_aug.core.nested import fields_of, rebuilt
from lit_aug.core.roles import Roles
from lit_aug.datamodules.envelope import Envelope, image_of
from lit_aug.datamodules.loaders.buffers import Pool
from lit_aug.datasets.images.collate import InColour, gather, unread
from lit_aug.datasets.images.objects import with_empty_objects
from lit_aug.datasets.images.samples import holds_encoded, loaded
from lit_aug.datasets.images.unread import read_pictures
from lit_aug.datasets.metadata import label_flags, label_list_width


class ReadOptions(NamedTuple):
    """What the data module wants of one loader's samples."""

    split: str
    roles: Roles | None = None
    load_size: int | None = None
    skips_damaged: bool = False
    on_device: bool = False
    repeats: int = 1
    cache: str | None = None  # "auto" or "memory"
    is_raw: bool = False  # whether a user's hook gets the batch before the pipeline
    takes_any_channels: bool = False  # whether the pipeline gives grey and colour batches the same channels
    is_for_cuda: bool = False
    on_host: tuple[str, ...] = ()  # the roles whose items a pipeline looks at


class Collator:
    """A `collate_fn` that gives an envelope. Without a function of the user's, it takes mixed sizes too.

    If the loader pins, `pins` has the pictures put straight into pinned memory, which saves a copy.
    """

    def __init__(
        self, reading: ReadOptions, collate_fn: Callable | None, pins: bool = False, dataset: Any = None
    ) -> None:
        self.split, self.roles, self.load_size = reading.split, reading.roles, reading.load_size
        # A user's own transfer would not tell when the device is done with a buffer.
        self.pool = Pool(pins and reading.is_for_cuda and not reading.is_raw)
        self.collate_fn = collate_fn
        self.is_default = collate_fn in (None, default_collate)
        self.always_gathers, self.takes_any_channels = collate_fn is None, reading.takes_any_channels
        self._has_met_colour = False
        self._label_width = label_list_width(dataset, self.roles) if self.is_default else 0

    def __call__(self, samples: Any) -> Envelope:
        """For a stream, which is in colour from its first colour picture on."""
        envelope = self.gathered(self.prepared(samples), lambda has_colour: has_colour or self._has_met_colour)
        self._has_met_colour |= envelope.channels == 3
        return self.pool.parcel(self.read(envelope))

    def prepared(self, samples: Iterable[Any], indices: Sequence[int] = ()) -> list[Any]:
        """Decoded and shrunk one at a time, so that a batch is never in memory at its full size."""
        return list(map(self._prepared, samples, itertools.chain(indices, itertools.repeat(None))))

    def gathered(self, samples: Any, in_colour: InColour) -> Envelope:
        """The batch, with `Unread` pictures unless a function of the user's has made it."""
        if self.collate_fn is not None and not self.is_default:
            batch = self.collate_fn(samples)
            if isinstance(samples, list) and samples and kind_of(image_of(samples[0], self.roles)) == "Video":
                self._check_is_video(batch)
            return Envelope(batch, self.split)
        if self.always_gathers or self._default_collate_fails(samples):
            envelope = self.wrap(*gather(samples, self.roles, in_colour))
        else:
            envelope = self._as_torch_collates(samples, in_colour)
        if getattr(image := image_of(envelope.contents, self.roles), "ndim", 0) == 4 and not self.takes_any_channels:
            envelope.channels = image.shape[1]
        return envelope

    def wrap(self, batch: Any, sizes: Any) -> Envelope:
        # A list, as from any DataLoader: hooks assign to its items.
        return Envelope(list(batch) if type(batch) is tuple else batch, self.split, sizes=sizes)

    def read(self, envelope: Envelope) -> Envelope:
        """Copy the pictures, or the windows that are cut from them, into one buffer."""
        windows, whole = envelope.cut or (None, None)
        return envelope.holding(read_pictures(envelope.contents, windows, whole, self.pool.take))

    def _check_is_video(self, batch: Any) -> None:
        """Stacking takes torchvision's type away, after which clips look like volumes."""
        if getattr(image_of(batch, self.roles), "ndim", 0) == 5 and not Parts(batch, self.roles).clips:
            raise InputError(
                "the samples are of torchvision's type Video, which the collate_fn's batch has lost; give the "
                "pipeline their role, as in Compose(roles={0: 'video'})"
            )

    def _prepared(self, sample: Any, index: int | None) -> Any:
        if self._label_width:
            parts = Parts(sample, self.roles, is_sample=True)
            parts.items |= {key: label_flags(parts.items[key], self._label_width) for key in parts.keys("label")[:1]}
            sample = parts.rebuild()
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

    def _as_torch_collates(self, samples: list[Any], in_colour: InColour) -> Envelope:
        """For a user's DataLoader, whose other items must come as they always have."""
        if not _is_picture(image := image_of(samples[0], self.roles), 3):
            return Envelope(default_collate(samples), self.split)
        parts = Parts(samples[0], self.roles, is_sample=True)
        if parts.container is None or (len(image) == 1 and image.ndim == 3 and in_colour(False)):
            return self.wrap(*gather(samples, self.roles, in_colour))
        rows, dims = [fields_of(sample) or {} for sample in samples], image.ndim - 1
        keys = [key for key in parts.keys("image", "mask", "paired") if _is_picture(parts.items[key], dims)]
        keys = [key for key in keys if len({getattr(row[key], "dtype", None) for row in rows}) == 1]
        if parts.keys("image")[0] not in keys:  # torch finds the dtype that holds them all
            return Envelope(default_collate(samples), self.split)
        blanks = dict.fromkeys(keys, "")
        batch = default_collate([rebuilt(sample, row | blanks) for sample, row in zip(samples, rows, strict=True)])
        pictures = {key: unread([plain(row[key]) for row in rows], parts.roles[key], dims) for key in keys}
        return Envelope(rebuilt(batch, (fields_of(batch) or {}) | pictures), self.split)

    def _default_collate_fails(self, samples: Sequence[Any]) -> bool:
        """Whether torch's own function would fail: on PIL images or mixed sizes, or by garbling a target."""
        first = image_of(samples[0], self.roles)
        if first is not None and ((own := Parts(samples[0], self.roles, is_sample=True)).clips or own.images):
            return True
        if isinstance(first, Tensor | np.ndarray) and first.ndim > 2:
            parts = Parts(with_empty_objects(samples, self.roles)[1], self.roles, is_sample=True)
            is_typed = any(kind_of(parts.items[key]) for key in parts.keys("mask", "boxes", "keypoints"))
            has_lists = bool(parts.keys("boxes")) and any(
                isinstance(each, list | tuple) for each in parts.items.values()
            )
            return is_typed or has_lists or parts.is_nested or len({_shapes(sample) for sample in samples}) > 1
        if isinstance(first, list | tuple) and first and isinstance(first[0], Image.Image):
            raise InputError("a sample has several PIL images as its image; give one, and crop it with T.MultiView")
        return isinstance(first, Image.Image)


def check_channels(envelope: Envelope, earlier: int | None) -> int | None:
    """Refuse a loader that gives grey batches and colour ones. Returns the channels of its batches so far."""
    if {earlier, envelope.channels} == {1, 3}:
        raise grey_and_colour(envelope.split)
    return envelope.channels or earlier


def grey_and_colour(split: str) -> InputError:
    return InputError(
        f"the {split} images are grey with a few in colour, so some batches would have one channel and others three. "
        'Convert them all in the dataset, with image.convert("L") or image.convert("RGB")'
    )


def _is_picture(item: Any, min_dims: int) -> bool:
    """Other subclasses, such as MONAI's, collate in ways of their own."""
    return (type(item) is Tensor or kind_of(item) == "Image") and item.ndim >= min_dims and item.numel() > 0


def _shapes(sample: Any) -> tuple[Any, ...]:
    return tuple(getattr(item, "shape", None) for item in (fields_of(sample) or {0: sample}).values())
