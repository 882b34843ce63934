"""Plumbing that every package uses: argument checks, messages, files, hashing and cancellation."""

from stepgrid._support._allocator import (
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
    one_of,
    real,
    require_extra,
    require_model_libraries,
    several,
    text,
    whole,
    whole_number,
)
from stepgrid._support._cancellation import NEVER_CANCELLED, Cancellation
from stepgrid._support._files import (
    SETTLED_NS,
    digest,
    hash_file,
    hash_files,
    read_cache,
    stamp,
    stamps_under,
    write_atomically,
    write_cache,
)
from stepgrid._support._importing import installed_plugins, lazy_exports, load_plugin
from stepgrid._support._interrupts import TimedOut, sigterm_as_ctrl_c, time_limit
from stepgrid._support._messages import (
    announce,
    announcing_to,
    bar_interval,
    counted,
    described,
    in_bytes,
    listing,
    logger,
    named_steps,
    names_a_secret,
    nearest,
    printable,
    quiet,
    reason,
    reason_with_traceback,
    redact,
    traceback_of,
    warn,
    without_secrets,
)
from stepgrid._support._prepared_cache import read_prepared, write_prepared
from stepgrid._support._process import PROCESS_SETTINGS_LOCK, collecting_rarely, patched, seeded
