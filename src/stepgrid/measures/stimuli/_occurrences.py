"""Where words occur in texts, and which tokens each occurrence has."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from stepgrid.corpora import word_spans
from stepgrid.errors import RunError

_JOINED = re.compile(r"\w['\u2019]\w")

_Offsets = list[list[tuple[int, int]]]  # For each text, where each token starts and stops, in characters.


class Occurrence(NamedTuple):
    word: str
    text: int
    position: int
    start: int  # in characters
    stop: int


class Passages(NamedTuple):
    texts: dict[int, str]  # Those that hold a wanted word, by their number in the file.
    occurrences: list[Occurrence]


def align(passages: Passages, tokenizer: Any) -> tuple[np.ndarray, int]:
    """Each occurrence's tokens, and how many occurrences share a token with a neighbour.

    The tokens are [2, occurrence]: its first and the one after its last, counted over all the texts' tokens.
    """
    if not tokenizer.is_fast:
        raise RunError("Surprisal needs a fast tokenizer, which can say where each token came from.")
    encoded = tokenizer(list(passages.texts.values()), add_special_tokens=False, return_offsets_mapping=True)
    offsets_by_text = encoded["offset_mapping"]
    places, before = {}, 0
    for number, offsets in zip(passages.texts, offsets_by_text, strict=True):
        places[number] = before, np.array(offsets).reshape(-1, 2)
        before += len(offsets)
    spans = []
    for occurrence in passages.occurrences:
        before, edges = places[occurrence.text]
        first, stop = _span_in_text(occurrence, passages.texts[occurrence.text], edges)
        spans.append((before + first, before + stop))
    return np.array(spans).T, _count_sharing_a_token(passages, offsets_by_text)


def _span_in_text(occurrence: Occurrence, text: str, offsets: np.ndarray) -> tuple[int, int]:
    """`offsets` has the first and the last character of each of the text's tokens."""
    start = occurrence.start
    first = int(np.searchsorted(offsets[:, 1], start, side="right"))
    stop = int(np.searchsorted(offsets[:, 0], occurrence.stop))
    # The space before a word belongs to it, also where it is a token of its own.
    if first and text[start - 1 : start] == " " and offsets[first - 1, 0] >= start - 1:
        first -= 1
    if stop <= first:
        raise RunError(f"The tokenizer gives no token for {occurrence.word!r} in {text!r:.60}.")
    return first, stop


def folded(word: str) -> str:
    return " ".join(word.casefold().replace("\u2019", "'").split())


def occurrences_in(
    text: str, spans: list[tuple[int, int]], number: int, wanted: dict[str, str] | None, most_words: int
) -> list[Occurrence]:
    """A wanted entry may be a phrase, such as 'ice cream', or several characters of an unspaced script."""
    found = []
    for position, (start, _) in enumerate(spans):
        for _, stop in spans[position : position + most_words]:
            form = folded(text[start:stop])
            word = form if wanted is None else _match(form, wanted)
            if word:
                found.append(Occurrence(word, number, position, start, stop))
    return found


def parts_in(
    text: str, spans: list[tuple[int, int]], number: int, wanted: dict[str, str]
) -> list[Occurrence]:
    """Wanted words that an apostrophe joins to another, as in l'homme and dog's. But can't has no can."""
    found = []
    for position, (start, stop) in enumerate(spans):
        word = text[start:stop]
        if not _JOINED.search(word) or folded(word).endswith("n't"):
            continue
        for part in re.finditer(r"[^'\u2019]+", word):
            if entry := _match(folded(part[0]), wanted):
                found.append(Occurrence(entry, number, position, start + part.start(), start + part.end()))
    return found


def _match(form: str, wanted: dict[str, str]) -> str | None:
    """A word that was split at spaces also matches without the punctuation around it."""
    form = unicodedata.normalize("NFC", form)
    inner = word_spans(form)
    if form in wanted or not inner:
        return wanted.get(form)
    start, stop = inner[0][0], inner[-1][1]
    # A dash between spaces is a word of its own.
    return None if " " in form[:start] + form[stop:] else wanted.get(form[start:stop])


def _count_sharing_a_token(passages: Passages, offsets_by_text: _Offsets) -> int:
    """Words of an unspaced script can begin or end in the middle of a token."""
    inner_edges = set()
    for (number, text), offsets in zip(passages.texts.items(), offsets_by_text, strict=True):
        inside = (at for start, stop in offsets for at in range(start + 1, stop))
        inner_edges |= {(number, at) for at in inside if _is_within_a_word(text, at)}
    return sum(
        (o.text, o.start) in inner_edges or (o.text, o.stop) in inner_edges for o in passages.occurrences
    )


def _is_within_a_word(text: str, at: int) -> bool:
    return text[at - 1 : at + 1].isalpha() or _JOINED.search(text[max(0, at - 2) : at + 2]) is not None
