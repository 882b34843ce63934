"""Reading the choices of a question, and which of them its answer means."""

import ast
import re
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepgrid._support import listing, nearest, warn
from stepgrid.corpora import Table, parse_json
from stepgrid.errors import InputError

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def _by_text(answer: str, choices: Sequence[str]) -> int:
    matches = [i for i, choice in enumerate(choices) if choice.strip() == answer]
    return matches[0] if matches else -1


def _by_count(first: int) -> Callable[[str, Sequence[str]], int]:
    return lambda answer, _: int(float(answer)) - first if re.fullmatch(r"\d{1,6}(\.0+)?", answer) else -1


def _by_letter(answer: str, _: Sequence[str]) -> int:
    return string.ascii_uppercase.find(answer.upper()) if len(answer) == 1 else -1


_READINGS = {"text": _by_text, "index": _by_count(0), "letter": _by_letter, "number": _by_count(1)}


def check_form(answer_is: str | None) -> None:
    if answer_is not in (None, *_READINGS):
        raise InputError(f"answer_is cannot be {answer_is!r}. {nearest(answer_is, list(_READINGS))}")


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
    if isinstance(cell, dict) and "text" in cell:  # as ARC has them
        cell = cell["text"]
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
    table: Table, answers: Sequence[str], choices: Sequence[Sequence[str]], form: str | None
) -> list[int]:
    """The index of each row's right choice. One way of reading the answers must suit every row."""
    readings = {
        name: [_READINGS[name](answer.strip(), own) for answer, own in zip(answers, choices, strict=True)]
        for name in ([form] if form else _READINGS)
    }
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
