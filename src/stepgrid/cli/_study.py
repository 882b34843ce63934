"""What a command is asked to run: its flags, over a study file if it was given one."""

import argparse
import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepgrid._support import as_list, flag, real, whole
from stepgrid.checkpoints import Chain, Checkpoints, LiveRuns, suite_names
from stepgrid.cli import _grids, _tasks
from stepgrid.cli._flags import given
from stepgrid.cli._grids import NamedGrid
from stepgrid.cli._study_tasks import checked_settings, task_in
from stepgrid.cli._study_transforms import chain_in
from stepgrid.cli._yaml import Entry
from stepgrid.errors import InputError
from stepgrid.labels import match_labels
from stepgrid.sweep import SETTING_NAMES, Labelled

_SWITCHES = ("skip_if_exists", "overwrite", "progress", "logs")
_CLUSTER = ("workers", "scheduler", "device")
_WATCH = ("every", "until_idle", "hold_dir", "tensorboard", "wandb")
_KEYS = ("checkpoints", "tasks", "output_dir", "cluster", "watch", *_SWITCHES, *SETTING_NAMES)
_PATHS = ("output_dir", "data_dir", "include_path", "hold_dir", "tensorboard")
_OFF_UNLESS_GIVEN = ("log_samples", "overwrite", "confirm_run_unsafe_code", "logs", "watch")


@dataclass
class Study:
    """Each grid comes with its place in the file, if it has one. `values` has all other keys, unnested."""

    grids: list[tuple[NamedGrid, Entry | None]] = field(default_factory=list)
    tasks: list[Labelled] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    folder: Path = field(default_factory=Path.cwd)  # The grids' paths start from it.

    @property
    def options(self) -> dict[str, Any]:
        """Of `evaluate`."""
        return self._among(*SETTING_NAMES, "skip_if_exists", "overwrite")

    @property
    def watch_options(self) -> dict[str, Any]:
        return self._among(*_WATCH)

    def grid(self) -> Checkpoints:
        return Checkpoints([checkpoint for grid in self._opened(NamedGrid.build) for checkpoint in grid])

    def live_runs(self) -> list[LiveRuns]:
        """Entries that differ only in their transforms are one run, which is held once."""
        named, opened = [grid for grid, _ in self.grids], self._opened(NamedGrid.live)
        for grid, runs in zip(named, opened, strict=True):
            runs.chains = list(dict.fromkeys(other.chain for other in named if other == grid))
        return [runs for number, runs in enumerate(opened) if named.index(named[number]) == number]

    def _opened(self, open_one: Callable[[NamedGrid], Any]) -> list[Any]:
        opened = []
        for named, entry in self.grids:
            with contextlib.chdir(self.folder), entry.blamed() if entry else contextlib.nullcontext():
                opened.append(open_one(named))
        return opened

    def _among(self, *names: str) -> dict[str, Any]:
        return {name: self.values[name] for name in names if self.values.get(name) is not None}


@contextlib.contextmanager
def study_from(arguments: argparse.Namespace) -> Iterator[Study]:
    """Within the block, the working folder is the one that the tasks' paths start from."""
    flags, path = _values_in_flags(arguments), Path(arguments.grid).expanduser()
    if arguments.scheduler and arguments.workers is not None:
        raise InputError("--workers starts a cluster and --scheduler joins one. Give only one.")
    if path.suffix.lower() not in (".yaml", ".yml") or path.is_dir():
        grid = _grids.named_by_flags(arguments, may_not_exist="watch" in flags)
        yield Study([(grid, None)], _tasks.tasks_from(arguments), flags)
        return
    if arguments.deduped:
        raise InputError("--deduped does not apply to a study file. Write `suite: pythia-deduped` in it.")
    tasks = _tasks.tasks_from(arguments, required=False)
    for_grids = _with_absolute_files(_grids.options_in_flags(arguments))
    file, folder, flags = Entry.read(path), path.absolute().parent, _with_absolute_paths(flags)
    with contextlib.chdir(folder):
        study = _read_study(file, flags, for_grids, tasks)
    with contextlib.nullcontext() if tasks else contextlib.chdir(folder):
        yield study


def _values_in_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    values = given(arguments, [*SETTING_NAMES, *_SWITCHES, *_CLUSTER, *_WATCH, "watch"])
    values |= {"output_dir": arguments.output, "progress": None if arguments.progress else False}
    values |= {name: values.get(name) or None for name in _OFF_UNLESS_GIVEN}
    return {name: value for name, value in values.items() if value is not None}


