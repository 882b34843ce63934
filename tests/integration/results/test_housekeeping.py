"""`stepgrid store`, and what the store can say of how a cell was made."""

import io
import shutil

import pytest
import xarray as xr

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_items, open_results, store
from stepgrid.measures import Pairs

from support import lab, tiny
from support.lab import Score

F = [Score(step, 1, 0) for step in (1, 2, 3)]
G = [Score(1, 2, 0), "failed", Score(3, 2, 0)]


@pytest.fixture
def folder(tmp_path, out):
    with pytest.warns(StepgridWarning, match="1 of 6"):
        lab.sweep(folder := lab.new_run(tmp_path / "run"), {"f": lab.task(1), "g": lab.task(2, (2,))}, out)
    return folder


def files_of(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_check_names_each_fault_and_changes_nothing(folder, out, stepgrid):
    assert "Every file is whole" in stepgrid("store check out").out
    (path := min(out.glob("_store/items/*/*"))).write_bytes(b"")
    before = files_of(out)
    assert f"damaged: items/{path.parent.name}/{path.name}" in stepgrid("store check out", status=1).out
    assert files_of(out) == before


@pytest.mark.parametrize(("answer", "left"), [("y", {"f"}), ("n", {"f", "g"}), ("", {"f", "g"})])
def test_drop_shows_what_it_will_remove_and_asks(folder, out, stepgrid, monkeypatch, answer, left):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer + "\n"))
    assert "g: 2 done, 1 failed, of run/seed0" in stepgrid("store drop out --task g").out
    assert set(open_results(out)["task"].values) == left == set(open_items(out)["task"].compute())


