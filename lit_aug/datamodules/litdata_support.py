"""LitData's streaming datasets shard and resume by themselves, given their own loader. It is imported only for them."""

from typing import Any

from lit_aug.datamodules import inspection
from lit_aug.datamodules.sampling import Shard


def is_litdata(source: Any) -> bool:
    return any(cls.__module__.startswith("litdata.") for cls in type(source).__mro__)


def loader_for(dataset: Any, **options: Any) -> Any:
    from litdata import StreamingDataLoader  # type: ignore[import-untyped]

    # The epoch and the place reach the workers with their copy of the dataset, so they must start anew.
    return StreamingDataLoader(dataset, **options | {"persistent_workers": False})


def join_ranks(dataset: Any, shard: Shard, drop_last: bool) -> None:
    """A dataset that was made before the processes met believes that it is alone."""
    from litdata.utilities.env import _DistributedEnv  # type: ignore[import-untyped]

    for part in getattr(dataset, "_datasets", ()):
        join_ranks(part, shard, drop_last)
    known = getattr(dataset, "distributed_env", None)
    if known is not None and shard.world_size > 1 and (known.global_rank, known.world_size) != shard:
        dataset.distributed_env = _DistributedEnv(shard.world_size, shard.rank, _DistributedEnv.detect().num_nodes)
        dataset.shuffler = None
        dataset.set_drop_last(drop_last)  # as LitData does on several ranks, to keep them in step


def begin_epoch(loader: Any, epoch: int) -> None:
    """LitData counts passes, and stays in its resumed epoch unless it is read past the end, as Lightning never does."""
    loader.current_epoch, loader.restore = epoch, False


def adapted(state: Any, dataset: Any) -> Any:
    """`drop_last` follows the number of ranks, and LitData refuses a state that has another."""
    if isinstance(own := state.get("dataset"), dict) and "drop_last" in own:
        return state | {"dataset": own | {"drop_last": dataset.drop_last}}
    return state


def fingerprint(dataset: Any) -> str | None:
    """Of the chunks' names and the samples in each."""
    if not is_litdata(dataset):
        return None
    parts = getattr(dataset, "_datasets", [dataset])
    return inspection.digest([(part.subsampled_files, part.region_of_interest) for part in parts])
