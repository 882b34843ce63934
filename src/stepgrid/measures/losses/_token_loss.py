"""Held-out loss on token ids."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from stepgrid._support import flag, whole_number
from stepgrid.corpora import Windows, open_tokens, require_windows
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.losses._common import (
    TokenValues,
    checked_icl_positions,
    describe_loss,
    icl_scores,
    require_known_ids,
    summed_losses,
)

_DEFAULT_LENGTH = 2048


class TokenLoss(Measure):
    """`loss`, `perplexity` and `bits_per_token` of token ids, which needs no tokenizer.

    N tokens give (N - 1) // sequence_length windows, each scored whole and from no other context.
    `limit` counts windows.

    Args:
        path: A `.bin` of nanoGPT, gigaGPT or llm.c; Megatron's `.bin`, `.idx` or their prefix; or a `.npy`.
        sequence_length: The window.
        token_dtype: Of a file with no index or header. It may be left out where the ids can only be uint16.
        icl, icl_positions, by_token: As in `TextLoss`.
    """

    version = 1
    prepared: Windows

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        sequence_length: int = _DEFAULT_LENGTH,
        token_dtype: str | None = None,
        icl: bool = False,
        icl_positions: Sequence[int] = (50, 500),
        by_token: bool = False,
    ) -> None:
        self._by_token = flag("by_token", by_token)
        self._path, self._dtype = Path(path).expanduser().absolute(), token_dtype
        self._label = open_tokens(self._path, token_dtype).path.stem
        self._length = whole_number("sequence_length", sequence_length, least=1)
        self._icl_positions = checked_icl_positions(icl, icl_positions, self._length)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> Windows:
        file = open_tokens(self._path, self._dtype)
        wanted = self.limited(range(require_windows(file.path, len(file.tokens), self._length)))
        return Windows(file, self._length, np.arange(len(wanted)))

    def describe(self) -> Description:
        return describe_loss(
            {
                "sequence_length": self._length,
                "icl_positions": self._icl_positions,
                "by_token": self._by_token or None,
            },
            defaults={"sequence_length": _DEFAULT_LENGTH},
            label=self._label,
            content=self.prepared.key,
            kinds=["causal", "prefix"],
            context_length=self._length,
        )

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        numbers, nats, icl, arrays = self.prepared.numbers, [], [], []
        for chunk_numbers, rows in self.prepared.chunks():
            require_known_ids(rows, checkpoint)
            pairs = [(row[:1], row[1:]) for row in rows]
            scores = (
                TokenValues.of(checkpoint.predict(pairs))
                if self._by_token
                else checkpoint.score_tokens(pairs)
            )
            nats.append(-np.add.reduceat(scores.logprobs, scores.window_offsets[:-1]))
            if isinstance(scores, TokenValues):
                arrays.append(scores.arrays(chunk_numbers))
            if self._icl_positions:
                icl.append(icl_scores(scores.logprobs, scores.window_offsets[:-1], self._icl_positions))
        metrics, items = summed_losses(numbers, np.concatenate(nats), np.full(len(numbers), self._length))
        metrics["bits_per_token"] = metrics["loss"] / math.log(2)
        if icl:
            metrics["icl_score"] = np.concatenate(icl).mean()
        return Result(metrics, items, xr.concat(arrays, "token") if arrays else None)
