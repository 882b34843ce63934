"""A table of reading times as one row for each word of each text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stepgrid._support import listing
from stepgrid.corpora import Table, word_spans
from stepgrid.errors import InputError

_USUAL_NAMES = {
    "text_id": ("text_id", "story", "item"),
    "position": ("word_id", "position", "zone"),
    "frequency": ("frequency", "freq"),
}
_LARGEST_LOG = 64  # No word's surprisal or log frequency is larger, and the count of "the" is.
_WIDEST_LOGS = 40  # The ratio of the largest of such positive logarithms to the smallest.
_OPENING = 12  # Words. A text that has its opening twice is taken for several readers' rows.


class MisalignedError(InputError):
    """The words of a table do not make up their texts."""


@dataclass(frozen=True)
class Columns:
    word: str
    time: str
    text_id: str | None
    position: str | None
    frequency: str | None

    def name_in(self, table: Table, role: str) -> str | None:
        """The column that was named for a role, or else the table's one column of a usual name."""
        if given := getattr(self, role):
            return given
        if len(found := [name for name in _USUAL_NAMES[role] if table.has(name)]) > 1:
            raise InputError(f"{table.name} has the columns {listing(found)}. Say which to use with {role}=.")
        return found[0] if found else None


def read_rows(table: Table, columns: Columns, frequency: str | None) -> pd.DataFrame:
    """`text_id`, `position`, `word`, `time`, `frequency` and `row`, as the table has them."""
    text_id, position = columns.name_in(table, "text_id"), columns.name_in(table, "position")
    rows = pd.DataFrame(
        {
            "text_id": [text.strip() for text in table.texts(text_id)] if text_id else "",
            "word": [word.strip() for word in table.texts(columns.word)],
            "time": table.numbers_in(columns.time),
            "frequency": table.numbers_in(frequency) if frequency else np.nan,
            "row": table.numbers,
        }
    )
    places = table.numbers_in(position) if position else rows.groupby("text_id").cumcount().to_numpy()
    if len(wrong := np.flatnonzero(~(places % 1 == 0))):
        raise InputError(
            f"{table.where(wrong[0])} has no whole number under {position!r}. Give each word's place."
        )
    return rows.assign(position=places.astype(int))


def one_row_per_word(rows: pd.DataFrame, source: str, texts: Sequence[str] | None) -> pd.DataFrame:
    """In the order of reading. Rows of one word, as from several readers, give their mean time.

    With `texts`, one for each text of the table, the words that the table lacks are added with no time.
    """
    by_word = rows.groupby(["text_id", "position"], sort=False)
    if len(others := rows[rows["word"] != by_word["word"].transform("first")]):
        other = others.iloc[0]
        raise MisalignedError(
            f"{source}, row {other['row']}, has {other['word']!r} at position {other['position']}, where an "
            "earlier row has another word. Name the columns that say which text and place each word has, "
            "with text_id= and position=."
        )
    words = by_word.agg({"word": "first", "time": "mean", "frequency": "mean", "row": "first"}).reset_index()
    names = list(words["text_id"].unique())
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    if texts is not None and len(texts) != len(names):
        raise MisalignedError(
            f"{source} has {len(names):,} texts, but `text` has {len(texts):,} lines. Give a line for each, "
            "in order."
        )
    by_name = dict(list(words.sort_values("position").groupby("text_id")))
    parts = [by_name[name] for name in names]
    if texts is None:
        _refuse_missing_starts(parts, source)
        for part in parts:
            _refuse_gaps_and_phrases(part, source)
    else:
        parts = [_within(part, text, source) for part, text in zip(parts, texts, strict=True)]
    return pd.concat(parts, ignore_index=True).drop(columns="row")


def refuse_repeated_texts(rows: pd.DataFrame, source: str) -> None:
    """With no column of positions, each further reader's rows would be read as more of the text."""
    for _, words in rows.groupby("text_id")["word"]:
        opening, rest = (f" {' '.join(part)} " for part in (words.iloc[:_OPENING], words.iloc[_OPENING:]))
        if opening in rest or (words == words.shift()).mean() > 1 / 3:
            raise MisalignedError(
                f"{source} repeats its words, as if it had a row for each reader. Name the column of each "
                "word's place in its text with position=, so that their times are averaged."
            )


