"""How runs and checkpoints are named in messages and legends."""

UNNAMED = "unknown"  # The label that is stored where none was given, as often for a size. It is not shown.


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
