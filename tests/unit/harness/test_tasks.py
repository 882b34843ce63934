"""What is measured of an lm-eval task, and which task files are refused."""

import math
from pathlib import Path

import numpy as np
import pytest

from stepgrid import StepgridWarning, evaluate, open_items

from support import tiny
from support.tasks import GENERATION, STORIES


def test_smooth_measures_follow_their_definitions(run, tmp_path):
    docs = tiny.quiz()
    dataset = evaluate(run[:1], tiny.task_file(tmp_path, "quiz", docs), tmp_path / "out").squeeze()
    rows = open_items(tmp_path / "out").compute()["loglikelihoods"].tolist()
    expected = []
    for doc, scores in zip(docs, rows, strict=True):
        gold = scores.pop(doc["answer"])
        size = len(f" {doc['choices'][doc['answer']]}".encode())
        share = 1 / (1 + sum(math.exp(score - gold) for score in scores))
        expected.append([share, gold - max(scores), -gold / math.log(2) / size])
    got = [dataset[name].item() for name in ("gold_prob", "margin", "gold_bpb")]
    np.testing.assert_allclose(got, np.mean(expected, axis=0))
    assert (dataset["chance"].item(), dataset["tie_rate"].item()) == (pytest.approx(1 / 3), 0)


def test_ties_keep_lm_evals_accuracy_and_are_warned_of(run, tmp_path):
    docs = [{"question": "The", "choices": ["cat", "cat"], "answer": 0}] * 2
    with pytest.warns(StepgridWarning, match="tie"):
        dataset = evaluate(run[:1], tiny.task_file(tmp_path, "same", docs))
    assert (dataset["acc"].item(), dataset["tie_rate"].item()) == (1, 1)


def test_truncated_items_are_counted(run, tmp_path):
    docs = [*tiny.quiz(2), {"question": tiny.TEXT * 9, "choices": ["a", "b"], "answer": 0}]
    tasks = [tiny.task_file(tmp_path, "long", docs), tiny.task_file(tmp_path, "story", STORIES, **GENERATION)]
    too_long = sum(len(run[0].tokenizer.encode(story["question"])) > 128 - 12 for story in STORIES)
    assert 0 < too_long < len(STORIES)
    assert evaluate(run[:1], tasks)["n_truncated"].values.ravel().tolist() == [1, too_long]


def test_a_vanishing_continuation_names_its_item_and_fails_only_its_task(run, tmp_path):
    docs = [{"question": "The cat", "answer": " sat"}, {"question": "We think that th", "answer": "e"}]
    task = tiny.task_file(tmp_path, "seam", docs, output_type="loglikelihood")
    with pytest.warns(StepgridWarning, match="1 of 2 cells failed"):
        dataset = evaluate(run[:1], [task, "agreement"], limit=4).squeeze()
    assert dataset["status"].values.tolist() == ["failed", "done"]
    assert "Item 1 of seam" in dataset["error"][0].item()
    assert "vanishes" in dataset["error"][0].item()


def test_unsafe_tasks_are_refused_before_their_code_runs(run, tmp_path, refused):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "risky.yaml").write_text("task: risky\nunsafe_code: true\ndoc_to_text: !function code.f")
    (tmp_path / "wrapper.yaml").write_text("group: wrapper\ntask: [risky]")
    for task in "risky", "wrapper", tmp_path / "risky.yaml":
        with refused("confirm_run_unsafe_code"):
            evaluate(run, task, include_path=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_task_whose_data_is_missing_is_refused(run, quiz, tmp_path, refused):
    (tmp_path / "quiz.jsonl").unlink()
    with refused("dataset json could not be loaded"):
        evaluate(run, Path(quiz))


def test_a_task_file_that_is_not_yaml_is_named(run, quiz, refused):
    task = Path(quiz)
    task.write_text("task: [unclosed")
    with refused("quiz.yaml cannot be read"):
        evaluate(run, task)


def test_a_missing_task_file_is_refused(run, tmp_path, refused):
    with refused("no task file", FileNotFoundError):
        evaluate(run, tmp_path / "absent.yaml")
