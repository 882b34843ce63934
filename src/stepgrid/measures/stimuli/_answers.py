"""Reading the choices of a question, and which of them its answer means."""

import ast
import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from stepgrid._support import listing, warn
from stepgrid.corpora import Table, field_of, parse_json
from stepgrid.errors import InputError

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LABEL_FIELDS = ("labels", "label", "key")
_MARKS = {"0", "1", "True", "False"}  # Labels of only these may say which choice is right, and not name it.
# An object's lists as JSON, Python or NumPy writes them.
_LISTS_IN_OBJECT = re.compile(
    rf"""['"](text|labels?)['"]:\s*(?:array\()?(\[(?:{_QUOTED.pattern}|[^\]'"])*\])"""
)


# Each way to read an answer gives the index of its choice, or -1.
def _by_text(answer: str, choices: Sequence[str]) -> int:
    return next((i for i, choice in enumerate(choices) if choice.strip() == answer), -1)


def _by_count(first: int) -> Callable[[str, Sequence[str]], int]:
    return lambda answer, _: int(float(answer)) - first if re.fullmatch(r"\d{1,6}(\.0+)?", answer) else -1


def _by_letter(answer: str, _: Sequence[str]) -> int:
    return string.ascii_uppercase.find(answer.upper()) if len(answer) == 1 else -1


def _by_label(answer: str, choices: Sequence[str], labels: Sequence[str] | None) -> int:
    if labels is None:
        return _by_letter(answer.strip(), choices)
    exact = _by_text(answer.strip(), labels)
    return exact if exact >= 0 else _by_text(answer.strip().upper(), [label.upper() for label in labels])


READINGS = {"text": _by_text, "index": _by_count(0), "letter": _by_letter, "number": _by_count(1)}


def choices_in(table: Table, columns: Sequence[str]) -> list[list[str]]:
    if len(columns) > 1:
        rows = [list(row) for row in zip(*(table.texts(c, may_be_empty=True) for c in columns), strict=True)]
        for row in rows:
            while row and not row[-1]:  # this question has fewer choices
                row.pop()
    else:
        rows = [_as_list(table, row, columns[0], cell) for row, cell in enumerate(table.cells(columns[0]))]
    for number, row in enumerate(rows):
        if len(row) < 2:
            raise InputError(
                f'{table.where(number)} has fewer than two choices. Write them as ["a", "b"] or a|b, '
                "or name a column for each with choices=[...]."
            )
    name = "/".join(columns)
    return [[table.text(cell, number, name) for cell in row] for number, row in enumerate(rows)]


def _as_list(table: Table, row: int, column: str, cell: Any) -> list[Any]:
    cell = _parsed(table, row, column, cell)
    texts = field_of(cell, "text")
    return list(cell if texts is None else texts)


def labels_in(
    table: Table, columns: Sequence[str], choices: Sequence[Sequence[str]]
) -> list[list[str] | None]:
    """The labels that each row gives its own choices, if it does."""
    if len(columns) > 1:
        # Columns that are named by letter are those letters, in whatever order they are given.
        letters = [column.strip() for column in columns]
        are_letters = all(len(letter) == 1 and letter.isalpha() for letter in letters)
        return [letters[: len(row)] if are_letters else None for row in choices]
    column, found = columns[0], []
    outer, _, field = column.rpartition(".")
    names = [f"{outer}.{name}" if field == "text" else name for name in _LABEL_FIELDS]
    beside = next(filter(table.has, names), None)
    cells_beside = table.cells(beside) if beside else [None] * len(choices)
    for row, (cell, other) in enumerate(zip(table.cells(column), cells_beside, strict=True)):
        parsed = _parsed(table, row, column, cell)
        fields = (field_of(parsed, name) for name in _LABEL_FIELDS)
        labels = next((value for value in fields if value is not None), None)
        if labels is None and (isinstance(other, list | np.ndarray) or re.search(r"^\[|\|", str(other))):
            labels = _parsed(table, row, str(beside), other)
        texts = [] if labels is None else [table.text(label, row, "label").strip() for label in labels]
        are_names = len(set(texts)) == len(texts) == len(choices[row])
        if texts and not are_names and not set(texts) <= _MARKS:
            raise InputError(
                f"{table.where(row)} has the labels {listing(texts)}. Give each of its choices one of its "
                "own."
            )
        found.append(texts if are_names else None)
    return found


