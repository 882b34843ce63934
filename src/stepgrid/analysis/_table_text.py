"""A table of scores, as LaTeX or Markdown."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from stepgrid.results import Folder

_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*"}  # At a row's start, these would be options of \\.
    | {
        letter: f"\\{command}{{}}"
        for letter, command in {
            "\\": "textbackslash",
            "~": "textasciitilde",
            "^": "textasciicircum",
            "<": "textless",
            ">": "textgreater",
            "|": "textbar",
        }.items()
    }
)


class Row(NamedTuple):
    task: str
    metric: str


class Column(NamedTuple):
    model: str
    step: int


class Score(NamedTuple):
    value: float
    error: float
    n_seeds: int


@dataclass(frozen=True, repr=False)
class Table:
    """What `table` returns. It prints as Markdown."""

    _rows: list[Row]
    _scores: dict[tuple[Row, Column], Score]
    _digits: int | None
    _in_percent: list[str]  # Metrics.
    _has_errors: bool
    _is_transposed: bool

    def to_frame(self) -> pd.DataFrame:
        """The unrounded numbers: a row for each task, metric, model and step."""
        rows = [(*row, *column, *score) for (row, column), score in self._scores.items()]
        return pd.DataFrame(rows, columns=[*Row._fields, *Column._fields, *Score._fields])

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str:
        """A `tabular` for the booktabs package. It is also written to `path`, if that is given."""
        upper, lower, *body = self._cells(_in_latex, r"${}$ {{\scriptsize$\pm {}$}}", "${}$", "--")
        lines = [" & ".join(cells) + r" \\" for cells in (upper, lower, *body)]
        n_labels = len(self._label_titles)
        parts = [
            f"% {self._note}",
            rf"\begin{{tabular}}{{{'l' * n_labels}{'r' * (len(upper) - n_labels)}}}",
            *(r"\toprule", *lines[:2], r"\midrule", *lines[2:], r"\bottomrule"),
            r"\end{tabular}",
        ]
        return _written("\n".join(parts) + "\n", path)

    def to_markdown(self, path: str | os.PathLike[str] | None = None) -> str:
        """It is also written to `path`, if that is given."""
        upper, lower, *body = self._cells(_in_markdown, "{} ± {}", "{}", "-")
        n_labels = len(self._label_titles)
        header = [", ".join(filter(None, pair)) for pair in zip(upper, lower, strict=True)]
        widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
        rule = ["-" * (width - 1) + ("-" if at < n_labels else ":") for at, width in enumerate(widths)]

        def line(cells: list[str]) -> str:
            padded = (
                (str.ljust if at < n_labels else str.rjust)(c, widths[at]) for at, c in enumerate(cells)
            )
            return f"| {' | '.join(padded)} |\n"

        return _written("".join(map(line, [header, rule, *body])) + f"\n{_in_markdown(self._note)}\n", path)

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    @property
    def _metrics(self) -> list[str]:
        return list(dict.fromkeys(row.metric for row in self._rows))

    @property
    def _label_titles(self) -> list[str]:
        if self._is_transposed:
            return ["Model", "Step"]
        return ["Task", "Metric"] if len(self._metrics) > 1 else ["Task"]

    @property
    def _note(self) -> str:
        """What the numbers are, for a caption."""
        counts = sorted({score.n_seeds for score in self._scores.values()})
        several = [count for count in counts if count > 1]
        metrics = ", ".join(name + " in percent" * (name in self._in_percent) for name in self._metrics)
        note = " ".join(f"Scores are {metrics}.".split())
        if several:
            note += f" Means are over {' to '.join(map(str, dict.fromkeys([counts[0], counts[-1]])))} seeds."
        if self._has_errors and any(math.isfinite(score.error) for score in self._scores.values()):
            over = ["seeds"] * bool(several) + ["items"] * (counts[0] == 1)
            note += f" Errors are standard errors over {' or, for one seed, over '.join(over)}."
        return note

    def _cells(
        self, escaped: Callable[[str], str], with_error: str, alone: str, missing: str
    ) -> list[list[str]]:
        """Two rows of headings, and then the body. `with_error` and `alone` are templates for a score."""

        def text(row: Row, column: Column) -> str:
            score, is_percent = self._scores.get((row, column)), row.metric in self._in_percent
            if score is None or not math.isfinite(score.value):
                return missing if score is None else str(score.value)
            value, error = (number * (100 if is_percent else 1) for number in score[:2])
            usual_digits = 1 if is_percent or abs(value) >= 100 else 3
            digits = usual_digits if self._digits is None else self._digits
            template = with_error if self._has_errors and math.isfinite(error) else alone
            return template.format(f"{value:.{digits}f}", f"{error:.{digits}f}")

        columns, titles = list(dict.fromkeys(column for _, column in self._scores)), self._label_titles
        if self._is_transposed:
            return [
                ["", ""] + [escaped(row.task) for row in self._rows],
                titles + [escaped(row.metric) for row in self._rows],
                *(
                    [escaped(own.model), f"{own.step:,}", *(text(row, own) for row in self._rows)]
                    for own in columns
                ),
            ]
        return [
            [""] * len(titles) + [escaped(column.model) for column in columns],
            titles + [f"step {column.step:,}" for column in columns],
            *(
                [*map(escaped, row[: len(titles)]), *(text(row, own) for own in columns)]
                for row in self._rows
            ),
        ]


def _in_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX).replace("--", "-{}-")


def _in_markdown(text: str) -> str:
    """An underscore within a word means nothing to Markdown."""
    plain = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*|$~\[\]]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)


def _written(text: str, path: str | os.PathLike[str] | None) -> str:
    if path is not None:
        Folder(Path(path).parent).write(Path(path).name, text.encode())
    return text
