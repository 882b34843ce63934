"""Typed cell results, their records, and what is built from them: the Dataset, and curves for a tracker."""

from stepgrid.results._array_files import (
    StoredArray,
    describe_arrays,
    encode_arrays,
    stored_arrays,
    to_array_set,
)
from stepgrid.results._cell_results import (
    CellResult,
    CheckpointLabels,
    Provenance,
    TaskInfo,
    hashes_of_files,
    place_of_weights,
    software_versions,
)
from stepgrid.results._contents import (
    ModelResults,
    by_model,
    cell_table,
    group_members,
    main_metric,
    main_metric_among,
    main_metrics,
    members_among,
    members_by_group,
    metric_names,
)
from stepgrid.results._dataset import build_dataset, count_in
from stepgrid.results._event_files import (
    OWN_SUFFIX,
    Point,
    Scalars,
    by_step,
    by_tag,
    is_event_file,
    read_points,
)
from stepgrid.results._from_table import (
    SETTING_COLUMNS,
    cells_of_table,
    identity_of,
    merge_cells,
    to_dataset,
    with_settings_in_task,
)
from stepgrid.results._item_tables import (
    ITEM_TYPES,
    apart_from,
    common_type,
    describe_columns,
    encode_item_text,
    read_column,
    stack,
    stored_names,
    to_item_table,
)
from stepgrid.results._known_tasks import (
    RENAMED_METRICS,
    blimp_phenomenon,
    chance_of,
    directions_of,
    usual_group_of,
)
from stepgrid.results._names import (
    BEFORE_ALL,
    CELL,
    CHECKPOINT,
    CHOICE_METRICS,
    COUNTS,
    CURRENT_RULES,
    DIMENSIONS,
    DIRECTION_OF,
    IMPORTED,
    LOGGED,
    NAN_METRICS,
    NO_REFERENCE,
    NOT_FINITE,
    RESERVED,
    RUN,
    SHARED_METRICS,
    checkpoint_name,
    is_score,
    metric_name,
    with_settings,
)
from stepgrid.results._pooling import (
    BY_ITEM,
    columns_for,
    has_values,
    is_perplexity,
    summarise_items,
    unusual_pooling,
    usual_count,
    weighted_values,
)
from stepgrid.results._records import (
    FORMAT_1_COLUMNS,
    SCHEMA,
    Storage,
    are_among,
    filled,
    from_frame,
    from_parquet,
    from_table,
    metric_values,
    reference_steps,
    replaced,
    to_frame,
    to_parquet,
    to_record,
    to_table,
)
from stepgrid.results._trackers import TensorBoardLogs, Tracker, WandbRuns, scalars_by_run
from stepgrid.results._warnings import warn_about_suspect_cells
