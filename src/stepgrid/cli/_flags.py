"""Flags that several commands share, and the grids and selections that they describe."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

from stepgrid import Checkpoints, HubCheckpoints, LocalCheckpoints, suite
from stepgrid._support import nearest
from stepgrid.errors import InputError
from stepgrid.suites import SUITES
from stepgrid.weights import is_repo_id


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


def add_labels(flags: Any) -> None:
    flags.add_argument("--size", nargs="+", action="extend", help="such as 14m or 1.4b")
    flags.add_argument("--seed", nargs="+", action="extend", type=int, help="default: all")
    flags.add_argument("--step", nargs="+", action="extend", help="default: all")


def add_grid(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument(
        "grid",
        nargs="?" if optional else None,
        help="a suite (see `stepgrid list`), a hub repo or template, or a local folder or template",
    )
    flags = parser.add_argument_group(
        "checkpoints", "A step is a number, a range such as 1000..8000, or log:N for N log-spaced steps."
    )
    add_labels(flags)
    flags.add_argument("--deduped", action="store_true", help="Pythia trained on the deduplicated Pile")
    flags.add_argument("--revision", help="a hub repo's branches (default: 'step{step}')")
    flags.add_argument("--family", help="the label of a hub or local grid")
    flags.add_argument("--tokenizer", help="a folder or repo, for checkpoints with none of their own")
    flags.add_argument("--trust-remote-code", action="store_true", help="run a checkpoint's own code")


def grid_from(arguments: argparse.Namespace, **options: Any) -> Checkpoints:
    name = arguments.grid
    options |= {key: getattr(arguments, key) for key in ("size", "seed", "step", "trust_remote_code")}
    own = {key: getattr(arguments, key) for key in ("revision", "family", "tokenizer")}
    own = {key: value for key, value in own.items() if value is not None}
    if arguments.deduped and not name.startswith("pythia"):
        raise InputError("--deduped applies only to pythia.")
    if name.lower() in SUITES:
        for key in own:
            raise InputError(f"--{key} does not apply to the suite {name}. For a folder, write ./{name}.")
        if name.lower() in ("pythia", "pythia-deduped") and not arguments.size:
            options["size"] = "14m"
        deduped = arguments.deduped and "deduped" not in name
        return suite(name.replace("pythia", "pythia-deduped") if deduped else name, **options)
    filled = re.sub(r"\{[^}]*\}", "{0}", name)
    like_repo = is_repo_id(filled.replace("{0}", "0"))
    if "revision" not in own and (not like_repo or any(Path().glob(filled.format("*")))):
        return LocalCheckpoints(name, **own, **options)
    if "/" not in name and "revision" not in own:
        raise InputError(f"{name!r} is not a suite, a folder or a hub repo. {nearest(name, list(SUITES))}")
    return HubCheckpoints(name, **own, **options)


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", help="the output folder of a run")
    flags = parser.add_argument_group("selection")
    flags.add_argument("--family", nargs="+", action="extend")
    add_labels(flags)
    flags.add_argument("--task", "--tasks", nargs="+", action="extend")
    flags.add_argument("--limit", type=number, help="only results with this setting")
    flags.add_argument("--num-fewshot", type=int, help="likewise")
    flags.add_argument("--dtype", help="likewise")
    flags.add_argument("--masked-scoring", help="likewise")


def selection_from(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("family", "size", "seed", "step", "task", "limit", "num_fewshot", "dtype", "masked_scoring")
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value
