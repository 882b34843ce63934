"""Corpora as they are published: in shards, compressed, and beside a README."""

import gzip
import json
import lzma

import pandas as pd
import pyarrow as pa
import pytest

from stepgrid import StepgridWarning
from stepgrid.corpora import _decoding, read_documents
from stepgrid.measures import TextLoss

from support.preparing import prepared_task

TEXTS = ["One café.", "Two\nlines."]
LINES = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl.gz", gzip.compress(LINES[:9]) + gzip.compress(LINES[9:])),
        ("a.json.gz", gzip.compress(LINES)),
        ("a.jsonl.zst", pa.compress(LINES, "zstd", asbytes=True)),
        ("a.jsonl.xz", lzma.compress(LINES)),
        ("a.parquet", pd.DataFrame({"text": TEXTS}).to_parquet()),
        ("a.csv.gz", gzip.compress(pd.DataFrame({"text": TEXTS}).to_csv(index=False).encode())),
        ("a.txt", LINES),
        ("a.train", LINES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("in_a_folder", [False, True])
@pytest.mark.filterwarnings("error")
def test_every_format_gives_the_same_documents(tmp_path, name, content, in_a_folder):
    (tmp_path / name).write_bytes(content)
    assert read_documents(tmp_path if in_a_folder else tmp_path / name) == TEXTS


def test_a_compressed_file_is_labelled_by_its_bare_name(tmp_path):
    (tmp_path / "val.jsonl.gz").write_bytes(gzip.compress(LINES))
    assert prepared_task(TextLoss(tmp_path / "val.jsonl.gz")).label == "val"


def test_a_datasets_folder_gives_its_shards_and_names_the_rest(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").write_text("# A dataset")
    (tmp_path / "data" / "0.jsonl.gz").write_bytes(gzip.compress(LINES))
    pd.DataFrame({"text": ["Three."]}).to_parquet(tmp_path / "data" / "1.parquet")
    (tmp_path / "data" / "2.arrow").write_bytes(b"ARROW1")
    with pytest.warns(StepgridWarning, match="will not be scored: README.md, data/2.arrow"):
        assert read_documents(tmp_path) == [*TEXTS, "Three."]


def test_a_readme_is_never_scored_in_place_of_the_data(tmp_path, refused):
    (tmp_path / "README.md").write_text("# A dataset")
    (tmp_path / "0.arrow").write_bytes(b"ARROW1")
    with refused("holds no text"), pytest.warns(StepgridWarning, match="0.arrow"):
        read_documents(tmp_path)


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch, refused):
    monkeypatch.setattr(_decoding, "MOST_BYTES", 10_000)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a" * 10**6))
    with refused("and the limit is 10.0 kB"):
        read_documents(tmp_path / "a.txt.gz")


def test_a_shard_that_was_cut_short_is_refused(tmp_path, refused):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(LINES)[:-12])
    with refused("a.jsonl.gz is damaged"):
        read_documents(tmp_path)


@pytest.mark.filterwarnings("ignore:In .* will not be scored")
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("README.md", "# A dataset", "holds no text"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_download_that_lacks_its_data_is_refused(tmp_path, refused, name, text, message):
    (tmp_path / name).write_text(text)
    with refused(message):
        read_documents(tmp_path)


def test_an_object_is_not_replaced_by_a_list_within_it(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"text": "Whole.", "entities": [{"text": "Part"}]}))
    assert read_documents(tmp_path) == ["Whole."]
