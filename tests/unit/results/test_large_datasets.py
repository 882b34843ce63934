"""A Dataset that is laid out on demand gives what one laid out at once does."""

import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import to_dataset
from stepgrid.results import _dataset


def build(*, on_demand):
    chance = np.random.default_rng(0)
    records = [
        {"family": family, "size": size, "seed": seed, "step": step, "task": task}
        | {"status": "done", "error": "", "metrics": {f"of_{task}": chance.random(), "acc": chance.random()}}
        for family, size, seed in [("a", "14m", 0), ("a", "70m", 1), ("b", "1b", 2)]
        for step in chance.choice(9, 4, replace=False).tolist()
        for task in "xyz"
    ]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(_dataset, "_MOST_BYTES_AT_ONCE", 0 if on_demand else np.inf)
        return to_dataset(records)


WHOLE = build(on_demand=False)


def indexers(length):
    place = st.integers(-length, length - 1)
    slices = st.builds(slice, st.none() | place, st.none() | place, st.sampled_from([None, 2, -1]))
    return place | slices.filter(lambda part: range(length)[part]) | st.lists(place, min_size=1, max_size=4)


@given(st.fixed_dictionaries({}, optional={name: indexers(length) for name, length in WHOLE.sizes.items()}))
def test_any_selection_is_the_same(selection):
    xr.testing.assert_identical(build(on_demand=True).isel(selection), WHOLE.isel(selection))


def test_it_can_be_pickled_and_changed():
    dataset = pickle.loads(pickle.dumps(build(on_demand=True)))
    xr.testing.assert_identical(dataset, WHOLE)
    dataset["acc"][0] = 7
    assert (dataset["acc"][0] == 7).all()
