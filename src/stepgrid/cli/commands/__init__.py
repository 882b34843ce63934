"""A file for each command, with its help as the docstring, `add_flags` and `run`."""

from stepgrid.cli.commands import (
    _audit,
    _compare,
    _download,
    _export,
    _import,
    _list,
    _locate,
    _plot,
    _report,
    _run,
    _show,
    _status,
    _store,
    _train,
)

COMMANDS = {
    "run": _run,
    "locate": _locate,
    "list": _list,
    "show": _show,
    "status": _status,
    "compare": _compare,
    "plot": _plot,
    "report": _report,
    "audit": _audit,
    "download": _download,
    "import": _import,
    "export": _export,
    "store": _store,
    "train": _train,
}
