"""Measures as users would write them."""

from dataclasses import dataclass

from stepgrid import evaluate
from stepgrid.measures import Measure


def head_distance(one, other):
    return (one.model.lm_head.weight - other.model.lm_head.weight).norm().item()


@dataclass(frozen=True)
class Distance(Measure):
    reference: object = "last"

    def run(self, checkpoint):
        return {
            "distance": head_distance(checkpoint, checkpoint.reference),
            "against": checkpoint.reference.step,
        }


def seen_by_measure(grid, function, **options):
    """What `function` gives for the grid's first checkpoint, within a measure."""
    seen = []

    class Probe(Measure):
        version = 1

        def run(self, checkpoint):
            seen.append(function(checkpoint))
            return 0

    evaluate(grid[:1], Probe(), **options)
    return seen[0]


def scores_of(grid, texts, **options):
    return seen_by_measure(
        grid, lambda checkpoint: checkpoint.score(texts).loglikelihoods.tolist(), **options
    )
