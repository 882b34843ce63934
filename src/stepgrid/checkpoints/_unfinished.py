"""Telling a checkpoint that a trainer is still writing from one that is whole."""

import time
from collections.abc import Sequence
from pathlib import Path

from stepgrid._support import warn
from stepgrid.checkpoints._spec import Spec
from stepgrid.checkpoints._trainer_files import TRAINER_STATE, trainer_state
from stepgrid.errors import NotFoundError
from stepgrid.weights import Location
from stepgrid.weights.formats import format_of, is_accelerate_state, is_cut_short, names_in

STILL_WRITING = 600  # Seconds. An incomplete checkpoint that has lain longer is broken.


def without_unfinished(specs: Sequence[Spec], among: Sequence[Spec]) -> list[Spec]:
    """Leave out a run's last checkpoint if it is being written. Other broken ones fail as cells."""
    last = {spec.run: spec for spec in among}
    with_state = {spec.run for spec in among if Path(str(spec.source), TRAINER_STATE).exists()}
    kept = []
    for spec in specs:
        path = Path(str(spec.source))
        lacks_state = spec.run in with_state and path.is_dir() and not (path / TRAINER_STATE).exists()
        if last[spec.run] == spec and is_recent(path) and (lacks_state or is_partial(spec)):
            leave_for_later(path)
        else:
            kept.append(spec)
    if not kept:
        raise NotFoundError(f"{specs[0].source} is still being written. Run again when it is whole.")
    return kept


def leave_for_later(path: Path) -> None:
    warn(f"{path} is incomplete and seems to be still being written, so it is left for the next sweep.")


def is_recent(path: Path) -> bool:
    times = [own.lstat().st_mtime for own in (path, *(path / name for name in names_in(path)))]
    return time.time() - max(times) < STILL_WRITING


def is_marked_as_whole(path: Path) -> bool:
    """Whether its trainer has written what it writes last."""
    if (path / TRAINER_STATE).exists():
        return bool(trainer_state(path))
    return is_accelerate_state(names_in(path)) or format_of(Location(source=path)).is_marked_as_whole()


def is_partial(location: Location) -> bool:
    """Whether something is plainly missing."""
    path, form = Path(str(location.source)), format_of(location)
    if form.is_recognised() or not location.loader:
        return form.is_partial()
    names = names_in(path)
    of_tensors = [name for name in names if name.endswith((".pt", ".pth", ".safetensors"))]
    return not names or any((path / name).is_file() and is_cut_short(path / name) for name in of_tensors)
