"""Users' own minimal pairs, in any of the layouts that public sets use."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from stepgrid._support import listing, one_of
from stepgrid.corpora import TABLE_SUFFIXES, Table, plain_name, read_text, suffix_of
from stepgrid.errors import InputError
from stepgrid.measures.stimuli._base import Source, Stimuli, refuse_numbered_rows, warn_of_spaces
from stepgrid.measures.stimuli._item_set import Item

_PAIR_COLUMNS = [("sentence_good", "sentence_bad"), ("good", "bad"), ("grammatical", "ungrammatical")]
_SENTENCE_COLUMNS = ["sentence", "sent", "text", "transcription"]
_LABEL_COLUMNS = ["correct", "label", "acceptable", "grammatical", "grammaticality", "is_correct"]
_ID_COLUMNS = ["pair", "pair_id", "pairid", "id", "item", "item_id"]
_IS_GOOD = dict.fromkeys(["1", "true", "yes", "good", "correct", "grammatical", "acceptable"], True)
_IS_GOOD |= dict.fromkeys(["0", "false", "no", "bad", "incorrect", "ungrammatical", "unacceptable"], False)

Place = tuple[int, str]  # A sentence's row, and its text.


class Pairs(Stimuli):
    """Minimal pairs: is the good sentence more probable than the bad one?

    Every token is scored, the first included, and no space is added. A tie counts as one half.

    Args:
        path: CSV, TSV, JSON Lines, JSON, Parquet, xlsx or a DataFrame; or a text file of alternating lines.
        good, bad: The columns, unless they are `sentence_good` and `sentence_bad`, `good` and
            `bad`, or `grammatical` and `ungrammatical`. A nested field is written "outer.inner".
        sentence, label, pair: For one sentence a row: its column, the column in which 1 marks the good one,
            and the column that both share. The usual names are found. With no `pair`, rows pair up in order.
        first: "good" or "bad": which comes first, in alternating lines or in two columns with no header.
        header: False if the table has none. Its columns are then called "0", "1" and so on.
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
        sentence: str | None = None,
        label: str | None = None,
        pair: str | None = None,
        first: str | None = None,
        header: bool = True,
        encoding: str | None = None,
    ) -> None:
        super().__init__(path, by, encoding, header and first is None)
        self._first = first and one_of("good", "bad")("first", first)
        if first and any(column is not None for column in (good, bad, sentence, label, pair)):
            raise InputError(
                "first= is for a file that has no columns to name. Give it alone, or leave it out."
            )
        self._columns = list(dict.fromkeys((_named(good, a), _named(bad, b)) for a, b in _PAIR_COLUMNS))
        self._sentences = _SENTENCE_COLUMNS if sentence is None else [str(sentence)]
        self._labels = _LABEL_COLUMNS if label is None else [str(label)]
        self._pair = None if pair is None else str(pair)
        self._is_labelled = any(column is not None for column in (sentence, label, pair))

    def _is_header(self, names: set[str]) -> bool:
        def has(column: str) -> bool:
            return not names.isdisjoint(map(plain_name, [column, column.partition(".")[0]]))

        is_labelled = any(map(has, self._sentences)) and any(map(has, self._labels))
        return is_labelled or any(all(map(has, columns)) for columns in self._columns)

    def _read(self) -> Table:
        if not (self._first and isinstance(self._source, Path)) or suffix_of(self._source) in TABLE_SUFFIXES:
            return super()._read()
        numbered = enumerate(read_text(self._source, self._encoding).split("\n"), 1)
        lines = {number: line for number, line in numbered if line.strip()}
        if not lines:
            raise InputError(f"{self._source} has no lines of text.")
        is_tabbed = all(line.count("\t") == 1 for line in lines.values())
        rows = [line.split("\t") if is_tabbed else [line] for line in lines.values()]
        return Table(str(self._source), ["0", "1"] if is_tabbed else ["0"], list(rows), list(lines))

    def _rows_of(self, table: Table) -> pd.DataFrame:
        """Where a pair takes two rows, it is the good one's, with both sentences added."""
        pairs = self._pairs(table)
        frame = table.to_frame().iloc[[good[0] for good, _ in pairs]].reset_index(drop=True)
        if len(pairs) == len(table.rows):
            return frame
        return frame.assign(good=[good[1] for good, _ in pairs], bad=[bad[1] for _, bad in pairs])

    def _items(self, table: Table) -> list[Item]:
        pairs = self._pairs(table)
        items = [
            Item(n, table.numbers[good[0]], "", (good[1], bad[1]), 0) for n, (good, bad) in enumerate(pairs)
        ]
        warn_of_spaces(table.name, {item.row: item.choices for item in items})
        return items

    def _pairs(self, table: Table) -> list[tuple[Place, Place]]:
        """The good and the bad sentence of each pair."""
        if self._first:
            return [(a, b) if self._first == "good" else (b, a) for a, b in _in_order(table)]
        found = [columns for columns in self._columns if table.has(*columns) and columns[0] != columns[1]]
        if len(found) == 1 and not self._is_labelled:
            return list(zip(*(enumerate(table.texts(column)) for column in found[0]), strict=True))
        sentence, label = (next(filter(table.has, names), None) for names in (self._sentences, self._labels))
        if self._is_labelled or (sentence and label and not found):
            pair = self._pair or _column_of_pairs(table)
            return _by_label(table, sentence or self._sentences[0], label or self._labels[0], pair, self._by)
        fault = "no columns" if not found else "several sets of columns"
        raise InputError(
            f"{table.name} has {fault} like {' or '.join('/'.join(pair) for pair in self._columns)}. "
            f"Its columns are {listing(table.header, 12)}. Name two with good= and bad= (--good, --bad), or, "
            "for one sentence a row, with sentence= and label=. If it has no header, say which comes first "
            "with first=."
        )


