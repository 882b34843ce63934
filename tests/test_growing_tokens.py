import json
import math
import string
import warnings
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepgrid import StepgridWarning, evaluate
from stepgrid.measures import TextLoss
from stepgrid.recipes import GrowingTokens
from stepgrid.recipes._growing import _merging, _text, _trainer
from stepgrid.recipes._growing._vocabulary import Vocabulary

from support import tiny
from support.recipes import logged, sentences


def grown(*merges, across_spaces=False):
    vocabulary = Vocabulary(across_spaces=across_spaces)
    for pair in merges:
        vocabulary.merge(*(vocabulary.ids[part] for part in pair.split("+")))
    return vocabulary


def tokens_of(checkpoint):
    return checkpoint.tokenizer.convert_ids_to_tokens(range(len(checkpoint.tokenizer)))


def test_the_alphabet_is_normalised_and_in_a_fixed_order():
    tokens = grown().tokens
    assert tokens[:6] == "[UNK] [BOS] [EOS] [SEP] [CLS] [MASK]".split()
    assert tokens[6:] == [chr(c) for c in range(32, 127) if chr(c) not in string.ascii_uppercase]
    assert (len(tokens), len(grown(across_spaces=True)), grown().tokenizer().pad_token_id) == (75, 74, 2)


def test_normalising():
    assert (
        _text.normalise(" \u00c7a\u00a0 VA\u2014Stra\u00dfe \u201c\u5317\u201d\t") == 'ca va--strasse "bei "'
    )


@given(st.text(st.sampled_from([*map(chr, [*range(32, 127), *_text._TRANSLITERATED]), "\t", "\u0301"])))
def test_the_tokenizer_normalises_as_the_corpus_was(text):
    normaliser = _text.normaliser(across_spaces=False)
    assert normaliser.normalize_str(text).strip() == _text.normalise(text)


def test_title_lines_are_dropped(shared):
    text = [(shared / "corpora" / "wikitext-2-valid.txt").read_text()]
    with_titles, without = (_text.normalised_lines(text, drop_titles=drop) for drop in (False, True))
    assert len(with_titles) - len(without) == 620


def test_golden_scores():
    ids = np.array([0, 1, 0, 1, 2, 1])
    scores = _merging.association_scores("abc", [(ids[:-1], ids[1:], np.array([0.8, 0.2, 0.6, 0.5, 0.1]))])
    assert scores == pytest.approx({(0, 1): 2.8, (1, 0): 1.0, (1, 2): 1.0, (2, 1): 0.2})


def test_golden_longest_match():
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
    vocabulary, line = grown(), _text.normalise(text)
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


def test_parents_stay_free_and_duplicates_and_unseen_pairs_are_skipped():
    vocabulary = grown("a+b", "b+c")
    a, b, c, ab, bc = map(vocabulary.ids.get, ["a", "b", "c", "ab", "bc"])
    scores = {(a, b): 9, (ab, c): 5, (a, bc): 4, (b, a): 1, (a, c): 1}
    _merging.merge_best(vocabulary, scores, size=200)
    assert vocabulary.tokens[75:] == ["ab", "bc", "abc", "ac", "ba"] and vocabulary.parents[77] == (ab, c)


def test_pair_tables_are_sparse_and_hold_no_zero():
    last = 999_999  # a dense table would take terabytes
    batch = np.array([last, 0], np.int32), np.array([last, 1], np.int32), np.array([0.5, 0])
    assert _merging.association_scores(["a"] * 10**6, [batch]) == {(last, last): 1}


