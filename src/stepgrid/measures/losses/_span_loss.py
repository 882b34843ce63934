"""Loss on corrupted spans, for T5-style and prefix language models."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stepgrid._support import whole_number
from stepgrid.corpora import (
    Lengths,
    Markers,
    Windows,
    checked_encoding,
    corrupt,
    cut_windows,
    existing,
    is_token_file,
    open_tokens,
    read_documents,
    require_windows,
    shuffled,
    tokenised,
)
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint, require_context_length
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.losses._common import describe_loss, require_known_ids, summed_losses

_DEFAULTS = {"sequence_length": 512, "noise_density": 0.15, "mean_span_length": 3, "span_seed": 1234}

Chunk = tuple[np.ndarray, np.ndarray]  # The numbers [window] and the ids [window, token] of some windows.


class SpanLoss(Measure):
    """`loss` and `perplexity` of span-corruption targets, sentinels and separator included.

    Checkpoints that share a tokenizer get the same rows. `limit` counts rows, which are drawn in
    a seeded order from the whole corpus.

    Args:
        path: Text as for `TextLoss`, or token ids as for `TokenLoss`.
        sequence_length: Of input and target together. Their own lengths follow from it.
        noise_density: The share of tokens that is hidden.
        mean_span_length: In tokens.
        seed: Decides the spans and the order of the rows.
        field: As in `TextLoss`.
        token_dtype: As in `TokenLoss`.
        encoding: Of the text, such as "cp1250". By default it is detected.
    """

    version = 1
    prepared: Windows | list[str]

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        sequence_length: int = 512,
        noise_density: float = 0.15,
        mean_span_length: float = 3,
        seed: int = 1234,
        field: str = "text",
        token_dtype: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self._path, self._field, self._dtype = Path(path).expanduser().absolute(), field, token_dtype
        file = open_tokens(self._path, token_dtype).path if is_token_file(self._path) else existing(path)
        self._label, self._encoding = file.stem, checked_encoding(encoding)
        self._seed = whole_number("seed", seed)
        self._settings = {
            "sequence_length": whole_number("sequence_length", sequence_length, least=1),
            "noise_density": float(noise_density),
            "mean_span_length": float(mean_span_length),
            "span_seed": self._seed,
        }
        self._lengths = Lengths.of(int(sequence_length), noise_density, mean_span_length)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._path})"

    def prepare(self) -> Windows | list[str]:
        if not is_token_file(self._path):
            return read_documents(self._path, self._field, self._encoding)
        file = open_tokens(self._path, self._dtype)
        return Windows(file, self._lengths.raw, self._drawn_windows(len(file.tokens)))

    def describe(self) -> Description:
        return describe_loss(
            self._settings,
            defaults=_DEFAULTS,
            label=self._label,
            content=["spans", self.prepared.key if isinstance(self.prepared, Windows) else self.prepared],
            kinds=["seq2seq", "prefix"],
            context_length=self._lengths.inputs,
        )

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        lengths, seq2seq = self._lengths, checkpoint.kind == "seq2seq"
        # An encoder-decoder reads the input and the target apart, and a prefix model reads them as one.
        needed = max(lengths.inputs, lengths.targets + 1) if seq2seq else lengths.inputs + lengths.targets
        require_context_length(checkpoint, needed)
        markers = Markers.of(checkpoint.tokenizer, lengths.spans, seq2seq=seq2seq)
        all_numbers, nats = [], []
        for numbers, windows in self._chunks(checkpoint, markers):
            require_known_ids(windows, checkpoint)
            numbered = zip(windows.tolist(), numbers.tolist(), strict=True)
            rows = (corrupt(window, lengths, markers, self._seed, number) for window, number in numbered)
            nats.append(-checkpoint.score_tokens(rows).loglikelihoods)
            all_numbers.append(numbers)
        doc_ids = np.concatenate(all_numbers)
        n_tokens = np.full(len(doc_ids), lengths.targets + 1)
        return Result(*summed_losses(doc_ids, np.concatenate(nats), n_tokens))

    def _chunks(self, checkpoint: LoadedCheckpoint, markers: Markers) -> Iterable[Chunk]:
        if isinstance(documents := self.prepared, Windows):
            return documents.chunks()

        def cut_text() -> Chunk:
            stream = tokenised(documents, checkpoint.tokenizer, markers.end_of_document).tokens
            numbers = self._drawn_windows(len(stream))
            return numbers, cut_windows(stream, self._lengths.raw, numbers)

        return [checkpoint.per_tokenizer(("windows", markers.end_of_document), cut_text)]

    def _drawn_windows(self, n_tokens: int) -> np.ndarray:
        count = require_windows(self._path, n_tokens, self._lengths.raw)
        return np.sort(self.limited(shuffled(count, self._seed)))
