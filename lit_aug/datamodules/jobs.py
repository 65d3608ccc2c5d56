"""A batch's augmentation in two halves: prepared where the batch is read, and executed in the hook."""

import contextlib
import functools
import pickle
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from lit_aug.core.batch import Parts
from lit_aug.core.errors import InputError
from lit_aug.core.pickling import Pickled
from lit_aug.core.random import hash_keys, seeded_globally
from lit_aug.core.roles import OptionalRoles, Roles
from lit_aug.datamodules.envelope import Cut, Envelope, Finding, checked_on_host, image_of
from lit_aug.transforms import Compose, _ahead


class Version(NamedTuple):
    """All that a job depends on besides its samples."""

    pipeline: bytes  # a snapshot
    roles: Roles | None
    seed: int
    epoch: int

    @classmethod
    def of(cls, pipeline: Compose | None, roles: Roles | None, seed: int, epoch: int) -> "Version | None":
        """None if nothing can be prepared ahead."""
        snapshot = None if pipeline is None else _ahead.snapshot(pipeline)
        return None if snapshot is None else cls(snapshot, roles, seed, epoch)


def check_targets(envelope: Envelope, roles: Roles | None, device: torch.device) -> None:
    """Look at the values that the hook may not read once they are on `device`, unless a worker has."""
    is_checked = envelope.finding is not None and envelope.finding.roles == roles
    if torch.device(device).type != "cpu" and envelope.error is None and not is_checked:
        envelope.finding = checked_on_host(envelope.contents, roles, envelope.sizes)


def prepare(envelope: Envelope, version: Version, device: torch.device) -> None:
    """Give a batch of `Unread` pictures its job, and the windows that are to be read of them."""
    check_targets(envelope, version.roles, device)
    # Whatever goes wrong here does so again in the hook, which can report it.
    with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
        pipeline, keys = _restored(version.pipeline), _keys(envelope, version.seed, version.epoch)
        if not _ahead.is_built_in(pipeline):  # it may draw from the global generators
            if "mask" in pipeline.reads:  # the hook describes it again, and needs whole masks for that
                return
            stack.enter_context(seeded_globally(0, torch.device("cpu")))
        if (job := _ahead.prepare(pipeline, envelope.contents, keys, version.roles, device)) is None:
            return
        if job.windows is not None:
            envelope.cut = Cut(job.windows, job.plan.entries[0].frame.sizes)
        envelope.version = version
        if _ahead.is_built_in(pipeline):  # else the hook prepares it again, and only the windows are known ahead
            envelope.job = job if get_worker_info() is None else Pickled(job)  # type: ignore[assignment]


def execute(envelope: Envelope, pipeline: Compose | None, seed: int, epoch: int) -> Any:
    """The augmented batch. A job that was made for another version of the pipeline is made again."""
    roles, job = envelope.roles, envelope.job
    if pipeline is not None and envelope.finding is not None and envelope.finding.fault:
        _raise_if_it_counts(envelope, envelope.finding, pipeline, _keys(envelope, seed, epoch))
    if pipeline is not None and job is not None and envelope.version == Version.of(pipeline, roles, seed, epoch):
        parts = Parts(envelope.contents, roles)
        if _ahead.fits(job, pipeline, parts):
            return _ahead.execute(pipeline, parts, job)
    keys = _keys(envelope, seed, epoch)
    if envelope.cut is None:
        return _in_one_call(envelope, pipeline, keys)
    needs_no_pixels = pipeline is not None and pipeline.is_plainly_called and "mask" not in pipeline.reads
    if pipeline is not None and needs_no_pixels and roles == envelope.version.roles:
        job = _ahead.prepare(pipeline, envelope.contents, keys, roles, image_of(envelope.contents, roles).device)
        if job is not None:
            whole = envelope.cut.whole
            windows = np.stack([np.zeros_like(whole), whole], 1) if job.windows is None else job.windows
            if not np.array_equal(windows, envelope.cut.windows):
                envelope = envelope.read_again(windows)
            if envelope.cut is not None:
                return _ahead.execute(pipeline, Parts(envelope.contents, roles), job)
    return _in_one_call(envelope if envelope.cut is None else envelope.read_again(None), pipeline, keys)


def draws(envelope: Envelope, seed: int, epoch: int) -> list[list[dict[str, Any]]] | None:
    if (pipeline := envelope.pipeline) is None or not pipeline.is_plainly_called:
        return None
    keys, cpu = _keys(envelope, seed, epoch), torch.device("cpu")
    if envelope.cut is not None and (
        "mask" in pipeline.reads or _ahead.prepare(pipeline, envelope.contents, keys, envelope.roles, cpu) is None
    ):
        envelope = envelope.read_again(None)  # the pipeline looks at whole masks, or has come to need pixels
    return pipeline.draws(envelope.contents, seed=keys, sizes=envelope.sizes, roles=envelope.roles)


def _raise_if_it_counts(envelope: Envelope, finding: Finding, pipeline: Compose, keys: Tensor) -> None:
    """A user's own `forward` may yet put the batch right."""
    is_current = finding.roles == envelope.roles and pipeline.is_plainly_called
    if is_current and _ahead.looks_at_targets(pipeline, envelope.contents, keys, envelope.roles, envelope.sizes):
        raise InputError(finding.fault)


def _in_one_call(envelope: Envelope, pipeline: Compose | None, keys: Tensor) -> Any:
    raw, roles = envelope.contents, envelope.roles
    if pipeline is None:
        return raw
    if not pipeline.is_plainly_called:
        raw = envelope.raw  # the user's own code expects tensors
    lacks_items = isinstance(roles, OptionalRoles) and image_of(raw, dict(roles)) is None
    return pipeline(raw, seed=keys, sizes=envelope.sizes, **{"roles": roles} if lacks_items else {})


def _keys(envelope: Envelope, seed: int, epoch: int) -> Tensor:
    """Only training draws anew in each epoch."""
    assert envelope.ids is not None
    index, repeat, real = envelope.ids
    keys = hash_keys(seed ^ envelope.salt, epoch if envelope.split == "train" else -1, index, repeat * real)
    return torch.from_numpy(keys.view(np.int64))


def _restored(snapshot: bytes) -> Compose:
    """A user's transform may change itself when it is called, so it starts from its snapshot each time."""
    kept = _unpickled(snapshot)
    return kept if _ahead.is_built_in(kept) else pickle.loads(snapshot)


_unpickled = functools.lru_cache(16)(pickle.loads)
