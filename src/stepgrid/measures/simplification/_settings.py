"""All that defines a reward. No torch."""

from dataclasses import dataclass, replace
from typing import Any

from stepgrid._support import as_list, flag, one_of, real
from stepgrid.errors import InputError

TOTALS = ("logsum", "product")
MAX_TOKENS = 90  # of a source, and of a rewrite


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
