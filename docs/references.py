"""A hook for MkDocs that fills in the references of the API and of the commands from the code."""

import argparse
import importlib
import inspect
import io
import os
from contextlib import redirect_stdout, suppress
from unittest import mock

from stepgrid.cli._main import build_parser

PUBLIC_PACKAGES = [
    "stepgrid",
    "stepgrid.measures",
    "stepgrid.transforms",
    "stepgrid.analysis",
    "stepgrid.store",
    "stepgrid.recipes",
]
# Users get these from `table` and `scaling_law`, and never import them.
RETURNED = {
    "stepgrid.analysis": ["stepgrid.analysis._table.Table", "stepgrid.analysis.scaling._law.ScalingLaw"]
}


def on_page_markdown(markdown: str, **_: object) -> str:
    for marker, write in ("<!-- the API -->", api), ("<!-- the commands -->", commands):
        if marker in markdown:
            markdown = markdown.replace(marker, write())
    return markdown


def api() -> str:
    parts = []
    for name in PUBLIC_PACKAGES:
        package = importlib.import_module(name)
        members = [getattr(package, own) for own in package.__all__]
        paths = [f"{own.__module__}.{own.__name__}" for own in members if not inspect.ismodule(own)]
        parts += [f"## Docstrings of {name}", *(f"::: {path}" for path in paths + RETURNED.get(name, []))]
    return "\n\n".join(parts)


def commands() -> str:
    with mock.patch.dict(os.environ, COLUMNS="88", NO_COLOR="1"):
        return "\n".join(_sections(build_parser(), level=1))


def _sections(parser: argparse.ArgumentParser, level: int) -> list[str]:
    sections = [f"{'#' * max(level, 2)} {parser.prog}\n\n```text\n{_whole_help(parser)}```\n"]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            sections += [own for command in action.choices.values() for own in _sections(command, level + 1)]
    return sections


def _whole_help(parser: argparse.ArgumentParser) -> str:
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        parser.parse_args(["--help-all" if "--help-all" in parser.format_help() else "--help"])
    return printed.getvalue()
