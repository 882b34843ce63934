"""The options of `evaluate` and `to_bag`, checked and sorted by whom they concern."""

from dataclasses import dataclass, fields
from typing import Any

from stepgrid._support import byte_count, real
from stepgrid.errors import InputError
from stepgrid.harness import HarnessOptions
from stepgrid.measures.private_api import Options


@dataclass(frozen=True)
class Settings:
    options: Options  # For every measure.
    harness: HarnessOptions  # For lm-eval's tasks.
    disk_budget: int | None  # In bytes.
    timeout: float | None  # Seconds for each cell.

    @classmethod
    def checked(
        cls, *, disk_budget: str | float | None = None, timeout: float | None = None, **given: Any
    ) -> "Settings":
        for_every_measure = {
            field.name: given.pop(field.name) for field in fields(Options) if field.name in given
        }
        options, harness = Options.checked(**for_every_measure), HarnessOptions.checked(given)
        if options.limit is not None and harness.samples is not None:
            raise InputError("Give limit or samples, not both.")
        return cls(
            options,
            harness,
            None if disk_budget is None else byte_count("disk_budget", disk_budget),
            None if timeout is None else real(0.1, 10**6)("timeout", timeout),
        )
