"""Drops the boxes that have left the image, with all that belongs to them."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.compat.tv_tensors import wrapped_like
from lit_aug.core import checks, memory
from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import plain
from lit_aug.core.nested import Key, rebuilt
from lit_aug.core.roles import ON_HOST, is_about_objects, is_image_size
from lit_aug.engine import Step
from lit_aug.engine.frame import frame_of
from lit_aug.engine.targets.checks import check_points
from lit_aug.engine.targets.formats import box_format, to_corners
from lit_aug.engine.transfer import send
from lit_aug.transforms._base import Transform
from lit_aug.transforms._context import Context
from lit_aug.transforms._markers import NO_PROBABILITY


class SanitizeBoundingBoxes(Transform):
    """Drop the boxes that have left the image or become too small, with their labels, masks and keypoints.

    It acts on the pipeline's result, wherever it stands. To the boxes belong the items that `labels_getter` names, and
    beside them `(N, K, 2)` keypoints and those with the usual names, such as `labels`, `masks`, `area` and `iscrowd`.
    Any other item with an entry for each box is an error, unless its role is `"ignore"`. All of them come back as lists
    with a tensor for each sample. Counting needs the boxes on the host, so data modules keep them there until now;
    boxes that you have moved to a GPU yourself make the host wait. Of a clip's `(T, N, 4)` boxes, an object is dropped
    if no frame shows it. Its keypoints are `(T, N, K, 2)`, and its other items have the objects on their first axis.

    Args:
        min_size: The shortest side that stays, in pixels.
        min_area: The smallest area that stays, in square pixels.
        labels_getter: Further items that belong to the boxes: a key, a list of keys, or a function that picks such
            items from the batch.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> target = {"boxes": torch.tensor([[0.0, 0, 2, 2], [4, 4, 8, 8]]), "labels": torch.tensor([7, 9])}
        >>> _, (target,) = T.Compose([T.CenterCrop(4), T.SanitizeBoundingBoxes()])(torch.rand(1, 3, 10, 10), [target])
        >>> target
        {'boxes': tensor([[1., 1., 4., 4.]]), 'labels': tensor([9])}
    """

    is_preprocessing = False
    reads = ("boxes",)
    _fixed = NO_PROBABILITY

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: Any = "default") -> None:
        super().__init__()
        self.min_size = checks.number("min_size", min_size, 0)
        self.min_area = checks.number("min_area", min_area, 0)
        if not (callable(labels_getter) or all(isinstance(key, int | str) for key in checks.items(labels_getter))):
            raise InputError(f"labels_getter must be 'default', keys or a function of the batch, got {labels_getter!r}")
        self.labels_getter = labels_getter if callable(labels_getter) else copy.copy(labels_getter)

    def extend(self, context: Context) -> None:
        Step(rows=context.rows).require_all_rows(self.name)
        context.afterwards.append(self._drop)

    def _drop(self, parts: Parts) -> None:
        claimed = set(parts.keys("image", "boxes", "paired", *ON_HOST, "ignore"))
        named = self._named(parts)
        for key in parts.keys("boxes"):
            if not isinstance(parts.image, Tensor):
                raise InputError(f"the views of MultiView share their labels, so {self.name} cannot drop any")
            boxes, variant = parts.items[key], parts.variants.get(key, "boxes")
            if not parts.is_checked:  # by geometry, after which a box may be a sliver
                check_points(parts, key, frame_of(parts.image, None, dims=parts.dims).sizes, may_read=True)
            if isinstance(boxes, Tensor) and boxes.ndim == 2:
                raise InputError(f"{self.name} needs boxes of shape (B, N, 4) or a list, got {tuple(boxes.shape)}")
            dims, layout = parts.dims, box_format(boxes, variant)
            has_frames = len(boxes) > 0 and boxes[0].ndim == 3
            if has_frames:  # an object stays if any frame shows it
                boxes = [each.transpose(0, 1) for each in boxes]
            counts = [len(each) for each in boxes]
            shown = self._kept(_joined(boxes)[..., : 2 * dims].detach().cpu(), layout)
            kept: Any = shown.any(axis=1) if has_frames else shown
            siblings, groups = parts.siblings(key), parts.keys("boxes")
            for each in parts.items:
                if each in claimed or (is_image_size(each) and each not in named):
                    continue
                if each not in siblings and any(each in parts.siblings(other) for other in groups):
                    continue  # it lies with other boxes
                item, role = parts.items[each], parts.roles.get(each)
                if isinstance(boxes, Tensor) and _is_transposed_by_collate(item, counts):
                    raise InputError(
                        f"{each!r} looks like lists that torch has stacked inside out, so {self.name} cannot cut it. "
                        f"Give it as a tensor for each sample, or pass roles={{{each!r}: 'ignore'}}"
                    )
                is_poses = role == "keypoints" and item is not None and _rank(item[0]) in (3, 3 + has_frames)
                if swaps := is_poses and _rank(item[0]) == 4:  # frames come first, as in the boxes
                    item = [sample.transpose(0, 1) for sample in item]
                is_usual = is_about_objects(each) or is_poses
                belongs = each in named or (each in siblings and is_usual)
                has_one_owner = len(groups) == 1 or (each in siblings and set(groups).isdisjoint(siblings))
                cutter = _Cutter(each, kept, counts, belongs and has_one_owner)
                cut = cutter.cut(item, dims + 1 if role == "mask" else 1)
                if cutter.is_sure:
                    parts.items[each] = [sample.transpose(0, 1) for sample in cut] if swaps else cut
                elif cut is not item and any(counts):
                    raise InputError(self._doubt(each, has_one_owner))
            if has_frames:
                flags = send(shown[..., None], boxes[0].device, torch.float32)
                boxes = _filtered((_joined(boxes) * flags).split(counts), kept, counts, parts.image.device)
                parts.items[key] = [each.transpose(0, 1) for each in boxes]
            else:
                parts.items[key] = _filtered(boxes, kept, counts, parts.image.device)

    def _named(self, parts: Parts) -> list[Key]:
        if callable(self.labels_getter):
            picked = self.labels_getter(parts.rebuild())
            picked = [picked, *picked] if isinstance(picked, list | tuple) else [picked]
            return [key for key, item in parts.items.items() if any(item is each for each in picked)]
        keys = [] if self.labels_getter == "default" else list(checks.items(self.labels_getter))
        if missing := [key for key in keys if key not in parts.items]:
            raise InputError(f"labels_getter names {missing[0]!r}, but the batch has only {list(parts.items)}")
        return keys

    def _doubt(self, key: Key, has_one_owner: bool) -> str:
        advice = f"Pass {self.name}(labels_getter={key!r}) if it belongs to the boxes"
        if not has_one_owner:
            advice = "If it belongs to one group of boxes, put the two into a dict of their own"
        return (
            f"{key!r} has as many entries as there are boxes, but may be about the whole picture. {advice}, or else "
            f"pass roles={{{key!r}: 'ignore'}}"
        )

    def _kept(self, boxes: Tensor, layout: str) -> NDArray:
        low, high = to_corners(boxes.double(), layout, -1).chunk(2, -1)
        sides = (high - low).numpy()
        return ((sides >= self.min_size) & (sides > 0)).all(axis=-1) & (sides.prod(axis=-1) >= self.min_area)


class _Cutter(NamedTuple):
    """For the batch's item `key`. If it `is_sure` to belong to the boxes, another number of entries is an error."""

    key: Key
    kept: NDArray
    counts: list[int]
    is_sure: bool

    def cut(self, samples: Any, rank: int = 1) -> Any:
        """Without the dropped boxes' entries, also inside dicts. What has none for each box is returned as it is."""
        if isinstance(samples, Mapping):
            new = {name: each if is_image_size(name) else self.cut(each) for name, each in samples.items()}
            return samples if all(new[name] is samples[name] for name in new) else rebuilt(samples, new)
        if not isinstance(samples, Tensor | np.ndarray | list | tuple) or getattr(samples, "ndim", 1) == 0:
            return samples
        if isinstance(samples, list | tuple) and all(isinstance(each, Mapping) for each in samples):
            columns = {name: [each.get(name, ()) for each in samples] for each in samples for name in each}
            if (new := self.cut(columns)) is columns:
                return samples
            return [rebuilt(each, {name: new[name][row] for name in each}) for row, each in enumerate(samples)]
        lengths = [len(each) if _rank(each) >= rank else None for each in samples]
        if lengths == self.counts:
            return _filtered(samples, self.kept, self.counts, None)
        if self.is_sure and set(lengths) != {None}:
            raise InputError(
                f"{self.key!r} must have an entry for each box, {self.counts!r:.100}, got {lengths!r:.100}. If it is "
                f"about the whole picture, pass roles={{{self.key!r}: 'ignore'}}"
            )
        return samples


