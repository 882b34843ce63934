"""lm-checkpoints' users change the import and nothing else."""

import json
import subprocess
import sys

import pytest

from stepgrid import PythiaCheckpoints, evaluate
from stepgrid.cli._main import evaluate_checkpoints

from support import tiny
from support.hub import bytes_under
from support.reference import lm_eval_results

SCRIPT = """
import sys
from stepgrid import PythiaCheckpoints, MultiBERTCheckpoints, evaluate

steps = []
for ckpt in PythiaCheckpoints(size=160, seed=[0], clean_cache=True):
    ckpt.model, ckpt.tokenizer, ckpt.config
    steps.append(ckpt.config["step"])
assert len(steps) == 154 and not ckpt.model.training
assert ckpt.config == {"model_name": "EleutherAI/pythia-160m", "seed": 0, "step": 143000,
                       "revision": "step143000", "commit_hash": sys.argv[2]}

berts = MultiBERTCheckpoints.final_checkpoints()
assert (berts.name, berts.seeds, berts.steps) == ("MultiBERTs", [0, 1, 2, 3, 4], [2000])
parts = PythiaCheckpoints(size=160, seed=[0]).split(4)
assert [len(part) for part in parts] == [39, 38, 39, 38] and parts[0].name == "Pythia 160m"

ckpts = PythiaCheckpoints(size=160, seed=[0], step=[1000], clean_cache=True)
evaluate(ckpts, tasks=["gsm8k", "crows_pairs_english"], output_dir="out", log_samples=True,
         skip_if_exists=True, limit=5, data_dir=sys.argv[1])
ds = evaluate(MultiBERTCheckpoints(step=[20], seed=[0], clean_cache=True), tasks=["crows_pairs_english"],
              output_dir="out", limit=5, data_dir=sys.argv[1])
assert ds["step"].item() == 20000
"""


def test_a_script_with_no_main_guard(hub, home, datasets, tmp_path):
    files = tiny.files(max_position_embeddings=512)
    for step in PythiaCheckpoints(seed=0).steps:
        commit = hub.publish("EleutherAI/pythia-160m", f"step{step}", files)
    hub.publish("google/multiberts-seed_0-step_20k", "main", tiny.files(kind="bert"))
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py", datasets, commit], cwd=tmp_path, check=True)
    assert bytes_under(home / "hub") + bytes_under(home / "scratch") == 0
    assert {str(path.relative_to(tmp_path / "out")) for path in tmp_path.glob("out/*/*/step_*/*")} == {
        "EleutherAI/pythia-160m/step_1000/results_crows_pairs_english,gsm8k.json",
        "EleutherAI/pythia-160m/step_1000/samples_crows_pairs_english.jsonl",
        "EleutherAI/pythia-160m/step_1000/samples_gsm8k.jsonl",
        "google/multiberts-seed_0-step_20k/step_20/results_crows_pairs_english.json",
    }


@pytest.mark.parametrize("size", [160, "160", "160m", "160M"])
def test_sizes(size):
    grid = PythiaCheckpoints.final_checkpoints(size=size, seed=[1])
    assert (grid[0].size, grid.checkpoints) == ("160m", [{"seed": 1, "step": PythiaCheckpoints.last_step()}])


def test_the_command_and_its_rules_on_existing_results(hub, tmp_path, loads, capsys):
    hub.publish("EleutherAI/pythia-70m-seed1", "step8", tiny.files())
    line = f"pythia --output {tmp_path / 'out'} --size 70 --seed 1 --step 8 --tasks agreement --device cpu"
    line += " --batch_size 16 --log_samples --clean_cache"
    for flag, status, loaded in (("", 0, 1), ("", 2, 1), ("--skip_if_exists", 0, 1), ("--overwrite", 0, 2)):
        assert (evaluate_checkpoints(f"{line} {flag}".split()), len(loads)) == (status, loaded)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        evaluate(PythiaCheckpoints(70, 8, 1), ["agreement"], tmp_path / "out", skip_if_exists=False)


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
