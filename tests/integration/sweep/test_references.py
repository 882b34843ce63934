"""Measures that compare each checkpoint with a second one."""

import numpy as np
import pytest

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_results, to_bag, to_dataset
from stepgrid.measures import WeightStats

from support import tiny
from support.measures import Distance, head_distance


def values(dataset, name, task="Distance"):
    return dataset[name].sel(task=task).values.ravel().tolist()


@pytest.mark.parametrize(
    ("reference", "steps"),
    [("last", [200] * 3), ("first", [0] * 3), (10, [10] * 3), ("previous", [np.nan, 0, 10])],
)
def test_each_form_names_the_right_step(run, reference, steps):
    np.testing.assert_array_equal(values(evaluate(run, Distance(reference)), "against"), steps)


def test_distances_equal_a_plain_loop(run):
    assert values(evaluate(run, Distance()), "distance") == [head_distance(one, run[-1]) for one in run]


def test_a_bag_has_references_too(run):
    assert values(to_dataset(to_bag(run, Distance()).compute()), "against") == [200] * 3


def test_a_checkpoint_outside_the_grid_can_be_the_reference(run):
    assert values(evaluate(run[:1], Distance(run[1])), "distance") == [head_distance(run[0], run[1])]


def test_each_run_has_its_own_last_step_which_is_loaded_once(run, tmp_path, loads):
    other = LocalCheckpoints(tiny.run(tmp_path / "other", steps=(1, 2, 3)))
    against = evaluate(run + other, Distance())["against"]
    assert against.max(["size", "seed", "step", "task"]).values.tolist() == [200, 3]
    assert sorted(loads) == [0, 1, 2, 3, 3, 10, 200, 200]


def test_what_is_worked_out_from_a_reference_is_kept(run):
    built = []

    class Cached(Distance):
        version = 1

        def run(self, checkpoint):
            return checkpoint.reference.per_checkpoint("one", lambda: built.append(1) or 1)

    evaluate(run, Cached())
    assert built == [1]


@pytest.mark.parametrize("reference", ["last", "previous"])
def test_a_finished_sweep_resumes_with_nothing_computed(run, out, loads, reference):
    first = evaluate(run, Distance(reference), out)
    loads.clear()
    assert evaluate(run, Distance(reference), out).equals(first)
    assert loads == []


def test_a_later_last_step_has_every_cell_computed_again(run, out):
    evaluate(run[:2], Distance(), out)
    evaluate(run, Distance(), out)
    assert values(open_results(out), "against") == [200] * 3


def test_a_step_added_between_two_changes_only_the_next_ones_previous(run, out, loads):
    evaluate(run[::2], Distance("previous"), out)
    loads.clear()
    np.testing.assert_array_equal(
        values(evaluate(run, Distance("previous"), out), "against"), [np.nan, 0, 10]
    )
    assert sorted(loads) == [0, 10, 10, 200]


def test_new_weights_of_the_reference_have_its_cells_computed_again(tmp_path, out):
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", steps=(1, 2)))
    evaluate(grid, Distance(), out)
    tiny.save(tmp_path / "run" / "checkpoint-2", tiny.model(seed=99))
    assert values(evaluate(grid, Distance(), out), "distance")[0] == head_distance(grid[0], grid[1])


def test_different_references_are_different_settings(run, out):
    for reference in "last", "first":
        evaluate(run, Distance(reference), out)
    assert open_results(out)["task"].values.tolist() == ["Distance", "Distance[reference=first]"]


def test_a_run_scored_in_parts_against_different_references_is_not_one_curve(run, out):
    for part in run[:2], run[2:]:
        evaluate(part, Distance(), out)
    with pytest.warns(StepgridWarning, match="2 cells of Distance had another reference"):
        open_results(out)


def test_a_step_that_is_not_in_the_grid_costs_no_download(published, hub, refused):
    with refused("step 7, is not among this run's steps in the grid. Choose from 2, 10, 200"):
        evaluate(published(), Distance(7))
    assert hub.downloads("") == []


def test_a_broken_reference_fails_only_the_cells_that_need_it(tmp_path):
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", steps=(1, 2)))
    (tmp_path / "run" / "checkpoint-1" / "model.safetensors").write_bytes(b"damaged")
    with pytest.warns(StepgridWarning, match="3 of 4 cells failed"):
        second = evaluate(grid, [Distance("first"), WeightStats()]).sel(step=2)
    assert second["status"].values.ravel().tolist() == ["failed", "done"]
    assert values(second, "error")[0].startswith("Its reference, run/seed0/step1, could not be loaded.")


def test_a_measure_that_changes_its_reference_finds_it_as_it_was_each_time(run):
    class Vandal(Distance):
        def run(self, checkpoint):
            return checkpoint.reference.model.lm_head.weight.add_(1).sum()

    sums = values(evaluate(run, Vandal()), "value", "Vandal")
    assert sums == [pytest.approx((run[-1].model.lm_head.weight + 1).sum().item())] * 3


def test_a_reference_that_names_nothing_is_refused(run, refused):
    with refused("must be 'last', 'first', 'previous', a step or a Checkpoint"):
        evaluate(run, Distance("final"))


@pytest.mark.parametrize("reference", ["last", "previous"])
def test_a_disk_budget_of_one_checkpoint_is_enough(published, reference):
    grid, budget = published(), int(1.5 * sum(map(len, tiny.files().values())))
    within_budget = evaluate(grid, Distance(reference), disk_budget=budget)
    assert (within_budget["status"] == "done").all()
    assert within_budget.equals(evaluate(grid, Distance(reference)))


def test_a_grid_that_starts_later_hides_no_earlier_comparison(run, out):
    for part in run, run[1:]:
        evaluate(part, Distance("previous"), out)
    np.testing.assert_array_equal(
        values(open_results(out), "against", "Distance[reference=previous]"), [np.nan, 0, 10]
    )
