"""Two shortcuts through the `datasets` library, which give the same documents in less time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import datasets
import datasets.load

from stepgrid._support import patched

_ROWS_AT_ONCE = 256


@contextmanager
def reading_rows_in_batches() -> Iterator[None]:
    """A loop over a dataset converts one row at a time from Arrow, which is ten times slower."""
    row_by_row = datasets.Dataset.__iter__

    def in_batches(dataset: datasets.Dataset) -> Iterator[Any]:
        has_plain_rows = dataset.format["type"] is None and dataset.format["columns"]
        if not has_plain_rows:
            yield from row_by_row(dataset)
            return
        for columns in dataset.iter(_ROWS_AT_ONCE):
            for values in zip(*columns.values(), strict=True):
                yield dict(zip(columns, values, strict=True))

    with patched(datasets.Dataset, "__iter__", in_batches):
        yield
