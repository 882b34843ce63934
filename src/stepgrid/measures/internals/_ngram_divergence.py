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
from stepgrid.measures._encoding import require_ids_below
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description
from stepgrid.measures._result import Result
from stepgrid.measures.internals._text_measure import TextMeasure
from stepgrid.scoring import Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from torch import Tensor

    from stepgrid.scoring import TextBatch, Window


NO_TOKEN = -1  # It stands for what lies before a document or a window.
_ID_BITS = 32
_NAMES = {1: "unigram", 2: "bigram", 3: "trigram"}
_MOST_TOKENS = 50_000_000  # Counting takes some 80 bytes for each.
_MOST_CHARACTERS = 4 * _MOST_TOKENS
_DOCUMENTS_AT_ONCE = 1024


class NgramCounts:
    """The contexts of each length are numbered. A longer one is coded as a shorter one and a token."""

    def __init__(self, documents: Sequence[Ints], longest: int, start: int) -> None:
        """`start` is put before each document, as context only."""
        rows = [np.concatenate([[start], document]).astype(np.int64) for document in documents]
        tokens = np.concatenate([row[1:] for row in rows])
        self.largest_id = int(tokens.max(initial=0))
        self._contexts: list[Ints] = []  # For each length from 1, its contexts' sorted codes.
        self.distributions: dict[int, csr_array] = {}  # By order: [context, token].
        numbers: Ints = np.zeros(len(tokens), dtype=np.int64)
        for length in range(longest):
            if length:
                codes = _codes(numbers, np.concatenate([tokens_before(row, length)[1:] for row in rows]))
                self._contexts.append(np.unique(codes[codes >= 0]))
                numbers = _find(self._contexts[-1], codes)
            self.distributions[length + 1] = self._distributions_of(numbers, tokens)

    def contexts(self, order: int, earlier: Sequence[Ints]) -> Ints:
        """Each position's context, or -1 if the corpus lacks it. `earlier[k]` lie k + 1 places back."""
        numbers: Ints = np.zeros(len(earlier[0]), dtype=np.int64)
        for known, tokens in zip(self._contexts[: order - 1], earlier, strict=False):
            numbers = _find(known, _codes(numbers, tokens))
        return numbers

    def _distributions_of(self, numbers: Ints, tokens: Ints) -> "csr_array":
        from scipy.sparse import csr_array

        numbers, tokens = numbers[numbers >= 0], tokens[numbers >= 0]
        shape = numbers.max(initial=0) + 1, self.largest_id + 1
        counts = csr_array((np.ones(len(tokens)), (numbers, tokens)), shape)
        counts.sum_duplicates()  # SciPy 1.13.0 does not do so itself.
        counts.data /= counts.sum(1).repeat(np.diff(counts.indptr))
        return counts


def tokens_before(ids: Ints, distance: int) -> Ints:
    """For each place in a row, the token so many places earlier."""
    return np.concatenate([np.full(distance, NO_TOKEN), ids])[: len(ids)]


def _codes(numbers: Ints, tokens: Ints) -> Ints:
    """A shorter context and the token before it, as one number. It is -1 if either is missing."""
    return np.where((numbers >= 0) & (tokens >= 0), numbers << _ID_BITS | tokens, -1)


def _find(known: Ints, codes: Ints) -> Ints:
    places = np.searchsorted(known, codes)
    return np.where(np.append(known, -2)[places] == codes, places, -1)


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
        super().__init__(text, field=field, sequence_length=sequence_length, encoding=encoding)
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
        names = [_NAMES.get(order, f"{order}gram") for order in self._orders]
        metrics = {f"kl_{name}": value for name, value in zip(names, kl, strict=True)}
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
                of_block = contexts[number][positions]
                self.sums[number] += _summed_divergence(self._counts.distributions[order], of_block, logprobs)
                self.n_scored[number] += (of_block >= 0).sum()
        self.count += int(batch.is_of_text.sum())


def _earlier_tokens(window: "Window", distance: int) -> np.ndarray:
    """For each prediction. A document of the corpus has one start token, so a second does not count."""
    ids = window.ids.copy()
    ids[: window.kept.start - window.predicted.start] = NO_TOKEN
    return tokens_before(ids, distance)[window.predicted.start :]


def _summed_divergence(distributions: "csr_array", contexts: np.ndarray, logprobs: "Tensor") -> float:
    """Over the positions whose context is known. Only the tokens that the corpus has there are looked at."""
    import torch

    positions, scale = np.flatnonzero(contexts >= 0), 1
    if len(set(contexts)) == 1 and len(positions):  # As for unigrams: one distribution serves every position.
        scale = len(positions)
        logprobs, positions = logprobs.mean(0, keepdim=True), positions[:1]
    p = distributions[contexts[positions]].tocoo()
    rows = torch.as_tensor(positions[p.row], device=logprobs.device).long()
    tokens = torch.as_tensor(p.col, device=logprobs.device).long()
    return scale * float(p.data @ (np.log(p.data) - logprobs[rows, tokens].double().cpu().numpy()))
