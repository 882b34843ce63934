"""The step of a local checkpoint. It is what its trainer recorded or its name says, and is never guessed."""

import re
from collections import Counter
from pathlib import Path

from stepgrid import weights
from stepgrid._support import listing
from stepgrid.checkpoints._trainer_files import TRAINER_STATE, trainer_state, trainers_step
from stepgrid.errors import InputError
from stepgrid.labels import STEP_NAME
from stepgrid.weights import FILE_SUFFIXES, Location, format_of, is_accelerate_state, names_in

OPTIMIZER = "optimizer.bin"  # accelerate's

_SAVE_NUMBER = re.compile(r"checkpoint_\d+")  # accelerate's automatic name, which counts saves.
_COUNTED_FOLDER = re.compile(r"(epoch|ep|it|model|save)[-_=]?\d+")
_ONE_OF_SEVERAL_PARTS = re.compile(r"\d-of-\d|rank|shard|part|consolidated|\.distcp")


def step_in_name(path: Path) -> int | None:
    found = STEP_NAME.fullmatch(path.stem if path.suffix in FILE_SUFFIXES else path.name)
    return int(found[1]) if found else None


def may_count_saves(path: Path) -> bool:
    """Whether the number in its name may be no step."""
    return _SAVE_NUMBER.fullmatch(path.name) is not None


def step_of(location: Location) -> int | None:
    """None if nothing states it."""
    path = location.path
    in_name = step_in_name(path)
    if "global_step" in (state := trainer_state(path)):
        return trainers_step(path, state)
    if is_accelerate_state(names_in(path)) and (in_name is None or may_count_saves(path)):
        if (path / OPTIMIZER).exists():
            return _steps_of_optimizer(path / OPTIMIZER)
        in_name = None
    return format_of(location).step(in_name)


def step_in_run(location: Location) -> int:
    """Of a checkpoint that is one of several."""
    path = location.original or location.path
    step, in_name = step_of(location), step_in_name(path)
    if step is None:
        raise unstated_step(path)
    if in_name not in (None, step) and (location.path / TRAINER_STATE).exists():
        raise InputError(
            f"{path} is named as step {in_name}, but its {TRAINER_STATE} says step {step}. Rename it or, if "
            f"the names are right, give a template such as {_template_for(path)!r}."
        )
    return step


def unstated_step(path: Path) -> InputError:
    cause = _why_not_a_single_model(path) or "neither its name nor what it holds gives one"
    remedy = f"Or, where names hold steps, give a template such as {_template_for(path)!r}."
    if is_accelerate_state(names_in(path)):
        remedy = "Or name each folder after its step, as in step_500."
    return InputError(
        f"The step of {path} is not known: {cause}. Name that checkpoint alone and give step=. {remedy}"
    )


def refuse_unless_single_model(path: Path) -> None:
    """Of a checkpoint with no step. Only a model that is no part of a run is labelled 0."""
    if _why_not_a_single_model(path):
        raise unstated_step(path)


def _why_not_a_single_model(path: Path) -> str | None:
    names = names_in(path)
    if "global_step" in trainer_state(path):
        return "its weights may be those of the best step or of the last, and it has no training_args.bin"
    if is_accelerate_state(names):
        return "accelerate's names count saves, and no optimizer of its own has counted the steps"
    if others := _others_of_its_run(path):
        return f"it is one of {listing(sorted([path.name, *others]), 3)}"
    if path.is_file() and path.stem in ("last", "latest", "best"):
        return "its name says that it is from within a run"
    if alike := _numbered_checkpoints(path):
        return f"it seems to hold several checkpoints, {listing(alike, 3)}"
    return None


def _others_of_its_run(path: Path) -> list[str]:
    """Folders whose names differ in a number may also be seeds or sizes, so theirs must name a count."""
    may_be_counted = path.is_file() or _COUNTED_FOLDER.fullmatch(path.name)
    return [
        name
        for name in names_in(path.parent)
        if name != path.name
        if STEP_NAME.fullmatch(name) or (may_be_counted and _numberless(name) == _numberless(path.name))
    ]


def _numbered_checkpoints(folder: Path) -> list[str]:
    """Files of tensors or folders whose names differ only in a number, unless they are parts of one."""
    if format_of(Location(source=folder)).is_recognised():
        return []
    names = [
        name
        for name in sorted(names_in(folder))
        if name.endswith((*FILE_SUFFIXES, ".safetensors", ".bin", ".pkl", ".npz")) or (folder / name).is_dir()
        if not _ONE_OF_SEVERAL_PARTS.search(name)
    ]
    counts = Counter(map(_numberless, names))
    return [name for name in names if counts[_numberless(name)] > 1]


def _numberless(name: str) -> str:
    return re.sub(r"\d+", "{step}", name)


def _template_for(path: Path) -> str:
    """With the last number in a name as the step."""
    example = path / names[0] if (names := _numbered_checkpoints(path)) else path
    name = re.sub(r"\d+(?=\D*$)", "{step}", example.name)
    return f"{example.parent.name}/{name}" if name != example.name else "run/model-{step}.pt"


def _steps_of_optimizer(path: Path) -> int | None:
    """Adam and its kin count their updates of each weight. accelerate itself records no step."""
    saved = weights.read_state_file(path)
    if not saved["state"] and "betas" in saved["param_groups"][0]:
        return 0
    records = [*saved["state"].values(), *saved["param_groups"]]
    counts = [record["step"] for record in records if "step" in record]
    values = [count if isinstance(count, int | float) else weights.values_of(count, path) for count in counts]
    return max(map(int, values), default=None)
