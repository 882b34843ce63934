"""Refusing an option that no task takes, since the results would not be what they were asked to be."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from stepgrid._support import listing
from stepgrid.errors import InputError
from stepgrid.measures.private_api import TEXT_SETTINGS, Task
from stepgrid.sweep._settings import Settings

_OF_LM_EVAL = "Only lm-eval's tasks take it."
# For each option that is meant to change numbers, who takes it.
_TAKEN_BY = {
    "limit": "A measure of your own takes it by calling self.limited, and a plain function cannot.",
    **dict.fromkeys(["masked_scoring", *TEXT_SETTINGS], "Only tasks that score or generate text take it."),
    "think_end_token": "Only tasks that generate text take it.",
    "gen_kwargs": "Only lm-eval's tasks that generate text take it.",
    "num_fewshot": "Only lm-eval's tasks take it, and of those, not one whose config says 0.",
    **dict.fromkeys(["system_instruction", "apply_chat_template", "fewshot_as_multiturn"], _OF_LM_EVAL),
    **dict.fromkeys(["bootstrap_iters", "metadata"], _OF_LM_EVAL),
    **dict.fromkeys(["random_seed", "numpy_random_seed", "torch_random_seed"], _OF_LM_EVAL),
    "fewshot_random_seed": _OF_LM_EVAL,
}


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
