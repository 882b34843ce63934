"""Open a store as a Dataset, or its item scores as a Dask DataFrame."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from stepgrid._arguments import as_list, match_labels
from stepgrid._messages import counted, listing, nearest, warn
from stepgrid.errors import InputError, NotFoundError
from stepgrid.results._dataset import build, checkpoint_name, warn_of_doubts
from stepgrid.results._records import CELL, CHECKPOINT, DIMENSIONS, RUN, current, join
from stepgrid.results._store import Store

if TYPE_CHECKING:
    import dask.dataframe as dd

_SETTINGS = ["limit", "num_fewshot", "dtype", "masked_scoring"]
_ITEM_TYPES = {
    "double": pa.float64(),
    "int64": pa.int64(),
    "string": pa.string(),
    "list<item: double>": pa.list_(pa.float64()),
}


def open_results(
    dir: str | os.PathLike[str], *, chunks: Any = None, **selectors: Any
) -> xr.Dataset:
    """The Dataset of a results folder, even while a sweep is writing to it.

    Args:
        dir: The `output_dir` of `evaluate`: a folder or an fsspec URL.
        chunks: As in xarray, such as `{"seed": 1}`. The variables are then Dask arrays, and the
            product of the five dimensions is never built whole.
        **selectors: Labels (`size="70m"`) or settings (`num_fewshot=5`), each one value or a list.
            A setting that is not the default and is not selected on is appended to the task's
            label, as in `arc_easy[limit=5]`.
    """
    store = Store(dir, must_exist=True)
    pending = store.announced()
    cells = join([current(store.records()), pending]).drop_duplicates(CELL)
    cells = _select(cells, selectors, store)
    _warn_of_mixtures(cells)
    warn_of_doubts(cells)
    return build(
        cells, chunks=chunks, order={n: sorted(cells[n].unique()) for n in ("family", "task")}
    )


def open_items(dir: str | os.PathLike[str], **selectors: Any) -> "dd.DataFrame":
    """A row for each checkpoint, task and item, with a partition for each stored file.

    The columns are the five labels, `doc_id`, the item's metrics, and `loglikelihoods`, a list
    with one entry per choice. Selectors are those of `open_results`.
    """
    import dask.dataframe as dd

    store = Store(dir, must_exist=True)
    cells = current(store.records())
    cells = _select(cells.assign(stored_as=cells["task"]), selectors, store)
    _warn_of_mixtures(cells)
    done = cells[cells["status"] == "done"]
    cells = done[~done["item_columns"].isin(["", "{}"])].sort_values(CHECKPOINT)
    if cells.empty:
        raise NotFoundError(
            f"{store.folder.name} has no item scores for this selection. Groups and functions have "
            "none; other tasks keep theirs unless `evaluate` is given items=False."
        )
    if bare := int((done["item_columns"] == "").sum()):
        warn(f"{counted(bare, 'cell')} with no stored item scores are left out.")

    types = defaultdict(set)
    for text in cells["item_columns"].unique():
        for name, kind in json.loads(text).items():
            types[name].add(_ITEM_TYPES[kind])
    schema = pa.schema(
        {name: pa.int64() if name in ("seed", "step") else pa.string() for name in DIMENSIONS}
        | {name: kinds.pop() if len(kinds) == 1 else pa.string() for name, kinds in types.items()}
    )
    files: dict[str, tuple[tuple[Any, ...], dict[str, str]]] = {}
    rows = zip(*(cells[name].tolist() for name in ["file", "stored_as", *DIMENSIONS]), strict=True)
    for file, stored_as, *labels, task in rows:
        files.setdefault(file, (tuple(labels), {}))[1][stored_as] = task
    parts = [_ItemFile(store, file, *rest, schema) for file, rest in files.items()]
    return dd.from_map(_read_items, parts, meta=_to_pandas(schema.empty_table()), label="items")


class _ItemFile:
    def __init__(
        self,
        store: Store,
        name: str,
        labels: tuple[Any, ...],
        tasks: dict[str, str],
        schema: pa.Schema,
    ) -> None:
        self.store, self.name, self.labels, self.tasks, self.schema = (
            store,
            name,
            labels,
            tasks,
            schema,
        )

    def __dask_tokenize__(self) -> object:
        return self.name, self.tasks, self.schema.names  # stored files never change


def _read_items(file: _ItemFile, columns: list[str] | None = None) -> pd.DataFrame:
    """Dask passes `columns` when it needs only some."""
    names = file.schema.names if columns is None else columns
    table = file.store.table("items", file.name, list({"task", *names} - set(CHECKPOINT)))
    which = pc.index_in(table["task"], pa.array(list(file.tasks)))
    table, which = table.filter(which.is_valid()), which.drop_null()
    arrays = {name: table[name] for name in table.column_names}
    arrays["task"] = pa.array(list(file.tasks.values())).take(which)
    for name, label in zip(CHECKPOINT, file.labels, strict=True):
        arrays[name] = pa.repeat(label, len(table)) if name in names else None
    whole = {
        name: arrays.get(name, pa.nulls(len(table))).cast(file.schema.field(name).type)
        for name in {"task", *names}
    }
    return _to_pandas(pa.table(whole))[names]


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=lambda t: pd.ArrowDtype(t) if pa.types.is_list(t) else None)


def _select(cells: pd.DataFrame, selectors: Mapping[str, Any], store: Store) -> pd.DataFrame:
    """The cells that match, with `task` replaced by the label that they are shown under."""
    if cells.empty:
        raise NotFoundError(f"{store.folder.name} has no results yet.")
    for name in CHECKPOINT:
        if selectors.get(name) is not None:
            present = cells[name].unique().tolist()
            cells = cells[cells[name].isin(match_labels(name, selectors[name], present))]

    settings = {name: value for name, value in selectors.items() if name not in DIMENSIONS}
    kinds = cells.groupby(["task", "variant", "about"], observed=True, sort=False)
    described = [
        (task, json.loads(v), json.loads(a)["settings"]) for task, v, a in kinds.size().index
    ]
    known = list(dict.fromkeys([*_SETTINGS, *(name for *_, s in described for name in s)]))
    for name in settings.keys() - known:
        raise InputError(
            f"{name!r} is not a label or a setting. {nearest(name, DIMENSIONS + known)}"
        )
    shown = [
        _shown_as(task, variant, effective, settings) for task, variant, effective in described
    ]
    if not any(shown):
        stored = dict.fromkeys(_shown_as(*kind, {}) for kind in described)
        raise InputError(f"No result has the settings {settings}. Stored: {listing(stored)}.")
    if selectors.get("task") is not None:
        names = [
            (task, label) if label else ()
            for (task, *_), label in zip(described, shown, strict=True)
        ]
        asked = set(
            match_labels("task", selectors["task"], sorted({n for pair in names for n in pair}))
        )
        shown = [
            label if asked & set(pair) else None for label, pair in zip(shown, names, strict=True)
        ]
    labels = pd.Categorical(shown).take(kinds.ngroup().to_numpy())
    cells = cells.assign(task=labels).dropna(subset="task")
    # Two variants can come to one label only if a task's own default has changed.
    return (
        cells.sort_values("time", kind="stable")
        .drop_duplicates(DIMENSIONS, keep="last")
        .sort_index()
    )


def _shown_as(
    task: str, variant: Mapping[str, Any], effective: Mapping[str, Any], asked: Mapping[str, Any]
) -> str | None:
    """A task's label, or None if its settings are not those asked for. None asks for the default."""
    variant = dict(variant)
    for name, selector in asked.items():
        values = [selector] if isinstance(selector, Mapping) else as_list(name, selector)
        if not (effective.get(name) in values or (None in values and name not in variant)):
            return None
        if len(values) == 1:
            variant.pop(name, None)
    texts = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in variant.items())
    return f"{task}[{','.join(texts)}]" if variant else task


def _warn_of_mixtures(cells: pd.DataFrame) -> None:
    done = cells[cells["status"] == "done"]
    keys = done.drop_duplicates([*RUN, "task", "key"])
    if len(mixed := keys[keys.duplicated([*RUN, "task"])]):
        warn(
            f"Curves of {listing(mixed['task'].unique(), 3)} mix two definitions of the task: its "
            "data, prompts or code differed between steps. Evaluate the whole grid again to mend that."
        )
    versions = done[done["version"] != ""].drop_duplicates([*CHECKPOINT, "version"])
    if len(mixed := versions[versions.duplicated(CHECKPOINT)]):
        warn(
            f"The weights of {listing(map(checkpoint_name, mixed.itertuples()), 3)} changed after "
            "some of their tasks were scored. Evaluate those tasks again to mend that."
        )
