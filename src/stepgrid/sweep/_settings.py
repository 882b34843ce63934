"""The options of `evaluate` and `to_bag`, checked and sorted by whom they concern."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from stepgrid._support import byte_count, real
from stepgrid.errors import InputError
from stepgrid.harness import HarnessOptions
from stepgrid.measures.private_api import TEXT_SETTINGS, Options
from stepgrid.runtime import RunOptions

SETTING_NAMES = (
    *(own.name for options in (Options, HarnessOptions) for own in fields(options)),
    "disk_budget",
    "timeout",
)
# Tasks share one model and one store, so the other settings hold for all of them.
TASK_SETTING_NAMES = ("limit", *TEXT_SETTINGS, *(own.name for own in fields(HarnessOptions)))


@dataclass(frozen=True)
class Settings:
    options: Options  # For every measure.
    harness: HarnessOptions  # For lm-eval's tasks.
    disk_budget: int | None  # In bytes.
    timeout: float | None  # Seconds for each cell.
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)  # As the user wrote the others.

    @property
    def run_options(self) -> RunOptions:
        return RunOptions(self.options.dtype, self.options.masked_scoring, self.options.batch_size)

    def with_changes(self, changes: Mapping[str, Any]) -> "Settings":
        """For one task. `changes` are among `TASK_SETTING_NAMES`."""
        return Settings.checked(
            disk_budget=self.disk_budget, timeout=self.timeout, **{**self.given, **changes}
        )

    @classmethod
    def checked(
        cls, *, disk_budget: str | float | None = None, timeout: float | None = None, **given: Any
    ) -> "Settings":
        as_given = dict(given)
        for_every_measure = {own.name: given.pop(own.name) for own in fields(Options) if own.name in given}
        options, harness = Options.checked(**for_every_measure), HarnessOptions.checked(given)
        if options.limit is not None and harness.samples is not None:
            raise InputError("Give limit or samples, not both.")
        return cls(
            options,
            harness,
            None if disk_budget is None else byte_count("disk_budget", disk_budget),
            None if timeout is None else real(0.1, 10**6)("timeout", timeout),
            as_given,
        )
