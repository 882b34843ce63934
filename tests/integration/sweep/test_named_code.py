"""Functions and measures that are given as `file.py:name` or `module:name`."""

import sys

import pytest

from stepgrid import evaluate

MINE = """
from dataclasses import dataclass
from stepgrid.measures import Measure

def plus_one(checkpoint):
    from beside import ONE
    return checkpoint.step + ONE

@dataclass(frozen=True)
class Times(Measure):
    factor: int = 2
    def run(self, checkpoint):
        return checkpoint.step * self.factor

@dataclass(frozen=True)
class NeedsText(Times):
    def __init__(self, text): ...

thrice, number = Times(3), 3

if __name__ == "__main__":
    raise SystemExit("The script's own work must not be run.")
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, importable):
    (tmp_path / "study").mkdir()
    (tmp_path / "study" / "mine.py").write_text(MINE)
    (tmp_path / "study" / "beside.py").write_text("ONE = 1")
    (tmp_path / "typo.py").write_text("import json\njson.lods('')")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("given", "label", "value"),
    [
        ("study/mine.py:plus_one", "plus_one", 11),
        ("study/mine.py:Times", "Times", 20),
        ("study/mine.py:thrice", "thrice", 30),
        ("study.mine:thrice", "thrice", 30),
    ],
)
def test_it_runs_under_its_name(run, given, label, value):
    assert evaluate(run[1:2], given)["value"].sel(task=label).item() == value


def test_an_edit_to_the_file_counts_at_once(run, tmp_path, out):
    evaluate(run[1:2], "study/mine.py:thrice", out)
    (tmp_path / "study" / "mine.py").write_text(MINE.replace("step * self", "step + self"))
    assert evaluate(run[1:2], "study/mine.py:thrice", out)["value"].item() == 13


def test_the_path_is_left_as_it_was(run):
    before = list(sys.path)
    evaluate(run[:1], ["study/mine.py:plus_one", "study.mine:thrice"])
    assert sys.path == before


@pytest.mark.parametrize(
    ("given", "message", "kind"),
    [
        ("study/mine.py", "Say which function or measure", ValueError),
        ("study/mine.py:plus_on", "nothing named 'plus_on'. Choose from plus_one, Times", ValueError),
        ("study/mine.py:number", "neither a function of a checkpoint nor a Measure", ValueError),
        ("study/mine.py:NeedsText", "could not be made without arguments", ValueError),
        ("typo.py:f", "(?s)failed as it was loaded.*line 2.*json.lods", ValueError),
        ("absent.py:f", "There is no file absent.py", FileNotFoundError),
        ("absent.module:f", "There is no module absent.module", FileNotFoundError),
    ],
)
def test_what_cannot_be_run_is_refused_with_its_cause(run, refused, given, message, kind):
    with refused(message, kind):
        evaluate(run, given)


def test_files_in_two_folders_each_get_their_own_neighbours(run, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "mine.py").write_text(MINE)
    (tmp_path / "other" / "beside.py").write_text("ONE = 100")
    tasks = {folder: f"{folder}/mine.py:plus_one" for folder in ("study", "other")}
    assert evaluate(run[:1], tasks)["value"].values.ravel().tolist() == [1, 100]


def test_an_edit_to_a_neighbour_counts_at_once(run, tmp_path, out):
    evaluate(run[:1], "study/mine.py:plus_one", out)
    (tmp_path / "study" / "beside.py").write_text("ONE = 100")
    assert evaluate(run[:1], "study/mine.py:plus_one", out)["value"].item() == 100
