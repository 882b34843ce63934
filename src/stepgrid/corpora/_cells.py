"""One cell of a user's table: whether it is empty, and which number or text it stands for."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import numpy as np
import pandas as pd

from stepgrid.errors import InputError

_NUMBER_FORMAT = re.compile(r"(?P<thousands>#,##)?(?P<digits>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")
MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")  # In lower case.
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")  # 143.000 is 143 in one country and 143,000 in the next.
_WITH_DECIMALS = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"-?\d+,\d+")


@dataclass(frozen=True)
class Unreadable:
    """A workbook's cell that gives no sure text. That is an error only if its column is used."""

    address: str
    problem: str
    value: Any = None


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (not isinstance(cell, list | tuple | dict | np.ndarray) and pd.isna(cell) is True)


def as_shown(cell: Any, has_formula: bool) -> Any:
    """Excel keeps 007, 1.50 and 50% as numbers with a format."""
    value = cell.value
    if value is None and has_formula and cell.data_type == "n":
        return Unreadable(
            cell.coordinate, "a formula with no saved value. Open the file in a spreadsheet, and save it"
        )
    if cell.data_type == "e":
        return Unreadable(cell.coordinate, f"the error {value}. Mend it", value)
    if value is None or isinstance(value, str):
        return value and value.replace("_x000D_", "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and cell.number_format in ("General", "@"):
        return value if isinstance(value, int) else float(f"{value:.15g}")  # A sheet keeps 15 digits.
    if isinstance(value, int | float) and (form := _NUMBER_FORMAT.fullmatch(cell.number_format)):
        return _formatted(value, form)
    problem = f"{value} in the format {cell.number_format!r}, whose look depends on the locale. Make it text"
    return Unreadable(cell.coordinate, problem, value)


def _formatted(value: float, form: re.Match[str]) -> str:
    places = len(form["decimals"] or "")
    number = Decimal(f"{value:.15g}") * (100 if form["percent"] else 1)
    rounded = number.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP)
    width = len(form["digits"]) + (places + 1 if places else 0) + (rounded < 0)
    return f"{rounded:0{width}{',' if form['thousands'] else ''}f}{form['percent'] or ''}"


def whole_characters(text: str, where: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{where} holds half of a Unicode character. Mend the text.") from None
    return text


def may_group_with_points(columns: Collection[Collection[str]], *, has_semicolons: bool) -> bool:
    """Given all of a table's cells. A number such as 0.25 shows that its points are decimal ones."""
    texts = [text for column in columns for text in column]
    unmistakable = [text for text in texts if _WITH_DECIMALS.fullmatch(text) and not _GROUPED.fullmatch(text)]
    if any("." in text for text in unmistakable):
        return False
    return has_semicolons or bool(unmistakable) or any(map(_may_cross_a_thousand, columns))


def _may_cross_a_thousand(column: Collection[str]) -> bool:
    """As 987 and 1.234 do."""
    has_hundreds = any(text.isdecimal() and len(text) == 3 for text in column)
    return has_hundreds and any(map(_GROUPED.fullmatch, column))


def refuse_unclear_numbers(
    texts: Collection[str], column: str, source: str, *, are_whole: bool = False, may_group: bool = False
) -> None:
    """Past this check, any comma or point in a number is a decimal one.

    Args:
        may_group: Whether the table may have points between thousands.
    """
    doubtful = list(filter((_GROUPED if are_whole else _WITH_COMMA).fullmatch, texts))
    if may_group:
        doubtful = [text for text in texts if "." in text and _GROUPED.fullmatch(text)] or doubtful
    # A comma is a decimal one if some value, such as 0,25, can have no other.
    is_clear = not (are_whole or all(map(_GROUPED.fullmatch, doubtful)) or any("." in text for text in texts))
    if doubtful and not is_clear:
        raise InputError(
            f"{source} has {doubtful[0]} under {column!r}, which could be {re.sub('[.,]', '', doubtful[0])} "
            "or a decimal number. Save the table with no separator between thousands, with decimal "
            "points, and with commas between its cells."
        )
