"""The options of `evaluate` and `to_bag`: checked, sorted by whom they concern, and refused if unused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from stepgrid._support import byte_count, listing, one_of, real
from stepgrid.errors import InputError
from stepgrid.harness import HarnessOptions
from stepgrid.measures import PROMPT_OPTIONS, TEXT_SETTINGS, Options
from stepgrid.runtime import BACKENDS, RunOptions
from stepgrid.tasks import Task

SETTING_NAMES = (
    *(option.name for options in (Options, HarnessOptions) for option in fields(options)),
    "backend",
    "memory_budget",
    "disk_budget",
    "timeout",
)
# Tasks share one model and one store, so the other settings hold for all of them.
TASK_SETTING_NAMES = ("limit", *TEXT_SETTINGS, *(option.name for option in fields(HarnessOptions)))
_OF_LM_EVAL = "Only lm-eval's tasks take it."
# For each option that is meant to change numbers, who takes it.
_TAKEN_BY = {
    "limit": "A measure of your own takes it by calling self.limited, and a plain function cannot.",
    **dict.fromkeys(["masked_scoring", *TEXT_SETTINGS], "Only tasks that score or generate text take it."),
    "think_end_token": "Only tasks that generate text take it.",
    **dict.fromkeys(["gen_kwargs", "repeats", "pass_at"], "Only lm-eval's tasks that generate text take it."),
    **dict.fromkeys(PROMPT_OPTIONS, "Only lm-eval's tasks, Choices and TargetLoss take it."),
    "num_fewshot": "Only lm-eval's tasks, Choices and TargetLoss take it, unless they fix their own.",
    **dict.fromkeys(["bootstrap_iters", "metadata"], _OF_LM_EVAL),
    **dict.fromkeys(["random_seed", "numpy_random_seed", "torch_random_seed"], _OF_LM_EVAL),
}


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
        for_every_measure = {
            option.name: rest.pop(option.name) for option in fields(Options) if option.name in rest
        }
        options, harness = Options.checked(**for_every_measure), HarnessOptions.checked(rest)
        if options.limit is not None and harness.samples is not None:
            raise InputError("Give limit or samples, not both.")
        run_options = RunOptions(
            options.dtype, options.masked_scoring, options.batch_size, backend, memory_budget
        )
        return cls(options, harness, disk_budget, timeout, run_options, given)


def refuse_unused_options(settings: Settings, names: Sequence[str], tasks: Sequence[Task]) -> None:
    """`names` are the options that were given for these tasks."""
    given, defaults = _values_of(settings), _values_of(Settings.checked())
    for name in names:
        is_asked_for = name in _TAKEN_BY and given[name] != defaults[name]
        if is_asked_for and not any(_takes(task, name, given[name]) for task in tasks):
            raise InputError(
                f"{name}={given[name]!r:.60} would have no effect on {listing((t.label for t in tasks), 3)}. "
                f"{_TAKEN_BY[name]} Leave it out."
            )


def _values_of(settings: Settings) -> dict[str, Any]:
    return asdict(settings.options) | asdict(settings.harness)


def _takes(task: Task, name: str, value: Any) -> bool:
    settings = task.info.settings
    if name == "num_fewshot":
        return settings.get(name, 0) == value
    if name == "fewshot_random_seed":  # With no shots there is nothing to draw, so any seed is honoured.
        return "num_fewshot" in settings
    return name in settings
