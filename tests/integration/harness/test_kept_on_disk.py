"""Prepared tasks and plans that are kept between sweeps, and each thing that must break their keys."""

import json
import os
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
import xarray as xr
from huggingface_hub import constants

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate

from support import tiny
from support.inside import (
    CausalScorer,
    Settings,
    harness_loading,
    harness_sources,
    measures_scores,
    prepare,
    read_prepared,
    support_prepared_cache,
    write_prepared,
)
from support.preparing import prepared_task


@pytest.fixture(autouse=True)
def work(hub, tmp_path, monkeypatch):
    """What had to be done afresh: "load" for each request to lm-eval, and "plan" for each plan."""
    done, load, plan = [], harness_loading.TaskLoader.load, CausalScorer.plan
    monkeypatch.setattr(harness_loading.TaskLoader, "load", lambda *own: done.append("load") or load(*own))
    monkeypatch.setattr(CausalScorer, "plan", lambda *own: done.append("plan") or plan(*own))
    monkeypatch.setattr(harness_sources, "SETTLED_NS", 0)
    monkeypatch.setattr(measures_scores, "LEAST_TOKENS_KEPT", 0)
    monkeypatch.setattr(
        harness_sources.Sources, "note_lm_eval", lambda own: own.note("files", tmp_path / "lm_eval")
    )
    monkeypatch.chdir(tmp_path)
    return done


def write(path, value):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(json.dumps(row) + "\n" for row in value) if isinstance(value, list) else json.dumps(value)
    )


CONFIG = {"task": "quiz", "test_split": "test", "output_type": "multiple_choice", "doc_to_choice": "choices"}
CONFIG |= {"doc_to_text": "{{question}}", "doc_to_target": "answer", "fewshot_split": "train"}


@pytest.fixture
def study():
    """The options for a task that is found by name, includes another file, and has its data in a folder."""
    write("tasks/quiz.yaml", {"include": "../elsewhere/base.yaml", "task": "quiz"})
    write("elsewhere/base.yaml", CONFIG | {"dataset_path": "lab/quiz"})
    write("data/lab/quiz/test.jsonl", tiny.quiz(6))
    write("data/lab/quiz/train.jsonl", tiny.quiz(12)[6:])
    return {"include_path": "tasks", "data_dir": "data"}


def test_a_second_sweep_loads_and_plans_nothing_and_is_the_same(run, study, work, tmp_path):
    write(
        "tasks/group.yaml",
        {"group": "all", "task": ["quiz", "agreement"], "aggregate_metric_list": [{"metric": "acc"}]},
    )
    first, second = (evaluate(run, {"mine": "all"}, name, limit=5, num_fewshot=1, **study) for name in "ab")
    assert work == ["load", "plan"]
    xr.testing.assert_identical(first, second)
    exports = [
        json.loads(min((tmp_path / name).rglob("results_*.json")).read_text()) | {"date": 0} for name in "ab"
    ]
    assert exports[0] == exports[1]


def test_a_sweep_with_nothing_to_do_imports_no_model_library(run, out):
    grid = f"stepgrid.LocalCheckpoints({str(run._specs[0].source.parent)!r})"
    code = f"import sys, stepgrid; stepgrid.evaluate({grid}, 'agreement', {str(out)!r}, limit=2); "
    code += "print(*{'torch', 'transformers', 'datasets'} & set(sys.modules))"
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], text=True).split() for _ in range(2)
    )
    assert (len(first), second) == (3, [])


def keeping_its_time(path, value):
    before = Path(path).stat()
    write(path, value)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


