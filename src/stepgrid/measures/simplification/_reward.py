"""The whole reward: five scores, three guardrails and their total."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from stepgrid._support import nearest
from stepgrid.checkpoints import fetch_named
from stepgrid.errors import InputError, RunError
from stepgrid.measures.simplification import _formulas
from stepgrid.measures.simplification._formulas import RewardSettings
from stepgrid.measures.simplification._judges import (
    NUMBER,
    Coverage,
    Discriminator,
    Entities,
    Fluency,
    new_entities,
)
from stepgrid.weights import kind_of, load_config, load_model, load_tokenizer

Pairs = Sequence[tuple[str, str]]  # each a source and its rewrite

# For each setting: what its model must be, how its architectures' names end, and its judge.
_ROLES = {
    "coverage_model": ("a masked language model", "MaskedLM", Coverage),
    "fluency_model": ("a causal language model", "CausalLM", Fluency),
    "entity_model": ("a token classifier", "TokenClassification", Entities),
    "discriminator_model": ("a trained classifier", "SequenceClassification", Discriminator),
}


def model_versions(settings: RewardSettings) -> dict[str, str]:
    """Checks each model's config, and downloads no weights."""
    versions = {}
    for role, name in settings.models.items():
        with fetch_named(name, weights=False) as fetched:
            config, versions[role] = load_config(fetched), fetched.version
        wanted, ending, _ = _ROLES[role]
        if ending.endswith("LM"):
            suits = kind_of(config) == ending.removesuffix("LM").lower()
        else:
            suits = any(architecture.endswith(ending) for architecture in config.architectures or [])
        if not suits:
            raise InputError(f"{role} must be {wanted}, and {name} is not.")
        if role == "entity_model":
            kinds = sorted({NUMBER, *(tag.rpartition("-")[2] for tag in config.id2label.values())} - {"O"})
            if unknown := sorted(set(settings.exempt_entities) - set(kinds)):
                raise InputError(
                    f"{name} finds no entities of the kind {unknown[0]!r}. {nearest(unknown[0], kinds)}"
                )
    return versions


class Reward:
    def __init__(self, settings: RewardSettings, versions: dict[str, str], device: torch.device) -> None:
        self._settings = settings
        judges: dict[str, Any] = {}
        for role, name in settings.models.items():
            with fetch_named(name) as fetched:
                if fetched.version != versions[role]:
                    raise RunError(f"{name} has changed since the work began. Run again.")
                _, ending, judge = _ROLES[role]
                model = load_model(fetched, device, automatic=getattr(transformers, f"AutoModelFor{ending}"))
                judges[role] = judge(model, load_tokenizer(fetched))
        self._judges = judges
        self.discriminator: Discriminator | None = judges.get("discriminator_model")
        self.seconds: dict[str, float] = {}  # that each part took in the last call

    def __call__(self, pairs: Pairs) -> list[dict[str, float]]:
        """Each pair's parts, and their total as `reward`."""
        parts: dict[str, Callable[[Pairs], list[float]]] = {
            "coverage": self._coverage,
            "syntactic": _each(_formulas.syntactic),
            "lexical": _each(_formulas.lexical),
            "fluency": self._fluency,
            "discriminator": self._discriminator,
            "length_guardrail": _each(_formulas.length_guardrail),
            "repetition_guardrail": _each(_formulas.repetition_guardrail),
            "entity_guardrail": self._entity_guardrail,
        }
        distinct = list(dict.fromkeys(pairs))
        scores: dict[tuple[str, str], dict[str, float]] = {pair: {} for pair in distinct}
        for name, part in parts.items():
            began = time.perf_counter()
            for pair, value in zip(distinct, part(distinct), strict=True):
                if not math.isfinite(value):
                    raise RunError(f"The {name} model gave NaN: its weights have diverged or are corrupt.")
                scores[pair][name] = value
            self.seconds[name] = time.perf_counter() - began
        method, weight = self._settings.total, self._settings.guardrail_weight
        return [{"reward": _formulas.total(scores[pair], method, weight), **scores[pair]} for pair in pairs]

    def _coverage(self, pairs: Pairs) -> list[float]:
        scores = self._judges["coverage_model"](pairs)
        if not self._settings.rescale_coverage:
            return scores
        unaided = _by_item(self._judges["coverage_model"], [(source, "") for source, _ in pairs])
        floors = [unaided[source, ""] for source, _ in pairs]
        return [max(0, (score - floor) / (1 - floor)) for score, floor in zip(scores, floors, strict=True)]

    def _fluency(self, pairs: Pairs) -> list[float]:
        losses = _by_item(self._judges["fluency_model"], [text for pair in pairs for text in pair])
        return [_formulas.fluency_score(losses[source], losses[rewrite]) for source, rewrite in pairs]

    def _discriminator(self, pairs: Pairs) -> list[float]:
        if self.discriminator is None:
            return [_formulas.UNTRAINED_DISCRIMINATOR] * len(pairs)
        return self.discriminator([rewrite for _, rewrite in pairs])

    def _entity_guardrail(self, pairs: Pairs) -> list[float]:
        found = _by_item(self._judges["entity_model"], [text for pair in pairs for text in pair])
        exempt = self._settings.exempt_entities
        return [float(bool(new_entities(a, found[a], found[b], exempt))) for a, b in pairs]


def _each(part: Callable[[str, str], float]) -> Callable[[Pairs], list[float]]:
    return lambda pairs: [part(*pair) for pair in pairs]


def _by_item(judge: Callable[[list[Any]], list[Any]], items: list[Any]) -> dict[Any, Any]:
    distinct = list(dict.fromkeys(items))
    return dict(zip(distinct, judge(distinct), strict=True))
