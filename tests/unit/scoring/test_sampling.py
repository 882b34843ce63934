"""One random number a token, against the distribution that transformers samples from."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stepgrid.scoring.generation._sampling import Sampler, random_numbers


@given(
    st.sampled_from([7, 700, 20_011]),
    st.sampled_from([0, 1, 5, 50]),
    st.sampled_from([1.0, 0.8]),
    st.sampled_from([1e-6, 0.5]),
)
def test_leaving_words_out_early_changes_no_draw(words, top_k, top_p, coarseness):
    chance, sampler = torch.Generator().manual_seed(words), Sampler(top_k=top_k, top_p=top_p)
    logits = (3 * torch.randn(20, words, generator=chance) / coarseness).round() * coarseness
    logits[0, -1] += 20  # The last words fill no whole block.
    numbers = torch.rand(20, generator=chance)
    assert torch.equal(sampler.draw(logits, numbers), sampler.draw(logits, numbers, may_wait=False))


def test_words_are_drawn_as_often_as_they_should_be():
    logits = torch.tensor([0.1, 0.2, 0.05, 0.4, 0.25]).log().expand(20_000, -1)
    numbers = torch.tensor(np.concatenate([random_numbers(1, prompt, 100) for prompt in range(200)]))
    shares = Sampler(top_k=3).draw(logits, numbers).bincount() / len(numbers)
    assert shares.tolist() == pytest.approx([0, 0.2 / 0.85, 0, 0.4 / 0.85, 0.25 / 0.85], abs=0.01)


@pytest.mark.parametrize(("number", "word"), [(0.0, 1), (1 - 2**-24, 2)])
def test_a_word_with_no_chance_is_never_drawn(number, word):
    logits = torch.tensor([[-torch.inf, 0, 0.3, -torch.inf]])
    assert Sampler().draw(logits, torch.tensor([number])).item() == word


def test_neighbouring_seeds_share_no_numbers():
    assert not set(random_numbers(1, 1, 20)) & set(random_numbers(2, 0, 20))
