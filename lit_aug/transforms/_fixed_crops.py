"""The corners and the middle of each image as views, for test-time augmentation."""

from collections.abc import Iterator

import numpy as np

from lit_aug.core import checks
from lit_aug.core.errors import InputError
from lit_aug.engine import Crop, Flip, Step
from lit_aug.engine.frame import size_text
from lit_aug.functional import _options
from lit_aug.functional._call import require_flat
from lit_aug.transforms._arguments import Size
from lit_aug.transforms._base import Transform
from lit_aug.transforms._containers import MultiView
from lit_aug.transforms._context import Context
from lit_aug.transforms._markers import Identity

PLACES = ((0, 0), (1, 0), (0, 1), (1, 1), None)  # the last is the middle


class _FixedCrops(MultiView):
    _fixed = (*MultiView._fixed, ("views", "it follows from the class"), ("transforms", "the views are fixed"))

    def __init__(self, size: Size, views: int) -> None:
        super().__init__(Identity(), views)
        self.size = checks.size("size", size)

    def extend(self, context: Context) -> None:
        description = context.description
        Step(rows=context.rows).require_all_rows(self.name)
        require_flat(self.name, description.frame.spatial_dims)
        size, sizes = description.frame.sides("size", self.size), description.frame.sizes
        if (small := (sizes < size).any(axis=1)).any():
            raise InputError(f"{self.name}'s size {size[::-1]} must fit inside the image, {size_text(sizes[small][0])}")
        for view in range(self.views):
            own = context.open_view(view, self.name)
            if view >= len(PLACES):
                own.add(Flip(int(getattr(self, "vertical_flip", False))), self.name)
            place = PLACES[view % len(PLACES)]
            corner = _options.centred_corner(sizes, size) if place is None else (sizes - size) * np.array(place)
            own.add(Crop(corner, size), self.name)
            description.finish(context.channels_last)
        description.join_views(self.name)

    def leaves(self) -> Iterator[Transform]:
        yield self

    def __repr__(self) -> str:
        return f"{self.name}({self.extra_repr()})"


class FiveCrop(_FixedCrops):
    """Give five crops of each 2-D image, as a tuple: top left, top right, bottom left, bottom right and the middle.

    Nothing may follow it, so normalize before it.

    Args:
        size: One side, or `(height, width)`.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> [int(view) for view in T.FiveCrop(1)(torch.arange(9.0).view(1, 1, 3, 3))]
        [0, 2, 6, 8, 4]
    """

    def __init__(self, size: Size) -> None:
        super().__init__(size, len(PLACES))


class TenCrop(_FixedCrops):
    """Give the crops of `FiveCrop` and then those of the mirrored image, as a tuple.

    Nothing may follow it, so normalize before it.

    Args:
        size: One side, or `(height, width)`.
        vertical_flip: Mirror top to bottom, and not left to right.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> [int(view) for view in T.TenCrop(1)(torch.arange(9.0).view(1, 1, 3, 3))]
        [0, 2, 6, 8, 4, 2, 0, 8, 6, 4]
    """

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__(size, 2 * len(PLACES))
        self.vertical_flip = bool(vertical_flip)
