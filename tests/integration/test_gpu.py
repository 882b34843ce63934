"""These skip where there is no GPU."""

import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import xarray as xr
from distributed import Client

from stepgrid import LocalCheckpoints, evaluate, local_cluster, recipes, to_bag

from support import internals, tiny
from support.inside import CausalScorer
from support.interrupting import interrupt_each_save
from support.recipes import files_of
from support.scoring import questions
from support.tasks import GENERATION, STORIES

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("kind", ["gpt_neox", "gemma2", "bloom", "bert", "t5"])
def test_the_gpu_equals_the_cpu(tmp_path, kind):
    folder = tiny.run(tmp_path / "run", [1, 2], kind)
    tasks = ["agreement", *([] if kind == "bert" else [tiny.task_file(tmp_path, "s", STORIES, **GENERATION)])]
    cpu, gpu = (evaluate(LocalCheckpoints(folder, device=d), tasks) for d in ("cpu", "cuda"))
    assert (gpu["status"] == "done").all()
    xr.testing.assert_allclose(cpu[["margin", "gold_bpb"]], gpu[["margin", "gold_bpb"]], atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "mixed", "float16", "bfloat16"])
def test_a_wide_model_never_falls_back(tmp_path, caplog, dtype):
    """Tensor cores truncate as they sum, which shows only in long products."""
    shape = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 16, "lively": False}
    for step in range(3):
        tiny.save(tmp_path / f"run/checkpoint-{step}", tiny.model(seed=step, **shape).half())
    tasks = ["agreement", tiny.task_file(tmp_path, "s", STORIES, **GENERATION)]
    with caplog.at_level(logging.INFO, "stepgrid"):
        found = evaluate(LocalCheckpoints(tmp_path / "run", device="cuda"), tasks, dtype=dtype)
    assert found.attrs["backend"] == "cuda", caplog.text
    assert "without CUDA graphs" not in caplog.text


@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
def test_the_gpu_sees_the_same_insides(tmp_path):
    folder, tasks = tiny.run(tmp_path / "run", [1, 2]), internals.one_of_each(tmp_path)
    for device in "cpu", "cuda":
        evaluate(LocalCheckpoints(folder, device=device), tasks, tmp_path / device)
    internals.assert_same_results(tmp_path / "cpu", tmp_path / "cuda", within=1e-3)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """What a sweep on every GPU recorded, which GPU each worker had, and the memory it still held."""
    tmp_path = tmp_path_factory.mktemp("run")
    count = torch.cuda.device_count()
    grid = LocalCheckpoints(tiny.run(tmp_path, range(8 * count), hidden_size=1024))
    with local_cluster(device="cuda") as cluster, Client(cluster) as client:
        records = to_bag(grid, "agreement").compute()
        identities = client.run(lambda: str(torch.cuda.get_device_properties(0).uuid))
        held = client.run(lambda: (torch._C._cuda_clearCublasWorkspaces(), torch.cuda.memory_allocated())[1])
    return SimpleNamespace(records=records, identities=identities, held=held)


def test_each_worker_scores_on_its_own_gpu(swept):
    devices = {record["device"] for record in swept.records}
    assert len(set(swept.identities.values())) == len(devices) == torch.cuda.device_count()
    assert all(device.startswith("cuda") for device in devices)


def test_each_worker_frees_its_gpu(swept):
    assert max(swept.held.values()) < 2**20


def test_the_client_never_initialises_cuda(run, tmp_path):
    script = tmp_path / "sweep.py"
    script.write_text(
        "import stepgrid, torch, distributed\n"
        "if __name__ == '__main__':\n"
        "    with stepgrid.local_cluster() as cluster, distributed.Client(cluster):\n"
        f"        stepgrid.evaluate(stepgrid.LocalCheckpoints({str(run._specs[0].source)!r}), 'agreement')\n"
        "    assert not torch.cuda.is_initialized()\n"
    )
    assert subprocess.run([sys.executable, script]).returncode == 0


def test_the_scorer_recovers_from_running_out_of_memory():
    scorer = CausalScorer(tiny.model(intermediate_size=16384).cuda(), 64)
    plan, tokens = scorer.plan(questions(2000)), scorer.batch_limits.tokens
    expected = scorer.score(plan).totals
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**28 / torch.cuda.get_device_properties(0).total_memory)
    try:
        assert scorer.score(plan).totals == pytest.approx(expected, abs=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert scorer.batch_limits.tokens < tokens


@pytest.mark.parametrize("name", recipes.__all__)
def test_a_recipe_resumes_exactly_on_the_gpu(kitchen, tmp_path, monkeypatch, name):
    recipe = kitchen.recipe(name)
    steps = len(recipe.train(tmp_path / "whole", device="cuda"))
    interrupt_each_save(monkeypatch)
    for _ in range(steps):
        with pytest.raises(KeyboardInterrupt):
            recipe.train(tmp_path / "broken", device="cuda")
    assert files_of(tmp_path / "broken") == files_of(tmp_path / "whole")
