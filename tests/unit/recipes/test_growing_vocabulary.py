"""The vocabulary that GrowingTokens grows, and the model that it starts with."""

import string

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stepgrid.recipes import GrowingTokens
from stepgrid.recipes._growing import _merging, _trainer, _vocabulary
from stepgrid.recipes._growing._vocabulary import Vocabulary


def grown(*merges, across_spaces=False):
    vocabulary = Vocabulary(across_spaces=across_spaces)
    for pair in merges:
        vocabulary.merge(*(vocabulary.ids[part] for part in pair.split("+")))
    return vocabulary


def test_the_alphabet_is_normalised_and_in_a_fixed_order():
    tokens = grown().tokens
    assert tokens[:6] == "[UNK] [BOS] [EOS] [SEP] [CLS] [MASK]".split()
    assert tokens[6:] == [chr(c) for c in range(32, 127) if chr(c) not in string.ascii_uppercase]
    assert (len(tokens), len(grown(across_spaces=True)), grown().tokenizer().pad_token_id) == (75, 74, 2)


def test_normalising_gives_lower_case_ascii_with_single_spaces():
    assert (
        _vocabulary.normalise(" \u00c7a\u00a0 VA\u2014Stra\u00dfe \u201c\u5317\u201d\t")
        == 'ca va--strasse "bei "'
    )


@given(st.text(st.sampled_from([*map(chr, [*range(32, 127), *_vocabulary._TRANSLITERATED]), "\t", "\u0301"])))
def test_the_tokenizer_normalises_as_the_corpus_was(text):
    normaliser = _vocabulary.normaliser(across_spaces=False)
    assert normaliser.normalize_str(text).strip() == _vocabulary.normalise(text)


def test_association_scores_have_their_golden_values():
    ids = np.array([0, 1, 0, 1, 2, 1])
    scores = _merging.association_scores("abc", [(ids[:-1], ids[1:], np.array([0.8, 0.2, 0.6, 0.5, 0.1]))])
    assert scores == pytest.approx({(0, 1): 2.8, (1, 0): 1.0, (1, 2): 1.0, (2, 1): 0.2})


def test_the_tokenizer_takes_the_longest_match():
    vocabulary = grown("a+b")
    vocabulary.tokens.append("bcd")
    vocabulary.ids["bcd"] = 76
    assert vocabulary.tokenizer().tokenize("abcd") == ["ab", "c", "d"]
    assert vocabulary.tokenizer().tokenize("Bc bcd\x01\n a") == ["b", "c", " ", "bcd", "[UNK]", "[BOS]", "a"]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), max_size=20),
    st.text("abc .-]\\", max_size=40),
)
def test_encoding_equals_a_plain_longest_match(picks, text):
    vocabulary, line = grown(), _vocabulary.normalise(text)
    for pick in picks:
        words = [vocabulary.ids[token] for token in vocabulary.tokens if set(token) <= set("abc")]
        vocabulary.merge(*(words[number % len(words)] for number in pick))
    expected, rest = [1], line
    while rest:
        token = max(filter(rest.startswith, vocabulary.tokens), key=len)
        expected.append(vocabulary.ids[token])
        rest = rest[len(token) :]
    tokenizer = vocabulary.tokenizer()
    assert vocabulary.encode([line]) == [expected] == [tokenizer.encode(f"\n{line}")]
    assert tokenizer.decode(expected[1:]) == line


def test_merging_keeps_parents_free_and_skips_duplicates_and_unseen_pairs():
    vocabulary = grown("a+b", "b+c")
    a, b, c, ab, bc = map(vocabulary.ids.get, ["a", "b", "c", "ab", "bc"])
    scores = {(a, b): 9, (ab, c): 5, (a, bc): 4, (b, a): 1, (a, c): 1}
    _merging.merge_best(vocabulary, scores, size=200)
    assert vocabulary.tokens[75:] == ["ab", "bc", "abc", "ac", "ba"] and vocabulary.parents[77] == (ab, c)


def test_pair_tables_are_sparse_and_hold_no_zero():
    last = 999_999  # a dense table would take terabytes
    batch = np.array([last, 0], np.int32), np.array([last, 1], np.int32), np.array([0.5, 0])
    assert _merging.association_scores(["a"] * 10**6, [batch]) == {(last, last): 1}


def test_stepwise_data_comes_in_slices_or_growing_prefixes():
    lines = list(range(25))
    slices, prefixes = (
        [_merging.stepwise_lines(lines, r, 10, disjoint=d) for r in range(10)] for d in (True, False)
    )
    assert all(slices) and [line for part in slices for line in part] == prefixes[-1] == lines
    assert prefixes[:2] == [[0, 1, 2], [0, 1, 2, 3, 4]]


def test_stepwise_merges_can_grow_exponentially():
    assert [_merging.stepwise_merges(r, "exponential", 50) for r in range(4)] == [2, 7, 20, 54]


def test_the_default_model_has_its_documented_shape():
    recipe = GrowingTokens("corpus.txt")
    with torch.device("meta"):
        model = _trainer.new_model(recipe, grown().tokenizer())
    config, block = model.config, model.transformer.h[0]
    assert (config.n_embd, config.n_layer, config.n_head, block.mlp.c_fc.nf) == (512, 6, 8, 2048)
    assert (config.activation_function, config.attn_pdrop, config.n_positions) == ("gelu", 0.1, 512)


def test_the_training_options_have_their_documented_defaults():
    recipe = GrowingTokens("corpus.txt")
    assert (recipe.learning_rate, recipe.batch_size, recipe.merges) == (1e-4, 16, 50)


def test_lines_are_drawn_anew_each_round_and_never_held_out_ones(kitchen):
    trainer, drawn = kitchen.trainer("GrowingTokens", lines_per_round=20), {}
    for round_ in range(5):
        drawn[round_] = frozenset(trainer._round_lines(round_))
    assert len(set(drawn.values())) == 5 and {len(lines) for lines in drawn.values()} == {20}
    assert set().union(*drawn.values()).isdisjoint(trainer._validation)


def test_steps_alone_make_ten_rounds(kitchen):
    assert list(kitchen.trainer("GrowingTokens", steps=20, vocab_update_steps=None).milestones) == [
        *range(0, 20, 2)
    ]
