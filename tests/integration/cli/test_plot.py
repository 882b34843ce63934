"""`stepgrid plot`."""

import matplotlib.pyplot as plt
import pytest

from stepgrid import evaluate
from stepgrid.cli import main


@pytest.fixture(scope="module")
def results(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    evaluate(run, "agreement", folder, limit=4)
    return folder


@pytest.mark.parametrize(
    ("name", "flags", "status"), [("a.png", [], 0), ("b.svg", ["--kind", "heatmap"], 0), ("c.doc", [], 2)]
)
def test_a_figure_is_written_only_in_a_known_format(results, tmp_path, name, flags, status):
    assert main(["plot", str(results), "--output", str(tmp_path / name), *flags]) == status
    assert (tmp_path / name).exists() == (status == 0)


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")
