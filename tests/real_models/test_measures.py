"""Measures on real models, against plain loops."""

import pytest

from stepgrid import HubCheckpoints, PythiaCheckpoints, evaluate
from stepgrid.measures import SpanLoss

from support.any_model import (
    assert_masked_scores_equal_the_plain_loop,
    assert_surprisal_is_summed_over_tokens,
)
from support.inside import Markers, Pieces
from support.losses import span_loss_by_hand


@pytest.mark.parametrize("form", ["original", "l2r"])
def test_berts_pseudo_loglikelihood_equals_the_plain_loop(real, tmp_path, form):
    grid = real(HubCheckpoints("google-bert/bert-base-uncased", revision="main"))
    assert_masked_scores_equal_the_plain_loop(grid, form, tmp_path)


def test_pythias_surprisal_is_summed_over_a_words_tokens(real, tmp_path):
    assert_surprisal_is_summed_over_tokens(real(PythiaCheckpoints(step=1000, seed=0)), tmp_path)


def test_t5s_span_loss_equals_a_plain_loop_and_is_low(real, shared, tmp_path):
    grid = real(HubCheckpoints("google-t5/t5-small", revision="main"))
    (tmp_path / "news.txt").write_text(
        text := min((shared / "corpora/news").iterdir()).read_text("utf-8-sig")
    )
    loss = evaluate(grid, SpanLoss(tmp_path / "news.txt", sequence_length=128))["loss"].item()
    tokens = grid[0].tokenizer.encode(text, add_special_tokens=False)
    assert loss == pytest.approx(
        span_loss_by_hand(grid[0], tokens, 128, Markers(range(32099, 32000, -1), 1, None)), abs=1e-4
    )
    assert loss < 4


@pytest.fixture(
    scope="module", params=["EleutherAI/pythia-14m", "google-bert/bert-base-uncased", "google-t5/t5-small"]
)
def tokenizer(real, request):
    return real(HubCheckpoints(request.param, revision="main"))[0].tokenizer


def test_a_real_vocabulary_loses_its_markers_and_special_tokens(tokenizer):
    pieces = Pieces(tokenizer)
    assert {"cat", "ing"} <= pieces.vocabulary and pieces.vocabulary.isdisjoint(tokenizer.all_special_tokens)
    assert pieces.vocabulary.isdisjoint(["Ġcat", "##ing", "\u2581cat"])


def test_a_real_tokenizer_cuts_words_into_their_own_letters(tokenizer):
    pieces = Pieces(tokenizer)
    house, rare, spaced = pieces.cut(["house", "Enthrallments", "a  house"])
    assert house == [("house", True)] and len(rare) > 1 and "".join(p.text for p in rare) == "Enthrallments"
    assert [piece.text for piece in spaced] == ["a", "house"]
