"""Keeping glibc's allocator both fast and small under a stream of short-lived tensors."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_KEPT = 64 * 2**20  # free bytes at the top of the heap
_TRIM_EVERY = 1.5  # seconds; after a trim, the pages in use again must be faulted back in
_trimmed_at = 0.0


@cache
def _libc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    # Keep freed tensors for reuse. glibc drifts to these values itself, but Dask's nannies pin them low.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT)
    return libc


def tidy_heap() -> None:
    """Call between tasks. Now and then it hands back the holes that tensors of many sizes leave."""
    global _trimmed_at
    if (libc := _libc()) and time.monotonic() - _trimmed_at > _TRIM_EVERY:
        libc.malloc_trim(0)
        _trimmed_at = time.monotonic()


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """For training, whose largest tensors would otherwise be mapped, and faulted in, at every step."""
    if not (libc := _libc()):
        yield
        return
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)  # glibc's default
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT)
        libc.malloc_trim(0)
