"""The `stepgrid` and `evaluate_checkpoints` commands."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import stepgrid
from stepgrid._support import reason
from stepgrid.cli import _audit, _download, _export, _import, _list, _plot, _report, _run, _show, _train
from stepgrid.cli._flags import Parser
from stepgrid.errors import RunError, StepgridError, StepgridWarning, StorageError

_COMMANDS = {
    "run": _run,
    "list": _list,
    "show": _show,
    "plot": _plot,
    "report": _report,
    "audit": _audit,
    "download": _download,
    "import": _import,
    "export": _export,
    "train": _train,
}
_STATUSES = "Exit status: 0 all done, 1 some cells failed, 2 bad input."


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="stepgrid",
        description="Evaluate grids of training checkpoints: what did the model learn, and when?",
        epilog=_STATUSES,
    )
    parser.add_argument("--version", action="version", version=stepgrid.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_flags(command)
        command.set_defaults(command=module.run)
    return _execute(parser.parse_args(argv))


def evaluate_checkpoints(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="evaluate_checkpoints",
        description="lm-checkpoints' command. It is `stepgrid run`, but that finished results are "
        "an error unless --skip_if_exists or --overwrite is given.",
        epilog=_STATUSES,
    )
    _run.add_flags(parser)
    parser.set_defaults(command=_run.run, skip_if_exists=False)
    return _execute(parser.parse_args(argv))


def _execute(arguments: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label need not suit the locale
    with warnings.catch_warnings():
        show = warnings.showwarning

        def show_plainly(message: Warning | str, category: type[Warning], *rest: Any) -> None:
            if issubclass(category, StepgridWarning):
                _say(f"warning: {message}")
            else:
                show(message, category, *rest)

        warnings.showwarning = show_plainly  # type: ignore[assignment]
        try:
            return arguments.command(arguments)
        except StepgridError as error:
            _say(f"error: {reason(error)}")
            return 1 if isinstance(error, RunError | StorageError) else 2
        except KeyboardInterrupt as interrupt:
            _say("\n".join(getattr(interrupt, "__notes__", ["Stopped."])))
            return 130
        except BrokenPipeError:  # as with `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0


def _say(text: str) -> None:
    from tqdm import tqdm

    tqdm.write(text, file=sys.stderr)  # clears a progress bar's line first
