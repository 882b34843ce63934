"""Which of a cell's results is shown, as tasks are edited and runs are trained again or rotated."""

import os

import pandas as pd
import pytest

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_items, open_results, store
from stepgrid.measures import Pairs

from support import lab, tiny
from support.inside import Evaluator, Session, specs_of
from support.lab import Score

FIRST = [Score(step, 1, 0) for step in (1, 2, 3)]


def test_a_typo_does_not_hide_the_result_of_a_checkpoint_that_is_then_deleted(folder, out, refused):
    with refused("Every cell failed", RuntimeError):
        lab.sweep(folder, {"f": lab.task(2, fails_at=(1, 2, 3))}, out)
    lab.rotate(folder, 1)
    assert lab.sweep(folder, {"f": lab.task(1)}, out)[1] == []
    with lab.unwarned():
        assert lab.curve(out) == FIRST


def test_going_back_to_an_earlier_definition_computes_nothing(folder, out):
    lab.sweep(folder, {"f": lab.task(2)}, out)
    dataset, computed = lab.sweep(folder, {"f": lab.task(1)}, out)
    assert computed == []
    assert list(lab.cells_of(dataset).values()) == lab.curve(out) == FIRST


def test_going_back_to_earlier_weights_computes_nothing(folder, out):
    lab.sweep(lab.new_run(folder, weights=5), {"f": lab.task(1)}, out)
    assert lab.sweep(lab.new_run(folder), {"f": lab.task(1)}, out)[1] == []
    assert lab.curve(out) == FIRST


@pytest.mark.parametrize(("definition", "weights"), [(2, 0), (1, 5)], ids=["edited", "trained again"])
def test_what_an_interrupted_sweep_was_to_replace_is_pending(folder, out, definition, weights):
    lab.sweep(lab.new_run(folder, weights=weights), {"f": lab.task(definition)}, out, budget=1)
    assert lab.curve(out) == ["pending", "pending", Score(3, definition, weights)]
    assert open_items(out)["step"].compute().tolist() == [3]


def test_another_tasks_results_of_replaced_weights_are_pending(folder, out):
    lab.sweep(lab.new_run(folder, weights=5), {"g": lab.task(2)}, out)
    assert lab.curve(out) == ["pending"] * 3


def test_steps_that_a_new_run_in_the_same_folder_lacks_are_left_out(folder, out):
    lab.rotate(folder, 3)
    lab.sweep(lab.new_run(folder, [1, 2], weights=5), {"f": lab.task(1)}, out)
    assert open_results(out)["step"].values.tolist() == [1, 2]
    assert open_results(out, abandoned=True)["step"].values.tolist() == [1, 2, 3]


@pytest.mark.parametrize("steps", [[2, 3], [3, 4]])
def test_a_second_run_with_the_same_default_label_is_refused(tmp_path, out, refused, steps):
    lab.sweep(lab.new_run(tmp_path / "a" / "checkpoints", [1, 2]), lab.task(1), out)
    second = lab.new_run(tmp_path / "b" / "checkpoints", steps, weights=5)
    with refused("label checkpoints would be shared by checkpoints from .*a/checkpoints, .*b/checkpoints"):
        lab.sweep(second, lab.task(1), out)
    lab.sweep(second, lab.task(1), out, family="second")
    assert open_results(out)["family"].values.tolist() == ["checkpoints", "second"]


def test_a_run_that_may_have_been_moved_or_replaced_is_named(tmp_path, out):
    lab.sweep(lab.new_run(tmp_path / "a" / "checkpoints", [1, 2]), lab.task(1), out)
    (tmp_path / "a").rename(tmp_path / "elsewhere")
    mixing = "label checkpoints is shared by checkpoints from .*a/checkpoints, .*b/checkpoints"
    with pytest.warns(StepgridWarning, match=mixing):
        lab.sweep(lab.new_run(tmp_path / "b" / "checkpoints", [3, 4]), lab.task(1), out)
    with pytest.warns(StepgridWarning, match=mixing):
        open_results(out)


