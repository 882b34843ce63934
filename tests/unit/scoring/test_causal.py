"""The fast scorer against a plain forward pass."""

import gc
import traceback
import weakref

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stepgrid.scoring.likelihood._causal import CausalScorer
from stepgrid.scoring.plan._packing import PackingLimits, pack
from stepgrid.scoring.plan._row_plan import Request

from support import tiny
from support.scoring import assert_plain, questions, run_out_of_memory_above, scorer_of

PATHS = {
    **dict.fromkeys(["gpt_neox", "gpt2", "llama", "olmo2", "gemma2"], "packed"),
    **dict.fromkeys(["mistral", "cohere", "opt"], "packed"),
    **dict.fromkeys(["bloom", "mamba", "mpt", "gpt_neo"], "padded"),
}
# Few distinct ids, so that sequences often share prefixes; on both sides of a block's edge.
tokens = st.lists(st.sampled_from([0, 5, 511, 512, 699]), min_size=1, max_size=12)
requests = st.lists(st.builds(Request, tokens, tokens), min_size=1, max_size=12)


@pytest.mark.parametrize("lively", [True, False], ids=["trained", "at step 0"])
@pytest.mark.parametrize("kind", PATHS)
def test_each_architecture_equals_a_plain_pass(kind, lively):
    # The epsilon makes this an architecture that has not been confirmed before.
    scorer = CausalScorer(tiny.model(kind, lively=lively, layer_norm_eps=1e-5 + lively * 1e-7), 64)
    assert scorer.path == PATHS[kind]
    assert_plain(scorer, questions())


@pytest.mark.parametrize("kind", ["gpt_neox", "gemma2", "bloom"])
@settings(max_examples=40)
@given(requests)
@example([Request([5], [5])])
@example([Request([5, 0], [512, 5])] * 3)
@example([Request([5], [0]), Request([5], [0, 699]), Request([5, 0, 699], [5] * 12)])
def test_any_requests_equal_a_plain_pass(kind, asked):
    assert_plain(scorer_of(kind), asked)


@given(requests, st.booleans(), st.integers(1, 24), st.integers(1, 500))
def test_every_scored_token_sees_exactly_its_own_prefix(asked, branches, window, parity):
    plan = pack(asked, PackingLimits(branches, 24, window, parity))
    seen = []
    for row in range(len(plan.widths)):
        inputs, scored = plan.batch(slice(row, row + 1))
        ids, width = inputs["input_ids"][0], plan.widths[row]
        ends = inputs.get("subtree_ends", np.full((1, width), width))[0]
        mask = np.tri(width, dtype=bool) & (np.arange(width)[:, None] < ends)
        depths = inputs.get("position_ids", np.arange(width)[None])[0]
        assert width <= 24
        assert "subtree_ends" not in inputs or (branches and depths.max() < window)
        for column in np.flatnonzero(scored[0]):
            assert depths[mask[column]].tolist() == list(range(depths[column] + 1))
            seen.append(ids[mask[column]].tolist())
    found = plan.predictions
    got = [(seen[found.positions[i]], found.targets[i]) for i in found.of_token]
    assert got == [([*c, *k[:i]], k[i]) for c, k in asked for i in range(len(k))]


def test_a_shared_context_is_computed_once():
    context = list(range(1, 41))
    plan = scorer_of("gpt_neox").plan([Request(context, [choice, 9]) for choice in range(4)])
    assert len(plan.tokens) == 40 + 4


@pytest.mark.parametrize("batch_size", [1, 3])
def test_batch_size_is_an_upper_limit(batch_size):
    scorer, rows = CausalScorer(tiny.model(), 64, batch_size=batch_size), []
    scorer.model.get_input_embeddings().register_forward_pre_hook(lambda _, x: rows.append(len(x[0])))
    assert_plain(scorer, questions())
    assert max(rows) == batch_size


def test_many_tiles_and_a_head_with_a_bias_equal_a_plain_pass():
    model = tiny.model()
    model.lm_head.bias = torch.nn.Parameter(torch.linspace(-3, 3, tiny.VOCABULARY))
    scorer = CausalScorer(model, 64)
    scorer.batch_limits.block_rows, scorer.batch_limits.tokens = 16, 100
    assert_plain(scorer, questions(30))


def test_greedy_continuations_are_recognised():
    scorer = scorer_of("gpt_neox")
    best = scorer.model.generate(torch.tensor([[5, 6]]), max_new_tokens=5, do_sample=False)[0, 2:].tolist()
    scores = assert_plain(scorer, [Request([5, 6], best), Request([5, 6], [*best[:-1], best[-1] ^ 1])])
    assert scores.greedy.tolist() == [True, False]


def test_equal_logits_make_only_the_first_word_greedy():
    model = tiny.model()
    model.lm_head.weight.data.zero_()
    scores = assert_plain(CausalScorer(model, 64), [Request([5], [word]) for word in (0, 1, 512)])
    assert scores.greedy.tolist() == [True, False, False]


def test_a_long_sequence_does_not_change_the_rope_of_short_ones():
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 12, "rope_theta": 1e4}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
    assert_plain(CausalScorer(tiny.model("llama", rope_parameters=rope), 64), questions())


def test_scores_are_the_same_without_onednn(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert_plain(CausalScorer(tiny.model(), 64), questions())


def test_the_model_is_left_as_it_was():
    model = tiny.model("gpt2")
    assert_plain(CausalScorer(model, 64), questions(2))
    model(torch.tensor([[1, 2]])).logits.sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_running_out_of_memory_shrinks_the_batch_and_goes_on():
    scorer = CausalScorer(tiny.model(), 64)
    run_out_of_memory_above(scorer.model, 64)
    assert_plain(scorer, questions())
    assert scorer.batch_limits.tokens <= 64


def test_a_failed_batch_is_let_go_before_the_cache_is_emptied(monkeypatch):
    scorer, failed, were_alive = CausalScorer(tiny.model(), 64), [], []

    def fail_once(_, __, output):
        if not failed:
            failed.append(weakref.ref(output))
            raise torch.OutOfMemoryError("out of memory")

    scorer.model.get_input_embeddings().register_forward_hook(fail_once)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: were_alive.append(failed[0]() is not None))
    gc.disable()  # The retry cannot wait for a collection.
    try:
        assert_plain(scorer, questions())
    finally:
        gc.enable()
    assert were_alive == [False]


def test_a_forward_pass_is_at_most_six_frames_below_the_caller():
    scorer, stacks = CausalScorer(tiny.model(), 64), []
    scorer.model.register_forward_pre_hook(lambda *_: stacks.append(traceback.extract_stack()))
    scorer.score(scorer.plan(questions()))
    assert max(sum("stepgrid/scoring/" in frame.filename for frame in stack) for stack in stacks) <= 6


def test_running_out_of_memory_with_one_sequence_is_an_error(refused):
    scorer = CausalScorer(tiny.model(), 64)
    run_out_of_memory_above(scorer.model, 2)
    with refused("even with one sequence", RuntimeError):
        scorer.score(scorer.plan(questions()))


def test_ids_past_the_vocabulary_are_named(refused):
    scorer = scorer_of("gpt_neox")
    with refused("id 700 is outside the model's vocabulary of 700"):
        scorer.score(scorer.plan([Request([1], [700])]))
