"""The options of `evaluate` and `to_bag`, checked and sorted by whom they concern."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from stepgrid._support import byte_count, one_of, real
from stepgrid.errors import InputError
from stepgrid.harness import HarnessOptions
from stepgrid.measures.private_api import TEXT_SETTINGS, Options
from stepgrid.runtime import BACKENDS, RunOptions

SETTING_NAMES = (
    *(own.name for options in (Options, HarnessOptions) for own in fields(options)),
    "backend",
    "memory_budget",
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
    run_options: RunOptions  # For the runtime.
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)  # As the user wrote them all.

    def with_changes(self, changes: Mapping[str, Any]) -> "Settings":
        """For one task. `changes` are among `TASK_SETTING_NAMES`."""
        return Settings.checked(**{**self.given, **changes})

    @classmethod
    def checked(cls, **given: Any) -> "Settings":
        rest = dict(given)

        def take(name: str, check: Callable[[str, Any], Any]) -> Any:
            value = rest.pop(name, None)
            return None if value is None else check(name, value)

        disk_budget, memory_budget = take("disk_budget", byte_count), take("memory_budget", byte_count)
        backend, timeout = take("backend", one_of(*BACKENDS)), take("timeout", real(0.1, 10**6))
        for_every_measure = {own.name: rest.pop(own.name) for own in fields(Options) if own.name in rest}
        options, harness = Options.checked(**for_every_measure), HarnessOptions.checked(rest)
        if options.limit is not None and harness.samples is not None:
            raise InputError("Give limit or samples, not both.")
        run_options = RunOptions(
            options.dtype, options.masked_scoring, options.batch_size, backend, memory_budget
        )
        return cls(options, harness, disk_budget, timeout, run_options, given)
