"""Suites and measures that an installed package adds."""

import pytest

from stepgrid import StepgridWarning, evaluate, suite
from stepgrid.cli import main

from support.packages import install
from support.preparing import prepared_task

SOURCE = """
from stepgrid import HubCheckpoints
from stepgrid.measures import Measure

def lab_runs():
    return HubCheckpoints("lab/gpt", step=[1, 2, 3], params=5000, trust_remote_code=True)

def nothing():
    return None

class Doubled(Measure):
    def run(self, checkpoint):
        return 2 * checkpoint.step
"""
ENTRY_POINTS = """
[stepgrid.suites]
lab-runs = lab_plugin:lab_runs
pythia = lab_plugin:lab_runs
empty = lab_plugin:nothing
[stepgrid.measures]
doubled = lab_plugin:Doubled
agreement = lab_plugin:Doubled
broken = lab_plugin:gone
"""


@pytest.fixture(autouse=True)
def plugin(tmp_path, importable):
    importable(install(tmp_path, "lab_plugin", SOURCE, entry_points=ENTRY_POINTS))


def test_a_packages_suite_takes_selectors():
    assert suite("lab-runs", step="2..3").to_frame()[["step", "params"]].values.tolist() == [
        [2, 5000],
        [3, 5000],
    ]


def test_a_packages_suite_cannot_allow_remote_code_for_the_user():
    assert not suite("lab-runs")._specs[0].trust_remote_code


def test_a_built_in_suite_keeps_its_name():
    assert suite("pythia", size="14m", seed=0, step=0)[0].family == "pythia"


def test_a_suite_that_gives_no_grid_is_refused(refused):
    with refused("must be a function that returns a grid"):
        suite("empty")


def test_a_packages_measure_runs_by_its_name(run):
    assert evaluate(run, "doubled")["value"].sel(task="doubled").values.ravel().tolist() == [0, 20, 400]


def test_a_task_of_lm_evals_keeps_its_name():
    with pytest.warns(StepgridWarning, match="An installed measure has that name too"):
        assert prepared_task("agreement", limit=1).info.chance == 0.5


def test_an_entry_point_that_cannot_be_imported_is_named(run, refused):
    with refused("'broken' is offered by an installed package as lab_plugin:gone"):
        evaluate(run, "broken")


@pytest.mark.parametrize(
    ("line", "shown"),
    [("list", "lab-runs"), ("list lab-runs", "lab/gpt@step3"), ("list tasks doubled", "added doubled")],
)
def test_the_list_shows_them(line, shown, capsys):
    assert main(line.split()) == 0
    assert shown in capsys.readouterr().out
