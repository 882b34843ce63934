"""Grids over training runs on disk."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from stepgrid._support import UNNAMED, Labelling, RunTemplate, in_family_order, warn
from stepgrid.checkpoints import _layouts
from stepgrid.checkpoints._counts import Count, with_counts
from stepgrid.checkpoints._grid import Checkpoints
from stepgrid.checkpoints._selection import Names, Numbers, Steps, Tokens, in_two_stages, select
from stepgrid.checkpoints._spec import Spec
from stepgrid.errors import NotFoundError
from stepgrid.weights import source_named


class LocalCheckpoints(Checkpoints):
    """Checkpoints in folders that every worker can read.

    Args:
        path: A run's folder of `checkpoint-N`, `step-N` or `global_stepN` folders, or of nanoGPT
            or gigaGPT files; one checkpoint; or a template such as
            "runs/{size}/seed{seed}/checkpoint-{step}". `{_}` is any text, and any other placeholder is
            a hyperparameter: "runs/lr{lr}" has families such as `runs[lr=3e-4]`.
        family, size, seed, step: Select where the template has such a placeholder, and otherwise only
            label. A run's folder always has steps. The family is by default the folder's name.
        tokenizer: A folder, `repo` or `repo@revision`. By default it is the checkpoint's own,
            or else the one in the run's folder.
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
        params: Count = None,
        tokens_per_step: Count = None,
        device: str | None = None,
        clean_cache: bool = False,
        trust_remote_code: bool = False,
        **hyperparameters: Any,
    ) -> None:
        template = RunTemplate(path)
        entries = _entries(template)
        labelling = Labelling(
            {"family": family, "size": size, "seed": seed, "step": step, **hyperparameters},
            entries[0][0],
            _default_family(template, is_one_step=entries[0][1] == template.root and "step" in entries[0][0]),
        )
        own_tokenizer = source_named(tokenizer) if tokenizer else None

        holds_tokenizer = cache(_layouts.holds_tokenizer)  # A run's folder is long, so it is listed once.
        found = _in_order(
            [_spec(labelling.labels_of(values), source, holds_tokenizer) for values, source in entries]
        )
        first, later = in_two_stages(labelling.selectors, tokens)
        specs = select(found, **first, hyperparameters=labelling.hyperparameters)
        specs = _layouts.without_unfinished(specs, among=found)
        specs = [replace(spec, tokenizer=own_tokenizer or spec.tokenizer) for spec in specs]
        specs = select(with_counts(specs, params, tokens_per_step), **later)
        self._fill(specs, device, clean_cache, trust_remote_code)


def _in_order(specs: list[Spec]) -> list[Spec]:
    places = {family: place for place, family in enumerate(in_family_order({spec.family for spec in specs}))}
    return sorted(specs, key=lambda spec: (places[spec.family], spec.labels))


def _default_family(template: RunTemplate, *, is_one_step: bool) -> str:
    folder = template.folder
    if folder == template.root and is_one_step and _layouts.step_in_name(folder) is not None:
        folder = folder.parent
    return folder.name or "local"


def _entries(template: RunTemplate) -> list[tuple[dict[str, Any], Path]]:
    """Each checkpoint, with the labels that its path or contents give."""
    root = template.root
    if template.is_plain:
        if not root.exists():
            raise NotFoundError(f"{root} does not exist. Give a run's folder, or a template for several.")
        return _run_entries({}, root)
    entries = []
    for labels, path in template.matches():
        if "step" in labels:
            _layouts.refuse_unsupported(path)
            entries.append((labels, path))
        elif path.is_dir() or path.suffix in _layouts.FILE_SUFFIXES:
            try:
                entries += _run_entries(labels, path)
            except NotFoundError:
                warn(f"{path} holds no checkpoints yet, and is left out.")
    if not entries:
        raise NotFoundError(f"Nothing matches {root}. Check the template against your folders.")
    if any("step" in labels for labels, _ in entries):
        return [({"step": 0} | labels, path) for labels, path in entries]
    return entries


def _run_entries(labels: dict[str, Any], run: Path) -> list[tuple[dict[str, Any], Path]]:
    steps = _layouts.checkpoints_in(run)
    return [(labels if step is None else labels | {"step": step}, path) for step, path in steps]


def _spec(labels: dict[str, Any], source: Path, holds_tokenizer: Callable[[Path], bool]) -> Spec:
    name = labels["family"]
    name += "" if labels["size"] == UNNAMED else f"-{labels['size']}"
    name += f"-seed{labels['seed']}" if labels["seed"] else ""
    return Spec(
        **labels,
        source=source,
        model_name=name,
        tokenizer=_layouts.tokenizer_beside(source, holds_tokenizer),
        base=_layouts.base_of(source),
        tokens=_layouts.tokens_seen(source),
    )
