"""Open a store as a Dataset, or its item scores as a Dask DataFrame."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from stepgrid._support import as_list, counted, listing, match_labels, nearest, warn
from stepgrid.errors import InputError, NotFoundError
from stepgrid.results._dataset import build, checkpoint_name, warn_of_doubts
from stepgrid.results._records import CHECKPOINT, DIMENSIONS, IMPORTED, RUN, current, join, with_settings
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


def open_results(dir: str | os.PathLike[str], *, chunks: Any = None, **selectors: Any) -> xr.Dataset:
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
    stored = store.records(without=["source", "file", "item_columns", "n_samples"])
    cells = join([current(stored), pending])
    cells = _select(cells, selectors, store)
    _warn_of_mixtures(cells)
    warn_of_doubts(cells)
    return build(cells, chunks=chunks, order={n: sorted(cells[n].unique()) for n in ("family", "task")})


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
        self, store: Store, name: str, labels: tuple[Any, ...], tasks: dict[str, str], schema: pa.Schema
    ) -> None:
        self.store, self.name, self.labels, self.tasks, self.schema = (store, name, labels, tasks, schema)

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
    """One row for each cell that matches, with `task` replaced by the label that it is shown under."""
    if cells.empty:
        raise NotFoundError(f"{store.folder.name} has no results yet.")
    groups = cells.groupby(["task", "variant", "about", "key"], observed=True, sort=False)
    kinds = _kinds(groups.size().index)
    shown = _labels(kinds, {name: value for name, value in selectors.items() if name not in DIMENSIONS})
    if selectors.get("task") is not None:
        names = [{kind.task, label} if label else set() for kind, label in zip(kinds, shown, strict=True)]
        asked = match_labels("task", selectors["task"], sorted(set().union(*names)))
        shown = [label if own.intersection(asked) else None for label, own in zip(shown, names, strict=True)]
    labels = pd.Categorical(shown).take(groups.ngroup().to_numpy())
    cells = cells.assign(task=labels).dropna(subset="task")
    for name in CHECKPOINT:
        if selectors.get(name) is not None:
            present = cells[name].unique().tolist()
            cells = cells[cells[name].isin(match_labels(name, selectors[name], present))]
    # Where two come to one label, what was computed goes before an import, and both before the rest.
    rank = (cells["status"] == "done") * (2 - (cells["key"] == IMPORTED))
    order = cells[[*DIMENSIONS, "time"]].assign(rank=rank).sort_values(["rank", "time"], kind="stable")
    return cells[~order.duplicated(DIMENSIONS, keep="last").sort_index()]


class _Kind(NamedTuple):
    task: str
    variant: dict[str, Any]
    settings: dict[str, Any]


def _kinds(rows: Iterable[tuple[str, str, str, str]]) -> list[_Kind]:
    """An import does not know its task's default shots. Computed cells may tell; otherwise it is 0."""
    rows = list(rows)
    kinds = [_Kind(task, json.loads(v), json.loads(about)["settings"]) for task, v, about, _ in rows]
    usual = {k.task: k.settings.get("num_fewshot") for k in kinds if "num_fewshot" not in k.variant}
    for kind, (*_, key) in zip(kinds, rows, strict=True):
        if key == IMPORTED and kind.variant["num_fewshot"] == (usual.get(kind.task) or 0):
            del kind.variant["num_fewshot"]
    return kinds


def _labels(kinds: list[_Kind], asked: Mapping[str, Any]) -> list[str | None]:
    known = list(dict.fromkeys([*_SETTINGS, *(name for kind in kinds for name in kind.settings)]))
    for name in asked.keys() - known:
        raise InputError(f"{name!r} is not a label or a setting. {nearest(name, DIMENSIONS + known)}")
    labels = [_label(kind, asked) for kind in kinds]
    if not any(labels):
        stored = dict.fromkeys(_label(kind, {}) for kind in kinds)
        raise InputError(f"No result has the settings {asked}. Stored: {listing(stored)}.")
    return labels


def _label(kind: _Kind, asked: Mapping[str, Any]) -> str | None:
    """None if its settings are not those asked for. Asking for None asks for the default."""
    variant = dict(kind.variant)
    for name, selector in asked.items():
        values = [selector] if isinstance(selector, Mapping) else as_list(name, selector)
        if not (kind.settings.get(name) in values or (None in values and name not in variant)):
            return None
        if len(values) == 1:
            variant.pop(name, None)
    return with_settings(kind.task, variant)


def _warn_of_mixtures(cells: pd.DataFrame) -> None:
    done = cells[cells["status"] == "done"]
    keys = done.drop_duplicates([*RUN, "task", "key"])
    computed = keys[keys["key"] != IMPORTED].drop_duplicates(["task", "key"])
    mixed = pd.concat([keys[keys.duplicated([*RUN, "task"])], computed[computed.duplicated("task")]])
    if len(mixed):
        warn(
            f"The cells of {listing(mixed['task'].unique(), 3)} mix two definitions of the task: its data, "
            "options, prompts or code differed, or some were imported. Evaluate the whole grid again."
        )
    versions = done[done["version"] != ""].drop_duplicates([*CHECKPOINT, "version"])
    if len(mixed := versions[versions.duplicated(CHECKPOINT)]):
        warn(
            f"The weights of {listing(map(checkpoint_name, mixed.itertuples()), 3)} changed after "
            "some of their tasks were scored. Evaluate those tasks again to mend that."
        )
