"""A run on disk: which run it is, and files that appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stepgrid._support import listing, reason
from stepgrid.checkpoints import step_in_name
from stepgrid.errors import ExistsError, InputError, StorageError
from stepgrid.recipes._options import PathLike

_FORMAT = 1
_LOCK, _STAGE = ".lock", ".partial"


class RunFolder:
    """Making one checks what can be checked before any data is read, and writes nothing."""

    def __init__(self, path: PathLike, recipe: str, options: Mapping[str, Any]) -> None:
        if not isinstance(path, str | os.PathLike) or "://" in str(path) or not str(path):
            raise InputError(f"A run needs the path of a local folder, not {path!r:.80}.")
        self.path = Path(path).expanduser().absolute()
        self.state_file = self.path / "resume.safetensors"
        self._about_file = self.path / "run.json"
        self._about = {"format": _FORMAT, "recipe": recipe, "options": json.loads(json.dumps(options))}
        self._refuse_another_run()

    @contextmanager
    def opened(
        self, contents: Mapping[str, str], sources: Mapping[str, Any], files: Mapping[str, bytes]
    ) -> Iterator[None]:
        """Claim the folder for this run and this process."""
        self._about |= {"sources": sources, "contents": contents}
        self._refuse_another_run()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise ExistsError(
                f"Another process is training in {self.path}. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise self._unwritable(error) from error
        with lock:
            self._refuse_another_run()  # one may have come and gone since the last look
            about = json.dumps(self._about, indent=2).encode()
            for name, data in {self._about_file.name: about, **files}.items():
                if not (self.path / name).exists():
                    with self.staged(self.path / name) as path:
                        path.write_bytes(data)
            yield

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def has(self, step: int) -> bool:
        return self.checkpoint(step).is_dir()

    @property
    def steps(self) -> list[int]:
        return [step for path in self.path.iterdir() if (step := step_in_name(path)) is not None]

    @contextmanager
    def new_checkpoint(self, step: int, tokens: int) -> Iterator[Path]:
        with self.staged(self.checkpoint(step)) as path:
            path.mkdir()
            yield path
            state = {"global_step": step, "num_input_tokens_seen": tokens}
            (path / "trainer_state.json").write_text(json.dumps(state))

    @contextmanager
    def staged(self, final: Path) -> Iterator[Path]:
        """Where to write a file or folder that takes its name once it is whole and on the disk."""
        stage = self.path / _STAGE
        shutil.rmtree(stage, ignore_errors=True)  # left by a kill
        try:
            stage.mkdir()
            yield stage / final.name
            for path in filter(Path.is_file, stage.rglob("*")):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            (stage / final.name).replace(final)
        except Exception as error:  # safetensors and tokenizers have errors of their own for a full disk
            raise self._unwritable(error) from error
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def _unwritable(self, error: Exception) -> StorageError:
        return StorageError(
            f"Could not write to {self.path} ({reason(error)}). Check its free space and permissions, "
            "and run the same again to resume."
        )

    def _refuse_another_run(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise ExistsError(f"{self.path} is a file. Name a new or empty folder for the run.")
        if not (present := sorted({path.name for path in self.path.iterdir()} - {_LOCK, _STAGE})):
            return
        try:
            differences = list(_differences(json.loads(self._about_file.read_bytes()), self._about))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise ExistsError(
                f"{self.path} holds files that are not a recipe's run: {listing(present)}. "
                "Name a new or empty folder."
            ) from None
        if differences:
            raise ExistsError(
                f"{self.path} holds a different run: {'; '.join(differences)}. "
                "Name a new folder, or give the same options and data to resume that run."
            )


def _differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    for name in "format", "recipe":
        if theirs[name] != ours[name]:
            yield f"its {name} is {theirs[name]}"
            return
    for name, value in ours["options"].items():
        if theirs["options"].get(name, value) != value:
            yield f"its {name} is {theirs['options'][name]!r}, not {value!r}"
    for name in sorted({*ours["contents"], *theirs["contents"]}) if "contents" in ours else ():
        if theirs["contents"].get(name) != ours["contents"].get(name):
            yield f"its {name} ({theirs['sources'].get(name)}) had other content"
