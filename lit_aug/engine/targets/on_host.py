"""A batch's masks and boxes as a transform finds them: on the host, and moved by the steps before it."""

import dataclasses
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.images import plain
from lit_aug.core.nested import Key, tensors_in
from lit_aug.core.ragged import Picture, Ragged, values_of
from lit_aug.core.roles import names_instances
from lit_aug.engine.describe import Description
from lit_aug.engine.frame import Frame
from lit_aug.engine.steps.base import Barrier, Step
from lit_aug.engine.steps.deformations import Deform
from lit_aug.engine.steps.geometry import Geometric
from lit_aug.engine.targets.formats import box_format, to_corners
from lit_aug.engine.targets.masks import moved_masks
from lit_aug.engine.targets.points import Leg


@dataclasses.dataclass(frozen=True, eq=False)
class HostTargets:
    """The `frame.targets` of a transform that names `"mask"` or `"boxes"` in its `reads`.

    A data module then keeps those items on the host until the pipeline has looked at them. Mixing is not seen here.

    Examples:
        >>> import numpy as np
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> from lit_aug.engine import Flip
        >>> class ObjectsToTheLeft(T.Transform):
        ...     reads = ("boxes",)
        ...     def describe(self, draw, frame):
        ...         if frame.targets is None:  # a dry run
        ...             return Flip(0)
        ...         return Flip(0, rows=frame.targets.boxes(self.name)[:, 0, 0] > frame.center[:, 0])
        >>> ObjectsToTheLeft()({"image": torch.rand(1, 3, 8, 8), "boxes": torch.tensor([[[6.0, 0, 8, 2]]])})["boxes"]
        tensor([[[0., 0., 2., 2.]]])
    """

    parts: Parts
    items: dict[Key, Any]  # as they came into the call
    frame: Frame  # likewise
    check: Callable[[], None]  # that they fit the image
    steps: tuple[Step, ...] = ()

    def after(self, step: Step) -> "HostTargets":
        """Any other step than a move only ends a resampling."""
        return dataclasses.replace(self, steps=(*self.steps, step if _moves(step) else Barrier()))

    def masks(self, name: str, rows: Sequence[int] | NDArray) -> list[NDArray]:
        """Give some samples' masks. Of several, it takes the first that is not named as instances.

        Args:
            name: The transform's, for the error if the batch has no mask.
            rows: The samples' places in the batch.

        Returns:
            For each, an array `(..., H, W)` or `(..., D, H, W)` of the picture's size here. Do not write to it.
        """
        key = min(self._keys(name, "mask"), key=names_instances)
        masks, rows, sizes = self.items[key], np.asarray(rows, np.int64), self.frame.sizes[:, ::-1]
        if (masks if isinstance(masks, Picture) else masks[0]).dtype == torch.bfloat16:  # which NumPy lacks
            raise InputError(f"{name} cannot look at the bfloat16 mask at {key!r}; give it as whole numbers or float32")
        if isinstance(masks, Ragged):
            arrays, canvases = masks.on_host(rows.tolist()), sizes[rows]
        else:
            arrays = [plain(masks[row]).numpy(force=True) for row in rows.tolist()]
            canvases = np.tile(self.parts.shape[2:], (len(rows), 1)) if isinstance(masks, Tensor) else sizes[rows]
        arrays = [_at_size(*each) for each in zip(arrays, canvases, sizes[rows], strict=True)]
        if not (arrays and any(map(_moves, self.steps))):
            return arrays
        moved = moved_masks(
            self._described(),
            key,
            [torch.from_numpy(np.require(each, requirements=["C", "W"])) for each in arrays],
            rows,
        )
        return [each.numpy() for each in moved]

    def boxes(self, name: str) -> NDArray:
        """Give the boxes of all items and frames together.

        Args:
            name: The transform's, for the error if the batch has no boxes.

        Returns:
            `(B, N, 2 * n)` corners in the picture's pixels here. Zeros pad them, and stand for boxes that have left.
        """
        dims, groups = self.frame.spatial_dims, []
        for key in self._keys(name, "boxes"):
            layout = box_format(self.items[key], self.parts.variants.get(key, "boxes"))
            samples = [plain(each).detach().cpu().reshape(-1, each.shape[-1]) for each in self.items[key]]
            padded = torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)
            groups.append(to_corners(padded[..., : 2 * dims].float(), layout, 2))
        boxes = torch.cat(groups, 1)
        for is_geometric, run in groupby(self._described().entries, lambda entry: isinstance(entry.step, Geometric)):
            for entries in [list(run)] if is_geometric else [[each] for each in run if isinstance(each.step, Deform)]:
                boxes = Leg.of(entries).move(boxes, "boxes")
        return boxes.numpy()

    def _keys(self, name: str, role: str) -> list[Key]:
        if not (keys := [key for key in self.items if self.parts.roles[key] == role]):
            raise InputError(
                f"{name} looks at the batch's {role}, but there is none among {list(self.parts.items)}. Give an item "
                f"that role, as in Compose(roles={{1: {role!r}}})"
            )
        self.check()
        for key in keys:
            item = self.items[key]
            if any(each.is_meta for each in tensors_in(values_of(item) if isinstance(item, Ragged) else item)):
                raise InputError(f"{name} looks at the {role} at {key!r}, which must stay on the host, and not on meta")
        return keys

    def _described(self) -> Description:
        description = Description(self.frame)
        for step in self.steps:
            description.add(step, "")
        return description


def _moves(step: Step) -> bool:
    return isinstance(step, Geometric | Deform)


def _at_size(mask: NDArray, canvas: NDArray, size: NDArray) -> NDArray:
    """Without padding, and with one value for each pixel if the mask is larger than its image."""
    scale = mask.shape[-1] // canvas[-1]
    pixels: Any = ..., *(slice(scale // 2, side * scale, scale) for side in size)
    return mask[pixels]
