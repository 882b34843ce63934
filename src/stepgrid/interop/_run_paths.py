"""Finding a run and a step in the path of a checkpoint."""

import re
from collections.abc import Sequence

ACCELERATES_SAVE = re.compile(r"(?<![^/\\])checkpoints[/\\]checkpoint_\d+(?![^/\\])")
_STEP = re.compile(
    # In "1000steps-2e-5", the word follows its number, and the next number is something else.
    r"(?<![a-z])(?<!warmup[-_])(?<!max[-_])(?:global[-_]?steps?|(?<!\d)(?<!\d[-_])steps|step|checkpoint(?:_\d+(?=_\d))?|ckpt|iter(?:ation)?|(?<=\d-)ba)"
    r"[-_=]?(?P<number>\d+(?:\.\d+(?=[km]))?)(?P<unit>[km])?(?![a-z\d]|\.\d)",
    re.IGNORECASE,
)
_UNITS = {"": 1, "k": 10**3, "m": 10**6}
# Beside a step, a name may hold other things that change from one checkpoint to the next.
_ALSO_VARYING = re.compile(
    r"(?<![a-z])(?:(?:epoch|ep|tokens?|consumed_samples|(?:val_)?loss)[-_=]?\d[\d.]*[a-z]?|rank\d+(?=\.pt))"
    r"|\.(?:ckpt|pt|pth|nemo|gguf|bin)$",
    re.IGNORECASE,
)
_TOKENS_AT_END = re.compile(r"(?<=[km])-[\d.]+[bt]$", re.IGNORECASE)  # As in "step-240k-503b".
# These names are given to a folder within every run.
_GENERIC = re.compile(
    r"(hf[-_])?(checkpoints?|ckpts?|models?|weights|saves?|outputs?|exports?|converted|merged|adapter|lora|actor|policy|pretrained_model|pytorch_model)"
    r"([-_]hf)?|hf|huggingface|unsharded|final|best|last|latest|\.*",
    re.IGNORECASE,
)


def step_in(text: str) -> int | None:
    found = list(_STEP.finditer(text))
    return round(float(found[-1]["number"]) * _UNITS[(found[-1]["unit"] or "").lower()]) if found else None


def without_step(name: str) -> str:
    """What the names of a run's checkpoints have in common."""
    rest = _STEP.sub("", _ALSO_VARYING.sub("", _TOKENS_AT_END.sub("", name)))
    return re.sub(r"([-_.])[-_.]+", r"\1", rest).strip("-_.")


def run_in(parts: Sequence[str]) -> tuple[str, ...]:
    """The path as far as the run's name: runs/small/checkpoints/global_step100/hf gives runs/small."""
    stepped = [number for number, part in enumerate(parts) if _STEP.search(part)]
    variants = []  # A step's folder can hold several models, such as an average of the weights.
    if stepped:
        variants = [part for part in parts[stepped[-1] + 1 :] if not _GENERIC.fullmatch(part)]
        parts = [*parts[: stepped[-1]], without_step(parts[stepped[-1]])]
    named = [number for number, part in enumerate(parts) if not _GENERIC.fullmatch(part)]
    if not named:
        return tuple(filter(None, parts))
    if stepped:
        return *filter(None, parts[: named[-1]]), "-".join([parts[named[-1]], *variants])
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
