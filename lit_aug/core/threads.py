"""Spreads chunks of a batch over as many threads as torch uses."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import torch


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lit_aug")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def run_all(jobs: Sequence[Callable[[], None]]) -> None:
    """Run every job once. Threads take the next free job, so a slow core does not hold up the rest."""
    queue = iter(jobs)

    def drain() -> None:
        for job in queue:
            job()

    helpers = [_pool().submit(drain) for _ in range(min(torch.get_num_threads(), len(jobs)) - 1)]
    try:
        drain()
    finally:
        if helpers:
            wait(helpers)
    for helper in helpers:
        helper.result()
