"""The surprisal of whole words."""

import math

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from stepgrid import LocalCheckpoints, evaluate, open_items
from stepgrid.measures import Surprisal
from stepgrid.measures.stimuli._word_surprisal import _windows

from support import internals, tiny

LINES = ['The author, near "the" children, is late.', "None", "We think \u017c\u00f3\u0142w \u732b left."]


def items_of(grid, tmp_path, lines, **options):
    (tmp_path / "lines.txt").write_text("\n".join(lines), encoding="utf-8")
    dataset = evaluate(
        grid[:1], Surprisal(tmp_path / "lines.txt", corrected=True, **options), tmp_path / "out"
    )
    return dataset, open_items(tmp_path / "out").compute().sort_values("doc_id")


def test_words_equal_the_formula_applied_one_at_a_time(run, tmp_path):
    dataset, items = items_of(run, tmp_path, [LINES[0].replace(" ", " \t "), *LINES[1:]])
    assert items["word"].tolist() == " ".join(LINES).casefold().split()
    expected = np.concatenate([internals.corrected_surprisals(run[0], line) for line in LINES])
    np.testing.assert_allclose(items["surprisal"] * math.log(2), expected, atol=1e-4)
    assert dataset["task"].item() == "lines"


def test_wanted_words_and_phrases_match_without_their_punctuation(run, tmp_path):
    _, items = items_of(run, tmp_path, LINES, words=["author", "is late"])
    expected = internals.corrected_surprisals(run[0], LINES[0]) / math.log(2)
    assert items["word"].tolist() == ["author", "is late"]
    np.testing.assert_allclose(items["surprisal"], [expected[1], expected[5:].sum()], atol=1e-4)


@given(st.integers(1, 3000), st.sampled_from([1, 2, 7, 127, 1022, 2047]))
def test_windows_predict_each_token_once_and_then_what_follows(count, width):
    ids = list(range(1, count + 1))
    pairs = list(_windows(ids, 0, width))
    assert [token for _, continuation in pairs for token in continuation] == [*ids, 0]
    for context, continuation in pairs:
        read = [*context[1:], *continuation[:-1]]
        assert context[0] == 0
        assert len(read) <= width
        assert set(np.diff(read)) <= {1}


def test_a_later_window_reads_199_tokens_again():
    first, second = _windows(list(range(1, 1501)), 0, 1022)
    assert [len(first[1]), second[0]] == [1022, [0, *range(824, 1023)]]


def test_words_past_the_first_window_are_counted(run, tmp_path):
    dataset, items = items_of(run, tmp_path, [" ".join(tiny.TEXT.split())], sequence_length=20)
    assert dataset["n_truncated"].item() == (items["n_tokens"].cumsum() > 20).sum() > 0


@pytest.mark.parametrize("scheme", ["always", "never"])
def test_sentencepiece_words_are_corrected_by_how_the_text_begins(scheme, tmp_path):
    pieces = ["<eos>", "\u2581a", "\u2581", "a", "b"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>")
    grid = LocalCheckpoints(tiny.run(tmp_path / "run", [1], words=words, vocab_size=5))
    _, items = items_of(grid, tmp_path, ["ab b"])
    first, starts = (1, [0, 1, 2]) if scheme == "always" else (3, [0, 3, 4])
    with torch.no_grad():
        p = grid[0].model(torch.tensor([[0, first, 4, 2, 4]])).logits[0].softmax(1)
    expected = [
        p[0, first] * p[1, 4] * p[2, :3].sum() / p[0, starts].sum(),
        p[2, 2] * p[3, 4] * p[4, :3].sum() / p[2, :3].sum(),
    ]
    np.testing.assert_allclose(items["surprisal"], -np.log2(expected), atol=1e-4)


def test_a_tokenizer_that_marks_no_spaces_is_refused(tmp_path, loads, refused):
    core = Tokenizer(models.WordLevel({"<eos>": 0, "a": 1, "b": 2}, "<eos>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<eos>")
    with refused("attaches a space to the word after it"):
        items_of(LocalCheckpoints(tiny.run(tmp_path / "run", [1], words=words)), tmp_path, ["a b"])
    assert loads == []


def test_a_token_that_spans_two_words_is_refused(tmp_path, refused):
    words = tiny.tokenizer()
    words.add_tokens(["cat sat"])
    with refused("do not line up with the words of the text at 'cat sat"):
        items_of(
            LocalCheckpoints(tiny.run(tmp_path / "run", [1], words=words)), tmp_path, ["The cat sat down."]
        )


def test_a_dash_between_spaces_is_no_part_of_its_neighbours(run, tmp_path):
    _, items = items_of(run, tmp_path, ["the doctors - cat - sat near ice cream"], words=["cat", "ice cream"])
    assert items["word"].tolist() == ["cat", "ice cream"]
