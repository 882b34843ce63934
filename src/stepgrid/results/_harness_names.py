"""Which checkpoint an lm-eval result file is about."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from stepgrid._support import Template, warn
from stepgrid.results._records import CHECKPOINT
from stepgrid.suites import SUITES, Series

_STEP = re.compile(r"(?<![a-z])(?:step|checkpoint|ckpt|iter)[-_=]?(\d+)", re.IGNORECASE)
_BACKENDS = {"hf", "hf-causal", "hf-causal-experimental", "hf-auto", "gpt2", "vllm", "HFLM"}


def identify(file: Path, content: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any] | None:
    """A record's fields about its checkpoint. `given` labels win, then the config, then the path."""
    config = content["config"] if isinstance(content.get("config"), dict) else {}
    arguments = config.get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(part.strip().partition("=")[::2] for part in arguments.split(","))
    names = (
        arguments.get("peft"),
        arguments.get("pretrained"),
        content.get("model_name"),
        config.get("model"),
    )
    model = next(
        (name.rstrip("/") for name in names if isinstance(name, str) and name and name not in _BACKENDS), ""
    )
    revision = str(arguments.get("revision") or config.get("model_revision") or "")
    folders = file.parent.parts[::-1]
    labels: dict[str, Any] = {"size": "unknown", "seed": 0}

    # lm-eval's command names its folder after the model, with __ for each slash.
    candidates = [model.rpartition("/")[2]] if model else [name.rpartition("__")[2] for name in folders]
    row, known = next(filter(None, (_in_suites(name, revision) for name in candidates)), (None, {}))
    steps = [
        found[-1] for text in (revision, model, file.name, *folders[:3]) if (found := _STEP.findall(text))
    ]
    if steps:
        labels["step"] = int(steps[0])
    if row:
        labels |= known | {"family": row.family, "size": row.size}
        if "step" in labels and labels["step"] not in (row.steps or ()):
            labels["step"] *= row.step_unit
    else:
        parts = model.split("/")[::-1] if model else folders
        labels["family"] = next((part for part in parts if part and not _STEP.match(part)), "unknown")
    if isinstance(content.get("stepgrid"), dict):
        labels |= {name: content["stepgrid"][name] for name in CHECKPOINT}
    labels |= given

    if "step" not in labels:
        remedy = "Give a template for its path, such as '{family}/{step}.json'."
        if row:  # a suite's `main` is not always its last step
            warn(f"Neither the config nor the path of {file} says which step it is. {remedy}")
            return None
        warn(f"No step was found for {labels['family']}, so it is labelled 0. {remedy}")
        labels["step"] = 0
    row = next((r for r in SUITES.get(labels["family"], ()) if r.size == labels["size"]), None)
    params = config.get("model_num_parameters")
    return labels | {
        "_params": (row and row.params) or (params if isinstance(params, int) and params > 0 else None),
        "_tokens": row and row.tokens_per_step and row.tokens_per_step * labels["step"],
        "_commit": str(config.get("model_sha") or ""),
    }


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
