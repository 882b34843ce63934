"""The forms in which a checkpoint can lie on disk, and which of its files decide its numbers."""

import os
from enum import Enum, auto
from pathlib import Path

from stepgrid.weights import _file_names
from stepgrid.weights._host_faults import NotHereError
from stepgrid.weights._location import Location

LIGHTNING_SUFFIX = ".ckpt"
DCP_METADATA = ".metadata"  # torch.distributed.checkpoint writes it last.


class Format(Enum):
    TRANSFORMERS = auto()  # What `save_pretrained` writes.
    GPT_FILE = auto()  # nanoGPT's or gigaGPT's, which holds its own config.
    STATE_FILE = auto()  # Lightning's, or any other file of tensors that have transformers' names.
    DCP = auto()  # A folder from torch.distributed.checkpoint, with such names too.
    USERS_OWN = auto()  # Whatever the user's `load` function reads.


def weight_format(location: Location) -> Format:
    source = location.source
    if location.loader:
        return Format.USERS_OWN
    if not isinstance(source, Path):
        return Format.TRANSFORMERS
    if source.is_file():
        is_gpt = location.config is None and source.suffix != LIGHTNING_SUFFIX
        return Format.GPT_FILE if is_gpt else Format.STATE_FILE
    return Format.DCP if dcp_folder(source) else Format.TRANSFORMERS


def dcp_folder(checkpoint: Path) -> Path | None:
    """Where its shards are, unless it also has transformers' files. OLMo-core and the Trainer nest them."""
    names = names_in(checkpoint)
    if _file_names.weight_files(names):
        return None
    nested = [name for name in sorted(names) if name.startswith(("model_and_optim", "pytorch_model_fsdp"))]
    for folder in checkpoint, *(checkpoint / name for name in nested):
        if any(name == DCP_METADATA or name.endswith(".distcp") for name in names_in(folder)):
            return folder
    return None


def local_files(location: Location, role: str) -> tuple[Path, list[str]]:
    """The folder and names of the files that decide a local part's version."""
    source = location.parts[role]
    assert isinstance(source, Path)
    if source.is_file():
        return source.parent, [source.name]
    if not source.is_dir():
        raise NotHereError(f"{source} does not exist here. Every worker must be able to read it.")
    names = names_in(source)
    if role == "tokenizer":  # A run's folder gains the final model's config when training ends.
        return source, _file_names.tokenizer_files(names)
    if role == "model" and location.loader:
        return source, files_under(source)
    needed = _file_names.needed_files(names, weights=True, code=location.trust_remote_code)
    if role == "model" and (shards := dcp_folder(source)):
        needed += [(shards / name).relative_to(source).as_posix() for name in files_under(shards)]
    return source, list(dict.fromkeys(needed))


def is_being_deleted(location: Location) -> bool:
    """Whether a local checkpoint lacks its weights or its config, and so is no new version of anything."""
    source = location.source
    if not isinstance(source, Path) or source.is_file():
        return False
    if shards := dcp_folder(source):
        return not (shards / DCP_METADATA).exists()
    names = names_in(source)
    if location.loader:
        return not names
    return not (_file_names.weight_files(names) and (location.config or _file_names.has_config(names)))


def names_in(folder: Path) -> list[str]:
    """There are none if it is a file, or has gone."""
    try:
        return os.listdir(folder)  # noqa: PTH208 (several times faster)
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_under(folder: Path) -> list[str]:
    """At any depth, as paths within the folder."""
    return sorted(
        Path(parent, name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if "__pycache__" not in parent
    )
