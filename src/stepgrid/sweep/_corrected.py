"""Finding the stored cells that a fault of an earlier release may have made wrong.

`measures/_corrections.py` says which faults those are.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from stepgrid import weights
from stepgrid._support import counted, digest, listing, quiet, read_cache, warn, write_cache
from stepgrid.checkpoints import Spec
from stepgrid.errors import StepgridError
from stepgrid.measures.private_api import CURRENT_RULES, CheckpointTraits, Task, needs_correction

Traits = dict[str, Any]


def without_wrong_cells(
    cells: pd.DataFrame, specs: Sequence[Spec], tasks: Mapping[str, Task], versions: Mapping[Spec, str]
) -> pd.DataFrame:
    exposed = [label for label, task in tasks.items() if task.corrections and not task.is_group]
    old = cells[(cells["rules"] != CURRENT_RULES) & cells["task"].isin(exposed)]
    if old.empty:
        return cells
    traits = _traits_of([specs[number] for number in old["number"].unique()], versions)
    wrong = [
        row.Index
        for row in old[["number", "task", "method", "path"]].itertuples()
        if needs_correction(tasks[row.task].corrections, traits[specs[row.number]], row.method, row.path)
    ]
    if wrong:
        warn(
            f"{counted(len(wrong), 'stored cell')} of {listing(old['task'][wrong].unique(), 3)} may be wrong "
            "through a fault that this release has corrected, and will be computed again."
        )
    return cells.drop(wrong)


def _traits_of(specs: Sequence[Spec], versions: Mapping[Spec, str]) -> dict[Spec, Traits]:
    """Each local checkpoint is looked at. So is each on the hub, unless its run's two ends are alike."""
    runs = defaultdict(list)
    traits: dict[Spec, Traits] = {}
    for spec in sorted(specs, key=lambda spec: spec.step):
        runs[spec.run].append(spec)
    for run in runs.values():
        first, last = (_look_at(spec, versions.get(spec)) for spec in (run[0], run[-1]))
        is_uniform = isinstance(run[0].source, weights.Branch) and first == last
        traits |= {spec: first if is_uniform else _look_at(spec, versions.get(spec)) for spec in run}
    if unknown := [spec.name for spec, found in traits.items() if not found and versions.get(spec)]:
        warn(
            f"The config and tokenizer of {listing(unknown, 3)} could not be read, so their cells from an "
            "earlier release stand unchecked. See 'After an upgrade' in docs/results.md."
        )
    return traits


def _look_at(spec: Spec, version: str | None) -> Traits:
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
