"""The geometry of one call, to use again or to undo."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.ragged import Picture
from lit_aug.core.roles import Roles, check_roles
from lit_aug.engine.execute import Run
from lit_aug.engine.frame import canvas_of, changed, size_text
from lit_aug.engine.steps.deformations import Deform
from lit_aug.engine.steps.fills import fill_of, with_fill
from lit_aug.engine.steps.geometry import Move, Stretch, Warp, invert
from lit_aug.engine.targets.checks import check_coordinates
from lit_aug.engine.targets.points import Leg, Pairs, matrix_of
from lit_aug.functional._arrays import real_dtype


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

    def __init__(self, sizes: NDArray, legs: list[Leg], flip_pairs: Pairs | None = None) -> None:
        self._sizes = sizes
        self._legs = legs
        self._flip_pairs = flip_pairs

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
            The geometry from the output back to the input's size. What was cut off an image comes back as zeros.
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
        return Geometry(sizes, legs[::-1], self._flip_pairs)

    def apply(self, batch: Any, *, roles: Roles | None = None, fill: Any = None) -> Any:
        """Move another batch in the same way, with its targets. Changes of colour and other values are not repeated.

        Args:
            batch: As for a transform, with the input's length and size. A mask alone goes through `move_mask`.
            roles: As for `Compose`.
            fill: One value or one per channel, on the scale of this batch. By default that of the original call.

        Returns:
            The moved batch, in the structure that it came in. uint8 images come back as float32 in 0..1.
        """
        parts = Parts(batch, check_roles(roles))
        run = Run(parts, "auto", flip_pairs=self._flip_pairs)
        description = run.begin(self._sizes_in(parts.image))
        for frame, how in self._legs:
            for step in [how] if isinstance(how, Deform) else [move.step for move in how]:
                scaled = np.array(fill_of(step)) * (description.frame.value_scale / frame.value_scale)
                description.add(with_fill(step, scaled if fill is None else fill), "Geometry")
            description.stop_fusion("Geometry")
        description.finish(channels_last=False)
        run.execute(run.prepare(description))
        return parts.rebuild()

    def move_mask(self, mask: Tensor) -> Tensor:
        """Move a mask, by nearest-neighbour sampling.

        Args:
            mask: `(B, ..., H, W)` or `(B, ..., D, H, W)`, of the input's size.

        Returns:
            The mask at the output's size, with its dtype and leading axes.
        """
        stand_in = torch.zeros((), device=mask.device).expand(len(mask), 1, *mask.shape[-self._sizes.shape[1] :])
        return self.apply({"image": stand_in, "mask": mask}, fill=0)["mask"]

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

    def _sizes_in(self, image: Picture) -> NDArray:
        canvas, given = np.array(canvas_of(self._sizes)), image.shape[:1:-1]
        mixed = (self._sizes != canvas).any()
        if (len(image), len(given)) != self._sizes.shape or np.any(given < canvas if mixed else given != canvas):
            raise InputError(
                f"this geometry is for {len(self._sizes)} images of size {size_text(canvas)}, "
                f"got shape {tuple(image.shape)}"
            )
        return self._sizes[:, ::-1]
