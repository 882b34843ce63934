"""`stepgrid export`, in each format."""

import csv
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepgrid import evaluate, open_results
from stepgrid.cli import main

from support import lab
from support.trackers import offline_wandb

FORMULA = "=HYPERLINK(1);@x"


@pytest.fixture(scope="module")
def results(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    evaluate(run, {FORMULA: "agreement", "f": lambda c: {"-m": -c.step}}, folder, limit=2)
    return folder


@pytest.fixture
def export(results, tmp_path):
    def command(name, *flags, status=0):
        assert main(["export", str(results), "--output", str(tmp_path / name), *flags]) == status
        return tmp_path / name

    return command


@pytest.mark.parametrize("flags", [[], ["--items"]], ids=["cells", "items"])
def test_csv_holds_no_formula(export, flags):
    rows = list(csv.reader(export("a.csv", "--overwrite", *flags).open()))
    texts = [cell for row in rows for cell in row if not cell.lstrip("-").replace(".", "").isdecimal()]
    assert f"'{FORMULA}[limit=2]" in texts
    assert not [text for text in texts if text.startswith(tuple("=+-@"))]


def test_csv_keeps_numbers(export, results):
    table = pd.read_csv(export("b.csv"))
    np.testing.assert_allclose(table["margin"], open_results(results)["margin"].values.ravel(), rtol=1e-14)
    assert table["'-m"].dropna().tolist() == [0, -10, -200]


@pytest.fixture(scope="module")
def expected(results):
    return open_results(results)["margin"].values


def test_parquet_keeps_numbers(export, expected):
    np.testing.assert_array_equal(pd.read_parquet(export("a.parquet"))["margin"], expected.ravel())


def test_items_can_be_selected_by_step(export):
    assert len(pd.read_parquet(export("items.parquet", "--items", "--step", "0", "10"))) == 4


def test_netcdf_keeps_numbers(export, expected):
    np.testing.assert_array_equal(xr.load_dataset(export("a.nc"))["margin"], expected)


def test_zarr_keeps_numbers(export, expected):
    np.testing.assert_array_equal(xr.open_zarr(export("a.zarr"))["margin"], expected)


def test_tensorboard_has_the_true_steps(export):
    events = EventAccumulator(str(export("logs", "--format", "tensorboard") / "tiny/unknown/seed0")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("f/-m")] == [(0, 0), (10, -10), (200, -200)]


def test_tensorboard_is_given_only_what_is_new_and_always_in_order(export, capsys):
    for steps, count in ("10", 1), ("10 200", 1), ("10 200", 0), ("0", 1), ("0 10 200", 0):
        logs = export("logs", "--format", "tensorboard", "--task", "f", "--step", *steps.split())
        assert f"with {count} new value" in capsys.readouterr().out
    events = EventAccumulator(str(logs / "tiny/unknown/seed0")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("f/-m")] == [(0, 0), (10, -10), (200, -200)]


def test_tensorboard_says_what_it_shows_that_the_results_have_lost(results, tmp_path, capsys):
    copy = str(shutil.copytree(results, tmp_path / "copy"))
    export = ["export", copy, "--format", "tensorboard", "--task", "f", "--output", str(tmp_path / "logs")]
    for command in export, ["store", "drop", copy, "--step", "200", "--yes"], export:
        assert main(command) == 0
    assert "no longer have. To write it afresh, give --overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("agent", [{}, {"SWEEP_ID": "sweep", "RUN_ID": "trainer", "PROJECT": "training"}])
def test_wandb_gets_a_run_of_its_own_with_the_step_as_a_metric(results, tmp_path, monkeypatch, agent):
    for name, value in agent.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    with offline_wandb(tmp_path) as logged:
        assert (
            main(["export", str(results), "--format", "wandb", "--output", "lab/study", "--task", "f"]) == 0
        )
    [run] = logged
    assert not list(tmp_path.glob("wandb/*trainer"))
    assert (run.name, run.project, run.x_axis) == ("tiny/seed0", "study", "checkpoint_step")
    assert [(row["checkpoint_step"], row["f/-m"]) for row in run.rows] == [(0, 0), (10, -10), (200, -200)]


def test_watch_feeds_a_wandb_run_for_each_run(tmp_path, stepgrid):
    for rate, step in ("0.1", 1), ("0.1", 2), ("0.3", 1):
        lab.train(tmp_path / "runs" / f"lr{rate}", step, marked=True)
    (tmp_path / "mine.py").write_text("def step(checkpoint): return checkpoint.step")
    with offline_wandb(tmp_path) as logged:
        stepgrid("run runs/lr{lr} --watch --until-idle 0 --tasks mine.py:step --output out --wandb study")
    curves = {run.config["lr"]: [row["step/value"] for row in run.rows] for run in logged}
    assert curves == {0.1: [1, 2], 0.3: [1]}


def test_an_export_is_replaced_only_with_overwrite(export):
    export("a.zarr")
    export("a.zarr", status=2)
    export("a.zarr", "--overwrite")


def test_an_unknown_format_is_refused(export):
    export("a.txt", status=2)


def test_a_folder_of_other_files_is_never_replaced(export, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.tex").write_text("mine")
    assert (export("thesis", "--format", "tensorboard", "--overwrite", status=2) / "draft.tex").exists()


def test_a_table_has_the_steps_and_digits_asked_for(export):
    table = export("a.md", "--task", "f", "--metric=-m", "--step", "10", "200", "--digits", "1").read_text()
    assert re.findall(r"-\d+\.\d+", table) == ["-10.0", "-200.0"]


def test_a_latex_table_is_replaced_only_with_overwrite(export):
    assert r"\toprule" in export("a.tex").read_text()
    export("a.tex", status=2)
    export("a.tex", "--overwrite")


def test_items_are_exported_with_their_text(export):
    items = pd.read_parquet(export("a.parquet", "--items", "--text", "--task", FORMULA))
    assert len(items) == 6 and items["choices"].map(len).tolist() == [2] * 6


@pytest.mark.parametrize("line", ["a.csv --percent", "a.csv --text", "a.tex --items"])
def test_a_flag_that_does_not_apply_is_refused(export, line):
    assert not export(*line.split(), status=2).exists()
