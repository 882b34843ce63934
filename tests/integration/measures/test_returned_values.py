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
        (Result(arrays=dict.fromkeys(["a_b", "a/b"], xr.DataArray([1, 2], dims="x"))), "stored as only a_b"),
        ({"layer": xr.DataArray([1, 2], dims="layer")}, "has the name of a dimension"),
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


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        pytest.param(
            pd.DataFrame({"x": [1, 2]}, ["cat", "dog"]), {"index": ["cat", "dog"], "x": [1, 2]}, id="an index"
        ),
        pytest.param({"word": "cat", "x": [1, 2, 3]}, {"word": ["cat"] * 3}, id="a single value"),
        pytest.param({"x": pd.Series([1, 2]), "y": pd.Series([2, 1], [1, 0])}, {"y": [1, 2]}, id="Series"),
        pytest.param({"x": torch.ones(2, dtype=torch.bfloat16)}, {"x": [1, 1]}, id="a tensor"),
    ],
)
def test_a_table_is_read_by_pandas_rules(run, out, items, expected):
    evaluate(run[:1], {"t": lambda _: Result(items=items)}, out)
    assert open_items(out).compute()[list(expected)].to_dict("list") == expected


def test_what_was_returned_is_safe_from_later_tasks(run, out):
    values = np.array([1, 2])
    first = lambda _: Result(items={"x": values}, arrays=xr.DataArray(values, dims="layer"))  # noqa: E731
    evaluate(run[:1], {"first": first, "second": lambda _: values.fill(0) or 0}, out)
    assert open_arrays(out, "first")["value"].values.ravel().tolist() == [1, 2]
    assert open_items(out).compute()["x"].tolist() == [1, 2]


def test_a_stacked_dimension_keeps_its_levels(run, out):
    stacked = xr.DataArray(np.eye(2), dims=["layer", "head"]).stack(unit=["layer", "head"])
    evaluate(run[:1], {"t": lambda _: stacked}, out)
    assert open_arrays(out, "t")["head"].values.ravel().tolist() == [0, 1, 0, 1]
