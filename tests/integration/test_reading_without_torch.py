"""What docs/install.md promises of an installation that has only requirements-reading.txt."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from stepgrid import evaluate
from stepgrid.measures import HeadScores

from support import reading_only

READING = [
    "stepgrid.open_results('results').dynamics.emergence('acc')",
    "stepgrid.open_results('results', chunks='auto').compute()",
    "stepgrid.open_results('results').dynamics.breakpoints('acc')",
    "stepgrid.analysis.learned_at(stepgrid.open_items('results', task='agreement', text=True))",
    "stepgrid.open_arrays('results', 'heads').compute()",
    "stepgrid.PythiaCheckpoints('14m', 0, 0)",
    "show results",
    "plot results --output a.pdf",
    "plot results --array induction --output b.png",
    "report results --output a.html",
    *(f"export results --output a.{suffix}" for suffix in ("csv", "parquet", "tex", "md")),
    "export results --items --text --output items.csv",
    "import a.csv --output imported",
    "store check results",
    "store compact results",
]
NEEDING_AN_EXTRA = {
    "export results --output a.nc": "netcdf",
    "export results --output a.zarr": "zarr",
    "export results --output logs --format tensorboard": "tensorboard",
    "import events.out.tfevents.1 --output logged": "tensorboard",
    "stepgrid.measures.Pairs('book.xlsx').prepare()": "excel",
}
NEEDING_A_MODEL = [
    "stepgrid.evaluate(stepgrid.PythiaCheckpoints('14m', 0, 0), 'agreement')",
    "stepgrid.to_bag(stepgrid.PythiaCheckpoints('14m', 0, 0), 'agreement')",
    "stepgrid.local_cluster()",
    "stepgrid.PythiaCheckpoints('14m', 0, 0)[0].model",
    "run pythia --size 14m --seed 0 --step 0 --tasks agreement --output new",
    "run pythia --size 14m --seed 0 --step 0 --tasks agreement --output new --workers 2",
    "download pythia --size 14m --seed 0 --step 0 --tasks blimp",
    "train span-corruption a.csv --model results --output new",
]
SCRIPT = """
import contextlib, io, json, runpy, sys
runpy.run_path(sys.argv[1])["hide_other_packages"]()
import stepgrid, stepgrid.cli

def problem_with(use):
    try:
        if use.startswith("stepgrid."):
            return exec(use)
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            return printed.getvalue() if stepgrid.cli.main(use.split()) else None
    except (Exception, SystemExit) as error:
        return repr(error)

problems = {use: problem_with(use) for use in sys.argv[2:]}
with open("problems.json", "w") as file:
    json.dump(problems, file)
"""


@pytest.fixture(scope="module")
def problems(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    evaluate(run, {"agreement": "agreement", "heads": HeadScores(length=4, sequences=2)}, folder / "results")
    for name in "events.out.tfevents.1", "book.xlsx":
        (folder / name).write_text("It is never opened.")
    uses = [*READING, *NEEDING_AN_EXTRA, *NEEDING_A_MODEL]
    command = [sys.executable, "-c", SCRIPT, reading_only.__file__, *uses]
    subprocess.run(command, cwd=folder, check=True)
    return json.loads(Path(folder, "problems.json").read_text())


@pytest.mark.parametrize("use", READING)
def test_reading_works(problems, use):
    assert problems[use] is None


@pytest.mark.parametrize(("use", "extra"), NEEDING_AN_EXTRA.items())
def test_a_format_whose_library_is_missing_names_its_extra(problems, use, extra):
    assert f"stepgrid[{extra}]" in problems[use]


@pytest.mark.parametrize("use", NEEDING_A_MODEL)
def test_what_needs_a_model_says_how_to_complete_the_installation(problems, use):
    assert "lacks torch, transformers, lm_eval" in problems[use]
    assert "`pip install .`" in problems[use]


def test_the_requirements_have_the_packages_own_bounds():
    project = tomllib.loads((reading_only.ROOT / "pyproject.toml").read_text())["project"]
    assert set(reading_only.reading_requirements()) < set(project["dependencies"])