def _parsed(table: Table, row: int, column: str, cell: Any) -> Any:
    """A list, or an object with lists of `text` and `label`. A text file holds either as text."""
    if isinstance(cell, str) and re.match(r"\s*\[?\s*\{", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # JSON of this kind is Python too, and pandas writes Python.
            cell = ast.literal_eval(cell.strip())
    is_object_as_text = isinstance(cell, str) and cell.lstrip().startswith("{")
    if is_object_as_text and (lists := _LISTS_IN_OBJECT.findall(cell)):
        cell = {name: _parsed(table, row, column, written) for name, written in lists}
    if isinstance(cell, dict) and field_of(cell, "text") is None and all(len(str(key)) == 1 for key in cell):
        cell = {"text": list(cell.values()), "label": list(cell)}  # {"A": "warm", "B": "cold"}
    if isinstance(cell, dict) and isinstance(field_of(cell, "text"), list | tuple | np.ndarray):
        return cell
    if isinstance(cell, list | tuple | np.ndarray):
        return list(cell)
    text = table.text(cell, row, column).strip()
    if not (text.startswith("[") and text.endswith("]")):
        return [part.strip() for part in text.split("|")]
    # pandas writes Python's lists, and NumPy's with no commas.
    if "'" in text and not _QUOTED.sub("", text[1:-1]).strip(", \n"):
        try:
            return parse_json(text, "")
        except InputError:
            return [ast.literal_eval(literal) for literal in _QUOTED.findall(text)]
    return parse_json(text, f"{table.where(row)} under {column!r},")


def golds(
    table: Table,
    answers: Sequence[str],
    choices: Sequence[Sequence[str]],
    labels: Sequence[Sequence[str] | None],
    form: str | None,
) -> list[int]:
    """The index of each row's right choice. One way of reading the answers must suit every row."""
    readings = {
        name: [READINGS[name](answer.strip(), row) for answer, row in zip(answers, choices, strict=True)]
        for name in ([form] if form else READINGS)
    }
    if any(labels) and form in (None, "letter"):
        # The rows' own labels replace the alphabet. If every answer is one of them, nothing else is meant.
        readings["letter"] = [_by_label(*row) for row in zip(answers, choices, labels, strict=True)]
        could_be_marks = all(set(row or ()) <= _MARKS for row in labels)
        if -1 not in readings["letter"] and (form or not could_be_marks):
            return readings["letter"]
    misses = {
        name: [row for row, gold in enumerate(reading) if not 0 <= gold < len(choices[row])]
        for name, reading in readings.items()
    }
    could_count_from_one = misses.get("number") == []
    candidates = [name for name in readings if form or name != "number"]  # Counting from 1 is never guessed.
    valid = [name for name in candidates if not misses[name]]
    if not valid:
        closest = min(candidates, key=lambda name: len(misses[name]))
        row = misses[closest][0]
        remedy = (
            "If answers count from 1, pass answer_is='number'." if could_count_from_one else "Mend the row."
        )
        raise InputError(
            f"{table.where(row)} has the answer {answers[row]!r}, which is not the {closest} of any of its "
            f"choices ({listing(choices[row])}). {remedy}"
        )
    _require_agreement(table, answers, {name: readings[name] for name in valid})
    if valid == ["index"] and could_count_from_one:
        warn(
            f"No answer in {table.name} is 0. They are read as counting from 0; if from 1, pass "
            "answer_is='number'."
        )
    return readings[valid[0]]


def _require_agreement(table: Table, answers: Sequence[str], readings: dict[str, list[int]]) -> None:
    first, *others = readings
    for other in others:
        if rows := [row for row, gold in enumerate(readings[other]) if gold != readings[first][row]]:
            raise InputError(
                f"{table.where(rows[0])} has the answer {answers[rows[0]]!r}, which could be a choice's "
                f"{first} or its {other}. Say which with answer_is={first!r} or {other!r} (--answer-is)."
            )
