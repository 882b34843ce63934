"""Groups and tags of lm-eval tasks."""

import json

import pytest

from stepgrid import StepgridWarning, evaluate, open_results

from support import chaos, tiny


@pytest.fixture
def family(tmp_path):
    """Two tasks with a tag, in a group weighted by size."""
    for name, count in ("small", 3), ("large", 9):
        tiny.task_file(tmp_path, name, tiny.quiz(count), tag="quizzes")
    rules = [{"metric": "acc", "weight_by_size": True}]
    group = {"group": "both", "task": ["small", "large"], "aggregate_metric_list": rules}
    (tmp_path / "both.yaml").write_text(json.dumps(group))
    return tmp_path


@pytest.mark.parametrize(
    ("tasks", "labels"),
    [
        ("both", ["small", "large", "both"]),
        ("both.yaml", ["small", "large", "both"]),
        ("quizzes", ["large", "small"]),
        ({"mine": "small"}, ["mine"]),
        ({"g": "both", "t": "quizzes"}, ["g/small", "g/large", "g", "t/large", "t/small"]),
    ],
)
def test_groups_tags_and_names_give_the_tasks_their_labels(run, family, monkeypatch, tasks, labels):
    monkeypatch.chdir(family)
    assert evaluate(run[:1], tasks, include_path=family)["task"].values.tolist() == labels


def test_a_group_weighs_its_members_by_size(run, family):
    whole = evaluate(run[:1], "both", include_path=family).squeeze()
    for name in "acc", "gold_prob":
        assert whole[name][2] == pytest.approx((3 * whole[name][0] + 9 * whole[name][1]) / 12)
    assert whole["n_items"][2] == 12


def test_a_group_is_made_from_stored_members_without_loading(run, family, loads):
    whole = evaluate(run[:1], "both", include_path=family).squeeze()
    evaluate(run[:1], "small", family / "out", include_path=family)
    evaluate(run[:1], "large", family / "out", include_path=family)
    loads.clear()
    chaos.assert_same(evaluate(run[:1], "both", family / "out", include_path=family).squeeze(), whole)
    assert loads == []


def test_a_group_fails_with_its_member(run, family):
    docs = [{"question": "The", "choices": [tiny.TEXT * 9, "b"], "answer": 0}]
    tiny.task_file(family, "small", docs)
    with pytest.warns(StepgridWarning, match="2 of 3 cells failed"):
        dataset = evaluate(run[:1], "both", include_path=family).squeeze()
    assert "Its member small failed" in dataset["error"].sel(task="both").item()


def test_a_groups_shots_do_not_pass_for_the_plain_task(run, quiz, tmp_path, out):
    for task in "quiz", {"group": "mine", "task": [{"task": "quiz", "num_fewshot": 2}]}:
        evaluate(run[:1], [task], out, include_path=tmp_path)
    assert open_results(out, task="quiz")["task"].values.tolist() == ["quiz", "quiz[num_fewshot=2]"]
