"""Cell results as Arrow rows and as the records of `to_bag`."""

from hypothesis import given
from hypothesis import strategies as st

from stepgrid.results import CellResult, CheckpointLabels, Provenance, TaskInfo
from stepgrid.results._records import from_record, from_table, to_record, to_table

texts, counts = st.text(max_size=5), st.integers(0, 2**40)
numbers = st.floats(allow_nan=False)
settings = st.dictionaries(texts, counts | texts, max_size=2)
tasks = st.builds(
    TaskInfo,
    label=texts,
    key=st.text(min_size=1, max_size=5),
    settings=settings,
    variant=settings,
    chance=st.none() | st.floats(0, 1),
    higher_is_better=st.dictionaries(texts, st.booleans(), max_size=2),
    members=st.lists(texts, max_size=2),
)
cells = st.builds(
    CellResult,
    checkpoint=st.builds(CheckpointLabels, texts, texts, counts, counts),
    task=tasks,
    status=st.sampled_from(["done", "failed"]),
    error=texts,
    metrics=st.dictionaries(texts, numbers, max_size=3),
    provenance=st.builds(Provenance, version=texts, reference=texts, params=st.none() | numbers),
    seconds=st.none() | numbers,
    details=st.none() | settings,
)


@given(st.lists(cells, max_size=3))
def test_cells_survive_a_table(results):
    assert from_table(to_table(results)) == results


@given(cells)
def test_a_cell_survives_a_record(cell):
    assert from_record(to_record(cell)) == cell
