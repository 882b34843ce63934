"""A user's table once it has been read, with its text left as text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from stepgrid._support import listing
from stepgrid.corpora._cells import (
    MISSING,
    Unreadable,
    is_empty,
    may_group_with_points,
    refuse_unclear_numbers,
    whole_characters,
)
from stepgrid.errors import InputError

MOST_CHARACTERS = 1_000_000  # In a cell.


def plain_name(name: object) -> str:
    """A header, without regard to case, stray spaces, or a space in place of an underscore."""
    return re.sub(r"[\s_-]+", "_", str(name).replace("\ufeff", "").strip().lower())


@dataclass
class Table:
    name: str
    header: list[str]
    rows: list[Sequence[Any]]  # none is blank
    numbers: list[int]  # each row's number as the user sees it
    delimiter: str = ""  # of delimited text

    def has(self, *columns: str) -> bool:
        names = {*map(plain_name, self.header)}
        return all(
            plain_name(column) in names or any(cell is not None for cell in self._nested_cells(column))
            for column in columns
        )

    @cached_property
    def may_group_with_points(self) -> bool:
        """Whether 1.234 may be over a thousand, as it is where spreadsheets save with semicolons."""
        if self.delimiter in ("", ","):
            return False
        columns = [[cell.strip() for cell in column] for column in zip_longest(*self.rows, fillvalue="")]
        return may_group_with_points(columns, has_semicolons=self.delimiter == ";")

    def where(self, row: int) -> str:
        return f"{self.name}, row {self.numbers[row]},"

    def cells(self, column: str) -> list[Any]:
        matches = [i for i, name in enumerate(self.header) if plain_name(name) == plain_name(column)]
        if len(matches) > 1:
            raise InputError(f"{self.name} has several columns called {column!r}. Rename all but one.")
        if not matches:
            if self.has(column):
                return self._nested_cells(column)
            raise InputError(
                f"{self.name} has no column called {column!r}. Its columns are: {listing(self.header, 12)}."
            )
        return [row[matches[0]] if matches[0] < len(row) else None for row in self.rows]

    def _nested_cells(self, column: str) -> list[Any]:
        """`question.stem` is the field `stem` of the objects in the column `question`."""
        outer, _, field = str(column).rpartition(".")
        if not outer or not self.has(outer):
            return []
        return [field_of(cell, field) for cell in self.cells(outer)]

    def texts(self, column: str, *, may_be_empty: bool = False) -> list[str]:
        return [
            self.text(cell, row, column, may_be_empty=may_be_empty)
            for row, cell in enumerate(self.cells(column))
        ]

    def numbers_in(self, column: str) -> np.ndarray:
        """With NaN where a cell is empty, or says NA. A decimal comma reads as a point."""
        cells = [cell.value if isinstance(cell, Unreadable) else cell for cell in self.cells(column)]
        texts = [cell.strip() for cell in cells if isinstance(cell, str)]
        # Among whole numbers, a few such as 1.024 are more likely thousands than fractions.
        others = [text for text in texts if not text.isdecimal() and text.lower() not in MISSING]
        are_whole = 2 * len(others) < len(texts) and all(
            re.fullmatch(r"[1-9]\d*[.,]\d{3}", text) for text in others
        )
        refuse_unclear_numbers(
            texts, column, self.name, are_whole=are_whole, may_group=self.may_group_with_points
        )
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            text = str(cell).strip()
            if is_empty(cell) or text.lower() in MISSING:
                continue
            with suppress(ValueError):
                values[row] = float(text.replace(",", "."))
            if not np.isfinite(values[row]):
                raise InputError(
                    f"{self.where(row)} has {text!r:.40} under {column!r}, which is no number. Mend it, or "
                    "empty it."
                )
        return values

    def text(self, cell: Any, row: int, column: str, *, may_be_empty: bool = False) -> str:
        if is_empty(cell):
            if may_be_empty:
                return ""
            raise InputError(
                f"{self.where(row)} has nothing under {column!r}. Fill it in, or delete the row."
            )
        if isinstance(cell, Unreadable):
            raise InputError(f"In {self.name}, the cell {cell.address} holds {cell.problem}.")
        if isinstance(cell, dict):
            fields = listing(f"'{column}.{name}'" for name in cell)
            raise InputError(
                f"{self.where(row)} has an object under {column!r}. Name one of its fields: {fields}."
            )
        if isinstance(cell, Real | np.bool_):
            return str(cell).removesuffix(".0")
        if not isinstance(cell, str):
            raise InputError(
                f"{self.where(row)} has a {type(cell).__name__} under {column!r}, not text. Store it as text."
            )
        if len(cell) > MOST_CHARACTERS:
            raise InputError(
                f"{self.where(row)} has more than {MOST_CHARACTERS:,} characters under {column!r}."
            )
        return whole_characters(cell, self.where(row))

    def to_frame(self) -> pd.DataFrame:
        width = len(self.header)
        padded = [[*row[:width], *[None] * (width - len(row))] for row in self.rows]
        frame = pd.DataFrame(padded, columns=self.header)
        frame = frame.map(lambda cell: cell.value if isinstance(cell, Unreadable) else cell)
        # pandas and R write the rows' numbers first, under no name.
        has_names_first = not frame.iloc[:, 0].astype(str).str.strip().str.isdecimal().all()
        is_filled = ~frame.map(is_empty).all().to_numpy()
        for at, name in enumerate(self.header):
            if not name and is_filled[at] and (at or has_names_first):
                raise InputError(f"Column {at + 1} of {self.name} has no name. Give it one, or delete it.")
        return frame.loc[:, [bool(name) for name in self.header]]


def field_of(cell: Any, name: str) -> Any:
    """The field of an object, or of each of a list of objects. None where there is no such field."""
    if isinstance(cell, list | np.ndarray):
        fields = [field_of(each, name) for each in cell]
        return fields if any(field is not None for field in fields) else None
    fields_by_name = {plain_name(key): value for key, value in cell.items()} if isinstance(cell, dict) else {}
    return fields_by_name.get(plain_name(name))