EDITS = {
    "an item": lambda: write("data/lab/quiz/test.jsonl", tiny.quiz(7)),
    "an item, with the file's size and time kept": lambda: keeping_its_time(
        "data/lab/quiz/test.jsonl", tiny.quiz(6)[::-1]
    ),
    "a new data file": lambda: write("data/lab/quiz/test-2.jsonl", tiny.quiz(1)),
    "the task's file": lambda: write(
        "tasks/quiz.yaml", {"include": "../elsewhere/base.yaml", "task": "quiz", "description": "A"}
    ),
    "an included file": lambda: write(
        "elsewhere/base.yaml", CONFIG | {"dataset_path": "lab/quiz", "doc_to_target": 0}
    ),
    "a new task beside it": lambda: write("tasks/other.yaml", CONFIG | {"task": "other"}),
    "a file of lm-eval": lambda: write("lm_eval/tasks/utils.py", {}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_task_is_loaded_again_after_a_change_to(study, work, edit):
    prepared_task("quiz", **study)
    EDITS[edit]()
    for _ in range(2):
        prepared_task("quiz", **study)
    assert work == ["load"] * 2


@pytest.mark.parametrize(
    "options",
    [
        {"limit": 2},
        {"num_fewshot": 2},
        {"fewshot_random_seed": 1},
        {"samples": {"quiz": [1]}},
        {"system_instruction": "Be brief."},
        {"dtype": "float64"},
        {"max_length": 50},
        {"bootstrap_iters": 0},
    ],
    ids=str,
)
def test_other_options_give_another_task(study, options):
    study["num_fewshot"] = 1
    assert prepared_task("quiz", **study).info.key != prepared_task("quiz", **study | options).info.key


def test_a_change_to_stepgrid_or_a_library_breaks_every_key(run, study, work, monkeypatch):
    evaluate(run[:1], "quiz", **study)
    monkeypatch.setattr(support_prepared_cache, "code_version", lambda: "another")
    evaluate(run[:1], "quiz", **study)
    assert work == ["load", "plan"] * 2


def test_the_version_of_the_code_follows_files_and_libraries(tmp_path, monkeypatch):
    version = support_prepared_cache.code_version.__wrapped__
    monkeypatch.setattr(support_prepared_cache, "__file__", str(tmp_path / "package" / "_support" / "own.py"))
    versions = [version()]
    write("package/scoring/packing.py", {})
    versions.append(version())
    monkeypatch.setattr(support_prepared_cache.metadata, "version", lambda _: "99")
    assert len({*versions, version()}) == 3


def test_a_relative_path_means_another_file_in_another_folder(tmp_path, monkeypatch, work):
    config = CONFIG | {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "a.jsonl"}},
        "fewshot_split": None,
    }
    write("quiz.yaml", config)
    keys = []
    for count in 2, 3:
        write(tmp_path / str(count) / "a.jsonl", tiny.quiz(count))
        monkeypatch.chdir(tmp_path / str(count))
        keys += [prepared_task(str(tmp_path / "quiz.yaml")).info.key for _ in range(2)]
    assert (len(set(keys)), work) == (2, ["load"] * 2)


def test_a_file_that_has_only_just_changed_is_not_trusted(quiz, work, monkeypatch):
    monkeypatch.setattr(harness_sources, "SETTLED_NS", 600 * 10**9)
    prepared_task(quiz), prepared_task(quiz)
    assert work == ["load"] * 2


def test_a_task_whose_files_are_named_by_a_pattern_is_not_kept(tmp_path, work):
    task = tiny.task_file(tmp_path, "quiz", tiny.quiz(), dataset_kwargs={"data_files": {"test": "*.jsonl"}})
    prepared_task(task), prepared_task(task)
    assert work == ["load"] * 2


@pytest.mark.parametrize("code", ["def ask(doc): return doc['question']", "ask = '{question}'.format_map"])
def test_a_task_that_runs_the_users_code_is_not_kept(tmp_path, work, code):
    task = Path(tiny.task_file(tmp_path, "quiz", tiny.quiz()))
    task.write_text(task.read_text().replace('"{{question}}"', "!function helpers.ask"))
    (tmp_path / "helpers.py").write_text(code)
    prepared_task(str(task)), prepared_task(str(task))
    assert work == ["load"] * 2


def test_a_task_whose_prompt_is_in_another_file_is_not_kept(tmp_path, work):
    write("prompts.yaml", {"prompts": {"plain": {"doc_to_text": "Say {{question}}", "doc_to_target": " a"}}})
    task = tiny.task_file(
        tmp_path, "quiz", tiny.quiz(), output_type="loglikelihood", use_prompt="prompts.yaml:plain"
    )
    prepared_task(task), prepared_task(task)
    assert work == ["load"] * 2


def test_a_tag_gains_a_task_whose_template_is_edited(study):
    for name in "one", "two":
        write(f"tasks/{name}.yaml", {"include": f"_{name}_template", "task": name})
    found = []
    for tags in ("mine", "other"), ("mine", "mine"):
        for name, tag in zip(["two", "one"], tags, strict=True):
            if not found or name == "one":
                write(f"tasks/_{name}_template", CONFIG | {"dataset_path": "lab/quiz", "tag": tag})
        found.append(len(prepare(["mine"], Settings.checked(**study)).tasks))
    assert found == [1, 2]