def _read_study(
    file: Entry, flags: Mapping[str, Any], for_grids: Mapping[str, Any], tasks: list[Labelled]
) -> Study:
    entries = file.entries(_KEYS, "a study")
    for name in "checkpoints", *([] if tasks else ["tasks"]):
        if not (name in entries and entries[name].members()):
            raise InputError(f"{file.file} has no {name}. List some under `{name}:`.")
    values = _with_absolute_paths(_values_in_file(entries))
    if {"workers", "scheduler"} & set(flags):
        values |= {"workers": None, "scheduler": None}
    defaults = {"device": values["device"]} if values.get("device") else {}
    found = [(_grid_in(entry, defaults, for_grids), entry) for entry in entries["checkpoints"].members()]
    grids = [(grid, entry) for grid, entry in found if grid]
    if not grids:
        raise InputError(f"No grid in {file.file} has the labels that the flags select. Leave those out.")
    if strays := [name for name in for_grids if not any(name in grid.options for grid, _ in grids)]:
        raise InputError(f"No grid in {file.file} has an option or hyperparameter {strays[0]!r}.")
    tasks = tasks or [task_in(entry, overridden=flags) for entry in entries["tasks"].members()]
    return Study(list(grids), tasks, values | dict(flags))


def _values_in_file(entries: Mapping[str, Entry]) -> dict[str, Any]:
    values = checked_settings({name: entry for name, entry in entries.items() if name in SETTING_NAMES})
    others = {name: entry for name, entry in entries.items() if name in ("output_dir", *_SWITCHES)}
    if "cluster" in entries:
        others |= entries["cluster"].entries(_CLUSTER, "the cluster")
    if "watch" in entries and isinstance(entries["watch"].node, Mapping):
        others |= entries["watch"].entries(_WATCH, "watch")
        values["watch"] = True
    elif "watch" in entries:
        others["watch"] = entries["watch"]
    checks = dict.fromkeys([*_SWITCHES, "watch"], flag) | {
        "workers": whole(1),
        "every": real(0.01),
        "until_idle": real(0),
    }
    for name, entry in others.items():
        with entry.blamed():
            values[name] = checks[name](name, entry.value) if name in checks else entry.text()
    if "workers" in values and "scheduler" in values:
        raise entries["cluster"].error("workers starts a cluster and scheduler joins one. Give only one.")
    return values


def _grid_in(entry: Entry, defaults: Mapping[str, Any], flags: Mapping[str, Any]) -> NamedGrid | None:
    """A flag applies to each grid that has such an option, but never relabels one. None if it is left out."""
    if isinstance(entry.node, str):
        is_suite = entry.node.lower() in map(str.lower, suite_names())
        grid = NamedGrid("suite" if is_suite else "path", entry.text(), {})
    else:
        kind, name = entry.one_key_of(_grids.KINDS, "a grid")
        options = {key: value for key, value in entry.value.items() if key not in (kind, "transform", "as")}
        grid = NamedGrid(kind, name, options, _chain_of(entry.entries()))
    with entry.blamed():
        names = [*grid.option_names, *grid.hyperparameters]
    names += [f"family_{name}" for name in grid.hyperparameters if name in grid.option_names]
    if isinstance(entry.node, Mapping):
        _check_names(entry.entries([grid.kind, *names, "transform", "as"], f"a grid with `{grid.kind}`"))
    fixed = grid.fixed_labels
    if not all(_selects(name, flags[name], label) for name, label in fixed.items() if name in flags):
        return None
    overrides = {name: value for name, value in flags.items() if name in names and name not in fixed}
    return replace(grid, options={**defaults, **grid.options, **overrides})


def _chain_of(keys: Mapping[str, Entry]) -> Chain | None:
    if "as" in keys and "transform" not in keys:
        raise keys["as"].error("`as` labels a grid's transform. To label the grid itself, give `family`.")
    return chain_in(keys["transform"], keys.get("as")) if "transform" in keys else None


def _check_names(entries: Mapping[str, Entry]) -> None:
    """YAML reads 3.10 as the number 3.1, and 2026_01_05 as 20260105."""
    for name, entry in entries.items():
        if name in ("family", "size", "tokenizer", "model_key", "load", "revision"):
            for member in entry.members():
                # A label may be a whole number, if YAML has kept it just as it was written.
                is_altered = isinstance(member.value, int | float) and type(member.node) is not int
                if name not in ("family", "size") or is_altered:
                    member.text()  # It raises unless the value is text.


def _selects(name: str, selector: Any, label: Any) -> bool:
    for value in as_list(name, selector):
        with contextlib.suppress(InputError):
            return bool(match_labels(name, value, [label]))
    return False


def _with_absolute_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(absolute, value))
        return value if value is None or "://" in value else str(Path(value).expanduser().absolute())

    return {name: absolute(value) if name in _PATHS else value for name, value in values.items()}


def _with_absolute_files(options: Mapping[str, Any]) -> dict[str, Any]:
    """These may also name a hub repo or a module, which is left as it is."""
    local = [
        name
        for name in ("tokenizer", "config", "load")
        if name in options and (Path(options[name]).exists() or ".py:" in options[name])
    ]
    return {**options, **{name: str(Path(options[name]).expanduser().absolute()) for name in local}}
