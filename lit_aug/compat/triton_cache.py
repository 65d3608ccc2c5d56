"""Gives Triton another cache manager for a while. Triton is imported only then."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def cache_manager(version: str, manager: Callable[[Path], Any]) -> Iterator[None]:
    """Inside, each cache entry is `manager(folder)`, apart for each `version`. A user's own manager stays."""
    from triton import knobs
    from triton.runtime.cache import FileCacheManager

    if knobs.cache.manager_class is not None:
        yield
        return

    def for_key(key: str, **debugging: bool) -> Any:
        if debugging:
            return FileCacheManager(key, **debugging)
        return manager(Path(knobs.cache.dir, "lit_aug", version, key))

    knobs.cache.manager_class = for_key
    try:
        yield
    finally:
        del knobs.cache.manager_class
