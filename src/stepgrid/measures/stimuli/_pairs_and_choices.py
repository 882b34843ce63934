"""Users' own minimal pairs and multiple-choice questions."""

import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from stepgrid._support import counted, listing, warn
from stepgrid.corpora import Table, checked_encoding, existing, plain_name, read_table
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.stimuli import _answers
from stepgrid.measures.stimuli._item_set import Item, ItemSet, describe_conditions, pool_conditions

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_UNSEEN = re.compile(r"^\s|\s$|[\x00-\x08\x1b\xa0\u200b\ufeff]")
_PAIR_COLUMNS = [("sentence_good", "sentence_bad"), ("good", "bad"), ("grammatical", "ungrammatical")]


class _Stimuli(Measure):
    """The file is read afresh by each call of `evaluate`, so that an edit to it is never missed."""

    prepared: dict[str, ItemSet]  # By condition. Without conditions, there is one set under "".

    def __init__(self, path: Source, by: str | None, encoding: str | None) -> None:
        self._source = path if isinstance(path, pd.DataFrame) else existing(path)
        self._by, self._encoding = by, checked_encoding(encoding)

    @abstractmethod
    def _is_header(self, names: set[str]) -> bool: ...

    @abstractmethod
    def _items(self, table: Table) -> list[Item]: ...

    def to_frame(self) -> pd.DataFrame:
        """The table as it is read, with the `doc_id` on which to join it to `open_items`."""
        frame = read_table(self._source, self._is_header, self._encoding).to_frame()
        frame = frame.rename(columns={"doc_id": "original_doc_id"})
        frame.insert(0, "doc_id", range(len(frame)))
        return frame

    def prepare(self) -> dict[str, ItemSet]:
        table = read_table(self._source, self._is_header, self._encoding)
        items = self._items(table)
        conditions = [""] * len(items) if self._by is None else table.texts(self._by)
        by_condition = defaultdict(list)
        for item, condition in zip(items, conditions, strict=True):
            by_condition[condition.strip()].append(item)
        return {name: ItemSet(table.name, self.limited(own)) for name, own in by_condition.items()}

    def describe(self) -> Description:
        label = self._source.stem if isinstance(self._source, Path) else type(self).__name__.lower()
        return (
            self.prepared[""].describe(label)
            if self._by is None
            else describe_conditions(self.prepared, label)
        )

    def _corrections(self) -> set[str]:
        return set().union(*(own.corrections() for own in self.prepared.values()))

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        return self.prepared[""].score(checkpoint)

    def combine(self, parts: Mapping[str, Result]) -> Result:
        return pool_conditions(parts)

    def __repr__(self) -> str:
        source = str(self._source) if isinstance(self._source, Path) else "a DataFrame"
        return f"{type(self).__name__}({source})"


class Pairs(_Stimuli):
    """Minimal pairs: is the good sentence more probable than the bad one?

    Every token is scored, the first included, and no space is added. A tie counts as one half.

    Args:
        path: CSV, TSV, JSON Lines, JSON, Parquet, xlsx or a DataFrame.
        good, bad: The columns, unless they are `sentence_good` and `sentence_bad`, `good` and
            `bad`, or `grammatical` and `ungrammatical`.
        by: A column of conditions. Each becomes a task `stem/condition`, and `stem` pools them.
        encoding: Of a text file, such as "cp1250". By default it is detected.
    """

    version = 1

    def __init__(
        self,
        path: Source,
        *,
        good: str | None = None,
        bad: str | None = None,
        by: str | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(path, by, encoding)
        self._columns = list(dict.fromkeys((good or a, bad or b) for a, b in _PAIR_COLUMNS))

    def _is_header(self, names: set[str]) -> bool:
        return any({*map(plain_name, pair)} <= names for pair in self._columns)

    def _items(self, table: Table) -> list[Item]:
        found = [pair for pair in self._columns if table.has(*pair) and pair[0] != pair[1]]
        if len(found) != 1:
            fault = "no columns" if not found else "several sets of columns"
            raise InputError(
                f"{table.name} has {fault} like {' or '.join('/'.join(pair) for pair in self._columns)}. "
                f"Name two of {listing(table.header, 12)} with good= and bad= (--good, --bad)."
            )
        pairs = list(zip(*map(table.texts, found[0]), strict=True))
        _warn_of_spaces(table, pairs)
        return [Item(row, table.numbers[row], "", pair, 0) for row, pair in enumerate(pairs)]


class Choices(_Stimuli):
    """Multiple choice: is the right answer the most probable continuation of the question?

    Choices that tie for the best share the credit.

    Args:
        path: CSV, TSV, JSON Lines, JSON, Parquet, xlsx or a DataFrame.
        question, answer: The columns.
        choices: A column of lists (in a text file, JSON or `a|b|c`), or a column for each choice.
        answer_is: "text", "index" (from 0), "number" (from 1) or "letter". Needed only where
            the answers can be read in more than one way.
        separator: Goes between question and choice, unless whitespace is already there.
        by, encoding: As in `Pairs`.
    """

    version = 1

    def __init__(
        self,
        path: Source,
        *,
        question: str = "question",
        choices: str | Sequence[str] = "choices",
        answer: str = "answer",
        answer_is: str | None = None,
        separator: str = " ",
        by: str | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(path, by, encoding)
        _answers.check_form(answer_is)
        self._question, self._answer, self._answer_is = question, answer, answer_is
        self._choices = [choices] if isinstance(choices, str) else list(choices)
        self._separator = separator

    def _is_header(self, names: set[str]) -> bool:
        return {*map(plain_name, [self._question, *self._choices, self._answer])} <= names

    def _items(self, table: Table) -> list[Item]:
        for column in self._question, *self._choices, self._answer:
            table.cells(column)  # A missing column is reported before any empty cell.
        questions, choices = table.texts(self._question), _answers.choices_in(table, self._choices)
        golds = _answers.golds(table, table.texts(self._answer), choices, self._answer_is)
        _warn_of_spaces(
            table, [[q.rstrip(), *map(str.lstrip, own)] for q, own in zip(questions, choices, strict=True)]
        )
        items = []
        for row, (question, own, gold) in enumerate(zip(questions, choices, golds, strict=True)):
            texts = [c if question[-1].isspace() or c[0].isspace() else self._separator + c for c in own]
            items.append(Item(row, table.numbers[row], question, texts, gold))
        return items


def pairs_or_choices(
    path: str | os.PathLike[str], by: str | None = None, encoding: str | None = None
) -> Pairs | Choices:
    """Whichever the file's columns say that it is."""
    pairs, choices = Pairs(path, by=by, encoding=encoding), Choices(path, by=by, encoding=encoding)
    table = read_table(
        existing(path), lambda names: pairs._is_header(names) or choices._is_header(names), encoding
    )
    names = {*map(plain_name, table.header)}
    if pairs._is_header(names) == choices._is_header(names):
        raise InputError(
            f"Cannot tell what {path} holds from its columns: {listing(table.header, 12)}. Name them with "
            "Pairs(path, good=, bad=) or Choices(path, question=, choices=, answer=), or the same flags."
        )
    return pairs if pairs._is_header(names) else choices


def _warn_of_spaces(table: Table, texts: Sequence[Sequence[str]]) -> None:
    """Such characters change a text's tokens, and cannot be seen in a spreadsheet."""
    if rows := [table.numbers[i] for i, own in enumerate(texts) if any(map(_UNSEEN.search, own))]:
        warn(
            f"In {table.name}, text has a control character, a no-break space, or leading or trailing "
            f"whitespace in {counted(len(rows), 'row')} ({listing(rows, 3)}). It is scored as it stands."
        )
