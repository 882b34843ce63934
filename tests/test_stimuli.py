"""Users' own files of pairs and choices, as they really save them."""

import csv
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from stepgrid import StepgridWarning, evaluate, open_items
from stepgrid.corpora import _decoding, _tables
from stepgrid.measures import Choices, Pairs
from stepgrid.measures._options import Options
from stepgrid.sweep._tasks import prepare

from support.reference import token_logprobs
from test_corpora import in_one_folder

PAIRS = [["The café’s open, isn't it?", 'He said "no"; twice.'], ["NA", "null"], ["007", "1.50"]]  # noqa: RUF001
HEADER = ["good", "bad"]


def read(task):
    return [item[2:] for part in prepare(task, Options()).tasks for item in part.items]


def delimited(rows, delimiter=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(rows)
    return text.getvalue()


def save(path, rows, header=HEADER):
    frame = pd.DataFrame(rows, columns=header)
    {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".tsv": lambda: frame.to_csv(path, sep="\t"),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        ".json": lambda: frame.to_json(path, orient="records", indent=1),
        ".parquet": lambda: frame.to_parquet(path),
        ".xlsx": lambda: frame.to_excel(path, startrow=2),
    }[path.suffix]()
    return path


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx"])
def test_every_format_keeps_text_as_text(tmp_path, suffix):
    assert read(save(tmp_path / f"a{suffix}", PAIRS)) == [("", tuple(pair), 0) for pair in PAIRS]


cells = st.text("ab é,;\"'|\t\n1.=", min_size=1, max_size=8).filter(lambda text: text == text.strip())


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


def test_other_habits(tmp_path):
    def pairs(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [list(item[1]) for item in read(tmp_path / name)]

    assert pairs("a.csv", delimited([HEADER, *PAIRS], ";").encode("cp1252")) == PAIRS
    assert pairs("a.csv", "good, bad\nHe is., He are.\n") == [["He is.", "He are."]]
    assert pairs("a.tsv", 'good\tbad\n"No," he said.\t"No he said.\n') == [['"No," he said.', '"No he said.']]
    assert pairs("a.json", '{"data": [{"Good": 1.50, "bad": 7}]}') == [["1.50", "7"]]
    assert pairs("a.json", '{"good": ["a", "c"], "bad": ["b", "d"]}') == [["a", "b"], ["c", "d"]]
    book = openpyxl.Workbook()
    sheet = book.create_sheet("stimuli")
    for row in HEADER, [7, 1.5]:
        sheet.append(row)
    sheet["A2"].number_format, sheet["B2"].number_format = "000", "0.00"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx")[0][1] == ("007", "1.50")
    with pytest.warns(StepgridWarning, match="whitespace in 1 row"):
        assert pairs("a.csv", "good,bad\na ,b\n") == [["a ", "b"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "title\ngood,bad\na,b\n\nc,\n", "a.csv, row 5, has nothing under 'bad'"),
        ("a.csv", "good,bad\nYes, he is,he are\n", "row 2, has more cells"),
        ("a.csv", 'good,bad\n"open,b\nc,d\n', "row 2, has a stray quotation mark"),
        ("a.csv", "good,bad,Good\na,b,c\n", "several columns called 'good'"),
        ("a.csv", "good,bad,grammatical,ungrammatical\na,b,c,d\n", "several sets of columns"),
        ("a.csv", "left,right\na,b\n", "from its columns: left, right"),
        ("a.tsv", 'good\tbad\na\t"b\nc\td"\n', "row 2, opens a quotation"),
        ("a.csv", "good,bad\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.csv", "good,bad\né,".encode() + "é\n".encode("cp1252"), "line 2.*mixes two"),
        ("a.jsonl", '{"good": "a", "bad": "b"}\n{"good": "a", "bad": null}', "row 2, has nothing"),
        ("a.jsonl", '{"good": "a", "bad": "b"}\n{"good": "a",', "line 2, is not valid JSON"),
        ("a.json", '[{"good": "a", "good": "c", "bad": "b"}]', "occurs twice"),
        ("a.json", "[" * 100_000, "nested more than 64"),
        ("a.parquet", "not parquet", "is damaged"),
        ("a.xlsx", "not a workbook", "is damaged"),
        ("a.csv", "question,choices,answer\nq,1|2|3,1\n", "row 2.*could be a choice's text or its index"),
        ("a.csv", "question,choices,answer\nq,x|y,1\nq,x|y,2\n", "row 3.*answer_is='number'"),
        ("a.csv", "question,choices,answer\nq,x|y,z\n", "row 2, has the answer 'z'"),
        ("a.csv", "question,choices,answer\nq,x,x\n", "fewer than two choices"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_unclear_is_refused_before_any_model_loads(
    run, loads, tmp_path, refused, name, content, message
):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with refused(message):
        evaluate(run, tmp_path / name)
    assert loads == []


def test_two_files_with_one_stem_and_limits(run, tmp_path, refused, monkeypatch):
    files = [save(tmp_path / name, PAIRS) for name in ("a.csv", "a.parquet")]
    with refused("'a' is repeated.*a.csv.*a.parquet"):
        evaluate(run, files)
    monkeypatch.setattr(_tables, "MOST_ROWS", 2)
    for file in files:
        with refused("limit of 2 rows"):
            evaluate(run, file)
    monkeypatch.setattr(_decoding, "MOST_BYTES", 10)
    with refused("the limit is 10 B"):
        evaluate(run, files[0])


@pytest.mark.parametrize(
    "choices", [["cat", "it's"], '["cat", "it\'s"]', "['cat', \"it's\"]", "['cat' \"it's\"]", "cat | it's"]
)
@pytest.mark.parametrize("answers", [[0, 1], ["cat", "it's"], ["A", "b"], [0.0, 1.0]])
def test_ways_to_write_choices_and_answers(choices, answers):
    frame = pd.DataFrame({"question": ["The", "A\n"], "choices": [choices] * 2, "answer": answers})
    assert read(Choices(frame)) == [("The", [" cat", " it's"], 0), ("A\n", ["cat", "it's"], 1)]


def test_columns_by_name():
    frame = pd.DataFrame({"q": ["x", "y"], "a": "1", "b": "2", "c": ["3", None], "key": [3, 1]})
    task = Choices(
        frame, question="q", choices=["a", "b", "c"], answer="key", answer_is="number", separator=""
    )
    assert read(task) == [("x", ["1", "2", "3"], 2), ("y", ["1", "2"], 0)]
    assert read(Pairs(frame, good="B", bad="a"))[0] == ("", ("2", "1"), 0)


@pytest.mark.filterwarnings("ignore:.*tie")
def test_scores_conditions_and_joining(run, tmp_path):
    rows = [[*pair, kind] for pair, kind in zip([*PAIRS, ["same", "same"]], "xyxx", strict=True)]
    file, checkpoint = save(tmp_path / "mine.csv", rows, [*HEADER, "kind"]), run[0]
    dataset = evaluate(
        run[:1], {"all": file, "mine": Pairs(file, by="kind")}, tmp_path / "out", log_samples=True
    ).squeeze()
    assert dataset["task"].values.tolist() == ["all", "mine/x", "mine/y", "mine"]
    for name in "acc", "acc_stderr", "gold_prob", "tie_rate", "n_items":
        assert dataset[name].sel(task="mine").item() == pytest.approx(
            dataset[name].sel(task="all").item(), abs=1e-5
        )

    items = open_items(tmp_path / "out", task=["mine/x", "mine/y"]).compute()
    joined = items.merge(Pairs(file).to_frame(), on="doc_id").sort_values("doc_id")
    assert (joined["task"] == "mine/" + joined["kind"]).all()
    encode = checkpoint.tokenizer.encode
    expected = np.array(
        [[token_logprobs(checkpoint.model, [0], encode(text))[0].sum() for text in row[:2]] for row in rows]
    )
    np.testing.assert_allclose(joined["loglikelihoods"].tolist(), expected, atol=1e-4)
    assert joined["acc"].tolist() == [*(expected[:3, 0] > expected[:3, 1]), 0.5]
    sample = json.loads((tmp_path / "out/tiny/step_0/samples_all.jsonl").read_text().splitlines()[0])
    assert sample["choices"] == PAIRS[0]


def test_saving_another_way_keeps_the_result_and_an_edit_does_not(run, tmp_path, loads):
    task = Pairs(save(tmp_path / "a.csv", PAIRS))
    for given_task, total in (task, 1), (save(tmp_path / "a.xlsx", PAIRS), 1):
        evaluate(run[:1], given_task, tmp_path / "out")
        assert len(loads) == total
    save(tmp_path / "a.csv", PAIRS[:2])
    assert evaluate(run[:1], task, tmp_path / "out")["n_items"].item() == 2
