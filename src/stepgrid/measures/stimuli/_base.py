"""What minimal pairs and multiple-choice questions share: a table of items, perhaps in conditions."""

import math
import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from stepgrid._support import counted, flag, listing, warn
from stepgrid.corpora import Table, checked_encoding, read_table, stem_of, table_source
from stepgrid.errors import InputError
from stepgrid.measures._choice_metrics import pooled
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.stimuli._item_set import FOLLOWS, Condition, Item, ItemSet
from stepgrid.results import CHOICE_METRICS

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_UNSEEN = re.compile(r"^\s|\s$|[\x00-\x08\x1b\xa0\u200b\ufeff]")


class Stimuli(Measure):
    """The file is read afresh by each call of `evaluate`, so that an edit to it is never missed."""

    prepared: dict[str, ItemSet]  # By condition. Without conditions, there is one set under "".

    def __init__(self, path: Source, by: str | None, encoding: str | None, header: bool) -> None:
        self._source, self._has_header = table_source(path), flag("header", header)
        self._by, self._encoding = by, checked_encoding(encoding)

    @abstractmethod
    def _is_header(self, names: set[str]) -> bool: ...

    @abstractmethod
    def _items(self, table: Table) -> list[Item]: ...

    @property
    def _settings(self) -> dict[str, Any]:
        """Those that change how the items are put."""
        return {}

    def _read(self) -> Table:
        return read_table(self._source, self._is_header if self._has_header else None, self._encoding)

    def _rows_of(self, table: Table) -> pd.DataFrame:
        """One for each item."""
        return table.to_frame()

    def to_frame(self) -> pd.DataFrame:
        """The table as it is read, with the `doc_id` on which to join it to `open_items`."""
        frame = self._rows_of(self._read())
        frame = frame.rename(columns={"doc_id": "original_doc_id"})
        frame.insert(0, "doc_id", range(len(frame)))
        return frame

    def prepare(self) -> dict[str, ItemSet]:
        table = self._read()
        items = self._items(table)
        conditions = [""] * len(table.rows) if self._by is None else table.texts(self._by)
        of_row = dict(zip(table.numbers, conditions, strict=True))
        by_condition = defaultdict(list)
        for item in items:
            by_condition[of_row[item.row].strip()].append(item)
        rows = self._rows_of(table)
        return {
            name: ItemSet(table.name, self.limited(group), rows, self._settings)
            for name, group in by_condition.items()
        }

    def describe(self) -> Description:
        label = stem_of(self._source) if isinstance(self._source, Path) else type(self).__name__.lower()
        if self._by is None:
            return self.prepared[""].describe(label)
        chances = [condition.answer_key.chance or 0 for condition in self.prepared.values()]
        sizes = [len(condition.items) for condition in self.prepared.values()]
        return Description(
            label=label,
            higher_is_better={"acc": True},
            chance=float(np.average(chances, weights=sizes)),
            follows=FOLLOWS,
            content=[],
            members={name: Condition(items) for name, items in self.prepared.items()},
        )

    def _corrections(self) -> set[str]:
        return set().union(*(items.corrections() for items in self.prepared.values()))

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        return self.prepared[""].score(checkpoint)

    def combine(self, members: Mapping[str, Result]) -> Result:
        """The metrics of all conditions' items taken together."""
        metrics = [member.metrics or {} for member in members.values()]
        together = pooled(metrics, by_size=None)
        for name in (name for name in ("acc", *CHOICE_METRICS) if all(name in m for m in metrics)):
            together[name], together[f"{name}_stderr"] = _over_all_items(metrics, name)
        return Result(together)

    def __repr__(self) -> str:
        source = str(self._source) if isinstance(self._source, Path) else "a DataFrame"
        return f"{type(self).__name__}({source})"


def _over_all_items(metrics: Sequence[Mapping[str, float]], name: str) -> tuple[float, float]:
    """A mean and its standard error, from those of each condition. One of a single item has no error."""
    columns = [[m["n_items"], m[name], m.get(f"{name}_stderr", math.nan)] for m in metrics]
    sizes, means, errors = np.array(columns).T
    total, mean = sizes.sum(), np.average(means, weights=sizes)
    squares_within = np.where(sizes > 1, errors**2 * sizes * (sizes - 1), 0).sum()
    squares_between = (sizes * (means - mean) ** 2).sum()
    return mean, math.sqrt(
        (squares_within + squares_between) / (total - 1) / total
    ) if total > 1 else math.nan


def warn_of_spaces(source: str, by_row: Mapping[int, Sequence[str]]) -> None:
    """Such characters change a text's tokens, and cannot be seen in a spreadsheet."""
    if rows := [row for row, texts in by_row.items() if any(map(_UNSEEN.search, texts))]:
        warn(
            f"In {source}, text has a control character, a no-break space, or leading or trailing "
            f"whitespace in {counted(len(rows), 'row')} ({listing(rows, 3)}). It is scored as it stands."
        )


def refuse_numbered_rows(table: Table, remedy: str) -> None:
    """With no header, a first column of ids would be taken for text."""
    if all(text.strip().isdecimal() for text in table.texts(table.header[0])):
        raise InputError(
            f"The first column of {table.name} holds only numbers, which look like ids. {remedy}"
        )
