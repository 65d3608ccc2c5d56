"""The geometry of one call, to use again or to undo."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.nested import Key
from lit_aug.core.ragged import Ragged
from lit_aug.core.roles import Roles, check_roles
from lit_aug.engine.describe import Description
from lit_aug.engine.execute import Run
from lit_aug.engine.frame import canvas_of, changed, size_text
from lit_aug.engine.plan import Plan
from lit_aug.engine.program import ItemForm
from lit_aug.engine.steps.base import Finish, OpenView
from lit_aug.engine.steps.deformations import Deform
from lit_aug.engine.steps.fills import fill_of, mask_fill_for, with_fill, with_mask_fill
from lit_aug.engine.steps.geometry import Move, Stretch, Warp, invert
from lit_aug.engine.targets.checks import check_coordinates
from lit_aug.engine.targets.points import Leg, Pairs, matrix_of
from lit_aug.engine.view import View
from lit_aug.functional._arrays import real_dtype
from lit_aug.functional._options import MaskFill

_IGNORE_LABEL = 255  # of most segmentation datasets


class Geometry:
    """How a call moved each sample, to repeat on other data or to undo.

    `pipeline(batch, return_geometry=True)` returns it beside the batch. Coordinates are in pixels from the top left
    corner, with `n` axes in (x, y) or (x, y, z) order.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> images = torch.rand(1, 3, 8, 8)
        >>> flipped, geometry = T.RandomHorizontalFlip(p=1)(images, return_geometry=True)
        >>> geometry.move_boxes(torch.tensor([[[0.0, 1.0, 2.0, 5.0]]])).tolist()
        [[[6.0, 1.0, 8.0, 5.0]]]
        >>> torch.equal(geometry.inverse().apply(flipped), images)
        True
    """

    def __init__(
        self,
        sizes: NDArray,
        legs: list[Leg],
        flip_pairs: Pairs | None = None,
        mask_fill: MaskFill = 0,
        is_inverse: bool = False,
        class_map: Key | None = None,
    ) -> None:
        self._sizes = sizes
        self._legs = legs
        self._flip_pairs = flip_pairs
        self._mask_fill = mask_fill  # the pipeline's
        self._is_inverse = is_inverse
        self._class_map = class_map  # the key of the call's map of classes, whose fill `move_mask` takes

    @property
    def matrix(self) -> Tensor:
        """`(B, n + 1, n + 1)` float64 on the CPU: from a point (x, y, 1) of the input to its place in the output.

        Raises:
            InputError: If the call had an elastic or perspective transform.
        """
        matrix = np.eye(self._sizes.shape[1] + 1)[None].repeat(len(self._sizes), axis=0)
        for _, how in self._legs:
            if isinstance(how, Deform):
                raise InputError("an elastic or perspective transform has no affine matrix; use move_keypoints")
            matrix = invert(matrix_of(how)) @ matrix
        return torch.from_numpy(matrix)

    def inverse(self) -> "Geometry":
        """Undo the moves.

        Returns:
            The geometry from the output back to the input's size. It also takes predictions at a coarser stride than
            the output, and enlarges them first. What was cut off comes back as zeros in an image, and in a mask as
            `move_mask` says.
        """
        legs, sizes = [], self._sizes
        for frame, how in self._legs:
            if isinstance(how, Deform):
                legs.append(Leg(frame, with_fill(how.inverse(), (0,))))
                continue
            # Move by move, so that what each one had cut off stays a bound.
            is_nearest = any(move.step.filter == ("nearest", False) for move in how)
            sizes, interpolation, back = how[-1].sizes, "nearest" if is_nearest else "bilinear", []
            for move in reversed(how):
                size, resizes = move.input_sizes, isinstance(move.step, Stretch)
                step = Stretch(size, interpolation) if resizes else Warp(move.matrix, interpolation, size=size)
                back.append(Move.of(step, move.sizes))
            legs.append(Leg(changed(frame, sizes=sizes), back))
        return Geometry(sizes, legs[::-1], self._flip_pairs, self._mask_fill, not self._is_inverse, self._class_map)

    def apply(
        self, batch: Any, *, roles: Roles | None = None, fill: Any = None, mask_fill: MaskFill | None = None
    ) -> Any:
        """Move another batch in the same way, with its targets. Changes of colour and other values are not repeated.

        Args:
            batch: As for a transform, with the input's length and size. A mask alone goes through `move_mask`.
            roles: As for `Compose`.
            fill: One value or one per channel, on the scale of this batch. By default that of the original call.
            mask_fill: The fill of its masks, as in `move_mask`, or a dict with one for each.

        Returns:
            The moved batch, in the structure that it came in. uint8 images come back as float32 in 0..1. Pictures
            that come out in mixed sizes are a list with a tensor for each sample.
        """
        parts = Parts(batch, check_roles(roles))
        if getattr(parts.image, "ndim", 0) == 5 and self._sizes.shape[1] == 2:  # the further axis can only be time
            parts.clips.add(parts.image_key)
            parts.given.add(parts.image_key)
        run = Run(parts, "auto", flip_pairs=self._flip_pairs)
        description = self._begin(run, parts)
        if mask_fill is None and self._is_inverse:
            mask_fill = self._fills_of_lost_parts(View.of(parts).form().items)
        for frame, how in self._legs:
            for step in [how] if isinstance(how, Deform) else [move.step for move in how]:
                scaled = np.array(fill_of(step)) * (description.frame.value_scale / frame.value_scale)
                step = with_fill(step, scaled if fill is None else fill)
                description.add(step if mask_fill is None else with_mask_fill(step, mask_fill), "Geometry")
            description.stop_fusion("Geometry")
        description.finish(channels_last=False, takes_mixed_sizes=True)
        run.execute(run.prepare(description))
        parts.items |= {key: item.samples() for key, item in parts.items.items() if isinstance(item, Ragged)}
        return parts.rebuild()

    def move_mask(self, mask: Any, *, fill: float | None = None) -> Any:
        """Move a mask, by nearest-neighbour sampling.

        Args:
            mask: `(B, ..., H, W)` or `(B, ..., D, H, W)` of the input's size, or a list of `(N, H, W)` instance masks.
            fill: For the parts that have no source. By default it is the pipeline's `mask_fill`. Where that is 0, an
                inverse gives a map of whole numbers the ignore label 255, or -1 in int8, and not class 0.

        Returns:
            The mask at the output's size, with its dtype and leading axes. Mixed sizes come as a list.
        """
        dims, is_listed = self._sizes.shape[1], isinstance(mask, list | tuple)
        canvas = np.max([each.shape[-dims:] for each in mask], axis=0).tolist() if is_listed else mask.shape[-dims:]
        stand_in = torch.zeros((), device=mask[0].device).expand(len(mask), 1, *canvas)
        is_flags = (is_listed and mask[0].ndim > dims) or (self._is_inverse and mask[0].dtype == torch.bool)
        if fill is None and is_flags:
            fill = mask_fill_for(self._mask_fill, "masks", True, self._is_inverse or self._class_map is not None)
        key = "mask" if self._class_map is None else self._class_map
        batch, roles = {"a stand-in": stand_in, key: mask}, {"a stand-in": "image", key: "mask"}
        return self.apply(batch, roles=roles, fill=0, mask_fill=fill)[key]

    def move_keypoints(self, keypoints: Any) -> Any:
        """Move keypoints. In mirrored samples, the pipeline's `flip_pairs` change places.

        Args:
            keypoints: `(B, N, n)` in the input's pixels, or a list with `(N, n)` for each sample. A further column is
                their visibility, which becomes 0 for those that leave the image.

        Returns:
            Floats of the same shape in the output's pixels, also for points that lie outside it.
        """
        return self._move("keypoints", keypoints, self._flip_pairs)

    def move_boxes(self, boxes: Any) -> Any:
        """Move boxes. Each becomes the upright box around what is left of it.

        Args:
            boxes: `(B, N, 2 * n)` corners such as (x1, y1, x2, y2) in the input's pixels, or a list with `(N, 2 * n)`
                for each sample. torchvision's `BoundingBoxes` keep their format. A further column is carried along.

        Returns:
            Floats of the same shape in the output's pixels. A box that has left the image is zeros.
        """
        return self._move("boxes", boxes)

    def keeps(self, keypoints: Any) -> Any:
        """Tell which points of the input the output still shows.

        Args:
            keypoints: As for `move_keypoints`.

        Returns:
            `(B, N)` bool, or a list with `(N,)` for each sample: whether the point is inside after every step.
        """
        dims = self._sizes.shape[1]

        def flagged(each: Tensor) -> Tensor:
            return torch.nn.functional.pad(each[..., :dims].to(real_dtype(each)), (0, 1), value=1)

        if isinstance(keypoints, Tensor):
            return self._move("keypoints", flagged(keypoints))[..., dims] > 0
        return [each[..., dims] > 0 for each in self._move("keypoints", list(map(flagged, keypoints)))]

    def _move(self, role: str, target: Any, flip_pairs: Pairs | None = None) -> Any:
        check_coordinates(role, role, target, torch.Size([len(self._sizes), 1, *canvas_of(self._sizes)]))
        for leg in self._legs:
            target = leg.move(target, role, flip_pairs)
        return target

    def _begin(self, run: Run, parts: Parts) -> Description:
        canvas, given = np.array(canvas_of(self._sizes)), np.array(parts.shape[:1:-1])
        is_mixed = (self._sizes != canvas).any()
        if (len(parts.image), len(given)) == self._sizes.shape:
            if np.all(given >= canvas if is_mixed else given == canvas):
                return run.begin(self._sizes[:, ::-1])
            if self._is_inverse and not is_mixed and _is_at_a_stride(given, canvas):
                description = run.begin()
                description.add(Stretch(canvas), "Geometry")
                description.stop_fusion("Geometry")
                return description
        raise InputError(
            f"this geometry is for {len(self._sizes)} images of size {size_text(canvas)}"
            f"{', or for predictions at a stride of that' * self._is_inverse}, got shape {tuple(parts.image.shape)}"
        )

    def _fills_of_lost_parts(self, items: Sequence[ItemForm]) -> dict[Any, float]:
        fills, given = {}, self._mask_fill
        if isinstance(given, dict):  # it need not have named a mask that the call did not have
            given = {"mask": 0} | given
        for item in (each for each in items if each.role == "mask"):
            assert item.dtype is not None
            is_class_map = not (item.is_instances or item.dtype.is_floating_point or item.dtype == torch.bool)
            is_flags = item.is_instances or item.dtype == torch.bool
            fills[item.key] = mask_fill_for(given, item.key, is_flags, has_class_map=True)
            if is_class_map and not fills[item.key]:
                fills[item.key] = -1 if item.dtype == torch.int8 else _IGNORE_LABEL
        return fills


class Geometries(tuple):
    """The `Geometry` of each view of a `MultiView`. Its own methods take and give a tuple with an entry for each.

    Examples:
        >>> import torch
        >>> import lit_aug.transforms as T
        >>> images = torch.rand(1, 3, 8, 8)
        >>> views, geometries = T.MultiView([T.Identity(), T.RandomHorizontalFlip(p=1)])(images, return_geometry=True)
        >>> [torch.equal(back, images) for back in geometries.inverse().apply(views)]
        [True, True]
    """

    def inverse(self) -> "Geometries":
        """Undo the moves of each view.

        Returns:
            Each view's `Geometry.inverse`.
        """
        return Geometries(each.inverse() for each in self)

    def apply(self, batches: Sequence[Any], **options: Any) -> tuple[Any, ...]:
        """Move a batch for each view.

        Args:
            batches: One for each view.
            **options: As for `Geometry.apply`.

        Returns:
            The moved batches.
        """
        return tuple(each.apply(batch, **options) for each, batch in self._beside(batches))

    def move_mask(self, masks: Sequence[Any], **options: Any) -> tuple[Any, ...]:
        """Move a mask for each view.

        Args:
            masks: One for each view.
            **options: As for `Geometry.move_mask`.

        Returns:
            The moved masks.
        """
        return tuple(each.move_mask(mask, **options) for each, mask in self._beside(masks))

    def _beside(self, items: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        if not isinstance(items, list | tuple) or len(items) != len(self):
            got = len(items) if isinstance(items, list | tuple) else f"a {type(items).__name__}"
            raise InputError(f"there are {len(self)} views, so give a tuple with one entry for each, got {got}")
        return zip(self, items, strict=True)


def geometry_of(plans: Sequence[Plan], flip_pairs: Pairs | None, mask_fill: MaskFill) -> Geometry | Geometries:
    """Of a call that has executed `plans`."""
    sizes = plans[0].entries[0].frame.sizes
    masks = [each.key for each in plans[0].program.key.forms[0].items if each.role == "mask" and not each.is_instances]
    class_map = "mask" if "mask" in masks else next(iter(masks), None)
    views: list[tuple[list[Leg], list[Any]]] = [([], [])]  # those that are open: their legs, and their finished views
    for plan in plans:
        stages = {(each.moves or (each.alone,))[0]: each for each in plan.program.stages}
        for step, signature in enumerate(plan.program.key.signatures):
            if signature.is_geometry and step in stages:
                views[-1][0].append(Leg.of([plan.entries[each] for each in stages[step].moves or (step,)]))
            elif signature.kind is OpenView:
                views.append((list(views[-1][0]), []))
            elif signature.kind is Finish:
                legs, finished = views.pop()
                own = Geometry(sizes, legs, flip_pairs, mask_fill, class_map=class_map)
                geometry = Geometries(finished) if finished else own
                if views:
                    views[-1][1].append(geometry)
    return geometry


def _is_at_a_stride(given: NDArray, canvas: NDArray) -> bool:
    """Networks round their sizes up or down. Those for volumes may have another stride along each axis."""
    finest, coarsest = canvas / (given + 1), canvas / (given - 1).clip(1e-9)
    return bool((given <= canvas).all() and (len(given) == 3 or math.floor(max(*finest, 1)) + 1 < coarsest.min()))
