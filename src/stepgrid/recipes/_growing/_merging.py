"""Which pairs become tokens: by the model's own predictions, or by BPE's counts."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from tokenizers import Tokenizer, models, trainers

from stepgrid.recipes._growing._vocabulary import SPECIAL, Pair, Vocabulary

_PRIVATE_USE = 0xF0000  # characters that no text here holds


def association_scores(
    tokens: Sequence[str], batches: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> dict[Pair, float]:
    """S(a, b) / u(b) for each pair of alphabetic tokens that occurs.

    A batch holds ids a, the ids b that follow them, and the probabilities that those b were given.
    S sums a pair's probabilities, and u(b) is the mean probability of b after any alphabetic token.
    """
    size = len(tokens)
    alphabetic = np.array([token.isalpha() for token in tokens])
    sums: dict[int, float] = defaultdict(float)  # sparse: by a * size + b
    totals, counts = np.zeros(size), np.zeros(size)
    for first, second, probability in batches:
        kept = alphabetic[first] & alphabetic[second]
        first, second, probability = first[kept].astype(np.int64), second[kept], probability[kept]
        totals += np.bincount(second, probability, size)
        counts += np.bincount(second, minlength=size)
        keys, which = np.unique(first * size + second, return_inverse=True)
        for key, total in zip(keys.tolist(), np.bincount(which, probability).tolist(), strict=True):
            sums[key] += total
    return {divmod(key, size): s * counts[key % size] / totals[key % size] for key, s in sums.items() if s}


def merge_best(vocabulary: Vocabulary, scores: dict[Pair, float], size: int) -> None:
    """Grow to `size`, if enough pairs spell something new. Ties go to the lower ids."""
    for first, second in sorted(scores, key=lambda pair: (-scores[pair], pair)):
        if len(vocabulary) >= size:
            break
        if vocabulary.tokens[first] + vocabulary.tokens[second] not in vocabulary.ids:
            vocabulary.merge(first, second)


def continue_bpe(vocabulary: Vocabulary, lines: Sequence[str], size: int, min_frequency: int) -> None:
    """Add the merges that BPE would make next on these lines.

    The library's trainer can only start from characters, so each token is given to it as one.
    """
    words = [
        "".join(chr(_PRIVATE_USE + token) for token in word)
        for word, count in vocabulary.word_counts(lines).items()
        if min(word) >= len(SPECIAL)
        for _ in range(count)
    ]
    ids = {symbol: ord(symbol) - _PRIVATE_USE for word in set(words) for symbol in word}
    learner = Tokenizer(models.BPE())
    wanted = len(ids) + max(0, size - len(vocabulary))
    learner.train_from_iterator(
        words, trainers.BpeTrainer(vocab_size=wanted, min_frequency=min_frequency, show_progress=False)
    )
    for first, second in json.loads(learner.to_str())["model"]["merges"]:
        ids[first + second] = vocabulary.merge(ids[first], ids[second])


def stepwise_merges(round_: int, growth: str, merges: int) -> int:
    """How many tokens a stepwise baseline has beyond its alphabet."""
    return merges * round_ if growth == "linear" else math.floor(math.exp(min(round_ + 1, 50)))


def stepwise_lines(lines: Sequence[str], round_: int, rounds: int, *, disjoint: bool) -> Sequence[str]:
    """A round's slice of the lines, or all slices so far. The first is never empty."""
    start, stop = (math.ceil(len(lines) * r / rounds) for r in (round_, round_ + 1))
    return lines[start if disjoint else 0 : stop]
