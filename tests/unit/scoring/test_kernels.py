"""The compiled head and the choice of kernels, against plain arithmetic in float64."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stepgrid.scoring import Decoding, generate
from stepgrid.scoring._batch_limits import BatchLimits
from stepgrid.scoring._softmax import BlockSoftmax, in_blocks
from stepgrid.scoring.backends import FusedSoftmax, _autotune, _cpu, _cpu_head, _onednn
from stepgrid.scoring.likelihood._causal import CausalScorer

from support import tiny
from support.scoring import assert_plain, questions, written_alone

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
KINDS = [
    pytest.param(FusedSoftmax, marks=needs_compiler, id="fused"),
    pytest.param(
        lambda *head: in_blocks(*head, BatchLimits.suited_to(torch.device("cpu"), None), _onednn.linear),
        id="in blocks",
    ),
]


@pytest.fixture
def compiled_afresh():
    def forget():
        _autotune.compiled.cache_clear()
        _cpu_head._is_the_faster.cache_clear()

    forget()
    yield
    forget()


def read_picks(parts):
    [picks] = parts
    return picks.logprobs().numpy(), picks.is_argmax.numpy()


def assert_exact(make, positions, words, features, scale, has_bias):
    chance = torch.Generator().manual_seed(positions)
    hidden, weight = (torch.randn(rows, features, generator=chance) for rows in (positions, words))
    weight, bias = weight * scale + 3, torch.randn(words, generator=chance) if has_bias else None
    exact = torch.nn.functional.linear(
        hidden.double(), weight.double(), None if bias is None else bias.double()
    )
    at = np.arange(positions).repeat(2)
    targets = (
        torch.stack([exact.argmax(1), torch.randint(words, (positions,), generator=chance)], 1)
        .ravel()
        .numpy()
    )

    softmax = make(weight, bias)
    logprobs, is_argmax = read_picks([softmax.pick(hidden, at, targets)])
    np.testing.assert_allclose(
        logprobs, exact.log_softmax(1)[at, targets], rtol=2e-6, atol=1e-5 * (1 + 3 * scale)
    )
    assert is_argmax.tolist() == (exact.argmax(1).numpy()[at] == targets).tolist()
    assert softmax.argmax(hidden).tolist() == exact.argmax(1).tolist()


@pytest.mark.parametrize("make", KINDS)
@given(
    st.integers(1, 600),
    st.integers(1, 3000),
    st.integers(1, 70),
    st.sampled_from([0.05, 1, 20]),
    st.booleans(),
)
def test_log_probabilities_and_argmaxes_are_those_of_float64(
    make, positions, words, features, scale, has_bias
):
    assert_exact(make, positions, words, features, scale, has_bias)


@needs_compiler
@pytest.mark.parametrize("flag", ["-march=x86-64", "-march=sandybridge"])
def test_the_kernel_is_right_for_other_processors(monkeypatch, compiled_afresh, flag):
    monkeypatch.setattr(_autotune, "_FLAGS", [*_autotune._FLAGS, flag])
    if not _autotune.compiled("_cpu_head.c"):
        pytest.skip("this is no x86 processor")
    assert_exact(FusedSoftmax, 70, 1000, 33, 1, True)
    assert_attention_is_exact(600, (4, 2), (32, 13), 1)


def assert_attention_is_exact(width, heads, features, size):
    torch.manual_seed(width)
    query = size * torch.randn(1, heads[0], 7, features[0])
    keys, values = (torch.randn(3, heads[1], width, own) for own in features)
    key_owners, slots, columns = (
        torch.randint(-1, 3, (3, width)),
        torch.randint(3, (7,)),
        torch.randint(width, (7,)),
    )
    owners = key_owners[slots, columns].clamp(min=0)
    found = _cpu.attend_in_cache((key_owners, slots, columns, owners), query, keys, values, None)

    for token, (slot, column, owner) in enumerate(zip(slots, columns, owners, strict=True)):
        seen = torch.isin(key_owners[slot, : column + 1], torch.tensor([-1, owner])).nonzero()[:, 0]
        own = query[0, :, token, None], keys[slot][:, seen], values[slot][:, seen]
        exact = torch.nn.functional.scaled_dot_product_attention(*(x.double() for x in own), enable_gqa=True)
        torch.testing.assert_close(found[0, token].double(), exact[:, 0], atol=3e-6 * size, rtol=0)


@needs_compiler
@settings(max_examples=25)
@given(
    st.integers(1, 1200),
    st.sampled_from([(1, 1), (6, 2)]),
    st.sampled_from([(32, 32), (5, 19)]),
    st.sampled_from([1, 100]),
)
def test_attention_over_the_cache_is_that_of_float64(width, heads, features, size):
    assert_attention_is_exact(width, heads, features, size)


@pytest.mark.parametrize("make", KINDS)
def test_many_unlikely_words_are_not_lost_beside_a_likely_one(make):
    bias = torch.full((50_000,), -17.0)
    bias[0] = 0
    logprobs, _ = read_picks(
        [make(torch.zeros(50_000, 4), bias).pick(torch.ones(4096, 4), *np.zeros((2, 1), int))]
    )
    assert logprobs[0] == pytest.approx(-np.log1p(49_999 * np.exp(-17)), abs=3e-5)


@pytest.mark.parametrize("make", KINDS)
def test_of_equal_words_the_first_is_the_argmax(make):
    bias = torch.zeros(5000)
    bias[[101, 102, 700, 4999]] = 1
    assert make(torch.zeros(5000, 4), bias).argmax(torch.ones(3, 4)).tolist() == [101] * 3


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_one_logit_that_is_not_finite_shows_in_every_score(make, value):
    bias = torch.zeros(1000)
    bias[777] = value
    softmax, hidden = make(torch.ones(1000, 4), bias), torch.ones(1, 4)
    assert not np.isfinite(read_picks([softmax.pick(hidden, *np.zeros((2, 1), int))])[0]).any()
    assert softmax.argmax(hidden).item() == -1


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_nothing_needs_a_compiler(monkeypatch, compiled_afresh, compiler):
    monkeypatch.setenv("CC", compiler)
    scorer = CausalScorer(tiny.model(), 64)
    assert isinstance(scorer.softmax, BlockSoftmax)
    assert_plain(scorer, questions())
    decoding, prompts = Decoding(6, 0, lambda _: False, {"do_sample": True}, 0), [[5, 6], [5, 6], [7]]
    assert generate(scorer, prompts, decoding) == written_alone(scorer.model, prompts, decoding)


@pytest.mark.parametrize("kind", ["gpt_neox", "gpt2"])
@pytest.mark.parametrize("onednn", [True, False])
def test_either_library_of_products_gives_the_plain_scores(monkeypatch, kind, onednn):
    monkeypatch.setattr(_onednn, "_onednn_is_the_faster", lambda _: onednn and _onednn._onednn_works())
    assert_plain(CausalScorer(tiny.model(kind), 64), questions())


@pytest.mark.parametrize(("seconds", "wins"), [(0.5, True), (0.95, False)])
def test_a_rival_must_be_clearly_faster_and_is_timed_only_once(hub, monkeypatch, seconds, wins):
    monkeypatch.setattr(_autotune, "_seconds", lambda call: call())
    assert _autotune.rival_wins("race", lambda: (lambda: 1, lambda: seconds)) is wins
    assert _autotune.rival_wins("race", pytest.fail) is wins
