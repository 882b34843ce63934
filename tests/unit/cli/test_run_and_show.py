"""What `stepgrid run` and `stepgrid show` print."""

import io
from contextlib import chdir, redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest

from stepgrid import open_results
from stepgrid.cli import main

from support import tiny
from support.stand_in import stand_in_hub

LINE = "run pythia --size 14m --seed 0 --step 0 512 --tasks agreement --limit 8 --output results"


def printed(line):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        assert main(line.split()) == 0
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One sweep is planned, run, run again and planned again."""
    folder = tmp_path_factory.mktemp("study")
    with stand_in_hub(folder / "home") as hub, chdir(folder):
        for step in 0, 512:
            hub.publish("EleutherAI/pythia-14m", f"step{step}", tiny.files(step))
        return SimpleNamespace(
            results=folder / "results",
            planned=printed(f"{LINE} --dry-run"),
            asked_while_planning=hub.downloads(""),
            first=printed(LINE),
            second=printed(LINE),
            planned_again=printed(f"{LINE} --dry-run"),
        )


def test_a_dry_run_lists_the_cells_to_run(study):
    assert "2 cells to run, 0 finished" in study.planned.out
    assert "EleutherAI/pythia-14m@step512" in study.planned.out


def test_a_dry_run_downloads_no_file(study):
    assert all("/api/" in path for path in study.asked_while_planning)


def test_a_dry_run_counts_finished_cells(study):
    assert "0 cells to run, 2 finished" in study.planned_again.out


def test_run_prints_a_table(study):
    accuracy, out = open_results(study.results)["acc"].sel(step=512).item(), study.first.out
    assert "pythia 14m, seed 0" in out
    assert ["512", f"{accuracy:.4f}"] in [row.split() for row in out.splitlines()]


def test_run_writes_only_its_progress_to_stderr(study):
    err = study.first.err
    assert all("cells:" in row for row in err.replace("\r", "\n").split("\n") if row)
    assert "2 done, 0 skipped, 0 failed" in err


def test_a_second_run_skips_what_is_done(study):
    assert "0 done, 2 skipped" in study.second.err


def test_show_prints_the_table_that_run_did(stepgrid, study):
    assert stepgrid(f"show {study.results} --limit 8").out == study.first.out


def test_show_prints_the_chosen_metric(stepgrid, study):
    assert "margin" in stepgrid(f"show {study.results} --metric margin --step 512").out


def test_show_refuses_an_unknown_metric(stepgrid, study):
    assert "no metric 'accuracy'" in stepgrid(f"show {study.results} --metric accuracy", 2).err


def test_run_takes_a_local_template_with_flags_in_both_spellings(stepgrid, tmp_path):
    tiny.run(tmp_path / "runs" / "seed3", [1])
    out = stepgrid("run runs/seed{seed} --tasks agreement --limit 2 --batch_size=2 --num-fewshot 0").out
    assert "runs, seed 3" in out


def test_a_failed_cell_is_status_1_and_is_explained(stepgrid, tmp_path):
    tiny.run(tmp_path / "runs" / "seed3", [1, 2])
    (tmp_path / "runs/seed3/checkpoint-1/model.safetensors").write_bytes(b"garbage" * 9)
    out = stepgrid("run runs/seed{seed} --tasks agreement --limit 2", 1).out
    assert "1 done, 1 failed" in out
    assert "is corrupt" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run pythai --tasks agreement", "nearest are pythia"),
        ("run pythia --step 3 --tasks agreement", "nearest are 1, 2, 4"),
        ("run ./nowhere --tasks agreement", "does not exist"),
        ("run pythia --family x --tasks agreement", "--family does not apply"),
        ("run pythia --tasks agreement --workers 1 --scheduler x", "only one"),
        ("show nowhere", "holds no stepgrid results"),
    ],
)
def test_bad_input_is_status_2(stepgrid, hub, line, message):
    assert message in stepgrid(line, 2).err
    assert hub.requests == []
