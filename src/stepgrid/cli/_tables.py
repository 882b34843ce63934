"""Results as text: a table of step by task for each run."""

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from stepgrid._support import counted, printable
from stepgrid.analysis import check_metric
from stepgrid.labels import model_name
from stepgrid.results import LOGGED, by_model, group_members, main_metrics

_REASONS_SHOWN = 5


def show(dataset: xr.Dataset, metrics: Sequence[str] | None = None, *, members: bool = False) -> None:
    """Each task's main metric, unless some are named. A group stands for its members, unless asked."""
    for metric in metrics or ():
        check_metric(dataset, metric)
    hidden = set() if members else group_members(dataset)
    main = {} if metrics else main_metrics(dataset)
    columns = [
        (number, task, metric)
        for number, task in enumerate(dataset["task"].values.tolist())
        if task not in hidden
        for metric in metrics or [main.get(task, "n_items")]
    ]
    statuses, errors, n_truncated = Counter[str](), Counter[str](), 0
    for model in by_model(dataset):
        needed = {"status", "method", "error", "n_truncated", *(metric for *_, metric in columns)}
        runs = model.dataset[list(needed)].compute().isel(family=0, size=0)
        statuses.update(runs["status"].values.ravel().tolist())
        errors.update(runs["error"].values[runs["status"].values == "failed"].tolist())
        n_truncated += int((runs["n_truncated"] > 0).sum())
        name = model_name(runs["family"].item(), runs["size"].item())
        for seed in runs["seed"].values:
            print(f"\n{printable(name)}, seed {seed}")
            print("\n\n".join(_run_tables(runs.sel(seed=seed), columns)))
    if hidden:
        print(f"\n{counted(len(hidden), 'task')} within groups: see `stepgrid show --members`.")
    _summarise(statuses, errors, n_truncated)


def _run_tables(run: xr.Dataset, columns: Sequence[tuple[int, str, str]]) -> Iterator[str]:
    """As many tables as it takes to keep within the terminal's width."""
    is_present = run["status"] != "absent"
    # A training log has far more steps than there are checkpoints.
    is_scored = is_present & (run["method"] != LOGGED)
    run = run.isel(step=(is_scored if is_scored.any() else is_present).any("task").values)
    by_task = {name: values.values.T.tolist() for name, values in run.items()}  # [task][step]
    steps = ["", "step", *map(str, run["step"].values)]
    texts = [
        [printable(task), printable(metric), *map(_cell, by_task["status"][number], by_task[metric][number])]
        for number, task, metric in columns
        if set(by_task["status"][number]) != {"absent"}
    ]
    widths = [max(map(len, column)) + 2 for column in [steps, *texts]]
    room = shutil.get_terminal_size((120, 0)).columns
    while texts:
        count = max(1, int((np.cumsum(widths) <= room).sum()) - 1)
        del widths[1 : count + 1]
        yield aligned(list(zip(steps, *texts[:count], strict=True)))
        texts = texts[count:]


def _cell(status: str, value: float) -> str:
    if status != "done" or math.isnan(value):
        return status if status in ("failed", "pending") else "-"
    return f"{value:.4f}" if abs(value) < 100 else f"{value:.1f}" if abs(value) < 1e6 else f"{value:.3e}"


def _summarise(statuses: Counter[str], errors: Counter[str], n_truncated: int) -> None:
    counts = [f"{statuses[name]:,} {name}" for name in ("done", "failed", "pending") if statuses[name]]
    print(f"\nCells: {', '.join(counts)}.")
    if n_truncated:
        print(f"In {counted(n_truncated, 'cell')}, some prompts were cut to fit the model: see n_truncated.")
    for error, count in errors.most_common(_REASONS_SHOWN):
        first_line = error.strip().partition("\n")[0]
        print(f"  {count:,} failed: {printable(first_line)}")


def aligned(rows: Sequence[Sequence[str]], left: int = 0) -> str:
    """The first `left` columns are text, and the rest numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
