"""The cuda back end's kernels against float64. With no GPU, Triton's interpreter runs them."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stepgrid.scoring import Backend, Request
from stepgrid.scoring._softmax import Picks
from stepgrid.scoring.backends._reference import as_if_half
from stepgrid.scoring.plan._packing import PackingLimits, pack

from support.cuda import DEVICE

pytest.importorskip("triton")

from stepgrid.scoring.backends import _cuda_head
from stepgrid.scoring.backends._cuda_attention import attend_in_trees
from stepgrid.scoring.backends._cuda_head import SplitSoftmax
from stepgrid.scoring.backends._cuda_products import halves_of_weight, multiply, split

FEW = settings(max_examples=12)


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(DEVICE)


@pytest.mark.parametrize("stored", [torch.float16, torch.bfloat16, torch.float32])
@FEW
@given(
    rows=st.sampled_from([1, 33, 129, 1100]),
    columns=st.sampled_from([1, 70, 130]),
    features=st.sampled_from([1, 24, 64, 150]),
    size=st.sampled_from([1e-20, 1.0, 1e6, 1e25]),
    has_bias=st.booleans(),
)
def test_a_split_product_is_as_exact_as_float32(stored, rows, columns, features, size, has_bias):
    x, weight = (
        size * normal(rows, features) * (5 * normal(rows, 1)).exp2(),
        normal(columns, features, seed=1),
    )
    weight, bias = weight.to(stored), size * normal(columns) if has_bias else None
    found = multiply(split(x, with_low=True), halves_of_weight(weight, with_low=True), bias)
    exact = x.double() @ weight.double().T + (bias.double() if has_bias else 0)
    bound = x.double().abs() @ weight.double().abs().T + exact.abs()
    assert ((found - exact).abs() <= 2**-20 * bound).all()


def test_one_huge_feature_does_not_drown_the_others():
    x, weight = normal(4, 64), normal(8, 64).half()
    x[:, 0], weight[:, 0] = 1e5, 0
    found = multiply(split(x, with_low=True), halves_of_weight(weight, with_low=True), None)
    torch.testing.assert_close(found.double(), x.double() @ weight.double().T, atol=1e-5, rtol=0)


def test_mixed_rounds_just_as_the_reference_does():
    x = normal(50, 40) * (30 * normal(50, 1)).exp2()
    x[3] = 0
    assert torch.equal(split(x, with_low=False).rows(torch.arange(50, device=DEVICE)), as_if_half(x))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("with_low", [True, False])
def test_a_value_that_is_not_finite_spoils_its_row_and_no_other(value, with_low):
    x = normal(3, 20)
    x[1, 4] = value
    found = multiply(split(x, with_low=with_low), halves_of_weight(normal(5, 20), with_low=with_low), None)
    assert found.isfinite().tolist() == [[True] * 5, [False] * 5, [True] * 5]


@FEW
@given(st.sampled_from([1, 40, 140]), st.sampled_from([1, 100, 700]), st.sampled_from([3, 70]), st.booleans())
def test_the_fused_head_gives_the_probabilities_of_float64(positions, words, features, has_bias):
    hidden, weight = normal(positions, features), normal(words, features, seed=1) + 30
    bias = normal(words) if has_bias else None
    exact = hidden.double() @ weight.double().T + (bias if has_bias else 0)
    at = np.arange(positions).repeat(2)
    targets = np.stack([exact.argmax(1).cpu(), np.arange(positions) * 7 % words], 1).ravel()

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(_cuda_head, "_TILES_IN_A_SEGMENT", 2)
        monkeypatch.setattr(_cuda_head, "_WORDS_AT_ONCE", 300)
        softmax = SplitSoftmax(weight, bias, with_low=True)
        picks = Picks.joined_on_cpu([softmax.pick(hidden, at, targets)])
    np.testing.assert_allclose(picks.logprobs(), exact.log_softmax(1).cpu()[at, targets], atol=3e-5)
    assert picks.is_argmax.tolist() == (exact.argmax(1).cpu().numpy()[at] == targets).tolist()


def test_of_equal_words_the_first_is_the_argmax():
    bias = torch.zeros(2500, device=DEVICE)
    bias[[101, 102, 700, 2499]] = 1
    softmax = SplitSoftmax(torch.zeros(2500, 4, device=DEVICE), bias, with_low=True)
    assert softmax.argmax(normal(3, 4)).tolist() == [101] * 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_one_logit_that_is_not_finite_shows(value):
    bias = torch.zeros(300, device=DEVICE)
    bias[177] = value
    assert SplitSoftmax(normal(300, 4), bias, with_low=True).argmax(normal(1, 4)).item() == -1


@FEW
@given(
    sequences=st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=70), min_size=1, max_size=8),
    heads=st.sampled_from([(2, 2), (4, 1)]),
    features=st.sampled_from([(8, 8), (40, 24), (130, 130)]),
    scale=st.sampled_from([None, 1.0]),
)
def test_attention_in_trees_equals_a_dense_mask(sequences, heads, features, scale):
    requests = [Request([0], own) for own in [*sequences, [1, 1], [2, 1]]]
    inputs, _ = pack(requests, PackingLimits(True, 150, 150, 10**6)).batch(slice(None))
    ends = torch.as_tensor(inputs["subtree_ends"], device=DEVICE).long()
    sizes = (heads[0], features[0]), (heads[1], features[0]), (heads[1], features[1])
    tensors = [normal(*ends.shape, *own, seed=seed).transpose(1, 2) for seed, own in enumerate(sizes)]
    exact = Backend(DEVICE).attend_in_trees(ends, *(own.double() for own in tensors), scale)
    torch.testing.assert_close(attend_in_trees(ends, *tensors, scale).double(), exact, atol=3e-5, rtol=0)
