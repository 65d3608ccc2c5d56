"""Lists with a dict for each sample, as detectors give them: finds the true ones, and tidies their boxes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torchmetrics import Metric

from lit_aug.callbacks.scores import widened
from lit_aug.compat import tv_tensors
from lit_aug.core.batch import parts_of
from lit_aug.core.errors import InputError
from lit_aug.core.images import plain
from lit_aug.core.nested import fields_of, own_name
from lit_aug.core.roles import Roles, is_about_objects, is_image_size
from lit_aug.engine.targets.formats import box_format, from_corners, to_corners

Records = Sequence[Mapping[str, Any]]


def are_records(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, Mapping) for each in value)


def layout_for(metrics: Iterable[Metric]) -> str:
    """The format of boxes that the metrics were built for."""
    parts = [part for metric in metrics for part in metric.modules()]
    layouts = {str(part.box_format).upper() for part in parts if hasattr(part, "box_format")}
    if len(layouts) > 1:
        raise InputError(f"the metrics of one MetricTracker must have one box_format, got {sorted(layouts)}")
    return layouts.pop() if layouts else "XYXY"


def records_in(batch: Any, roles: Roles | None) -> tuple[Records | None, str | None]:
    """The batch's targets, if it is plain which they are, and the format that a role or a type gives their boxes."""
    fields: dict[Any, Any] = fields_of(batch) or {}
    parts = parts_of(batch, roles)
    keys = [] if parts is None else parts.keys("boxes")
    if len(keys) > 1:
        keys = [key for key in keys if own_name(key) == "boxes"]
    if parts is not None and len(keys) == 1:
        key = keys[0]
        boxes, role = parts.items[key], parts.variants.get(key, "boxes")
        beside = [each for each in parts.siblings(key) if parts.is_per_sample(key) or is_about_objects(each)]
        columns = {own_name(each): parts.items[each] for each in beside} | {"boxes": boxes}
        is_declared = role != "boxes" or tv_tensors.box_format(boxes) is not None
        return _by_sample(columns), box_format(boxes, role) if is_declared else None
    if "boxes" in fields:
        return _by_sample({key: item for key, item in fields.items() if key == "boxes" or is_about_objects(key)}), None
    lists = [item for item in fields.values() if are_records(item) and item]
    return lists[0] if len(lists) == 1 else None, None


def tidied(records: Records, layout: str, of_batch: Records | None, batch_layout: str | None) -> Records:
    """Boxes that say their format come in `layout`, and padding is dropped with all that belongs to it."""
    # A step often hands the batch's boxes back, and then their role still holds.
    with_role = {_address(each.get("boxes")) for each in of_batch or []} - {None}
    result = []
    for record in records:
        boxes = record.get("boxes")
        if isinstance(boxes, Tensor) and boxes.ndim == 2:
            own = batch_layout if _address(boxes) in with_role else None
            if tv_tensors.box_format(boxes) is not None:
                own = box_format(boxes, "boxes")
            record = _without_padding(record)
            if own not in (None, layout):
                record["boxes"] = from_corners(to_corners(record["boxes"], own, 1), layout, 1)
        result.append(record)
    return result


def _without_padding(record: Mapping[str, Any]) -> dict[str, Any]:
    boxes = plain(record["boxes"])
    boxes = widened(boxes) if boxes.is_floating_point() else boxes.float()
    kept = {**record, "boxes": boxes}
    is_padding = ((boxes == boxes[:, :1]) & (boxes <= 0)).all(1)  # zeros, or such as a row of -1
    if is_padding.any():
        for name, item in kept.items():
            if isinstance(item, Tensor) and item.shape[:1] == is_padding.shape and not is_image_size(name):
                kept[name] = plain(item)[~is_padding.to(item.device)]
    return kept


def _by_sample(columns: dict[str, Any]) -> Records:
    """Of the items that have an entry for each sample."""
    count = _length(columns["boxes"])
    columns = {name: column for name, column in columns.items() if _length(column) == count}
    return [{name: column[row] for name, column in columns.items()} for row in range(count)]


def _length(item: Any) -> int:
    has_rows = isinstance(item, list | tuple) or (isinstance(item, Tensor) and item.ndim > 0)
    return len(item) if has_rows else 0


def _address(boxes: Any) -> int | None:
    return boxes.data_ptr() if isinstance(boxes, Tensor) and boxes.numel() else None
