"""A grid as a command line or a study file names it."""

import argparse
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgrid._support import nearest
from stepgrid.checkpoints import (
    Chain,
    Checkpoints,
    HubCheckpoints,
    LiveRuns,
    LocalCheckpoints,
    suite,
    suite_names,
)
from stepgrid.cli._flags import LABEL_FLAGS, SEVERAL, add_all, add_labels, flag_of, given, lists_by_name
from stepgrid.errors import InputError
from stepgrid.labels import LABELS, UNNAMED, RunTemplate, Template, one_label
from stepgrid.weights import is_repo_id

KINDS: dict[str, Any] = {"path": LocalCheckpoints, "suite": suite, "repo": HubCheckpoints}

# The flags for users' own grids, which no suite takes.
_SOURCE_FLAGS = {
    "revision": {"help": "a hub repo's branches (default: 'step{step}')"},
    "family": {"help": "the label of a hub or local grid"},
    "tokenizer": {"help": "a folder or repo, for checkpoints with none of their own"},
    "config": {"help": "a file, folder or repo, for checkpoints that do not say what they are"},
    "model_key": {"metavar": "NAME", "help": "which model, where a checkpoint holds several"},
    "load": {"metavar": "FILE.py:NAME", "help": "a function from a path to any other model"},
}
_COUNT_FLAGS = {
    "params": "parameters of a hub or local model, such as 124e6",
    "tokens_per_step": "tokens in one of its training steps",
}


@dataclass(frozen=True)
class NamedGrid:
    kind: str  # One of KINDS.
    name: str
    options: Mapping[str, Any]
    chain: Chain | None = field(default=None, compare=False)  # Its transforms.

    @property
    def hyperparameters(self) -> list[str]:
        """Any can be selected as `family_NAME`, and most by their own names."""
        return [name for name in self._placeholders if name not in LABELS]

    @property
    def fixed_labels(self) -> dict[str, Any]:
        """Those that all its checkpoints have, since its template has no placeholder for them."""
        if self.kind == "suite":
            return {}
        defaults = {"family": Path(self.name).name, "size": UNNAMED, "seed": 0}
        if self.kind == "repo" and "revision" in self.options:
            defaults["step"] = 0
        labels = {name: self.options.get(name, default) for name, default in defaults.items()}
        return {
            name: one_label(name, label) for name, label in labels.items() if name not in self._placeholders
        }

    @property
    def _placeholders(self) -> Sequence[str]:
        if self.kind == "repo":
            return Template(f"{self.name}/{self.options.get('revision', '')}").fields
        return RunTemplate(self.name).fields if self.kind == "path" else []

    @property
    def option_names(self) -> list[str]:
        _, *parameters = inspect.signature(KINDS[self.kind]).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]

    def build(self) -> Checkpoints:
        return self._intact()._transformed(self.chain) if self.chain else self._intact()

    def _intact(self) -> Checkpoints:
        if self.kind != "suite":
            return KINDS[self.kind](self.name, **self.options)
        taken = {name: value for name, value in self.options.items() if name in self.option_names}
        selectors = {name: value for name, value in self.options.items() if name not in taken}
        if self.name.lower() in ("pythia", "pythia-deduped"):
            taken.setdefault("size", "14m")
        return suite(self.name, **taken).sel(**selectors)

    def live(self) -> LiveRuns:
        if self.kind != "path":
            raise InputError(f"Only runs on disk can be watched, and {self.name} is a {self.kind}.")
        return LiveRuns(self.name, **self.options)


def add_flags(parser: argparse.ArgumentParser, *, optional: bool = False, or_study: bool = False) -> None:
    parser.add_argument(
        "grid",
        nargs="?" if optional else None,
        help="a suite (see `stepgrid list`), a hub repo or template, or a local folder or template"
        + ("; or a study file, STUDY.yaml" if or_study else ""),
    )
    flags = parser.add_argument_group(
        "checkpoints", "A step is a number, last, a range such as 1000..8000, or log:N for N log-spaced."
    )
    add_labels(flags)
    flags.add_argument("--deduped", action="store_true", help="Pythia trained on the deduplicated Pile")
    add_all(flags, _SOURCE_FLAGS)
    for name, about in _COUNT_FLAGS.items():
        flags.add_argument(flag_of(name), **SEVERAL, metavar="[SIZE=]N", help=about)
    flags.add_argument("--trust-remote-code", action="store_true", help="run a checkpoint's own code")


def named_by_flags(arguments: argparse.Namespace, *, may_not_exist: bool = False) -> NamedGrid:
    name, options = arguments.grid, options_in_flags(arguments)
    if arguments.deduped and not name.startswith("pythia"):
        raise InputError("--deduped applies only to pythia.")
    if name.lower() in map(str.lower, suite_names()):
        if strays := [key for key in (*_SOURCE_FLAGS, *_COUNT_FLAGS) if key in options]:
            raise InputError(
                f"{flag_of(strays[0])} does not apply to the suite {name}. For a folder, write ./{name}."
            )
        is_renamed = arguments.deduped and "deduped" not in name
        return NamedGrid("suite", name.replace("pythia", "pythia-deduped") if is_renamed else name, options)
    if arguments.revision is None and (may_not_exist or _is_local(name)):
        return NamedGrid("path", name, options)
    if arguments.revision is None and "/" not in name:
        raise InputError(f"{name!r} is not a suite, a folder or a hub repo. {nearest(name, suite_names())}")
    return NamedGrid("repo", name, options)


def options_in_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """Only those that were given."""
    flags = given(arguments, ["device", "clean_cache", *LABEL_FLAGS, *_SOURCE_FLAGS, "trust_remote_code"])
    options = {name: value for name, value in flags.items() if value is not False}
    options |= {name: _count(name, words) for name, words in given(arguments, _COUNT_FLAGS).items()}
    return options | lists_by_name("--where", arguments.where, "lr=3e-4")


def _count(name: str, words: list[str]) -> float | dict[str, float]:
    """One number, or SIZE=NUMBER for each size."""
    try:
        if len(words) == 1 and "=" not in words[0]:
            return float(words[0])
        return {size: float(count) for size, count in (word.rsplit("=", 1) for word in words)}
    except ValueError:
        raise InputError(
            f"{flag_of(name)} takes one number, such as 124e6, or SIZE=NUMBER for each size, not "
            f"{' '.join(words)}."
        ) from None


def _is_local(name: str) -> bool:
    """A name such as lab/run could be a folder or a repo. A folder that exists wins."""
    placeholder = re.compile(r"\{[^}]*\}")
    return not is_repo_id(placeholder.sub("0", name)) or any(Path().glob(placeholder.sub("*", name)))
