"""One lm-eval result file, of version 0.3 or 0.4, as cell results."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepgrid.errors import InputError
from stepgrid.interop._lm_eval_labels import identify_checkpoint
from stepgrid.interop._lm_eval_settings import chosen_settings, recorded_settings, section
from stepgrid.labels import Template
from stepgrid.results import (
    IMPORTED,
    RENAMED_METRICS,
    RESERVED,
    CellResult,
    TaskInfo,
    chance_of,
    directions_of,
    metric_name,
)

_MOST_BYTES = 500 * 10**6
_NOT_METRICS = {"sample_len", "samples"}


class HarnessFileReader:
    def __init__(self, template: Template | None) -> None:
        self._template = template
        self._tasks: dict[str, TaskInfo] = {}  # Thousands of files describe the same few tasks.
        self.runs: dict[str, tuple[str, ...]] = {}  # For each file, the path that its family was named after.
        self.without_step: set[str] = set()  # The files that are labelled 0 for want of one.

    def read(self, file: Path) -> list[CellResult]:
        """A cell for each task in the file, or none if it is not a usable result file."""
        if (content := _content(file)) is None:
            return []
        given = self._labels_in_path(file)
        shots_in_path = re.findall(r"(\d+)[-_]?shot", file.as_posix())
        default_shots = given.pop("num_fewshot", int(shots_in_path[-1]) if shots_in_path else 0)
        if (identified := identify_checkpoint(file, content, given)) is None:
            return []
        checkpoint, provenance, self.runs[str(file)], has_step = identified
        if not has_step:
            self.without_step.add(str(file))
        cells = []
        for name, entry in content["results"].items():
            if metrics := _metrics(entry):
                if count := section(content, "n-samples").get(name, {}).get("effective") or entry.get(
                    "sample_len"
                ):
                    metrics["n_items"] = float(count)
                task = self._task(name, content, metrics, default_shots)
                cells.append(
                    CellResult(checkpoint, task, metrics=metrics, provenance=provenance, method=IMPORTED)
                )
        return cells

    def _labels_in_path(self, file: Path) -> dict[str, Any]:
        if self._template is None:
            return {}
        if (labels := self._template.match(file.as_posix(), tail=True)) is None:
            raise InputError(f"{file} does not match the template {self._template.text!r}.")
        return labels

    def _task(
        self, name: str, content: Mapping[str, Any], metrics: Mapping[str, float], default_shots: int
    ) -> TaskInfo:
        config, groups = section(content, "config"), section(content, "group_subtasks")
        candidates = (
            _shots(name, section(content, "n-shot"), groups),
            config.get("num_fewshot"),
            default_shots,
        )
        limit = config.get("limit")  # lm-eval's command makes it a float.
        settings = {
            "limit": int(limit) if limit and limit >= 1 else limit,
            "num_fewshot": next(shots for shots in candidates if isinstance(shots, int | str)),
        }
        settings |= chosen_settings(content, name, settings["num_fewshot"])
        stated, recorded = (
            section(content, "higher_is_better").get(name) or {},
            recorded_settings(content, name),
        )
        signature = repr((name, settings, recorded, stated, list(metrics)))
        if signature not in self._tasks:
            variant = {setting: value for setting, value in settings.items() if value is not None}
            directions, members = directions_of(metrics, stated), groups.get(name) or ()
            self._tasks[signature] = TaskInfo(
                name, IMPORTED, settings | recorded, variant, chance_of(name), directions, members
            )
        return self._tasks[signature]


def _content(file: Path) -> dict[str, Any] | None:
    if file.suffix.lower() != ".json" or file.stat().st_size > _MOST_BYTES:
        return None
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError, OSError):
        return None
    results = content.get("results") if isinstance(content, dict) else None
    return content if isinstance(results, dict) and any(map(_metrics, results.values())) else None


def _metrics(entry: Any) -> dict[str, float]:
    metrics = {}
    for key, value in entry.items() if isinstance(entry, dict) else ():
        if type(value) in (int, float) and key not in _NOT_METRICS:
            metric, _, filter_name = key.partition(",")
            name = metric_name(RENAMED_METRICS.get(metric, metric), filter_name or "none")
            metrics[f"{name}_metric" if name in RESERVED else name] = float(value)
    return metrics


def _shots(task: str, stated: Mapping[str, Any], groups: Mapping[str, Any]) -> int | str | None:
    """A task's shots as the file states them. A group often has no entry, and then takes its members'."""
    if isinstance(stated.get(task), int):
        return stated[task]
    others = {name: members for name, members in groups.items() if name != task}
    found = {_shots(member, stated, others) for member in groups.get(task) or ()}
    return "mixed" if len(found) > 1 else next(iter(found), None)
