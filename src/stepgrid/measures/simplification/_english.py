"""Words, sentences and syllables of English, by rule, so that nothing has to be downloaded."""

import re

STOP_WORDS = frozenset(
    """
    a an the this that these those each any all both few more most other some such no same own only
    i me my myself we us our ours ourselves you your yours yourself yourselves he him his himself
    she her hers herself it its itself they them their theirs themselves
    what which who whom whose when where why how here there then now once again further
    am is are was were be been being have has had having do does did doing
    can will should might would
    and but or nor if because as until while so than not too very just
    of at by for with about against between into through during before after above below
    to from up down in out on off over under
    """.split()  # noqa: SIM905
)

WORD = re.compile(r"\d+(?:[.,]\d+)+|\w+(?:['\u2019-]\w+)*")
WORD_OR_MARK = re.compile(rf"{WORD.pattern}|\S")

_SENTENCE_END = re.compile(r"[.!?]+[\"'\u201d\u2019)]*(?=\s+[\"'\u201c\u2018(]*[A-Z0-9])|\n")
_ABBREVIATION = re.compile(r"\b(?:Mr|Mrs|Ms|Dr|Prof|St|Gen|Sen|Gov|No|vs|[A-Z])$")
_VOWELS = re.compile(r"[aeiouy]+")
_SILENT = re.compile(
    r"(?:[^aeiouy]e|[^aeiouytd]ed|[^aeiouyscxzgh]es|[^aeiouy]e(?:ly|ful|less|ness|ments?)|[gq]ues?)$"
)
_SOUNDED = re.compile(r"[^aeiouyl]le[sd]?$|[^cgst]i[aou]|[^gq]u[ao]|[aeiouy]ing$|isms?$")


def words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def sentences(text: str) -> list[tuple[int, int]]:
    """Where each starts and stops. Stretches with no word are left out."""
    ends = [
        end.end()
        for end in _SENTENCE_END.finditer(text)
        if not (end[0] == "." and _ABBREVIATION.search(text, max(0, end.start() - 6), end.start()))
    ]
    spans = zip([0, *ends], [*ends, len(text)], strict=True)
    return [(start, stop) for start, stop in spans if WORD.search(text, start, stop)]


def syllables(word: str) -> int:
    """Groups of vowels, less a silent e, plus those that a group or an ending hides."""
    parts = re.sub(r"['\u2019]", "", word).split("-")
    return sum(
        max(1, len(_VOWELS.findall(part)) - bool(_SILENT.search(part)) + len(_SOUNDED.findall(part)))
        for part in parts
    )


def grade(text: str) -> float:
    """Flesch-Kincaid. Text with no words has the formula's constant.

    One or two words make no sentence, or a model would learn to halve a grade by adding a stray word.
    """
    if not (found := words(text)):
        return -15.59
    count = max(1, sum(len(words(text[start:stop])) > 2 for start, stop in sentences(text)))
    return 0.39 * len(found) / count + 11.8 * sum(map(syllables, found)) / len(found) - 15.59
