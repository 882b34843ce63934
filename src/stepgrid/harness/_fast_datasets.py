"""Two shortcuts through the `datasets` library, which give the same documents in less time."""

import pickle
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


@contextmanager
def reading_each_card_once() -> Iterator[None]:
    """A dataset's card lists all its subsets, and `load_dataset` reads it anew for each of them."""
    read_card = datasets.load.dataset_module_factory
    known: dict[str, bytes] = {}

    def read_card_once(*arguments: Any, **options: Any) -> Any:
        if options.get("download_config"):  # Reading the card also changes this, for the download.
            return read_card(*arguments, **options)
        call = repr((arguments, options))
        if call in known:
            return pickle.loads(known[call])
        module = read_card(*arguments, **options)
        subsets = module.builder_configs_parameters.builder_configs or []
        if len(subsets) > 1:
            # Each caller changes what it is given. Pickling is the quickest way to a deep copy.
            known[call] = pickle.dumps(module)
        return module

    with patched(datasets.load, "dataset_module_factory", read_card_once):
        yield
