"""What a function or measure may return, and what it is told when it may not."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from stepgrid import StepgridWarning, evaluate, open_arrays, open_items
from stepgrid.measures import Result

DTYPES = ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64"]


@pytest.mark.parametrize("dtype", [*DTYPES, "complex64"])
def test_an_array_of_any_numeric_dtype_is_kept(run, out, dtype):
    evaluate(run[:1], {"t": lambda _: xr.DataArray(np.array([0, 1], dtype), dims="layer")}, out)
    assert open_arrays(out, "t")["value"].values.ravel().tolist() == [0, 1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_table_of_any_numeric_dtype_is_kept(run, out, dtype):
    evaluate(run[:1], {"t": lambda _: pd.DataFrame({"x": np.array([0, 1], dtype)})}, out)
    assert open_items(out).compute()["x"].tolist() == [0, 1]


def test_a_large_whole_number_in_a_table_stays_exact(run, out):
    evaluate(run[:1], {"t": lambda _: pd.DataFrame({"hash": [2**63 - 1]})}, out)
    assert open_items(out).compute()["hash"].tolist() == [2**63 - 1]


def test_two_tasks_may_give_one_column_different_types(run, out):
    evaluate(
        run[:1], {"a": lambda _: pd.DataFrame({"x": [1]}), "b": lambda _: pd.DataFrame({"x": ["one"]})}, out
    )
    assert [open_items(out, task=task).compute()["x"].item() for task in "ab"] == [1, "one"]


def test_a_dataset_gives_its_arrays_and_its_numbers(run, out):
    def both(_):
        return xr.Dataset({"norm": ("layer", [1.0, 2.0]), "mean": 1.5})

    assert evaluate(run[:1], both, out)["mean"].item() == 1.5
    assert open_arrays(out, "both")["norm"].values.ravel().tolist() == [1, 2]


def test_a_result_may_say_that_a_number_was_not_measured(run):
    dataset = evaluate(run[:2], {"t": lambda c: Result({"a": torch.tensor(c.step or np.nan)})})
    np.testing.assert_array_equal(dataset["a"].values.ravel(), [np.nan, 10])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "it returned None. Is a return statement missing"),
        (torch.ones(6, 4), r"type Tensor with shape \(6, 4\). To keep an array, name its dimensions"),
        ({"norms": np.ones(3)}, r"'norms' is a value of type ndarray with shape \(3,\)"),
        ([1.0, 2.0], "type list with length 2"),
        (pd.Series([1, 2]), r"Use its .to_dict\(\)"),
        (Result(metrics={"a": [1, 2]}), "must be one real number"),
        (Result(arrays={"a": np.ones(2)}), "Name its dimensions"),
        (xr.DataArray([1, 2], dims="step"), "cannot be named 'step'"),
        (pd.DataFrame({"task": [1]}), "cannot have the column 'task'"),
    ],
)
def test_a_refused_value_is_described_with_what_to_return(run, refused, value, message):
    with refused(message, RuntimeError):
        evaluate(run[:1], {"t": lambda _: value})


@pytest.mark.parametrize("value", [xr.DataArray([1, 2], dims="layer"), pd.DataFrame({"x": [1]})])
def test_what_needs_an_output_dir_is_not_dropped_silently(run, value):
    with pytest.warns(StepgridWarning, match="not kept. Give an output_dir"):
        evaluate(run[:1], {"t": lambda _: value})
