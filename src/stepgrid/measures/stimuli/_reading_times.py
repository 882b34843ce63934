"""How much a model's surprisal adds to a fit of people's reading times."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from stepgrid._support import flag, one_of, whole_number
from stepgrid.corpora import (
    checked_encoding,
    existing,
    lines_of,
    plain_name,
    read_documents,
    read_table,
    stem_of,
    table_source,
)
from stepgrid.errors import InputError
from stepgrid.measures._loaded_checkpoint import LoadedCheckpoint
from stepgrid.measures._measure import Description, Measure
from stepgrid.measures._result import Result
from stepgrid.measures.stimuli._reading_table import (
    Columns,
    MisalignedError,
    on_log_scale,
    one_row_per_word,
    read_rows,
    refuse_repeated_texts,
    unigram_surprisals,
)
from stepgrid.measures.stimuli._word_surprisal import checked_layout, word_surprisals

_LAGS = 4  # A word, and the three before it.
_FOLDS = 10
_LEAST_ROWS = 50  # The full model has 17 coefficients.


class _Study(NamedTuple):
    words: pd.DataFrame
    problem: str = ""  # Why the words do not line up. It fails this task alone.

    @property
    def texts(self) -> list[str]:
        return self.words.groupby("text_id", sort=False)["word"].agg(" ".join).tolist()


class ReadingTimes(Measure):
    """The gain from adding surprisal to a regression of reading times on words' lengths and frequencies.

    The Dataset has `delta_loglik`, the held-out gain in log-likelihood a word, in nats; the same
    `_in_sample`; and `r2_gain`, the share of the baseline's unexplained variance that surprisal explains.
    `open_items` has each word's `surprisal`, in bits. `limit` counts texts.

    Args:
        table: A table or DataFrame with a word and a time on each row. A word's rows are averaged.
        word, time: Their columns. A word keeps its punctuation, and its time may be missing.
        text_id: The column that tells the texts apart. By default "text_id", "story" or "item".
        position: That of the word's place in its text. By default "word_id", "position" or "zone".
        frequency: That of its frequency. By default "frequency" or "freq".
        frequency_is: "count" (or share) or "log" (or surprisal). By default the values show which.
        corpus: Text in which to count frequencies instead.
        text: A file with each whole text on a line, if the table leaves words out.
        corrected, sequence_length: As for `Surprisal`.
        encoding: Of the files, such as "cp1250". By default it is detected.
    """

    version = 1
    prepared: _Study

    def __init__(
        self,
        table: str | os.PathLike[str] | pd.DataFrame,
        *,
        word: str = "word",
        time: str = "time",
        text_id: str | None = None,
        position: str | None = None,
        frequency: str | None = None,
        frequency_is: str | None = None,
        corpus: str | os.PathLike[str] | None = None,
        text: str | os.PathLike[str] | None = None,
        corrected: bool = True,
        sequence_length: int | None = None,
        encoding: str | None = None,
    ) -> None:
        if frequency and corpus:
            raise InputError(
                "Frequencies come from a column or from a corpus. Leave out frequency or corpus."
            )
        self._source, self._encoding = table_source(table), checked_encoding(encoding)
        self._columns = Columns(word, time, text_id, position, frequency)
        self._frequency_is = frequency_is and one_of("count", "log")("frequency_is", frequency_is)
        self._corpus, self._text = (None if path is None else existing(path) for path in (corpus, text))
        self._corrected = flag("corrected", corrected)
        self._window = (
            None if sequence_length is None else whole_number("sequence_length", sequence_length, least=1)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._source if isinstance(self._source, Path) else 'a DataFrame'})"

    def prepare(self) -> _Study:
        wanted = {plain_name(self._columns.word), plain_name(self._columns.time)}
        table = read_table(self._source, lambda header: bool(wanted & header), self._encoding, of_words=True)
        frequency = None if self._corpus else self._columns.name_in(table, "frequency")
        rows = read_rows(table, self._columns, frequency)
        if not (frequency or self._corpus):
            raise InputError(
                f"{table.name} has no column of frequencies. Name it with frequency=, or give a corpus= to "
                "count in."
            )
        if frequency:
            rows["frequency"] = on_log_scale(rows["frequency"], self._frequency_is, frequency, table.name)
        texts = lines_of(read_documents(self._text, encoding=self._encoding)) if self._text else None
        try:
            if not self._columns.name_in(table, "position"):
                refuse_repeated_texts(rows, table.name)
            words = one_row_per_word(rows, table.name, texts)
        except MisalignedError as error:
            return _Study(rows[:0], str(error))
        if self._corpus:
            corpus = read_documents(self._corpus, encoding=self._encoding)
            words["frequency"] = unigram_surprisals(words["word"], corpus)
        text_ids = self.limited(words["text_id"].unique())
        return _Study(words[words["text_id"].isin(text_ids)])

    def describe(self) -> Description:
        return Description(
            label=stem_of(self._source) if isinstance(self._source, Path) else "reading_times",
            higher_is_better=dict.fromkeys(["delta_loglik", "delta_loglik_in_sample", "r2_gain"], True),
            follows=["limit", "max_length"],
            settings={"corrected": self._corrected, "sequence_length": self._window},
            defaults={"corrected": True},
            content=[self.prepared.words.to_dict("list"), self.prepared.problem],
            kinds=["causal"],
            context_length=self._window and self._window + 1,
        )

    def check(self, checkpoint: LoadedCheckpoint) -> None:
        if self.prepared.problem:
            raise InputError(self.prepared.problem)
        baseline, times = _baseline_of(self.prepared.words)
        if len(baseline) < _LEAST_ROWS or times.nunique() < 2:
            raise InputError(
                f"The fit needs at least {_LEAST_ROWS} words whose times differ, each with a frequency and "
                f"with {_LAGS - 1} such words before it in its text. {self} has {len(baseline)}. Give more."
            )
        checked_layout(checkpoint, self.prepared.texts, self._window)

    def run(self, checkpoint: LoadedCheckpoint) -> Result:
        found = word_surprisals(checkpoint, self.prepared.texts, self._window)
        nats = found.corrected if self._corrected else found.uncorrected
        words = self.prepared.words.assign(surprisal=nats / math.log(2))
        baseline, times = _baseline_of(words)
        full = baseline.join(_with_earlier_words(words, ["surprisal"]))
        y, models = times.to_numpy(), [predictors.to_numpy() for predictors in (baseline, full)]
        before, after = (np.square(y - x @ np.linalg.lstsq(x, y)[0]).sum() for x in models)
        metrics = {
            "delta_loglik": _held_out_loglikelihood(models[1], y) - _held_out_loglikelihood(models[0], y),
            "delta_loglik_in_sample": math.log(before / after) / 2,
            "r2_gain": 1 - after / before,
            "n_items": len(y),
            "n_truncated": found.is_truncated.sum(),
        }
        items = words[["word", "surprisal", "text_id", "position"]].assign(reading_time=words["time"])
        return Result(metrics, items)


def _baseline_of(words: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """The predictors and the times of the words that lack none of them."""
    lengths = words["word"].str.len()
    extended = words.assign(length=lengths, product=lengths * words["frequency"])
    predictors = _with_earlier_words(extended, ["length", "frequency", "product"]).assign(intercept=1.0)
    is_complete = predictors.notna().all(axis=1) & words["time"].notna()
    return predictors[is_complete], words["time"][is_complete]


def _with_earlier_words(words: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    by_text = words.groupby("text_id")[names]
    return pd.concat([by_text.shift(lag).add_suffix(f"_{lag}") for lag in range(_LAGS)], axis=1).astype(float)


def _held_out_loglikelihood(x: np.ndarray, y: np.ndarray) -> float:
    """Per word, under a normal distribution whose mean and variance are fitted to the other folds."""
    folds, total = np.arange(len(y)) % _FOLDS, 0.0
    for fold in range(_FOLDS):
        is_held_out = folds == fold
        coefficients = np.linalg.lstsq(x[~is_held_out], y[~is_held_out])[0]
        squares = np.square(y - x @ coefficients)
        variance = squares[~is_held_out].mean()
        total -= (np.log(2 * np.pi * variance) + squares[is_held_out] / variance).sum() / 2
    return total / len(y)
