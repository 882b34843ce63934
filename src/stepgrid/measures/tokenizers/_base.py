"""What every measure of a tokenizer shares."""

import math
from abc import abstractmethod
from typing import Any

from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.tokenizers._pieces import Pieces


class TokenizerMeasure(Measure):
    """It loads no weights, and is worked out once for each tokenizer."""

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        def measure() -> Result:
            pieces = Pieces(checkpoint.tokenizer)
            result = self._measure(pieces)
            return Result({**(result.metrics or {}), "vocabulary_size": len(pieces.spellings)}, result.items)

        return checkpoint.per_tokenizer("result", measure)

    def _description(self, label: str, **details: Any) -> Description:
        return Description(label=label, follows=[], content=self.prepared, needs_weights=False, **details)

    @abstractmethod
    def _measure(self, pieces: Pieces) -> Result: ...


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan
