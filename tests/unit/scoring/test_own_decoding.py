"""stepgrid's own loop of generation, against transformers' loop on one prompt at a time."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stepgrid.scoring import Backend, _attention
from stepgrid.scoring.generation import _generation, _kv_cache, _rows
from stepgrid.scoring.generation._generation import Decoding, generate
from stepgrid.scoring.likelihood._causal import CausalScorer

from support import tiny
from support.scoring import written_alone as alone

GREEDY = {"do_sample": False}
SAMPLED = [
    {"do_sample": True},
    {"do_sample": True, "temperature": 0.7, "top_p": 0.9},
    {"do_sample": True, "top_k": 0, "min_p": 0.05},
    {"do_sample": True, "top_k": 3},
]
model_of = cache(tiny.model)


def by_own_loop(scorer, prompts, decoding):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(_generation, "_with_transformers", None)
        return generate(scorer, prompts, decoding)


@pytest.fixture
def passes(monkeypatch):
    """The number of tokens in each forward pass."""
    sizes, forward = [], _kv_cache.KVCache._forward

    def counting(cache, inputs, *others, **options):
        sizes.append(inputs.shape[1])
        return forward(cache, inputs, *others, **options)

    monkeypatch.setattr(_kv_cache.KVCache, "_forward", counting)
    return sizes


def confirmed_scorer(model, decoding, passes):
    generate(scorer := CausalScorer(model, 128), [[1]], decoding)
    passes.clear()
    return scorer


@st.composite
def prompt_lists(draw):
    """Many start alike or are equal, and many repeat themselves."""
    pieces = draw(st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=9), min_size=1, max_size=3))
    prompt = st.lists(st.sampled_from(pieces), min_size=1, max_size=5).map(
        lambda own: [t for p in own for t in p]
    )
    return draw(st.lists(prompt, min_size=1, max_size=12))


@pytest.mark.parametrize("kind", ["gpt_neox", "gpt2", "llama", "cohere", "opt"])
@settings(max_examples=15)
@given(
    prompts=prompt_lists(),
    options=st.sampled_from([GREEDY] * 3 + SAMPLED),
    new_tokens=st.integers(1, 16),
    budget=st.tuples(
        st.sampled_from([None, 1, 3]), st.sampled_from([5, 40, 2048]), st.sampled_from([0, 160])
    ),
    cached_tokens=st.sampled_from([1, 150, 10_000]),
    stop=st.sampled_from([7, 1000]),
)
def test_it_writes_what_transformers_writes(kind, prompts, options, new_tokens, budget, cached_tokens, stop):
    backend = Backend(torch.device("cpu")) if new_tokens % 2 else None  # With a mask, or with the kernel.
    scorer = CausalScorer(model_of(kind), 128, backend=backend)
    scorer.batch_limits.rows, scorer.batch_limits.tokens, scorer.batch_limits.padding = budget
    scorer.batch_limits.cached_tokens = cached_tokens
    decoding = Decoding(new_tokens, 0, lambda row: row[-1] % stop == 0, options, 5)
    assert by_own_loop(scorer, prompts, decoding) == alone(scorer.model, prompts, decoding)


def test_a_row_that_repeats_itself_takes_few_passes(passes):
    decoding, prompts = Decoding(100, 0, lambda _: False, GREEDY, 0), [[5, 6], [7, 8, 9], [30]]
    model = tiny.model("gpt2", lively=False)
    assert by_own_loop(confirmed_scorer(model, decoding, passes), prompts, decoding) == alone(
        model, prompts, decoding
    )
    assert len(passes) < 25


def test_a_wrong_draft_changes_nothing(monkeypatch):
    decoding, prompts, model = (
        Decoding(20, 0, lambda _: False, GREEDY, 0),
        [[5, 6], [7, 8, 9]],
        model_of("llama"),
    )
    expected = alone(model, prompts, decoding)

    def half_right(texts, rows, lengths, most):
        whole = {prompt[0]: prompt + row for prompt, row in zip(prompts, expected, strict=True)}
        for row, length, count in zip(rows, lengths, np.minimum(most, 5), strict=True):
            rest = whole[texts[row, 0]][length:]
            texts[row, length : length + count] = [*rest[:2], 3, *rest[3:5]][:count]
        return np.minimum(most, 5)

    monkeypatch.setattr(_rows, "write_drafts", half_right)
    assert by_own_loop(CausalScorer(model, 128), prompts, decoding) == expected


@pytest.mark.parametrize("options", [GREEDY, SAMPLED[0]], ids=["greedy", "sampled"])
def test_a_start_that_prompts_share_is_read_once(passes, options):
    decoding, start = Decoding(1, 0, lambda _: False, options, 0), list(range(1, 61))
    scorer = confirmed_scorer(model_of("gpt_neox"), decoding, passes)
    by_own_loop(scorer, [[*start, 100 + number // 2, 7] for number in range(20)], decoding)
    assert sum(passes) <= len(start) + 10 + 20


def test_a_finished_row_is_read_no_further(passes):
    decoding = Decoding(30, 0, lambda row: row[-1] % 3 == 0, SAMPLED[0], 0)
    written = by_own_loop(confirmed_scorer(model_of("gpt_neox"), decoding, passes), [[5]] * 20, decoding)
    assert sum(passes) == sum(map(len, written)) < 300


@pytest.mark.parametrize(
    "options", [GREEDY, {"do_sample": False, "cache_implementation": "static", "min_new_tokens": 1}]
)
def test_the_cache_keeps_to_its_budget_after_a_long_task(monkeypatch, options):
    scorer, sizes = CausalScorer(tiny.model("llama"), 128, backend=Backend(torch.device("cpu"))), []
    scorer.batch_limits.cached_tokens = 200
    generate(scorer, [list(range(1, 100))], Decoding(20, 0, lambda _: False, options, 0))
    attention = torch.nn.functional.scaled_dot_product_attention

    def noting(query, keys, *others, **more):
        whole = keys if keys._base is None else keys._base
        sizes.append(whole.numel() // (keys.shape[1] * keys.shape[3]))
        return attention(query, keys, *others, **more)

    monkeypatch.setattr(_attention, "scaled_dot_product_attention", noting)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noting)
    generate(scorer, [[number, 2] for number in range(1, 100)], Decoding(2, 0, lambda _: False, options, 0))
    assert 100 < max(sizes) <= 200


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_takes_the_loop_too(dtype):
    model, prompts = tiny.model().to(dtype), [[5, 6], [7, 8, 9]]
    written = by_own_loop(CausalScorer(model, 128), prompts, Decoding(6, 0, lambda _: False, GREEDY, 0))
    for prompt, row in zip(prompts, written, strict=True):
        logits = model(torch.tensor([prompt + row[:-1]])).logits[0, len(prompt) - 1 :]
        assert (logits.amax(1) - logits[range(6), row]).max() < 0.1


def test_python_is_asked_only_about_words_that_may_end_a_row():
    words, rows, model = [], [], model_of("gpt_neox")

    def finished(row):
        rows.append(row)
        return len(row) > 3 and row[-1] % 20 == 0

    decoding = Decoding(40, 0, finished, SAMPLED[0], 0, lambda word: words.append(word) or word % 20 == 0)
    written = by_own_loop(CausalScorer(model, 128), [[5]] * 12, decoding)
    assert len(words) == len(set(words)) and {row[-1] % 20 for row in rows} == {0}
    assert written == alone(model, [[5]] * 12, decoding)


def test_words_that_tie_for_the_last_place_are_all_sampled_from():
    model, decoding = tiny.model(), Decoding(8, 0, lambda _: False, SAMPLED[0], 0)
    model.get_output_embeddings().weight.data.zero_()
    assert generate(CausalScorer(model, 128), [[5], [6]], decoding) == alone(model, [[5], [6]], decoding)


@pytest.mark.parametrize(
    ("kind", "changes", "options"),
    [
        ("mistral", {"sliding_window": 16}, GREEDY),
        ("gemma2", {"sliding_window": 64, "attn_logit_softcapping": 0.5}, GREEDY),
        ("gpt_neox", {}, GREEDY | {"repetition_penalty": 3.0}),
        ("gpt_neox", {}, SAMPLED[0] | {"typical_p": 0.5}),
        ("gpt_neox", {}, SAMPLED[0] | {"epsilon_cutoff": 0.02, "repetition_penalty": 3.0}),
        ("gpt_neox", {}, SAMPLED[0] | {"eta_cutoff": 0.2, "top_h": 0.9}),
        ("bloom", {}, SAMPLED[1]),
        ("gpt_neox", {}, GREEDY | {"num_beams": 2}),
    ],
)
def test_what_it_does_not_cover_is_left_to_transformers(kind, changes, options):
    model, prompts = tiny.model(kind, **changes), [[5, 6], list(range(1, 30))]
    decoding = Decoding(8, 0, lambda _: False, options, 0)
    assert generate(CausalScorer(model, 128), prompts, decoding) == alone(model, prompts, decoding)
