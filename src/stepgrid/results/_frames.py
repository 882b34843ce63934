"""Many cells as a pandas frame, with a row for each, and which of a cell's records stands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid.results._codec import SCHEMA
from stepgrid.results._names import CELL, IMPORTED, METRIC, NO_REFERENCE


def to_frame(tables: Sequence[pa.Table]) -> pd.DataFrame:
    """A row per record, with text as categories and a column for each metric."""
    table = pa.concat_tables(tables or [SCHEMA.empty_table()])
    plain = [name for name in table.column_names if name not in ("metrics", "harness")]
    frame = table.select(plain).to_pandas()
    metrics = table["metrics"].combine_chunks()
    rows = np.repeat(np.arange(len(frame)), np.diff(metrics.offsets))
    names = metrics.keys.dictionary_encode()
    values = np.full((len(names.dictionary), len(frame)), np.nan)
    values[names.indices.to_numpy(), rows] = metrics.items.to_numpy(zero_copy_only=False)
    columns = [METRIC + name for name in names.dictionary.to_pylist()]
    return pd.concat([frame, pd.DataFrame(values.T, columns=columns)], axis=1)


def join(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`pandas.concat`, keeping the first frame's text as categories."""
    frames = [frames[0], *(frame for frame in frames[1:] if len(frame))]
    kinds = {}
    for name in frames[0].select_dtypes("category"):
        seen = (text for f in frames if name in f for text in f[name].cat.categories.tolist())
        kinds[name] = pd.CategoricalDtype(list(dict.fromkeys(["", *seen])))

    def recode(frame: pd.DataFrame, name: str) -> Any:
        if name in frame:
            return frame[name].cat.set_categories(kinds[name].categories)
        return pd.Categorical.from_codes(np.zeros(len(frame), dtype=int), dtype=kinds[name])

    alike = [frame.assign(**{name: recode(frame, name) for name in kinds}) for frame in frames]
    return pd.concat(alike, ignore_index=True)


def current(frame: pd.DataFrame, *, to_resume: bool = False) -> pd.DataFrame:
    """The record that stands for each cell: the newest, unless that would hide a good result.

    A cell's import and its computed result both stand.
    """
    if not to_resume and (is_empty := frame["reference"] == NO_REFERENCE).any():
        # A grid that starts later has nothing to compare its first step with, though an earlier one had.
        is_compared = (frame["status"] == "done") & ~is_empty
        groups = [frame[name] for name in (*CELL, "key", "version")]
        frame = frame[~(is_empty & is_compared.groupby(groups, observed=True).transform("any"))]
    if not (frame["status"] == "done").all():
        frame = frame[~_is_needless_failure(frame)]
    order = frame[[*CELL, "time"]].assign(imported=frame["key"] == IMPORTED)
    superseded = order.sort_values("time", kind="stable").duplicated([*CELL, "imported"], keep="last")
    return frame[~superseded.sort_index()]


def _is_needless_failure(frame: pd.DataFrame) -> pd.Series:
    """Failures of cells that have a result for the same task and the same weights."""
    done = frame["status"] == "done"

    def has_result_with_same(*columns: str) -> pd.Series:
        groups = [frame[name] for name in (*CELL, "key", *columns)]
        return done.groupby(groups, observed=True).transform("any")

    # What could not be fetched has no version, and so gives no sign that its weights have changed.
    return ~done & (
        has_result_with_same("version", "rules", "reference")
        | (has_result_with_same("version", "rules") & (frame["reference"] == ""))
        | (has_result_with_same() & (frame["version"] == ""))
    )
