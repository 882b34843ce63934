"""Files of pairs and choices that are unclear, damaged or too large."""

import gzip

import pytest

from stepgrid import evaluate
from stepgrid.corpora import _decoding, _limits, _table_formats

from support.stimuli import PAIRS, save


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


def test_two_files_with_one_stem_are_both_named(run, tmp_path, refused):
    files = [save(tmp_path / name, PAIRS) for name in ("a.csv", "a.parquet")]
    with refused("'a' is repeated.*a.csv.*a.parquet"):
        evaluate(run, files)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_file_with_too_many_rows_is_refused(run, tmp_path, refused, monkeypatch, name):
    file = save(tmp_path / name, PAIRS)
    monkeypatch.setattr(_limits, "MOST_ROWS", 2)
    with refused("limit of 2 rows"):
        evaluate(run, file)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz"])
def test_a_file_at_the_limit_is_read_however_many_lines_it_has(tmp_path, refused, monkeypatch, name):
    monkeypatch.setattr(_limits, "MOST_ROWS", 2)
    monkeypatch.setattr(_limits, "_SMALL", 0)

    def read(rows):
        text = "A title\n\ngood,bad\n" + '"two\nlines",b\n\n,\n' * rows
        content = text.replace(",", "\t" if name == "a.tsv" else ",").encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return _table_formats.read_table(tmp_path / name, lambda names: "good" in names, None)

    assert len(read(2).to_frame()) == 2
    monkeypatch.setattr(
        _table_formats._sheets, "delimited", None
    )  # One that is too long is never read whole.
    with refused("limit of 2 rows"):
        read(3)


def test_a_file_with_too_many_bytes_is_refused(run, tmp_path, refused, monkeypatch):
    file = save(tmp_path / "a.csv", PAIRS)
    monkeypatch.setattr(_decoding, "MOST_BYTES", 10)
    with refused("the limit is 10 B"):
        evaluate(run, file)
