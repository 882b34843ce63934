"""The distribution of the next token after each context of a corpus."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from stepgrid.scoring import Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_TOKEN = -1  # It stands for what lies before a document or a window.
_ID_BITS = 32


class NgramCounts:
    """A context is known by its number among those of its length, which extends that of its shorter end."""

    def __init__(self, documents: Sequence[Ints], longest: int, start: int) -> None:
        """`start` is put before each document, as context only."""
        rows = [np.concatenate([[start], document]).astype(np.int64) for document in documents]
        tokens = np.concatenate([row[1:] for row in rows])
        self.largest_id = int(tokens.max(initial=0))
        self._contexts: list[Ints] = []  # For each length from 1, its contexts' sorted codes.
        self._distributions: list[csr_array] = []  # For each order, [context, token].
        numbers: Ints = np.zeros(len(tokens), dtype=np.int64)
        for length in range(longest):
            if length:
                codes = _codes(numbers, np.concatenate([tokens_before(row, length)[1:] for row in rows]))
                self._contexts.append(np.unique(codes[codes >= 0]))
                numbers = _find(self._contexts[-1], codes)
            self._distributions.append(self._distributions_of(numbers, tokens))

    def contexts(self, order: int, earlier: Sequence[Ints]) -> Ints:
        """Each position's context, or -1 if the corpus lacks it. `earlier[k]` lie k + 1 places back."""
        numbers: Ints = np.zeros(len(earlier[0]), dtype=np.int64)
        for known, tokens in zip(self._contexts[: order - 1], earlier, strict=False):
            numbers = _find(known, _codes(numbers, tokens))
        return numbers

    def distributions(self, order: int) -> "csr_array":
        return self._distributions[order - 1]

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
