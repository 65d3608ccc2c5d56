"""Adds up the time spent in each phase of a run, without ever waiting for the device."""

import time
from collections import Counter, deque
from typing import Any

import torch


class HostEvent:
    """A CUDA event's interface, for a device that works when it is called."""

    def __init__(self) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, later: "HostEvent") -> float:
        return 1000 * (later.seconds - self.seconds)


class Timeline:
    """A phase lasts from its mark to the next one.

    On CUDA the marks are events in the stream, so a loader's delay counts only while the GPU has nothing to do.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.milliseconds: Counter[Any] = Counter()
        self._marks: deque[tuple[Any, Any]] = deque()

    def mark(self, phase: Any) -> None:
        """Begin `phase`; None is time that does not count."""
        self._marks.append((phase, self._event()))
        self._collect()

    def finish(self) -> None:
        """End the current phase, and wait once for the device."""
        self.mark(None)
        self._marks[-1][1].synchronize()
        self._collect()

    def _event(self) -> Any:
        if self.device.type != "cuda":
            return HostEvent()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def _collect(self) -> None:
        while len(self._marks) > 1 and self._marks[1][1].query():
            phase, start = self._marks.popleft()
            if phase is not None:
                self.milliseconds[phase] += start.elapsed_time(self._marks[0][1])
