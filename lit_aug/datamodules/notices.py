"""A data module's own warnings, and those of Lightning's that it filters out."""

import contextlib
import warnings
from typing import Any


class Notices:
    """Says each thing once, and keeps warning filters only while a run lasts."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._filters: list[Any] = []

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            warnings.warn(message, stacklevel=3)

    def ignore(self, pattern: str) -> None:
        """Until `end_run`."""
        before = list(warnings.filters)
        warnings.filterwarnings("ignore", pattern)
        self._filters += [each for each in warnings.filters[:1] if each not in before]

    def end_run(self) -> None:
        while self._filters:
            with contextlib.suppress(ValueError):  # `catch_warnings` may have taken it out
                warnings.filters.remove(self._filters.pop())  # type: ignore[attr-defined]
