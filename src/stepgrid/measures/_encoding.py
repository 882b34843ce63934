"""Text to requests, by lm-eval's rules for causal and encoder-decoder models."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stepgrid.corpora import tokens_around
from stepgrid.errors import InputError, RunError
from stepgrid.scoring import MaskedRequest, Request

_TEXTS_AT_ONCE = 2048


class ItemError(RunError):
    """One of the texts cannot be scored. The measure knows which of its items that is."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"Text {number} cannot be scored: {problem}")
        self.number, self.problem = number, problem


class Encoded(NamedTuple):
    requests: list[Any]
    owners: list[int]  # the text that each request is of
    truncated: set[int]  # texts that lost some context


class Encoder:
    def __init__(
        self, tokenizer: Any, max_length: int, *, seq2seq: bool = False, add_bos_token: bool | None = None
    ) -> None:
        self.tokenizer, self.max_length, self._seq2seq = tokenizer, max_length, seq2seq
        self._add_bos_token = add_bos_token
        self._before, self._after = tokens_around(tokenizer)

    @property
    def drops_appended_tokens(self) -> bool:
        """A decoder's text goes on after its context, so an EOS token there would be a fault."""
        return bool(self._after) and not self._seq2seq and self._add_bos_token is not False

    @cached_property
    def start(self) -> int:
        """The token that stands in for an empty context."""
        for token in self.tokenizer.bos_token_id, self.tokenizer.eos_token_id:
            if token is not None:
                return token
        raise RunError(
            "The tokenizer has neither a BOS nor an EOS token, so nothing can precede a text's "
            "first token. Set one in tokenizer_config.json."
        )

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> Encoded:
        """A request for each context and continuation."""
        pairs = [move_space(context, continuation) for context, continuation in pairs]
        joined = [] if self._seq2seq else [a + b for a, b in pairs if a]
        marked = self.encode([*(a for a, _ in pairs if a), *joined])
        bare = self.encode([b for a, b in pairs if self._seq2seq or not a], special=False)
        requests, truncated = [], set()
        for number, (before, after) in enumerate(pairs):
            if not before:
                context, continuation = [self.start], bare[after]
                continuation = continuation[1:] if continuation[:1] == context else continuation
            elif self._seq2seq:
                context, continuation = marked[before], bare[after]
            else:
                # Cut at the context's length even if a token merged across the seam.
                context = marked[before]
                continuation = marked[before + after][len(context) :]
            self.check(number, before, after, len(continuation), self.max_length)
            room = self.max_length if self._seq2seq else self.max_length + 1 - len(continuation)
            if len(context) > room:
                truncated.add(number)
            requests.append(Request(context[-room:] or [self.start], continuation))
        return Encoded(requests, list(range(len(pairs))), truncated)

    def documents(self, texts: Sequence[str], width: int | None = None, *, special: bool = True) -> Encoded:
        """Windows that score each token once. The last one is filled with as much context as fits."""
        encoded, width = self.encode(texts, special=special), width or self.max_length
        requests, owners = [], []
        for number, text in enumerate(texts):
            tokens = [self.start, *encoded[text]]
            for first in range(1, len(tokens), width):
                stop = min(first + width, len(tokens))
                requests.append(Request(tokens[max(0, stop - width - 1) : first], tokens[first:stop]))
                owners.append(number)
        return Encoded(requests, owners, set())

    def rows(self, texts: Sequence[str]) -> Encoded:
        """Each text's token ids, cut into as many rows as it takes to fit the model."""
        encoded = self.encode(texts)
        return _cut_into_rows([encoded[text] for text in texts], self.max_length, [], [])

    def prompts(self, texts: Sequence[str], new_tokens: int) -> Encoded:
        """Token ids to generate from, cut on the left to leave room."""
        room = self.max_length if self._seq2seq else self.max_length - new_tokens
        if room < 1:
            raise RunError(
                f"The task generates up to {new_tokens} tokens, which leaves no room for a prompt in "
                f"the model's {self.max_length}. Lower it with gen_kwargs={{'max_gen_toks': ...}}."
            )
        encoded = self.encode(texts)
        truncated = {number for number, text in enumerate(texts) if len(encoded[text]) > room}
        prompts = [encoded[text][-room:] or [self.start] for text in texts]
        return Encoded(prompts, list(range(len(texts))), truncated)

    def encode(self, texts: Sequence[str], *, special: bool = True) -> dict[str, list[int]]:
        """With the tokenizer's special tokens, unless a text already begins with the start token."""
        start = self.tokenizer.bos_token or self.tokenizer.eos_token
        groups: dict[bool, list[str]] = {True: [], False: []}
        special = special and self._add_bos_token is not False
        for text in dict.fromkeys(texts):
            groups[special and not (start and text.startswith(start))].append(text)
        encoded: dict[str, list[int]] = {}
        for add, group in groups.items():
            for first in range(0, len(group), _TEXTS_AT_ONCE):
                part = group[first : first + _TEXTS_AT_ONCE]
                output = self.tokenizer(part, add_special_tokens=add, return_attention_mask=False)
                rows = map(self._with_right_ends, output["input_ids"]) if add else output["input_ids"]
                encoded.update(zip(part, rows, strict=True))
        return encoded

    def _with_right_ends(self, ids: list[int]) -> list[int]:
        if self.drops_appended_tokens:
            ids = ids[: -len(self._after)]
        return [self.start, *ids] if self._add_bos_token and not (self._before or self._seq2seq) else ids

    @staticmethod
    def check(number: int, context: str, continuation: str, tokens: int, room: int) -> None:
        if not tokens:
            raise ItemError(
                number,
                f"its continuation {continuation!r} has no token of its own"
                + (f": it vanishes into the last token of {context[-30:]!r}" if context else "")
                + ". Start it with a space, or end the context at a token's edge.",
            )
        if tokens > room:
            raise ItemError(
                number, f"its continuation has {tokens} tokens, and the model takes {room}. Shorten it."
            )


