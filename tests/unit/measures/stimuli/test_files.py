"""Users' own files of pairs and choices, as they really save them."""

import csv
import io

import openpyxl
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from stepgrid import StepgridWarning
from stepgrid.measures import Choices, Pairs

from support.preparing import prepared_data
from support.stimuli import HEADER, PAIRS, save
from support.strategies import in_one_folder


def read(task):
    return [item[2:] for item in prepared_data(task)[""].items]


def delimited(rows, delimiter=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx"])
def test_every_format_keeps_text_as_text(tmp_path, suffix):
    assert read(save(tmp_path / f"a{suffix}", PAIRS)) == [("", tuple(pair), 0) for pair in PAIRS]


cells = st.text("ab é,;\"'|\t\n1.=", min_size=1, max_size=8).filter(lambda text: text == text.strip())


@pytest.mark.filterwarnings("ignore:.*was read as utf_16")
@in_one_folder
@given(
    rows=st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1, max_size=4),
    header=st.sampled_from([HEADER, [" Sentence Good", "SENTENCE_BAD "], ["Grammatical", "Ungrammatical"]]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from([[], [["My stimuli, version 2"], []], [["", ""]]]),
    blank=st.sampled_from([[], [[]], [["", ""]]]),
)
def test_any_way_of_saving_gives_the_same_pairs(
    tmp_path, rows, header, encoding, delimiter, ending, above, blank
):
    assume(delimiter != "\t" or not any("\t" in c and "\n" in c for row in rows for c in row))
    text = delimited([*above, header, rows[0], *blank, *rows[1:], *blank], delimiter, ending)
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert [list(item[1]) for item in read(tmp_path / "a.csv")] == rows


@in_one_folder
@given(
    st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1, max_size=4),
    st.sampled_from([".json", ".jsonl", ".parquet"]),
)
def test_any_pairs_read_back_from_typed_formats(tmp_path, rows, suffix):
    assert [list(item[1]) for item in read(save(tmp_path / f"a{suffix}", rows))] == rows


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        pytest.param(
            "a.csv", delimited([HEADER, *PAIRS], ";").encode("cp1252"), PAIRS, id="a Windows encoding"
        ),
        pytest.param(
            "a.csv", b"good, bad\nHe is., He are.\n", [["He is.", "He are."]], id="spaces after commas"
        ),
        pytest.param(
            "a.tsv",
            b'good\tbad\n"No," he said.\t"No he said.\n',
            [['"No," he said.', '"No he said.']],
            id="bare quotation marks",
        ),
        pytest.param(
            "a.json", b'{"data": [{"Good": 1.50, "bad": 7}]}', [["1.50", "7"]], id="numbers under a key"
        ),
        pytest.param(
            "a.json",
            b'{"good": ["a", "c"], "bad": ["b", "d"]}',
            [["a", "b"], ["c", "d"]],
            id="a list for each column",
        ),
    ],
)
def test_an_unusual_file_is_read_as_it_was_meant(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert [list(item[1]) for item in read(tmp_path / name)] == expected


def test_a_workbooks_numbers_are_read_as_they_are_displayed(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("stimuli")
    for row in HEADER, [7, 1.5]:
        sheet.append(row)
    sheet["A2"].number_format, sheet["B2"].number_format = "000", "0.00"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx")[0][1] == ("007", "1.50")


def test_whitespace_around_a_text_is_kept_with_a_warning(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"good,bad\na ,b\n")
    with pytest.warns(StepgridWarning, match="whitespace in 1 row"):
        assert [list(item[1]) for item in read(tmp_path / "a.csv")] == [["a ", "b"]]


@pytest.mark.parametrize(
    "choices", [["cat", "it's"], '["cat", "it\'s"]', "['cat', \"it's\"]", "['cat' \"it's\"]", "cat | it's"]
)
@pytest.mark.parametrize("answers", [[0, 1], ["cat", "it's"], ["A", "b"], [0.0, 1.0]])
def test_choices_and_answers_may_be_written_in_many_ways(choices, answers):
    frame = pd.DataFrame({"question": ["The", "A\n"], "choices": [choices] * 2, "answer": answers})
    assert read(Choices(frame)) == [("The", [" cat", " it's"], 0), ("A\n", ["cat", "it's"], 1)]


@pytest.fixture
def frame():
    return pd.DataFrame({"q": ["x", "y"], "a": "1", "b": "2", "c": ["3", None], "key": [3, 1]})


def test_choices_take_their_columns_by_name(frame):
    task = Choices(
        frame, question="q", choices=["a", "b", "c"], answer="key", answer_is="number", separator=""
    )
    assert read(task) == [("x", ["1", "2", "3"], 2), ("y", ["1", "2"], 0)]


def test_pairs_take_their_columns_by_name_in_any_case(frame):
    assert read(Pairs(frame, good="B", bad="a"))[0] == ("", ("2", "1"), 0)
