"""How trainers lay out a run on disk."""

import re
from pathlib import Path
from typing import Any

from stepgrid import weights
from stepgrid._support import STEP_NAME, listing, warn
from stepgrid.checkpoints._unfinished import TRAINER_STATE, is_recent, json_in, leave_for_later
from stepgrid.errors import InputError, NotFoundError, RunError
from stepgrid.weights import (
    LIGHTNING_SUFFIX,
    Source,
    dcp_folder,
    has_tokenizer,
    names_in,
    source_named,
    weight_files,
)

FILE_SUFFIXES = (".pt", ".pth", ".mdl", LIGHTNING_SUFFIX)

_FILE_NAME = re.compile(r"(ckpt|checkpoint|step|iter).*\.(pt|pth|mdl)")


def step_in_name(path: Path) -> int | None:
    found = STEP_NAME.fullmatch(path.stem if path.suffix in FILE_SUFFIXES else path.name)
    return int(found[1]) if found else None


def candidates_in(run: Path) -> list[Path]:
    """What is named like a checkpoint in a run's folder, whether or not it is whole. No file is opened."""
    paths = [run / name for name in sorted(names_in(run))]
    found = [
        path
        for path in paths
        if (step_in_name(path) is not None and path.is_dir()) or _FILE_NAME.fullmatch(path.name)
    ]
    if found or _has_weights(run):
        return found
    paths += [run / "checkpoints" / name for name in sorted(names_in(run / "checkpoints"))]
    return [path for path in paths if path.suffix == LIGHTNING_SUFFIX and path.is_file()]


def checkpoints_in(run: Path, *, is_usual: bool, any_format: bool) -> list[tuple[int | None, Path]]:
    """The step and path of each checkpoint in a run's folder, or of `run` if it is one itself.

    Args:
        is_usual: Whether the user gave neither a config nor a load function.
        any_format: Whether they gave a load function.
    """
    if run.is_file():
        return [(step_of(run, is_usual=is_usual), run)]
    found: list[tuple[int | None, Path]] = []
    for path in candidates_in(run):
        try:
            found.append((step_in_run(path, is_usual=is_usual), path))
        except RunError:
            if not is_recent(path):
                raise
            leave_for_later(path)
    # DeepSpeed keeps its optimizer in a global_stepN folder inside a Trainer checkpoint.
    has_own_weights = _has_weights(run) and not any(path.is_file() or _has_weights(path) for _, path in found)
    if has_own_weights or (any_format and not found and any(path.is_file() for path in run.iterdir())):
        return [(trainer_state(run).get("global_step", step_in_name(run)), run)]
    for path in [] if any_format else [path for _, path in found] or [run]:
        refuse_unsupported(path)
    if not found:
        raise NotFoundError(
            f"{run} holds no checkpoints. Expected folders such as checkpoint-500, step-500 or "
            f"global_step500, but found {listing(sorted(names_in(run))) or 'nothing'}. "
            "For other names, give a template such as 'run/epoch{step}'."
        )
    taken = {path for _, path in found}
    if strays := [path.name for path in sorted(run.iterdir()) if path not in taken and _has_weights(path)]:
        warn(
            f"Left out of {run}, since their names give no step: {listing(strays)}. A template can name them."
        )
    numbered = {step for step, path in found if not is_lightnings_last(path)}
    return [(step, path) for step, path in found if not (is_lightnings_last(path) and step in numbered)]


def is_lightnings_last(path: Path) -> bool:
    """It is often a second copy of the newest checkpoint."""
    return re.fullmatch(r"last(-v\d+)?\.ckpt", path.name) is not None


def step_in_run(path: Path, *, is_usual: bool) -> int:
    """A checkpoint that is one of several must have a step. In a nanoGPT file, that is by default 0."""
    step = step_of(path, is_usual=is_usual)
    if step is None and not _is_gpt_file(path, is_usual):
        raise InputError(
            f"Neither the name of {path} nor what it holds gives its step. Give a template such as "
            "'run/model-{step}.pt', or name this one file."
        )
    return step or 0


def step_of(path: Path, *, is_usual: bool) -> int | None:
    named, is_gpt = step_in_name(path), _is_gpt_file(path, is_usual)
    if path.is_dir() or not (is_gpt or (named is None and path.suffix in FILE_SUFFIXES)):
        return named
    try:
        step = weights.step_in_gpt_file(path) if is_gpt else weights.step_in_state_file(path)
    except RunError:
        if named is None:
            raise
        return named  # Its cells will fail, with the reason.
    return named if step is None else step


def _is_gpt_file(path: Path, is_usual: bool) -> bool:
    return is_usual and path.suffix != LIGHTNING_SUFFIX


def refuse_unsupported(path: Path) -> None:
    if any(name.startswith("mp_rank_") for name in names_in(path)) and not _has_weights(path):
        raise InputError(
            f"{path} was written by Megatron or DeepSpeed, whose layout stepgrid cannot load. Give a load "
            "function, or run its conversion script (zero_to_fp32.py for ZeRO) and save the transformers "
            "model with save_pretrained as checkpoint-N."
        )


def trainer_state(checkpoint: Path) -> dict[str, Any]:
    return json_in(checkpoint / TRAINER_STATE)


def tokens_seen(checkpoint: Path) -> int | None:
    """A Trainer that was not asked to count writes 0."""
    state = trainer_state(checkpoint)
    return state.get("num_input_tokens_seen") or (0 if state.get("global_step") == 0 else None)


def folders_above(checkpoint: Path) -> list[Path]:
    """The run's folder. Lightning and torchtitan have one between that and their checkpoints."""
    is_nested = checkpoint.parent.name in ("checkpoint", "checkpoints")
    return list(checkpoint.parents[: 1 + is_nested])


def holds_tokenizer(folder: Path) -> bool:
    return has_tokenizer(names_in(folder))


def tokenizer_beside(checkpoint: Path) -> Path | None:
    """The run's folder, if the tokenizer is there and not with the weights."""
    return (
        None
        if holds_tokenizer(checkpoint)
        else next(filter(holds_tokenizer, folders_above(checkpoint)), None)
    )


def base_of(checkpoint: Path) -> Source | None:
    """The model that a PEFT adapter adapts."""
    config = json_in(checkpoint / "adapter_config.json")
    if not config:
        return None
    if not (name := config.get("base_model_name_or_path")):
        raise InputError(f"Set base_model_name_or_path in {checkpoint / 'adapter_config.json'}.")
    return source_named(name, config.get("revision"))


def _has_weights(folder: Path) -> bool:
    return bool(weight_files(names_in(folder)) or dcp_folder(folder))
