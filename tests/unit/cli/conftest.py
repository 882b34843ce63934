"""Runs commands in this process."""

import pytest

from stepgrid.cli import main


@pytest.fixture
def stepgrid(capsys, tmp_path, monkeypatch):
    """Runs a command line in tmp_path, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        return capsys.readouterr()

    return command