def test_each_round_merges_by_the_present_models_shifted_predictions(kitchen, monkeypatch):
    trainer, seen, merge_best = kitchen.trainer("GrowingTokens", merges=5), [], _merging.merge_best
    monkeypatch.setattr(_merging, "merge_best", lambda *given: (seen.append(given[1]), merge_best(*given)))
    for round_ in range(2):
        for done in range(3):
            trainer.step(done)
        ids, model, sums, counts = trainer._stream.tolist(), trainer.model.eval(), Counter(), Counter()
        tokens = list(trainer._vocabulary.tokens)
        for start in range(0, len(ids) - 1, 32):
            block = ids[start : start + 33]
            chances = model(torch.tensor([block[:-1]])).logits[0].softmax(1).tolist()
            for (a, b), given_a in zip(pairwise(block), chances, strict=True):
                if (tokens[a] + tokens[b]).isalpha():
                    sums[a, b] += given_a[b]
                    counts[b] += 1
        mean = {b: sum(s for pair, s in sums.items() if pair[1] == b) / counts[b] for b in counts}
        expected = {pair: s / mean[pair[1]] for pair, s in sums.items()}
        before = model.get_input_embeddings().weight.detach().clone()
        trainer._grow(round_ + 1)
        trainer._begin_round(round_ + 1)
        assert seen[-1] == pytest.approx(expected, rel=1e-4)
        best = sorted(expected, key=expected.get, reverse=True)[:5]
        assert trainer._vocabulary.tokens == tokens + [tokens[a] + tokens[b] for a, b in best]
        after = trainer.model.get_input_embeddings().weight
        assert torch.equal(after, torch.cat([before, before[torch.tensor(best)].mean(1)]))
        assert trainer.model.lm_head.weight is after and not trainer.optimizer.state


def test_a_sweep_plans_again_for_each_tokenizer_and_gives_the_right_numbers(kitchen, tmp_path):
    grid = kitchen.train(
        "GrowingTokens", tmp_path, steps=30, vocab_update_steps=5, save_steps=99, eval_steps=5, merges=6
    )
    text = (tmp_path / "validation.txt").read_text()
    assert text.split("\n") == [line.lower() for line in sentences(120)[114:]]
    bits = evaluate(grid, TextLoss(tmp_path / "validation.txt"), progress=False)["bits_per_byte"].squeeze()
    sizes = []
    for step in bits["step"].values:
        folder = tmp_path / f"checkpoint-{step}"
        tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
        ids, nats = [tokenizer.bos_token_id, *tokenizer.encode(text)], 0
        for first in range(1, len(ids), 32):
            stop = min(first + 32, len(ids))
            window = torch.tensor(ids[max(0, stop - 33) : stop])
            losses = torch.nn.functional.cross_entropy(
                model(window[None, :-1]).logits[0], window[1:], reduction="none"
            )
            nats += losses[first - stop :].sum().item()
        assert bits.sel(step=step) == pytest.approx(nats / len(text) / math.log(2), abs=1e-5)
        sizes.append(len(tokenizer))
    assert sizes == [75, 75, 81, 87, 93, 99, 105] and bits[-1] < bits[0] - 1
    # The logged figure is of the same text; only its last window has less context.
    assert list(logged(tmp_path, "validation/bits_per_byte").values()) == pytest.approx(bits.values, abs=0.02)
    rates = logged(tmp_path, "train/learning_rate")
    assert rates[1] == rates[6] > rates[4] > rates[5] == rates[10]


@pytest.mark.parametrize("across_spaces", [False, True])
def test_tokens_span_words_only_across_spaces(kitchen, tmp_path, across_spaces):
    grid = kitchen.train("GrowingTokens", tmp_path, across_spaces=across_spaces, merges=60)
    words = " ".join(sentences(120)).lower()
    new = tokens_of(grid[-1])[75:]
    assert all(map(str.isalpha, new)) and any(token not in words for token in new) == across_spaces
    assert (
        (" " in grid[-1].tokenizer.tokenize("a b"))
        == (" " in (tmp_path / "validation.txt").read_text())
        != across_spaces
    )
    assert (tmp_path / "validation-spaced.txt").exists() == across_spaces


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"vocabulary": "characters"}, [75, 75, 75]),
        ({"merges": 4, "max_vocab_size": 80}, [75, 79, 80]),
        ({"vocabulary": "bpe", "max_vocab_size": 100}, [100, 100, 100]),
        ({"vocabulary": "bpe-prefixes", "merges": 8}, [75, 83, 91]),
        ({"vocabulary": "bpe-slices", "growth": "exponential", "max_vocab_size": 90}, [77, 82, 90]),
    ],
)
def test_controls_and_baselines(kitchen, tmp_path, options, sizes):
    grid = kitchen.train("GrowingTokens", tmp_path, **options).sel(step=[3, 6, 8])
    vocabularies = list(map(tokens_of, grid))
    assert list(map(len, vocabularies)) == sizes == [c.model.config.vocab_size for c in grid]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(vocabularies))
    merges = [json.loads(c.tokenizer.backend_tokenizer.to_str())["model"].get("merges", []) for c in grid]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(merges))
    tokenizer = grid[-1].tokenizer
    assert tokenizer.decode(tokenizer.encode("The  c\u00e2t, 42!\nSat.")) == "the cat, 42![BOS]sat."