def test_a_run_that_was_moved_is_still_one_run(folder, out, tmp_path):
    (tmp_path / "archive").mkdir()
    moved = folder.rename(tmp_path / "archive" / "run")
    lab.train(moved, 4)
    with lab.unwarned():
        assert lab.sweep(moved, {"f": lab.task(1)}, out)[1] == [Score(4, 1, 0)]
        assert lab.curve(out) == [*FIRST, Score(4, 1, 0)]


def test_a_group_is_pending_while_one_of_its_members_is_of_another_definition(run, out, tmp_path):
    def statuses(task, count):
        tiny.task_file(tmp_path, "one", tiny.quiz(count))
        evaluate(run[:1], [task], out, include_path=tmp_path, progress=False)
        return open_results(out)["status"].sel(task=["one", "two", "both"]).values.ravel().tolist()

    tiny.task_file(tmp_path, "two", tiny.quiz())
    group = {"group": "both", "task": ["one", "two"], "aggregate_metric_list": [{"metric": "acc"}]}
    assert statuses(group, 4) == ["done"] * 3
    assert statuses("one", 5) == ["done", "done", "pending"]
    assert statuses("one", 4) == statuses(group, 5) == statuses(group, 4) == ["done"] * 3


def test_of_two_overlapping_sweeps_the_one_that_saw_the_weights_last_stands(folder, out):
    slow = Evaluator({"g": lab.task(2)}, out)
    with Session(slow, None, {}) as session:
        session.add(slow.plan(specs_of(LocalCheckpoints(folder))))
        lab.sweep(folder, {"h": lab.task(3)}, out)
        lab.train(folder, 2, weights=5)
        while not session.is_idle:
            session.next_result()
    assert (lab.curve(out, "g")[1], lab.curve(out, "h")[1]) == (Score(2, 2, 5), "pending")


def test_a_renamed_condition_goes_away(run, out, tmp_path):
    for first in "old", "new":
        pairs = {"good": ["a cat", "a dog"], "bad": ["cat a", "dog a"], "kind": [first, "same"]}
        pd.DataFrame(pairs).to_csv(tmp_path / "pairs.csv", index=False)
        dataset = evaluate(run, Pairs(tmp_path / "pairs.csv", by="kind"), out, progress=False)
    with lab.unwarned():
        labels = set(open_results(out)["task"].values)
    assert labels == set(dataset["task"].values)
    assert [label for label in labels if "old" in label or "new" in label] == ["pairs/new"]


def test_a_checkpoint_deleted_while_it_is_scored_keeps_the_cells_that_had_finished(tmp_path, out):
    folder = lab.new_run(tmp_path / "run", [1])
    weights = str(folder / "checkpoint-1" / "pytorch_model.bin")
    tasks = {"a": lambda _: 1, "b": lambda _: os.remove(weights) or 2, "c": lambda _: 3}  # noqa: PTH107
    with pytest.warns(StepgridWarning, match="2 of 3 cells failed.*was deleted"):
        evaluate(LocalCheckpoints(folder), tasks, out, progress=False)
    assert open_results(out)["status"].values.ravel().tolist() == ["done", "failed", "failed"]


def test_a_grid_whose_checkpoint_has_since_been_deleted_still_gives_its_result(folder, out):
    grid = LocalCheckpoints(folder)
    lab.rotate(folder, 1)
    assert list(lab.cells_of(evaluate(grid, {"f": lab.task(1)}, out, progress=False)).values()) == FIRST


def test_hard_linking_a_checkpoint_while_it_is_scored_changes_nothing(tmp_path, out):
    folder = lab.new_run(tmp_path / "run", [1])
    names = str(folder / "checkpoint-1" / "pytorch_model.bin"), str(tmp_path / "backup")
    tasks = {"link": lambda _: os.link(*names) or 1, "f": lab.task(1)}
    assert (lab.sweep(folder, tasks, out)[0]["status"] == "done").all()
    os.link(names[0], tmp_path / "another")
    assert lab.sweep(folder, {"f": lab.task(1)}, out)[1] == []
    assert store.check(out).empty
