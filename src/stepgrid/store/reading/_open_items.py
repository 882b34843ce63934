"""Open a store's item scores as a Dask DataFrame, with the items' text if that is asked for."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from stepgrid._support import counted, digest, flag, listing, warn
from stepgrid.errors import InputError, NotFoundError
from stepgrid.labels import hyperparameter_columns, plain_label
from stepgrid.results import (
    CHECKPOINT,
    DIMENSIONS,
    ITEM_TYPES,
    RESERVED,
    apart_from,
    are_among,
    common_type,
    read_column,
    stack,
    stored_names,
    unusual_pooling,
)
from stepgrid.store._current_records import current_records
from stepgrid.store._item_text import TEXT, ItemTexts
from stepgrid.store._store import Store
from stepgrid.store.reading._open_results import SELDOM_READ, shown_cells

if TYPE_CHECKING:
    import dask.dataframe as dd


Task = tuple[str, str]  # The label that it is shown under, and its key.
# NumPy's whole numbers and booleans cannot be missing, as they are where only some tasks have a column.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}


class TextColumns:
    """It holds no text, so it is cheap to send with each partition."""

    def __init__(self, store: Store, cells: pd.DataFrame, taken: Collection[str]) -> None:
        self._store, self._paths = store, dict[Task, str]()
        texts, types, lacking = ItemTexts(store.files), defaultdict(set), []
        for task, key in cells[["task", "key"]].drop_duplicates().itertuples(index=False):
            path = texts.path_of(key, plain_label(task))
            if path is None or (table := texts.read(path)) is None:
                lacking.append(task)
                continue
            self._paths[task, key] = path.removeprefix(f"{TEXT}/")
            for column in table.drop_columns("doc_id").schema:
                types[column.name].add(column.type)
        store.files.warn_about_faults()
        if lacking:
            warn(
                f"No text is stored for the items of {listing(dict.fromkeys(lacking), 3)}. For lm-eval's "
                "tasks, Pairs and Choices, run the same sweep again: it adds the text, and computes nothing."
            )
        self.names = {shown: stored for stored, shown in apart_from(taken, types).items()}
        self._types = {shown: common_type(types[stored]) for shown, stored in self.names.items()}
        self.identity = digest(list(self._paths.values()))

    @property
    def fields(self) -> list[pa.Field]:
        return [pa.field(name, kind) for name, kind in self._types.items()]

    def read(
        self, names: Sequence[str], tasks: Sequence[Task], numbers: pa.Array, doc_ids: pa.Array
    ) -> dict[str, pa.Array]:
        """For each row, `numbers` has its task's place among `tasks`. Where there is no text, it is null."""
        wanted = ["doc_id", *(stored for name in names for stored in stored_names(self.names[name]))]
        tables = {
            str(number): self._store.outputs.table(TEXT, self._paths[task], wanted)
            for number, task in enumerate(tasks)
            if task in self._paths
        }
        if not tables:
            return {name: pa.nulls(len(doc_ids), self._types[name]) for name in names}
        text = stack(tables)
        rows = pc.index_in(_ids(numbers, doc_ids), _ids(text["task"], text["doc_id"]))
        return {name: read_column(text, self.names[name], self._types[name]).take(rows) for name in names}


