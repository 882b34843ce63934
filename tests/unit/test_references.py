"""The two reference pages are read in the repository too, where nothing fills them in from the code."""

import argparse
import importlib
import inspect
import re
import runpy
import shlex

import pytest

from support.manual import DOCS

HOOK = runpy.run_path(str(DOCS / "references.py"))


def commands_of(parser):
    subcommands = [
        subcommand
        for action in parser._actions
        if isinstance(action, argparse._SubParsersAction)
        for subcommand in action.choices.values()
    ]
    if not subcommands:
        return [parser.prog]
    return [name for subcommand in subcommands for name in commands_of(subcommand)]


def typical_calls():
    return re.findall(r"\| `(stepgrid .*)` \|", (DOCS / "commands.md").read_text())


@pytest.mark.parametrize("name", HOOK["PUBLIC_PACKAGES"])
def test_a_packages_table_has_just_its_public_names(name):
    package = importlib.import_module(name)
    public = {own for own in package.__all__ if not inspect.ismodule(getattr(package, own))}
    sections = (DOCS / "api.md").read_text().split("\n## ")
    [section] = [own for own in sections if own.splitlines()[0].endswith(f"`{name}`")]
    first_column = " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_column)) == public


def test_every_command_has_a_typical_call():
    for command in commands_of(HOOK["build_parser"]()):
        assert any(call.startswith(f"{command} ") for call in typical_calls()), command


def test_the_typical_calls_have_valid_flags():
    parser = HOOK["build_parser"]()
    for call in typical_calls():
        parser.parse_args(shlex.split(call)[1:])
