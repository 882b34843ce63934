"""Planning, on tables alone."""

from dataclasses import replace

from stepgrid import HubCheckpoints
from stepgrid.results import CellResult, CheckpointLabels, Provenance, TaskInfo, to_frame, to_table
from stepgrid.sweep._workload import References
from stepgrid.sweep.planning._plan import make_plan
from stepgrid.sweep.planning._stored import Stored

SPECS = HubCheckpoints("lab/tiny", step=[1, 2])._specs
TASKS = [TaskInfo("a", "key"), TaskInfo("b", "key"), TaskInfo("group", "key", members=["a", "b"])]


def cell(number, task):
    provenance = Provenance(source=SPECS[number].origin, version="now")
    return CellResult(CheckpointLabels(*SPECS[number].labels), task, provenance=provenance)


def plan_for(cells, specs=SPECS, **marks):
    frame = to_frame([to_table(cells)])
    frame["number"] = frame["step"] - 1
    frame = frame.assign(is_right=True, is_reusable=True, is_standing=True).assign(**marks)
    stored = Stored(frame, frame.drop_duplicates("number"), dict.fromkeys(specs, "now"), frame, frame)
    return make_plan(specs, TASKS, References(specs, []), stored)


def test_with_nothing_stored_the_last_step_goes_first():
    assert [spec.step for spec in plan_for([]).left] == [2, 1]


def test_a_finished_checkpoint_is_left_out():
    assert plan_for([cell(1, task) for task in TASKS]).left == [SPECS[0]]


def test_cells_that_lack_an_output_are_not_finished():
    assert plan_for([cell(0, task) for task in TASKS], is_reusable=False).n_left == 6


def test_a_result_that_readers_are_not_shown_is_restated_and_not_computed():
    plan = plan_for([cell(0, TASKS[0])], is_standing=False)
    assert (plan.n_left, plan.restated["task"].tolist()) == (5, ["a"])


def test_a_group_is_combined_again_when_a_member_is_left():
    assert plan_for([cell(0, TASKS[0]), cell(0, TASKS[2])]).labels_left(SPECS[0]) == ["b", "group"]


def test_only_cells_whose_counts_have_changed_are_recounted():
    plan = plan_for([cell(0, TASKS[0]), cell(1, TASKS[0])], [SPECS[0], replace(SPECS[1], tokens=64)])
    assert plan.restated[["step", "tokens"]].values.tolist() == [[2, 64]]
