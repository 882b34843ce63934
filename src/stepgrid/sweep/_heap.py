"""Keeping glibc's allocator both fast and small under a stream of short-lived tensors."""

import ctypes
import platform
import time
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TRIM_EVERY = 1.5  # seconds; after a trim, the pages in use again must be faulted back in
_trimmed_at = 0.0


@cache
def _libc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    # Keep freed tensors for reuse. glibc drifts to these values itself, but Dask's nannies pin them low.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
    return libc


def tidy_heap() -> None:
    """Call between tasks. Now and then it hands back the holes that tensors of many sizes leave."""
    global _trimmed_at
    if (libc := _libc()) and time.monotonic() - _trimmed_at > _TRIM_EVERY:
        libc.malloc_trim(0)
        _trimmed_at = time.monotonic()
