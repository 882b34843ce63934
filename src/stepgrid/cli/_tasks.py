"""The flags that say what to measure."""

import argparse
import inspect
from pathlib import Path
from typing import Any

from stepgrid import measures
from stepgrid.cli._flags import SEVERAL, add_all, flag_of, given
from stepgrid.corpora import TABLE_SUFFIXES, suffix_of
from stepgrid.errors import InputError
from stepgrid.measures import Choices, Pairs, pairs_or_choices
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
    "geometry": (measures.Geometry, "rank, spectrum and anisotropy of each layer's states on this text"),
    "similarity": (measures.Similarity, "CKA and KL against a reference, on this text"),
    "logit_lens": (measures.LogitLens, "each layer's loss on this text"),
    "ngram_divergence": (measures.NgramDivergence, "KL from n-grams, on this text"),
    "memorization": (measures.Memorization, "which of these sequences the model writes out"),
    "reading_times": (measures.ReadingTimes, "how well surprisal fits this table"),
}
_PAIR_FLAGS = {"good", "bad", "sentence", "label", "pair", "first"}
_CHOICE_FLAGS = {"question", "choices", "answer", "answer_is", "separator", "header", "lettered"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "by": {"help": "a column of conditions in a file of stimuli"},
    "good": {"help": "the column of good sentences"},
    "bad": {"help": "the column of bad sentences"},
    "sentence": {"help": "for one sentence a row: its column"},
    "label": {"help": "the column in which 1 marks the good sentence, or what a probe predicts"},
    "pair": {"help": "the column that a pair's two rows share"},
    "first": {"choices": ["good", "bad"], "help": "in alternating lines, or two columns with no header"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether a table has one (default: yes)"},
    "question": {"help": "the column of questions"},
    "choices": {"nargs": "+", "help": "a column of lists, or a column for each choice"},
    "answer": {"help": "the column of answers"},
    "answer_is": {"choices": ["text", "index", "number", "letter"]},
    "separator": {"help": "between question and choice (default: a space)"},
    "lettered": {"action": "store_const", "const": True, "help": "list the choices, and score their letters"},
    "examples": {"metavar": "PATH", "help": "few-shot examples for choices or targets (default: other rows)"},
    "encoding": {"help": "of text files, such as cp1250 (default: detected)"},
    "field": {"help": "the key or column of the text"},
    "sequence_length": {"type": int, "help": "the window in which a text is read"},
    "token_dtype": {"help": "of a token file with no header, unless it is plainly uint16"},
    "icl": {"action": "store_const", "const": True, "help": "add the in-context learning score"},
    "icl_positions": {"nargs": 2, "type": int, "metavar": ("EARLY", "LATE")},
    "by_token": {"action": "store_const", "const": True, "help": "keep each token's loss, rank and entropy"},
    "reference": {"help": "for --similarity and --weight-stats: last, first, previous or a step"},
    "corpus": {"help": "where n-grams or words' frequencies are counted"},
    "corrected": {"action": argparse.BooleanOptionalAction, "help": "count the chance that a word ends"},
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
_ARGUMENTS = {"span_seed": "seed"}  # --seed selects checkpoints.


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tasks", "Write LABEL=TASK or LABEL=PATH to choose a label.").add_argument
    several: dict[str, Any] = SEVERAL | {"default": []}
    add(
        "--tasks",
        **several,
        help="lm-eval names, YAML files, files of pairs or choices, FILE.py:NAME or MODULE:NAME",
    )
    add = parser.add_argument_group("measures").add_argument
    for flag, (_, about) in _FILE_MEASURES.items():
        add(flag_of(flag), **several, metavar="PATH", help=about)
    add(
        "--vocabulary-overlap",
        **several,
        metavar="TOKENIZER",
        help="with all of these folders or repos at once",
    )
    add("--probe", nargs=2, metavar=("TRAIN", "TEST"), help="a linear probe of each layer, for --label")
    add("--head-scores", action="store_true", help="induction, previous-token and duplicate-token heads")
    add("--weight-stats", action="store_true", help="norms and effective rank")
    add_all(parser.add_argument_group("options of files"), _OPTIONS)


def tasks_from(arguments: argparse.Namespace, *, required: bool = True) -> list[Labelled]:
    options, tasks = _FileOptions(arguments), []
    for label, name in map(_labelled, names_in(arguments.tasks)):
        is_table = suffix_of(Path(name)) in TABLE_SUFFIXES or (
            arguments.first and Path(name).is_file() and suffix_of(Path(name)) not in (".yaml", ".yml")
        )
        tasks.append(Labelled(label, options.build(options.kind_of_stimuli(), name) if is_table else name))
    for flag, (measure, _) in _FILE_MEASURES.items():
        for label, path in map(_labelled, getattr(arguments, flag)):
            tasks.append(Labelled(label, options.build(measure, path)))
    if arguments.weight_stats:
        tasks.append(Labelled(None, options.build(measures.WeightStats)))
    if arguments.head_scores:
        tasks.append(Labelled(None, measures.HeadScores()))
    if arguments.probe:
        label, train = _labelled(arguments.probe[0])
        tasks.append(Labelled(label, options.build(measures.Probe, train, arguments.probe[1])))
    if arguments.vocabulary_overlap:
        label, first = _labelled(arguments.vocabulary_overlap[0])
        tasks.append(Labelled(label, measures.VocabularyOverlap(first, *arguments.vocabulary_overlap[1:])))
    if required and not tasks:
        raise InputError("No tasks were given. Add, say, --tasks agreement.")
    if options.unused:
        raise InputError(f"{flag_of(min(options.unused))} applies to none of the tasks given. Leave it out.")
    return tasks


class _FileOptions:
    """The options of files that were given. Each goes to every measure that takes it."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._given = given(arguments, _OPTIONS)
        words = self._given.get("words", [])
        if len(words) == 1 and (Path(words[0]).is_file() or Path(words[0]).suffix):
            self._given["words"] = words[0]  # It is a file of words.
        self.unused = set(self._given)

    def kind_of_stimuli(self) -> Any:
        if _PAIR_FLAGS & set(self._given):
            return Pairs
        return Choices if {*_CHOICE_FLAGS, "examples"} & set(self._given) else pairs_or_choices

    def build(self, measure: Any, *paths: str) -> Any:
        accepted, arguments = set(inspect.signature(measure).parameters), {}
        if measure is measures.Probe:
            accepted.remove("seed")  # --span-seed is not for it.
        if measure is measures.Surprisal and not self._given.get("corrected"):
            accepted.remove("sequence_length")
        for name, value in self._given.items():
            if (argument := _ARGUMENTS.get(name, name)) in accepted:
                arguments[argument] = value
                self.unused.discard(name)
        return measure(*paths, **arguments)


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
