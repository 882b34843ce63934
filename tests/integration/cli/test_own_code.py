"""Users' own code and counts on the command line, and what --verbose shows."""

import logging

import pytest
import xarray as xr

from stepgrid import open_arrays, open_results

MINE = """
import xarray as xr

def by_layer(checkpoint):
    return xr.DataArray([checkpoint.step, 1.5], dims="layer", name="norm")

def fragile(checkpoint):
    return 1 / checkpoint.step

def leaky(checkpoint):
    raise ValueError("hf_" + "a" * 34)
"""


@pytest.fixture
def sweep(stepgrid, run, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return lambda flags, status=0: stepgrid(
        f"run {run._specs[0].source.parent} --output results {flags}", status
    )


@pytest.mark.parametrize(("name", "engine"), [("norms.nc", "h5netcdf"), ("norms.zarr", "zarr")])
def test_arrays_are_exported_as_they_are_opened(sweep, stepgrid, name, engine):
    sweep("--tasks norms=mine.py:by_layer")
    stepgrid(f"export results --arrays --task norms --output {name}")
    with xr.open_dataset(name, engine=engine) as exported:
        xr.testing.assert_equal(exported.load(), open_arrays("results", "norms").load())


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--task by_layer --output a.csv", "only as NetCDF or Zarr"), ("--output a.nc", "--task")],
)
def test_an_export_of_arrays_says_what_it_needs(sweep, stepgrid, flags, message):
    sweep("--tasks mine.py:by_layer")
    assert message in stepgrid(f"export results --arrays {flags}", 2).err


def test_counts_are_given_by_flags(sweep):
    sweep("--tasks mine.py:by_layer --size tiny --params tiny=1e3 --tokens-per-step 8")
    assert open_results("results")["flops"].values.ravel().tolist() == [0, 48e4, 96e5]


def test_a_count_that_is_no_number_is_refused(sweep):
    assert "--params takes one number" in sweep("--tasks mine.py:by_layer --params 14m", 2).err


def test_verbose_shows_each_step_and_each_traceback(sweep):
    log = sweep("--tasks mine.py:fragile --verbose", 1).err
    assert "Finished 1 cell of tiny/seed0/step10" in log
    assert "fragile failed at tiny/seed0/step0: ZeroDivisionError" in log
    assert 'mine.py", line 8, in fragile' in log


def test_without_verbose_there_is_no_log(sweep):
    assert "Finished" not in sweep("--tasks mine.py:by_layer").err


def test_verbose_shows_no_token(sweep):
    log = sweep("--tasks mine.py:leaky --verbose", 1).err
    assert "ValueError: ***" in log and "hf_aaaa" not in log


def test_verbose_leaves_the_logger_as_it_was(sweep):
    logger = logging.getLogger("stepgrid")
    before = logger.level, list(logger.handlers)
    sweep("--tasks mine.py:by_layer --verbose")
    assert (logger.level, logger.handlers) == before
