"""Many records as a pandas frame, with a row for each, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid.results._codec import SCHEMA, filled


class MetricValues(NamedTuple):
    rows: np.ndarray  # Positions in the frame.
    values: np.ndarray


def to_frame(tables: Sequence[pa.Table]) -> pd.DataFrame:
    """Text becomes categories. Metrics stay in one column of maps, since most tasks have few of them."""
    table = pa.concat_tables(tables or [SCHEMA.empty_table()]).combine_chunks()
    return table.to_pandas(types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_map(kind) else None)


def from_frame(frame: pd.DataFrame, names: Sequence[str] = SCHEMA.names) -> pa.Table:
    columns = {}
    for name in set(names) & set(frame):
        values = frame[name]
        is_coded = isinstance(values.dtype, pd.CategoricalDtype)
        columns[name] = pa.array(values.cat.remove_unused_categories() if is_coded else values)
    return filled(columns, len(frame), names)


def metric_values(frame: pd.DataFrame, only: Sequence[str] | None = None) -> dict[str, MetricValues]:
    """Each metric's values, other than NaN, and the rows that have them."""
    maps = pa.table({"maps": pa.array(frame["metrics"])})["maps"].combine_chunks()
    offsets = maps.offsets.to_numpy()
    inside = slice(offsets[0], offsets[-1])
    names = maps.keys[inside].dictionary_encode()
    rows = np.repeat(np.arange(len(frame), dtype=np.int32), np.diff(offsets))
    values, codes = maps.items[inside].to_numpy(zero_copy_only=False), names.indices.to_numpy()
    is_known = ~np.isnan(values)
    found = (
        (name, np.flatnonzero((codes == code) & is_known))
        for code, name in enumerate(names.dictionary.to_pylist())
        if only is None or name in only
    )
    return {name: MetricValues(rows[at], values[at]) for name, at in found if len(at)}


def replaced(column: pd.Series, where: pd.Series | np.ndarray, texts: Sequence[str] | str) -> pd.Series:
    """A column of categories, in some of whose rows each category is replaced by its entry in `texts`."""
    old = column.cat.categories.tolist()
    codes, categories = pd.factorize(
        pd.Index([*old, *([texts] * len(old) if isinstance(texts, str) else texts)])
    )
    new = codes[column.cat.codes.to_numpy(int) + len(old) * np.asarray(where)]
    return pd.Series(pd.Categorical.from_codes(new, categories), column.index)
