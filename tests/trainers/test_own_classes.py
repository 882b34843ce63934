"""Checkpoints that each trainer's own code wrote, against the logits of its own model class.

`make trainers` runs these. The scripts in `writers` run in the trainers' environment.
"""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest
import torch

from stepgrid import LocalCheckpoints, import_logs, open_results

CASES = {
    "litgpt": ["pretrained", "llama3", "qwen2", "qwen3", "pythia", "earlier-llama", "earlier-pythia"],
    "olmo_core": ["llama", "qwen3", "olmo2", "olmo3"],
    "torchtitan": ["llama"],
    "deepspeed": ["zero1", "zero2", "zero3", "zero3-tied-and-frozen", "zero3-bf16"],
    "nanochat": ["first"],
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @cache
    def write(trainer):
        if trainer == "nanochat" and not os.environ.get("NANOCHAT"):
            pytest.skip("NANOCHAT does not name a checkout of nanochat")
        folder, script = tmp_path_factory.mktemp(trainer), Path(__file__).parent / f"writers/of_{trainer}.py"
        environment = os.environ | {"PYTHONPATH": os.environ.get("NANOCHAT", ""), "TORCHDYNAMO_DISABLE": "1"}
        python = Path(os.environ["TRAINERS_PYTHON"])
        environment["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"  # DeepSpeed calls ninja.
        subprocess.run([python, script], cwd=folder, env=environment, check=True)
        return folder

    return write


@pytest.mark.parametrize(("trainer", "case"), [(name, case) for name, own in CASES.items() for case in own])
def test_each_step_has_its_trainers_logits(written, trainer, case):
    folder = written(trainer)
    expected = torch.load(folder / f"{case}.expected")
    grid = LocalCheckpoints(folder / case, config=expected["config"])
    assert grid.steps == list(expected["logits"])
    for checkpoint in grid:
        logits = expected["logits"][checkpoint.step]
        assert logits.std() > 0.1
        torch.testing.assert_close(checkpoint.model(expected["ids"]).logits, logits, atol=1e-4, rtol=0)


def test_litgpts_log_is_by_the_steps_that_it_printed(written, out):
    folder = written("litgpt")
    import_logs(folder / "pretrained", out)
    log = open_results(out).squeeze()
    assert log["loss"].to_series().to_dict() == pytest.approx(
        {int(step): loss for step, loss in json.loads((folder / "losses.json").read_text()).items()}
    )
    assert log["val_loss"].dropna("step")["step"].values.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("trainer", "case", "cause"), [("litgpt", "gemma", "Gemma"), ("olmo_core", "ngpt", "unlike")]
)
def test_other_architectures_are_refused(written, refused, trainer, case, cause):
    with refused(f"{cause}.*Convert it"):
        LocalCheckpoints(written(trainer) / case)
