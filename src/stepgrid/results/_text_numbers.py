"""The numbers in a table of scores that was read as text. What could be read in two ways is refused."""

import pandas as pd

from stepgrid._support import MISSING, refuse_unclear_numbers
from stepgrid.errors import InputError
from stepgrid.results._known_tasks import RENAMED_METRICS
from stepgrid.results._names import metric_name
from stepgrid.results._plain import SETTING_COLUMNS, with_settings_in_task

_TEXT_COLUMNS = ("family", "size", "task", "metric", "status", "model", "filter")
_WHOLE_COLUMNS = ("step", "seed", "params", "tokens")


def with_numbers(table: pd.DataFrame, source: str, family: str) -> pd.DataFrame:
    """`family` is for a table that names none."""
    columns, may_group = {}, table.attrs.get("may_group_with_points", False)
    names = [metric_name(str(RENAMED_METRICS.get(name, name))).lower() for name in table.columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"{source} has several columns that would be called {twice[0]!r}. Rename all but one."
        )
    for name, cells in table.items():
        plain, texts = str(name).strip().lower(), cells.fillna("").astype(str).str.strip()
        if plain in _TEXT_COLUMNS:
            # An export puts an apostrophe before what a spreadsheet would take for a formula.
            columns[plain] = texts.str.replace(r"^'(?=[-=+@])", "", regex=True).replace("", None)
        else:
            columns[plain if plain in SETTING_COLUMNS else name] = _numbers(
                texts.mask(texts.str.lower().isin(MISSING)), plain, source, may_group
            )
    if "model" in columns and "family" not in columns:
        columns["family"] = columns.pop("model")
    frame = pd.DataFrame({"family": family} | columns).rename(columns=RENAMED_METRICS)
    return with_settings_in_task(frame.replace({"metric": RENAMED_METRICS}))


def _numbers(texts: pd.Series, column: str, source: str, may_group: bool) -> pd.Series:
    """The column as it is, if it holds anything but numbers."""
    refuse_unclear_numbers(
        texts.dropna().tolist(), column, source, are_whole=column in _WHOLE_COLUMNS, may_group=may_group
    )
    try:
        return texts.str.replace(",", ".").astype(float)
    except ValueError:
        return texts