def _rank(sample: Any) -> int:
    return getattr(sample, "ndim", isinstance(sample, list | tuple))


def _is_transposed_by_collate(item: Any, counts: list[int]) -> bool:
    """Whether it has a column of samples for each box, as `default_collate` makes of Python lists."""

    def is_column(each: Any) -> bool:
        is_text = type(each) is tuple and all(isinstance(name, str) for name in each)
        return (is_text or (isinstance(each, Tensor) and each.ndim == 1)) and len(each) == len(counts)

    return type(item) is list and len(item) == counts[0] and sum(counts) > 1 and all(map(is_column, item))


def _joined(samples: Any) -> Tensor:
    return plain(samples).flatten(0, 1) if isinstance(samples, Tensor) else torch.cat([plain(each) for each in samples])


def _filtered(samples: Any, kept: NDArray, counts: list[int], device: torch.device | None) -> Sequence[Any]:
    flags = np.split(kept, np.cumsum(counts)[:-1])
    if not all(isinstance(each, Tensor) for each in samples):
        return [
            each[own] if isinstance(each, np.ndarray | Tensor) else list(itertools.compress(each, own))
            for each, own in zip(samples, flags, strict=True)
        ]
    if samples[0].ndim > 2 and device is None:
        return _without_masks(samples, flags)
    joined = _joined(samples)
    joined = joined.index_select(0, send(np.flatnonzero(kept), joined.device, torch.float32))
    joined = joined if device is None else joined.to(device, non_blocking=device.type == "cuda")
    return list(map(wrapped_like, joined.split([int(own.sum()) for own in flags]), samples))


def _without_masks(samples: Any, flags: list[NDArray]) -> list[Tensor]:
    """Masks are large, so only the samples that lose some are copied, and those in one op."""
    results, rows = list(samples), [row for row, own in enumerate(flags) if not own.all()]
    if rows:
        planes = [plain(samples[row])[n : n + 1] for row in rows for n in np.flatnonzero(flags[row]).tolist()]
        pieces = memory.joined([plain(samples[0])[:0], *planes]).split([int(flags[row].sum()) for row in rows])
        for row, piece in zip(rows, pieces, strict=True):
            results[row] = wrapped_like(piece, samples[row])
    return results
