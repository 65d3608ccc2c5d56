"""Tells a machine that has run out of memory or file descriptors from a file that is damaged."""

import errno
import re

from lit_aug.core.errors import LitAugError

_NUMBERS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# Anchored, since a message may also hold a file's name.
_MESSAGES = re.compile(
    r"out of memory( error)? when reading image file$|(decoder error )?-9$"  # Pillow's decoders, and its libtiff
    r"|[\w ]+: Out of memory$"  # libavif
    r"|Error -4 while|\w+ returned \w+_MEM_ERROR"  # zlib, and imagecodecs
    r"|.*DefaultCPUAllocator: |can't start new thread$"
)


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
