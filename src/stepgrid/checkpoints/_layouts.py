"""How trainers lay out a run on disk, and which of its checkpoints are still being written."""

import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from stepgrid._support import listing, warn
from stepgrid.checkpoints._spec import CheckpointSpec
from stepgrid.checkpoints._steps import step_in_name, step_in_run, step_of
from stepgrid.checkpoints._trainer_files import TRAINER_STATE, trainer_state
from stepgrid.errors import InputError, NotFoundError, RunError
from stepgrid.weights import (
    LIGHTNING_SUFFIX,
    Location,
    Source,
    format_of,
    has_tokenizer,
    has_weights,
    is_accelerate_state,
    is_cut_short,
    json_in,
    names_in,
    source_named,
)

_FILE_NAME = re.compile(r"(ckpt|checkpoint|step|iter).*\.(pt|pth|mdl)")
_NANOCHATS_NAME = re.compile(r"model_\d{6,}\.pt")
_INNER_FOLDERS = ("checkpoints", "checkpoint")  # Of Lightning and accelerate, and of torchtitan.
STILL_WRITING = 600  # Seconds. An incomplete checkpoint that has lain longer is broken.


def candidates_in(run: Path) -> list[Path]:
    """What is named like a checkpoint in a run's folder, whether or not it is whole. No file is opened."""
    paths = [run / name for name in sorted(names_in(run))]
    is_nanochats = any(path.name.startswith("meta_") for path in paths)
    found = [
        path
        for path in paths
        if (step_in_name(path) is not None and path.is_dir())
        or _FILE_NAME.fullmatch(path.name)
        or (is_nanochats and _NANOCHATS_NAME.fullmatch(path.name))
    ]
    if found or _is_a_checkpoint(run):
        return found
    inner = [path for name in _INNER_FOLDERS if (run / name).is_dir() for path in candidates_in(run / name)]
    return [path for path in paths if path.suffix == LIGHTNING_SUFFIX] + inner


def checkpoints_in(run: Path, location_of: Callable[[Path], Location]) -> list[tuple[int | None, Path]]:
    """The step and path of each checkpoint in a run's folder, or of `run` if it is one itself."""
    candidates, location = candidates_in(run), location_of(run)
    # DeepSpeed keeps a global_stepN folder inside the Trainer's checkpoint.
    inner = [p for p in candidates if not p.name.startswith("global_step") or has_weights(names_in(p))]
    if _is_a_checkpoint(run) and not any(map(_is_a_checkpoint, inner)):
        return [(step_of(location), run)]
    if location.loader and not candidates and any(path.is_file() for path in run.iterdir()):
        return [(step_of(location), run)]

    found: dict[Path, int] = {}
    for path in candidates:
        try:
            found[path] = step_in_run(location_of(path))
        except RunError:
            if not is_recent(path):
                raise
            leave_for_later(path)
    if not found:
        raise NotFoundError(
            f"{run} holds no checkpoints. Expected folders such as checkpoint-500, step-500 or "
            f"global_step500, but found {listing(sorted(names_in(run))) or 'nothing'}. "
            "For other names, give a template such as 'run/epoch{step}' or 'lightning_logs/version_{_}'."
        )
    others = (path for path in sorted(run.iterdir()) if path not in candidates and path.is_dir())
    if strays := [path.name for path in others if _is_a_checkpoint(path)]:
        warn(
            f"Left out of {run}, since their names give no step: {listing(strays)}. A template can name them."
        )
    return [(step, path) for path, step in _without_second_saves(found).items()]


def is_lightnings_last(path: Path) -> bool:
    """It is often a second copy of the newest checkpoint."""
    return re.fullmatch(r"last(-v\d+)?\.ckpt", path.name) is not None


def _without_second_saves(steps: dict[Path, int]) -> dict[Path, int]:
    """Where a name is taken, as after a resumption, Lightning adds -v1 to it. The newest save stands."""

    def split(path: Path) -> tuple[str, int]:
        found = re.fullmatch(r"(.*)-v(\d+)\.ckpt", path.name)
        return (f"{found[1]}.ckpt", int(found[2])) if found else (path.name, 0)

    in_order = sorted(steps, key=lambda path: split(path)[1])
    newest = {(path.parent, split(path)[0], steps[path]): path for path in in_order}.values()
    # One that is called last or best is often a second copy of a numbered one.
    unnumbered = [p for p in newest if p.suffix == LIGHTNING_SUFFIX and not re.search(r"\d", split(p)[0])]
    numbered = {path: steps[path] for path in newest if path not in unnumbered}
    by_step = {steps[path]: path for path in sorted(unnumbered)}
    return numbered | {path: step for step, path in by_step.items() if step not in numbered.values()}


def folders_above(checkpoint: Path) -> list[Path]:
    """The run's folder. Some trainers have one between that and their checkpoints."""
    return list(checkpoint.parents[: 1 + (checkpoint.parent.name in _INNER_FOLDERS)])


def holds_tokenizer(folder: Path) -> bool:
    return has_tokenizer(names_in(folder))


def base_of(checkpoint: Path) -> Source | None:
    """The model that a PEFT adapter adapts."""
    config = json_in(checkpoint / "adapter_config.json")
    if not config:
        return None
    if not (name := config.get("base_model_name_or_path")):
        raise InputError(f"Set base_model_name_or_path in {checkpoint / 'adapter_config.json'}.")
    return source_named(name, config.get("revision"))


def _is_a_checkpoint(path: Path) -> bool:
    return format_of(Location(source=path)).is_recognised()


def without_unfinished(
    specs: Sequence[CheckpointSpec], among: Sequence[CheckpointSpec]
) -> list[CheckpointSpec]:
    """Leave out a run's last checkpoint if it is being written. Other broken ones fail as cells."""
    last = {spec.run: spec for spec in among}
    with_state = {spec.run for spec in among if (spec.path / TRAINER_STATE).exists()}
    kept = []
    for spec in specs:
        path = spec.path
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
    times = [entry.lstat().st_mtime for entry in (path, *(path / name for name in names_in(path)))]
    return time.time() - max(times) < STILL_WRITING


def is_marked_as_whole(path: Path) -> bool:
    """Whether its trainer has written what it writes last."""
    if (path / TRAINER_STATE).exists():
        return bool(trainer_state(path))
    return is_accelerate_state(names_in(path)) or format_of(Location(source=path)).is_marked_as_whole()


def is_partial(location: Location) -> bool:
    """Whether something is plainly missing."""
    path, form = location.path, format_of(location)
    if form.is_recognised() or not location.loader:
        return form.is_partial()
    names = names_in(path)
    of_tensors = [name for name in names if name.endswith((".pt", ".pth", ".safetensors"))]
    return not names or any((path / name).is_file() and is_cut_short(path / name) for name in of_tensors)
