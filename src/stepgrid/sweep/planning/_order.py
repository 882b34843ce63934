"""In which order checkpoints are taken, and which of them go to a worker together."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from stepgrid.checkpoints import CheckpointSpec, intact_specs
from stepgrid.sweep._workload import Job


class Bundle(NamedTuple):
    """One checkpoint, intact or under any transforms. They share its fetch and its load."""

    specs: Sequence[CheckpointSpec]
    parents_of_next: Sequence[CheckpointSpec] = ()  # Of the next bundle in its lane that has any.
    lane: int | None = None  # Bundles of one lane go to one worker, if that spares downloads.


def bundles_of(specs: Sequence[CheckpointSpec], n_lanes: int = 1) -> list[Bundle]:
    """Each lane is a stretch of them, so that a moving average finds most of its parents held already."""
    by_intact = defaultdict(list)
    for spec in specs:
        by_intact[spec.intact].append(spec)
    together = list(by_intact.values())
    lanes = []
    for lane, numbers in enumerate(np.array_split(np.arange(len(together)), n_lanes)):
        bundles: list[Bundle] = []
        parents: list[CheckpointSpec] = []
        for number in reversed(numbers.tolist()):
            bundles.append(Bundle(together[number], parents, lane if n_lanes > 1 else None))
            parents = parents_of(together[number]) or parents
        lanes.append(reversed(bundles))
    return [bundle for turn in zip_longest(*lanes) for bundle in turn if bundle]


def job_for(bundle: Bundle, job_of: Callable[[CheckpointSpec], Job]) -> Job:
    job, *companions = map(job_of, bundle.specs)
    job.companions, job.parents_of_next, job.lane = companions, bundle.parents_of_next, bundle.lane
    return job


def parents_of(specs: Sequence[CheckpointSpec]) -> list[CheckpointSpec]:
    """The intact checkpoints that their transforms read."""
    return intact_specs(parent for spec in specs for each in spec.derivations for parent in each.parents)


def in_order_of_work(specs: Sequence[CheckpointSpec], *, has_references: bool) -> list[CheckpointSpec]:
    """A worker holds one run's references and parents at a time, so taking turns would reload them all."""
    if parents_of(specs):
        return run_by_run(sorted(specs, key=lambda spec: spec.step))
    return run_by_run(coarse_to_fine(specs)) if has_references else coarse_to_fine(specs)


def coarse_to_fine(specs: Sequence[CheckpointSpec]) -> list[CheckpointSpec]:
    runs = defaultdict(list)
    for spec in specs:
        runs[spec.run].append(spec.step)
    ranks = {run: _ranks(tuple(sorted(steps))) for run, steps in runs.items()}
    return sorted(specs, key=lambda spec: ranks[spec.run][spec.step])


def run_by_run(specs: Sequence[CheckpointSpec]) -> list[CheckpointSpec]:
    """Each run's checkpoints together, in the order that they already have."""
    places = {run: place for place, run in enumerate(dict.fromkeys(spec.intact.run for spec in specs))}
    return sorted(specs, key=lambda spec: places[spec.intact.run])


@lru_cache(maxsize=8)
def _ranks(steps: tuple[int, ...]) -> dict[int, int]:
    """The last step, then always the one furthest from those taken, on a linear and a log axis."""
    logs = np.log1p(steps) - np.log1p(steps[0])
    place = np.linspace(0, 1, len(steps)) + logs / (logs[-1] or 1)
    gap = np.full(len(steps), np.inf)
    ranks, pick = {}, len(steps) - 1
    for rank in range(len(steps)):
        ranks[steps[pick]] = rank
        np.minimum(gap, np.abs(place - place[pick]), out=gap)
        pick = int(gap.argmax())
    return ranks
