"""The Dataset that a sweep returns."""

import json

import numpy as np
import pytest
import xarray as xr

from stepgrid import LocalCheckpoints, evaluate, to_dataset

from support import tiny

DIMENSIONS = ("family", "size", "seed", "step", "task")


def record(**changes):
    labels = {"family": "f", "size": "70m", "seed": 0, "step": 0, "task": "t"}
    return labels | {"status": "done", "error": "", "metrics": {"acc": 0.5}} | changes


@pytest.fixture(scope="module")
def dataset(run, tmp_path_factory):
    """Two tasks on two runs that share neither their size, their seed nor all their steps."""
    tmp_path = tmp_path_factory.mktemp("layout")
    quiz = tiny.task_file(tmp_path, "quiz", tiny.quiz(), fewshot_split="test")
    wide = LocalCheckpoints(tiny.run(tmp_path / "w", [10], hidden_size=64), family="tiny", size="a", seed=3)
    return evaluate(run + wide, [quiz, "agreement"], limit=4)


def test_every_variable_has_the_five_dimensions(dataset):
    assert all(values.dims == DIMENSIONS for values in dataset.values())


def test_the_variables_are_the_metrics_and_the_cells_state(dataset):
    metrics = ["acc", "acc_norm", "gold_prob", "margin", "gold_bpb", "tie_rate"]
    errors = [f"{metric}_stderr" for metric in metrics]
    assert set(dataset) == {*metrics, *errors, "n_items", "n_truncated", "status", "error", "method"}


def test_each_coordinate_has_only_the_dimensions_that_it_needs(dataset):
    assert {name: dataset[name].dims for name in set(dataset.coords) - set(DIMENSIONS)} == {
        "params": ("family", "size"),
        "tokens": ("family", "size", "step"),
        "flops": ("family", "size", "step"),
        "commit": DIMENSIONS[:4],
        "same_weights_as": DIMENSIONS[:4],
        "chance": ("task",),
    }


def test_sizes_are_in_order_of_their_parameters(dataset):
    assert dataset["size"].values.tolist() == ["unknown", "a"]


def test_parameters_are_counted(dataset, run):
    assert dataset["params"].values[0, 0] == run[0].model.num_parameters()


def test_exactly_the_done_cells_have_numbers(dataset):
    assert ((dataset["status"] == "done") == dataset["acc"].notnull()).all()


def test_cells_outside_the_grid_are_absent(dataset):
    assert (dataset["status"] == "absent").sum() == 24 - 8


def test_cells_name_their_method(dataset):
    assert set(dataset["method"].values.ravel()) == {"causal", ""}


def test_metrics_say_which_way_is_better(dataset):
    assert (dataset["acc"].higher_is_better, dataset["gold_bpb"].higher_is_better) == (1, 0)


def test_attributes_are_text(dataset):
    assert all(isinstance(value, str) for value in dataset.attrs.values())


def test_the_settings_are_recorded(dataset):
    assert json.loads(dataset.attrs["settings"])["quiz"]["limit"] == 4


def assert_same_content(back, dataset):
    assert back.attrs == dataset.attrs
    for name, values in dataset.variables.items():
        np.testing.assert_equal(back[name].values.tolist(), values.values.tolist())


def test_a_dataset_survives_netcdf(dataset, tmp_path):
    dataset.to_netcdf(tmp_path / "a.nc")
    assert_same_content(xr.load_dataset(tmp_path / "a.nc"), dataset)


def test_a_dataset_survives_zarr(dataset, tmp_path):
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    assert_same_content(xr.open_zarr(tmp_path / "a.zarr", consolidated=False), dataset)


def test_the_sizes_of_plain_records_are_in_order():
    dataset = to_dataset([record(size=size) for size in ("1b", "160m", "70m", "1.4b")])
    assert dataset["size"].values.tolist() == ["70m", "160m", "1b", "1.4b"]


@pytest.mark.parametrize(
    ("records", "message"),
    [([record(), record()], "Two records"), ([{"task": "t"}], "A record is a dict"), ([], "no records")],
)
def test_bad_records_are_refused(refused, records, message):
    with refused(message):
        to_dataset(records)
