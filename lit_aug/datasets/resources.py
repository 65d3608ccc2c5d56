"""How much memory is free, and whether an error comes from a lack of that or of file descriptors."""

import contextlib
import errno
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from lit_aug.core.errors import LitAugError

_NUMBERS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# Anchored, since a message may also hold a file's name.
_MESSAGES = re.compile(
    r"out of memory( error)? when reading image file$|(decoder error )?-9$"  # Pillow's decoders, and its libtiff
    r"|[\w ]+: Out of memory$"  # libavif
    r"|Error -4 while|\w+ returned \w+_MEM_ERROR"  # zlib, and imagecodecs
    r"|.*DefaultCPUAllocator: |can't start new thread$"
)
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# By a control group's controller, which version 2 does not name: the files of a limit, and of what counts against it.
_LIMITS = {
    "": (("memory.max", "memory.high"), "memory.current", ""),
    "memory": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}


def free_memory() -> float:
    """In bytes, within the limits of the container and the process. Where the system does not tell, all it has."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    available = 1024 * _number(_PROC / "meminfo", "MemAvailable:", math.inf)
    address_space = _number(_PROC / "self/limits", "Max address space", math.inf)
    mappable = address_space - 1024 * _number(_PROC / "self/status", "VmSize:") if address_space < math.inf else total
    return max(0, min(total, available, mappable, *_free_in_control_groups(total)))


def own_descriptors() -> Path | None:
    """The folder in which this user's other processes can open this one's files, if the system has one."""
    with contextlib.suppress(OSError):
        if (folder := (_PROC / "self/fd").resolve()).stat().st_uid == os.geteuid():
            return folder
    return None


def _free_in_control_groups(total: float) -> Iterator[float]:
    for _, controller, path in (line.split(":", 2) for line in _text(_PROC / "self/cgroup").splitlines()):
        if controller not in _LIMITS:
            continue
        (limits, usage, prefix), own = _LIMITS[controller], Path(path.lstrip("/"))
        # A job's limit may be set on any group above, and a container sees its own as the top one.
        for group in (_CGROUPS / controller / each for each in (own, *own.parents)):
            if (limit := min(_number(group / name, "", math.inf) for name in limits)) < total:
                files = sum(_number(group / "memory.stat", f"{prefix}{kind}_file") for kind in ("active", "inactive"))
                yield limit - _number(group / usage) + files  # the system drops cached files when it must


def _number(path: Path, label: str = "", default: float = 0) -> float:
    found = re.search(rf"^{label}\s*(\d+)", _text(path), re.M)
    return int(found[1]) if found else default


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def is_out_of_resources(error: BaseException) -> bool:
    """Whether `error`, or what caused it, is a lack of memory or of file descriptors.

    Such an error says nothing about the file that was being read, so it must never count as damage.

    >>> is_out_of_resources(OSError(errno.EMFILE, "Too many open files"))
    True
    >>> is_out_of_resources(OSError("image file is truncated"))
    False
    """
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in _NUMBERS):
        return True
    if not isinstance(error, LitAugError) and _MESSAGES.match(str(error)):
        return True
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    return cause is not None and cause is not error and is_out_of_resources(cause)
