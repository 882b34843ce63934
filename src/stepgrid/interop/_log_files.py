"""Finding and reading what a trainer logged: `trainer_state.json`, or TensorBoard's event files."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path

from stepgrid._support import listing, reason, warn, whole_number
from stepgrid.errors import InputError
from stepgrid.interop._event_logs import TRAINERS_EVENTS, events_of_run
from stepgrid.labels import STEP_NAME
from stepgrid.results import OWN_SUFFIX, RESERVED, by_step, is_event_file, metric_name

Log = dict[int, dict[str, float]]  # By step, and then by metric.

_STATE = "trainer_state.json"


def is_log_file(path: Path) -> bool:
    return path.name == _STATE or (is_event_file(path) and path.suffix != OWN_SUFFIX)


def log_files(path: Path) -> list[Path]:
    """A run's states or, if it has none, its event files. The Trainer writes the same numbers to both."""
    if path.is_file():
        return [path]
    states = [file for file in sorted(path.rglob(_STATE)) if not _is_hidden(file, path)]
    if of_run := [file for file in states if run_folder_of(file) == run_folder_of(path)]:
        return of_run
    if states:
        runs = dict.fromkeys(map(run_folder_of, states))
        raise InputError(
            f"{path} is not one run's folder, but holds {listing(runs, 3)}. "
            "Give one of those, or a template such as 'runs/lr{lr}/seed{seed}'."
        )
    return [file for file in sorted(path.rglob("events.out.tfevents.*")) if is_log_file(file)]


def _is_hidden(file: Path, within: Path) -> bool:
    return any(part.startswith(".") for part in file.relative_to(within).parts)


def run_folder_of(path: Path) -> Path:
    folder = path.parent if path.is_file() else path
    if TRAINERS_EVENTS.fullmatch(folder.name) and folder.parent.name == "runs":
        return folder.parents[1]
    return folder.parent if STEP_NAME.fullmatch(folder.name) else folder


def read_log(files: Sequence[Path]) -> Log:
    if states := [file for file in files if not is_event_file(file)]:
        return _longest_history(states)
    return {step: _named(row.items()) for step, row in by_step(events_of_run(files)).items()}


def _longest_history(states: Sequence[Path]) -> Log:
    """Each checkpoint's state holds the whole log up to its step. An abandoned one's differs."""
    histories = {state: _read_history(state) for state in states}
    newest = histories[max(reversed(states), key=lambda state: state.stat().st_mtime_ns)]
    of_same_course = (state for state in states if not differing_steps(histories[state], newest))
    last = max(
        of_same_course,
        key=lambda state: (max(histories[state], default=-1), state.parent == run_folder_of(state)),
    )
    log = histories[last]
    if others := [state for state, history in histories.items() if differing_steps(history, log)]:
        warn(
            f"{listing(others, 2)} logged other numbers than {last}, which is newer and was read. If "
            "the folder was trained into twice, import the one file that you mean."
        )
    return log


def differing_steps(one: Log, other: Log) -> list[int]:
    """Where both have a loss, and it is not the same. Event files hold only float32."""
    return [
        step
        for step in one.keys() & other.keys()
        for name in one[step].keys() & other[step].keys()
        if "loss" in name.lower() and abs(one[step][name] - other[step][name]) > 1e-6 * abs(one[step][name])
    ]


def _read_history(state: Path) -> Log:
    log: Log = {}
    try:
        for row in json.loads(state.read_bytes())["log_history"]:  # A step can have several rows.
            step = whole_number("step", row["step"])
            _add(log.setdefault(step, {}), _named(item for item in row.items() if item[0] != "step").items())
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{state} is not a Trainer's state with a log_history, or is still being written. "
            f"To add a table of logged numbers, use `stepgrid import`. {reason(error)}"
        ) from None
    return {step: row for step, row in sorted(log.items()) if row}


def _named(values: Iterable[tuple[str, object]]) -> dict[str, float]:
    """Numbers under the Trainer's own names, so that train/loss is `loss` and eval/loss is `eval_loss`."""
    numbers = {name: float(v) for name, v in values if isinstance(v, int | float) and not isinstance(v, bool)}
    metrics: dict[str, float] = {}
    for tag, value in numbers.items():
        short = tag.removeprefix("train/")
        name = metric_name(tag if short in numbers else short)
        _add(metrics, [(f"logged_{name}" if name in RESERVED else name, value)])
    return metrics


def _add(metrics: dict[str, float], values: Iterable[tuple[str, float]]) -> None:
    """A second value of one name at one step, as from evaluating on other data, becomes `name_2`."""
    for name, value in values:
        names = chain([name], (f"{name}_{number}" for number in count(2)))
        metrics[next(free for free in names if repr(metrics.get(free, value)) == repr(value))] = value
