"""Plumbing that every package uses: argument checks, messages, files, hashing and cancellation."""

from stepgrid._support._allocator import (
    prime_allocator,
    release_free_memory,
    tune_allocator_for_scoring,
    tune_allocator_for_training,
)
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
from stepgrid._support._hashing import SETTLED_NS, digest, hash_file, hash_files, stamp, stamps_under
from stepgrid._support._interrupts import TimedOut, sigterm_as_ctrl_c, time_limit
from stepgrid._support._lazy import lazy_exports
from stepgrid._support._logging import logger
from stepgrid._support._messages import (
    announce,
    announcing_to,
    bar_interval,
    counted,
    in_bytes,
    listing,
    nearest,
    printable,
    reason,
    reason_with_traceback,
    redact,
    warn,
)
from stepgrid._support._numbers import MISSING, refuse_unclear_numbers
from stepgrid._support._plugins import installed_plugins, load_plugin
from stepgrid._support._prepared_cache import read_prepared, write_prepared
from stepgrid._support._process import PROCESS_SETTINGS_LOCK, patched, seeded
from stepgrid._support._quiet import quiet
from stepgrid._support._template import Template

__all__ = [
    "MISSING",
    "NEVER_CANCELLED",
    "PROCESS_SETTINGS_LOCK",
    "SETTLED_NS",
    "Cancellation",
    "Cancelled",
    "Check",
    "Template",
    "TimedOut",
    "announce",
    "announcing_to",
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
    "installed_plugins",
    "lazy_exports",
    "listing",
    "load_plugin",
    "logger",
    "match_labels",
    "nearest",
    "one_of",
    "patched",
    "prime_allocator",
    "printable",
    "quiet",
    "read_cache",
    "read_prepared",
    "real",
    "reason",
    "reason_with_traceback",
    "redact",
    "refuse_unclear_numbers",
    "release_free_memory",
    "require_extra",
    "seeded",
    "several",
    "sigterm_as_ctrl_c",
    "stamp",
    "stamps_under",
    "text",
    "time_limit",
    "tune_allocator_for_scoring",
    "tune_allocator_for_training",
    "warn",
    "whole",
    "whole_number",
    "write_atomically",
    "write_cache",
    "write_prepared",
]
