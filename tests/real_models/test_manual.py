"""Every example in the manual runs as it is written, unless it says why it cannot."""

import io
import re
import shutil
import warnings
from contextlib import chdir, redirect_stdout

import matplotlib.pyplot
import pytest

from stepgrid import HubCheckpoints, PythiaCheckpoints

from support import manual

# These have tests of their own, which also check their numbers.
FOLLOWED_ELSEWHERE = ["own-runs", "tutorial", "writing-a-measure"]
PAGES = [
    page
    for page in [manual.DOCS.parent / "README.md", *sorted(manual.DOCS.glob("*.md"))]
    if manual.examples(page) and page.stem not in FOLLOWED_ELSEWHERE
]


@pytest.fixture(scope="module")
def tutorial(real, shared, tmp_path_factory):
    """The folder that the tutorial was followed in, and what it printed."""
    real(PythiaCheckpoints("14m", [0, 512, 1000, 8000, 143000], 0))
    matplotlib.use("agg")
    manual.furnish(folder := tmp_path_factory.mktemp("tutorial"), shared)
    with chdir(folder), redirect_stdout(io.StringIO()) as printed:
        manual.follow(manual.DOCS / "tutorial.md")
    return folder, printed.getvalue()


def test_the_tutorial_shows_real_output(tutorial):
    def shape(text):
        """Another processor may flip a close call, and another xarray may space its columns otherwise."""
        return re.sub(r"\s+", "", re.sub(r"(?<=\d\.\d)\d+", "", text))

    shown = re.findall(
        r"^```text\n(.*?)^```", (manual.DOCS / "tutorial.md").read_text(), re.DOTALL | re.MULTILINE
    )
    lines = [line for block in shown for line in block.splitlines() if "..." not in line and "±" not in line]
    assert len(lines) > 20
    assert [line for line in lines if shape(line) not in shape(tutorial[1])] == []


def test_blimps_figure_and_table_have_twelve_phenomena(tutorial):
    assert (tutorial[0] / "blimp.tex").read_text().count(r"\\") == 2 + 12
    assert b"/FontFile2" in (tutorial[0] / "blimp.pdf").read_bytes()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run_after_the_tutorial(tutorial, real, shared, tmp_path, monkeypatch, page):
    if page.stem in ("checkpoints", "measures"):
        real(HubCheckpoints("google-bert/bert-base-uncased", revision="main"))
    shutil.copytree(tutorial[0] / "results", tmp_path / "results")
    manual.furnish(tmp_path, shared)
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*cells? failed")
        manual.follow(page)
    matplotlib.pyplot.close("all")
