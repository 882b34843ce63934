"""Places are found and confirmed, and an edit sees true positions on every path."""

import numpy as np
import pytest
import torch

from stepgrid import LocalCheckpoints, evaluate
from stepgrid.measures import Edit
from stepgrid.scoring import CausalScorer, Places, Request, traces
from stepgrid.scoring.likelihood import _gradients, score_with_gradients

from support import architectures, by_hand, tiny
from support.architectures import Trial
from support.by_hand import TEXTS, ids_of, scores_of
from support.edited_architectures import compare_edits, zero

PLACES = "residual", "head", "attention", "mlp"


@pytest.mark.parametrize("kind", by_hand.CAUSAL)
def test_a_trace_has_the_values_of_plain_hooks(kind):
    model, rows = tiny.model(kind), list(map(ids_of, TEXTS))
    [trace] = traces(CausalScorer(model, 128), Places(model), rows, [(place, 1) for place in PLACES])
    for place in PLACES:
        expected = torch.cat([by_hand.values_at(model, place, 1, row) for row in rows])
        assert torch.allclose(trace.values[place, 1], expected, atol=1e-4)
    assert trace.positions.tolist() == [at for row in rows for at in range(len(row))]
    assert trace.rows.tolist() == [number for number, row in enumerate(rows) for _ in row]


@pytest.mark.parametrize(
    ("name", "kind", "refused"),
    [
        ("gpt_neox", "causal", []),  # In packed rows, and in stepgrid's own loop of generation.
        ("bloom", "causal", []),  # Its prompts are padded on the left.
        ("mamba", "causal", ["head", "attention", "mlp"]),  # Nothing but its state says how far it has read.
        ("qwen2_moe", "causal", []),  # Its last matrix is that of only one of the experts.
        ("bitnet", "causal", ["head"]),  # A norm mixes its heads before the projection does.
        ("gemma3n_text", "causal", ["residual", "mlp"]),  # It has four streams.
        ("bert", "masked", []),
        ("albert", "masked", PLACES),
    ],
)
def test_each_place_is_right_or_refused(tmp_path, name, kind, refused):
    findings = compare_edits(architectures.build(name, kind), kind, tmp_path)
    assert {place: found.verdict for place, found in findings.items()} == {
        place: "refused" if place in refused else "agrees" for place in PLACES
    }


def test_weights_of_zero_hide_no_place_and_no_fault():
    model = tiny.model()
    for weight in model.parameters():
        weight.data.zero_()
    assert [Places(model).layers_with(place) for place in PLACES] == [[0, 1]] * 4
    attention = model.gpt_neox.layers[1].attention
    attention.dense = torch.nn.Sequential(Reverses(), attention.dense)  # The heads come in another order.
    assert Places(model).layers_with("head") == [0]


class Reverses(torch.nn.Module):
    def forward(self, values):
        return values.flip(-1)


def test_an_edit_ends_with_its_block_or_its_cell(tmp_path):
    model, seen = tiny.model(), []

    def scores(checkpoint):
        return checkpoint.score(TEXTS).loglikelihoods

    def edits(checkpoint):
        with checkpoint.editing(Edit("mlp", 0, zero)):
            seen.extend([scores(checkpoint), scores_of(checkpoint.model), scores(checkpoint)])
        seen.extend([scores(checkpoint), scores_of(checkpoint.model)])

    def never_leaves(checkpoint):
        seen.append(checkpoint.editing(Edit("mlp", 0, zero)))
        seen[-1].__enter__()

    def afterwards(checkpoint):
        seen.append(scores(checkpoint))

    tasks = {work.__name__: Trial(work) for work in (edits, never_leaves, afterwards)}
    evaluate(LocalCheckpoints(tiny.save(tmp_path, model)), tasks, progress=False)
    with by_hand.ablated(model, mlps=[0]):
        assert np.array(seen[:3]) == pytest.approx(np.tile(scores_of(model), (3, 1)), abs=1e-4)
    assert np.array([*seen[3:5], seen[6]]) == pytest.approx(np.tile(scores_of(model), (3, 1)), abs=1e-4)


def test_layers_below_an_edit_are_computed_once_and_a_pass_takes_many_edits():
    model, rows_seen = tiny.model(), {0: [], 1: []}
    scorer, places = CausalScorer(model, 128), Places(model)
    [trace] = traces(scorer, places, [ids_of(TEXTS[0])], [])
    edits = [Edit("head", 1, lambda values, _, by=by: values * by) for by in range(8)]
    expected = trace.logprobs_under(edits, [3], [5])
    for layer, block in enumerate(model.gpt_neox.layers):
        block.mlp.register_forward_hook(lambda _, inputs, __, at=layer: rows_seen[at].append(len(inputs[0])))
    assert trace.logprobs_under(edits, [3], [5]) == pytest.approx(expected)
    assert rows_seen == {0: [1], 1: [8]}
    assert expected[1] == pytest.approx(trace.logprobs([3], [5]), abs=1e-5)


def test_layers_are_not_skipped_where_one_hands_on_more_than_the_stream():
    model, handed_on = tiny.model(), []
    first, second = (layer.mlp for layer in model.gpt_neox.layers)
    model.gpt_neox.register_forward_pre_hook(lambda *_: handed_on.clear())
    first.register_forward_hook(lambda _, __, output: handed_on.append(output))
    second.register_forward_pre_hook(lambda _, inputs: inputs[0] + sum(handed_on))
    [trace] = traces(CausalScorer(model, 128), Places(model), [ids_of(TEXTS[0])], [])
    unchanged = trace.logprobs_under([Edit("residual", 1, lambda values, _: values)] * 2, [3], [5])
    assert unchanged.ravel() == pytest.approx([trace.logprobs([3], [5])[0]] * 2, abs=1e-5)


def test_gradients_are_the_same_when_the_logits_are_made_in_blocks(monkeypatch):
    model, ids = tiny.model(), ids_of(tiny.TEXT)

    def gradient():
        [logprobs] = score_with_gradients(CausalScorer(model, 128), [Request(ids[:1], ids[1:])], twice=True)
        [first] = torch.autograd.grad(
            logprobs.sum(), weight := model.gpt_neox.embed_in.weight, create_graph=True
        )
        return torch.stack([first, *torch.autograd.grad(first.square().sum(), weight)])

    whole = gradient()
    monkeypatch.setattr(_gradients, "_MOST_LOGITS", 1)
    assert torch.allclose(gradient(), whole, rtol=1e-3, atol=1e-2)
