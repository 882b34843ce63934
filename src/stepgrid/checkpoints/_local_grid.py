"""Grids over training runs on disk."""

import os
from pathlib import Path
from typing import Any

from stepgrid import weights
from stepgrid._support import warn
from stepgrid.checkpoints._grid import Checkpoints
from stepgrid.checkpoints._layouts import checkpoints_in, without_unfinished
from stepgrid.checkpoints._local_specs import LoadFunction, LocalSpecs, default_family
from stepgrid.checkpoints._spec import CheckpointSpec, Count, in_two_stages, with_counts
from stepgrid.checkpoints._steps import refuse_unless_single_model, unstated_step
from stepgrid.checkpoints._trainer_files import without_abandoned
from stepgrid.errors import NotFoundError
from stepgrid.labels import Labelling, Names, Numbers, RunTemplate, Steps, Tokens, in_family_order, select
from stepgrid.weights import FILE_SUFFIXES


class LocalCheckpoints(Checkpoints):
    """Checkpoints in folders that every worker can read.

    Args:
        path: A run's folder; one checkpoint; or a template such as
            "runs/{size}/seed{seed}/checkpoint-{step}". `{_}` is any text, and any other placeholder is
            a hyperparameter: "runs/lr{lr}" has families such as `runs[lr=3e-4]`. docs/trainers.md says
            what to give for each trainer.
        family, size, seed, step: Select where the template has such a placeholder, and otherwise only
            label. A run's folder always has steps. The family is by default the folder's name.
        tokenizer: A folder, `repo` or `repo@revision`. By default it is the checkpoint's own,
            or else the one in the run's folder.
        config: For checkpoints that do not say which model they are of: a `config.json`, a folder or hub
            repo that has one, a dict or a config. By default it is the `config.json` in the checkpoint,
            or else in the run's folder.
        model_key: Where a checkpoint holds several models, the name under which it has the one to score.
        load: For any other model: a function from a checkpoint's path to a torch module that maps token
            ids to logits, or its name, as in "mine.py:load". Editing it has its results computed again.
        params: The number of parameters, or a dict with one for each size. By default, the model's
            are counted when it is loaded.
        tokens_per_step: The tokens in one training step, or a dict with a number for each size.
            They give the `tokens` and `flops` coordinates, in place of the counts in
            `trainer_state.json`.
        **hyperparameters: Select by them, as in `lr=3e-4`.

    Other arguments are as in `PythiaCheckpoints`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        family: Names = None,
        size: Names = None,
        seed: Numbers = None,
        step: Steps = None,
        tokens: Tokens = None,
        tokenizer: str | Path | None = None,
        config: Any = None,
        model_key: str | None = None,
        load: LoadFunction | None = None,
        params: Count = None,
        tokens_per_step: Count = None,
        device: str | None = None,
        clean_cache: bool = False,
        trust_remote_code: bool = False,
        **hyperparameters: Any,
    ) -> None:
        template, local = RunTemplate(path), LocalSpecs(tokenizer, config, model_key, load)
        entries = _entries(template, local)
        _refuse_unstated_steps(entries, is_given=step is not None)
        first_labels, first_path = entries[0]
        labelling = Labelling(
            {"family": family, "size": size, "seed": seed, "step": step, **hyperparameters},
            first_labels,
            default_family(template, is_one_step=first_path == template.root and "step" in first_labels),
        )
        found = [local.spec_of(labelling.labels_of(values), source) for values, source in entries]
        families = in_family_order({spec.family for spec in found})
        found.sort(key=lambda spec: (families.index(spec.family), spec.labels))
        found = without_abandoned(found)
        first, later = in_two_stages(labelling.selectors, tokens)
        specs = select(found, **first, hyperparameters=labelling.hyperparameters)
        specs = without_unfinished(specs, among=found)
        specs = select(with_counts(specs, params, tokens_per_step), **later)
        _check_which_model(specs)
        self._fill(specs, device, clean_cache, trust_remote_code)


def _entries(template: RunTemplate, local: LocalSpecs) -> list[tuple[dict[str, Any], Path]]:
    """Each checkpoint, with the labels that its path or contents give."""
    root = template.root
    if template.is_plain:
        if not root.exists():
            raise NotFoundError(f"{root} does not exist. Give a run's folder, or a template for several.")
        return _run_entries({}, root, local)
    entries = []
    for labels, path in template.matches():
        if "step" in labels:
            entries.append((labels, path))
        elif path.is_dir() or path.suffix in FILE_SUFFIXES:
            try:
                entries += _run_entries(labels, path, local)
            except NotFoundError:
                warn(f"{path} holds no checkpoints yet, and is left out.")
    if not entries:
        raise NotFoundError(f"Nothing matches {root}. Check the template against your folders.")
    return entries


def _run_entries(labels: dict[str, Any], run: Path, local: LocalSpecs) -> list[tuple[dict[str, Any], Path]]:
    steps = checkpoints_in(run, local.location_of)
    return [(labels if step is None else labels | {"step": step}, path) for step, path in steps]


def _refuse_unstated_steps(entries: list[tuple[dict[str, Any], Path]], *, is_given: bool) -> None:
    """`step=` labels checkpoints only if none of them has a step of its own."""
    without_step = [path for labels, path in entries if "step" not in labels]
    if without_step and len(without_step) < len(entries):
        raise unstated_step(without_step[0])
    for path in [] if is_given else without_step:
        refuse_unless_single_model(path)


def _check_which_model(specs: list[CheckpointSpec]) -> None:
    """Each checkpoint is checked as it is loaded. One of each run is checked now, to say so at once."""
    for spec in {spec.run: spec for spec in specs}.values():
        if spec.config and not spec.loader:
            weights.check_which_model(spec)
