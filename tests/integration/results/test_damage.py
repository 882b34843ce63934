"""Stores with damaged and stray files."""

import struct

import numpy as np
import pytest
import xarray as xr

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_arrays, open_items, store
from stepgrid.measures import Result

from support import lab
from support.lab import Score
from support.store_model import DAMAGES

WHOLE = [Score(step, 1, 0) for step in (1, 2, 3)]


def damage(out, pattern, how):
    path = min(out.glob(f"_store/{pattern}"))
    path.write_bytes(DAMAGES[how](path.read_bytes(), path.stat().st_size // 2))
    return path


def resume(folder, out):
    """Returns the steps that were computed."""
    with pytest.warns(StepgridWarning, match="Damaged or stray"):
        _, computed = lab.sweep(folder, {"f": lab.task(1)}, out)
    with lab.unwarned():
        assert lab.curve(out) == WHOLE
        assert len(open_items(out)) == 3
    assert store.check(out).empty
    return [score.step for score in computed]


def test_a_flipped_bit_in_a_number_is_never_shown(folder, out):
    (path,) = out.glob("_store/records/*/2-*")
    at = (content := path.read_bytes()).index(struct.pack("<d", WHOLE[1].number))
    path.write_bytes(DAMAGES["flip"](content, at + 6))
    with pytest.warns(StepgridWarning, match=path.name):
        assert lab.curve(out) == [WHOLE[0], "pending", WHOLE[2]]
    assert resume(folder, out) == [2]


@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_items_are_left_out_and_computed_again(folder, out, how):
    path = damage(out, "items/*/2-*", how)
    with pytest.warns(StepgridWarning, match=path.name):
        assert open_items(out)["step"].compute().tolist() == [1, 3]
    assert resume(folder, out) == [2]


def test_missing_items_are_computed_again(folder, out):
    next(out.glob("_store/items/*/2-*")).unlink()
    assert store.check(out)["fault"].tolist() == ["missing"]
    assert resume(folder, out) == [2]


@pytest.mark.parametrize("pattern", ["format.json", "sweeps/*", "records/*/pack-*"])
def test_damage_to_the_stores_own_notes_costs_no_result(folder, out, pattern):
    store.compact(out)
    path = damage(out, pattern, "cut")
    with pytest.warns(StepgridWarning, match=path.name):
        assert lab.curve(out) == WHOLE
    assert resume(folder, out) == []


@pytest.mark.parametrize(
    "name", ["desktop.ini", "sweeps/empty.json", "records/Thumbs.db", "items/a b/c.parquet"]
)
def test_a_stray_file_is_named_and_set_aside(folder, out, name):
    (stray := out / "_store" / name).parent.mkdir(exist_ok=True)
    stray.touch()
    with pytest.warns(StepgridWarning, match=rf"{name} \(stray\)"):
        assert lab.curve(out) == WHOLE
    assert resume(folder, out) == []
    assert len(list(out.glob(f"_store/set-aside/*/{name}"))) == 1


def test_damaged_arrays_are_left_out_and_computed_again(folder, out):
    def ramp(checkpoint):
        return Result(arrays={"ramp": xr.DataArray(np.arange(3.0) * checkpoint.step, dims="layer")})

    evaluate(LocalCheckpoints(folder), ramp, out, progress=False)
    whole = open_arrays(out, "ramp").compute()
    path = damage(out, "arrays/*/2-*", "flip")
    with pytest.warns(StepgridWarning, match=path.name):
        xr.testing.assert_equal(open_arrays(out, "ramp").dropna("step"), whole.sel(step=[1, 3]))
    with pytest.warns(StepgridWarning, match=path.name):
        evaluate(LocalCheckpoints(folder), ramp, out, progress=False)
    xr.testing.assert_identical(open_arrays(out, "ramp").compute(), whole)
