"""Tasks that are graded on arrays and scored together, beside lm-eval's own grading of each alone."""

import random

import pandas as pd
import pytest
import xarray as xr

from stepgrid import StepgridWarning, evaluate, open_items

from support import tiny
from support.inside import HarnessTask, Scorer, VectorizedItems, VectorizedTask
from support.preparing import prepared_task
from support.tasks import STORIES

EVERY_METRIC = [
    {"metric": name, "aggregation": "mean"} for name in ("exact_match", "acc_bytes", "acc", "acc_norm")
]


def is_vectorized(task, **options):
    with prepared_task(task, **options).measure.opened() as prepared:
        return isinstance(prepared.measure, VectorizedTask)


def uneven_quiz(seed):
    chance, words = random.Random(seed), [*tiny.TEXT.split()[:6], "é", "Über", "猫"]
    choices = [chance.choices(words, k=chance.randint(2, 5)) for _ in range(30)]
    return [
        {"question": " ".join(chance.choices(words, k=chance.randint(1, 5))), "choices": own}
        | {"answer": (answer := chance.randrange(len(own))), "text": own[answer]}
        for own in choices
    ]


@pytest.mark.parametrize(
    "config",
    [
        {"metric_list": EVERY_METRIC},
        {"doc_to_target": "text"},
        {"doc_to_text": "answer", "doc_to_target": "question"},
        {"output_type": "loglikelihood", "doc_to_target": " {{text}}"},
    ],
    ids=["every metric", "targets as text", "choices as contexts", "last word"],
)
def test_arrays_give_just_what_lm_evals_code_gives(run, tmp_path, monkeypatch, config):
    task = tiny.task_file(tmp_path, "quiz", uneven_quiz(0), **config, description="The cat sat. " * 3)
    assert is_vectorized(task)
    ours = evaluate(run, task, tmp_path / "ours", max_length=24)
    monkeypatch.setattr(HarnessTask, "vectorized", lambda _: None)
    monkeypatch.setattr("stepgrid.harness._loaded_tasks.read_prepared", lambda _: None)
    xr.testing.assert_identical(ours, evaluate(run, task, tmp_path / "theirs", max_length=24))
    pd.testing.assert_frame_equal(*(open_items(tmp_path / name).compute() for name in ("ours", "theirs")))
    assert ours["n_truncated"].all()


@pytest.mark.parametrize(
    "config",
    [
        {"metric_list": [{"metric": "acc"}, {"metric": "acc_mutual_info"}]},
        {"metric_list": [{"metric": "acc", "aggregation": "median"}]},
        {"filter_list": [{"name": "first", "filter": [{"function": "take_first"}]}]},
        {"doc_to_target": "{{[0, answer]}}"},
        {"doc_to_target": "{{answer + 1}}"},
        {"repeats": 2},
    ],
    ids=str,
)
def test_other_tasks_keep_lm_evals_code(tmp_path, config):
    assert not is_vectorized(tiny.task_file(tmp_path, "quiz", uneven_quiz(0), **config))


def test_arrays_that_disagree_with_lm_evals_code_are_not_used(quiz, monkeypatch):
    grades = VectorizedItems.grades
    monkeypatch.setattr(
        VectorizedItems, "grades", lambda *own: grades(*own) | {"acc": 1 - grades(*own)["acc"]}
    )
    assert not is_vectorized(quiz)


@pytest.fixture
def small_tasks(tmp_path):
    tasks = [tiny.task_file(tmp_path, f"quiz{seed}", uneven_quiz(seed)) for seed in range(3)]
    return [*tasks, tiny.task_file(tmp_path, "cloze", STORIES, output_type="loglikelihood")]


def test_small_tasks_are_scored_together_to_the_same_numbers(run, small_tasks, monkeypatch):
    alone = [evaluate(run, task) for task in small_tasks]
    plans, score = [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda scorer, plan: plans.append(id(plan)) or score(scorer, plan))
    together = evaluate(run, small_tasks)
    assert len(plans) == len(run)
    assert len(set(plans)) == 1
    for own in alone:
        numbers = [name for name, values in own.items() if values.dtype.kind == "f"]
        xr.testing.assert_allclose(together[numbers].sel(task=own["task"]), own[numbers], rtol=1e-4)
        assert (together["method"] == "causal").all()


@pytest.mark.filterwarnings("ignore:.*the best choices tie")
@pytest.mark.parametrize(("dtype", "rounding"), [("mixed", 0.01), ("float16", 0.02), ("bfloat16", 0.1)])
def test_in_half_precision_they_are_scored_together_too(run, small_tasks, monkeypatch, dtype, rounding):
    alone = evaluate(run[:1], small_tasks[0], dtype=dtype)
    plans, score = [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda scorer, plan: plans.append(plan) or score(scorer, plan))
    together = evaluate(run[:1], small_tasks, dtype=dtype)
    assert len(plans) == 1
    assert together["margin"].sel(task="quiz0").item() == pytest.approx(alone["margin"].item(), abs=rounding)


def test_a_fault_in_one_of_them_costs_only_its_own_cell(run, small_tasks, tmp_path):
    long = tiny.task_file(tmp_path, "long", [{"question": "a", "choices": ["b", "c " * 200], "answer": 0}])
    with pytest.warns(StepgridWarning, match="1 of 5 cells failed.*Item 0 of long"):
        evaluate(run[:1], [*small_tasks[:2], long, *small_tasks[2:]])
