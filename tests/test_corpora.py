"""Token files, span corruption and multitask packing, with their golden values."""

import struct

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepgrid import StepgridError
from stepgrid.corpora._spans import Lengths, Markers, corrupt, interleave, shuffled
from stepgrid.corpora._tokens import open_tokens
from stepgrid.corpora._windows import window_count
from stepgrid.recipes._prefix._packing import PackedRow, fill_rows

CODES = {"u1": 1, "i1": 2, "<i2": 3, "<i4": 4, "<i8": 5, "<u2": 8}
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def write_megatron(prefix, documents, dtype="<u2", code=None):
    """A document is a list of sequences."""
    sequences = [sequence for document in documents for sequence in document]
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = (np.cumsum([0, *lengths[:-1]]) * np.dtype(dtype).itemsize).astype("<i8")
    bounds = np.cumsum([0, *map(len, documents)]).astype("<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code or CODES[dtype], len(sequences), len(bounds))
    prefix.with_suffix(".idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + bounds.tobytes())
    np.array([token for sequence in sequences for token in sequence], dtype).tofile(
        prefix.with_suffix(".bin")
    )
    return prefix


def test_golden_index(tmp_path):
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


def test_golden_windows():
    assert (window_count(36_059, 128), window_count(36_059, 128) * 128) == (281, 35_968)


def test_the_real_megatron_files(shared):
    folder = shared / "corpora" / "megatron"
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


def test_odd_files_are_refused(tmp_path, refused):
    for code in 6, 7:
        with refused(f"type code {code}"):
            open_tokens(write_megatron(tmp_path / "a", [[[1]]], code=code))
    (tmp_path / "a.idx").write_bytes(b"TNTIDX\0\0" + bytes(40))
    with refused("older layout"):
        open_tokens(tmp_path / "a")
    (tmp_path / "val.bin").write_bytes(bytes(7))
    with refused("7 bytes.*cut off"):
        open_tokens(tmp_path / "val.bin")


@pytest.mark.parametrize(
    ("length", "expected"),
    {
        2048: (1860, 1675, 373, 93),
        1024: (929, 837, 186, 46),
        626: (568, 512, 114, 28),
        512: (464, 418, 94, 23),
        128: (114, 104, 24, 6),
    }.items(),
)
def test_golden_lengths(length, expected):
    assert Lengths.of(length) == expected


def test_lengths_fall_short_or_are_refused(refused):
    assert sum(Lengths.of(n).inputs + Lengths.of(n).targets < n for n in range(16, 2049)) == 184
    with refused("too short for one span"):
        Lengths.of(12)


def test_golden_corruption():
    row = interleave(range(10, 20), [5, 2], [2, 1], Markers([100, 101], 99, 0))
    assert row == ([10, 11, 12, 13, 14, 100, 17, 18, 101, 99], [100, 15, 16, 101, 19, 99])


def test_ten_thousand_rows_have_the_exact_length_and_restore():
    markers, patterns = Markers(range(-1, -101, -1), -999, 0), set()
    for number in range(10_000):
        lengths = Lengths.of(16 + number % 500)
        window = list(range(lengths.raw + 1))
        inputs, targets = corrupt(window, lengths, markers, 1234, number)
        assert (len(inputs), len(targets)) == (lengths.inputs, lengths.targets + 1)
        assert inputs.pop() == targets.pop() == markers.separator
        spans = {}
        for token in targets:
            if token < 0:
                span = spans[token] = []
            else:
                span.append(token)
        assert list(spans) == list(markers.sentinels[: lengths.spans])
        assert all(spans.values())
        assert [t for token in inputs for t in spans.get(token, [token])] == window
        patterns.add(tuple(inputs))
    assert len(patterns) > 9000
    assert corrupt(window, lengths, markers, 1234, number)[0][:-1] == inputs
    assert shuffled(99, 1).tolist() == shuffled(99, 1).tolist() != shuffled(99, 2).tolist()


def test_golden_packing():
    row = PackedRow.of([([6, 7], [8]), ([3, 4], [5])], 7, 0)
    assert row.tokens.tolist() == [6, 7, 8, 3, 4, 5, 0]
    assert row.segments.tolist() == [1, 1, 1, 2, 2, 2, 0]
    assert row.is_input.tolist() == [1, 1, 0, 1, 1, 0, 0]
    allowed = ["".join(map(str, query)) for query in row.attention().astype(int)]
    assert allowed == ["1100000", "1100000", "1110000", "0001100", "0001100", "0001110", "0000000"]
    assert not row.attention(prefix=False)[0, 1]
    assert row.scored.tolist() == [0, 1, 0, 0, 1, 0]
    assert row.positions[:6].tolist() == [0, 1, 2, 0, 1, 2]


def test_an_overlong_example_closes_the_row_and_is_skipped():
    short, long = ([1], [2]), ([1] * 9, [2])
    assert list(fill_rows([short, long, short, short, short], 5)) == [[short], [short, short], [short]]
    assert list(fill_rows([long], 5)) == []
