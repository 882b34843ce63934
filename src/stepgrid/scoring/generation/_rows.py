"""The texts that are being written, as arrays with a row for each, and guesses at their next tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepgrid.scoring.generation._sampling import Sampler, random_numbers
from stepgrid.scoring.plan import Bools, Floats, Ints, offsets_of, places_in_runs

_NOT_ASKED = -1
_MATCH = 4  # Tokens that must have occurred before.
SHORTEST_DRAFT, _LONGEST_DRAFT = 3, 31


@dataclass(frozen=True)
class DecodingOptions:
    """A task's `Decoding`, completed with the model's own end tokens and sampling defaults."""

    max_new_tokens: int
    is_finished: Callable[[list[int]], bool]  # It is given a row's new tokens.
    may_finish: Callable[[int], bool]  # False only for a word that is never a finished row's last.
    sampler: Sampler | None  # With none, decoding is greedy.
    seed: int


class Answer(NamedTuple):
    tokens: list[int]
    logprobs: Floats  # They are known only on a guarded back end.


class Unread(NamedTuple):
    """Each live row's last token, and then its draft. All but `sizes` have a value for each token."""

    sizes: Ints
    rows: Ints
    positions: Ints
    ids: Ints
    random_numbers: np.ndarray


class Rows:
    def __init__(self, count: int, longest_prompt: int, vocabulary: int, options: DecodingOptions) -> None:
        self._options = options
        self.is_live = np.zeros(count, dtype=bool)
        self._texts = np.zeros((count, longest_prompt + options.max_new_tokens), dtype=int)
        self._prompt_lengths, self._lengths, self._draft_lengths = np.zeros((3, count), dtype=int)
        self._random_numbers, self._logprobs = np.zeros((2, count, options.max_new_tokens), dtype=np.float32)
        self._may_finish = np.full(vocabulary, _NOT_ASKED, dtype=np.int8)

    def start(self, row: int, prompt: Sequence[int], number: int) -> None:
        self.is_live[row], self._draft_lengths[row] = True, SHORTEST_DRAFT
        self._texts[row, : len(prompt)] = prompt
        self._prompt_lengths[row] = self._lengths[row] = len(prompt)
        if self._options.sampler:
            seed, count = self._options.seed, self._options.max_new_tokens
            self._random_numbers[row] = random_numbers(seed, number, count)

    def move(self, source: range, target: range) -> None:
        lengths = self._prompt_lengths, self._lengths, self._draft_lengths
        for values in self.is_live, self._texts, self._random_numbers, self._logprobs, *lengths:
            values[target] = values[source]
        self.is_live[source] = False

    def answer(self, row: int) -> Answer:
        tokens = self._texts[row, self._prompt_lengths[row] : self._lengths[row]].tolist()
        return Answer(tokens, self._logprobs[row, : len(tokens)].astype(float))

    def unread(self, longest_draft: int) -> Unread:
        live = np.flatnonzero(self.is_live)
        lengths, sizes = self._lengths[live], np.ones_like(live)
        if longest_draft > 0:
            room = self._prompt_lengths[live] + self._options.max_new_tokens - lengths - 1
            most = np.minimum(self._draft_lengths[live], room.clip(max=longest_draft))
            sizes += write_drafts(self._texts, live, lengths, most)
        of_row, within = places_in_runs(sizes)
        rows, positions = live[of_row], lengths[of_row] - 1 + within
        numbers = self._random_numbers[rows, positions + 1 - self._prompt_lengths[rows]]
        return Unread(sizes, rows, positions, self._texts[rows, positions], numbers)

    def write(self, unread: Unread, words: Ints, logprobs: np.ndarray) -> None:
        """`words` follow the unread tokens. Those after a wrong token of a draft count for nothing."""
        rows, places, starts = unread.rows, unread.positions + 1, offsets_of(unread.sizes)[:-1]
        live = rows[starts]
        is_last = words != self._texts[rows, places]
        is_last[starts + unread.sizes - 1] = True
        lengths = np.minimum.reduceat(np.where(is_last, places + 1, self._texts.shape[1]), starts)

        self._texts[rows, places] = words
        self._logprobs[rows, places - self._prompt_lengths[rows]] = logprobs
        self._draft_lengths[live] = next_draft_lengths(
            self._draft_lengths[live], unread.sizes - 1, lengths - self._lengths[live]
        )
        self._lengths[live] = lengths

        for token in np.flatnonzero(self._are_possible_ends(words)).tolist():
            self._finish_if_done(rows[token], places[token] + 1)
        self.is_live &= self._lengths - self._prompt_lengths < self._options.max_new_tokens

    def _are_possible_ends(self, words: Ints) -> Bools:
        for word in np.unique(words[self._may_finish[words] == _NOT_ASKED]).tolist():
            self._may_finish[word] = self._options.may_finish(word)
        return self._may_finish[words].astype(bool)

    def _finish_if_done(self, row: int, length: int) -> None:
        written = self._texts[row, self._prompt_lengths[row] : length].tolist()
        if length <= self._lengths[row] and self._options.is_finished(written):
            self._lengths[row], self.is_live[row] = length, False


def write_drafts(texts: Ints, rows: Ints, lengths: Ints, most: Ints) -> Ints:
    """After each row's text, put what followed the last time that it ended so. Gives the drafts' lengths."""
    written, n_places = texts[rows, : lengths.max()], lengths.max() - _MATCH
    if n_places <= 0:
        return np.zeros_like(rows)
    followers = np.arange(n_places) + _MATCH
    matches = followers < lengths[:, None]
    for back in range(1, _MATCH + 1):
        matches &= written[:, _MATCH - back : -back] == texts[rows, lengths - back][:, None]
    starts = np.where(matches, followers, 0).max(1)
    counts = np.where(starts > 0, most, 0)

    of_row, within = places_in_runs(counts)
    sources = starts[of_row] + within % (lengths - starts)[of_row]  # A loop is taken to go on.
    texts[rows[of_row], lengths[of_row] + within] = texts[rows[of_row], sources]
    return counts


def next_draft_lengths(allowed: Ints, drafted: Ints, written: Ints) -> Ints:
    """Drafts grow while they are right, since each wrong token costs as much as a right one."""
    if_right, if_wrong = np.minimum(2 * allowed + 1, _LONGEST_DRAFT), np.maximum(written, SHORTEST_DRAFT)
    return np.where(drafted == 0, allowed, np.where(written > drafted, if_right, if_wrong))
