"""Finding a run and a step in the path of a checkpoint."""

import re
from collections.abc import Sequence

_STEP = re.compile(
    r"(?<![a-z])(?:global[-_]?steps?|steps?|checkpoint|ckpt|iter(?:ation)?|(?<=\d-)ba)[-_=]?(\d+)(k(?![a-z]))?",
    re.IGNORECASE,
)
# Beside a step, a name may hold other things that change from one checkpoint to the next.
_ALSO_VARYING = re.compile(
    r"(?<![a-z])(?:(?:epoch|ep|tokens|consumed_samples|(?:val_)?loss|rank)[-_=]?\d[\d.]*[a-z]?|\.(?:ckpt|pt|pth|nemo|gguf|bin)$)",
    re.IGNORECASE,
)
# These names are given to a folder within every run.
_GENERIC = re.compile(
    r"(hf[-_])?(checkpoints?|ckpts?|models?|weights|saves?|outputs?|exports?|converted|merged|adapter|lora|actor|policy)"
    r"([-_]hf)?|hf|huggingface|unsharded|final|best|last|latest|\.*",
    re.IGNORECASE,
)


def step_in(text: str) -> int | None:
    found = _STEP.findall(text)
    return int(found[-1][0]) * (1000 if found[-1][1] else 1) if found else None


def run_in(parts: Sequence[str]) -> tuple[str, ...]:
    """The path as far as the run's name: runs/small/checkpoints/global_step100/hf gives runs/small."""
    stepped = [number for number, part in enumerate(parts) if _STEP.search(part)]
    if stepped:
        rest = re.sub(
            r"([-_.])[-_.]+", r"\1", _STEP.sub("", _ALSO_VARYING.sub("", parts[stepped[-1]]))
        ).strip("-_.")
        parts = [*parts[: stepped[-1]], rest]
    named = [number for number, part in enumerate(parts) if not _GENERIC.fullmatch(part)]
    if not named:
        return tuple(filter(None, parts))
    if stepped:
        return tuple(filter(None, parts[: named[-1] + 1]))
    # With no step, runs/small/final cannot be placed among the steps of runs/small, so it is kept apart.
    return *filter(None, parts[: named[-1]]), "-".join(filter(None, parts[named[-1] :]))


def names_apart(runs: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """The shortest endings that tell runs apart. A path that is the end of another is taken for that one."""
    whole = {run: max((other for other in runs if other[-len(run) :] == run), key=len) for run in runs}
    distinct = set(whole.values())
    depth = next(
        n for n in range(1, max(map(len, runs)) + 1) if len({run[-n:] for run in distinct}) == len(distinct)
    )
    return {run: "-".join(whole[run][-depth:]) for run in runs}
