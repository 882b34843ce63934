"""What to score of each checkpoint that arrives, and which earlier ones the transforms will still need."""

import math
from collections import defaultdict
from collections.abc import Sequence

from stepgrid.checkpoints import Chain, Checkpoint, CheckpointSpec, LiveRuns, intact_specs, specs_of
from stepgrid.errors import InputError
from stepgrid.suites import Run
from stepgrid.sweep.planning import Evaluator, parents_of
from stepgrid.sweep.watch._snapshots import Arrival
from stepgrid.transforms import Interpolate


class Families:
    def __init__(self, grids: Sequence[LiveRuns], evaluator: Evaluator) -> None:
        self._grids, self._evaluator = grids, evaluator
        self._earlier: dict[Run, dict[CheckpointSpec, Arrival]] = defaultdict(dict)
        for chain in filter(None, (chain for grid in grids for chain in grid.chains)):
            for given in (given for variants in chain.variants for given in variants):
                _refuse_steps_to_come(given.transform)
                evaluator.prepared.transforms.key_of(given)

    @property
    def needed(self) -> set[Arrival]:
        """As parents of checkpoints that are yet to come."""
        return {arrival for earlier in self._earlier.values() for arrival in earlier.values()}

    def of(
        self, arrivals: Sequence[tuple[CheckpointSpec, Arrival]], *, for_good: bool
    ) -> dict[CheckpointSpec, list[Arrival]]:
        """Each checkpoint to score, with the arrivals that it is made of. The first of those is its own."""
        runs, found = defaultdict(dict, self._earlier), {}
        for spec, arrival in arrivals:
            run = {other: held for other, held in runs[spec.run].items() if other.step < spec.step} | {
                spec: arrival
            }
            chains = self._grids[arrival.grid].chains
            made = [each for chain in chains for each in _made_by(chain, list(run)) if each.intact == spec]
            for each in self._evaluator.keyed(specs_of(map(Checkpoint, made)) if made else ()):
                found[each] = [run[ingredient] for ingredient in each.ingredients if ingredient in run]
            runs[spec.run] = _still_needed(run, made, chains)
        if for_good:
            self._earlier = runs
        return found


def _made_by(chain: Chain | None, run: list[CheckpointSpec]) -> list[CheckpointSpec]:
    return chain.specs_from(run) if chain else run


def _still_needed(
    run: dict[CheckpointSpec, Arrival], newest: Sequence[CheckpointSpec], chains: Sequence[Chain | None]
) -> dict[CheckpointSpec, Arrival]:
    """All, while a transform has too few. After that, no step reaches further back than the last did."""
    if len(newest) < sum(math.prod(map(len, chain.variants)) if chain else 1 for chain in chains):
        return run
    used = intact_specs(newest) if run.keys() & parents_of(newest) else []
    return {spec: arrival for spec, arrival in run.items() if spec in used}


def _refuse_steps_to_come(transform: object) -> None:
    if isinstance(transform, Interpolate) and not (
        isinstance(transform.to, Checkpoint) or transform.to == "previous"
    ):
        raise InputError(
            f"Interpolate has to={transform.to!r}, but a live run's other steps may be gone or yet to come. "
            "Give it 'previous' or a Checkpoint that stays, or evaluate it once the run has ended."
        )
