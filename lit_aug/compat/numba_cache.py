"""Gives a numba function another place for its compiled code. Importing this imports numba."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import FunctionCache


class Store(Protocol):
    def load(self, path: Path) -> bytes | None: ...

    def save(self, path: Path, contents: bytes) -> None: ...

    def source_digest(self) -> str: ...


class _Cache(FunctionCache):
    """One file for each signature and processor, named by a hash of those.

    numba's own numbers its files through an index without a lock, so that two processes can take the same number.
    It also notices changes to the function's own file only. If its inside changes, kernels are compiled and not kept.
    """

    def __init__(self, function: Callable[..., Any], store: Store) -> None:
        super().__init__(function)
        self._store, self._stamp = store, (self._impl.locator.get_source_stamp(), store.source_digest())

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):  # unpickling imports, and raises anything if a library has changed since
            context.refresh()
            key = self._index_key(signature, context.codegen())
            if (contents := self._store.load(self._path(key))) is not None:
                stamp, stored_key, compiled = pickle.loads(contents)
                if (stamp, stored_key) == (self._stamp, key):
                    return self._impl.rebuild(context, compiled)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(AttributeError, TypeError):
            if self._impl.check_cachable(compiled):
                key = self._index_key(signature, compiled.codegen)
                self._store.save(self._path(key), serialize.dumps((self._stamp, key, self._impl.reduce(compiled))))

    def _path(self, key: Any) -> Path:
        described = repr((key, numba.__version__, llvmlite.__version__)).encode()
        return Path(self.cache_path, f"{self._impl.filename_base}.{hashlib.sha256(described).hexdigest()[:16]}.nbc")


def cache_in(store: Store, compiled: Any) -> None:
    """Keep the code of `compiled` through `store`, in the folder that numba would choose."""
    compiled._cache = _Cache(compiled.py_func, store)
