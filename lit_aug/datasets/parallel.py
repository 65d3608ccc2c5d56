"""Works through many files on all cores. Pillow decodes without the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm.auto import tqdm  # type: ignore[import-untyped, unused-ignore]

Result = TypeVar("Result")

_MAX_THREADS = 16
_CHUNK = 8  # files a job


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    function: Callable[[Any], Result], items: Sequence[Any], title: str, quiet_for: float = 2
) -> Generator[Result, None, None]:
    """Each item's result, in order and only a few ahead. A terminal shows a bar after `quiet_for` seconds."""
    threads = min(usable_cores(), _MAX_THREADS)
    chunks = deque(items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
    pending: deque[Future[list[Result]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        with tqdm(desc=title, total=len(items), unit=" files", delay=quiet_for, disable=None) as bar:
            while chunks or pending:
                while chunks and len(pending) < 2 * threads:
                    pending.append(pool.submit(list, map(function, chunks.popleft())))
                results = pending.popleft().result()
                bar.update(len(results))
                yield from results
    finally:
        pool.shutdown(cancel_futures=True)  # a damaged file should not wait for the rest