def test_drop_with_nobody_to_ask_removes_nothing(folder, out, stepgrid, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert "--yes" in stepgrid("store drop out --step 1", status=2).err
    assert lab.curve(out) == F


def test_drop_needs_a_selector(folder, out, refused):
    with refused("Say what to drop"):
        store.drop(out, yes=True)


def test_failed_and_abandoned_cells_can_be_dropped(folder, out, stepgrid):
    lab.sweep(folder, {"h": lab.task(3)}, out, budget=0)
    assert "Dropped 4 cells" in stepgrid("store drop out --status failed pending --yes").out
    assert list(lab.cells_of(open_results(out)).values()) == [F[0], G[0], F[1], F[2], G[2]]


def test_a_dropped_cell_is_computed_again(folder, out):
    store.drop(out, step=2, yes=True)
    assert not list(out.glob("_store/items/*/2-*"))
    assert lab.sweep(folder, {"f": lab.task(1)}, out)[1] == [F[1]]


@pytest.mark.parametrize("selector", [{"task": "h"}, {"status": "pending"}])
def test_dropping_a_sweep_of_other_weights_brings_back_what_it_hid(folder, out, selector):
    lab.sweep(lab.new_run(folder, weights=5), {"h": lab.task(3)}, out, budget=0)
    assert lab.curve(out) == ["pending"] * 3
    store.drop(out, yes=True, **selector)
    assert lab.curve(out) == F
    assert len(open_items(out, task="f")) == 3


def test_dropping_the_task_that_saw_new_weights_hides_no_merged_result_of_them(folder, out, tmp_path):
    lab.sweep(lab.new_run(folder, weights=5), {"h": lab.task(3)}, out)
    lab.sweep(folder, {"i": lab.task(4)}, tmp_path / "theirs")
    store.merge(tmp_path / "theirs", out)
    store.drop(out, task="h", yes=True)
    assert lab.curve(out, "i") == [Score(step, 4, 5) for step in (1, 2, 3)]


def test_dropping_a_task_takes_its_former_conditions_along(run, out, tmp_path):
    for kind in "old", "new":
        (tmp_path / "pairs.csv").write_text(f"good,bad,kind\na cat,cat a,{kind}\n")
        evaluate(run[:1], [Pairs(tmp_path / "pairs.csv", by="kind"), lambda _: 1], out, progress=False)
    store.drop(out, task="pairs", yes=True)
    assert open_results(out).sizes["task"] == 1


def test_a_family_is_not_renamed_onto_another_run(folder, out, refused):
    lab.sweep(lab.new_run(folder, weights=5), {"h": lab.task(3)}, out, family="other")
    with refused("different weights"):
        store.rename(out, family="run", to="other")
    assert lab.curve(out) == F


def test_a_renamed_import_keeps_its_settings(tmp_path, out, stepgrid):
    (tmp_path / "old.csv").write_text("step,task,num_fewshot,acc\n1,arc,5,0.5\n")
    stepgrid("import old.csv --output out")
    stepgrid("store rename out --task arc --to easy")
    assert open_results(out)["task"].item() == "easy[num_fewshot=5]"


def test_a_renamed_group_is_found_finished_and_can_be_renamed_back(run, out, tmp_path, loads):
    for name in "one", "two":
        tiny.task_file(tmp_path, name, tiny.quiz())
    group = {"group": "both", "task": ["one", "two"], "aggregate_metric_list": [{"metric": "acc"}]}
    evaluate(run[:1], [group], out, include_path=tmp_path, progress=False)
    for old, new, labels in ("both", "G", {"G", "G/one", "G/two"}), ("G", "both", {"both", "one", "two"}):
        store.rename(out, task=old, to=new)
        evaluate(run[:1], {new: group}, out, include_path=tmp_path, progress=False)
        assert set(open_results(out)["task"].values) == labels
    assert len(loads) == 1


def test_compacting_sets_aside_a_damaged_file_that_no_sweep_needs(folder, out):
    min(out.glob("_store/items/*/*")).write_bytes(b"")
    with pytest.warns(StepgridWarning, match="Damaged"):
        lab.sweep(folder, {"f": lab.task(1)}, out)
    lab.sweep(folder, {"f": lab.task(7), "g": lab.task(8)}, out)
    min(out.glob("_store/items/*/3-*"), key=lambda path: path.stat().st_mtime).write_bytes(b"")
    store.compact(out)
    assert store.check(out).empty


def test_a_scripts_arguments_are_not_stored(folder, out, monkeypatch):
    monkeypatch.setattr("sys.argv", ["a.py", "--notify", "https://hooks.example/one"])
    lab.sweep(folder, {"h": lab.task(3)}, out)
    assert store.provenance(out, task="h")["command"][0] == "a.py"


def test_secrets_among_a_commands_flags_are_not_stored(folder, out):
    command = "stepgrid --api_key one --password two --token=three --think-end-token 4".split()
    lab.sweep(folder, {"h": lab.task(3)}, out, command=command)
    stored = store.provenance(out, task="h")["command"][0].replace("'", "")
    assert stored == "stepgrid --api_key *** --password *** --token=*** --think-end-token 4"


def test_a_renamed_task_and_family_are_found_finished(folder, out, stepgrid):
    stepgrid("store rename out --task f --to loss")
    stepgrid("store rename out --family run --to baseline")
    assert lab.curve(out, "loss", family="baseline") == F
    assert set(open_items(out)["task"].compute()) == {"loss", "g"}
    assert lab.sweep(folder, {"loss": lab.task(1)}, out, family="baseline")[1] == []


@pytest.mark.parametrize(("old", "new", "why"), [("f", "g", "has g for run/"), ("ff", "h", "no task 'ff'")])
def test_a_rename_that_cannot_be_made_changes_nothing(folder, out, refused, old, new, why):
    before = files_of(out)
    with refused(why):
        store.rename(out, task=old, to=new)
    assert files_of(out) == before


def test_compacting_changes_nothing_but_the_number_of_files(folder, out, stepgrid):
    before = open_results(out)
    stepgrid("store compact out")
    assert len(list(out.glob("_store/records/*/*"))) == 2
    xr.testing.assert_identical(open_results(out), before)


def test_housekeeping_beside_a_running_sweep_loses_none_of_its_results(folder, out, tmp_path):
    name, theirs = str(out), str(tmp_path / "theirs")
    lab.sweep(folder, {"h": lab.task(3)}, theirs)

    def meddling(checkpoint):
        if checkpoint.step == 3:
            store.drop(name, task="g", yes=True)
            store.merge(theirs, name)
            store.rename(name, task="meddling", to="m")
        store.compact(name)
        return checkpoint.step

    evaluate(LocalCheckpoints(folder), meddling, out, progress=False)
    done = (open_results(out)["status"] == "done").sum("step").squeeze().to_series()
    assert done.to_dict() == {"f": 3, "h": 3, "m": 3}


@pytest.mark.parametrize("command", ["store merge theirs --into out", "import theirs --output out"])
def test_merging_brings_items_and_provenance_along(folder, out, tmp_path, stepgrid, command):
    lab.sweep(folder, {"f": lab.task(1), "h": lab.task(3)}, tmp_path / "theirs")
    assert "0 conflicts" in stepgrid(command).out
    merged = files_of(out)
    stepgrid(command)
    assert files_of(out) == merged
    shutil.rmtree(tmp_path / "theirs")
    assert (lab.curve(out), lab.curve(out, "g")) == (F, G)
    assert len(open_items(out, task="h")) == 3
    assert "['f', 'h']" in store.provenance(out, task="h")["call"][0]
    assert lab.sweep(folder, {"h": lab.task(3)}, out)[1] == []


@pytest.mark.parametrize(("definition", "weights", "differs"), [(7, 0, "task definition"), (1, 5, "weights")])
def test_a_conflict_is_reported_and_the_newer_result_does_not_win(
    folder, out, tmp_path, definition, weights, differs
):
    lab.sweep(lab.new_run(folder, weights=weights), {"f": lab.task(definition)}, tmp_path / "theirs")
    with pytest.warns(StepgridWarning, match="disagree on 3 cells"):
        conflicts = store.merge(tmp_path / "theirs", out)
    assert conflicts["differs"].tolist() == [differs] * 3
    assert lab.curve(out) == F
    assert lab.sweep(folder, {"f": lab.task(definition)}, out)[1] == []


def test_two_numbers_for_the_very_same_cell_are_a_conflict(folder, out, tmp_path, stepgrid, monkeypatch):
    def unsteady(_):
        return float(__import__("os").environ["NUMBER"])

    for number, output in enumerate([out, tmp_path / "theirs"]):
        monkeypatch.setenv("NUMBER", str(number))
        evaluate(LocalCheckpoints(folder), unsteady, output, progress=False)
    assert stepgrid("store merge theirs --into out", status=1).out.count("numbers") == 3
    assert (open_results(out, task="unsteady")["value"] == 0).all()


def test_show_tells_what_made_a_cell_and_no_secret_is_stored(folder, out, tmp_path, stepgrid, monkeypatch):
    secrets = ["hf_" + "a1" * 17, "correct-horse", "from-the-environment"]
    monkeypatch.setenv("WANDB_API_KEY", secrets[2])
    (tmp_path / "mine.py").write_text(
        "def helper(step):\n    return 2 * step\n\n"
        f"def twice(checkpoint, token={secrets[0]!r}, password={secrets[1]!r}, other={secrets[2]!r}):\n"
        "    return helper(checkpoint.step)\n"
    )
    stepgrid("run run --tasks mine.py:twice --timeout 99 --output out")
    shown = stepgrid("show out --task twice --step 2 --provenance").out
    for part in "stepgrid run run --tasks mine.py:twice", "timeout=99", "mine.py, digest", "checkpoint-2":
        assert part in shown
    assert not any(secret.encode() in content for secret in secrets for content in files_of(out).values())


def test_xarray_opens_a_store(folder, out):
    xr.testing.assert_identical(xr.open_dataset(out, engine="stepgrid"), open_results(out))
    xr.testing.assert_identical(
        xr.open_dataset(out, engine="stepgrid", task="f"), open_results(out, task="f")
    )
    assert "error" not in xr.open_dataset(out, drop_variables="error", decode_times=False)
