"""The `stepgrid` and `evaluate_checkpoints` commands."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

import stepgrid
from stepgrid._support import logger, reason, sigterm_as_ctrl_c
from stepgrid.cli import (
    _audit,
    _download,
    _export,
    _flags,
    _import,
    _list,
    _locate,
    _plot,
    _report,
    _run,
    _show,
    _store,
    _terminal,
    _train,
)
from stepgrid.errors import RunError, StepgridError, StorageError

_COMMANDS = {
    "run": _run,
    "locate": _locate,
    "list": _list,
    "show": _show,
    "plot": _plot,
    "report": _report,
    "audit": _audit,
    "download": _download,
    "import": _import,
    "export": _export,
    "store": _store,
    "train": _train,
}
_STATUSES = "Exit status: 0 all done, 1 some cells failed, 2 bad input."


def main(argv: Sequence[str] | None = None) -> int:
    return _execute(build_parser(), argv)


def build_parser() -> argparse.ArgumentParser:
    parser = _flags.Parser(
        prog="stepgrid",
        description="Evaluate grids of training checkpoints: what did the model learn, and when?",
        epilog=_STATUSES,
    )
    parser.add_argument("--version", action="version", version=stepgrid.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_flags(command)
        _flags.add_verbose(command)
        command.set_defaults(command=module.run)
    return parser


def evaluate_checkpoints(argv: Sequence[str] | None = None) -> int:
    parser = _flags.Parser(
        prog="evaluate_checkpoints",
        description="lm-checkpoints' command. It is `stepgrid run`, but that finished results are "
        "an error unless --skip_if_exists or --overwrite is given.",
        epilog=_STATUSES,
    )
    _run.add_flags(parser)
    _flags.add_verbose(parser)
    parser.set_defaults(command=_run.run, skip_if_exists=False)
    return _execute(parser, argv)


def _execute(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    arguments = parser.parse_args(argv)
    arguments.typed = [parser.prog, *(sys.argv[1:] if argv is None else argv)]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label need not suit the locale.
    with _terminal.plain_warnings(), _terminal.logging_shown(getattr(arguments, "verbose", False)):
        try:
            with sigterm_as_ctrl_c():
                return arguments.command(arguments)
        except StepgridError as error:
            logger.debug("The command failed.", exc_info=True)
            _terminal.say(f"error: {reason(error)}")
            return 1 if isinstance(error, RunError | StorageError) else 2
        except KeyboardInterrupt as interrupt:
            _terminal.say("\n".join(getattr(interrupt, "__notes__", ["Stopped."])))
            return 130
        except BrokenPipeError:  # As with `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