class MaskedEncoder(Encoder):
    """The context stays visible, and each token of the continuation is hidden in turn.

    In the "l2r" form the rest of that token's word is hidden with it.
    """

    drops_appended_tokens = False

    def __init__(self, tokenizer: Any, max_length: int, form: str) -> None:
        super().__init__(tokenizer, min(max_length, tokenizer.model_max_length))
        if tokenizer.mask_token_id is None or not tokenizer.is_fast:
            raise RunError("A masked model needs a fast tokenizer with a mask token.")
        self._whole_words = form == "l2r"
        self._room = self.max_length - len(self._before) - len(self._after)

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> Encoded:
        requests, truncated = [], set()
        for number, pair in enumerate(pairs):
            before, after = move_space(*pair)
            whole = self.tokenizer(before + after, add_special_tokens=False)
            # Whatever holds any of the continuation's characters is scored.
            ends = [whole.token_to_chars(i).end for i in range(len(whole["input_ids"]))]
            first = sum(end <= len(before) for end in ends) if before else 0
            self.check(number, before, after, len(ends) - first, self._room)
            if len(ends) > self._room:
                truncated.add(number)
            requests.append(self._request(whole, max(0, len(ends) - self._room), first, len(ends)))
        return Encoded(requests, list(range(len(pairs))), truncated)

    def documents(self, texts: Sequence[str], width: int | None = None, *, special: bool = True) -> Encoded:
        """Special tokens are always shown and never scored, and windows are as wide as they can be."""
        requests, owners = [], []
        for number, text in enumerate(texts):
            whole = self.tokenizer(text, add_special_tokens=False)
            for first in range(0, length := len(whole["input_ids"]), self._room):
                stop = min(first + self._room, length)
                requests.append(self._request(whole, max(0, stop - self._room), first, stop))
                owners.append(number)
        return Encoded(requests, owners, set())

    def rows(self, texts: Sequence[str]) -> Encoded:
        """Every row has the special tokens around it."""
        encoded = self.encode(texts, special=False)
        return _cut_into_rows([encoded[text] for text in texts], self._room, self._before, self._after)

    def _request(self, whole: Any, start: int, first: int, stop: int) -> MaskedRequest:
        """Show tokens start to stop, and score those from first on."""
        words, shift = whole.word_ids(), len(self._before) - start
        spans = []
        for position in range(first, stop):
            end = position + 1
            while self._whole_words and end < stop and words[end] == words[position]:
                end += 1
            spans.append((position + shift, end + shift))
        return MaskedRequest([*self._before, *whole["input_ids"][start:stop], *self._after], spans)


def _cut_into_rows(texts: Sequence[list[int]], width: int, head: list[int], tail: list[int]) -> Encoded:
    starts = [(number, start) for number, ids in enumerate(texts) for start in range(0, len(ids), width)]
    rows = [[*head, *texts[number][start : start + width], *tail] for number, start in starts]
    return Encoded(rows, [number for number, _ in starts], set())


def move_space(context: str, continuation: str) -> tuple[str, str]:
    """Tokenizers attach a space to the word that follows it."""
    kept = context.rstrip()
    return kept, context[len(kept) :] + continuation


def require_ids_below(vocabulary_size: int | None, ids: np.ndarray, file_name: str) -> None:
    """Any id passes if the size is not known."""
    if vocabulary_size and (strays := ids[(ids < 0) | (ids >= vocabulary_size)]).size:
        raise InputError(
            f"{file_name} has id {strays[0]}, outside the model's vocabulary of {vocabulary_size}. It was "
            "made with another tokenizer, or needs another token_dtype."
        )
