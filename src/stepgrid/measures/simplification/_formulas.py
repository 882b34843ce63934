"""The settings of a reward, its scores and guardrails that need no model, and the total."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from stepgrid._support import as_list, flag, one_of, real
from stepgrid.errors import InputError
from stepgrid.measures.simplification._english import STOP_WORDS, grade, words

TOTALS = ("logsum", "product")
MAX_TOKENS = 90  # of a source, and of a rewrite
UNTRAINED_DISCRIMINATOR = 0.2
_EASY_GRADE = 4


@dataclass(frozen=True)
class RewardSettings:
    coverage_model: Any = "FacebookAI/roberta-base"
    fluency_model: Any = "openai-community/gpt2"
    entity_model: Any = "dslim/bert-base-NER"
    discriminator_model: Any = None  # a trained one
    total: str = "logsum"
    guardrail_weight: float = 1.0
    rescale_coverage: bool = False
    exempt_entities: tuple[str, ...] = ()

    def with_options(
        self, total: Any, guardrail_weight: Any, rescale_coverage: Any, exempt: Any
    ) -> "RewardSettings":
        checked = replace(
            self,
            total=one_of(*TOTALS)("total", total),
            guardrail_weight=real()("guardrail_weight", guardrail_weight),
            rescale_coverage=flag("rescale_coverage", rescale_coverage),
            exempt_entities=tuple(sorted(as_list("exempt_entities", exempt))) if exempt else (),
        )
        if checked.total == "product" and checked.guardrail_weight != 1:
            raise InputError("A product has no weights, so guardrail_weight does not apply. Leave it out.")
        return checked

    @property
    def models(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_model") and value}


WEIGHTS = {"coverage": 2, "syntactic": 4, "lexical": 2, "fluency": 1, "discriminator": 1}
GUARDRAILS = ("length_guardrail", "repetition_guardrail", "entity_guardrail")  # 1 when tripped


def ramp(value: float, target: float) -> float:
    """Up to 1 at the target, and slowly down past it."""
    scale = target + 0.001
    return _clip(value / scale if value <= target else 1 - 0.25 * (value - target) / scale, 0, 1)


def syntactic(source: str, rewrite: str) -> float:
    return syntactic_score(grade(source), grade(rewrite))


def syntactic_score(before: float, after: float) -> float:
    """A source that is already easy has nothing to drop, so it scores in full by staying easy."""
    if before <= _EASY_GRADE:
        reached = float(after <= _EASY_GRADE)
    else:
        reached = ramp(before - after, (before - 3) / 2 if before <= 12 else 4.5 + 0.83 * (before - 12))
    return 0.05 + 0.95 * max(0.02, reached)


def lexical(source: str, rewrite: str) -> float:
    from wordfreq import zipf_frequency

    before, after = _content_words(source), _content_words(rewrite)
    removed = [zipf_frequency(word, "en", "large") for word in before - after]
    added = [zipf_frequency(word, "en", "large") for word in after - before]
    return lexical_score(math.floor(0.15 * source.count(" ")), removed, added)


def lexical_score(swaps: int, removed: Sequence[float], added: Sequence[float]) -> float:
    """From Zipf frequencies. However short the source, one swap is expected, so no score comes free."""
    swaps, shift = max(1, swaps), 0.0
    if removed and added:
        made = min(swaps, len(removed))
        shift = (fmean(sorted(added)[:made]) - fmean(sorted(removed)[:made])) * made / swaps
    return 0.3 + 0.7 * max(0.05, ramp(shift, 0.4))


def coverage_score(ratios: Sequence[float]) -> float:
    return sum(ratios) / (len(ratios) + 0.1)


def fluency_score(source_loss: float, rewrite_loss: float) -> float:
    return _clip(1 + (source_loss - rewrite_loss) / 1.3, 0.001, 1)


def length_guardrail(source: str, rewrite: str) -> float:
    before, after = source.count(" "), rewrite.count(" ")
    return float(not rewrite.strip() or not 6 * before <= 10 * after <= 13 * before)


def repetition_guardrail(source: str, rewrite: str) -> float:
    found = words(rewrite)
    trigrams = [t for t in zip(found, found[1:], found[2:], strict=False) if not STOP_WORDS.issuperset(t)]
    return float(len(set(trigrams)) < len(trigrams))


def total(parts: Mapping[str, float], method: str, guardrail_weight: float) -> float:
    if method == "product":
        return math.prod(parts[name] for name in WEIGHTS) * math.prod(1 - parts[name] for name in GUARDRAILS)
    clipped = {name: _clip(value, 0.0001, 0.9999) for name, value in parts.items()}
    scores = sum(weight * math.log(clipped[name]) for name, weight in WEIGHTS.items())
    return scores + guardrail_weight * sum(math.log(1 - clipped[name]) for name in GUARDRAILS)


def _content_words(text: str) -> set[str]:
    return {
        word
        for word in words(text)
        if 1 < len(word) <= 30
        and word not in STOP_WORDS
        and any(map(str.isalpha, word))
        and not {"'", "\u2019"} & set(word)
    }


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
