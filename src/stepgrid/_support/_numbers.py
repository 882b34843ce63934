"""Numbers that were saved as text, with decimal points or decimal commas."""

import re
from collections.abc import Collection

from stepgrid.errors import InputError

MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")  # In lower case.

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")  # 143.000 is 143 in one country and 143,000 in the next.
_WITH_COMMA = re.compile(r"-?\d+,\d+")


def refuse_unclear_numbers(
    texts: Collection[str], column: str, source: str, *, are_whole: bool = False
) -> None:
    """Past this check, any comma in a number is a decimal one."""
    doubtful = list(filter((_GROUPED if are_whole else _WITH_COMMA).fullmatch, texts))
    # A comma is a decimal one if some value, such as 0,25, can have no other.
    is_clear = not (are_whole or all(map(_GROUPED.fullmatch, doubtful)) or any("." in text for text in texts))
    if doubtful and not is_clear:
        raise InputError(
            f"{source} has {doubtful[0]} under {column!r}, which could be {re.sub('[.,]', '', doubtful[0])} "
            "or a decimal number. Save the table with no separator between thousands, and with decimal "
            "points."
        )
