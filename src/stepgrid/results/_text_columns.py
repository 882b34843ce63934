"""The columns that `open_items(text=True)` adds, looked up for each row by its task and `doc_id`."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stepgrid._support import digest, listing, plain_label, warn
from stepgrid.results._item_tables import common_type, read_column, stack, stored_names
from stepgrid.results._item_text import TEXT, ItemTexts, apart_from
from stepgrid.results._store import Store

Task = tuple[str, str]  # The label that it is shown under, and its key.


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
