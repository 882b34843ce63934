"""Sweeps on each back end and in each precision."""

import json
import logging

import pytest
import torch
import xarray as xr

from stepgrid import LocalCheckpoints, StepgridWarning, evaluate, open_items, open_results, store
from stepgrid.measures import LogitLens, Measure, TextLoss, WeightStats
from stepgrid.scoring import Scorer

from support import tiny
from support.tasks import GENERATION, STORIES

pytest.importorskip("triton")

from stepgrid.scoring.backends import _cuda

QUIET = {"limit": 2, "progress": False}


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """Two checkpoints in float16."""
    folder = tmp_path_factory.mktemp("halves")
    for step in 1, 2:
        tiny.save(folder / f"checkpoint-{step}", tiny.model(seed=step, num_hidden_layers=1).half())
    return LocalCheckpoints(folder)


def test_the_reference_takes_no_shortcut_and_is_in_no_key(run, out, loads):
    plain = evaluate(run, "agreement", out, backend="reference", **QUIET)
    assert (plain.attrs["backend"], plain.attrs["scoring_paths"]) == ("reference", "padded")
    assert {json.loads(text)["backend"] for text in store.provenance(out)["software"]} == {"reference"}
    xr.testing.assert_allclose(plain["margin"], evaluate(run, "agreement", **QUIET)["margin"], atol=1e-4)
    loads.clear()
    evaluate(run, "agreement", out, **QUIET)
    assert loads == []


@pytest.mark.parametrize("kind", ["bert", "t5"])
def test_models_that_read_both_ways_run_on_cuda(tmp_path, kind):
    tiny.save(tmp_path / "checkpoint-1", tiny.model(kind).half())
    fast, plain = (
        evaluate(LocalCheckpoints(tmp_path), "agreement", backend=name, **QUIET)
        for name in ("cuda", "reference")
    )
    assert fast.attrs["backend"] == "cuda"
    xr.testing.assert_allclose(fast["gold_bpb"], plain["gold_bpb"], atol=1e-5)


def test_every_back_end_samples_the_same_text(halves, tmp_path):
    task, texts = tiny.task_file(tmp_path, "story", STORIES, **GENERATION), []
    for backend in None, "reference", "cuda":
        options = {"gen_kwargs": "do_sample=True,temperature=1.0,max_gen_toks=4", "backend": backend}
        evaluate(halves[:1], task, tmp_path / str(backend), **options, **QUIET)
        texts.append(open_items(tmp_path / str(backend))["response"].compute().tolist())
    assert texts[0] == texts[1] == texts[2]


def test_a_measure_gets_plain_float32_weights_and_its_edits_count(halves):
    class Edit(Measure):
        def run(self, checkpoint):
            before = checkpoint.score(["the cat sat"]).loglikelihoods[0]
            weight = checkpoint.model.gpt_neox.layers[0].mlp.dense_4h_to_h.weight
            assert type(weight) is torch.nn.Parameter and weight.dtype == torch.float32
            weight.data *= 2
            after = checkpoint.score(["the cat sat"]).loglikelihoods[0]
            weight.data /= 2
            return after - before

    fast, plain = (evaluate(halves, [Edit(), WeightStats()], backend=name) for name in ("cuda", "reference"))
    xr.testing.assert_allclose(fast[["value", "weight_norm"]], plain[["value", "weight_norm"]], atol=1e-4)
    assert (abs(fast["value"].sel(task="Edit")) > 0.01).all()


def test_a_fault_costs_only_its_own_checkpoint_its_back_end(halves, out, monkeypatch, caplog):
    multiply, faults = _cuda.multiply, [1]
    monkeypatch.setattr(_cuda, "multiply", lambda *given: multiply(*given) + (faults.pop() if faults else 0))
    with (
        pytest.warns(StepgridWarning, match="cuda back end failed its check"),
        caplog.at_level(logging.WARNING),
    ):
        found = evaluate(halves, "agreement", out, backend="cuda", **QUIET)
    assert "on the reference back end, not on cuda. It differs from the reference by" in caplog.text
    used = [json.loads(text)["backend"] for text in store.provenance(out)["software"]]
    assert sorted(used) == ["cuda", "reference"]
    xr.testing.assert_allclose(found["margin"], evaluate(halves, "agreement", **QUIET)["margin"], atol=1e-4)


def test_a_back_end_that_cannot_run_costs_no_download(hub, published, monkeypatch, refused):
    with refused("backend cannot be 'vllm'. Choose from reference"):
        evaluate(published(), "agreement", backend="vllm")
    with refused("backend='cuda' cannot run on .*float64.*Leave out"):
        evaluate(published(), "agreement", backend="cuda", dtype="float64", **QUIET)
    assert hub.downloads() == []


@pytest.mark.parametrize("backend", [None, "reference", "cuda"])
def test_mixed_is_a_setting_and_is_nearly_exact(halves, out, backend):
    for dtype in "float32", "mixed":
        evaluate(halves, "agreement", out, dtype=dtype, backend=backend, **QUIET)
    exact, mixed = (open_results(out, dtype=dtype)["gold_bpb"].values for dtype in ("float32", "mixed"))
    assert 1e-7 < abs(mixed - exact).max() < 1e-3


@pytest.mark.filterwarnings("ignore:.*returned arrays")
@pytest.mark.parametrize("dtype", ["mixed", "float16", "bfloat16"])
def test_small_tasks_are_scored_together_in_every_precision(run, quiz, corpus, monkeypatch, dtype):
    calls, score = [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda *given: calls.append(1) or score(*given))
    found = evaluate(run[:1], ["agreement", quiz], dtype=dtype, **QUIET)
    assert len(calls) == 1 and found.attrs["scoring_paths"] == "packed"

    calls.clear()
    evaluate(run[:1], {"a": TextLoss(corpus), "b": LogitLens(corpus)}, dtype=dtype, **QUIET)
    assert calls == []  # They were read in one pass.
