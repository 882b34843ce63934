"""The section on refused models that the suite's own conftest adds to pytest's summary."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import refusals

TESTS = Path(__file__).parents[1]
SAMPLE = """
import pytest
from support import refusals

@pytest.fixture(scope="module")
def gated():
    refusals.skip("lab/gated@main", "It is gated: log in first.")

def test_one(gated): pass
def test_two(gated): pass
def test_three(): refusals.skip("lab/gone@step1", "There is no such branch.")
def test_four(): pytest.skip("there is no GPU")
def test_five(): pass
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    shutil.copy(TESTS / "conftest.py", folder)
    (folder / "pytest.ini").write_text(f"[pytest]\npythonpath = {shlex.quote(TESTS.as_posix())}\n")
    (folder / "test_sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "pytest", "--color=no"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_a_refusal_skips_its_tests_and_fails_nothing(ran):
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "1 passed, 4 skipped" in ran.stdout


def test_the_section_gives_each_model_its_reason_and_its_count(ran):
    section = ran.stdout.partition("! REAL MODELS NOT TESTED !")[2]
    assert section.splitlines()[1:6] == [
        "lab/gated@main: 2 tests skipped",
        "    It is gated: log in first.",
        "lab/gone@step1: 1 test skipped",
        "    There is no such branch.",
        "3 tests skipped in all, because the hub refused a model.",
    ]


def test_there_is_no_section_when_tests_skip_for_other_reasons():
    printed = []
    skipped = SimpleNamespace(longrepr=("test_gpu.py", 1, "Skipped: there is no GPU"))
    write = lambda text, **_: printed.append(text)  # noqa: E731
    refusals.report(SimpleNamespace(stats={"skipped": [skipped]}, section=write, line=write))
    assert printed == []
