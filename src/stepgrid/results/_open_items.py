"""Open a store's item scores as a Dask DataFrame."""

import json
import os
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepgrid._support import counted, hyperparameter_columns, warn
from stepgrid.errors import NotFoundError
from stepgrid.results._item_tables import ITEM_TYPES, common_type, read_column, stored_names
from stepgrid.results._names import CHECKPOINT, DIMENSIONS, RESERVED
from stepgrid.results._reading import SELDOM_READ, shown_cells
from stepgrid.results._store import Store

if TYPE_CHECKING:
    import dask.dataframe as dd

# NumPy's whole numbers and booleans cannot be missing, as they are where only some tasks have a column.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}


def open_items(dir: str | os.PathLike[str], **selectors: Any) -> "dd.DataFrame":
    """A row for each checkpoint, task and item, with a partition for each stored file.

    The columns are the five labels, `doc_id`, the item's metrics, and `loglikelihoods`, a list
    with one entry per choice, and then any hyperparameters. Selectors are those of `open_results`.
    """
    import dask.dataframe as dd

    store = Store(dir, must_exist=True)
    cells = _cells_with_items(shown_cells(store, selectors, without=SELDOM_READ), store)
    schema = _schema_of(cells)
    hyperparameters = _hyperparameters_of(cells, taken=schema.names)
    schema = pa.schema(
        [*schema, *(pa.field(n, pa.array(list(v.values())).type, False) for n, v in hyperparameters.items())]
    )
    files: dict[str, _ItemFile] = {}
    rows = zip(*(cells[name].tolist() for name in ["file", "stored_as", *DIMENSIONS]), strict=True)
    for name, stored_as, *labels, task in rows:
        if name not in files:
            own = {key: values[labels[0]] for key, values in hyperparameters.items()}
            files[name] = _ItemFile(store, name, dict(zip(CHECKPOINT, labels, strict=True)) | own, schema)
        files[name].tasks[stored_as] = task
    meta = _to_pandas(schema.empty_table(), schema)
    return dd.from_map(_read_items, list(files.values()), meta=meta, label="items")


def _cells_with_items(cells: pd.DataFrame, store: Store) -> pd.DataFrame:
    done = cells[cells["status"] == "done"]
    cells = done[~done["item_columns"].isin(["", "{}"])].sort_values(CHECKPOINT)
    cells = cells[store.outputs.are_whole("items", cells)]
    store.files.warn_about_faults()
    if cells.empty:
        raise NotFoundError(
            f"{store.folder.name} has no item scores for this selection. Groups have none, and a function "
            "has them only if it returns a table. Other tasks keep theirs unless `evaluate` is given "
            "items=False."
        )
    if bare := int((done["item_columns"] == "").sum()):
        warn(f"{counted(bare, 'cell')} with no stored item scores are left out.")
    return cells


def _schema_of(cells: pd.DataFrame) -> pa.Schema:
    """The columns of all these cells' items. A column is nullable if some of them lack it."""
    described = [json.loads(text) for text in cells["item_columns"].unique()]
    types = defaultdict(list)
    for columns in described:
        for name, kind in columns.items():
            types[name].append(ITEM_TYPES[kind])
    labels = [pa.field(n, pa.int64() if n in ("seed", "step") else pa.string(), False) for n in DIMENSIONS]
    own = [pa.field(n, common_type(set(kinds)), len(kinds) < len(described)) for n, kinds in types.items()]
    return pa.schema([*labels, *own])


def _hyperparameters_of(cells: pd.DataFrame, taken: list[str]) -> dict[str, dict[str, Any]]:
    """By the column's name, and then by family."""
    families = cells["family"].unique().tolist()
    columns = hyperparameter_columns(families, taken={*RESERVED, *taken})
    return {name: dict(zip(families, values, strict=True)) for name, values in columns.items()}


class _ItemFile:
    """A plain class, since Dask would search a dataclass or a tuple for tasks."""

    def __init__(self, store: Store, name: str, labels: dict[str, Any], schema: pa.Schema) -> None:
        self.store, self.name, self.labels, self.schema = store, name, labels, schema
        self.tasks: dict[str, str] = {}  # For each task that is wanted, its stored and its shown label.

    def __dask_tokenize__(self) -> object:
        return self.name, self.tasks, self.labels, str(self.schema)  # Stored files never change.


def _read_items(file: _ItemFile, columns: list[str] | None = None) -> pd.DataFrame:
    """Dask passes `columns` when it needs only some."""
    names = file.schema.names if columns is None else columns
    own_names = [name for name in names if name not in ("task", *file.labels)]
    table = file.store.outputs.table(
        "items", file.name, ["task", *(s for n in own_names for s in stored_names(n))]
    )
    task_numbers = pc.index_in(table["task"], pa.array(list(file.tasks)))
    table = table.filter(task_numbers.is_valid())
    values = {
        "task": pa.array(list(file.tasks.values())).take(task_numbers.drop_null()),
        **{name: pa.repeat(label, len(table)) for name, label in file.labels.items() if name in names},
        **{name: read_column(table, name, file.schema.field(name).type) for name in own_names},
    }
    return _to_pandas(pa.table(values), file.schema)[names]


def _to_pandas(table: pa.Table, schema: pa.Schema) -> pd.DataFrame:
    frame = table.to_pandas(types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_list(kind) else None)
    for column in map(schema.field, table.column_names):
        if column.nullable and column.type in _NULLABLE:
            frame[column.name] = table[column.name].to_pandas(types_mapper=_NULLABLE.get)
    return frame
