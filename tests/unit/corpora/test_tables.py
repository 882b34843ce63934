"""No cell of a table is lost or reinterpreted in silence, and one that is too large is never held."""

import gzip
import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies

from stepgrid import StepgridWarning, open_results, to_dataset
from stepgrid.corpora import _limits, read_documents, read_table


def read(path, text=None, **options):
    if text is not None:
        path.write_text(text)
    return read_table(path, lambda names: "word" in names, **options)


@pytest.mark.parametrize("of_words", [False, True])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "header", ['word,"notes\n(optional)"', '"notes\nand\nmore",word', '"A title\nword,notes']
)
def test_a_name_may_have_a_line_break(tmp_path, header, delimiter, of_words):
    text = f"{header}\na,a\nb,b\n".replace(",", delimiter)
    assert read(tmp_path / "a.csv", text, of_words=of_words).texts("word") == ["a", "b"]


def test_the_only_column_may_hold_its_own_name(tmp_path):
    assert read(tmp_path / "a.csv", "word\nthe\nword\n").texts("word") == ["the", "word"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1;1.234;5\n2;987;6", None),
        ("1;1.234;0,5\n2;2.345;6", None),
        ("1\t1.234\t0,5\n2\t987\t6", None),
        ("1\t1.234\t5\n2\t987\t6", None),
        ("1\t1.234\t500\n2\t2.345\t600", [1.234, 2.345]),
        ("1;1.234;0.5\n2;987;6", [1.234, 987]),
        ("1,1.234,5\n2,987,6", [1.234, 987]),
        ("1;1,25;5\n2;987;6", [1.25, 987]),
    ],
)
def test_a_point_that_may_group_thousands_is_refused(tmp_path, out, stepgrid, rows, expected):
    (tmp_path / "a.csv").write_text("step,loss,other".replace(",", rows[1]) + f"\n{rows}\n")
    printed = stepgrid("import a.csv --output out", 0 if expected else 2)
    if expected:
        assert open_results(out)["loss"].values.ravel().tolist() == expected
    else:
        assert "1.234 under 'loss', which could be 1234" in printed.err


@pytest.mark.parametrize(
    ("header", "cause"),
    [("step,acc,acc", "several columns"), ("step,a/b,a_b", "several columns"), ("step,,acc", "no name")],
)
def test_an_imported_column_never_hides_another(tmp_path, stepgrid, header, cause):
    (tmp_path / "a.csv").write_text(f"{header}\n1,0.5,0.25\n")
    assert cause in stepgrid("import a.csv --output out", 2).err


@pytest.mark.parametrize("header", ["step,acc,error", "step,value,stderr,metric"])
def test_a_column_of_numbers_that_is_left_out_is_named(header):
    names = header.split(",")
    with pytest.warns(StepgridWarning, match=f"Left out.*{names[2]}"):
        to_dataset(pd.DataFrame([[1, 0.5, 0.25, "acc"][: len(names)]], columns=names))


def packed(path, start, piece, count, end=b""):
    with pa.CompressedOutputStream(str(path), "zstd") as file:
        for part in start, *[piece] * count, end:
            file.write(part)
    return path


ROWS = b'{"word":"a, [b] \\" {"},' * 10**5
TOO_LARGE = {
    "rows.json.zst": ((b"[", ROWS, 51, b"{}]"), "limit of 5,000,000 rows"),
    "wrapped.json.zst": ((b'{"data":[', b"{}," * 10**6, 6, b"{}]}"), "limit of 5,000,000 rows"),
    "rows.jsonl.zst": ((b"", b"{}\n" * 10**6, 6), "limit of 5,000,000 rows"),
    "cell.json.zst": ((b'[{"word":"', b"x" * 10**6, 300, b'"}]'), "1,000,000 characters"),
    "cell.csv.zst": ((b"word,b\na,", b"x" * 10**6, 300), "1,000,000 characters"),
    "lines.csv.zst": ((b'word,b\na,"', (b"x" * 999 + b"\n") * 1000, 300, b'"'), "1,000,000 characters"),
    "columns.csv.zst": ((b"word\n", b"a," * 10**6, 300), "10,000 columns"),
    "bytes.csv.zst": ((b"word\n", (b"x" * 999 + b"\n") * 10**4, 101), "the limit is 1"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_text_table_is_refused_before_it_is_held(tmp_path, refused, name):
    path = packed(tmp_path / name, *TOO_LARGE[name][0])
    tracemalloc.start()
    try:
        with refused(TOO_LARGE[name][1]):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("is_nested", [False, True])
def test_parquet_counts_each_repeat_of_a_value(tmp_path, refused, is_nested):
    column = pa.DictionaryArray.from_arrays(np.zeros(20_000, "int32"), ["word " * 100_000])
    if is_nested:
        column = pa.ListArray.from_arrays([0, 20_000], column)
    pq.write_table(pa.table({"word": column}), tmp_path / "a.parquet", store_schema=False)
    with refused("the limit is 1"):
        read(tmp_path / "a.parquet")


def test_a_document_may_be_longer_than_a_cell(tmp_path):
    text = "a b\n" * 2_500_000
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps([{"text": text}]).encode(), 1))
    assert read_documents(tmp_path / "a.json.gz") == [text]


@given(
    strategies.lists(strategies.text('a,"\\[]{}\n', max_size=5), min_size=1, max_size=6),
    strategies.integers(1, 9),
)
def test_rows_of_json_are_counted_wherever_its_chunks_end(words, size):
    content = json.dumps([{"word": word} for word in words]).encode()
    with pytest.MonkeyPatch.context() as patch:
        counts = []
        patch.setattr(
            _limits, "chunks_of", lambda _: (content[at : at + size] for at in range(0, len(content), size))
        )
        patch.setattr(_limits, "check_shape", lambda _, rows, columns: counts.append(rows))
        _limits._check_json(None, of_documents=False)
    assert max(counts) == len(words)


def test_quotation_marks_are_text_in_a_file_that_plainly_quotes_nothing(tmp_path):
    table = read(tmp_path / "a.tsv", 'id\tword\n1\t"Go."\n2\tHe said "no".\n')
    assert table.texts("word") == ['"Go."', 'He said "no".']
