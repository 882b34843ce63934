"""Which checkpoint an lm-eval result file is about."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from stepgrid._support import Template, warn
from stepgrid.results._cells import CheckpointLabels, Provenance
from stepgrid.results._names import CHECKPOINT
from stepgrid.suites import SUITES, Series

_STEP = re.compile(r"(?<![a-z])(?:step|checkpoint|ckpt|iter)[-_=]?(\d+)", re.IGNORECASE)
_BACKENDS = {"hf", "hf-causal", "hf-causal-experimental", "hf-auto", "gpt2", "vllm", "HFLM"}


def identify_checkpoint(
    file: Path, content: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[CheckpointLabels, Provenance] | None:
    """Labels that are `given` win, then those in the config, then those in the path."""
    config = content["config"] if isinstance(content.get("config"), dict) else {}
    model, revision = _model_and_revision(content, config)
    series, labels = _guess_labels(file, model, revision)
    if isinstance(content.get("stepgrid"), dict):
        labels |= {name: content["stepgrid"][name] for name in CHECKPOINT}
    labels |= given
    if "step" not in labels:
        remedy = "Give a template for its path, such as '{family}/{step}.json'."
        if series:  # A suite's `main` is not always its last step.
            warn(f"Neither the config nor the path of {file} says which step it is. {remedy}")
            return None
        warn(f"No step was found for {labels['family']}, so it is labelled 0. {remedy}")
        labels["step"] = 0
    checkpoint = CheckpointLabels(**labels)
    return checkpoint, _provenance(file, config, checkpoint)


def _model_and_revision(content: Mapping[str, Any], config: Mapping[str, Any]) -> tuple[str, str]:
    """Either is empty if the file does not say."""
    arguments = config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(part.strip().partition("=")[::2] for part in arguments.split(","))
    candidates = (
        arguments.get("peft"),
        arguments.get("pretrained"),
        content.get("model_name"),
        config.get("model"),
    )
    names = (
        name.rstrip("/") for name in candidates if isinstance(name, str) and name and name not in _BACKENDS
    )
    return next(names, ""), str(arguments.get("revision") or config.get("model_revision") or "")


def _guess_labels(file: Path, model: str, revision: str) -> tuple[Series | None, dict[str, Any]]:
    """The suite's row, if the model is a known one, and the labels. The step may be missing."""
    folders = file.parent.parts[::-1]
    labels: dict[str, Any] = {"size": "unknown", "seed": 0}
    for text in revision, model, file.name, *folders[:3]:
        if steps := _STEP.findall(text):
            labels["step"] = int(steps[-1])
            break
    # lm-eval's command names its folder after the model, with __ for each slash.
    names = [model.rpartition("/")[2]] if model else [name.rpartition("__")[2] for name in folders]
    series, known = next(filter(None, (_in_suites(name, revision) for name in names)), (None, {}))
    if series is None:
        parts = model.split("/")[::-1] if model else folders
        return None, labels | {"family": next((p for p in parts if p and not _STEP.match(p)), "unknown")}
    labels |= known | {"family": series.family, "size": series.size}
    if "step" in labels and labels["step"] not in (series.steps or ()):
        labels["step"] *= series.step_unit
    return series, labels


def _provenance(file: Path, config: Mapping[str, Any], checkpoint: CheckpointLabels) -> Provenance:
    series = next((row for row in SUITES.get(checkpoint.family, ()) if row.size == checkpoint.size), None)
    stated = config.get("model_num_parameters")
    params = stated if isinstance(stated, int) and stated > 0 else None
    tokens_per_step = series.tokens_per_step if series else None
    return Provenance(
        source=str(file),
        commit=str(config.get("model_sha") or ""),
        params=series.params if series and series.params else params,
        tokens=tokens_per_step and tokens_per_step * checkpoint.step,
    )


@cache
def _in_suites(name: str, revision: str) -> tuple[Series, dict[str, int]] | None:
    # The Pythia paper's files use the names that the models had before their release.
    name = name.lower().replace("pythia-v1.1-", "pythia-").removesuffix("-bf16")
    for row, template in _repo_names():
        if (found := template.match(name)) is None:
            continue
        if row.steps:
            return row, {"seed": row.seeds[0]} | found
        if branch := re.fullmatch(row.revision, revision):
            return row, {key: int(value) for key, value in branch.groupdict().items() if value}
    return None


@cache
def _repo_names() -> list[tuple[Series, Template]]:
    return [(row, Template(row.repo.rpartition("/")[2].lower())) for rows in SUITES.values() for row in rows]
