"""Runs of GrowingTokens, and of its controls and baselines."""

import json
import math
import warnings
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from tokenizers import Tokenizer, models, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepgrid import StepgridWarning, evaluate
from stepgrid.measures import TextLoss

from support import tiny
from support.inside import Vocabulary, growing_merging, growing_vocabulary
from support.recipes import logged, sentences


def tokens_of(checkpoint):
    return checkpoint.tokenizer.convert_ids_to_tokens(range(len(checkpoint.tokenizer)))


def test_each_round_merges_by_the_present_models_shifted_predictions(kitchen, monkeypatch):
    trainer, seen, merge_best = kitchen.trainer("GrowingTokens", merges=5), [], growing_merging.merge_best
    monkeypatch.setattr(
        growing_merging, "merge_best", lambda *given: (seen.append(given[1]), merge_best(*given))
    )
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


@pytest.fixture(scope="module")
def long_run(kitchen, tmp_path_factory):
    """Six rounds, and the bits per byte that a sweep finds for each checkpoint."""
    tmp_path = tmp_path_factory.mktemp("grown")
    grid = kitchen.train(
        "GrowingTokens", tmp_path, steps=30, vocab_update_steps=5, save_steps=99, eval_steps=5, merges=6
    )
    text = (tmp_path / "validation.txt").read_text()
    bits = evaluate(grid, TextLoss(tmp_path / "validation.txt"), progress=False)["bits_per_byte"].squeeze()
    return SimpleNamespace(folder=tmp_path, text=text, bits=bits)


def test_the_last_lines_are_held_out(long_run):
    assert long_run.text.split("\n") == [line.lower() for line in sentences(120)[114:]]


def test_a_sweep_gives_the_plain_loss_with_each_checkpoints_own_tokenizer(long_run):
    text, bits = long_run.text, long_run.bits
    for step in bits["step"].values:
        folder = long_run.folder / f"checkpoint-{step}"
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


def test_the_vocabulary_grows_with_each_round(long_run):
    folders = [long_run.folder / f"checkpoint-{step}" for step in long_run.bits["step"].values]
    assert [len(AutoTokenizer.from_pretrained(f)) for f in folders] == [75, 75, 81, 87, 93, 99, 105]


def test_the_loss_falls(long_run):
    assert long_run.bits[-1] < long_run.bits[0] - 1


def test_the_logged_validation_loss_is_near_the_sweeps(long_run):
    # The logged figure is of the same text; only its last window has less context.
    figures = logged(long_run.folder, "validation/bits_per_byte")
    assert list(figures.values()) == pytest.approx(long_run.bits.values, abs=0.02)


def test_the_learning_rate_starts_again_with_each_round(long_run):
    rates = logged(long_run.folder, "train/learning_rate")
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
def test_controls_and_baselines_give_nested_vocabularies_of_the_right_sizes(
    kitchen, tmp_path, options, sizes
):
    grid = kitchen.train("GrowingTokens", tmp_path, **options).sel(step=[3, 6, 8])
    vocabularies = list(map(tokens_of, grid))
    assert list(map(len, vocabularies)) == sizes == [c.model.config.vocab_size for c in grid]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(vocabularies))
    merges = [json.loads(c.tokenizer.backend_tokenizer.to_str())["model"].get("merges", []) for c in grid]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(merges))
    tokenizer = grid[-1].tokenizer
    assert tokenizer.decode(tokenizer.encode("The  c\u00e2t, 42!\nSat.")) == "the cat, 42![BOS]sat."


def test_a_fixed_tokenizer_is_saved_unchanged(kitchen, tmp_path):
    grid = kitchen.train("GrowingTokens", tmp_path, tokenizer=kitchen.folder / "causal")
    assert grid[-1].tokenizer.get_vocab() == tiny.tokenizer().get_vocab()


def test_a_fixed_tokenizer_encodes_the_training_text(kitchen):
    trainer = kitchen.trainer("GrowingTokens", tokenizer=kitchen.folder / "causal")
    assert trainer._stream.tolist() == [0, *tiny.tokenizer().encode("\n".join(sentences(120)[:114]).lower())]


def test_bpe_equals_the_librarys_whole_or_in_steps(shared):
    text = (shared / "corpora" / "shakespeare.txt").read_text()[:60_000]
    lines = growing_vocabulary.normalised_lines([text, "in 1599, 1599 or 1599"] * 5, drop_titles=False)
    whole, stepwise = (Vocabulary(across_spaces=False, bpe=True) for _ in range(2))
    plain = Tokenizer(models.BPE())
    plain.pre_tokenizer = whole._core().pre_tokenizer
    options = {"min_frequency": 15, "initial_alphabet": whole.tokens[6:], "show_progress": False}
    plain.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=69 + 60, **options))
    growing_merging.continue_bpe(whole, lines, 75 + 60, 15)
    for size in 95, 115, 135:
        growing_merging.continue_bpe(stepwise, lines, size, 15)
    assert set(whole.tokens[6:]) == set(plain.get_vocab()) and stepwise.tokens == whole.tokens
    growing_merging.continue_bpe(whole, lines, 30_000, 15)
    assert len(whole) < 5000 and whole.tokenizer().tokenize("in 1599,") == ["in", "Ġ", "1599", ","]


def test_text_that_the_tokenizer_would_change_brings_a_warning(kitchen, tmp_path):
    grid = kitchen.train("GrowingTokens", tmp_path, across_spaces=True)[-1:]
    with warnings.catch_warnings(action="error", category=StepgridWarning):
        evaluate(grid, TextLoss(tmp_path / "validation.txt"), progress=False)
    with pytest.warns(StepgridWarning, match="bits_per_byte is too low"):
        evaluate(grid, TextLoss(tmp_path / "validation-spaced.txt"), progress=False)
