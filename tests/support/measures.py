"""Measures as users would write them."""

from dataclasses import dataclass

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
