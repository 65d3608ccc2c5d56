"""A call's steps as a target sees them that is larger than its image, or has several planes for a sample."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lit_aug.engine.describe import Entry
from lit_aug.engine.frame import changed
from lit_aug.engine.ops import LENGTHS, POINT
from lit_aug.engine.steps.deformations import Displace, Project
from lit_aug.engine.steps.geometry import Crop, Rot90, Stretch, Warp
from lit_aug.engine.steps.values import Slot


def as_seen_by(entry: Entry, scale: int, rows: NDArray | None) -> Entry:
    """For pictures `scale` times as large. With `rows`, each of them belongs to that sample, and only moves."""
    step, frame, sizes = entry
    taken: Any = slice(None) if rows is None else rows
    enlarge = np.diag([scale] * frame.spatial_dims + [1.0])

    def points(value: Any) -> NDArray:
        return np.broadcast_to(value, sizes.shape)[taken].astype(np.int64) * scale

    def matrices(value: Any) -> NDArray:
        return enlarge @ np.broadcast_to(value, (len(sizes), *enlarge.shape))[taken] @ np.linalg.inv(enlarge)

    changes: dict[str, Any] = {}
    match step:
        case Crop():
            changes = {"corner": points(step.corner), "size": points(step.size)}
        case Stretch():
            changes = {"size": points(step.size)}
        case Rot90():
            changes = {"quarters": step.quarters[taken]}
        case Warp():
            changes = {"matrix": matrices(step.matrix), "size": None if step.size is None else points(step.size)}
        case Project():
            changes = {"matrix": torch.from_numpy(matrices(step.matrix.detach().numpy()))}
        case Displace():
            changes = {"knots": step.knots[taken] * scale, "knot_spacing": step.knot_spacing[taken], "scale": scale}
        case Slot():
            kinds = max((op.parameters for op in step.ops), key=len)
            changes = {"parameters": tuple(map(_enlarged, kinds, step.parameters, [scale] * len(kinds)))}
    if step is not None:
        step = changed(step, rows=None if step.rows is None else step.rows[taken], **changes)
    return Entry(step, changed(frame, sizes=points(frame.sizes), spacing=None), points(sizes))


def _enlarged(kind: Any, parameter: Any, scale: int) -> Any:
    if kind is LENGTHS:  # of a filter, which stay odd
        return np.asarray(parameter) // 2 * 2 * scale + 1
    return np.asarray(parameter) * scale if kind is POINT else parameter
