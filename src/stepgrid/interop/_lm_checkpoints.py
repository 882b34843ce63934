"""lm-checkpoints' tree of lm-eval files, written beside the store. It is only ever an export."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepgrid._support import digest, warn
from stepgrid.results import CellResult, CheckpointLabels
from stepgrid.store import Folder, safe_file_name, samples_content, samples_file_name

_MARK = b'"stepgrid_key"'  # Near the start of each results file that stepgrid writes.


class Tree:
    def __init__(
        self,
        folder: Folder,
        names: Sequence[str],
        sections: Mapping[str, Mapping[str, Any]],
        config: Mapping[str, Any],
        key: str,
    ) -> None:
        """`names` are the tasks as they were asked for. `sections` are the same for every checkpoint."""
        self._folder, self._config, self._key = folder, config, key
        self._results_name = safe_file_name(f"results_{','.join(sorted(names))}", ".json")
        self._groups, self._configs = sections.get("groups", {}), sections.get("configs", {})
        fixed = {name: section for name, section in sections.items() if name != "groups"}
        self._fixed = _dumps(fixed, indent=2).removeprefix("{")

    def has(
        self, checkpoint: CheckpointLabels, model_name: str, step: int, version: str, sampled: Sequence[str]
    ) -> bool:
        """Whether the files are there, and are of these weights and these tasks."""
        for at in _step_folders(checkpoint, model_name, step):
            if digest(self._key, version).encode() in self._folder.read_start(
                f"{at}/{self._results_name}", 100
            ):
                return all(self._folder.exists(f"{at}/{samples_file_name(task)}") for task in sampled)
        return False

    def write(
        self, model_name: str, step: int, revision: str, cells: Sequence[CellResult], *, yields: bool
    ) -> None:
        """`cells` are all of one checkpoint's, and all done. A limited run never replaces a full one.

        Runs can share a model's name, as the seeds in one repo do. The usual folder then stays with the
        checkpoint that has it already. If it is free, one that `yields` leaves it to another.
        """
        usual, unique = _step_folders(cells[0].checkpoint, model_name, step)
        owner = self._owner_of(usual)
        is_free = owner is None and not yields and not self._folder.files(unique)
        at = usual if is_free or owner == cells[0].checkpoint._asdict() else unique
        if at == usual and (foreign := self._foreign_file_in(usual, cells)):
            warn(
                f"Files that stepgrid did not write are left as they are. Its own {foreign} goes "
                f"under {unique.rpartition('/')[0]}."
            )
            at = unique
        protected = {} if _is_full(self._config) else self._full_runs(at)
        for cell in cells:
            if cell.samples and not any(cell.task.label in tasks for tasks in protected.values()):
                self._folder.write(f"{at}/{samples_file_name(cell.task.label)}", samples_content(cell))
        if self._results_name not in protected:
            self._remove_outdated_samples(at, cells)
            start = _dumps(self._own_sections(model_name, revision, cells), indent=2)
            text = start.removesuffix("\n}") + "," + self._fixed
            self._folder.write(f"{at}/{self._results_name}", text.encode())

    def _foreign_file_in(self, at: str, cells: Sequence[CellResult]) -> str | None:
        """The name of one that these cells would replace, though stepgrid did not write it."""
        start = self._folder.read_start(f"{at}/{self._results_name}", 100)
        if start and _MARK not in start:
            return self._results_name
        for cell in (cell for cell in cells if cell.samples):
            path = f"{at}/{(name := samples_file_name(cell.task.label))}"
            if self._folder.exists(path) and self._folder.read(path) != samples_content(cell):
                # Samples bear no mark, so the results beside them say whose they are.
                with_task = [
                    file for _, file in self._results_in(at) if cell.task.label in file.get("results", ())
                ]
                if not with_task or any("stepgrid_key" not in file for file in with_task):
                    return name
        return None

    def _remove_outdated_samples(self, at: str, cells: Sequence[CellResult]) -> None:
        """Those of the results that are about to be replaced by others. The store still has them."""
        present = self._folder.files(at)
        bare = [cell for cell in cells if not cell.samples and samples_file_name(cell.task.label) in present]
        files = dict(self._results_in(at)) if bare else {}
        for cell in bare:
            label = cell.task.label
            with_task = {name: file for name, file in files.items() if label in file.get("results", ())}
            if list(with_task) == [self._results_name]:
                file = with_task[self._results_name]
                earlier = file["results"][label], file.get("configs", {}).get(label)
                if _dumps(earlier, indent=0) != _dumps((_entry(cell), self._configs.get(label)), indent=0):
                    self._folder.remove(f"{at}/{samples_file_name(label)}")

    def _own_sections(self, model_name: str, revision: str, cells: Sequence[CellResult]) -> dict[str, Any]:
        """The part of a results file that differs between checkpoints."""
        provenance = cells[-1].provenance
        results = {cell.task.label: _entry(cell) for cell in cells}
        groups = {name: results[name] for name in self._groups}
        config = {
            "model": "hf",
            "model_args": {"pretrained": model_name, "revision": revision},
            "model_num_parameters": provenance.params and int(provenance.params),
            "model_revision": revision,
            "model_sha": provenance.commit,
            "device": provenance.device,
            **self._config,
        }
        return {
            "stepgrid_key": digest(self._key, provenance.version),  # It goes first, for `has` to find.
            "results": results,
            **({"groups": groups} if groups else {}),
            "config": config,
            "model_name": model_name,
            "date": time.time(),
            "stepgrid": cells[-1].checkpoint._asdict(),
            **provenance.facts_in(provenance.software),
        }

    def _full_runs(self, at: str) -> dict[str, set[str]]:
        """The tasks of each results file here that a limited run may not replace."""
        return {
            name: set(file.get("results", ()))
            for name, file in self._results_in(at)
            if "config" in file and _is_full(file["config"])
        }

    def _owner_of(self, at: str) -> dict[str, Any] | None:
        return next((file["stepgrid"] for _, file in self._results_in(at) if "stepgrid" in file), None)

    def _results_in(self, at: str) -> Iterator[tuple[str, dict[str, Any]]]:
        for name in self._folder.files(at):
            if name.startswith("results_") and name.endswith(".json"):
                with suppress(ValueError):
                    yield name, json.loads(self._folder.read(f"{at}/{name}"))


def is_export_of(store: Path, file: Path) -> bool:
    """lm-checkpoints' own files may lie in the same tree."""
    if not file.is_relative_to(store.absolute()):
        return False
    return file.name.startswith("samples_") or _MARK in Folder(file.parent).read_start(file.name, 100)


def _is_full(config: Mapping[str, Any]) -> bool:
    return config.get("limit") is None and config.get("samples") is None


def _entry(cell: CellResult) -> Mapping[str, Any]:
    if cell.details is not None:
        return cell.details
    return {"alias": cell.task.label, **{f"{name},none": value for name, value in cell.metrics.items()}}


def _step_folders(checkpoint: CheckpointLabels, model_name: str, step: int) -> tuple[str, str]:
    """The usual one, and one that no other run can have."""
    labelled = f"{model_name}@{checkpoint.family}@{checkpoint.size}@seed{checkpoint.seed}"
    usual, unique = (
        "/".join([*map(safe_file_name, name.split("/")), f"step_{step}"]) for name in (model_name, labelled)
    )
    return usual, unique


def _dumps(value: Any, indent: int) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=str)
