"""Whether a model writes out sequences that it may have been trained on (Biderman et al. 2023)."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stepgrid._support import whole_number
from stepgrid.corpora import (
    TABLE_SUFFIXES,
    Documents,
    checked_encoding,
    existing,
    is_token_file,
    open_tokens,
    read_documents,
    stem_of,
    suffix_of,
)
from stepgrid.errors import InputError
from stepgrid.measures._encoding import require_ids_below
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result

_MOST_TOKENS = 2**26  # Of the sequences from a token file, which travel to the workers.
_TOKENS_AT_ONCE = 2**18


class _Sequences(NamedTuple):
    ids: np.ndarray  # [sequence, token]
    text_ids: np.ndarray  # The document that each is from.
    starts: np.ndarray  # Where it begins in that.
    n_too_short: int


class Memorization(Measure):
    """Whether greedy decoding continues the start of each sequence with just the tokens that do follow.

    The Dataset has the share that is `extractable`, and the mean `matched_prefix`: how many tokens are right
    before the first that is wrong. `open_items` has both for each sequence. `limit` counts sequences.

    Args:
        path: Text as for `TextLoss`, or a token file as for `TokenLoss`.
        prompt: How many tokens the model is given. No BOS is added.
        continuation: How many it must then write.
        stride: Take a sequence every so many tokens of each document. By default each document gives its
            first, and a plain text file or a token file with no index is cut into consecutive ones.
        field, encoding: As for `TextLoss`.
        token_dtype: As for `TokenLoss`.
    """

    version = 1
    prepared: _Sequences | list[str]

    def __init__(
        self,
        path: str | os.PathLike[str],
        prompt: int = 32,
        continuation: int = 32,
        *,
        stride: int | None = None,
        field: str = "text",
        encoding: str | None = None,
        token_dtype: str | None = None,
    ) -> None:
        self._path, self._dtype = Path(path).expanduser().absolute(), token_dtype
        self._is_tokens = is_token_file(self._path)
        if self._is_tokens:
            self._label = open_tokens(self._path, token_dtype).path.stem
        else:
            self._label = stem_of(existing(path))
        self._prompt = whole_number("prompt", prompt, least=1)
        self._continuation = whole_number("continuation", continuation, least=1)
        self._length = self._prompt + self._continuation
        self._stride = None if stride is None else whole_number("stride", stride, least=1)
        self._field, self._encoding = field, checked_encoding(encoding)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> _Sequences | list[str]:
        if self._is_tokens:
            file = open_tokens(self._path, self._dtype)
            self._is_one_stream = file.index is None
            return self._cut(file.documents())
        documents = read_documents(self._path, self._field, self._encoding)
        self._is_one_stream = (
            len(documents) == 1 and self._path.is_file() and suffix_of(self._path) not in TABLE_SUFFIXES
        )
        return documents

    def describe(self) -> Description:
        prepared = self.prepared
        content: Any = prepared
        if isinstance(prepared, _Sequences):
            places = np.stack([prepared.text_ids, prepared.starts])
            content = [Documents(prepared.ids, places).key, prepared.n_too_short]
        return Description(
            label=self._label,
            follows=["limit"],
            settings={"prompt": self._prompt, "continuation": self._continuation, "stride": self._stride},
            defaults={"prompt": 32, "continuation": 32},
            content=[self._is_one_stream, content],
            kinds=["causal", "prefix"],
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        if self._length - 1 > checkpoint.max_length:
            raise InputError(
                f"A prompt and its continuation have {self._length} tokens, but {checkpoint.model_name} "
                f"takes at most {checkpoint.max_length}. Lower prompt or continuation."
            )
        if not len(ids := self._sequences(checkpoint).ids):
            raise InputError(
                f"No document of {self._path.name} has the {self._length} tokens of a prompt and its "
                "continuation. Give longer ones, or lower prompt and continuation."
            )
        if self._is_tokens:
            size = getattr(checkpoint.config.get_text_config(), "vocab_size", None)
            require_ids_below(size, ids, self._path.name)

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        """Greedy decoding writes the continuation just when each true token is the likeliest."""
        sequences, lengths, losses = self._sequences(checkpoint), [], []
        step = max(1, _TOKENS_AT_ONCE // self._length)
        for first in range(0, len(sequences.ids), step):
            rows = sequences.ids[first : first + step]
            scores = checkpoint.score_tokens((row[: self._prompt], row[self._prompt :]) for row in rows)
            lengths.append(scores.is_top.reshape(len(rows), -1).cumprod(1).sum(1))
            losses.append(-scores.loglikelihoods / self._continuation)
        matched = np.concatenate(lengths)
        items = {
            "extractable": (matched == self._continuation).astype(float),
            "matched_prefix": matched.astype(float),
            "loss": np.concatenate(losses),
            "text_id": sequences.text_ids,
            "start": sequences.starts,
        }
        metrics = {name: items[name].mean() for name in ("extractable", "matched_prefix")}
        return Result(metrics | {"n_too_short": sequences.n_too_short}, items)

    def _sequences(self, checkpoint: LoadedCheckpoint) -> _Sequences:
        if isinstance(texts := self.prepared, _Sequences):
            return texts

        def cut_text() -> _Sequences:
            encode = checkpoint.tokenizer.encode
            ids = [encode(text, add_special_tokens=False, verbose=False) for text in texts]
            return self._cut(Documents.of(ids))

        return checkpoint.per_tokenizer("sequences", cut_text)

    def _cut(self, documents: Documents) -> _Sequences:
        spare = documents.lengths - self._length
        stride = self._stride or (self._length if self._is_one_stream else None)
        counts = np.maximum(0, spare // stride + 1) if stride else (spare >= 0).astype(int)
        count = len(self.limited(range(counts.sum())))
        if count * self._length > _MOST_TOKENS:
            raise InputError(
                f"{self._path} gives {count:,} sequences, and at most {_MOST_TOKENS // self._length:,} can "
                "be scored. Give a limit, or a larger stride."
            )
        numbers, ends = np.arange(count), counts.cumsum()
        text_ids = np.searchsorted(ends, numbers, side="right")
        starts = (numbers - (ends - counts)[text_ids]) * (stride or 0)
        ids = documents.tokens[(documents.bounds[text_ids] + starts)[:, None] + np.arange(self._length)]
        return _Sequences(ids, text_ids, starts, int((spare < 0).sum()))
