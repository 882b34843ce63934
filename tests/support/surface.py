"""stepgrid's public surface as plain data: signatures of its names, and flags of its commands."""

import argparse
import contextlib
import importlib
import inspect
from unittest import mock

from stepgrid.cli._main import evaluate_checkpoints, main

MODULES = ["stepgrid", "stepgrid.analysis", "stepgrid.errors", "stepgrid.measures", "stepgrid.recipes"]


def signatures():
    """For each public name and method, its parameters as [name, kind, default], or None if not callable."""
    import xarray as xr

    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in getattr(module, "__all__", None) or _public(vars(module)):
            found |= _describe(f"{module.__name__}.{name}", getattr(module, name))
    return found | _describe("ds.dynamics", type(xr.Dataset().dynamics))


def flags():
    """For each command, what each of its flags and positional arguments takes."""
    parsers = []

    def capture(parser, *_):
        parsers.append(parser)
        raise SystemExit

    for command in main, evaluate_checkpoints:
        with (
            mock.patch.object(argparse.ArgumentParser, "parse_args", capture),
            contextlib.suppress(SystemExit),
        ):
            command([])
    return {name: own for parser in parsers for name, own in _commands(parser.prog, parser)}


def _public(names):
    return [name for name in names if not name.startswith("_")]


def _describe(name, value):
    found = {name: _parameters(value)}
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("stepgrid")]
        for member in _public(name for base in ours for name in vars(base)):
            found[f"{name}.{member}"] = _parameters(getattr(value, member))
    return found


def _parameters(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return None
    parameters = inspect.signature(value).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def _commands(name, parser):
    own = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from _commands(f"{name} {command}", inner)
            continue
        takes = {
            "nargs": action.nargs,
            "required": action.required,
            "default": repr(parser.get_default(action.dest)),
            "choices": action.choices and list(action.choices),
        }
        own |= dict.fromkeys(action.option_strings or [action.dest], takes)
    yield name, own
