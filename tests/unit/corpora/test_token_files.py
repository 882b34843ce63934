"""Megatron's indexed files and flat files of tokens."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import StepgridError
from stepgrid.corpora._tokens import open_tokens
from stepgrid.corpora._windows import Windows, window_count

from support.strategies import in_one_folder
from support.token_files import CODES, write_megatron


def test_an_index_has_its_golden_values_by_any_of_its_names(tmp_path):
    prefix = write_megatron(tmp_path / "a", [[[1, 2, 3]], [[4, 50256]]])
    assert (tmp_path / "a.bin").read_bytes().hex(" ") == "01 00 02 00 03 00 04 00 50 c4"
    assert (tmp_path / "a.idx").stat().st_size == 82
    for path in prefix, tmp_path / "a.bin", tmp_path / "a.idx":
        index = open_tokens(path).index
        assert [a.tolist() for a in (index.lengths, index.offsets, index.documents)] == [
            [3, 2],
            [0, 6],
            [0, 1, 2],
        ]


def test_windows_have_their_golden_count():
    assert (window_count(36_059, 128), window_count(36_059, 128) * 128) == (281, 35_968)


sequences = st.lists(st.integers(0, 127), min_size=1, max_size=5)
corpora = st.lists(st.lists(sequences, min_size=1, max_size=3), min_size=1, max_size=4)


@in_one_folder
@given(corpora, st.sampled_from(list(CODES)))
def test_any_index_reads_back(tmp_path, documents, dtype):
    file = open_tokens(write_megatron(tmp_path / "a", documents, dtype))
    assert [d.tolist() for d in file.documents()] == [[t for s in d for t in s] for d in documents]


@in_one_folder
@given(corpora, st.sampled_from([".idx", ".bin"]), st.data())
def test_a_damaged_pair_is_refused_or_gives_the_same_tokens(tmp_path, documents, suffix, data):
    expected = open_tokens(prefix := write_megatron(tmp_path / "a", documents)).tokens.tolist()
    content = bytearray(prefix.with_suffix(suffix).read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    if cut := suffix == ".bin" or data.draw(st.booleans()):
        del content[at:]
    else:
        content[at] ^= data.draw(st.integers(1, 255))
    prefix.with_suffix(suffix).write_bytes(content)
    try:
        tokens = open_tokens(prefix).tokens.tolist()
    except StepgridError as error:
        assert str(prefix) in str(error)
    else:
        assert (tokens, cut) == (expected, False)


@pytest.mark.parametrize("code", [6, 7])
def test_an_index_of_floats_is_refused(tmp_path, refused, code):
    with refused(f"type code {code}"):
        open_tokens(write_megatron(tmp_path / "a", [[[1]]], code=code))


def test_an_index_in_the_older_layout_is_refused(tmp_path, refused):
    write_megatron(tmp_path / "a", [[[1]]])
    (tmp_path / "a.idx").write_bytes(b"TNTIDX\0\0" + bytes(40))
    with refused("older layout"):
        open_tokens(tmp_path / "a")


def test_a_flat_file_that_is_cut_off_is_refused(tmp_path, refused):
    (tmp_path / "val.bin").write_bytes(bytes(7))
    with refused("7 bytes.*cut off"):
        open_tokens(tmp_path / "val.bin")


IDS = np.random.default_rng(0).integers(50_000, size=64)


def llmc(magic, version, dtype, count=64):
    return np.array([magic, version, count, *[0] * 253], "<i4").tobytes() + IDS.astype(dtype).tobytes()


@pytest.mark.parametrize(
    "content", [llmc(20240520, 1, "<u2"), llmc(20240801, 7, "<u4")], ids=["gpt2", "llama"]
)
def test_llmcs_header_is_no_tokens(tmp_path, refused, content):
    (tmp_path / "a.bin").write_bytes(content)
    file = open_tokens(tmp_path / "a.bin")
    assert file.tokens.tolist() == IDS.tolist()
    assert next(Windows(file, 63, np.arange(1)).chunks())[1].tolist() == [IDS.tolist()]
    with refused("header.*says its ids are"):
        open_tokens(tmp_path / "a.bin", "int64")
    (tmp_path / "a.bin").write_bytes(content[:-4])
    with refused("64 ids that its header states"):
        open_tokens(tmp_path / "a.bin")


def test_numpys_header_says_the_type(tmp_path):
    np.save(tmp_path / "a.npy", IDS.astype("int32"))
    assert open_tokens(tmp_path / "a.npy").tokens.tolist() == IDS.tolist()


@pytest.mark.parametrize("name", ["a.bin", "a.npy"])
@pytest.mark.parametrize(("dtype", "largest"), [("uint32", 1), ("uint32", 4), ("int64", 4)])
def test_wider_ids_are_never_read_as_uint16(tmp_path, refused, name, dtype, largest):
    (IDS * largest).astype(dtype).tofile(tmp_path / name)
    with refused(f"token_dtype='{dtype}'"):
        open_tokens(tmp_path / name)
    assert open_tokens(tmp_path / name, dtype).tokens.tolist() == (IDS * largest).tolist()
