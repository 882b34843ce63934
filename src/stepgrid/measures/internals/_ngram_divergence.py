"""How far a model's predictions are from those of n-gram counts (Belrose et al. 2024)."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from stepgrid._support import as_list, whole_number
from stepgrid.corpora import Documents, existing, is_token_file, open_tokens, read_documents
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures._token_ids import require_ids_below
from stepgrid.measures.internals._ngram_counts import NO_TOKEN, NgramCounts, tokens_before
from stepgrid.measures.internals._text_measure import TextMeasure

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from torch import Tensor

    from stepgrid.scoring import TextBatch, Window

_NAMES = {1: "unigram", 2: "bigram", 3: "trigram"}
_MOST_TOKENS = 50_000_000  # Counting takes some 80 bytes for each.
_MOST_CHARACTERS = 4 * _MOST_TOKENS
_DOCUMENTS_AT_ONCE = 1024


class NgramDivergence(TextMeasure):
    """KL from a corpus's n-gram distributions to the model's, in nats a token, under the label "ngrams".

    `open_arrays` has `kl` over `order`, and `n_skipped`, the positions whose context the corpus lacks. The
    Dataset has `kl_unigram`, `kl_bigram`, `kl_trigram`, `kl_4gram` and so on.

    Args:
        text: As for `TextLoss`, as are `field`, `sequence_length` and `encoding`.
        corpus: Where n-grams are counted: text, or a token file as for `TokenLoss`. By default, all of
            `text`.
        orders: 1 for unigrams, 2 for bigrams, and so on.
        token_dtype: As for `TokenLoss`.
    """

    version = 1

    def __init__(
        self,
        text: str | os.PathLike[str],
        corpus: str | os.PathLike[str] | None = None,
        orders: int | Sequence[int] = (1, 2),
        *,
        field: str = "text",
        sequence_length: int | None = None,
        encoding: str | None = None,
        token_dtype: str | None = None,
    ) -> None:
        super().__init__(text, field, sequence_length, encoding)
        self._corpus_path, self._dtype = Path(corpus or self._path).expanduser().absolute(), token_dtype
        if not np.size(orders):
            raise InputError("orders is empty. Give at least one, such as 1 for unigrams.")
        self._orders = sorted({whole_number("orders", order, least=1) for order in as_list("orders", orders)})
        if not is_token_file(self._corpus_path):
            existing(self._corpus_path)

    def prepare(self) -> list[str]:
        self._corpus = self._read_corpus()
        return super().prepare()

    def describe(self) -> Description:
        corpus = self._corpus.key if isinstance(self._corpus, Documents) else self._corpus
        return self._description(
            "ngrams",
            {"orders": self._orders},
            defaults={"orders": [1, 2]},
            content=[self.prepared, corpus],
            kinds=["causal", "prefix"],
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        size = getattr(checkpoint.config.get_text_config(), "vocab_size", None)
        require_ids_below(size, np.array([self._counts(checkpoint).largest_id]), self._corpus_path.name)

    def reader(self, checkpoint: LoadedCheckpoint) -> "_Divergences":
        return _Divergences(self._counts(checkpoint), self._orders)

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        totals: _Divergences = checkpoint.read()
        if not totals.n_scored.all():
            raise InputError(
                f"{self._corpus_path.name} has none of the contexts of {self._path.name} for n-grams of "
                f"order {self._orders[totals.n_scored.argmin()]}. Give a larger corpus, or lower orders."
            )
        kl, coords = totals.sums / totals.n_scored, {"order": self._orders}
        metrics = {
            f"kl_{_NAMES.get(n, f'{n}gram')}": value for n, value in zip(self._orders, kl, strict=True)
        }
        arrays = {
            "kl": xr.DataArray(kl, coords),
            "n_skipped": xr.DataArray(totals.count - totals.n_scored, coords),
        }
        return Result(metrics | {"n_items": totals.count}, arrays=arrays)

    def _read_corpus(self) -> list[str] | Documents:
        if not is_token_file(self._corpus_path):
            texts = read_documents(self._corpus_path, self._field, self._encoding)
            self._check_size(sum(map(len, texts)), _MOST_CHARACTERS, "characters")
            return texts
        documents = open_tokens(self._corpus_path, self._dtype).documents()
        self._check_size(len(documents.tokens), _MOST_TOKENS, "tokens")
        if documents.tokens.min() < 0:
            raise InputError(f"{self._corpus_path} has negative ids. It needs another token_dtype.")
        return Documents(documents.tokens.copy(), documents.bounds.copy())

    def _check_size(self, size: int, most: int, unit: str) -> None:
        if size > most:
            raise InputError(
                f"{self._corpus_path} has {size:,} {unit}, and n-grams are counted over at most {most:,}. "
                "Give a part of it."
            )

    def _counts(self, checkpoint: LoadedCheckpoint) -> NgramCounts:
        def count() -> NgramCounts:
            corpus, documents = self._corpus, []
            if isinstance(corpus, Documents):
                documents = np.split(corpus.tokens, corpus.bounds[1:-1])
            else:
                for first in range(0, len(corpus), _DOCUMENTS_AT_ONCE):
                    part = corpus[first : first + _DOCUMENTS_AT_ONCE]
                    encoded = checkpoint.tokenizer(part, add_special_tokens=False, verbose=False)
                    documents += map(np.array, encoded["input_ids"])
            return NgramCounts(documents, self._orders[-1], checkpoint.start_token_id)

        return checkpoint.per_tokenizer("counts", count)


class _Divergences:
    needs_states = False

    def __init__(self, counts: NgramCounts, orders: list[int]) -> None:
        self._counts, self._orders = counts, orders
        self.sums, self.n_scored, self.count = np.zeros(len(orders)), np.zeros(len(orders), dtype=int), 0

    def add(self, batch: "TextBatch") -> None:
        assert batch.predictions is not None
        # The counts are given the context that the model has, which ends with its window.
        earlier = [
            np.concatenate([_earlier_tokens(window, distance) for window in batch.windows])
            for distance in range(1, self._orders[-1] + 1)
        ]
        contexts = [
            np.where(batch.is_of_text, self._counts.contexts(order, earlier), -1) for order in self._orders
        ]
        for positions, logprobs in batch.predictions.blocks():
            for number, order in enumerate(self._orders):
                own = contexts[number][positions]
                self.sums[number] += _summed_divergence(self._counts.distributions(order), own, logprobs)
                self.n_scored[number] += (own >= 0).sum()
        self.count += int(batch.is_of_text.sum())


def _earlier_tokens(window: "Window", distance: int) -> np.ndarray:
    """For each prediction. A document of the corpus has one start token, so a second does not count."""
    ids = window.ids.copy()
    ids[: window.kept.start - window.predicted.start] = NO_TOKEN
    return tokens_before(ids, distance)[window.predicted.start :]


def _summed_divergence(distributions: "csr_array", contexts: np.ndarray, logprobs: "Tensor") -> float:
    """Over the positions whose context is known. Only the tokens that the corpus has there are looked at."""
    import torch

    positions = np.flatnonzero(contexts >= 0)
    if len(set(contexts)) == 1 and len(positions):  # As for unigrams: one distribution serves every position.
        scale, logprobs, positions = len(positions), logprobs.mean(0, keepdim=True), positions[:1]
    else:
        scale = 1
    p = distributions[contexts[positions]].tocoo()
    rows, tokens = (torch.as_tensor(own, device=logprobs.device).long() for own in (positions[p.row], p.col))
    return scale * float(p.data @ (np.log(p.data) - logprobs[rows, tokens].double().cpu().numpy()))
