"""What is taken from the store, and what is computed again."""

import os
import shutil
from pathlib import Path

import pytest
import xarray as xr

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_items, open_results

from support import tiny
from support.tasks import GENERATION, STORIES


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_repeated_sweep_loads_nothing_and_changes_no_file(run, quiz, out, loads):
    first = evaluate(run[:2], quiz, out)
    before = snapshot(out)
    loads.clear()
    xr.testing.assert_identical(evaluate(run[:2], quiz, out, batch_size=1), first)
    assert (loads, snapshot(out)) == ([], before)


def test_only_a_new_checkpoint_is_computed(run, quiz, out, loads):
    evaluate(run[:2], quiz, out)
    loads.clear()
    evaluate(run, quiz, out)
    assert loads == [200]


def test_only_a_new_task_is_added_to_the_store(run, quiz, out):
    evaluate(run, quiz, out)
    whole = evaluate(run, {"again": quiz, "quiz": quiz}, out)
    assert len(open_items(out)) == 3 * 2 * 6
    xr.testing.assert_identical(open_results(out), whole)
    assert len(list(out.glob("_store/records/*/[0-9]*"))) == 6


@pytest.mark.parametrize("change", ["weights", "tokenizer", "data", "prompt", "stop", "code", "dtype"])
def test_whatever_changes_the_number_is_computed_afresh(tmp_path, out, loads, change):
    folder = tiny.run(tmp_path / "run", [5])

    def sweep(docs=STORIES, bonus=1, options=(), **config):
        (tmp_path / "helper.py").write_text(
            f"def score(doc, results):\n    return {{'exact_match': {bonus}}}"
        )
        task = Path(tiny.task_file(tmp_path, "story", docs, **GENERATION | config))
        task.write_text(task.read_text()[:-1] + ", process_results: !function helper.score}")
        return evaluate(LocalCheckpoints(folder), task, out, **dict(options))

    sweep()
    sweep()
    assert len(loads) == 1
    weights = folder / "checkpoint-5" / "model.safetensors"
    if change == "weights":
        was = weights.stat()
        tiny.model(seed=99).save_pretrained(weights.parent)
        os.utime(weights, ns=(was.st_atime_ns, was.st_mtime_ns))
    if change == "tokenizer":
        tiny.tokenizer(size=300).save_pretrained(weights.parent)
    changes = {
        "data": {"docs": [*STORIES[:-1], STORIES[-1] | {"answer": " the dog"}]},
        "prompt": {"doc_to_text": "Q: {{question}}"},
        "stop": {"generation_kwargs": {"until": ["t"], "max_gen_toks": 12}},
        "code": {"bonus": 22},
        "dtype": {"options": {"dtype": "bfloat16"}},
    }
    dataset = sweep(**changes.get(change, {}))
    assert len(loads) == 2
    assert dataset["exact_match"].item() == (22 if change == "code" else 1)
    assert open_results(out, task="story")["exact_match"].max() == dataset["exact_match"].item()


def test_a_curve_that_mixes_two_definitions_is_warned_of(run, tmp_path, out):
    evaluate(run, tiny.task_file(tmp_path, "quiz", tiny.quiz(6)), out)
    evaluate(run[:1], tiny.task_file(tmp_path, "quiz", tiny.quiz(4)), out)
    with pytest.warns(StepgridWarning, match="mix two definitions"):
        assert open_results(out)["n_items"].values.ravel().tolist() == [4, 6, 6]


def test_a_store_without_item_scores_says_so(run, quiz, out, refused):
    evaluate(run[:1], quiz, out, items=False)
    with refused("no item scores", FileNotFoundError):
        open_items(out)


def test_outputs_that_are_now_wanted_are_computed_once(run, quiz, out, loads):
    evaluate(run[:1], quiz, out, items=False)
    for options, total in [
        ({}, 2),
        ({"log_samples": True}, 3),
        ({"log_samples": True}, 3),
        ({"items": False}, 3),
    ]:
        evaluate(run[:1], quiz, out, **options)
        assert len(loads) == total
    shutil.rmtree(out / "_store" / "items")
    evaluate(run[:1], quiz, out)
    assert (len(loads), len(open_items(out))) == (4, 6)


def test_a_damaged_record_file_is_computed_again(run, quiz, out, loads):
    expected = evaluate(run, quiz, out)
    victim = next(out.glob("_store/records/*/10-*"))
    victim.write_bytes(victim.read_bytes()[:100])
    with pytest.warns(StepgridWarning, match="Damaged"):
        xr.testing.assert_identical(evaluate(run, quiz, out), expected)
    assert loads[3:] == [10]


def test_two_runs_under_one_label_are_refused(tmp_path, out, refused):
    first, second = (
        tiny.run(tmp_path / name / "checkpoints", [1], hidden_size=n) for name, n in [("a", 16), ("b", 32)]
    )
    evaluate(LocalCheckpoints(first), tiny.task_file(tmp_path, "quiz", tiny.quiz(3)), out)
    with refused("would be shared by checkpoints from .*a/checkpoints, .*b/checkpoints"):
        evaluate(LocalCheckpoints(second), str(tmp_path / "quiz.yaml"), out)


def test_two_definitions_across_runs_are_warned_of(tmp_path, out):
    first = tiny.run(tmp_path / "a" / "checkpoints", [1], hidden_size=16)
    evaluate(LocalCheckpoints(first), tiny.task_file(tmp_path, "quiz", tiny.quiz(3)), out)
    evaluate(LocalCheckpoints(first, seed=1), tiny.task_file(tmp_path, "quiz", tiny.quiz(4)), out)
    with pytest.warns(StepgridWarning, match="mix two definitions"):
        open_results(out)
