"""What is known of common tasks and metrics by name, for results that do not say it themselves."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stepgrid.labels import plain_label

RENAMED_METRICS = {"ppl": "perplexity", "ppl_stderr": "perplexity_stderr"}

_HIGHER = re.compile(
    r"acc(?!um|el)|(val|eval|test|train)_acc|em$|exact|f1|mcc|mc\d|bleu|rouge|chrf|pass@|gold_prob|margin$"
)
_LOWER = re.compile(
    r"(.*[\W_])?(loss|nll|ppl|bpb)([\W_](?!scal|weight|coef).*)?$|.*perplexity|bits_per_|likelihood_diff|pct_stereotype|ter$"
)

# Tasks of multiple choice, by their number of choices. ARC has four in all but a handful of items.
_CHOICES = {
    2: r"blimp(_.+)?|piqa|winogrande|wsc|wsc273|boolq|copa|rte|wic|wnli|qnli|qqp|mrpc|sst2?|xcopa(_..)?|"
    r"xwinograd(_..)?|xstorycloze(_..)?|storycloze(_\d+)?|agreement",
    3: r"cb|mnli(_mismatch(ed)?)?|anli(_r\d)?|xnli(_..)?|social_iqa|siqa|pubmedqa",
    4: r"arc_(easy|challenge)|hellaswag|swag|openbookqa|sciq|logiqa2?|race|medmcqa|belebele(_.+)?|"
    r"hendryckstest-.+|mmlu(?!_pro|.*(generative|cot|flan|llama))(_.+)?",
    5: r"commonsense_qa|mathqa",
}

# The twelve phenomena of Warstadt et al. 2020. The data's `linguistics_term` has a thirteenth value,
# s-selection, whose two paradigms the paper counts as argument structure.
_BLIMP_PHENOMENA = {
    "anaphor agreement": r"anaphor_.+",
    "argument structure": r"animate_subject_.+|causative|drop_argument|inchoative|(in)?transitive|passive_\d",
    "binding": r"principle_a_.+",
    "control/raising": r".+_(raising|raising_\d)",
    "determiner-noun agreement": r"determiner_noun_.+",
    "ellipsis": r"ellipsis_.+",
    "filler-gap": r"wh_(questions|vs_that)_.+",
    "irregular forms": r"irregular_past_participle_.+",
    "island effects": r".+_island(_.+)?|coordinate_structure_constraint_.+",
    "NPI licensing": r".*npi_.+",
    "quantifiers": r".+_quantifiers_\d",
    "subject-verb agreement": r"distractor_agreement_.+|.+_subject_verb_agreement_\d",
}
_IN_USUAL_GROUP = re.compile(
    r"(blimp_nl|blimp|mmlu|hendrycksTest|crows_pairs_english|crows_pairs_french)[-_].+"
)


def blimp_phenomenon(task: str) -> str | None:
    """Of one of BLiMP's 67 paradigms, even under a label such as `grammar/blimp_passive_1`."""
    found = re.fullmatch(r"(?:.+/)?blimp_(?!nl_)(.+)", plain_label(task).lower())  # nl is Dutch.
    pairs = _BLIMP_PHENOMENA.items()
    return (
        None
        if not found
        else next((name for name, paradigms in pairs if re.fullmatch(paradigms, found[1])), None)
    )


def usual_group_of(task: str) -> str | None:
    """With the task's settings. lm-eval 0.3 records no groups."""
    found = _IN_USUAL_GROUP.fullmatch(name := plain_label(task))
    return found[1] + task.removeprefix(name) if found else None


def chance_of(task: str) -> float | None:
    name = plain_label(task).lower()
    return next((1 / count for count, names in _CHOICES.items() if re.fullmatch(names, name)), None)


def directions_of(metrics: Iterable[str], stated: Mapping[str, Any]) -> dict[str, bool]:
    """Whether higher is better. Tables and lm-eval 0.3 do not say, so the usual metrics are known by name."""
    directions = {}
    for name in (name for name in metrics if "_stderr" not in name):
        if isinstance(stated.get(name), bool):
            directions[name] = stated[name]
        elif _HIGHER.match(name.lower()) or _LOWER.match(name.lower()):
            directions[name] = not _LOWER.match(name.lower())
    return directions
