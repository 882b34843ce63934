"""Keeping glibc's allocator both fast and small under a stream of short-lived tensors.

Its settings cannot be read back, and so cannot be restored. They are changed only in processes that
exist for stepgrid's work, which are its commands and Dask's workers, and never in a caller's.
"""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def tune_allocator_for_scoring() -> None:
    """Keep freed tensors for reuse. glibc drifts to these values itself, but Dask's nannies pin them low."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def tune_allocator_for_training() -> None:
    """Keep even the largest tensors, which would otherwise be mapped and faulted in at every step."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_free_memory() -> None:
    """Hand the system back the holes that tensors of many sizes leave. This changes no setting."""
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
