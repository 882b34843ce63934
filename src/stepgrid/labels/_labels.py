"""The four labels of a checkpoint: where they come from, and how they are shown."""

from collections.abc import Collection, Mapping
from typing import Any

from stepgrid._support import as_list, whole_number
from stepgrid.errors import InputError
from stepgrid.labels._hyperparameters import PREFIX, family_label, unknown_option

UNNAMED = "unknown"  # The label that is stored where none was given, as often for a size. It is not shown.
_DEFAULTS = {"size": UNNAMED, "seed": 0, "step": 0}
LABELS = ("family", "size", "seed", "step")


def plain_label(task: str) -> str:
    """A task's label without its settings: arc_easy for `arc_easy[limit=5]`."""
    return task.partition("[")[0]


def model_name(family: str, size: str) -> str:
    """Such as 'pythia 14m'."""
    return " ".join(label for label in (family, size) if label != UNNAMED) or "model"


def run_name(family: str, size: str, seed: int) -> str:
    """Such as pythia/14m/seed0."""
    return "/".join([*(label for label in (family, size) if label != UNNAMED), f"seed{seed}"])


def step_name(family: str, size: str, seed: int, step: int) -> str:
    """Such as pythia/14m/seed0/step1000."""
    return f"{run_name(family, size, seed)}/step{step}"


def step_id(family: str, size: str, seed: int, step: int) -> str:
    """As `step_name`, but always with four parts. Keys and stored values hold it, so it must not change."""
    return f"{family}/{size}/seed{seed}/step{step}"


class Labelling:
    """An argument selects among the checkpoints if they vary in it, and otherwise labels them all.

    Attributes:
        selectors: The arguments that select, by name, apart from hyperparameters.
        hyperparameters: The selector of each other placeholder, or None.
    """

    def __init__(self, given: Mapping[str, Any], varying: Collection[str], default_family: str) -> None:
        others = [name for name in varying if name not in LABELS]
        plain_names = {PREFIX + name: name for name in others}
        given = {plain_names.get(name, name): value for name, value in given.items()}
        if strays := [name for name in given if name not in (*LABELS, *others)]:
            raise unknown_option(strays[0], others)
        self.selectors = {name: given.get(name) for name in LABELS if name in varying}
        self.hyperparameters = {name: given.get(name) for name in others}
        defaults = {"family": default_family, **_DEFAULTS}
        self._fixed: dict[str, Any] = {
            name: defaults[name] if given.get(name) is None else one_label(name, given[name])
            for name in LABELS
            if name not in varying
        }

    def labels_of(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Given what fills the placeholders."""
        labels = self._fixed | {name: value for name, value in values.items() if name in LABELS}
        hyperparameters = {name: values[name] for name in self.hyperparameters}
        return labels | {"family": family_label(labels["family"], hyperparameters)}


def one_label(name: str, value: Any) -> Any:
    values = as_list(name, value)
    if len(values) > 1:
        raise InputError(
            f"{name}={value!r} would give one checkpoint several labels. "
            f"Give one value, or put {{{name}}} in the template."
        )
    if name in ("seed", "step"):
        return whole_number(name, values[0])
    if not str(values[0]).strip():
        raise InputError(f"{name} is empty. Give a name, or leave it out.")
    return str(values[0])
