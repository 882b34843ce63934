"""Corpora and gold files as their authors published them."""

import pytest

from stepgrid import evaluate
from stepgrid.measures import TextLoss, WordAcquisition

from support.inside import growing_vocabulary, open_tokens, read_morphemes
from support.preparing import key_of


@pytest.fixture
def folder(shared):
    return shared / "corpora" / "megatron"


def test_megatrons_web_corpus_reads_as_it_was_written(folder):
    web = open_tokens(folder / "meg-gpt2-openwebtext_text_document")
    assert (web.dtype, len(web.index.documents), len(web.tokens), web.tokens.max()) == (
        "uint16",
        1001,
        1_361_845,
        4999,
    )
    assert ([len(d) for d in web.documents()[:3]], web.tokens[:3].tolist()) == (
        [1411, 918, 1046],
        [32, 2153, 4994],
    )


def test_megatrons_inputs_and_targets_read_as_they_were_written(folder):
    inputs, targets = (
        open_tokens(folder / f"ag_news_prompt_{part}_document") for part in ("inputs", "targets")
    )
    assert (inputs.dtype, len(inputs.documents()), len(inputs.tokens), len(targets.tokens)) == (
        "int32",
        100,
        5945,
        244,
    )
    assert (len(inputs.documents()[0]), targets.documents()[0].tolist()) == (47, [126148, 2])


def test_title_lines_are_dropped(shared):
    text = [(shared / "corpora" / "wikitext-2-valid.txt").read_text()]
    with_titles, without = (
        growing_vocabulary.normalised_lines(text, drop_titles=drop) for drop in (False, True)
    )
    assert len(with_titles) - len(without) == 620


def test_the_news_as_saved_equals_a_cleaned_copy(run, shared, tmp_path):
    news = shared / "corpora" / "news"
    for folder, encoding, ending in ("clean", "utf-8", "\n"), ("windows", "utf-16", "\r\n"):
        (tmp_path / folder).mkdir()
        for file in news.iterdir():
            (tmp_path / folder / file.name).write_text(file.read_text("utf-8-sig"), encoding, newline=ending)
    tasks = [TextLoss(folder) for folder in (news, tmp_path / "clean", tmp_path / "windows")]
    assert len({key_of(task) for task in tasks}) == 1
    assert len(set(evaluate(run[:1], tasks, limit=10)["bits_per_byte"].values.ravel())) == 1


def test_the_gold_morphemes_are_all_read(shared):
    gold = read_morphemes(shared / "corpora" / "morphemes-eng-dev.tsv")
    joined = sum("".join(parts) == word.lower().replace(" ", "") for word, parts in gold)
    assert (len(gold), joined) == (57_371, 40_303 + 15)  # in 15, the two differ only by a space


def test_most_words_of_the_ages_of_acquisition_are_used(run, shared):
    words = WordAcquisition(shared / "corpora" / "age-of-acquisition.tsv", age="English")
    assert 250 < evaluate(run[:1], words, progress=False)["n_items"].item() <= 299
