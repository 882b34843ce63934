"""Words in any script."""

import math

import pandas as pd
import pytest

from stepgrid import StepgridWarning, evaluate, open_items
from stepgrid.corpora import word_spans
from stepgrid.measures import Surprisal, WordAcquisition

from support import tiny
from support.preparing import prepared_data
from support.reference import token_logprobs


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A well-known cat's toy, 3.14", ["A", "well-known", "cat's", "toy", "3", "14"]),
        ("लड़की किताब पढ़ती है।", ["लड़की", "किताब", "पढ़ती", "है"]),
        ("كَتَبَ الوَلَدُ", ["كَتَبَ", "الوَلَدُ"]),
        ("狗在跑。", ["狗", "在", "跑"]),
        ("パンをGPUで", ["パン", "を", "GPU", "で"]),
    ],
)
def test_a_word_keeps_its_marks(text, words):
    assert [text[start:stop] for start, stop in word_spans(text)] == words


def test_the_words_of_a_hindi_line_add_up_to_the_line(run, tmp_path, out):
    (tmp_path / "a.txt").write_text(line := "लड़की किताब पढ़ती है")
    evaluate(run[:1], Surprisal(tmp_path / "a.txt"), out)
    bits = -token_logprobs(run[0].model, [0], tiny.tokenizer().encode(line))[0].sum() / math.log(2)
    surprisals = open_items(out).compute()["surprisal"]
    assert (len(surprisals), surprisals.sum()) == (4, pytest.approx(bits, abs=1e-3))


@pytest.mark.parametrize("word", ["狗", "中华人民共和国", "แมว", "cafe\u0301"])
def test_a_wanted_word_is_found_once_in_each_line(tmp_path, word):
    (tmp_path / "a.txt").write_text("那只狗在中华人民共和国。ฉันรักแมวมาก café\n" * 2)
    assert [
        found.text for found in prepared_data(Surprisal(tmp_path / "a.txt", words=[word])).occurrences
    ] == [0, 1]


@pytest.mark.parametrize("rows", ["ball,16\nmean,40\ncat,20\nTotal,76", "Total,36\nball,16\nmean,40\ncat,20"])
def test_a_row_of_totals_is_no_word(tmp_path, rows):
    (tmp_path / "ages.csv").write_text(f"word,aoa\n{rows}\n")
    with pytest.warns(StepgridWarning, match="'Total' was taken for a summary"):
        assert [word for word, _ in prepared_data(WordAcquisition(tmp_path / "ages.csv"))] == [
            "ball",
            "mean",
            "cat",
        ]


def test_texts_and_words_may_be_dataframes():
    measure = Surprisal(
        pd.DataFrame({"sentence": ["A dog.", "The cat."]}), words=pd.DataFrame({"word": ["cat"]})
    )
    assert prepared_data(measure).texts == {1: "The cat."}
