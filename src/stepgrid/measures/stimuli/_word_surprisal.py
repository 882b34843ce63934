"""The surprisal of whole words, with the chance that each ends where it does (Pimentel and Meister 2024).

Most tokenizers attach a space to the word after it. The sum over a word's tokens then includes the chance
that the word before has ended, and leaves out the chance that this one has. With b(context) the surprisal
of a token that starts a word or ends the text,

    corrected = the sum over its tokens - b(before the word) + b(after the word)

A text's first word has no space before it, so its first b is that of any token with none.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.scoring import Floats, Ints

WINDOW, _OVERLAP = 1022, 199  # Tokens after the start token, and those that a later window reads again.

_Pair = tuple[list[int], list[int]]  # A context and its continuation.


class WordSurprisals(NamedTuple):
    """Of each word of each text in turn, in nats."""

    corrected: Floats
    uncorrected: Floats
    n_tokens: Ints
    is_truncated: np.ndarray  # Whether it was read without the start of its text.


class _Layout(NamedTuple):
    pairs: list[_Pair]  # Together they predict each token, and one more after each text.
    spans: Ints  # [word, 2]: its first prediction, and the one after its last.
    is_first: np.ndarray  # Whether each word is the first of its text, and has no space before it.
    is_truncated: np.ndarray
    starts_word: np.ndarray  # [token id]


def spans_between_spaces(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in re.finditer(r"\S+", text)]


def word_surprisals(checkpoint: LoadedCheckpoint, texts: Sequence[str], window: int | None) -> WordSurprisals:
    """`texts` have one space between words, and none around them."""
    import torch

    layout = checked_layout(checkpoint, texts, window)
    starts_word = torch.zeros(checkpoint.vocabulary_size, device=checkpoint.device)
    known = layout.starts_word[: len(starts_word)]
    starts_word[: len(known)] = torch.as_tensor(known)
    kinds = torch.stack([starts_word, 1 - starts_word], 1)  # [token, 2]
    if (end := checkpoint.tokenizer.eos_token_id) is not None:
        kinds[end] = 1

    # For each prediction, the surprisal of its token, of a word's start, and of a token with no space.
    surprisals = np.empty((sum(len(continuation) for _, continuation in layout.pairs), 3))
    for batch in checkpoint.predict(layout.pairs):
        assert batch.predictions is not None
        numbers = batch.token_numbers
        for positions, logprobs in batch.predictions.blocks():
            of_target = logprobs.gather(1, batch.predictions.targets[positions, None])
            masses = logprobs.double().exp_() @ kinds.double()
            surprisals[numbers[positions]] = -torch.cat([of_target, masses.log()], 1).cpu().numpy()
    first, stop = layout.spans.T
    running_total = np.concatenate([[0], surprisals[:, 0].cumsum()])
    plain = running_total[stop] - running_total[first]
    corrected = plain - surprisals[first, np.where(layout.is_first, 2, 1)] + surprisals[stop, 1]
    return WordSurprisals(corrected, plain, stop - first, layout.is_truncated)


def checked_layout(checkpoint: LoadedCheckpoint, texts: Sequence[str], window: int | None) -> _Layout:
    """It refuses a tokenizer whose tokens do not line up with these texts' words."""
    # The model reads the start token and a whole window, to say what follows its last token.
    width = min(window or WINDOW, checkpoint.max_length - 1)
    return checkpoint.per_tokenizer(("words", width), lambda: _lay_out(checkpoint, texts, width))


def _lay_out(checkpoint: LoadedCheckpoint, texts: Sequence[str], width: int) -> _Layout:
    tokenizer, start = checkpoint.tokenizer, checkpoint.start_token_id
    starts_word = _tokens_that_start_words(tokenizer, checkpoint.model_name)
    pairs: list[_Pair] = []
    spans, is_first, is_truncated, before = [], [], [], 0
    for text in texts:
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids = encoded["input_ids"]
        offsets = np.array(encoded["offset_mapping"]).reshape(-1, 2)
        edges = _word_edges(text, offsets, starts_word[ids], checkpoint)
        spans += [before + np.stack([edges[:-1], edges[1:]], 1)]
        is_first += [not starts_word[ids[0]], *[False] * (len(edges) - 2)]
        is_truncated += [edges[1:] > width]
        pairs += _windows(ids, start, width)
        before += len(ids) + 1
    return _Layout(
        pairs, np.concatenate(spans), np.array(is_first), np.concatenate(is_truncated), starts_word
    )


def _windows(ids: list[int], start: int, width: int) -> Iterator[_Pair]:
    """Each begins with the start token. The last also predicts what follows the text, whatever that is."""
    overlap, done = round(width * _OVERLAP / WINDOW) if width < WINDOW else _OVERLAP, 0
    while done < len(ids):
        first = max(0, done - overlap)
        stop = min(first + width, len(ids))
        yield [start, *ids[first:done]], ids[done:stop] + [start] * (stop == len(ids))
        done = stop


def _word_edges(text: str, offsets: Ints, starts_word: np.ndarray, checkpoint: LoadedCheckpoint) -> Ints:
    """The token at which each word starts, and then the number of tokens."""
    words = spans_between_spaces(text)
    edges = np.array([0, *(1 + np.flatnonzero(starts_word[1:])), len(offsets)])
    for number, (_, stop) in enumerate(words):
        if not len(offsets) or number + 1 >= len(edges) or offsets[edges[number + 1] - 1, 1] != stop:
            raise InputError(
                f"The tokens of {checkpoint.model_name} do not line up with the words of the text at "
                f"{text[words[number][0] :]!r:.50}. Each word must end with a token, and the next begin "
                "with one that has a space. Remove any control characters there, or leave that text out."
            )
    return edges


def _tokens_that_start_words(tokenizer: Any, model_name: str) -> np.ndarray:
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    # Byte-level tokenizers write a space as a G with a dot, and SentencePiece as a low bar.
    mark = next((token[0] for token in tokenizer.tokenize("a b")[1:] if token[0] in "\u0120\u2581"), None)
    if mark is None or not tokenizer.is_fast:
        raise InputError(
            "Corrected surprisal needs a fast tokenizer that attaches a space to the word after it, which "
            f"that of {model_name} is not. Use Surprisal without corrected=True."
        )
    return np.array([bool(token) and token.startswith((mark, " ")) for token in tokens])
