"""Results as text: a table of step by task for each run."""

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from stepgrid._support import counted, nearest, printable
from stepgrid.errors import InputError
from stepgrid.results import group_members, main_metric, metric_names

_REASONS_SHOWN = 5


def show(dataset: xr.Dataset, metrics: Sequence[str] | None = None, *, members: bool = False) -> None:
    """Each task's main metric, unless some are named. A group stands for its members, unless asked."""
    known = metric_names(dataset)
    for metric in metrics or ():
        if metric not in known:
            raise InputError(f"There is no metric {metric!r}. {nearest(metric, known)}")
    tasks = dataset["task"].values.tolist()
    hidden = set() if members else group_members(dataset)
    columns = [
        (task, metric)
        for task in tasks
        if task not in hidden
        for metric in metrics or [main_metric(dataset, task) or "n_items"]
    ]
    present = (dataset["status"] != "absent").any(["step", "task"])
    for family, size, seed in np.argwhere(present.values):
        run = dataset.isel(family=family, size=size, seed=seed)
        name = f"{run['family'].item()} {run['size'].item()}".removesuffix(" unknown")
        print(f"\n{printable(name)}, seed {run['seed'].item()}")
        print("\n\n".join(_run_tables(run, columns)))
    if hidden:
        print(f"\n{counted(len(hidden), 'task')} within groups: see `stepgrid show --members`.")
    _show_status(dataset)


def _run_tables(run: xr.Dataset, columns: Sequence[tuple[str, str]]) -> Iterator[str]:
    """As many tables as it takes to keep within the terminal's width."""
    run = run.isel(step=(run["status"] != "absent").any("task").values)
    steps = ["", "step", *map(str, run["step"].values)]
    texts = []
    for task, metric in columns:
        statuses, values = (run[name].sel(task=task).values for name in ("status", metric))
        if (statuses != "absent").any():
            texts.append([printable(task), printable(metric), *map(_cell, statuses, values)])
    room = shutil.get_terminal_size((120, 0)).columns
    while texts:
        widths = np.cumsum([max(map(len, column)) + 2 for column in [steps, *texts]])
        count = max(1, int((widths <= room).sum()) - 1)
        yield aligned(list(zip(steps, *texts[:count], strict=True)))
        texts = texts[count:]


def _cell(status: str, value: float) -> str:
    if status != "done" or math.isnan(value):
        return status if status in ("failed", "pending") else "-"
    return f"{value:.4f}" if abs(value) < 100 else f"{value:.1f}" if abs(value) < 1e6 else f"{value:.3e}"


def _show_status(dataset: xr.Dataset) -> None:
    statuses = dataset["status"].values.ravel()
    counts = Counter(statuses.tolist())
    print(
        "\nCells: "
        + ", ".join(f"{counts[s]:,} {s}" for s in ("done", "failed", "pending") if counts[s])
        + "."
    )
    if truncated := int((dataset["n_truncated"] > 0).sum()):
        print(f"In {counted(truncated, 'cell')}, some prompts were cut to fit the model: see n_truncated.")
    reasons = Counter(dataset["error"].values.ravel()[statuses == "failed"].tolist())
    for error, count in reasons.most_common(_REASONS_SHOWN):
        print(f"  {count:,} failed: {printable(error.strip().partition(chr(10))[0])}")


def aligned(rows: Sequence[Sequence[str]], left: int = 0) -> str:
    """The first `left` columns are text, and the rest numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            t.ljust(w) if i < left else t.rjust(w) for i, (t, w) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
