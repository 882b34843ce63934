"""What a sweep keeps from one checkpoint to the next, and what it lets go."""

import weakref

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.runtime._spare_models import SpareModels
from stepgrid.weights import _loading

from support import tiny


def test_each_tokenizer_gets_its_own_plan_and_no_more(tmp_path, monkeypatch):
    from stepgrid.scoring import _causal

    for step, size in enumerate([300, 360, 300, 360]):
        tiny.save(tmp_path / f"checkpoint-{step}", tiny.model(seed=step), tiny.tokenizer(size=size))
    grid = LocalCheckpoints(tmp_path)
    alone = [evaluate(checkpoint, "agreement", limit=8)["margin"].item() for checkpoint in grid]
    plans, pack = [], _causal.pack
    monkeypatch.setattr(
        _causal, "pack", lambda requests, *rest: plans.append(len(requests)) or pack(requests, *rest)
    )
    assert evaluate(grid, "agreement", limit=8)["margin"].values.ravel().tolist() == alone
    assert plans.count(16) == 2  # Any other is the small tree on which packing is confirmed.


def test_a_model_that_waits_for_the_next_weights_holds_none(run, monkeypatch):
    held, fill = [], SpareModels.fill

    def tracking(models, *arguments):
        held.append([model.num_parameters() for model in models._models.values()])
        return fill(models, *arguments)

    monkeypatch.setattr(SpareModels, "fill", tracking)
    evaluate(run, "agreement", limit=2)
    assert held == [[], [0], [0]]


def test_any_other_model_is_freed_before_the_next_is_loaded(tmp_path, monkeypatch):
    run = LocalCheckpoints(tiny.run(tmp_path, kind="bloom"))
    models, load_model = [], _loading.load_model

    def tracking(*arguments):
        assert not any(reference() is not None for reference in models)
        model = load_model(*arguments)
        models.extend([weakref.ref(model), weakref.ref(model.lm_head.weight)])
        return model

    monkeypatch.setattr(_loading, "load_model", tracking)
    assert (evaluate(run, "agreement", limit=2)["status"] == "done").all()
    assert [reference() for reference in models] == [None] * 6
