"""Which checkpoint an lm-eval result file is about."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from stepgrid._support import warn
from stepgrid.errors import InputError
from stepgrid.interop._lm_eval_settings import model_arguments
from stepgrid.interop._run_paths import ACCELERATES_SAVE, run_in, step_in, without_step
from stepgrid.labels import UNNAMED, Template, split_family
from stepgrid.results import CHECKPOINT, CheckpointLabels, Provenance
from stepgrid.suites import SUITES, Series

STATE_THE_STEP = "Give a template for its path, such as '{family}/{step}.json'."

_BACKENDS = {"hf", "hf-causal", "hf-causal-experimental", "hf-auto", "gpt2", "vllm", "HFLM"}
# Where lm-eval's back ends and forks record the weights. An adapter comes before the model that it adapts.
_ADAPTER_KEYS = ("lora_local_path", "lora_path", "peft", "adapter_path", "delta")
_MODEL_KEYS = (
    *("load", "checkpoint_path", "checkpoint_dir", "checkpoint", "ckpt_path", "ckpt_dir", "ckpt", "path"),
    *("pretrained", "model_path", "model_name_or_path", "model", "model_id"),
)
_STEP_KEYS = ("ckpt_step", "iteration", "global_step", "step")


class _Weights(NamedTuple):
    """What a file's config says of the weights. Whatever it does not say is empty."""

    path: str
    revision: str
    step: int | None


def identify_checkpoint(
    file: Path, content: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[CheckpointLabels, Provenance, tuple[str, ...], bool] | None:
    """Labels that are `given` win, then those in the config, then those in the path.

    Also returns the path that the family was named after, if it had to be, and whether a step was stated.
    """
    config = content["config"] if isinstance(content.get("config"), dict) else {}
    weights = _weights_in(content, config)
    series, labels, run = _guess_labels(file, weights)
    if isinstance(content.get("stepgrid"), dict):
        given = {name: content["stepgrid"][name] for name in CHECKPOINT} | dict(given)
    if "step" not in given and weights.step is None and (save := ACCELERATES_SAVE.search(weights.path)):
        raise InputError(
            f"{file} is about {save[0]}, which is how accelerate names a save. That number counts saves, "
            f"and not steps. {STATE_THE_STEP}"
        )
    labels |= given
    has_step = "step" in labels
    if series and not has_step:  # A suite's `main` is not always its last step.
        warn(f"Neither the config nor the path of {file} says which step it is. {STATE_THE_STEP}")
        return None
    labels.setdefault("step", 0)
    checkpoint = CheckpointLabels(**labels)
    return checkpoint, _provenance(file, config, checkpoint), () if "family" in given else run, has_step


def _weights_in(content: Mapping[str, Any], config: Mapping[str, Any]) -> _Weights:
    arguments = model_arguments(content)

    def first_text(*values: Any) -> str:
        return next((value for value in values if isinstance(value, str) and value not in ("", "None")), "")

    if adapter := first_text(*map(arguments.get, _ADAPTER_KEYS)):
        return _Weights(adapter, "", None)  # A revision would be that of the base model.
    names = content.get("model_name"), config.get("load"), config.get("model")
    model = first_text(
        *map(arguments.get, _MODEL_KEYS), *(name for name in names if str(name) not in _BACKENDS)
    )
    path = "/".join(
        filter(None, [model, first_text(arguments.get("subfolder")), first_text(arguments.get("gguf_file"))])
    )
    steps = (str(place.get(key)) for place in (arguments, config) for key in _STEP_KEYS)
    step = next((int(text) for text in steps if text.isdecimal()), None)
    return _Weights(path, str(arguments.get("revision") or config.get("model_revision") or ""), step)


def _guess_labels(file: Path, weights: _Weights) -> tuple[Series | None, dict[str, Any], tuple[str, ...]]:
    """The suite's row, if the model is known; the labels, which may lack the step; and the run's path."""
    folders, parts = file.parent.parts[::-1], re.split(r"[/\\]", weights.path.rstrip("/\\"))
    labels: dict[str, Any] = {"size": UNNAMED, "seed": 0}
    steps = [weights.step, *map(step_in, [weights.revision, weights.path, file.name, *folders[:3]])]
    if (step := next((step for step in steps if step is not None), None)) is not None:
        labels["step"] = step
    # lm-eval's command names its folder after the model, with __ for each slash.
    names = [parts[-1]] if weights.path else [name.rpartition("__")[2] for name in folders]
    series, known = next(filter(None, (_in_suites(name, weights.revision) for name in names)), (None, {}))
    if series is None:
        if weights.path and step_in(weights.path) is None and weights.step is not None:
            parts.append(f"step{weights.step}")
        is_of_a_step = step_in("/".join(folders[:3])) is not None
        run = run_in(parts if weights.path else folders[2::-1] if is_of_a_step else folders[:1])
        if run and step_in(weights.revision) is not None:  # One repo can hold several seeds or stages.
            rest = without_step(weights.revision)
            if seed := re.search(r"[-_]?seed[-_=]?(\d+)", rest):
                labels["seed"], rest = int(seed[1]), rest.replace(seed[0], "").strip("-_")
            run = (*run[:-1], "-".join(filter(None, [run[-1], rest])))
        return None, labels | {"family": run[-1] if run else "unknown"}, run if weights.path else ()
    labels |= {"family": series.family, "size": series.size} | known
    if "step" in labels and labels["step"] not in (series.steps or ()):
        labels["step"] *= series.step_unit
    return series, labels, ()


def _provenance(file: Path, config: Mapping[str, Any], checkpoint: CheckpointLabels) -> Provenance:
    series = next(
        (row for row in SUITES.get(split_family(checkpoint.family)[0], ()) if row.size == checkpoint.size),
        None,
    )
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
def _in_suites(name: str, revision: str) -> tuple[Series, dict[str, Any]] | None:
    # The Pythia paper's files use the names that the models had before their release.
    name = name.lower().replace("pythia-v1.1-", "pythia-").removesuffix("-bf16")
    for row, template in _repo_names():
        if (found := template.match(name)) is None:
            continue
        if row.steps:
            return row, {"seed": row.seeds[0]} | found
        if labels := row.labels_of_ref(revision):
            return row, labels
    return None


@cache
def _repo_names() -> list[tuple[Series, Template]]:
    return [(row, Template(row.repo.rpartition("/")[2].lower())) for rows in SUITES.values() for row in rows]
