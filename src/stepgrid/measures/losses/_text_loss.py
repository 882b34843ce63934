"""Held-out loss on text."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepgrid._support import flag, whole
from stepgrid.corpora import checked_encoding, existing, read_documents, stem_of
from stepgrid.errors import RunError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures._scores import Scores
from stepgrid.measures.losses._common import (
    TokenValues,
    checked_icl_positions,
    describe_loss,
    icl_scores,
    summed_losses,
)


class TextLoss(Measure):
    """`loss` (nats a token), `perplexity` and `bits_per_byte` of a corpus.

    Only `bits_per_byte` can be compared between tokenizers. Every token is scored once, in the
    windows of lm-eval's rolling log-likelihood.

    Args:
        path: A text file (one document), JSON Lines (one a line), or a folder of those.
        field: The key of the text in JSON Lines.
        sequence_length: The window, by default the model's longest.
        icl: Also give `icl_score`, the in-context learning score: the mean loss at the later of
            `icl_positions` minus that at the earlier, over the windows that reach both.
        icl_positions: Counted from 1.
        encoding: Of the text, such as "cp1250". By default it is detected.
        by_token: Also keep each token's `loss`, `rank` and `entropy`, for `open_arrays`.
    """

    version = 1
    prepared: list[str]

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        field: str = "text",
        sequence_length: int | None = None,
        icl: bool = False,
        icl_positions: Sequence[int] = (50, 500),
        encoding: str | None = None,
        by_token: bool = False,
    ) -> None:
        self._by_token = flag("by_token", by_token)
        self._path, self._field, self._encoding = existing(path), field, checked_encoding(encoding)
        self._length = None if sequence_length is None else whole(1)("sequence_length", sequence_length)
        self._icl_positions = checked_icl_positions(icl, icl_positions, self._length)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> list[str]:
        return self.limited(read_documents(self._path, self._field, self._encoding))

    def describe(self) -> Description:
        return describe_loss(
            {
                "sequence_length": self._length,
                "icl_positions": self._icl_positions,
                "by_token": self._by_token or None,
            },
            label=stem_of(self._path),
            follows=["limit", "add_bos_token", "max_length"],
            content=["text", self.prepared],
            reads=self.prepared,
            kinds=["causal", "prefix"],
            context_length=self._length,
        )

    def _corrections(self) -> set[str]:
        return {"appended tokens"}

    def reader(self, checkpoint: LoadedCheckpoint) -> TokenValues:
        return TokenValues(by_token=self._by_token)

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        documents, window = self.prepared, self._length or checkpoint.max_length
        # Unless the text has been read with other measures, or each token's details are wanted, the scorer
        # is faster: it packs the windows and keeps them on the device.
        is_read = self._by_token or checkpoint.has_read
        scores: Any = checkpoint.read() if is_read else checkpoint.score_documents(documents, window=window)
        if checkpoint.per_tokenizer("is lossy", lambda: _is_lossy(checkpoint.tokenizer, documents)):
            checkpoint.warn(
                f"The tokenizer of {checkpoint.model_name} drops or changes some of {stem_of(self._path)}, "
                "such as capitals or spaces. What it never sees costs no bits, so bits_per_byte is too low "
                "to compare with other models'. Score text that is normalised as its training text was."
            )
        offsets, texts = scores.window_offsets, scores.window_texts
        by_window = np.add.reduceat(scores.logprobs, offsets[:-1])
        nats = -np.bincount(texts, by_window, len(documents)).astype(float)
        n_tokens = np.bincount(texts, np.diff(offsets), len(documents))
        n_bytes = np.array([len(document.encode()) for document in documents])
        metrics, items = summed_losses(np.arange(len(nats)), nats, n_tokens)
        metrics["bits_per_byte"] = nats.sum() / n_bytes.sum() / math.log(2)
        items |= {"bits_per_byte": nats / n_bytes / math.log(2), "n_bytes": n_bytes.astype(float)}
        if self._icl_positions:
            metrics["icl_score"] = _icl_score(scores, window, self._icl_positions)
        return Result(metrics, items, scores.arrays(items["doc_id"]) if self._by_token else None)


def _icl_score(scores: Scores | TokenValues, window: int, positions: list[int]) -> float:
    lengths = np.diff(scores.window_offsets)
    # A document's last window is filled from behind, so its positions cannot be compared with the others'.
    starts_afresh = (np.diff(scores.window_texts, prepend=-1) != 0) | (lengths == window)
    starts = scores.window_offsets[:-1][starts_afresh & (lengths >= positions[1])]
    if not len(starts):
        raise RunError(f"No window reaches token {positions[1]}. Give earlier icl_positions.")
    return icl_scores(scores.logprobs, starts, positions).mean()


def _is_lossy(tokenizer: Any, documents: list[str]) -> bool:
    """Whether over 1% of the characters in a sample do not come back. A line break may come back as BOS."""
    sample = [document[:1000] for document in documents[:100]]
    sample[0] = documents[0][:100_000]
    ids = tokenizer(sample, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    back = "".join(tokenizer.decode(row, clean_up_tokenization_spaces=False) for row in ids)
    lost = Counter("".join(sample)) - Counter(back.replace(tokenizer.bos_token or "\n", "\n"))
    return lost.total() > 0.01 * sum(map(len, sample))
