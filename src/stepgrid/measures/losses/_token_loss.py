"""Held-out loss, on text or on token ids."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stepgrid._support import as_list, digest, whole_number
from stepgrid.corpora import Windows, existing, open_tokens, read_documents, require_windows
from stepgrid.errors import InputError, RunError
from stepgrid.measures._options import Options, changed
from stepgrid.measures._task import Measure, Outcome, Summary, Task
from stepgrid.results._records import TaskInfo
from stepgrid.scoring import Floats, Request

if TYPE_CHECKING:
    from stepgrid.measures._loaded_checkpoint import Subject

_LOWER_IS_BETTER = dict.fromkeys(
    ["loss", "perplexity", "bits_per_byte", "bits_per_token", "icl_score"], False
)
_TOKEN_WINDOW = 2048
_PLANS_KEPT = 2**22  # tokens; a plan takes some 40 bytes for each


class TextLoss(Measure):
    """`loss` (nats a token), `perplexity` and `bits_per_byte` of a corpus.

    Only `bits_per_byte` can be compared between tokenizers. Every token is scored once, in the
    windows of lm-eval's rolling log-likelihood.

    Args:
        path: A text file (one document), JSON Lines (one a line), or a folder of those.
        field: The key of the text in JSON Lines.
        sequence_length: The window, by default the model's longest.
        icl: Also give `icl_score`, the in-context learning score: the mean loss at the later of
            `icl_positions` minus that at the earlier, over the windows that reach both.
        icl_positions: Counted from 1.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        field: str = "text",
        sequence_length: int | None = None,
        icl: bool = False,
        icl_positions: Sequence[int] = (50, 500),
    ) -> None:
        self._path, self._field = existing(path), field
        self._name = self._path.stem
        self._length = sequence_length and whole_number("sequence_length", sequence_length, least=1)
        self._positions = _icl_positions(icl, icl_positions, self._length)

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        documents = read_documents(self._path, self._field)
        documents = documents[: options.count(len(documents))]
        info = loss_info(
            label or self._name,
            options,
            ["text", documents],
            {},
            sequence_length=self._length,
            icl_positions=self._positions,
        )
        return [_TextLossTask(info, documents, self._length, self._positions)]


