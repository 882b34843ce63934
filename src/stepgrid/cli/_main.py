"""The `stepgrid` and `evaluate_checkpoints` commands."""

import argparse
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

import stepgrid
from stepgrid._support import logger, reason, redact, sigterm_as_ctrl_c
from stepgrid.cli import _flags
from stepgrid.cli.commands import COMMANDS
from stepgrid.errors import RunError, StepgridError, StepgridWarning, StorageError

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
    for name, module in COMMANDS.items():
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
    COMMANDS["run"].add_flags(parser)
    _flags.add_verbose(parser)
    parser.set_defaults(command=COMMANDS["run"].run, skip_if_exists=False)
    return _execute(parser, argv)


def _execute(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    arguments = parser.parse_args(argv)
    arguments.typed = [parser.prog, *(sys.argv[1:] if argv is None else argv)]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label need not suit the locale.
    with plain_warnings(), logging_shown(getattr(arguments, "verbose", False)):
        try:
            with sigterm_as_ctrl_c():
                return arguments.command(arguments)
        except StepgridError as error:
            logger.debug("The command failed.", exc_info=True)
            say(f"error: {reason(error)}")
            return 1 if isinstance(error, RunError | StorageError) else 2
        except KeyboardInterrupt as interrupt:
            say("\n".join(getattr(interrupt, "__notes__", ["Stopped."])))
            return 130
        except BrokenPipeError:  # As with `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0


def say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)  # This clears a progress bar's line first.


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show stepgrid's warnings without the file and line that raised them."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def show_plainly(message: Warning | str, category: type[Warning], *rest: Any) -> None:
            if issubclass(category, StepgridWarning):
                say(f"warning: {message}")
            else:
                show(message, category, *rest)

        warnings.showwarning = show_plainly  # type: ignore[assignment]
        yield


@contextmanager
def logging_shown(verbose: bool) -> Iterator[None]:
    if not verbose:
        yield
        return
    handler, level = _TerminalHandler(), logger.level
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(redact(self.format(record)))