def _refuse_missing_starts(texts: Sequence[pd.DataFrame], source: str) -> None:
    """Positions count from 0 or from 1, in each text or on through all of them."""
    first, following = min(1, *(words["position"].iloc[0] for words in texts)), None
    for words in texts:
        if (start := words["position"].iloc[0]) not in (first, following):
            raise MisalignedError(
                f"In {source}, a text begins at position {start}, in row {words['row'].iloc[0]}, so its "
                "first words seem to be missing. Add them with empty times, or give the whole texts with "
                "text=."
            )
        following = words["position"].iloc[-1] + 1


def _refuse_gaps_and_phrases(words: pd.DataFrame, source: str) -> None:
    if len(phrases := words[words["word"].map(lambda word: len(word.split()) > 1)]):
        raise MisalignedError(
            f"{source}, row {phrases['row'].iloc[0]}, has several words, {phrases['word'].iloc[0]!r:.40}. "
            "Give each a row of its own."
        )
    if len(late := words[words["position"].diff() > 1]):
        raise MisalignedError(
            f"{source} lacks the word before position {late['position'].iloc[0]}, in row "
            f"{late['row'].iloc[0]}, so the model would read another text than people did. Add it with an "
            "empty time, or give the whole texts with text=."
        )


def _within(words: pd.DataFrame, text: str, source: str) -> pd.DataFrame:
    """Positions may count from 0 or from 1."""
    tokens, misses = text.split(), []
    for first in 0, 1:
        whole = pd.Series(tokens, pd.RangeIndex(first, first + len(tokens), name="position"), name="word")
        misses.append(words[words["word"] != words["position"].map(whole)])
        if not len(misses[-1]):
            joined = whole.reset_index().merge(words.drop(columns="word"), how="left", on="position")
            return joined.assign(text_id=words["text_id"].iloc[0])
    miss = min(misses, key=len).iloc[0]
    raise MisalignedError(
        f"{source}, row {miss['row']}, has {miss['word']!r} at position {miss['position']}, which is not "
        f"that word of the text {text!r:.40}. Words are split at spaces, and keep their punctuation."
    )


def on_log_scale(values: pd.Series, kind: str | None, column: str, source: str) -> pd.Series:
    """The fit is the same for any base, sign and origin of the logarithm. A count of 0 or less is missing."""
    kind = kind or _evident_kind(values.dropna())
    if kind is None:
        raise InputError(
            f"The numbers under {column!r} in {source} could be counts or logarithms. Say which, with "
            "frequency_is='count' or 'log'."
        )
    return values if kind == "log" else np.log(values.where(values > 0))


def _evident_kind(values: pd.Series) -> str | None:
    """Words' counts differ by orders of magnitude, and their logarithms do not."""
    positive = values[values > 0]
    is_spread_out = positive.max() > _WIDEST_LOGS * positive.min()
    if values.max() > _LARGEST_LOG or (values.min() >= 0 and values.max() <= 1 and is_spread_out):
        return "count"
    has_negatives = values[values < 0].nunique() > 1  # A single one may stand for a missing count.
    is_narrow = values.min() >= 0 and values.max() > 1 and not is_spread_out
    return "log" if (has_negatives or is_narrow) and (values % 1).any() else None


def unigram_surprisals(words: pd.Series, corpus: Sequence[str]) -> pd.Series:
    """With one added to each count. Case and punctuation make no difference."""
    counts = Counter(form for document in corpus for form in map(_plain_form, document.split()))
    return -np.log((words.map(lambda word: counts[_plain_form(word)]) + 1) / (counts.total() + len(counts)))


def _plain_form(word: str) -> str:
    spans = word_spans(word)
    return (word[spans[0][0] : spans[-1][1]] if spans else word).casefold()
