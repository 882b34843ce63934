"""Flags that several commands share, and the selections that they describe."""

import argparse
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from stepgrid import analysis
from stepgrid.errors import InputError
from stepgrid.labels import match_labels, plain_label
from stepgrid.store import Folder, open_results


def number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
LABEL_FLAGS = {
    "size": SEVERAL | {"help": "such as 14m or 1.4b"},
    "seed": SEVERAL | {"type": int, "help": "default: all"},
    "step": SEVERAL | {"help": "default: all"},
    "tokens": SEVERAL | {"metavar": "RANGE", "help": "such as 1e9..2e10"},
}
_SETTING_FLAGS: dict[str, dict[str, Any]] = {
    "limit": {"type": number, "help": "only results with this setting"},
    "num_fewshot": {"type": int, "help": "likewise"},
    "dtype": {"help": "likewise"},
    "masked_scoring": {"help": "likewise"},
    "reference_step": {"type": int, "help": "only results that were compared with this step"},
    "abandoned": {
        "action": "store_true",
        "default": None,
        "help": "also steps that a resumed run left behind",
    },
}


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


def add_verbose(parser: argparse.ArgumentParser) -> None:
    # With a default, a recipe's parser would undo a --verbose that was given before the recipe's name.
    about = "log each step, tracebacks and the libraries' own messages"
    parser.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=about)


def add_all(group: Any, flags: Mapping[str, Mapping[str, Any]]) -> None:
    for name, details in flags.items():
        group.add_argument(flag_of(name), **details)


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The values of these flags, without those that were left out."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def add_labels(group: Any) -> None:
    add_all(group, LABEL_FLAGS)
    group.add_argument(
        "--where", **SEVERAL, metavar="NAME=VALUES", help="hyperparameters, such as lr=3e-4,1e-3"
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


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", help="a results folder")
    flags = parser.add_argument_group("selection")
    flags.add_argument("--family", **SEVERAL)
    add_labels(flags)
    flags.add_argument("--task", "--tasks", **SEVERAL)
    add_all(flags, _SETTING_FLAGS)


def selection_from(arguments: argparse.Namespace) -> dict[str, Any]:
    selection = given(arguments, ["family", *LABEL_FLAGS, "task", *_SETTING_FLAGS])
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
    return [metric for name in names for metric in ([name] if name in dataset else name.split(","))]


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


def draw_without_a_screen() -> None:
    import matplotlib

    matplotlib.use("agg")


def write_figure(figure: Any, output: Path) -> None:
    image, form = io.BytesIO(), output.suffix[1:].lower()
    if form not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{output} is no known kind of image. End the name in .pdf, .png or .svg.")
    figure.savefig(image, format=form, dpi=200)
    Folder(output.parent).write(output.name, image.getvalue())
    print(f"Wrote {output}")
