"""How trainers lay out a run on disk."""

import json
import re
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stepgrid._support import listing, warn
from stepgrid.checkpoints._spec import Spec
from stepgrid.errors import InputError, NotFoundError, RunError
from stepgrid.weights import Source, has_tokenizer, source_named, weight_files

FILE_SUFFIXES = (".pt", ".pth", ".mdl")

_STEP_NAME = re.compile(r"(?:checkpoint|ckpt|step|global_step|iter)[-_]?(\d+)")
_STATE = "trainer_state.json"
_STILL_WRITING = 600  # seconds; an incomplete checkpoint that has lain longer is broken

_UNSUPPORTED = {
    "*.ckpt": "Lightning: load it with your module's load_from_checkpoint",
    "checkpoints/*.ckpt": "Lightning: load it with your module's load_from_checkpoint",
    "*.distcp": "torch.distributed.checkpoint: gather it with format_utils.dcp_to_torch_save",
    "mp_rank_*": "Megatron or DeepSpeed: run its conversion script (zero_to_fp32.py for ZeRO)",
}


def step_in_name(path: Path) -> int | None:
    found = _STEP_NAME.fullmatch(path.stem if path.suffix in FILE_SUFFIXES else path.name)
    return int(found[1]) if found else None


def checkpoints_in(run: Path) -> list[tuple[int | None, Path]]:
    """The step and path of each checkpoint in a run's folder, or of `run` if it is one itself."""
    if run.is_file():
        refuse_unsupported(run)
        return [(_step_in_file(run), run)]
    found: list[tuple[int | None, Path]] = []
    for path in sorted(run.iterdir()):
        if path.is_dir() and (step := step_in_name(path)) is not None:
            found.append((step, path))
        elif path.suffix in FILE_SUFFIXES and re.match("ckpt|checkpoint|step|iter", path.name):
            try:
                found.append((_step_in_file(path) or 0, path))
            except RunError:
                if not _is_recent(path):
                    raise
                _leave(path)
    # DeepSpeed keeps its optimizer in a global_stepN folder inside a Trainer checkpoint.
    if _has_weights(run) and not any(path.is_file() or _has_weights(path) for _, path in found):
        return [(trainer_state(run).get("global_step", step_in_name(run)), run)]
    for path in [path for _, path in found] or [run]:
        refuse_unsupported(path)
    if not found:
        raise NotFoundError(
            f"{run} holds no checkpoints. Expected folders such as checkpoint-500, step-500 or "
            f"global_step500, but found {listing(sorted(p.name for p in run.iterdir())) or 'nothing'}. "
            "For other names, give a template such as 'run/epoch{step}'."
        )
    taken = {path for _, path in found}
    if strays := [path.name for path in sorted(run.iterdir()) if path not in taken and _has_weights(path)]:
        warn(
            f"Left out of {run}, since their names give no step: {listing(strays)}. A template can name them."
        )
    return found


def refuse_unsupported(path: Path) -> None:
    if path.is_dir() and (path / "config.json").exists() and _has_weights(path):
        return
    for pattern, advice in _UNSUPPORTED.items():
        if path.match(pattern) if path.is_file() else any(path.glob(pattern)):
            trainer, _, how = advice.partition(": ")
            raise InputError(
                f"{path} was written by {trainer}, whose layout stepgrid cannot load. To convert "
                f"it, {how}, then save the transformers model with save_pretrained as checkpoint-N."
            )


def trainer_state(checkpoint: Path) -> dict[str, Any]:
    return _json(checkpoint / _STATE)


def tokens_seen(checkpoint: Path) -> int | None:
    """A Trainer that was not asked to count writes 0."""
    state = trainer_state(checkpoint)
    return state.get("num_input_tokens_seen") or (0 if state.get("global_step") == 0 else None)


def holds_tokenizer(folder: Path) -> bool:
    return has_tokenizer(_listed(folder))


def tokenizer_beside(
    checkpoint: Path, run_holds_one: Callable[[Path], bool] = holds_tokenizer
) -> Path | None:
    """The run's folder, if the tokenizer is there and not with the weights."""
    return checkpoint.parent if run_holds_one(checkpoint.parent) and not holds_tokenizer(checkpoint) else None


def base_of(checkpoint: Path) -> Source | None:
    """The model that a PEFT adapter adapts."""
    config = _json(checkpoint / "adapter_config.json")
    if not config:
        return None
    if not (name := config.get("base_model_name_or_path")):
        raise InputError(f"Set base_model_name_or_path in {checkpoint / 'adapter_config.json'}.")
    return source_named(name, config.get("revision"))


def without_unfinished(specs: Sequence[Spec], among: Sequence[Spec]) -> list[Spec]:
    """Leave out a run's last checkpoint if it is being written. Other broken ones fail as cells."""
    last = {spec.run: spec for spec in among}
    with_state = {spec.run for spec in among if Path(str(spec.source), _STATE).exists()}
    kept = []
    for spec in specs:
        path = Path(str(spec.source))
        if last[spec.run] == spec and _is_recent(path) and _is_partial(path, spec.run in with_state):
            _leave(path)
        else:
            kept.append(spec)
    if not kept:
        raise NotFoundError(f"{specs[0].source} is still being written. Run again when it is whole.")
    return kept


def _leave(path: Path) -> None:
    warn(f"{path} is incomplete and seems to be still being written, so it is left for the next run.")


def _is_recent(path: Path) -> bool:
    times = [p.lstat().st_mtime for p in (path, *(path / name for name in _listed(path)))]
    return time.time() - max(times) < _STILL_WRITING


def _is_partial(path: Path, expects_state: bool) -> bool:
    if path.is_file():
        return _is_cut_short(path)
    names = _listed(path)
    weights = weight_files(names)
    shards = {n for index in path.glob("*.index.json") for n in _json(index).get("weight_map", {}).values()}
    return (
        not weights
        or not {"config.json", "adapter_config.json"} & set(names)
        or (expects_state and _STATE not in names)  # the Trainer writes it last
        or bool(shards & set(weights) and shards - set(names))
        or any(_is_cut_short(path / name) for name in weights)
    )


def _is_cut_short(path: Path) -> bool:
    """Whether a file starts as it should but ends too soon."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(9)
        if path.suffix != ".safetensors":
            return size < 9 or (start.startswith(b"PK") and not zipfile.is_zipfile(path))
        length = int.from_bytes(start[:8], "little")
        if start[8:] != b"{" or size < 8 + length:
            return size < 9 or start[8:] == b"{"
        try:
            header = json.loads(b"{" + file.read(length - 1))
        except ValueError:
            return False
    ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    return size < 8 + length + max(ends, default=0)


def _step_in_file(path: Path) -> int | None:
    from stepgrid.weights import step_in_gpt_file

    named = step_in_name(path)
    try:
        step = step_in_gpt_file(path)
    except RunError:
        if named is None:
            raise
        return named  # its cells will fail, with the reason
    return named if step is None else step


def _has_weights(folder: Path) -> bool:
    return bool(weight_files(_listed(folder)))


def _listed(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir()] if folder.is_dir() else []


def _json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
