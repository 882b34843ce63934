"""Whether a rewrite names something that its source does not."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

NUMBER = "NUMBER"  # the kind of what `numbers_in` finds

_SPELLED = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_DIGITS = {name: str(n) for n, name in [*enumerate(_SPELLED), *zip(range(20, 100, 10), _TENS, strict=True)]}
_NUMERAL = rf"(?:\d+(?:[.,]\d+)*\w*|(?:{'|'.join(_DIGITS)}|hundred|thousand|million|billion|trillion)\b)"
_QUANTITY = re.compile(rf"\b{_NUMERAL}(?:[ -]{_NUMERAL})*", re.IGNORECASE)
_FILLERS = {"about", "around", "almost", "nearly", "roughly", "some", "over", "under", "more", "less", "than"}
_ALWAYS_ALLOWED = {"1", "united states", "army"}


class Entity(NamedTuple):
    text: str
    kind: str


def numbers_in(text: str) -> list[Entity]:
    return [Entity(found, NUMBER) for found in _QUANTITY.findall(text)]


def new_entities(
    source: str, of_source: Sequence[Entity], of_rewrite: Sequence[Entity], exempt: Collection[str]
) -> list[Entity]:
    """Matching is by whole words, so "Iran" is not in "Miranda", nor 19 in 1990."""
    text = _words(source)
    names = [set(_words(entity.text)) for entity in of_source]

    def known(entity: Entity) -> bool:
        own = _words(entity.text)
        own = own[1:] if own[:1] == ["the"] else own
        if not own or " ".join(own) in _ALWAYS_ALLOWED or any(name.issuperset(own) for name in names):
            return True
        if _QUANTITY.search(entity.text):
            return set(own) - _FILLERS <= set(text)
        *start, last = own
        # A plural, or India for Indian.
        forms = {
            last,
            f"{last}s",
            f"{last}n",
            last.removesuffix("s"),
            last.removesuffix("s").removesuffix("n"),
        }
        return any(f" {' '.join([*start, form])} " in f" {' '.join(text)} " for form in forms)

    return [entity for entity in of_rewrite if entity.kind not in exempt and not known(entity)]


def _words(text: str) -> list[str]:
    """Lower case, with no quotes, possessives or hyphens, and with small numbers as digits."""
    text = re.sub(r"['\u2019]s\b|(?<=\d),(?=\d{3})", "", text.lower())
    return [_DIGITS.get(word, word) for word in re.findall(r"\d+(?:\.\d+)+|\w+", text)]
