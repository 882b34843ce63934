"""The data of `agreement`: subject-verb minimal pairs from templates. A demonstration, not a benchmark."""

from typing import Any

import datasets

# Singular, then plural.
_NOUNS = [
    ("author", "authors"),
    ("child", "children"),
    ("doctor", "doctors"),
    ("farmer", "farmers"),
    ("girl", "girls"),
    ("man", "men"),
    ("officer", "officers"),
    ("pilot", "pilots"),
    ("student", "students"),
    ("woman", "women"),
]
_PREDICATES = [
    ("is late again", "are late again"),
    ("was very tired", "were very tired"),
    ("has left the room", "have left the room"),
    ("does not know the answer", "do not know the answer"),
    ("wants to go home", "want to go home"),
]
_TEMPLATES = {
    "adjacent": "The {subject} {predicate}.",
    "adverb": "Today the {subject} probably {predicate}.",
    "embedded": "We think that the {subject} {predicate}.",
    "attractor": "The {subject} near the {other} {predicate}.",
}


def load(**_: Any) -> dict[str, datasets.Dataset]:
    """Each verb form is right as often as it is wrong, so a model that ignores the subject gets half."""
    pairs = []
    for i, noun in enumerate(_NOUNS):
        for predicate in _PREDICATES:
            for condition, template in _TEMPLATES.items():
                for number in 0, 1:
                    words = {"subject": noun[number], "other": _NOUNS[i - 3][1 - number]}
                    good, bad = (
                        template.format(**words, predicate=predicate[n]) for n in (number, 1 - number)
                    )
                    pairs.append({"good": good, "bad": bad, "condition": condition})
    return {"test": datasets.Dataset.from_list(pairs)}
