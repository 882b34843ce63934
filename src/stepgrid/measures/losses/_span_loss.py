"""Loss on corrupted spans, for T5-style and prefix language models."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stepgrid._support import whole_number
from stepgrid.corpora import (
    Lengths,
    Markers,
    Windows,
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
from stepgrid.measures._options import Options
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.measures.losses._token_loss import loss_info, require_known_ids, summed_losses
from stepgrid.results._records import TaskInfo
from stepgrid.scoring import Request

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject

_DEFAULTS = {"sequence_length": 512, "noise_density": 0.15, "mean_span_length": 3, "span_seed": 1234}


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
    """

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
    ) -> None:
        self._path, self._field, self._dtype = (Path(path).expanduser().absolute(), field, token_dtype)
        self._name = (
            open_tokens(self._path, token_dtype).path if is_token_file(self._path) else existing(path)
        ).stem
        self._settings = {
            "sequence_length": whole_number("sequence_length", sequence_length, least=1),
            "noise_density": float(noise_density),
            "mean_span_length": float(mean_span_length),
        }
        self._lengths = Lengths.of(int(sequence_length), noise_density, mean_span_length)
        self._seed = whole_number("seed", seed)

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        data: Windows | list[str]
        if is_token_file(self._path):
            file = open_tokens(self._path, self._dtype)
            data = Windows(
                file,
                self._lengths.raw,
                _drawn(file.path, len(file.tokens), self._lengths, self._seed, options),
            )
        else:
            data = read_documents(self._path, self._field)
        content = ["spans", data.key if isinstance(data, Windows) else data]
        info = loss_info(
            label or self._name, options, content, _DEFAULTS, **self._settings, span_seed=self._seed
        )
        return [_SpanLossTask(info, data, self._lengths, self._seed)]


class _SpanLossTask(Task):
    def __init__(self, info: TaskInfo, data: Windows | list[str], lengths: Lengths, seed: int) -> None:
        self.info, self._data, self._lengths, self._seed = info, data, lengths, seed
        self.window = lengths.inputs

    def run(self, subject: "Subject") -> Outcome:
        subject.require_kind("SpanLoss", "seq2seq", "prefix")
        lengths, seq2seq = self._lengths, subject.kind == "seq2seq"
        subject.require_window(
            max(lengths.inputs, lengths.targets + 1) if seq2seq else lengths.inputs + lengths.targets
        )
        markers = Markers.of(subject.tokenizer, lengths.spans, seq2seq=seq2seq)

        def plan(numbers: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Any]:
            require_known_ids(rows, subject)
            pairs = zip(rows.tolist(), numbers.tolist(), strict=True)
            return numbers, subject.scorer.plan(
                [Request(*corrupt(row, lengths, markers, self._seed, n)) for row, n in pairs]
            )

        def plan_text(documents: list[str]) -> tuple[np.ndarray, Any]:
            stream = tokenised(documents, subject.tokenizer, markers.end_of_document).tokens
            numbers = _drawn(self.info.label, len(stream), lengths, self._seed, subject.options)
            return plan(numbers, cut_windows(stream, lengths.raw, numbers))

        if isinstance(data := self._data, Windows):
            plans: Any = (plan(*chunk) for chunk in data.chunks())
        else:
            plans = [subject.once(self.info.key, lambda: plan_text(data))]
        parts = [(numbers, -subject.scorer.score(planned).totals) for numbers, planned in plans]
        numbers, nats = map(np.concatenate, zip(*parts, strict=True))
        metrics, items = summed_losses(numbers, nats, np.full(len(nats), lengths.targets + 1))
        return subject.outcome(metrics, items=items)


def _drawn(source: object, tokens: int, lengths: Lengths, seed: int, options: Options) -> np.ndarray:
    count = require_windows(source, tokens, lengths.raw)
    return np.sort(shuffled(count, seed)[: options.count(count)])
