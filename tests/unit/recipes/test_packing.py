"""Packing several examples into one row, with its golden values."""

import pytest

from stepgrid.recipes._prefix._packing import PackedRow, fill_rows


@pytest.fixture
def row():
    return PackedRow.of([([6, 7], [8]), ([3, 4], [5])], 7, 0)


def test_a_row_marks_each_tokens_example_and_part(row):
    assert row.tokens.tolist() == [6, 7, 8, 3, 4, 5, 0]
    assert row.segments.tolist() == [1, 1, 1, 2, 2, 2, 0]
    assert row.is_input.tolist() == [1, 1, 0, 1, 1, 0, 0]


def test_inputs_are_read_both_ways_and_never_across_examples(row):
    allowed = ["".join(map(str, query)) for query in row.attention().astype(int)]
    assert allowed == ["1100000", "1100000", "1110000", "0001100", "0001100", "0001110", "0000000"]


def test_without_a_prefix_inputs_are_read_one_way(row):
    assert not row.attention(prefix=False)[0, 1]


def test_only_targets_are_scored(row):
    assert row.scored.tolist() == [0, 1, 0, 0, 1, 0]


def test_positions_start_again_with_each_example(row):
    assert row.positions[:6].tolist() == [0, 1, 2, 0, 1, 2]


def test_an_overlong_example_closes_the_row_and_is_skipped():
    short, long = ([1], [2]), ([1] * 9, [2])
    assert list(fill_rows([short, long, short, short, short], 5)) == [[short], [short, short], [short]]
    assert list(fill_rows([long], 5)) == []
