"""LitData's streaming datasets shard and resume by themselves, given their own loader. It is imported only for them."""

from typing import Any


def is_litdata(source: Any) -> bool:
    return any(cls.__module__.startswith("litdata.") for cls in type(source).__mro__)


def loader_for(dataset: Any, **options: Any) -> Any:
    from litdata import StreamingDataLoader  # type: ignore[import-untyped]

    # The epoch and the place reach the workers with their copy of the dataset, so they must start anew.
    return StreamingDataLoader(dataset, **options | {"persistent_workers": False})


def join_ranks(dataset: Any, rank: int, world_size: int, drop_last: bool) -> None:
    """A dataset that was made before the processes met believes that it is alone, and one made later that every
    process reads a share of its own, tensor-parallel ones too."""
    from litdata.utilities.env import _DistributedEnv  # type: ignore[import-untyped]

    for part in getattr(dataset, "_datasets", ()):
        join_ranks(part, rank, world_size, drop_last)
    known = getattr(dataset, "distributed_env", None)
    if known is not None and (known.global_rank, known.world_size) != (rank, world_size):
        nodes = min(world_size, _DistributedEnv.detect().num_nodes)
        dataset.distributed_env, dataset.shuffler = _DistributedEnv(world_size, rank, nodes), None
        dataset.set_drop_last(drop_last and world_size > 1)  # as LitData does, to keep the ranks in step


def begin_epoch(loader: Any, epoch: int) -> None:
    """LitData counts passes, and stays in its resumed epoch unless it is read past the end, as Lightning never does."""
    loader.current_epoch, loader.restore = epoch, False


def adapted(state: Any, dataset: Any) -> Any:
    """`drop_last` follows the number of ranks, and LitData refuses a state that has another."""
    if isinstance(own := state.get("dataset"), dict) and "drop_last" in own:
        return state | {"dataset": own | {"drop_last": dataset.drop_last}}
    return state


def chunks(dataset: Any) -> list[Any]:
    """The chunks' names and the samples in each."""
    return [(part.subsampled_files, part.region_of_interest) for part in getattr(dataset, "_datasets", [dataset])]
