"""Train a model by a recipe, and write checkpoints to study."""

import argparse
import dataclasses
import shlex
from typing import Any

from stepgrid import recipes
from stepgrid._support import counted, tune_allocator_for_training
from stepgrid.cli import _flags
from stepgrid.recipes import options_of


def add_flags(parser: argparse.ArgumentParser) -> None:
    names = parser.add_subparsers(title="recipes", metavar="NAME", required=True)
    for recipe in (getattr(recipes, name) for name in recipes.__all__):
        needed = [field for field, _ in options_of(recipe) if field.default is dataclasses.MISSING]
        words = [f"--{field.name} {field.name.upper()}" if field.kw_only else field.name for field in needed]
        usage = f"%(prog)s {' '.join(words)} --output OUTPUT [options]"
        command = names.add_parser(recipe._name, help=recipe.__doc__, description=recipe.__doc__, usage=usage)
        command.set_defaults(recipe=recipe)
        command.add_argument("--output", required=True, help="the run's folder; give it again to resume")
        for field, details in options_of(recipe):
            flag = _flags.flag_of(field.name) if field.kw_only else field.name
            command.add_argument(flag, **_parsing(field, details.help))
        command.add_argument("--device", help="cpu or cuda:N (default: a GPU if there is one)")
        command.add_argument("--no-progress", dest="progress", action="store_false")
        _flags.add_verbose(command)


def _parsing(field: dataclasses.Field, help: str) -> dict[str, Any]:
    """Values stay text, which the recipe's own checks read."""
    default = field.default
    if default is dataclasses.MISSING:
        return {"help": help} | ({"required": True} if field.kw_only else {})
    shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
    parsing = {"default": default, "help": help if shown in (None, "") else f"{help} (default: {shown})"}
    if isinstance(default, bool):
        return parsing | {"action": argparse.BooleanOptionalAction}
    return parsing | {"metavar": "X", "nargs": (len(default) or "+") if isinstance(default, tuple) else None}


def run(arguments: argparse.Namespace) -> int:
    options = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(arguments.recipe)}
    recipe = arguments.recipe(**options)
    tune_allocator_for_training()
    grid = recipe.train(arguments.output, device=arguments.device, progress=arguments.progress)
    folder = shlex.quote(arguments.output) + (f" --seed {recipe.seed}" if recipe.seed else "")
    print(f"The run has {counted(len(grid), 'checkpoint')}. Next: stepgrid run {folder} --tasks ...")
    return 0
