"""What a checkpoint is called and where it is. It is small and immutable, and travels to workers."""

from dataclasses import dataclass

from stepgrid._support import step_id, step_name
from stepgrid.suites import Labels, Run
from stepgrid.weights import Location


@dataclass(frozen=True, slots=True)
class Spec(Location):
    family: str
    size: str
    seed: int
    step: int
    model_name: str  # The same along a run, except in suites that have a repo for each step.
    params: int | None = None
    tokens: int | None = None
    step_unit: int = 1
    masked: bool | None = None  # Known only where the suite says so.
    device: str | None = None

    @property
    def labels(self) -> Labels:
        return self.family, self.size, self.seed, self.step

    @property
    def run(self) -> Run:
        return self.family, self.size, self.seed

    @property
    def name(self) -> str:
        """Such as pythia/14m/seed0/step1000."""
        return step_name(*self.labels)

    @property
    def id(self) -> str:
        """What keys and stored results call it."""
        return step_id(*self.labels)

    @property
    def short_step(self) -> int:
        """The step as the publisher's names give it."""
        return self.step // self.step_unit
