"""Reading every file of a store, and clearing out those that it no longer needs."""

import os
import warnings
from contextlib import suppress
from functools import partial

import pandas as pd

from stepgrid.errors import StepgridWarning
from stepgrid.store._current_records import current_records
from stepgrid.store._files import ROOT, SET_ASIDE, checksum_in
from stepgrid.store._item_text import TEXT, ItemTexts
from stepgrid.store._outputs import KINDS, parse_output, paths_of
from stepgrid.store._store import Store
from stepgrid.store.housekeeping._erasing import erase_dropped_rows

_ABANDONED_AFTER = 24 * 3600  # Seconds. A younger file may belong to a record that is about to be written.


def check(dir: str | os.PathLike[str]) -> pd.DataFrame:
    """Read every file of a store against its checksum. Nothing there is changed.

    Returns a row for each `file` that has a `fault`: damaged, missing, unreadable or stray. Running the
    sweep again mends what can be computed again.
    """
    store = Store(dir, must_exist=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StepgridWarning)  # The table names the same files.
        cells = current_records(store.records())
    files = store.files
    for kind in KINDS:
        present = _read_every_file(store, kind)
        files.faults |= dict.fromkeys(set(paths_of(kind, cells).unique()) - {"", *present}, "missing")
    _read_every_file(store, TEXT)
    return pd.DataFrame(sorted(files.faults.items()), columns=["file", "fault"])


def compact(dir: str | os.PathLike[str]) -> int:
    """Pack each run's records into one file, and delete the files and rows that no result needs.

    Sweeps pack records as they go, so this is seldom needed. Damaged and stray files are
    moved to `_store/set-aside`. While that holds records, no file that they might name is deleted.
    Returns how many fewer files there are.
    """
    store = Store(dir, must_exist=True)
    files, before = store.files, len(store.files.paths())
    records = store.records()
    # Where records are lost, the files that they named are all that is left of those results.
    suspects = [
        *files.faults,
        *(path.partition("/")[2] for path in store.folder.files(f"{ROOT}/{SET_ASIDE}")),
    ]
    if not any(
        path.startswith(("records/", "edits/")) and path.endswith((".parquet", ".json")) for path in suspects
    ):
        unused = {path for kind in KINDS for path in files.paths(kind)} - files_named_by(records)
        unused |= set(files.paths(TEXT)) - set(ItemTexts(files).latest(records["key"].unique()).values())
        unfinished = [path for path in store.folder.files(ROOT, hidden=True) if path.endswith(".partial")]
        for path in [*unused, *unfinished]:
            if store.folder.age(f"{ROOT}/{path}") > _ABANDONED_AFTER:
                files.remove(path)
        erase_dropped_rows(store, records, files_named_by(records))
    store.erase_source()
    for kind in *KINDS, TEXT:
        _read_every_file(store, kind)
    files.mend()
    store.pack(store.count_record_files())
    return before - len(files.paths())


def _read_every_file(store: Store, kind: str) -> list[str]:
    """Their faults are noted. Returns their paths."""
    for path in (present := store.files.paths(kind)):
        with suppress(FileNotFoundError):  # Its cells have just been dropped.
            if store.files.read(path, len if checksum_in(path) else partial(parse_output, kind)) is None:
                store.files.suspect(path)
    return present


def files_named_by(records: pd.DataFrame) -> set[str]:
    return {path for kind in KINDS for path in paths_of(kind, records).unique()} - {""}
