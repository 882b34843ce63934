"""What a sweep keeps from one checkpoint to the next, and what it lets go."""

import threading
import weakref
from types import SimpleNamespace

import pytest

from stepgrid import LocalCheckpoints, evaluate

from support import tiny
from support.inside import ModelPool, scoring_causal, weights_loading


def test_each_tokenizer_gets_its_own_plan_and_no_more(tmp_path, monkeypatch):
    for step, size in enumerate([300, 360, 300, 360]):
        tiny.save(tmp_path / f"checkpoint-{step}", tiny.model(seed=step), tiny.tokenizer(size=size))
    grid = LocalCheckpoints(tmp_path)
    alone = [evaluate(checkpoint, "agreement", limit=8)["margin"].item() for checkpoint in grid]
    plans, pack = [], scoring_causal.pack
    monkeypatch.setattr(
        scoring_causal, "pack", lambda requests, *rest: plans.append(len(requests)) or pack(requests, *rest)
    )
    assert evaluate(grid, "agreement", limit=8)["margin"].values.ravel().tolist() == alone
    assert plans.count(16) == 2  # Any other is the small tree on which packing is confirmed.


@pytest.fixture
def turns(monkeypatch):
    """What each checkpoint finds at its turn. None is scored before the next has been staged."""
    seen, staged, (stage, fill) = [], threading.Semaphore(0), (ModelPool.stage, ModelPool.fill)

    def staging(*arguments):
        try:
            return stage(*arguments)
        finally:
            staged.release()

    def filling(spares, fetched, backend, own):
        for _ in range([2, 1, 1, 0][len(seen)] if len(seen) < 4 else 0):
            assert staged.acquire(timeout=30)
        held = sum(model.num_parameters() for model in spares._models.values())
        seen.append(turn := SimpleNamespace(held=held, was_read=bool(own and own.tensors), spares=spares))
        if (model := fill(spares, fetched, backend, own)) is not None:
            turn.addresses = [getattr(weight, "source", weight).data_ptr() for weight in model.parameters()]
        return model

    monkeypatch.setattr(ModelPool, "stage", staging)
    monkeypatch.setattr(ModelPool, "fill", filling)
    return seen


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_the_next_checkpoint_is_read_ahead_into_the_same_buffers(tmp_path, turns, backend):
    for step in range(4):
        tiny.save(tmp_path / f"checkpoint-{step}", tiny.model(seed=step, num_hidden_layers=1).half())
    grid = LocalCheckpoints(tmp_path, device="cpu" if backend == "cpu" else None)
    found = evaluate(grid, "agreement", limit=2, backend=backend)
    assert [turn.was_read for turn in turns] == [False, True, True, True]
    assert turns[2].held and turns[1].addresses == turns[2].addresses == turns[3].addresses
    assert [model.num_parameters() for model in turns[-1].spares._models.values()] == [0]
    assert found.attrs["backend"] == backend

    for checkpoint, margin in zip(grid, found["margin"].values.ravel(), strict=True):
        alone = evaluate(checkpoint, "agreement", limit=2, backend="reference")
        assert alone["margin"].item() == pytest.approx(margin, abs=1e-4)


def test_any_other_model_is_freed_before_the_next_is_loaded(tmp_path, monkeypatch):
    run = LocalCheckpoints(tiny.run(tmp_path, kind="bloom"))
    models, load_model = [], weights_loading.load_model

    def tracking(*arguments):
        assert not any(reference() is not None for reference in models)
        model = load_model(*arguments)
        models.extend([weakref.ref(model), weakref.ref(model.lm_head.weight)])
        return model

    monkeypatch.setattr(weights_loading, "load_model", tracking)
    assert (evaluate(run, "agreement", limit=2)["status"] == "done").all()
    assert [reference() for reference in models] == [None] * 6
