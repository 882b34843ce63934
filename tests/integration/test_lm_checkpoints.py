"""lm-checkpoints' users change the import and nothing else."""

import subprocess
import sys

import pytest

from stepgrid import PythiaCheckpoints, evaluate
from stepgrid.cli import evaluate_checkpoints

from support import tiny
from support.hub import bytes_under
from support.stand_in import stand_in_hub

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


@pytest.fixture(scope="module")
def after_the_script(datasets, tmp_path_factory):
    """The folder in which the script ran, though it has no main guard."""
    tmp_path = tmp_path_factory.mktemp("script")
    with stand_in_hub(tmp_path / "home") as hub:
        files = tiny.files(max_position_embeddings=512)
        for step in PythiaCheckpoints(seed=0).steps:
            commit = hub.publish("EleutherAI/pythia-160m", f"step{step}", files)
        hub.publish("google/multiberts-seed_0-step_20k", "main", tiny.files(kind="bert"))
        (tmp_path / "script.py").write_text(SCRIPT)
        subprocess.run([sys.executable, "script.py", datasets, commit], cwd=tmp_path, check=True)
    return tmp_path


def test_the_script_leaves_no_download_behind(after_the_script):
    home = after_the_script / "home"
    assert bytes_under(home / "hub") + bytes_under(home / "scratch") == 0


def test_the_script_writes_lm_checkpoints_tree_of_files(after_the_script):
    out = after_the_script / "out"
    assert {str(path.relative_to(out)) for path in out.glob("*/*/step_*/*")} == {
        "EleutherAI/pythia-160m/step_1000/results_crows_pairs_english,gsm8k.json",
        "EleutherAI/pythia-160m/step_1000/samples_crows_pairs_english.jsonl",
        "EleutherAI/pythia-160m/step_1000/samples_gsm8k.jsonl",
        "google/multiberts-seed_0-step_20k/step_20/results_crows_pairs_english.json",
    }


def test_existing_results_are_kept_unless_a_flag_says_otherwise(hub, tmp_path, loads, capsys):
    hub.publish("EleutherAI/pythia-70m-seed1", "step8", tiny.files())
    line = f"pythia --output {tmp_path / 'out'} --size 70 --seed 1 --step 8 --tasks agreement --device cpu"
    line += " --batch_size 16 --log_samples --clean_cache"
    for flag, status, loaded in (("", 0, 1), ("", 2, 1), ("--skip_if_exists", 0, 1), ("--overwrite", 0, 2)):
        assert (evaluate_checkpoints(f"{line} {flag}".split()), len(loads)) == (status, loaded)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        evaluate(PythiaCheckpoints(70, 8, 1), ["agreement"], tmp_path / "out", skip_if_exists=False)
