"""Span corruption, with its golden values."""

import pytest

from stepgrid.corpora._spans import Lengths, Markers, corrupt, interleave, shuffled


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
def test_lengths_have_their_golden_values(length, expected):
    assert Lengths.of(length) == expected


def test_some_lengths_cannot_be_filled_exactly():
    assert sum(Lengths.of(n).inputs + Lengths.of(n).targets < n for n in range(16, 2049)) == 184


def test_a_length_too_short_for_one_span_is_refused(refused):
    with refused("too short for one span"):
        Lengths.of(12)


def test_a_corrupted_row_has_its_golden_values():
    row = interleave(range(10, 20), [5, 2], [2, 1], Markers([100, 101], 99, 0))
    assert row == ([10, 11, 12, 13, 14, 100, 17, 18, 101, 99], [100, 15, 16, 101, 19, 99])


MARKERS = Markers(range(-1, -101, -1), -999, 0)


@pytest.fixture(scope="module")
def rows():
    """Ten thousand corrupted windows, each with its lengths, its inputs and its targets."""
    made = []
    for number in range(10_000):
        lengths = Lengths.of(16 + number % 500)
        window = list(range(lengths.raw + 1))
        made.append((window, lengths, *corrupt(window, lengths, MARKERS, 1234, number)))
    return made


def test_every_row_has_the_exact_length(rows):
    for _, lengths, inputs, targets in rows:
        assert (len(inputs), len(targets)) == (lengths.inputs, lengths.targets + 1)


def test_inputs_and_targets_end_with_the_separator(rows):
    for _, _, inputs, targets in rows:
        assert inputs[-1] == targets[-1] == MARKERS.separator


def test_the_targets_spans_restore_the_window(rows):
    for window, lengths, inputs, targets in rows:
        spans = {}
        for token in targets[:-1]:
            if token < 0:
                span = spans[token] = []
            else:
                span.append(token)
        assert list(spans) == list(MARKERS.sentinels[: lengths.spans])
        assert all(spans.values())
        assert [t for token in inputs[:-1] for t in spans.get(token, [token])] == window


def test_rows_seldom_repeat_a_pattern(rows):
    assert len({tuple(inputs) for _, _, inputs, _ in rows}) > 9000


def test_a_row_is_the_same_each_time(rows):
    window, lengths, inputs, _ = rows[-1]
    assert corrupt(window, lengths, MARKERS, 1234, len(rows) - 1)[0] == inputs


def test_the_seed_decides_a_shuffle():
    assert shuffled(99, 1).tolist() == shuffled(99, 1).tolist() != shuffled(99, 2).tolist()
