"""A pipeline's call in two halves: a loader's worker prepares it from sizes and keys, and the hook executes it."""

import copyreg
import io
import pickle
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from lit_aug.core.batch import Parts
from lit_aug.core.ragged import Ragged
from lit_aug.core.roles import Roles
from lit_aug.engine import windows
from lit_aug.engine.prepare import Job, runs_as_prepared
from lit_aug.engine.steps.base import Call
from lit_aug.engine.view import are_instances
from lit_aug.transforms._base import Transform
from lit_aug.transforms._foreign import Lambda

_TABLES = frozenset(name for name, each in vars(nn.Module()).items() if isinstance(each, dict | set))
_MAX_BYTES = 2**18  # more than this is no description of a pipeline, but data or a model that it refers to


class _NeedsPixels(Exception):
    """The pipeline cannot be prepared ahead."""


def _refuse(_: Any) -> NoReturn:
    raise _NeedsPixels


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MAX_BYTES:
            raise _NeedsPixels
        return super().write(data)


def snapshot(pipeline: Transform) -> bytes | None:
    """The pipeline as it is now, for a worker. None if it has opaque code, items or learned values, or won't pickle."""
    if (
        not pipeline.is_plainly_called
        or pipeline.item_roles
        or any(isinstance(leaf, Lambda) for leaf in pipeline.leaves())
    ):
        return None
    pickler = pickle.Pickler(file := _SmallFile(), pickle.HIGHEST_PROTOCOL)
    ours = {type(each): _without_blanks for each in pipeline.modules() if _is_ours(each)}
    pickler.dispatch_table = {**copyreg.dispatch_table, **ours, Tensor: _refuse, nn.Parameter: _refuse}
    try:
        pickler.dump(pipeline)
    except Exception:  # a user's object may raise anything
        return None
    return file.getvalue()


def is_built_in(pipeline: Transform) -> bool:
    """Whether its snapshot is all that it depends on. A user's transform may also read a global, or count its calls."""
    return all(map(_is_ours, pipeline.modules()))


def is_pure(pipeline: Transform) -> bool:
    """Whether no code of the user's runs in it, so that describing a batch again changes nothing."""
    return is_built_in(pipeline) and not any(isinstance(leaf, Lambda) for leaf in pipeline.leaves())


def prepare(pipeline: Transform, batch: Any, keys: Tensor, roles: Roles | None, device: torch.device) -> Job | None:
    """For a batch of which only the sizes are known. None if the pipeline needs its pixels."""
    if pipeline.item_roles:
        return None
    run, description = pipeline._begin(parts := Parts(batch, roles))
    description.run = _refuse
    try:
        job = pipeline._prepare(run, description, keys, device)
    except _NeedsPixels:
        return None
    return job._replace(windows=windows.narrow(job.plan)) if _can_be_cut(parts) else job


def looks_at_targets(pipeline: Transform, batch: Any, keys: Tensor, roles: Roles | None, sizes: Any) -> bool:
    """Whether the call would move this batch's pixels or read its boxes. It is a dry run."""
    if pipeline.item_roles or pipeline.reads:
        return True
    _, description = pipeline._begin(Parts(batch, roles), sizes)
    description.run = None
    afterwards = pipeline._describe_all(description, keys).afterwards
    calls = [entry.step for entry in description.entries if isinstance(entry.step, Call)]
    moves = any(each.is_geometry for each in description.signatures) or any(call.moves_pixels for call in calls)
    return moves or bool(afterwards)


def fits(job: Job, pipeline: Transform, parts: Parts) -> bool:
    """Whether a job that was prepared for this pipeline can run where the batch now is."""
    return runs_as_prepared(job, pipeline.backend, parts.image)


def execute(pipeline: Transform, parts: Parts, job: Job) -> Any:
    """The finished batch. Its pictures must be the job's windows."""
    pipeline._execute(pipeline._run(parts), parts, job)
    return parts.rebuild()


def _is_ours(module: nn.Module) -> bool:
    return type(module).__module__.startswith("lit_aug.")


def _without_blanks(module: nn.Module) -> tuple[Any, ...]:
    """A module's empty tables of hooks would take most of the time, and this runs twice for every batch."""
    return _blank, (type(module),), {name: each for name, each in vars(module).items() if name not in _TABLES or each}


def _blank(kind: type[nn.Module]) -> nn.Module:
    nn.Module.__init__(module := object.__new__(kind))
    return module


def _can_be_cut(parts: Parts) -> bool:
    """Larger targets and lists of instances stay whole, and get tables of their own."""
    image = parts.image
    return isinstance(image, Ragged) and all(
        isinstance(item, Ragged) or are_instances(item, parts.dims) or item.shape[-1] != image.shape[-1]
        for item in (parts.items[key] for key in parts.keys("mask", "paired"))
        if hasattr(item, "shape")
    )