def test_a_fixed_tokenizer(kitchen, tmp_path):
    grid = kitchen.train("GrowingTokens", tmp_path, tokenizer=kitchen.folder / "causal")
    assert grid[-1].tokenizer.get_vocab() == tiny.tokenizer().get_vocab()
    trainer = kitchen.trainer("GrowingTokens", tokenizer=kitchen.folder / "causal")
    assert trainer._stream.tolist() == [0, *tiny.tokenizer().encode("\n".join(sentences(120)[:114]).lower())]


def test_bpe_equals_the_librarys_whole_or_in_steps(shared):
    text = (shared / "corpora" / "shakespeare.txt").read_text()[:60_000]
    lines = _text.normalised_lines([text, "in 1599, 1599 or 1599"] * 5, drop_titles=False)
    whole, stepwise = (Vocabulary(across_spaces=False, bpe=True) for _ in range(2))
    plain = Tokenizer(models.BPE())
    plain.pre_tokenizer = whole._core().pre_tokenizer
    options = {"min_frequency": 15, "initial_alphabet": whole.tokens[6:], "show_progress": False}
    plain.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=69 + 60, **options))
    _merging.continue_bpe(whole, lines, 75 + 60, 15)
    for size in 95, 115, 135:
        _merging.continue_bpe(stepwise, lines, size, 15)
    assert set(whole.tokens[6:]) == set(plain.get_vocab()) and stepwise.tokens == whole.tokens
    _merging.continue_bpe(whole, lines, 30_000, 15)
    assert len(whole) < 5000 and whole.tokenizer().tokenize("in 1599,") == ["in", "Ġ", "1599", ","]


def test_stepwise_data_and_sizes():
    lines = list(range(25))
    slices, prefixes = (
        [_merging.stepwise_lines(lines, r, 10, disjoint=d) for r in range(10)] for d in (True, False)
    )
    assert all(slices) and [line for part in slices for line in part] == prefixes[-1] == lines
    assert prefixes[:2] == [[0, 1, 2], [0, 1, 2, 3, 4]]
    assert [_merging.stepwise_merges(r, "exponential", 50) for r in range(4)] == [2, 7, 20, 54]


def test_lines_are_drawn_anew_each_round_and_never_held_out_ones(kitchen):
    trainer, drawn = kitchen.trainer("GrowingTokens", lines_per_round=20), {}
    for round_ in range(5):
        drawn[round_] = frozenset(trainer._round_lines(round_))
    assert len(set(drawn.values())) == 5 and {len(lines) for lines in drawn.values()} == {20}
    assert set().union(*drawn.values()).isdisjoint(trainer._validation)


def test_the_defaults():
    recipe = GrowingTokens("corpus.txt")
    with torch.device("meta"):
        model = _trainer.new_model(recipe, grown().tokenizer())
    config, block = model.config, model.transformer.h[0]
    assert (config.n_embd, config.n_layer, config.n_head, block.mlp.c_fc.nf) == (512, 6, 8, 2048)
    assert (config.activation_function, config.attn_pdrop, config.n_positions) == ("gelu", 0.1, 512)
    assert (recipe.learning_rate, recipe.batch_size, recipe.merges) == (1e-4, 16, 50)


def test_steps_alone_make_ten_rounds(kitchen):
    assert list(kitchen.trainer("GrowingTokens", steps=20, vocab_update_steps=None).milestones) == [
        *range(0, 20, 2)
    ]


def test_text_that_the_tokenizer_would_change_brings_a_warning(kitchen, tmp_path):
    grid = kitchen.train("GrowingTokens", tmp_path, across_spaces=True)[-1:]
    with warnings.catch_warnings(action="error", category=StepgridWarning):
        evaluate(grid, TextLoss(tmp_path / "validation.txt"), progress=False)
    with pytest.warns(StepgridWarning, match="bits_per_byte is too low"):
        evaluate(grid, TextLoss(tmp_path / "validation-spaced.txt"), progress=False)
