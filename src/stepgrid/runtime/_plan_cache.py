"""Tokenizers, and the plans that were made with them. None of it depends on any weights."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

_TOKENIZERS_KEPT = 4


@dataclass
class TokenizerPlans:
    """One tokenizer, and all that has been worked out with it."""

    tokenizer: Any
    values: dict[Hashable, Any] = field(default_factory=dict)


class PlanCache:
    def __init__(self) -> None:
        self.of_token_ids = TokenizerPlans(tokenizer=None)  # For work that needs no tokenizer.
        self._recent: OrderedDict[Hashable, TokenizerPlans] = OrderedDict()

    def of_tokenizer(self, key: Hashable, load_tokenizer: Callable[[], Any]) -> TokenizerPlans:
        self._recent[key] = plans = self._recent.pop(key, None) or TokenizerPlans(load_tokenizer())
        if len(self._recent) > _TOKENIZERS_KEPT:
            self._recent.popitem(last=False)
        return plans


class RecentPlans:
    """One task's plans on one checkpoint. It reuses those of the last checkpoint, and keeps only its own.

    So a measure that scores other texts at every step does not fill the memory.
    """

    def __init__(self, plans: TokenizerPlans, key: Hashable) -> None:
        self._earlier: dict[Hashable, Any] = plans.values.get(key, {})
        self._own: dict[Hashable, Any] = {}
        plans.values[key] = self._own

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        if (plan := self._own.get(key)) is None:
            plan = self._own[key] = self._earlier.pop(key, None) or build()
        return plan


def remembered(values: dict[Any, Any], key: Hashable, build: Callable[[], T]) -> T:
    if key not in values:
        values[key] = build()
    return values[key]
