"""Results as curves in TensorBoard and in Weights & Biases: a scalar `task/metric` at the true step."""

import json
import math
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import numpy as np

from stepgrid._support import reason, require_extra
from stepgrid.errors import InputError, StorageError
from stepgrid.labels import hyperparameter_columns, model_name, run_name
from stepgrid.results._cell_results import CellResult
from stepgrid.results._event_files import (
    OWN_SUFFIX,
    Scalars,
    by_step,
    by_tag,
    is_event_file,
    read_points,
    write_scalars,
)
from stepgrid.results._names import with_settings
from stepgrid.suites import Run

_MOST_FILES = 64  # Of one run. TensorBoard keeps each of them open.
_WANDB_STEP = "checkpoint_step"


class Tracker(Protocol):
    def add(self, run: Run, scalars: Scalars) -> int:
        """Returns how many of the values were new."""

    def close(self) -> None: ...


def scalars_by_run(cells: Iterable[CellResult]) -> dict[Run, Scalars]:
    """Each task has the label that `open_results` gives it."""
    runs: dict[Run, Scalars] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        task = with_settings(cell.task.label, json.loads(cell.task.variant_json))
        for metric, value in cell.metrics.items():
            if cell.is_done and not math.isnan(value):
                runs[cell.checkpoint[:3]][f"{task}/{metric}"][cell.checkpoint.step] = value
    return runs


class TensorBoardLogs:
    """A folder with a run for each family, size and seed."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        require_extra("Writing TensorBoard's files", "tensorboard", extra="tensorboard")
        self._folder = Path(folder).expanduser().absolute()
        if self._folder.is_file():
            raise InputError(f"{folder} is a file, but TensorBoard's logs are a folder. Choose another name.")
        self._written: dict[Run, Scalars] = {}
        self.n_others = 0  # Values that were there already, at steps which the curves that were added lack.

    def add(self, run: Run, scalars: Scalars) -> int:
        names = [re.sub(r"^\.", "%2E", quote(label, safe="[]=,+")) for label in run[:2]]
        folder = self._folder.joinpath(*names, f"seed{run[2]}")
        try:
            return self._add_to(folder, run, _in_float32(scalars))
        except OSError as error:
            self._written.pop(run, None)
            raise StorageError(f"Cannot write {folder}. {reason(error)}") from error

    def _add_to(self, folder: Path, run: Run, scalars: Scalars) -> int:
        files = sorted(filter(is_event_file, folder.glob("*")))
        if run not in self._written:
            self._written[run] = {}
            for file in files:
                _update(self._written[run], by_tag(read_points(file)))
        written = self._written[run]
        self.n_others += sum(
            len(written.get(tag, {}).keys() - curve.keys()) for tag, curve in scalars.items()
        )
        if not (new := _not_yet_in(written, scalars)):
            return 0
        # TensorBoard takes a step that goes back for a restart, and discards the steps after it.
        is_in_order = all(min(curve) > max(written.get(tag, [-1])) for tag, curve in new.items())
        _update(written, new)
        if is_in_order and len(files) < _MOST_FILES:
            write_scalars(folder, new)
        else:
            write_scalars(folder, written)
            for file in (file for file in files if file.suffix == OWN_SUFFIX):
                file.unlink()
        return sum(map(len, new.values()))

    def close(self) -> None:
        pass


class WandbRuns:
    """A new run for each family, size and seed.

    W&B drops a value whose step is below the last one's, and writing to the trainer's run could overwrite
    it. Results arrive late and in any order, so they get a run of their own, with the step as a metric.
    """

    def __init__(self, project: str) -> None:
        """`project` may begin with its owner, as in "lab/project"."""
        require_extra("Sending results to W&B", "wandb", extra="wandb")
        if not (isinstance(project, str) and re.fullmatch(r"([^/]+/)?[^/\\#?%:]+", project)):
            raise InputError(f"{project!r} cannot be a W&B project. Give its name, or ENTITY/PROJECT.")
        self._entity, _, self._project = project.rpartition("/")
        self._runs: dict[Run, Any] = {}
        self._sent: dict[Run, Scalars] = defaultdict(dict)

    def add(self, run: Run, scalars: Scalars) -> int:
        new = _not_yet_in(self._sent[run], scalars)
        try:
            for step, row in by_step(new).items():
                self._started(run).log({**row, _WANDB_STEP: step})
        except Exception as error:
            raise StorageError(f"W&B did not take the results. {reason(error)}") from None
        _update(self._sent[run], new)
        return sum(map(len, new.values()))

    def _started(self, run: Run) -> Any:
        import wandb

        if run not in self._runs:
            family, size, seed = run
            labels = {"family": family, "size": size, "seed": seed}
            hyperparameters = hyperparameter_columns([family], taken=labels)
            with _outside_any_sweep(wandb.setup()):
                self._runs[run] = wandb.init(
                    id=secrets.token_hex(6),  # The environment may hold the id of the trainer's run.
                    entity=self._entity or None,
                    project=self._project,
                    name=run_name(*run),
                    group=model_name(family, size),
                    job_type="evaluation",
                    config=labels | {name: values[0] for name, values in hyperparameters.items()},
                    reinit="create_new",
                    resume="never",
                    settings=wandb.Settings(
                        console="off", quiet=True, x_disable_stats=True, x_disable_meta=True
                    ),
                )
            self._runs[run].define_metric("*", step_metric=_WANDB_STEP)
        return self._runs[run]

    def close(self) -> None:
        while self._runs:
            self._runs.popitem()[1].finish()


@contextmanager
def _outside_any_sweep(session: Any) -> Iterator[None]:
    """Under a sweep's agent or Launch, W&B ignores the project and id that it is given, for the trainer's."""
    settings = session.settings
    before = settings.sweep_id, settings.launch, session._sweep_config
    settings.sweep_id, settings.launch, session._sweep_config = None, False, None
    try:
        yield
    finally:
        settings.sweep_id, settings.launch, session._sweep_config = before


def _in_float32(scalars: Scalars) -> Scalars:
    """As event files hold them."""
    with np.errstate(over="ignore"):
        return {
            tag: {step: float(np.float32(value)) for step, value in curve.items()}
            for tag, curve in scalars.items()
        }


def _not_yet_in(known: Scalars, scalars: Scalars) -> Scalars:
    changes = {
        tag: {step: value for step, value in curve.items() if known.get(tag, {}).get(step) != value}
        for tag, curve in scalars.items()
    }
    return {tag: curve for tag, curve in changes.items() if curve}


def _update(known: Scalars, scalars: Mapping[str, Mapping[int, float]]) -> None:
    for tag, curve in scalars.items():
        known.setdefault(tag, {}).update(curve)
