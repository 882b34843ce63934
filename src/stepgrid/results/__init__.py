"""Typed cell results, the store, the Dataset, items, arrays, import and export. It needs no torch."""

from stepgrid.results._announcements import AnnouncedCheckpoint, pending_records
from stepgrid.results._array_files import to_array_set
from stepgrid.results._calls import describe_call
from stepgrid.results._cells import CellResult, CheckpointLabels, Provenance, TaskInfo, software_versions
from stepgrid.results._codec import to_record, to_table
from stepgrid.results._dataset import build_dataset
from stepgrid.results._doubts import may_be_wrong
from stepgrid.results._export import FORMATS, cell_table, export, send
from stepgrid.results._folder import Folder
from stepgrid.results._frames import from_frame, metric_values, replaced, to_frame
from stepgrid.results._groups import group_members, members_by_group
from stepgrid.results._importing import import_into, read_harness
from stepgrid.results._item_tables import to_item_table
from stepgrid.results._item_text import ItemTexts, apart_from, encode_item_text
from stepgrid.results._known_tasks import blimp_phenomenon, usual_group_of
from stepgrid.results._log_files import is_log_file
from stepgrid.results._logs import add_logs, import_logs
from stepgrid.results._metrics import (
    main_metric,
    main_metric_among,
    main_metrics,
    metric_names,
)
from stepgrid.results._mixing import folders_under_one_label, warn_about_mixed_folders
from stepgrid.results._models import ModelResults, by_model
from stepgrid.results._names import (
    CHECKPOINT,
    CHOICE_METRICS,
    COUNTS,
    CURRENT_RULES,
    DIMENSIONS,
    IMPORTED,
    LOGGED,
    NO_REFERENCE,
    RESERVED,
    RUN,
    SHARED_METRICS,
    checkpoint_name,
    metric_name,
)
from stepgrid.results._open_arrays import arrays_by_task, open_arrays
from stepgrid.results._open_items import item_text_behind, items_behind, open_items
from stepgrid.results._plain import to_dataset
from stepgrid.results._reading import open_results
from stepgrid.results._standing import standing
from stepgrid.results._store import Store, is_store, stores_under
from stepgrid.results._suspect_code import may_read
from stepgrid.results._trackers import TensorBoardLogs, Tracker, WandbRuns, scalars_by_run
from stepgrid.results._tree import Tree
from stepgrid.results._warnings import warn_about_suspect_cells
from stepgrid.suites import is_a_shared_start

__all__ = [
    "CHECKPOINT",
    "CHOICE_METRICS",
    "COUNTS",
    "CURRENT_RULES",
    "DIMENSIONS",
    "FORMATS",
    "IMPORTED",
    "LOGGED",
    "NO_REFERENCE",
    "RESERVED",
    "RUN",
    "SHARED_METRICS",
    "AnnouncedCheckpoint",
    "CellResult",
    "CheckpointLabels",
    "Folder",
    "ItemTexts",
    "ModelResults",
    "Provenance",
    "Store",
    "TaskInfo",
    "TensorBoardLogs",
    "Tracker",
    "Tree",
    "WandbRuns",
    "add_logs",
    "apart_from",
    "arrays_by_task",
    "blimp_phenomenon",
    "build_dataset",
    "by_model",
    "cell_table",
    "checkpoint_name",
    "describe_call",
    "encode_item_text",
    "export",
    "folders_under_one_label",
    "from_frame",
    "group_members",
    "import_into",
    "import_logs",
    "is_a_shared_start",
    "is_log_file",
    "is_store",
    "item_text_behind",
    "items_behind",
    "main_metric",
    "main_metric_among",
    "main_metrics",
    "may_be_wrong",
    "may_read",
    "members_by_group",
    "metric_name",
    "metric_names",
    "metric_values",
    "open_arrays",
    "open_items",
    "open_results",
    "pending_records",
    "read_harness",
    "replaced",
    "scalars_by_run",
    "send",
    "software_versions",
    "standing",
    "stores_under",
    "to_array_set",
    "to_dataset",
    "to_frame",
    "to_item_table",
    "to_record",
    "to_table",
    "usual_group_of",
    "warn_about_mixed_folders",
    "warn_about_suspect_cells",
]
