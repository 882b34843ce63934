"""The commands: parse flags, call the library, print. Each command has a file in `commands`."""

from stepgrid.cli._main import evaluate_checkpoints, main
