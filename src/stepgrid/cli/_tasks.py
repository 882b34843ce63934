"""The flags that say what to measure."""

import argparse
import inspect
from pathlib import Path
from typing import Any

from stepgrid import measures
from stepgrid.corpora import TABLE_SUFFIXES
from stepgrid.errors import InputError
from stepgrid.measures import Choices, Pairs
from stepgrid.measures.internal import pairs_or_choices
from stepgrid.sweep import Labelled

_FILE_MEASURES = {
    "text_loss": (measures.TextLoss, "loss on text"),
    "token_loss": (measures.TokenLoss, "loss on token ids"),
    "span_loss": (measures.SpanLoss, "loss on corrupted spans"),
    "target_loss": (measures.TargetLoss, "loss on targets, given their inputs"),
    "surprisal": (measures.Surprisal, "surprisal of words in these texts"),
    "simplification": (measures.Simplification, "the reward for rewriting these paragraphs"),
    "word_acquisition": (measures.WordAcquisition, "which of these words are one token"),
    "morphemes": (measures.Morphemes, "tokens against these morphemes"),
    "word_boundaries": (measures.WordBoundaries, "tokens against the words of these texts"),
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
    "age": {"help": "for --word-acquisition: the column of ages"},
    "instruction": {"help": "for --simplification, as are the rest: see `stepgrid train simplify --help`"},
    "max_tokens": {"type": int},
    "coverage_model": {},
    "fluency_model": {},
    "entity_model": {},
    "discriminator_model": {"help": "a trained one, such as RUN/checkpoint-LAST/discriminator"},
    "total": {},
    "guardrail_weight": {"type": float},
    "rescale_coverage": {"action": "store_const", "const": True},
    "exempt_entities": {"nargs": "+"},
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tasks", "Write LABEL=TASK or LABEL=PATH to choose a label.").add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--tasks", **several, help="lm-eval names, YAML files, or files of pairs or choices")
    for flag, (_, about) in _FILE_MEASURES.items():
        add(f"--{flag.replace('_', '-')}", **several, metavar="PATH", help=about)
    add(
        "--vocabulary-overlap",
        **several,
        metavar="TOKENIZER",
        help="with all of these folders or repos at once",
    )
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
        if Path(name).suffix.lower() in TABLE_SUFFIXES:
            kind = (
                Pairs
                if _PAIR_FLAGS & set(given)
                else Choices
                if _CHOICE_FLAGS & set(given)
                else pairs_or_choices
            )
            task = build(kind, name)
        tasks.append(Labelled(label, task))
    for flag, (measure, _) in _FILE_MEASURES.items():
        tasks += [
            Labelled(label, build(measure, path)) for label, path in map(_labelled, getattr(arguments, flag))
        ]
    if arguments.weight_stats:
        tasks.append(Labelled(None, measures.WeightStats()))
    if arguments.vocabulary_overlap:
        label, first = _labelled(arguments.vocabulary_overlap[0])
        tasks.append(Labelled(label, measures.VocabularyOverlap(first, *arguments.vocabulary_overlap[1:])))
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
