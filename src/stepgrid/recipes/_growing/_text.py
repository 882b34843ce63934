"""Normalised text, in Python for the corpus and as a tokenizer's own first step."""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from tokenizers import Regex, normalizers
from unidecode import unidecode

from stepgrid.corpora import lines_of

LINE_BREAK = "[BOS]"  # normalised text has no capitals, so it cannot spell this

# What a saved tokenizer transliterates: Latin letters, punctuation, the euro sign, minus and ligatures.
_TRANSLITERATED = (*range(0xA0, 0x180), *range(0x2000, 0x2027), 0x20AC, 0x2212, *range(0xFB00, 0xFB05))


def alphabet(*, across_spaces: bool) -> list[str]:
    symbols = string.ascii_lowercase + string.digits + string.punctuation
    return sorted(symbols if across_spaces else f"{symbols} ")


def normalise(line: str) -> str:
    return re.sub(r"\s+", " ", _plain(line)).strip()


def normalised_lines(documents: Sequence[str], *, drop_titles: bool) -> list[str]:
    lines = (line for line in lines_of(documents) if not (drop_titles and line.startswith("=")))
    return list(filter(None, map(normalise, lines)))


def normaliser(*, across_spaces: bool) -> normalizers.Normalizer:
    """As `normalise`, but that outer spaces stay and a line break becomes the token that starts a line."""
    spellings = defaultdict(list)
    for character in map(chr, _TRANSLITERATED):
        if unicodedata.normalize("NFD", character).lower() == character:
            spellings[_plain(character)].append(character)
    return normalizers.Sequence(
        [
            normalizers.NFD(),
            normalizers.StripAccents(),
            normalizers.Lowercase(),
            *(normalizers.Replace(Regex(f"[{''.join(old)}]"), new) for new, old in spellings.items()),
            normalizers.Replace(Regex(r"\s*\n\s*"), LINE_BREAK),
            normalizers.Replace(Regex(r"\s+"), "" if across_spaces else " "),
        ]
    )


def _plain(text: str) -> str:
    if not text.isascii():
        parts = unicodedata.normalize("NFD", text)
        text = unidecode("".join(c for c in parts if not unicodedata.category(c).startswith("M")).lower())
    return text.lower()  # transliteration can bring capitals back
