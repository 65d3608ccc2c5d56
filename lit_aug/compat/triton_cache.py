"""Gives Triton another cache manager for a while. Triton is imported only then."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def cache_manager(manager: Callable[[Path], Any]) -> Iterator[None]:
    """Inside, each cache entry is `manager(folder)`. A manager that the user has set stays."""
    from triton import knobs
    from triton.runtime.cache import FileCacheManager

    if knobs.cache.manager_class is not None:
        yield
        return

    def for_key(key: str, **debugging: bool) -> Any:
        return FileCacheManager(key, **debugging) if debugging else manager(Path(knobs.cache.dir, "lit_aug", key))

    knobs.cache.manager_class = for_key
    try:
        yield
    finally:
        del knobs.cache.manager_class
