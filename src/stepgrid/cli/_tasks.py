"""The flags that say what to measure."""

import argparse
import inspect
from pathlib import Path
from typing import Any

from stepgrid.corpora._tables import SUFFIXES
from stepgrid.errors import InputError
from stepgrid.measures import Choices, Pairs, SpanLoss, Surprisal, TextLoss, TokenLoss, WeightStats
from stepgrid.measures._prepare import Labelled
from stepgrid.measures._stimuli import from_bare_path

_FILE_MEASURES = {
    "text_loss": TextLoss,
    "token_loss": TokenLoss,
    "span_loss": SpanLoss,
    "surprisal": Surprisal,
}
_PAIR_FLAGS = {"good", "bad"}
_CHOICE_FLAGS = {"question", "choices", "answer", "answer_is", "separator"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "by": {"help": "a column of conditions in a file of stimuli"},
    "good": {"help": "the column of good sentences"},
    "bad": {"help": "the column of bad sentences"},
    "question": {"help": "the column of questions"},
    "choices": {"nargs": "+", "help": "a column of lists, or a column for each choice"},
    "answer": {"help": "the column of answers"},
    "answer_is": {"choices": ["text", "index", "number", "letter"]},
    "separator": {"help": "between question and choice (default: a space)"},
    "field": {"help": "the key or column of the text"},
    "sequence_length": {"type": int, "help": "the window of a loss"},
    "token_dtype": {"help": "of a flat token file (default: uint16)"},
    "icl": {"action": "store_const", "const": True, "help": "add the in-context learning score"},
    "icl_positions": {"nargs": 2, "type": int, "metavar": ("EARLY", "LATE")},
    "noise_density": {"type": float},
    "mean_span_length": {"type": float},
    "span_seed": {"type": int},
    "words": {"nargs": "+", "help": "for --surprisal: some words, or a file of them"},
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tasks", "Write LABEL=TASK or LABEL=PATH to choose a label.").add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--tasks", **several, help="lm-eval names, YAML files, or files of pairs or choices")
    add("--text-loss", **several, metavar="PATH", help="loss on text")
    add("--token-loss", **several, metavar="PATH", help="loss on token ids")
    add("--span-loss", **several, metavar="PATH", help="loss on corrupted spans")
    add("--surprisal", **several, metavar="PATH", help="surprisal of words in these texts")
    add("--weight-stats", action="store_true", help="norms and effective rank")
    add = parser.add_argument_group("options of files").add_argument
    for name, details in _OPTIONS.items():
        add(f"--{name.replace('_', '-')}", **details)


def tasks_from(arguments: argparse.Namespace) -> list[Any]:
    given = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    if len(words := given.get("words", [])) == 1 and (Path(words[0]).is_file() or Path(words[0]).suffix):
        given["words"] = words[0]
    unused = set(given)

    def build(measure: Any, path: str) -> Any:
        accepted = inspect.signature(measure).parameters
        own = {name: value for name, value in given.items() if name.removeprefix("span_") in accepted}
        unused.difference_update(own)
        return measure(path, **{name.removeprefix("span_"): value for name, value in own.items()})

    tasks = []
    for label, name in map(_labelled, names_in(arguments.tasks)):
        task = name
        if Path(name).suffix.lower() in SUFFIXES:
            kind = (
                Pairs
                if _PAIR_FLAGS & set(given)
                else Choices
                if _CHOICE_FLAGS & set(given)
                else from_bare_path
            )
            task = build(kind, name)
        tasks.append(Labelled(label, task))
    for flag, measure in _FILE_MEASURES.items():
        tasks += [
            Labelled(label, build(measure, path)) for label, path in map(_labelled, getattr(arguments, flag))
        ]
    if arguments.weight_stats:
        tasks.append(Labelled(None, WeightStats()))
    if not tasks:
        raise InputError("No tasks were given. Add, say, --tasks agreement.")
    for name in unused:
        raise InputError(f"--{name.replace('_', '-')} applies to none of the tasks given. Leave it out.")
    return tasks


def names_in(words: list[str]) -> list[str]:
    """lm-eval's command separates tasks with commas."""
    return [
        name
        for word in words
        for name in ([word] if Path(_labelled(word)[1]).exists() else word.split(","))
        if name
    ]


def _labelled(word: str) -> tuple[str | None, str]:
    label, equals, task = word.partition("=")
    return (label, task) if equals and not Path(word).exists() else (None, word)
