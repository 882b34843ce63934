"""Coarse to fine, so that a sweep that is part done already shows every whole curve."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from stepgrid.checkpoints import Spec


def coarse_to_fine(specs: Sequence[Spec]) -> list[Spec]:
    runs = defaultdict(list)
    for spec in specs:
        runs[spec.run].append(spec.step)
    ranks = {run: _ranks(tuple(sorted(steps))) for run, steps in runs.items()}
    return sorted(specs, key=lambda spec: ranks[spec.run][spec.step])


def run_by_run(specs: Sequence[Spec]) -> list[Spec]:
    """Each run's checkpoints together, in the order that they already have."""
    places = {run: place for place, run in enumerate(dict.fromkeys(spec.run for spec in specs))}
    return sorted(specs, key=lambda spec: places[spec.run])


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
