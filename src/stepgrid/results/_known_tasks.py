"""What is known of common tasks and metrics by name, for results that do not say it themselves."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

RENAMED_METRICS = {"ppl": "perplexity", "ppl_stderr": "perplexity_stderr"}

_HIGHER = re.compile(r"acc|em$|exact|f1|mcc|mc\d|bleu|rouge|chrf")
_LOWER = re.compile(r".*perplexity|ppl$|bits_per_byte|likelihood_diff|pct_stereotype|ter$")

# Tasks of multiple choice, by their number of choices. ARC has four in all but a handful of items.
_CHOICES = {
    2: r"blimp(_.+)?|piqa|winogrande|wsc|wsc273|boolq|copa|rte|wic|wnli|qnli|qqp|mrpc|sst2?|xcopa(_..)?|"
    r"xwinograd(_..)?|xstorycloze(_..)?|storycloze(_\d+)?|agreement",
    3: r"cb|mnli(_mismatch(ed)?)?|anli(_r\d)?|xnli(_..)?|social_iqa|siqa|pubmedqa",
    4: r"arc_(easy|challenge)|hellaswag|swag|openbookqa|sciq|logiqa2?|race|medmcqa|belebele(_.+)?|"
    r"hendryckstest-.+|mmlu(?!_pro|.*(generative|cot|flan|llama))(_.+)?",
    5: r"commonsense_qa|mathqa",
}


def chance_of(task: str) -> float | None:
    name = task.partition("[")[0].lower()
    return next((1 / count for count, names in _CHOICES.items() if re.fullmatch(names, name)), None)


def directions_of(metrics: Iterable[str], stated: Mapping[str, Any]) -> dict[str, bool]:
    """Whether higher is better. Tables and lm-eval 0.3 do not say, so the usual metrics are known by name."""
    directions = {}
    for name in (name for name in metrics if "_stderr" not in name):
        if isinstance(stated.get(name), bool):
            directions[name] = stated[name]
        elif _HIGHER.match(name) or _LOWER.match(name):
            directions[name] = bool(_HIGHER.match(name))
    return directions
