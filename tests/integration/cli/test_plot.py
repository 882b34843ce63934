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


@pytest.fixture
def drawn(stepgrid, tmp_path):
    """Plots made-up results of two sizes, whose tasks are of two of BLiMP's phenomena."""
    rows = [
        f"mine,{size}m,{size}e6,{step},blimp_{task},{0.5 + step / 4000},{3 - step / 1000}"
        for size in (14, 70)
        for step in (0, 512, 1000)
        for task in ("anaphor_gender_agreement", "anaphor_number_agreement", "principle_A_case_1")
    ]
    (tmp_path / "scores.csv").write_text("\n".join(["family,size,params,step,task,acc,loss", *rows]))
    stepgrid("import scores.csv --output out")

    def figure(flags):
        stepgrid(f"plot out --group phenomenon --weights tasks --output a.pdf {flags}")
        return plt.gcf()

    return figure


def test_flags_make_a_figure_for_print(drawn):
    figure = drawn("--metric acc --sharey --xscale linear --width 3.25")
    first, second = figure.axes
    assert [first.get_title(), second.get_title()] == ["anaphor agreement", "binding"]
    assert first.get_shared_y_axes().joined(first, second)
    assert (first.get_xscale(), figure.get_figwidth()) == ("linear", 3.25)


def test_each_of_several_metrics_gets_its_panels(drawn):
    assert len(drawn("--metric acc,loss").axes) == 4


def test_the_last_checkpoints_are_drawn_against_parameters(drawn):
    line = drawn("--metric acc --x params").axes[0].lines[0]
    assert list(line.get_xdata()) == [14e6, 70e6]
    assert list(line.get_ydata()) == [0.75, 0.75]


def test_task_can_name_one_of_the_groups(drawn):
    [panel] = drawn("--metric acc --task binding").axes
    assert panel.get_title() == "binding"
