import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stepgrid import evaluate, open_results
from stepgrid.cli._main import main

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


def test_csv_keeps_numbers_and_holds_no_formula(export, results):
    for flags in [], ["--items"]:
        rows = list(csv.reader(export("a.csv", "--overwrite", *flags).open()))
        texts = [cell for row in rows for cell in row if not cell.lstrip("-").replace(".", "").isdecimal()]
        assert f"'{FORMULA}[limit=2]" in texts
        assert not [text for text in texts if text.startswith(tuple("=+-@"))]
    table = pd.read_csv(export("b.csv"))
    np.testing.assert_allclose(table["margin"], open_results(results)["margin"].values.ravel(), rtol=1e-14)
    assert table["'-m"].dropna().tolist() == [0, -10, -200]


def test_parquet_netcdf_and_zarr(export, results):
    expected = open_results(results)["margin"].values
    np.testing.assert_array_equal(pd.read_parquet(export("a.parquet"))["margin"], expected.ravel())
    assert len(pd.read_parquet(export("items.parquet", "--items", "--step", "0", "10"))) == 4
    np.testing.assert_array_equal(xr.load_dataset(export("a.nc"))["margin"], expected)
    np.testing.assert_array_equal(xr.open_zarr(export("a.zarr"))["margin"], expected)


def test_tensorboard_has_the_true_steps(export):
    events = EventAccumulator(str(export("logs", "--format", "tensorboard") / "tiny/unknown/seed0")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("f/-m")] == [(0, 0), (10, -10), (200, -200)]


def test_nothing_is_replaced_by_accident(export, tmp_path):
    export("a.zarr")
    export("a.zarr", status=2)
    export("a.zarr", "--overwrite")
    export("a.txt", status=2)
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.tex").write_text("mine")
    assert (export("thesis", "--format", "tensorboard", "--overwrite", status=2) / "draft.tex").exists()
