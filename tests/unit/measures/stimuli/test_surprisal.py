"""The surprisal of words, against a plain loop."""

from support.any_model import assert_surprisal_is_summed_over_tokens


def test_surprisal_is_summed_over_a_words_tokens(run, tmp_path):
    assert_surprisal_is_summed_over_tokens(run[:1], tmp_path)
