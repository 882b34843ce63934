"""A table of scores for a paper, as LaTeX or Markdown."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stepgrid._support import as_list, flag, listing, warn, whole_number
from stepgrid.analysis._inputs import (
    any_by,
    has_score,
    has_value,
    mean_over_seeds,
    name_of_model,
    selected_in_full,
    standard_error,
)
from stepgrid.errors import InputError
from stepgrid.labels import means_last
from stepgrid.results import group_members, is_perplexity, main_metrics
from stepgrid.store import Folder

_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*"}  # At a row's start, these would be options of \\.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_LOSS = re.compile("loss|bpb|bits_per")  # These are no shares, even when they are below 1.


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
            padded = list(map(str.ljust, cells[:n_labels], widths))
            padded += map(str.rjust, cells[n_labels:], widths[n_labels:])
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
            upper = [escaped(row.task) for row in self._rows]
            lower = [escaped(row.metric) for row in self._rows]
            body = [
                [escaped(column.model), f"{column.step:,}", *(text(row, column) for row in self._rows)]
                for column in columns
            ]
        else:
            upper = [escaped(column.model) for column in columns]
            lower = [f"step {column.step:,}" for column in columns]
            body = [
                [*map(escaped, row[: len(titles)]), *(text(row, column) for column in columns)]
                for row in self._rows
            ]
        return [[""] * len(titles) + upper, titles + lower, *body]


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


def table(
    dataset: xr.Dataset,
    metric: str | Sequence[str] | None = None,
    *,
    digits: int | None = None,
    percent: bool = False,
    errors: bool = True,
    transpose: bool = False,
    **selectors: Any,
) -> Table:
    """Scores with their errors: a row for each task, and a column for each model at its last step.

    If a model's seeds end at different steps, that is the last step that the most seeds have reached.
    With one seed, the error is the standard error over items. With several, the score is their mean and the
    error is the standard error of that mean. Members of a group are left out unless `task` names them.

    Args:
        metric: One or a list. By default, each task's main metric.
        digits: After the decimal point. By default 3, or 1 for a percentage and from 100 up.
        percent: Multiply shares, such as accuracies, by 100. Losses stay as they are.
        errors: False leaves them out.
        transpose: Give each model a row and each task a column, which suits many models.
        **selectors: Labels, such as `size="70m"`. `step=[1000, 8000]` gives a column for each of those.
    """
    if means_last(selectors.get("step")):
        del selectors["step"]
    metrics = [] if metric is None else as_list("metric", metric)
    dataset = selected_in_full(dataset, metrics, selectors)
    if selectors.get("task") is None:
        dataset = dataset.drop_sel(task=list(group_members(dataset)))
    if metrics:
        rows = [Row(task, name) for task in dataset["task"].values for name in metrics]
    else:
        rows = [Row(task, name) for task, name in main_metrics(dataset).items()]
    scores = dict(_scores(dataset, rows, at_every_step=selectors.get("step") is not None))
    if not scores:
        raise InputError("None of the selected cells has a value. Choose another metric, or select more.")
    digits = None if digits is None else whole_number("digits", digits)
    kept = {row for row, _ in scores}
    left_out = [row for row in rows if row not in kept]
    if missed := [row.task for row in left_out if dataset[row.metric].sel(task=row.task).notnull().any()]:
        warn(f"The table leaves out {listing(missed)}, with scores only at other steps. Give step= too.")
    in_percent = _shares_among(scores) if flag("percent", percent) else []
    shown = [row for row in rows if row in kept]
    return Table(shown, scores, digits, in_percent, flag("errors", errors), flag("transpose", transpose))


def _shares_among(scores: Mapping[tuple[Row, Column], Score]) -> list[str]:
    metrics = list(dict.fromkeys(row.metric for row, _ in scores))
    too_large = {row.metric for (row, _), score in scores.items() if abs(score.value) > 1}
    if shares := [name for name in metrics if name not in too_large and not _LOSS.search(name)]:
        return shares
    raise InputError(
        f"Only shares, such as acc, can be in percent, and not {listing(metrics)}. Leave it out."
    )


def _scores(
    dataset: xr.Dataset, rows: list[Row], *, at_every_step: bool
) -> Iterator[tuple[tuple[Row, Column], Score]]:
    metrics = list(dict.fromkeys(row.metric for row in rows))
    for family, size in np.ndindex(dataset.sizes["family"], dataset.sizes["size"]) if rows else ():
        model = dataset.isel(family=family, size=size)
        for step in _steps_shown(model, metrics, at_every_step=at_every_step):
            summaries = {metric: _summary(model.sel(step=step), metric) for metric in metrics}
            for row in rows:
                score = Score(*summaries[row.metric][row.task])
                if score.n_seeds:
                    yield (row, Column(name_of_model(model), step)), score


def _steps_shown(model: xr.Dataset, metrics: list[str], *, at_every_step: bool) -> list[int]:
    """By default the last that the most seeds have reached."""
    if at_every_step:
        return model["step"].values[any_by(has_value(model, metrics), "step").values].tolist()
    seeds = has_score(model, metrics).any("task").sum("seed").values
    return model["step"].values[(seeds > 0) & (seeds == seeds.max())].tolist()[-1:]


def _summary(checkpoint: xr.Dataset, metric: str) -> dict[str, tuple[float, float, int]]:
    """By task."""
    values, of_items = checkpoint[metric].compute(), standard_error(checkpoint, metric)
    means, seeds = mean_over_seeds(values).values, values.count("seed").values
    by_seed = pd.DataFrame(values.values)
    errors = means * np.log(by_seed).sem().to_numpy() if is_perplexity(metric) else by_seed.sem().to_numpy()
    if of_items is not None:
        errors = np.where(seeds == 1, np.fmax.reduce(of_items.values, 0), errors)
    return dict(zip(values["task"].values, zip(means, errors, seeds.tolist(), strict=True), strict=True))
