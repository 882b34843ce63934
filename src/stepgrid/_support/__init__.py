"""Plumbing that every package uses: argument checks, messages, files, hashing and cancellation."""

from stepgrid._support._allocator import keep_freed_memory, tidy_heap
from stepgrid._support._arguments import (
    Check,
    as_list,
    byte_count,
    device_name,
    flag,
    match_labels,
    one_of,
    real,
    require_extra,
    several,
    text,
    whole,
    whole_number,
)
from stepgrid._support._cache import read_cache, write_cache
from stepgrid._support._cancellation import NEVER_CANCELLED, Cancellation, Cancelled
from stepgrid._support._files import write_atomically
from stepgrid._support._hashing import digest, hash_file, hash_files, stamp
from stepgrid._support._lazy import lazy_exports
from stepgrid._support._messages import (
    bar_interval,
    counted,
    in_bytes,
    listing,
    nearest,
    printable,
    quiet,
    reason,
    redact,
    warn,
)
from stepgrid._support._template import Template

__all__ = [
    "NEVER_CANCELLED",
    "Cancellation",
    "Cancelled",
    "Check",
    "Template",
    "as_list",
    "bar_interval",
    "byte_count",
    "counted",
    "device_name",
    "digest",
    "flag",
    "hash_file",
    "hash_files",
    "in_bytes",
    "keep_freed_memory",
    "lazy_exports",
    "listing",
    "match_labels",
    "nearest",
    "one_of",
    "printable",
    "quiet",
    "read_cache",
    "real",
    "reason",
    "redact",
    "require_extra",
    "several",
    "stamp",
    "text",
    "tidy_heap",
    "warn",
    "whole",
    "whole_number",
    "write_atomically",
    "write_cache",
]