def _named(column: object, default: str) -> str:
    return default if column is None else str(column)


def _in_order(table: Table) -> list[tuple[Place, Place]]:
    if len(table.header) == 2:
        refuse_numbered_rows(table, "Keep only the sentences, or add a header that names the columns.")
        return list(zip(*(enumerate(table.texts(column)) for column in table.header), strict=True))
    if len(table.header) > 2:
        raise InputError(
            f"{table.name} has {len(table.header)} columns, so first= cannot tell which to use. "
            "Give their numbers, from 0, as in header=False, good='1', bad='2'."
        )
    places = list(enumerate(table.texts(table.header[0])))
    if len(places) % 2:
        raise InputError(
            f"{table.name} has {len(places):,} sentences, so one lacks its partner. Add or remove one."
        )
    return list(zip(places[::2], places[1::2], strict=True))


def _column_of_pairs(table: Table) -> str | None:
    """A column that gives every row a value of its own numbers the rows, and not the pairs."""
    columns = filter(table.has, _ID_COLUMNS)
    return next((name for name in columns if len(set(table.texts(name))) < len(table.rows)), None)


def _by_label(
    table: Table, sentence: str, label: str, pair: str | None, by: str | None
) -> list[tuple[Place, Place]]:
    texts = table.texts(sentence)
    labels = [text.strip().lower().removesuffix(".0") for text in table.texts(label)]
    if unknown := [row for row, text in enumerate(labels) if text not in _IS_GOOD]:
        raise InputError(
            f"{table.where(unknown[0])} has {labels[unknown[0]]!r} under {label!r}. Write 1 for the good "
            "sentence, and 0 for the bad."
        )
    groups = defaultdict(list)
    conditions, ids = (table.texts(column) if column else [""] * len(texts) for column in (by, pair))
    for row, key in enumerate(zip(conditions, ids, strict=True)):
        groups[key].append(row)
    pairs = []
    # Within a group, rows pair up in order. An id may come back, as where each paradigm counts from 1.
    for rows in (group[start : start + 2] for group in groups.values() for start in range(0, len(group), 2)):
        good, bad = ([row for row in rows if _IS_GOOD[labels[row]] == wanted] for wanted in (True, False))
        if len(good) != 1 or len(bad) != 1:
            how = (
                f"that shares its {pair!r}"
                if pair
                else "next to it. If a column says which rows are a pair, name it with pair="
            )
            raise InputError(f"{table.where(rows[0])} has no partner with the opposite label {how}.")
        pairs.append(((good[0], texts[good[0]]), (bad[0], texts[bad[0]])))
    return sorted(pairs, key=min)