def _ids(task_numbers: pa.Array, doc_ids: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(task_numbers.cast(pa.string()), doc_ids.cast(pa.string()), " ")


def open_items(dir: str | os.PathLike[str], *, text: bool = False, **selectors: Any) -> "dd.DataFrame":
    """A row for each checkpoint, task and item, with a partition for each stored file.

    The columns are the five labels, `doc_id`, the item's metrics, `loglikelihoods`, which is a list with
    one entry for each choice, and any hyperparameters.

    Args:
        dir: The `output_dir` of `evaluate`: a folder or an fsspec URL.
        text: Also give each item's `prompt`, its `choices`, the number of the right one as `gold`, and
            the data's own columns. One of those whose name is taken gets the prefix `item_`.
        **selectors: As in `open_results`. A group selects its members.
    """
    store = Store(dir, must_exist=True)
    cells = shown_cells(store, selectors, without=SELDOM_READ, with_members=True)
    items = _items_of(store, cells, has_text=flag("text", text))
    if bare := int(((cells["status"] == "done") & (cells["item_columns"] == "")).sum()):
        warn(f"{counted(bare, 'cell')} with no stored item scores are left out.")
    return items


def items_behind(dataset: xr.Dataset, *, text: bool = False) -> "dd.DataFrame":
    """Those of a Dataset's tasks and checkpoints, under the Dataset's labels."""
    if not _keys_behind(dataset):
        raise NotFoundError(
            "This Dataset has no items, since it does not come straight from a results folder."
        )
    store = Store(dataset.encoding["source"], must_exist=True)
    records = store.records(without=SELDOM_READ)
    has_its_reference = are_among(records, dataset.encoding.get("references", []), ["step", "reference"])
    is_behind = (records["reference"] == "") | has_its_reference
    records = current_records(records[is_behind], with_retired=True)
    for name in CHECKPOINT:
        records = records[records[name].isin(dataset[name].values)]
    cells = [
        records[(records["task"] == plain_label(task)) & records["key"].isin(keys)].assign(task=task)
        for task, keys in _keys_behind(dataset).items()
    ]
    return _items_of(store, pd.concat(cells).drop_duplicates(DIMENSIONS), has_text=text)


def item_text_behind(dataset: xr.Dataset) -> dict[str, pa.Table]:
    """Of each of a Dataset's tasks that has any. There is none unless it came from a results folder."""
    if not (keys := _keys_behind(dataset)):
        return {}
    texts, found = ItemTexts(Store(dataset.encoding["source"], must_exist=True).files), {}
    for task, of_task in keys.items():
        if len(paths := set(filter(None, (texts.path_of(key, plain_label(task)) for key in of_task)))) > 1:
            raise InputError(f"The results of {task} are of different items. Run the sweep again to its end.")
        if paths and (table := texts.read(paths.pop())):
            found[task] = table
    return found


def _keys_behind(dataset: xr.Dataset) -> dict[str, list[str]]:
    keys = dataset.encoding.get("keys", {})
    return {task: keys[task] for task in dataset["task"].values.tolist() if task in keys}


def _items_of(store: Store, cells: pd.DataFrame, *, has_text: bool) -> "dd.DataFrame":
    import dask.dataframe as dd

    cells = _cells_with_items(cells, store)
    schema = _schema_of(cells)
    hyperparameters = _hyperparameters_of(cells, taken=schema.names)
    schema = pa.schema(
        [*schema, *(pa.field(n, pa.array(list(v.values())).type, False) for n, v in hyperparameters.items())]
    )
    remarks = _remarks_on(cells, schema.names)
    schema = pa.schema([*schema, *(pa.field(name, pa.string(), False) for name in remarks)])
    text = TextColumns(store, cells, taken=schema.names) if has_text else None
    schema = pa.schema([*schema, *(text.fields if text else ())])
    files: dict[str, _ItemFile] = {}
    rows = zip(*(cells[name].tolist() for name in ["file", "stored_as", "key", *DIMENSIONS]), strict=True)
    for name, stored_as, key, *labels, task in rows:
        if name not in files:
            of_family = {column: values[labels[0]] for column, values in hyperparameters.items()}
            files[name] = _ItemFile(
                store, name, dict(zip(CHECKPOINT, labels, strict=True)) | of_family, schema, text
            )
        files[name].tasks[stored_as] = task
        files[name].keys[stored_as] = key
        for column, by_task in remarks.items():
            files[name].remarks.setdefault(column, []).append(by_task[task, key])
    meta = _to_pandas(schema.empty_table(), schema)
    return dd.from_map(_read_items, list(files.values()), meta=meta, label="items")


def _cells_with_items(cells: pd.DataFrame, store: Store) -> pd.DataFrame:
    done = cells[cells["status"] == "done"]
    cells = done[~done["item_columns"].isin(["", "{}"])].sort_values(CHECKPOINT)
    cells = cells[store.outputs.are_whole("items", cells)]
    store.files.warn_about_faults()
    if cells.empty:
        raise NotFoundError(
            f"{store.folder.name} has no item scores for this selection. A function "
            "has them only if it returns a table. Other tasks keep theirs unless `evaluate` is given "
            "items=False."
        )
    return cells


def _schema_of(cells: pd.DataFrame) -> pa.Schema:
    """The columns of all these cells' items. A column is nullable if some of them lack it."""
    described = [json.loads(text) for text in cells["item_columns"].unique()]
    types = defaultdict(list)
    for columns in described:
        for name, kind in columns.items():
            types[name].append(ITEM_TYPES[kind])
    labels = [pa.field(n, pa.int64() if n in ("seed", "step") else pa.string(), False) for n in DIMENSIONS]
    item_fields = [
        pa.field(n, common_type(set(kinds)), len(kinds) < len(described)) for n, kinds in types.items()
    ]
    return pa.schema([*labels, *item_fields])


def _remarks_on(cells: pd.DataFrame, columns: list[str]) -> dict[str, dict[Task, str]]:
    """The columns that tell an analysis what the items alone do not. Few tables need either.

    `pooling` says which metrics do not follow from their items in the usual way. `definition` tells apart
    the items of a task that was edited between its cells.
    """
    tasks: list[Task] = list(cells[["task", "key"]].drop_duplicates().itertuples(index=False, name=None))
    pooling, remarks = unusual_pooling(cells), {}
    if any(metric in columns for of_task in pooling.values() for metric in of_task):
        remarks["pooling"] = {(task, key): json.dumps(pooling.get(task, {})) for task, key in tasks}
    if len(dict(tasks)) < len(tasks):
        remarks["definition"] = {(task, key): key[:8] for task, key in tasks}
    return {name: by_task for name, by_task in remarks.items() if name not in columns}


def _hyperparameters_of(cells: pd.DataFrame, taken: list[str]) -> dict[str, dict[str, Any]]:
    """By the column's name, and then by family."""
    families = cells["family"].unique().tolist()
    columns = hyperparameter_columns(families, taken={*RESERVED, *taken})
    return {name: dict(zip(families, values, strict=True)) for name, values in columns.items()}


class _ItemFile:
    """A plain class, since Dask would search a dataclass or a tuple for tasks."""

    def __init__(
        self, store: Store, name: str, labels: dict[str, Any], schema: pa.Schema, text: TextColumns | None
    ) -> None:
        self.store, self.name, self.labels, self.schema, self.text = store, name, labels, schema, text
        self.tasks: dict[str, str] = {}  # For each task that is wanted, its stored and its shown label.
        self.keys: dict[str, str] = {}  # Likewise, its key.
        self.remarks: dict[str, list[str]] = {}  # By column, in the order of those tasks.

    def __dask_tokenize__(self) -> object:
        # Stored files never change.
        return (
            self.name,
            self.tasks,
            self.labels,
            self.remarks,
            str(self.schema),
            self.text and self.text.identity,
        )


def _read_items(file: _ItemFile, columns: list[str] | None = None) -> pd.DataFrame:
    """Dask passes `columns` when it needs only some."""
    names = file.schema.names if columns is None else columns
    of_text = [name for name in names if file.text and name in file.text.names]
    own_names = [name for name in names if name not in ("task", *file.labels, *file.remarks, *of_text)]
    if of_text and "doc_id" not in own_names:
        own_names.append("doc_id")
    table = file.store.outputs.table(
        "items", file.name, ["task", *(s for n in own_names for s in stored_names(n))]
    )
    task_numbers = pc.index_in(table["task"], pa.array(list(file.tasks)))
    table = table.filter(task_numbers.is_valid())
    values = {
        "task": pa.array(list(file.tasks.values())).take(task_numbers.drop_null()),
        **{name: pa.array(texts).take(task_numbers.drop_null()) for name, texts in file.remarks.items()},
        **{name: pa.repeat(label, len(table)) for name, label in file.labels.items() if name in names},
        **{name: read_column(table, name, file.schema.field(name).type) for name in own_names},
    }
    if file.text and of_text:
        tasks = [(task, file.keys[stored_as]) for stored_as, task in file.tasks.items()]
        values |= file.text.read(of_text, tasks, task_numbers.drop_null(), values["doc_id"])
    return _to_pandas(pa.table(values), file.schema)[names]


def _to_pandas(table: pa.Table, schema: pa.Schema) -> pd.DataFrame:
    frame = table.to_pandas(types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_list(kind) else None)
    for column in map(schema.field, table.column_names):
        if column.nullable and column.type in _NULLABLE:
            frame[column.name] = table[column.name].to_pandas(types_mapper=_NULLABLE.get)
    return frame
