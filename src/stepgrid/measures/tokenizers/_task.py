"""The task that every measure of a tokenizer becomes."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from stepgrid._support import digest
from stepgrid.measures._options import Options
from stepgrid.measures._task import Outcome, Task
from stepgrid.measures.tokenizers._pieces import Pieces
from stepgrid.results._records import TaskInfo

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject


class TokenizerTask(Task):
    """`measure(pieces, data)`, worked out once for each tokenizer. `data` is what JSON can hold."""

    needs_weights = False

    def __init__(
        self,
        label: str,
        measure: Callable[[Pieces, Any], Outcome],
        data: Any,
        higher_is_better: Mapping[str, bool],
        options: Options | None = None,
    ) -> None:
        """`options` is left out where `limit` does not apply."""
        settings, variant = options.settings("limit") if options else ({}, {})
        key = digest(measure.__name__, settings, data)
        self.info = TaskInfo(label, key, settings, variant, None, higher_is_better)
        self._measure, self._data = measure, data

    def run(self, subject: "Subject") -> Outcome:
        pieces = subject.per_tokenizer("pieces", lambda: Pieces(subject.tokenizer))
        outcome = subject.per_tokenizer(self.info.key, lambda: self._measure(pieces, self._data))
        return Outcome(outcome.metrics | {"vocabulary_size": len(pieces.spellings)}, dict(outcome.items))


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
