"""Results files, beside those that lm-eval itself writes."""

import json
import os
import subprocess
import sys

import pytest
import xarray as xr

from stepgrid import StepgridWarning, evaluate, read_harness

from support import tiny
from support.reference import lm_eval_results


def test_files_from_lm_evals_own_command_import_as_our_own_numbers(run, tmp_path):
    quiz = tiny.task_file(tmp_path, "quiz", tiny.quiz())
    command = [
        sys.executable,
        "-m",
        "lm_eval",
        "--model",
        "hf",
        "--model_args",
        f"pretrained={run._specs[1].source}",
    ]
    command += [
        "--tasks",
        "quiz",
        "--include_path",
        tmp_path,
        "--device",
        "cpu",
        "--output_path",
        tmp_path / "out",
        "--log_samples",
    ]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    with pytest.warns(StepgridWarning, match="Skipped 1 file.*samples_quiz"):
        imported = read_harness(tmp_path / "out")
    names = ["acc", "acc_stderr", "acc_norm", "n_items"]
    xr.testing.assert_allclose(
        imported[names].reset_coords(drop=True), evaluate(run[1:2], quiz)[names].reset_coords(drop=True)
    )


def test_results_files_have_lm_evals_fields(run, datasets, tmp_path):
    options = {"limit": 2, "data_dir": datasets}
    evaluate(run[:1], ["blimp", "arc_easy"], tmp_path, **options)
    ours = json.loads((tmp_path / "tiny/step_0/results_arc_easy,blimp.json").read_text())
    theirs = lm_eval_results(run[0], ["blimp", "arc_easy"], **options)
    for section in "group_subtasks", "versions", "n-shot", "higher_is_better", "n-samples":
        assert ours[section] == theirs[section], section
    for section in "results", "groups", "configs":
        assert {t: set(entry) for t, entry in ours[section].items()} == {
            t: set(e) for t, e in theirs[section].items()
        }
    assert ours["results"]["arc_easy"] == pytest.approx(theirs["results"]["arc_easy"])


def test_the_tree_follows_the_last_call_but_a_trial_never_replaces_a_full_run(run, tmp_path, loads):
    quiz, at = (
        tiny.task_file(tmp_path, "quiz", tiny.quiz(), fewshot_split="test"),
        tmp_path / "out/tiny/step_0",
    )

    def exported(tasks=quiz, **options):
        evaluate(run[:1], tasks, tmp_path / "out", log_samples=True, **options)
        results = json.loads((at / "results_quiz.json").read_text())
        samples = (at / "samples_quiz.jsonl").read_text().splitlines()
        return results["n-samples"]["quiz"]["effective"], len(samples), results["n-shot"]["quiz"]

    assert exported(limit=2) == (2, 2, 0)
    assert exported() == exported(limit=3) == exported([quiz, "agreement"], limit=2) == (6, 6, 0)
    assert exported(num_fewshot=1) == (6, 6, 1)
    loads.clear()
    assert (exported(), loads) == ((6, 6, 0), [])
