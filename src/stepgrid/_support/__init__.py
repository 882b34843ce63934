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
    match_hyperparameters,
    match_labels,
    means_last,
    one_of,
    real,
    require_extra,
    require_model_libraries,
    several,
    text,
    whole,
    whole_number,
)
from stepgrid._support._cache import read_cache, write_cache
from stepgrid._support._cancellation import NEVER_CANCELLED, Cancellation
from stepgrid._support._files import write_atomically
from stepgrid._support._hashing import SETTLED_NS, digest, hash_file, hash_files, stamp, stamps_under
from stepgrid._support._hyperparameters import (
    comparable,
    family_label,
    hyperparameter_columns,
    hyperparameter_named,
    hyperparameter_names,
    in_family_order,
    split_family,
)
from stepgrid._support._interrupts import TimedOut, sigterm_as_ctrl_c, time_limit
from stepgrid._support._labelling import LABELS, Labelling, one_label
from stepgrid._support._labels import UNNAMED, model_name, plain_label, run_name, step_id, step_name
from stepgrid._support._lazy import lazy_exports
from stepgrid._support._logging import logger
from stepgrid._support._messages import (
    announce,
    announcing_to,
    bar_interval,
    counted,
    described,
    in_bytes,
    listing,
    named_steps,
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
from stepgrid._support._process import PROCESS_SETTINGS_LOCK, collecting_rarely, patched, seeded
from stepgrid._support._quiet import quiet
from stepgrid._support._run_template import STEP_NAME, RunTemplate
from stepgrid._support._template import Template
from stepgrid._support._token_spans import match_tokens, token_spans

__all__ = [
    "LABELS",
    "MISSING",
    "NEVER_CANCELLED",
    "PROCESS_SETTINGS_LOCK",
    "SETTLED_NS",
    "STEP_NAME",
    "UNNAMED",
    "Cancellation",
    "Check",
    "Labelling",
    "RunTemplate",
    "Template",
    "TimedOut",
    "announce",
    "announcing_to",
    "as_list",
    "bar_interval",
    "byte_count",
    "collecting_rarely",
    "comparable",
    "counted",
    "described",
    "device_name",
    "digest",
    "family_label",
    "flag",
    "hash_file",
    "hash_files",
    "hyperparameter_columns",
    "hyperparameter_named",
    "hyperparameter_names",
    "in_bytes",
    "in_family_order",
    "installed_plugins",
    "lazy_exports",
    "listing",
    "load_plugin",
    "logger",
    "match_hyperparameters",
    "match_labels",
    "match_tokens",
    "means_last",
    "model_name",
    "named_steps",
    "nearest",
    "one_label",
    "one_of",
    "patched",
    "plain_label",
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
    "require_model_libraries",
    "run_name",
    "seeded",
    "several",
    "sigterm_as_ctrl_c",
    "split_family",
    "stamp",
    "stamps_under",
    "step_id",
    "step_name",
    "text",
    "time_limit",
    "token_spans",
    "tune_allocator_for_scoring",
    "tune_allocator_for_training",
    "warn",
    "whole",
    "whole_number",
    "write_atomically",
    "write_cache",
    "write_prepared",
]
