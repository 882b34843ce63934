"""Telling a checkpoint that a trainer is still writing from one that is whole."""

import json
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepgrid._support import warn
from stepgrid.checkpoints._spec import Spec
from stepgrid.errors import NotFoundError
from stepgrid.weights import DCP_METADATA, dcp_folder, has_config, names_in, weight_files

TRAINER_STATE = "trainer_state.json"  # The Trainer writes it last.
STILL_WRITING = 600  # Seconds. An incomplete checkpoint that has lain longer is broken.


def without_unfinished(specs: Sequence[Spec], among: Sequence[Spec]) -> list[Spec]:
    """Leave out a run's last checkpoint if it is being written. Other broken ones fail as cells."""
    last = {spec.run: spec for spec in among}
    with_state = {spec.run for spec in among if Path(str(spec.source), TRAINER_STATE).exists()}
    kept = []
    for spec in specs:
        path = Path(str(spec.source))
        lacks_state = spec.run in with_state and path.is_dir() and not (path / TRAINER_STATE).exists()
        is_usual = not (spec.config or spec.loader)
        if (
            last[spec.run] == spec
            and is_recent(path)
            and (lacks_state or is_partial(path, is_usual=is_usual))
        ):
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
    """Whether its trainer has written what it writes last. In one of torch's files, that is the index."""
    if path.is_file():
        return zipfile.is_zipfile(path)
    if (path / TRAINER_STATE).exists():
        return bool(json_in(path / TRAINER_STATE))
    shards = dcp_folder(path)
    # The Trainer goes on to write its optimizer after such a folder.
    return bool(shards and (shards / DCP_METADATA).exists() and not shards.name.startswith("pytorch_model"))


def is_partial(path: Path, *, is_usual: bool) -> bool:
    """Whether something is plainly missing. A usual folder has transformers' weights and config."""
    if path.is_file():
        return _is_cut_short(path)
    if shards := dcp_folder(path):
        return not (shards / DCP_METADATA).exists()
    names = names_in(path)
    weights = weight_files(names)
    listed = {
        name for index in path.glob("*.index.json") for name in json_in(index).get("weight_map", {}).values()
    }
    others = [] if is_usual else [name for name in names if (path / name).is_file()]
    return (
        not names
        or (is_usual and not (weights and has_config(names)))
        or bool(listed & set(weights) and listed - set(names))
        or any(_is_cut_short(path / name) for name in weights)
        or any(
            _is_cut_short(path / name) for name in others if name.endswith((".pt", ".pth", ".safetensors"))
        )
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


def json_in(path: Path) -> dict[str, Any]:
    """It is empty if the file is missing or half written."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
