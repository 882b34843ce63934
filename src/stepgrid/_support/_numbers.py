"""Numbers that were saved as text, with decimal points or decimal commas."""

import re
from collections.abc import Collection

from stepgrid.errors import InputError

MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")  # In lower case.

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")  # 143.000 is 143 in one country and 143,000 in the next.
_WITH_DECIMALS = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"-?\d+,\d+")


def may_group_with_points(texts: Collection[str], *, has_semicolons: bool) -> bool:
    """Given all of a table's cells. A number such as 0.25 shows that its points are decimal ones."""
    unmistakable = [text for text in texts if _WITH_DECIMALS.fullmatch(text) and not _GROUPED.fullmatch(text)]
    if any("." in text for text in unmistakable):
        return False
    return has_semicolons or bool(unmistakable)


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
