"""The row of each public suite, and what is to be expected of the first steps of its runs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from stepgrid.labels import UNNAMED, family_label

_2M, _4M, _8M = 2**21, 2**22, 2**23
PYTHIA_STEPS = (0, *(2**n for n in range(10)), *range(1000, 143_001, 1000))
MULTIBERTS_STEPS = (*range(0, 200_001, 20_000), *range(300_000, 2_000_001, 100_000))
_CRFM_STEPS = (
    *range(0, 100, 10),
    *range(100, 2000, 50),
    *range(2000, 20_000, 100),
    *range(20_000, 400_001, 1000),
)
_PYTHIA_PARAMS = {
    "14m": 14_067_712,
    "31m": 30_494_720,
    "70m": 70_426_624,
    "160m": 162_322_944,
    "410m": 405_334_016,
    "1b": 1_011_781_632,
    "1.4b": 1_414_647_808,
    "2.8b": 2_775_208_960,
    "6.9b": 6_857_302_016,
    "12b": 11_846_072_320,
}
_PYTHIA_SIZES = list(_PYTHIA_PARAMS)
# Family, suffix of the repo's name, sizes, steps, seeds. Three v0 models trained on batches twice
# as large, but their branches count double too, so a step is 2M tokens throughout.
_PYTHIA = [
    ("pythia", "", _PYTHIA_SIZES, PYTHIA_STEPS, (0,)),
    ("pythia", "-seed{seed}", _PYTHIA_SIZES[:5], PYTHIA_STEPS, range(1, 10)),
    ("pythia-deduped", "-deduped", _PYTHIA_SIZES, PYTHIA_STEPS, (0,)),
    ("pythia-v0", "-v0", _PYTHIA_SIZES[2:], PYTHIA_STEPS[11:], (0,)),
    ("pythia-deduped-v0", "-deduped-v0", _PYTHIA_SIZES[2:], PYTHIA_STEPS[11:], (0,)),
    ("pythia-data-seed", "-data-seed{seed}", ["160m"], PYTHIA_STEPS, range(1, 4)),
    ("pythia-weight-seed", "-weight-seed{seed}", ["160m"], PYTHIA_STEPS, range(1, 4)),
]
# Family, size, repo, parameters, and tokens a step in each stage. Steps restart at every stage.
_OLMO = [
    ("olmo", "1b", "OLMo-1B-hf", 1_177_000_000, [_4M]),
    ("olmo", "7b", "OLMo-7B-hf", 6_888_000_000, [4_423_680]),  # as its branch names imply
    ("olmo-0424", "7b", "OLMo-7B-0424-hf", None, [_4M]),
    ("olmo2", "1b", "OLMo-2-0425-1B", 1_485_000_000, [_2M, _2M]),
    ("olmo2", "7b", "OLMo-2-1124-7B", 7_299_000_000, [_4M, _4M]),
    ("olmo2", "13b", "OLMo-2-1124-13B", 13_716_000_000, [_8M, _8M]),
    ("olmo2", "32b", "OLMo-2-0325-32B", None, [_8M, _8M]),
    ("olmo3", "7b", "Olmo-3-1025-7B", None, [_4M, _2M, _4M]),
    ("olmo3", "32b", "Olmo-3-1125-32B", None, [_8M, _4M, _8M]),
    ("olmoe", "1b-7b", "OLMoE-1B-7B-0924", None, [_4M]),
]
# An ingredient is a run of its own. An average of several, such as ingredient1+2, is no step of any of them.
_OLMO_STEP = r"(?:ingredient(?:(?P<seed>\d+)|(?P<merged>\d+(?:\+\d+)+))-)?step(?P<step>\d+)(?:-tokens\d+B)?"
# Size, parameters, steps between checkpoints, last step, tokens a step.
_SMOLLM2 = [
    ("135M", 134_500_000, 240_000, 1_920_000, 1_048_576),
    ("360M", 361_800_000, 160_000, 2_560_000, 1_572_864),
    ("1.7B", 1_711_000_000, 125_000, 5_125_000, _2M),
]
# Family, prefix of its branches, tokens a step. Stages 1 to 3 count on; long-context ones restart.
_SMOLLM3 = [
    ("smollm3", r"stage\d", 2_359_296),
    ("smollm3-lc-4k-to-32k", "lc-4k-to-32k", None),
    ("smollm3-lc-32k-to-64k", "lc-32k-to-64k", None),
]
_CRFM_SEEDS = (21, 49, 81, 343, 777)
_CRFM = [
    ("small", 124_400_000, ("alias", "battlestar", "caprica", "darkmatter", "expanse")),
    ("medium", 354_800_000, ("arwen", "beren", "celebrimbor", "durin", "eowyn")),
]
_ETTIN_SIZES = ("17m", "32m", "68m", "150m", "400m", "1b")
# The suffix of a family, and its tags' prefix.
_ETTIN_PHASES = {"": "step", "-ext": "ext", "-decay": "decay"}
Run = tuple[str, str, int]  # Family, size and seed.
Labels = tuple[str, str, int, int]  # Those, and the step.


@dataclass(frozen=True)
class Series:
    """Runs of one family and size whose checkpoints are named alike.

    With `steps`, `repo` and `revision` are templates over `seed` and `step`. Without, the steps
    are irregular: `revision` is then a pattern for the repo's refs, with a group `step` and
    perhaps a group `seed`. Any other group that matches is a hyperparameter.
    """

    family: str
    size: str
    repo: str
    revision: str
    steps: Sequence[int] | None = None
    seeds: Sequence[int] = (0,)
    params: int | None = None
    tokens_per_step: int | None = None
    step_unit: int = 1  # the publisher's names count steps in this unit
    masked: bool = False

    def labels_of_ref(self, ref: str) -> dict[str, Any] | None:
        """The family, seed and step, or None if the ref is not of this series."""
        if not (found := re.fullmatch(self.revision, ref)):
            return None
        groups = {name: text for name, text in found.groupdict().items() if text}
        seed, step = int(groups.pop("seed", self.seeds[0])), int(groups.pop("step"))
        return {"family": family_label(self.family, groups), "seed": seed, "step": step}


_ROWS = [
    *(
        Series(
            family,
            size,
            f"EleutherAI/pythia-{size}{suffix}",
            "step{step}",
            steps,
            seeds,
            _PYTHIA_PARAMS[size],
            _2M,
        )
        for family, suffix, sizes, steps, seeds in _PYTHIA
        for size in sizes
    ),
    Series(
        "multiberts",
        "base",
        "google/multiberts-seed_{seed}-step_{step}k",
        "main",
        MULTIBERTS_STEPS,
        seeds=range(5),
        params=110_000_000,
        tokens_per_step=131_072,
        step_unit=1000,
        masked=True,
    ),
    *(
        Series(
            family if stage == 1 else f"{family}-stage{stage}",
            size,
            f"allenai/{repo}",
            ("(?:stage1-)?" if stage == 1 else f"stage{stage}-") + _OLMO_STEP,
            params=params,
            tokens_per_step=tokens,
        )
        for family, size, repo, params, stages in _OLMO
        for stage, tokens in enumerate(stages, start=1)
    ),
    *(
        Series(
            "smollm2",
            size.lower(),
            f"HuggingFaceTB/SmolLM2-{size}-intermediate-checkpoints",
            "step-{step}",
            range(every, last + 1, every),
            params=params,
            tokens_per_step=tokens,
        )
        for size, params, every, last, tokens in _SMOLLM2
    ),
    *(
        Series(
            family,
            "3b",
            "HuggingFaceTB/SmolLM3-3B-checkpoints",
            rf"{prefix}-step-(?P<step>\d+)",
            params=3_075_000_000,
            tokens_per_step=tokens,
        )
        for family, prefix, tokens in _SMOLLM3
    ),
    *(
        Series(
            "crfm",
            size,
            f"stanford-crfm/{name}-gpt2-{size}-x{seed}",
            "checkpoint-{step}",
            _CRFM_STEPS,
            seeds=(seed,),
            params=params,
            tokens_per_step=524_288,
        )
        for size, params, names in _CRFM
        for seed, name in zip(_CRFM_SEEDS, names, strict=True)
    ),
    *(
        Series(
            f"parc-{kind}",
            UNNAMED,
            f"jmichaelov/parc-{kind}-seed{seed}",
            r"checkpoint-(?P<step>\d+)",
            seeds=(seed,),
        )
        for kind in ("pythia", "mamba", "rwkv")
        for seed in range(6)
    ),
    *(
        Series(
            f"hubble-{tokens}-{data}",
            size,
            f"allegrolab/hubble-{size}-{tokens}_toks-{data}-hf",
            r"step(?P<step>\d+)",
        )
        for tokens in ("100b", "500b")
        for data in ("standard", "perturbed")
        for size in ("1b", "8b")
    ),
    *(
        Series(
            f"ettin-{kind}{suffix}",
            size,
            f"jhu-clsp/ettin-{kind}-{size}",
            rf"{prefix}(?P<step>\d+)",
            masked=kind == "encoder",
        )
        for kind in ("encoder", "decoder")
        for suffix, prefix in _ETTIN_PHASES.items()
        for size in _ETTIN_SIZES
    ),
    Series("olmo3-think", "7b", "allenai/Olmo-3-7B-Think", r"step_(?P<step>\d+)"),
]

SUITES = {
    family: [row for row in _ROWS if row.family == family]
    for family in dict.fromkeys(row.family for row in _ROWS)
}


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
