"""How a recipe divides its data, and in which order it reads it."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepgrid import StepgridWarning
from stepgrid.corpora._tokens import Documents
from stepgrid.recipes._prefix._spans import ShuffledWindows
from stepgrid.recipes._trainer import Split

from support.token_files import write_documents

pytestmark = pytest.mark.filterwarnings("ignore:With .* part empty")


@given(st.integers(20, 500), st.tuples(st.integers(50, 99), st.integers(0, 50), st.integers(0, 50)))
def test_a_split_has_every_document_once(count, weights):
    documents = list(range(count))
    parts = [documents[part] for part in Split.of(count, weights, "document")]
    assert [d for part in parts for d in part] == documents
    assert all(abs(len(part) - count * w / sum(weights)) <= 2 for part, w in zip(parts, weights, strict=True))


def test_an_overshoot_comes_off_every_boundary_but_the_first():
    assert Split.of(11, (1, 1, 1), "document") == (slice(0, 3), slice(3, 7), slice(7, 11))


def test_an_empty_validation_part_is_warned_of():
    with pytest.warns(StepgridWarning, match="leaves the validation part empty"):
        assert not Split.of(3, (95, 5, 0), "document").held_out


@given(st.lists(st.integers(0, 30), min_size=1, max_size=9), st.integers(1, 12), st.integers(1, 60))
def test_windows_equal_the_plain_method(sizes, length, rows):
    documents = [[100 * n + i for i in range(size)] for n, size in enumerate([15, *sizes])]
    tokens, epochs, generator = sum(map(len, documents)), 1, np.random.RandomState(7)
    while (epochs * tokens - 1) // length < rows:
        epochs += 1
    earlier, total = ((epochs - 1) * tokens - 1) // length, (epochs * tokens - 1) // length
    apart = epochs > 1 and rows - earlier < int(0.95 * ((tokens - 1) // length))
    copies = [list(range(len(documents))) * n for n in ([epochs - 1, 1] if apart else [epochs])]
    stream = [t for part in copies for d in generator.permutation(part) for t in documents[d]]
    ranges = [range(earlier), range(earlier, total)] if apart else [range(total)]
    order = [int(j) for part in ranges for j in generator.permutation(part)]
    windows = ShuffledWindows(Documents.of(documents), length, rows, 7)
    assert [windows[r].tolist() for r in range(rows)] == [
        stream[j * length :][: length + 1] for j in order[:rows]
    ]


@pytest.mark.parametrize("length", [48, 49, 64, 128])
def test_span_rows_are_shuffled_stable_and_never_of_validation_data(kitchen, tmp_path, length):
    documents = [[3 + n] * 40 for n in range(100)]
    trainer = kitchen.trainer(
        "SpanCorruption", corpus=write_documents(tmp_path, "ids", documents), sequence_length=length, steps=60
    )
    batches = [trainer.batch(done) for done in range(60)]

    def words(rows):
        return {token for [(inputs, targets)] in rows for token in inputs + targets if token < 200}

    assert words(row for batch in batches for row in batch) == set(range(3, 98))
    assert words(trainer.validation_rows) <= set(range(98, 103)) and words(trainer.validation_rows)
    assert all(len(words(batch)) >= 4 for batch in batches) and batches[5] == trainer.batch(5)
    assert len(trainer.losses(batches[0])) == 4 * (trainer._lengths.targets + 1)  # no padding is scored
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.bin", "ids.idx"]  # no cache to go stale


def test_multitask_never_trains_on_validation_examples(kitchen, tmp_path):
    write_documents(tmp_path, "pair_inputs_document", [[n] * (1 + n % 7) for n in range(100)])
    write_documents(tmp_path, "pair_targets_document", [[n, 200] for n in range(100)])
    trainer = kitchen.trainer("Multitask", examples=tmp_path / "pair", split=(80, 10, 10))
    seen = [int(inputs[0]) for done in range(9) for row in trainer.batch(done) for inputs, _ in row]
    assert sorted(seen[:80]) == sorted(seen[80:160]) == list(range(80)) and seen[:80] != seen[80:160]
    assert [inputs[0] for row in trainer.validation_rows for inputs, _ in row] == list(range(80, 90))
    assert Counter(name.partition("_")[0] for name in trainer.held_out) == {"validation": 4, "test": 4}


def test_validation_data_that_fills_no_row_is_reported(kitchen):
    with pytest.warns(StepgridWarning, match="shorter than one row"):
        assert kitchen.trainer("SpanCorruption", split=(99, 1, 0)).validate() == {}
