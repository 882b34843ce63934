"""What is to be expected of the first steps of published runs."""

from collections.abc import Collection

Run = tuple[str, str, int]  # Family, size and seed.
Labels = tuple[str, str, int, int]  # Those, and the step.


def is_a_shared_start(alike: Collection[Labels], at_step_0: Collection[Run]) -> bool:
    """Whether it is to be expected that these checkpoints are the same.

    Runs may share their start, and a first step with a learning rate of 0 changes nothing. But if a step 1
    equals some run's step 0 and not its own, its run does not descend from the start that it is given.

    Args:
        at_step_0: The runs whose step 0 could be compared.
    """
    starts = {labels[:3] for labels in alike if labels[3] == 0}
    strays = [
        labels for labels in alike if labels[3] == 1 and labels[:3] in at_step_0 and labels[:3] not in starts
    ]
    return all(labels[3] <= 1 for labels in alike) and not (starts and strays)