class TokenLoss(Measure):
    """`loss`, `perplexity` and `bits_per_token` of token ids, which needs no tokenizer.

    N tokens give (N - 1) // sequence_length windows, each scored whole and from no other context.
    `limit` counts windows.

    Args:
        path: nanoGPT's or gigaGPT's `val.bin`, or Megatron's `.bin`, `.idx` or their prefix.
        sequence_length: The window.
        token_dtype: Of a file with no index. By default "uint16".
        icl, icl_positions: As in `TextLoss`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        sequence_length: int = _TOKEN_WINDOW,
        token_dtype: str | None = None,
        icl: bool = False,
        icl_positions: Sequence[int] = (50, 500),
    ) -> None:
        self._path, self._dtype = Path(path).expanduser().absolute(), token_dtype
        self._name = open_tokens(self._path, token_dtype).path.stem
        self._length = whole_number("sequence_length", sequence_length, least=1)
        self._positions = _icl_positions(icl, icl_positions, self._length)

    def _prepare(self, label: str | None, options: Options) -> list[Task | Summary]:
        file = open_tokens(self._path, self._dtype)
        count = require_windows(file.path, len(file.tokens), self._length)
        windows = Windows(file, self._length, np.arange(options.count(count)))
        info = loss_info(
            label or self._name,
            options,
            windows.key,
            {"sequence_length": _TOKEN_WINDOW},
            sequence_length=self._length,
            icl_positions=self._positions,
        )
        return [_TokenLossTask(info, windows, self._positions)]


class _TextLossTask(Task):
    def __init__(
        self, info: TaskInfo, documents: list[str], length: int | None, positions: list[int] | None
    ) -> None:
        self.info, self._documents, self.window, self._positions = (info, documents, length, positions)
        self._bytes = np.array([len(document.encode()) for document in documents])

    def run(self, subject: "Subject") -> Outcome:
        subject.require_kind("TextLoss", "causal", "prefix")
        width = subject.require_window(self.window or subject.max_length)
        scored = subject.score(self.info.key, lambda encoder: encoder.documents(self._documents, width))
        if subject.per_tokenizer(
            (self.info.key, "lossy"), lambda: _is_lossy(subject.tokenizer, self._documents)
        ):
            subject.fetched.notices.append(
                f"The tokenizer of {subject.spec.model_name} drops or changes some of "
                f"{self.info.label}, "
                "such as capitals or spaces. What it never sees costs no bits, "
                "so bits_per_byte is too low to "
                "compare with other models'. Score text that is normalised as its training text was."
            )
        lengths = np.diff(scored.scores.offsets)
        nats = -scored.totals(len(self._documents))
        tokens = np.bincount(scored.owners, lengths, len(nats))
        metrics, items = summed_losses(np.arange(len(nats)), nats, tokens)
        metrics["bits_per_byte"] = nats.sum() / self._bytes.sum() / math.log(2)
        items["bits_per_byte"] = nats / self._bytes / math.log(2)
        if self._positions:
            # A document's last window is filled from behind, so its positions are not comparable.
            fresh = (np.diff(scored.owners, prepend=-1) != 0) | (lengths == width)
            starts = scored.scores.offsets[:-1][fresh & (lengths >= self._positions[1])]
            if not len(starts):
                raise RunError(f"No window reaches token {self._positions[1]}. Give earlier icl_positions.")
            metrics["icl_score"] = _icl(scored.scores.logprobs, starts, self._positions).mean()
        return subject.outcome(metrics, items=items)


class _TokenLossTask(Task):
    def __init__(self, info: TaskInfo, windows: Windows, positions: list[int] | None) -> None:
        self.info, self._windows, self._positions, self.window = (info, windows, positions, windows.length)

    def run(self, subject: "Subject") -> Outcome:
        subject.require_kind("TokenLoss", "causal", "prefix")
        length, numbers = subject.require_window(self._windows.length), self._windows.numbers
        nats, differences = [], []
        for chunk, rows in self._windows.chunks():

            def plan(rows: np.ndarray = rows) -> Any:
                require_known_ids(rows, subject)
                return subject.scorer.plan([Request(row[:1], row[1:]) for row in rows.tolist()])

            kept = len(numbers) * length <= _PLANS_KEPT
            scores = subject.scorer.score(
                subject.once((self.info.key, chunk[0]), plan, text=False) if kept else plan()
            )
            nats.append(-scores.totals)
            if self._positions:
                differences.append(_icl(scores.logprobs, scores.offsets[:-1], self._positions))
        metrics, items = summed_losses(numbers, np.concatenate(nats), np.full(len(numbers), length))
        metrics["bits_per_token"] = metrics["loss"] / math.log(2)
        if differences:
            metrics["icl_score"] = np.concatenate(differences).mean()
        return subject.outcome(metrics, items=items)


def _is_lossy(tokenizer: Any, documents: list[str]) -> bool:
    """Whether over 1% of the characters in a sample do not come back. A line break may come back as BOS."""
    sample = [document[:1000] for document in documents[:100]]
    sample[0] = documents[0][:100_000]
    ids = tokenizer(sample, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    back = "".join(tokenizer.decode(row, clean_up_tokenization_spaces=False) for row in ids)
    lost = Counter("".join(sample)) - Counter(back.replace(tokenizer.bos_token or "\n", "\n"))
    return lost.total() > 0.01 * sum(map(len, sample))


def loss_info(
    label: str, options: Options, content: Any, defaults: Mapping[str, Any], **own: Any
) -> TaskInfo:
    """`own` are the measure's own settings. Those that `defaults` lacks are None by default."""
    settings, variant = options.settings("limit", "dtype")
    settings |= {name: value for name, value in own.items() if value is not None}
    variant |= changed(own, dict.fromkeys(own) | dict(defaults))
    return TaskInfo(label, digest(settings, content), settings, variant, None, _LOWER_IS_BETTER)


def summed_losses(
    doc_ids: np.ndarray, nats: Floats, tokens: np.ndarray
) -> tuple[dict[str, float], dict[str, Any]]:
    """Metrics weighted by tokens, and item columns."""
    loss = nats.sum() / tokens.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        metrics = {"loss": loss, "perplexity": np.exp(loss), "n_items": len(nats), "n_truncated": 0}
        return metrics, {"doc_id": doc_ids, "loss": nats / tokens, "n_tokens": tokens.astype(float)}


def require_known_ids(rows: np.ndarray, subject: "Subject") -> None:
    size = len(subject.model.get_input_embeddings().weight)
    if (strays := rows[(rows < 0) | (rows >= size)]).size:
        raise InputError(
            f"The token file has id {strays[0]}, outside the model's vocabulary of {size}. "
            "It was made with another tokenizer, or needs another token_dtype."
        )


def _icl(logprobs: Floats, starts: np.ndarray, positions: list[int]) -> Floats:
    return logprobs[starts + positions[0] - 1] - logprobs[starts + positions[1] - 1]


def _icl_positions(wanted: bool, positions: Sequence[int], length: int | None) -> list[int] | None:
    """Giving other positions is as good as asking for the score."""
    numbers = [whole_number("icl_positions", p, least=1) for p in as_list("icl_positions", positions)]
    if not wanted and numbers == [50, 500]:
        return None
    if len(numbers) != 2 or not numbers[0] < numbers[1] <= (length or math.inf):
        raise InputError(
            f"icl_positions must be an early and a late position within the window, not {positions}."
        )
    return numbers
