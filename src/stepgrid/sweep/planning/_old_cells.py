"""Finding the stored cells that a fault of an earlier release may have made wrong.

`store/migrations` describes the faults. This file reads what they depend on from the checkpoints.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from stepgrid import scoring, weights
from stepgrid._support import counted, digest, listing, quiet, read_cache, warn, write_cache
from stepgrid.checkpoints import CheckpointSpec
from stepgrid.corpora import tokens_around
from stepgrid.errors import StepgridError
from stepgrid.results import CURRENT_RULES
from stepgrid.store import may_read, needs_correction
from stepgrid.tasks import Task

Traits = dict[str, Any]
_EMBEDDINGS = re.compile(r"embed|lm_head|wte|shared|\.decoder\.(lora|base_layer)|output_projection")


def without_wrong_cells(
    cells: pd.DataFrame,
    doubted: pd.Series,
    specs: Sequence[CheckpointSpec],
    tasks: Mapping[str, Task],
    versions: Mapping[CheckpointSpec, str],
) -> pd.DataFrame:
    """`doubted` says which of them readers are warned of. A sweep knows the code too, and so finds more."""
    old = cells[cells["rules"] != CURRENT_RULES]
    if old.empty:
        return cells
    reading_tasks = [label for label, task in tasks.items() if may_read(task.code.names)]
    reading_loaders = [
        number
        for number, spec in enumerate(specs)
        if spec.loader and may_read(spec.loader.function.code.names, is_loader=True)
    ]
    is_wrong = doubted[old.index] | old["task"].isin(reading_tasks) | old["number"].isin(reading_loaders)
    is_wrong |= old.index.isin(_wrong_in_first_release(old, specs, tasks, versions))
    if len(wrong := old[is_wrong]):
        warn(
            f"{counted(len(wrong), 'stored cell')} of {listing(wrong['task'].unique(), 3)} may be wrong "
            "through a fault that this release has corrected, and will be computed again."
        )
    return cells.drop(wrong.index)


def _wrong_in_first_release(
    cells: pd.DataFrame,
    specs: Sequence[CheckpointSpec],
    tasks: Mapping[str, Task],
    versions: Mapping[CheckpointSpec, str],
) -> list[Any]:
    exposed = [label for label, task in tasks.items() if task.corrections and not task.is_group]
    old = cells[(cells["rules"] == "") & cells["task"].isin(exposed)]
    traits = _traits_of([specs[number] for number in old["number"].unique()], versions)
    return [
        row.Index
        for row in old[["number", "task", "method", "path"]].itertuples()
        if needs_correction(tasks[row.task].corrections, traits[specs[row.number]], row.method, row.path)
    ]


def _traits_of(
    specs: Sequence[CheckpointSpec], versions: Mapping[CheckpointSpec, str]
) -> dict[CheckpointSpec, Traits]:
    """Each local checkpoint is looked at. So is each on the hub, unless its run's two ends are alike."""
    runs = defaultdict(list)
    traits: dict[CheckpointSpec, Traits] = {}
    for spec in sorted(specs, key=lambda spec: spec.step):
        runs[spec.run].append(spec)
    for run in runs.values():
        first, last = (_look_at(spec, versions.get(spec)) for spec in (run[0], run[-1]))
        is_uniform = isinstance(run[0].source, weights.Branch) and first == last
        traits |= {spec: first if is_uniform else _look_at(spec, versions.get(spec)) for spec in run}
    if unknown := [spec.name for spec, found in traits.items() if not found and versions.get(spec)]:
        warn(
            f"The config and tokenizer of {listing(unknown, 3)} could not be read, so their cells from an "
            "earlier release stand unchecked. CHANGELOG.md says which may be wrong."
        )
    return traits


def _look_at(spec: CheckpointSpec, version: str | None) -> Traits:
    """No weights are fetched. Checkpoints that differ only in their weights are read once."""
    by_version = f"traits/{digest(CURRENT_RULES, spec.origin, version)}"
    if traits := read_cache(by_version):
        return traits
    fetcher = weights.Fetcher(replace(spec, clean_cache=True), weights=False, known_version=version)
    try:
        with quiet(), fetcher.fetch() as fetched:
            small_files = [
                {
                    name: hashed
                    for name, hashed in part.hashes.items()
                    if spec.base or name not in part.weights
                }
                for part in fetched.parts.values()
            ]
            by_files = f"traits/{digest(CURRENT_RULES, small_files if all(small_files) else version)}"
            traits = read_cache(by_files) or CheckpointTraits(fetched).all()
    except (StepgridError, OSError, ValueError):
        return {}
    for name in by_version, by_files:
        write_cache(name, traits)
    return traits


class CheckpointTraits:
    """What a checkpoint's small files say of the faults that it was open to."""

    def __init__(self, fetched: "weights.Fetched") -> None:
        self._fetched = fetched

    def all(self) -> dict[str, Any]:
        return {
            "appended tokens": self._appends_tokens(),
            "adapter": self._adapts_tied_embeddings(),
            "generation": self._generation_sees_padding(),
            "model type": self._config.model_type,
        }

    @cached_property
    def _config(self) -> Any:
        return weights.load_config(self._fetched)

    def _appends_tokens(self) -> bool:
        is_decoder = weights.kind_of(self._config) in ("causal", "prefix")
        return (
            is_decoder
            and weights.can_tokenize(self._fetched)
            and bool(tokens_around(weights.load_tokenizer(self._fetched))[1])
        )

    def _adapts_tied_embeddings(self) -> bool:
        if not self._fetched.location.base or not getattr(self._config, "tie_word_embeddings", True):
            return False
        names = weights.read_adapter(self._fetched.parts["model"].folder)
        return any(map(_EMBEDDINGS.search, names))

    def _generation_sees_padding(self) -> bool:
        folder = (self._fetched.parts.get("base") or self._fetched.parts["model"]).folder
        if (file := folder / "generation_config.json").is_file():
            options = json.loads(file.read_bytes())
        else:  # Older configs hold these options themselves.
            stated = (
                json.loads((folder / "config.json").read_bytes())
                if (folder / "config.json").is_file()
                else {}
            )
            options = {
                name: stated.get(name) for name in ("min_length", "no_repeat_ngram_size", "bad_words_ids")
            }
        return scoring.options_see_padding(options, {})
