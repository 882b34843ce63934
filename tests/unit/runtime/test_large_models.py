"""Models that do not fit on their device."""

import pytest
import safetensors.torch
import torch
import xarray as xr

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_items, suite
from stepgrid.measures import Geometry, HeadScores, TokenLoss, WeightStats
from stepgrid.runtime import _memory
from stepgrid.scoring.backends import _stored_weights

from support import tiny
from support.tasks import GENERATION, STORIES, sweep

QUIET = {"limit": 3, "progress": False}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(_stored_weights, "_MOST_AT_ONCE", 5000)


@pytest.fixture
def params(run):
    return run[0].model.num_parameters()


@pytest.fixture
def story(tmp_path):
    return tiny.task_file(tmp_path, "story", STORIES, **GENERATION)


def assert_same(found, expected):
    assert (found["status"] == "done").all()
    xr.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    "kind", ["gpt_neox", "gpt2", "llama", "gemma2", "opt", "bloom", "mamba", "bert", "t5"]
)
def test_a_layer_at_a_time_gives_the_same_numbers(tmp_path, loads, kind):
    tiny.save(tmp_path / "checkpoint-1", tiny.model(kind).half())
    found = evaluate(LocalCheckpoints(tmp_path), "agreement", memory_budget="20kB", **QUIET)
    assert loads == []
    assert_same(found, evaluate(LocalCheckpoints(tmp_path), "agreement", **QUIET))


@pytest.mark.parametrize("form", ["bin", "shards", "compiled"])
def test_so_it_does_from_every_layout_of_files(tmp_path, loads, form):
    folder = tiny.save(tmp_path / "checkpoint-1", model := tiny.model())
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    expected = evaluate(LocalCheckpoints(tmp_path), "agreement", **QUIET)
    (folder / "model.safetensors").unlink()
    if form == "shards":
        model.save_pretrained(folder, max_shard_size="50KB")
    elif form == "bin":  # The tensors are views of one storage, as a trainer's flat buffer leaves them.
        flat = torch.cat([own.ravel() for own in tensors.values()]).split(
            [t.numel() for t in tensors.values()]
        )
        views = {name: part.view(tensors[name].shape) for name, part in zip(tensors, flat, strict=True)}
        torch.save(views, folder / "pytorch_model.bin")
    else:
        renamed = {f"_orig_mod.{name}": tensor for name, tensor in tensors.items()}
        safetensors.torch.save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    loads.clear()
    assert_same(evaluate(LocalCheckpoints(tmp_path), "agreement", memory_budget="20kB", **QUIET), expected)
    assert loads == []


@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
@pytest.mark.parametrize(
    "options", [{}, {"dtype": "mixed"}, {"dtype": "float64"}, {"backend": "cuda"}], ids=str
)
def test_so_it_does_for_measures_and_in_other_ways_of_running(run, corpus, val, options):
    tasks = [TokenLoss(val, sequence_length=16), Geometry(corpus), HeadScores(length=4)]
    found, expected = (
        evaluate(run[:1], tasks, memory_budget=room, **options, **QUIET) for room in (20_000, None)
    )
    assert (found["status"] == "done").all()
    xr.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_missing_weight_is_still_named(tmp_path, refused):
    file = tiny.save(tmp_path / "checkpoint-1", tiny.model()) / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    del tensors["gpt_neox.layers.1.attention.dense.weight"]
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    with refused("missing weights: gpt_neox.layers.1.attention.dense.weight", RuntimeError):
        evaluate(LocalCheckpoints(tmp_path), "agreement", memory_budget="20kB", **QUIET)


def test_generation_that_cannot_fit_is_refused_before_the_download(hub, published, params, story, refused):
    with refused("Generation needs the whole model.*parameters of lab/tiny.*leave out.*dtype='bfloat16'"):
        evaluate(published(), story, memory_budget=4 * params - 1, backend="reference", **QUIET)
    assert hub.downloads() == []
    assert (sweep(published(), memory_budget=params)["status"] == "done").all()


def test_a_suites_count_of_parameters_is_enough_to_refuse_it(hub, story, monkeypatch, refused):
    hub.publish("EleutherAI/pythia-12b", "step1000", {"model.safetensors": b"weights"})
    monkeypatch.setattr(_memory, "memory_of", lambda *_: 16 * 10**9)
    with refused("11.8 billion parameters.*47.4 GB.*16.0 GB. You can leave out [^,]*, or use a device"):
        evaluate(suite("pythia", size="12b", seed=0, step=1000), story, backend="reference", **QUIET)
    assert hub.downloads() == []


@pytest.mark.parametrize(("backend", "bytes_each"), [("reference", 4), ("cuda", 2)])
def test_generation_that_just_fits_keeps_its_options(tmp_path, params, story, backend, bytes_each):
    (model := tiny.model().half()).generation_config.repetition_penalty = 9.0
    grid, texts = LocalCheckpoints(tiny.save(tmp_path / "run/checkpoint-1", model).parent), []
    for room in bytes_each * params, None:
        evaluate(grid, story, tmp_path / str(room), memory_budget=room, backend=backend, **QUIET)
        texts.append(open_items(tmp_path / str(room))["response"].compute().tolist())
    assert texts[0] == texts[1]


def test_only_the_tasks_that_need_it_whole_fail(run, story):
    with pytest.warns(StepgridWarning, match="2 of 3 cells failed"):
        found = evaluate(run[:1], [WeightStats(), story, "agreement"], memory_budget="20kB", **QUIET)
    errors = found["error"].squeeze()
    assert "checkpoint.model needs all weights" in errors.sel(task="weights").item()
    assert "Generation needs the whole model" in errors.sel(task="story").item()


def test_a_mixture_of_experts_is_loaded_whole_or_refused(tmp_path, monkeypatch, refused):
    monkeypatch.setitem(tiny.CONFIGS, "mixtral", tiny.CONFIGS["llama"] | {"num_local_experts": 2})
    grid = LocalCheckpoints(tiny.run(tmp_path, [1], "mixtral"))
    size = 4 * grid[0].model.num_parameters()
    assert_same(sweep(grid, memory_budget=size), sweep(grid))
    with refused("can be scored a layer at a time, but", RuntimeError):
        sweep(grid, memory_budget=size - 1)


def test_a_function_that_need_not_load_the_model_is_not_refused(published):
    found = evaluate(published(), lambda own: own.step, memory_budget=1, progress=False)
    assert (found["status"] == "done").all()


def test_the_limit_of_a_job_is_found_above_its_own_cgroup(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "membership").write_text("1:cpu:/other\n0::/job/step\n")
    monkeypatch.setattr(_memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(_memory, "_MEMBERSHIP", tmp_path / "membership")
    assert _memory._cgroup_limits() == [1000]
