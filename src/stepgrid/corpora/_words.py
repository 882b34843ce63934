"""The words of a text in any script, by Unicode's character properties."""

import regex

# These scripts put no space between words. As in Unicode's default rules, each character is then a word.
_UNSPACED = r"[\p{Ideographic}\p{Hiragana}\p{Line_Break=Complex_Context}]"
_KATAKANA = r"\p{Word_Break=Katakana}"
_MARK = r"[\p{Word_Break=Extend}\p{Word_Break=Format}\p{Word_Break=ZWJ}]"
_LETTER = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}--{_KATAKANA}]"
_RUN = rf"{_LETTER}(?:{_LETTER}|{_MARK})*"
# Unlike those rules, a hyphen joins two parts into one word, and a full stop never does.
_WORD = regex.compile(
    rf"{_RUN}(?:['\u2019\u00b7\u05f4\u2010\u2011-]{_RUN})*|(?:{_KATAKANA}{_MARK}*)+|(?={_UNSPACED})\X",
    regex.VERSION1,
)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word starts and stops. Vowel signs and other marks belong to the letter before them."""
    return [match.span() for match in _WORD.finditer(text)]
