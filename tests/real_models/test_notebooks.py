"""The notebooks run as they are written."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from stepgrid import PythiaCheckpoints

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    """Other tests have the other cores, and threads that wait for one are many times slower."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="module")
def folder(real, tmp_path_factory):
    real(PythiaCheckpoints("14m", [0, 512, 1000, 8000, 143000], 0))
    return tmp_path_factory.mktemp("notebooks")


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_a_figure(folder, path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    figures = [output for output in outputs if "image/png" in output.get("data", {})]
    assert len(figures) >= max(1, sum("dynamics.plot(" in cell.source for cell in notebook.cells))
    assert not [output for output in outputs if "cells failed" in output.get("text", "")]
