"""The commands: parse flags, call the library, print. Each command has a file, listed in `_main.py`."""

from stepgrid.cli._main import evaluate_checkpoints, main

__all__ = ["evaluate_checkpoints", "main"]
