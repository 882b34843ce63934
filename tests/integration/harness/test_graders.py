"""Graders that need a main thread or child processes, wherever the sweep runs, and few-shot leaks."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client

from stepgrid import StepgridWarning, evaluate, local_cluster

from support import tiny
from support.preparing import prepared_task

GRADERS = """
import multiprocessing, os, pathlib, random, signal, time

def square(x):
    return x * x

def swallowing(check):
    try:
        return float(check())
    except Exception:
        return 0.0

def alarm():
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.alarm(0)
    return True

def pool():
    with multiprocessing.get_context("fork").Pool(1) as workers:
        return workers.map(square, [3]) == [9]

def demanding(doc, results):
    return {"alarm": swallowing(alarm), "pool": swallowing(pool), "drawn": random.random()}

def alarm_filter(responses, docs):
    return [swallowing(alarm) for _ in responses]

def alarm_mean(values):
    return sum(values) * swallowing(alarm)

def passing_on(doc, results):
    return {"passed": results[0]}

def dying(doc, results):
    os._exit(1)

def waiting(doc, results):
    deadline = time.monotonic() + 60
    while len(os.listdir(doc["folder"])) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    return {"scored": len(os.listdir(doc["folder"]))}
"""


def graded_by(folder, function, metrics, extra="", aggregation="mean", **doc):
    (folder / "graders.py").write_text(GRADERS)
    (folder / "docs.jsonl").write_text(json.dumps({"question": "The cat", "answer": "sat", **doc}))
    listed = "".join(
        f"  - {{metric: {name}, aggregation: {aggregation} , higher_is_better: true}}\n" for name in metrics
    )
    (folder / f"{function}.yaml").write_text(
        f"task: {function}\ndataset_path: json\ndataset_kwargs: "
        f"{{data_files: {{test: {folder / 'docs.jsonl'}}}}}\ntest_split: test\ndoc_to_text: "
        "question\ndoc_to_target: answer\noutput_type: generate_until\ngeneration_kwargs: "
        f"{{max_gen_toks: 2}}\nprocess_results: !function graders.{function}\nmetric_list:\n{listed}{extra}"
    )
    return str(folder / f"{function}.yaml")


@pytest.fixture(scope="module")
def client():
    with local_cluster(workers=1, device="cpu") as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module", params=["the main thread", "another thread", "a worker"])
def graded(request, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("graders")
    step = "{function: custom, filter_fn: !function graders.alarm_filter }"
    filters = f"filter_list: [{{name: none, filter: [{step}]}}]"
    tasks = [
        graded_by(folder, "demanding", ["alarm", "pool", "drawn"]),
        graded_by(folder, "passing_on", ["passed"], filters, "!function graders.alarm_mean"),
    ]
    if request.param == "another thread":
        with ThreadPoolExecutor() as pool:
            return pool.submit(evaluate, run[:2], tasks).result()
    return evaluate(
        run[:2], tasks, client=request.getfixturevalue("client") if request.param == "a worker" else None
    )


@pytest.mark.parametrize("metric", ["alarm", "pool"])
def test_a_grader_may_set_an_alarm_and_start_processes(graded, metric):
    assert graded[metric].sel(task="demanding").values.ravel().tolist() == [1, 1]


def test_filters_and_aggregations_may_set_an_alarm(graded):
    assert graded["passed"].sel(task="passing_on").values.ravel().tolist() == [1, 1]


def test_a_grader_draws_the_same_random_numbers_for_every_checkpoint(graded):
    assert graded["drawn"].sel(task="demanding").values.ravel().tolist() == [random.Random(0).random()] * 2


def test_the_next_checkpoint_is_scored_while_one_is_graded(run, client, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    tasks = [graded_by(tmp_path, "waiting", ["scored"]), lambda c: (marks / str(time.time())).touch() or 1]
    (tmp_path / "docs.jsonl").write_text(
        json.dumps({"question": "The cat", "answer": "sat", "folder": str(marks)})
    )
    assert evaluate(run[:2], tasks, client=client)["scored"].sel(task="waiting").values.ravel().tolist() == [
        2,
        2,
    ]


def test_a_grader_that_dies_fails_only_its_own_cell(run, client, tmp_path):
    tasks = [
        graded_by(tmp_path, "dying", ["acc"]),
        graded_by(tmp_path, "demanding", ["alarm", "pool", "drawn"]),
    ]
    with pytest.warns(StepgridWarning, match="The process that was grading dying died"):
        assert evaluate(run[:1], tasks, client=client)["status"].values.ravel().tolist() == ["failed", "done"]


@pytest.mark.parametrize(
    ("name", "grading"), [("crows_pairs_english_age", "anywhere"), ("gsm8k", "anywhere")]
)
def test_lm_evals_plain_graders_need_no_process(datasets, name, grading):
    assert prepared_task(name, data_dir=datasets, limit=1).grading == grading


def test_items_that_are_their_own_examples_are_counted(tmp_path):
    task = tiny.task_file(tmp_path, "leaky", tiny.quiz(4))
    with pytest.warns(StepgridWarning, match="own few-shot examples: 4 of"):
        prepared_task(task, num_fewshot=4)


@pytest.mark.filterwarnings("error::stepgrid.StepgridWarning")
def test_examples_that_lm_eval_keeps_apart_bring_no_warning(quiz):
    assert prepared_task(quiz, num_fewshot=4).info.settings["num_fewshot"] == 4