def test_a_group_file_that_is_asked_for_twice_is_followed_both_times(study):
    keys = []
    for description in "A", "B":
        member = CONFIG | {"task": "inline", "dataset_path": "lab/quiz", "description": description}
        write("g.yaml", {"group": "g", "task": [member]})
        tasks = prepare({"a": "g.yaml", "b": "g.yaml"}, Settings.checked(**study)).tasks
        keys += [task.info.key for task in tasks if not task.is_group]
    assert keys[0] == keys[1] != keys[2] == keys[3]


def test_a_warning_is_given_again(tmp_path, work):
    quiz = tiny.task_file(tmp_path, "quiz", tiny.quiz(), validation_split="test")
    for _ in range(2):
        with pytest.warns(StepgridWarning, match="their own few-shot examples"):
            prepared_task(quiz, num_fewshot=4)
    assert work == ["load"]


@pytest.fixture
def on_the_hub(hub, study, monkeypatch, tmp_path):
    """The stand-in knows the dataset's commit. Its rows come from a cache of the usual layout."""
    load_dataset, cache = datasets.load_dataset, str(tmp_path / "datasets")
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *_, **__: load_dataset("data/lab/quiz", cache_dir=cache)
    )
    hub.publish("datasets/lab/quiz", "main", {})
    return lambda **options: prepared_task("quiz", include_path="tasks", **options)


def test_a_dataset_on_the_hub_is_known_by_its_commit(hub, on_the_hub, work):
    on_the_hub(), on_the_hub()
    hub.publish("datasets/lab/quiz", "main", {"README.md": b"new"})
    on_the_hub(), on_the_hub()
    assert work == ["load"] * 2


def test_with_no_hub_a_dataset_is_known_by_the_copies_of_it(on_the_hub, work, monkeypatch):
    datasets.load_dataset()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    on_the_hub(), on_the_hub()
    write("datasets/quiz/default/0.0.0/newer/dataset_info.json", {})
    on_the_hub(), on_the_hub()
    assert work == ["load"] * 2


def test_a_copy_that_appears_in_data_dir_goes_before_the_hub(on_the_hub, work):
    Path("copies").mkdir()
    on_the_hub(data_dir="copies"), on_the_hub(data_dir="copies")
    write("copies/lab/quiz/test.jsonl", tiny.quiz(2))
    on_the_hub(data_dir="copies")
    assert work == ["load"] * 2


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"words": tiny.tokenizer(size=300)}, {}),
        ({"words": tiny.tokenizer(bos=True)}, {}),
        ({"max_position_embeddings": 12}, {}),
        ({"kind": "bloom"}, {}),
        ({}, {"add_bos_token": True}),
        ({}, {"max_length": 12}),
        ({}, {"num_fewshot": 1}),
    ],
    ids=[
        "vocabulary",
        "special tokens",
        "model's length",
        "no packing",
        "add_bos_token",
        "max_length",
        "texts",
    ],
)
def test_a_plan_is_made_again_for_another(run, study, work, tmp_path, model, options):
    evaluate(run[:1], "quiz", **study)
    other = LocalCheckpoints(tiny.run(tmp_path / "other", [1], **model))
    first, second = (evaluate(other, "quiz", **study, **options) for _ in range(2))
    assert work.count("plan") == 2
    xr.testing.assert_identical(first, second)


@pytest.mark.parametrize("place", [0.02, 0.5, 0.8])
def test_a_damaged_entry_is_made_again(run, study, home, place):
    expected = evaluate(run[:1], "quiz", **study)
    for entry in home.glob("stepgrid/prepared/*"):
        content = bytearray(entry.read_bytes())
        content[int(place * len(content))] ^= 1
        entry.write_bytes(content)
    xr.testing.assert_identical(evaluate(run[:1], "quiz", **study), expected)


def test_the_entry_that_has_gone_unused_for_longest_makes_room(home, monkeypatch):
    monkeypatch.setattr(support_prepared_cache, "MOST_BYTES", 25_000)
    for key in "ab":
        write_prepared(key, "x" * 10_000, {})
    for entry in home.glob("stepgrid/prepared/*"):
        os.utime(entry, (0, 0))
    read_prepared("a")
    write_prepared("c", "x" * 10_000, {})
    assert [key for key in "abc" if read_prepared(key)] == ["a", "c"]
