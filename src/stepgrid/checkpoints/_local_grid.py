"""Grids over training runs on disk."""

import glob
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from stepgrid._support import Template, warn
from stepgrid.checkpoints import _layouts
from stepgrid.checkpoints._counts import Count, with_counts
from stepgrid.checkpoints._grid import Checkpoints
from stepgrid.checkpoints._labels import label, split_labels
from stepgrid.checkpoints._selection import Names, Numbers, Steps, select
from stepgrid.checkpoints._spec import Spec
from stepgrid.errors import NotFoundError
from stepgrid.weights import source_named


class LocalCheckpoints(Checkpoints):
    """Checkpoints in folders that every worker can read.

    Args:
        path: A run's folder of `checkpoint-N`, `step-N` or `global_stepN` folders, or of nanoGPT
            or gigaGPT files; one checkpoint; or a template such as
            "runs/{size}/seed{seed}/checkpoint-{step}".
        family: The label; by default the folder's name.
        size, seed, step: Select where the template has such a placeholder, and otherwise only
            label. A run's folder always has steps.
        tokenizer: A folder, `repo` or `repo@revision`. By default it is the checkpoint's own,
            or else the one in the run's folder.
        params: The number of parameters, or a dict with one for each size. By default, the model's
            are counted when it is loaded.
        tokens_per_step: The tokens in one training step, or a dict with a number for each size.
            They give the `tokens` and `flops` coordinates, in place of the counts in
            `trainer_state.json`.

    Other arguments are as in `PythiaCheckpoints`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        family: str | None = None,
        size: Names = None,
        seed: Numbers = None,
        step: Steps = None,
        tokenizer: str | Path | None = None,
        params: Count = None,
        tokens_per_step: Count = None,
        device: str | None = None,
        clean_cache: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        root = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (keeps links' names)
        entries = _entries(root)
        first_labels, first_path = entries[0]
        selectors, fixed = split_labels({"size": size, "seed": seed, "step": step}, first_labels)
        if family is None:
            family = _default_family(root, is_one_step=first_path == root and "step" in first_labels)
        fixed["family"] = label("family", family)
        own_tokenizer = source_named(tokenizer) if tokenizer else None

        holds_tokenizer = cache(_layouts.holds_tokenizer)  # A run's folder is long, so it is listed once.
        found = sorted(
            (_spec(fixed | labels, source, holds_tokenizer) for labels, source in entries),
            key=lambda spec: spec.labels,
        )
        specs = _layouts.without_unfinished(select(found, **selectors), among=found)
        specs = [replace(spec, tokenizer=own_tokenizer or spec.tokenizer) for spec in specs]
        self._fill(with_counts(specs, params, tokens_per_step), device, clean_cache, trust_remote_code)


def _default_family(root: Path, *, is_one_step: bool) -> str:
    """The name of the run's folder, or of the last folder before a template's first placeholder."""
    folder = next(path for path in (root, *root.parents) if path.is_dir())
    if folder == root and is_one_step and _layouts.step_in_name(root) is not None:
        folder = root.parent
    return folder.name or "local"


def _entries(root: Path) -> list[tuple[dict[str, Any], Path]]:
    """Each checkpoint, with the labels that its path or contents give."""
    if root.exists():
        return _run_entries({}, root)
    template = Template(root.as_posix())
    if not template.fields:
        raise NotFoundError(f"{root} does not exist. Give a run's folder, or a template for several.")
    entries = []
    for name in sorted(glob.glob(template.glob)):  # noqa: PTH207 (the pattern is absolute)
        if labels := template.match(Path(name).as_posix()):
            if "step" in labels:
                _layouts.refuse_unsupported(Path(name))
                entries.append((labels, Path(name)))
            elif Path(name).is_dir() or Path(name).suffix in _layouts.FILE_SUFFIXES:
                try:
                    entries += _run_entries(labels, Path(name))
                except NotFoundError:
                    warn(f"{name} holds no checkpoints yet, and is left out.")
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
    name += "" if labels["size"] == "unknown" else f"-{labels['size']}"
    name += f"-seed{labels['seed']}" if labels["seed"] else ""
    return Spec(
        **labels,
        source=source,
        model_name=name,
        tokenizer=_layouts.tokenizer_beside(source, holds_tokenizer),
        base=_layouts.base_of(source),
        tokens=_layouts.tokens_seen(source),
    )
