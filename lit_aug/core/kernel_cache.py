"""The files that hold compiled kernels. Whatever is wrong with one costs a compile, which then replaces it."""

import functools
import hashlib
import logging
from pathlib import Path

from torch.utils.data import get_worker_info

from lit_aug.core.files import write_atomically

_CHECKSUM_LENGTH = hashlib.sha256().digest_size
_reported = False
# What a kernel can reach beside its own file. The constants of these modules become part of the machine code.
_SOURCES = (
    *("compat/numba*.py", "core/*.py", "functional/*.py"),
    *("engine/*.py", "engine/steps/*.py", "engine/planner/*.py", "engine/backends/numba/*.py"),
)


def sources() -> list[Path]:
    return sorted(path for pattern in _SOURCES for path in Path(__file__).parents[1].glob(pattern))


@functools.cache
def source_digest() -> str:
    """Kernels that were compiled under another are not used."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources())).hexdigest()[:16]


@functools.cache
def announce_compiling(device: str) -> None:
    """Say once why a batch takes so long."""
    if get_worker_info() is None:
        logging.getLogger(__name__).warning(
            "lit_aug is compiling its %s kernels, and keeps them for later runs.", device
        )


def load(path: Path) -> bytes | None:
    """What was saved under this name, or None. Damaged machine code would load, and then crash or compute wrongly."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    contents = stored[_CHECKSUM_LENGTH:]
    return contents if stored[:_CHECKSUM_LENGTH] == checksum(path, contents) else None


def save(path: Path, contents: bytes) -> None:
    try:
        write_atomically(path, checksum(path, contents) + contents)
    except OSError as error:
        report_unwritable(error)


def checksum(path: Path, contents: bytes) -> bytes:
    """It covers the name, so that one kernel's file cannot pass for another's."""
    return hashlib.sha256(path.name.encode() + contents).digest()


def report_unwritable(error: OSError) -> None:
    """Logged, since a warning may be set to raise."""
    global _reported
    if not _reported:
        _reported = True
        logging.getLogger(__name__).warning("lit_aug cannot keep its kernels, and will compile them again: %s", error)
