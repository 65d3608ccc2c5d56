"""What a data module takes over from the checkpoint that a new run starts from, and the size that it delivers."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from lit_aug import transforms as T
from lit_aug.checkpoint.record import LAYOUT, Record
from lit_aug.core import checks
from lit_aug.core.batch import Parts
from lit_aug.core.config import from_config, to_config
from lit_aug.core.errors import LitAugError
from lit_aug.core.random import preserved_rng
from lit_aug.datamodules import AugmentedDataModule, ClassificationDataModule, ColorizationDataModule
from lit_aug.datamodules.base import DataModule
from lit_aug.datamodules.folder import FolderDataModule
from lit_aug.datasets.images.arrays import picture_tensor


def hand_over(source: Record, latest: Record, data: DataModule, num_classes: int | None) -> None:
    """Give `data` the preprocessing of `source` where it has none, and the files that `latest` has trained on."""
    is_own = data._augmenter.is_given("train_transform")
    record = _with_marks(latest).for_new_fit(is_own)
    if not {"root", "manifest"} & data._given.keys():  # the source's files do not come along
        settings = {name: each for name, each in record.settings.items() if name not in LAYOUT}
        record = dataclasses.replace(record, settings=settings)
    data.take_record(record)
    if is_own or "preprocessing" in data._given or not source.pipelines:
        return
    record = dataclasses.replace(record, hooks=source.hooks, is_derived=source.is_derived)
    if (config := source.pipelines.get("eval_transform")) is None:  # the data module then asks for them
        data.take_record(dataclasses.replace(record, pipelines={"train_transform": None, **source.pipelines}))
    elif not _has_by_default(source, evaluation := from_config(config), data):
        count = num_classes or getattr(data, "num_classes", None)
        data.take_record(_with_pipelines(record, source, evaluation, data, count))


def has_other_values(source: Record, data: DataModule) -> bool:
    """Whether `data` is known to normalize otherwise than `source` did."""
    if (config := source.pipelines.get("eval_transform")) is None:
        return False
    return any(_statistics(each) != _statistics(from_config(config)) for each in data.pipelines_of("val"))


def delivered_size(data: Any, split: str) -> list[int] | None:
    """The height and width of a split's images: as its pipeline says, or else as its first sample has them."""
    if not isinstance(data, DataModule):
        return None
    if (size := next(filter(None, map(_window, data.pipelines_of(split))), None)) is not None:
        return size
    dataset = data.source(split) if isinstance(data, AugmentedDataModule) else None
    dataset = dataset.dataset if isinstance(dataset, torch.utils.data.DataLoader) else dataset
    if isinstance(dataset, Mapping | torch.utils.data.IterableDataset) or not hasattr(dataset, "__getitem__"):
        return None
    with contextlib.suppress(LitAugError), preserved_rng(torch.device("cpu")):  # the loader says what is wrong
        return list(picture_tensor(Parts(dataset[0], data.roles, is_sample=True)).shape[-2:])  # type: ignore[index]
    return None


def _has_by_default(source: Record, evaluation: Any, data: Any) -> bool:
    """Whether the source's settings alone give its pipelines, which then follow another `image_size` as usual."""
    if not isinstance(data, FolderDataModule) or not source.is_derived or "train_transform" in source.pipelines:
        return False
    if source.hooks or source.load_size != "auto" or "predict_transform" in source.pipelines:
        return False
    is_same = getattr(data, "preprocessing", None) == source.settings.get("preprocessing")
    return is_same and repr(_values(evaluation)) == repr(list(data.train_transform)[-1:])


def _with_pipelines(record: Record, source: Record, evaluation: Any, data: Any, num_classes: int | None) -> Record:
    """The stored ones. Where one is missing or for another size, the default crops before the stored values."""
    pipelines, size, values = dict(source.pipelines), _window(evaluation), _values(evaluation)
    record = dataclasses.replace(record, load_size=source.load_size, resizes_on_load=source.resizes_on_load)

    def ending_in_values(*moves: T.Transform) -> Any:
        options = {"roles": evaluation.roles, "channels_last": evaluation.channels_last}
        return to_config(T.Compose([*moves, *values], **options))

    if is_folder := isinstance(data, FolderDataModule):
        side = data._given.get("image_size")
        if size is None or side not in (None, min(size), source.settings.get("image_size")):
            size = [side or data.image_size] * 2
            pipelines = {"eval_transform": ending_in_values(T.Resize(size[0]), T.CenterCrop(size[0]))}
            record = dataclasses.replace(record, load_size="auto", resizes_on_load=False)
        record = dataclasses.replace(record, settings={**record.settings, "image_size": side or min(size)})
    if pipelines.get("train_transform") is not None:
        pipelines["train_transform"] = _for_classes(pipelines["train_transform"], num_classes)
    elif size is not None and (is_folder or source.settings):
        crop = T.RandomResizedCrop(size[0] if size[0] == size[1] else size, scale=(0.35, 1))
        pipelines["train_transform"] = ending_in_values(crop, T.RandomHorizontalFlip())
    else:
        pipelines["train_transform"] = ending_in_values(*(each for each in evaluation if each.sizing))
    return dataclasses.replace(record, pipelines=pipelines)


def _with_marks(record: Record) -> Record:
    """Format 1 knows its files only by their place. Where they still are, they are marked by their contents now."""
    if record.split is None or "trained" in record.split:
        return record
    data = ColorizationDataModule() if record.task == "colorization" else ClassificationDataModule()
    with contextlib.suppress(LitAugError):
        data.take_record(record)
        return dataclasses.replace(record, split=data.record().split)
    return record


def _values(pipeline: T.Compose) -> list[T.Transform]:
    return [each for each in pipeline.unrolled() if each.sizing is None and not each.makes_views]


def _statistics(pipeline: Any) -> list[Any]:
    return [(each.mean, each.std) for each in pipeline.unrolled() if isinstance(each, T.Normalize)]


def _window(pipeline: T.Compose) -> list[int] | None:
    sizes = [getattr(each, "size", None) for each in pipeline.route(0) if each.sizing in ("fixed", "random")]
    if not sizes or not sizes[-1]:
        return None
    sides = list(checks.items(sizes[-1]))
    return sides * 2 if len(sides) == 1 else sides


def _for_classes(config: Any, count: int | None) -> Any:
    """Mixing has the source's number of classes."""
    if isinstance(config, list):
        return [_for_classes(each, count) for each in config]
    if not isinstance(config, dict):
        return config
    changed = {key: _for_classes(each, count) for key, each in config.items()}
    return changed | {"num_classes": count} if count and config.get("num_classes") else changed
