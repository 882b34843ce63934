"""Attention heads' scores."""

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.measures import HeadScores, WeightStats

from support import internals, tiny
from support.measures import seen_by_measure
from support.reference import token_logprobs

MEASURE = HeadScores(length=6, sequences=5, seed=3)


@pytest.mark.parametrize("kind", [*internals.ARCHITECTURES, "bloom", "gpt_neo", "gemma2"])
def test_scores_equal_a_plain_loop(kind, run_of, out):
    grid = run_of(kind)[:1]
    metrics, arrays = internals.measured(grid, MEASURE, out, batch_size=2)
    before, after = ([1], [0]) if kind == "bert" else ([0], [])
    rows = [[*before, *own, *own, *after] for own in MEASURE._draw(grid[0]).tolist()]
    for name, expected in internals.head_scores(grid[0].model, rows, 6).items():
        assert arrays[name].sizes == {"step": 1, "layer": 2, "head": 4}
        np.testing.assert_allclose(arrays[name][0], expected, atol=1e-6)
        assert metrics[name] == pytest.approx(expected.max(), abs=1e-6)


def test_the_second_copys_loss_leaves_out_its_first_token(run_of, out):
    grid = run_of("gpt2")[:1]
    metrics, _ = internals.measured(grid, MEASURE, out)
    losses = -np.array(
        [token_logprobs(grid[0].model, [0], own + own)[0] for own in MEASURE._draw(grid[0]).tolist()]
    )
    assert metrics["first_copy_loss"] == pytest.approx(losses[:, :6].mean(), abs=1e-5)
    assert metrics["second_copy_loss"] == pytest.approx(losses[:, 7:].mean(), abs=1e-5)


def test_tokens_are_neither_special_nor_padding_rows(run_of):
    checkpoint = run_of("gpt2")[0]
    drawn = HeadScores(length=50, sequences=400)._draw(checkpoint)
    assert set(drawn.ravel()) == set(range(3, len(checkpoint.tokenizer)))


@pytest.mark.parametrize("kind", [*internals.ARCHITECTURES, "bloom", "gpt_neo", "opt", "mpt", "t5"])
def test_attention_is_reduced_to_what_the_whole_weights_give(kind, run_of):
    def both_ways(checkpoint):
        [whole] = checkpoint.layers([[5, 6, 7, 8]], attention=True)
        [reduced] = checkpoint.layers([[5, 6, 7, 8]], attention=lambda weights: weights[..., :1] * 2)
        return torch.stack(whole.attentions)[..., :1] * 2, torch.stack(reduced.attentions)

    torch.testing.assert_close(*seen_by_measure(run_of(kind), both_ways))


@pytest.mark.parametrize("kind", internals.ARCHITECTURES)
def test_each_layers_attention_is_reduced_before_the_next_layer_runs(kind, run_of):
    def order_of_events(checkpoint):
        events = []
        layers = next(own for own in checkpoint.model.modules() if isinstance(own, torch.nn.ModuleList))
        with layers[1].register_forward_pre_hook(lambda *_: events.append("layer 1")):
            list(checkpoint.layers([[5, 6]], attention=lambda weights: events.append("reduce") or weights[0]))
        return events

    assert seen_by_measure(run_of(kind), order_of_events) == ["reduce", "layer 1", "reduce"]


@pytest.mark.filterwarnings("ignore::stepgrid.StepgridWarning")
def test_a_model_with_no_attention_fails_this_task_alone(run_of):
    cells = evaluate(run_of("mamba")[:1], [MEASURE, WeightStats()]).squeeze()
    assert cells["status"].values.tolist() == ["failed", "done"]
    assert "mamba model, which has no attention heads" in cells["error"].values[0]


def test_rows_that_do_not_fit_are_refused(tmp_path, refused):
    with refused("Two copies of 64 tokens make a row of 129, but .* takes at most 128. Lower length"):
        evaluate(LocalCheckpoints(tiny.run(tmp_path, [1])), HeadScores(length=64))


def test_a_hybrid_models_heads_keep_their_layers_numbers(tmp_path, out, monkeypatch):
    layers = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
    monkeypatch.setitem(tiny.CONFIGS, "lfm2", tiny.CONFIGS["llama"] | layers)
    _, arrays = internals.measured(LocalCheckpoints(tiny.run(tmp_path / "run", [1], "lfm2")), MEASURE, out)
    assert arrays["layer"].values.tolist() == [1]
