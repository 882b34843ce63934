"""Reading arrays back: their labels, padding, laziness and damage."""

import numpy as np
import pytest
import xarray as xr

from stepgrid import StepgridWarning, evaluate, open_arrays, open_results
from stepgrid.store._outputs import Outputs


def by_head(checkpoint):
    """A model that gains a layer after step 0."""
    layers = 2 if checkpoint.step else 1
    return {"score": xr.DataArray(np.full((layers, 3), checkpoint.step), dims=["layer", "head"])}


def by_word(checkpoint):
    words = ["cat", "dog"] if checkpoint.step else ["dog", "owl"]
    return xr.DataArray([1.0, 2.0], coords={"word": words}, attrs={"units": "bits"})


@pytest.fixture(scope="module")
def store(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    evaluate(run, {"by_head": by_head, "by_word": by_word, "number": lambda _: 1}, folder)
    return folder


def test_arrays_have_the_grids_dimensions_and_their_own(store):
    sizes = open_arrays(store, "by_head")["score"].sizes
    assert dict(sizes) == {"family": 1, "size": 1, "seed": 1, "step": 3, "layer": 2, "head": 3}


def test_a_smaller_array_is_padded_with_nan(store):
    first_heads = open_arrays(store, "by_head")["score"].squeeze().sel(head=0)
    np.testing.assert_array_equal(first_heads, [[0, np.nan], [10, 10], [200, 200]])


def test_entries_are_matched_by_their_labels(store):
    dog = open_arrays(store, "by_word")["value"].squeeze().sel(word="dog")
    assert (dog.values.tolist(), dog.attrs) == ([1, 2, 2], {"units": "bits"})


def test_selectors_choose_checkpoints(store):
    assert (
        open_arrays(store, "by_head", step=[10, 200])["score"].values.ravel().tolist() == [10] * 6 + [200] * 6
    )


def test_arrays_line_up_with_the_dataset(store):
    arrays, dataset = open_arrays(store, "by_head"), open_results(store)
    assert xr.align(arrays, dataset, join="exact")[0].identical(arrays)


def test_only_the_checkpoints_that_are_used_are_read(store, monkeypatch):
    read, original = [], Outputs.array
    monkeypatch.setattr(Outputs, "array", lambda self, stored: read.append(stored) or original(self, stored))
    arrays = open_arrays(store, "by_head")
    assert read == []
    arrays.sel(step=10).load()
    assert len(read) == 1


def test_a_task_with_no_arrays_is_told_which_have_some(store, refused):
    with refused("These tasks have arrays: by_head, by_word", FileNotFoundError):
        open_arrays(store, "number")


def test_a_lost_file_is_named(run, out, refused):
    evaluate(run[:1], by_head, out)
    next(out.rglob("*.npz")).unlink()
    with pytest.warns(StepgridWarning, match=r"npz \(missing\)"), refused("missing or damaged", OSError):
        open_arrays(out, "by_head")


def test_resuming_mends_a_lost_file(run, out):
    evaluate(run[:1], by_head, out)
    next(out.rglob("*.npz")).unlink()
    evaluate(run[:1], by_head, out)
    assert open_arrays(out, "by_head")["score"].values.ravel().tolist() == [0, 0, 0]
