"""Flags that several commands share, and the selections that they describe."""

import argparse
import json
import sys
from collections.abc import Collection, Sequence
from typing import Any

import xarray as xr

from stepgrid import analysis
from stepgrid.errors import InputError
from stepgrid.labels import match_labels, plain_label
from stepgrid.store import open_results


class Parser(argparse.ArgumentParser):
    """Takes --batch_size as well as --batch-size, and no abbreviations, which a new flag could break."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = []
        for word in sys.argv[1:] if args is None else args:
            flag, equals, value = word.partition("=")
            dashed = flag.replace("_", "-")
            words.append(dashed + equals + value if flag.startswith("--") else word)
        return super().parse_known_args(words, namespace)


def keep_help_brief(parser: argparse.ArgumentParser, common: Collection[str], others: str) -> None:
    """Have --help show only the `common` flags, and --help-all every one."""
    rare = [
        own for own in parser._actions if own.option_strings and not {*own.option_strings} & {"-h", *common}
    ]
    texts = [action.help for action in rare]
    for action in rare:
        action.help = argparse.SUPPRESS

    class ShowAll(argparse.Action):
        def __call__(self, *_: Any, **__: Any) -> None:
            for action, text in zip(rare, texts, strict=True):
                action.help = text
            parser.print_help()
            parser.exit()

    parser.add_argument("--help-all", action=ShowAll, nargs=0, help=f"also show the flags for {others}")


def add_verbose(parser: argparse.ArgumentParser) -> None:
    # With a default, a recipe's parser would undo a --verbose that was given before the recipe's name.
    about = "log each step, tracebacks and the libraries' own messages"
    parser.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=about)


def add_labels(flags: Any) -> None:
    flags.add_argument("--size", nargs="+", action="extend", help="such as 14m or 1.4b")
    flags.add_argument("--seed", nargs="+", action="extend", type=int, help="default: all")
    flags.add_argument("--step", nargs="+", action="extend", help="default: all")
    flags.add_argument("--tokens", nargs="+", action="extend", metavar="RANGE", help="such as 1e9..2e10")
    flags.add_argument(
        "--where",
        nargs="+",
        action="extend",
        metavar="NAME=VALUES",
        help="hyperparameters, such as lr=3e-4,1e-3",
    )


def lists_by_name(flag: str, words: list[str] | None, example: str) -> dict[str, list[str]]:
    """From words such as lr=3e-4,1e-3."""
    lists: dict[str, list[str]] = {}
    for word in words or ():
        name, equals, values = word.partition("=")
        if not (name and equals):
            raise InputError(f"{flag} takes a name and its values, as in {example}, not {word!r}.")
        lists.setdefault(name, []).extend(values.split(","))
    return lists


def add_grid(parser: argparse.ArgumentParser, *, optional: bool = False, or_study: bool = False) -> None:
    parser.add_argument(
        "grid",
        nargs="?" if optional else None,
        help="a suite (see `stepgrid list`), a hub repo or template, or a local folder or template"
        + ("; or a study file, STUDY.yaml" if or_study else ""),
    )
    flags = parser.add_argument_group(
        "checkpoints", "A step is a number, a range such as 1000..8000, or log:N for N log-spaced steps."
    )
    add_labels(flags)
    flags.add_argument("--deduped", action="store_true", help="Pythia trained on the deduplicated Pile")
    flags.add_argument("--revision", help="a hub repo's branches (default: 'step{step}')")
    flags.add_argument("--family", help="the label of a hub or local grid")
    flags.add_argument("--tokenizer", help="a folder or repo, for checkpoints with none of their own")
    flags.add_argument(
        "--config", help="a file, folder or repo, for checkpoints that do not say what they are"
    )
    flags.add_argument("--model-key", metavar="NAME", help="which model, where a checkpoint holds several")
    flags.add_argument("--load", metavar="FILE.py:NAME", help="a function from a path to any other model")
    counts: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "[SIZE=]N"}
    flags.add_argument("--params", **counts, help="parameters of a hub or local model, such as 124e6")
    flags.add_argument("--tokens-per-step", **counts, help="tokens in one of its training steps")
    flags.add_argument("--trust-remote-code", action="store_true", help="run a checkpoint's own code")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", help="a results folder")
    flags = parser.add_argument_group("selection")
    flags.add_argument("--family", nargs="+", action="extend")
    add_labels(flags)
    flags.add_argument("--task", "--tasks", nargs="+", action="extend")
    flags.add_argument("--limit", type=number, help="only results with this setting")
    flags.add_argument("--num-fewshot", type=int, help="likewise")
    flags.add_argument("--dtype", help="likewise")
    flags.add_argument("--masked-scoring", help="likewise")
    flags.add_argument("--reference-step", type=int, help="only results that were compared with this step")
    flags.add_argument(
        "--abandoned", action="store_true", default=None, help="also steps that a resumed run left behind"
    )


def selection_from(arguments: argparse.Namespace) -> dict[str, Any]:
    names = (
        "family",
        "size",
        "seed",
        "step",
        "tokens",
        "task",
        "limit",
        "num_fewshot",
        "dtype",
        "masked_scoring",
        "reference_step",
        "abandoned",
    )
    selection = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    return lists_by_name("--where", arguments.where, "lr=3e-4") | selection


def add_group(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--group", metavar="FIELD", help="pool by a field of the items, or BLiMP by phenomenon"
    )
    parser.add_argument(
        "--weights", choices=["items", "tasks"], default="items", help="what counts alike in a group"
    )


def dataset_from(arguments: argparse.Namespace) -> xr.Dataset:
    """What the flags of `add_selection` and `add_group` describe."""
    selection = selection_from(arguments)
    if not arguments.group:
        return open_results(arguments.results, **selection)
    task = selection.pop("task", None)  # A group's members have to be opened too.
    dataset = open_results(arguments.results, **selection)
    names_tasks = set(map(plain_label, task or ())) & set(map(plain_label, dataset["task"].values))
    grouped = analysis.group(
        dataset, arguments.group, weights=arguments.weights, task=task if names_tasks else None
    )
    if task and not names_tasks:  # It names groups, such as one phenomenon.
        return grouped.sel(task=match_labels("task", task, grouped["task"].values.tolist()))
    return grouped


def metrics_in(names: Sequence[str], dataset: xr.Dataset) -> list[str]:
    """Several may be joined by commas, unless a metric has that very name."""
    return [own for name in names for own in ([name] if name in dataset else name.split(","))]


def number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value
