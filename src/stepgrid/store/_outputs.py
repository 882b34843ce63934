"""The files that hold what is too large for a record: item scores, samples and arrays."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from stepgrid._support import digest
from stepgrid.errors import StorageError
from stepgrid.results import (
    CellResult,
    StoredArray,
    describe_arrays,
    encode_arrays,
    from_parquet,
    stack,
    stored_arrays,
    to_parquet,
)
from stepgrid.store._files import ROOT, StoreFiles, new_stem
from stepgrid.store._folder import Folder

KINDS = ("items", "samples", "arrays")
_LONGEST_NAME = 200  # bytes, with room to spare under the usual limit of 255


class Outputs:
    """Records name these files relative to the folder of their kind."""

    def __init__(self, files: StoreFiles) -> None:
        self._files = files

    def write_items(self, stem: str, cells: Sequence[CellResult]) -> str:
        tables = {cell.task.label: cell.items for cell in cells if cell.items}
        return self._write("items", stem, ".parquet", to_parquet(stack(tables))) if tables else ""

    def write_samples(self, stem: str, cells: Sequence[CellResult]) -> str:
        rows = [{"task": cell.task.label, "sample": line} for cell in cells for line in cell.samples or ()]
        return (
            self._write("samples", stem, ".parquet", to_parquet(pa.Table.from_pylist(rows))) if rows else ""
        )

    def write_arrays(self, stem: str, cell: CellResult) -> str:
        """Returns what the cell's record is to say of them."""
        if cell.arrays is None:
            return ""
        return describe_arrays(cell.arrays, self._write("arrays", stem, ".npz", encode_arrays(cell.arrays)))

    def write_in_place_of(self, kind: str, name: str, table: pa.Table) -> str:
        """A new file for the same checkpoint as the file `name` is for."""
        run, _, file = name.partition("/")
        return self._write(kind, new_stem(run, file.partition("-")[0]), ".parquet", to_parquet(table))

    def are_whole(self, kind: str, records: pd.DataFrame) -> pd.Series:
        """Whether each record's file of this kind, if it names one, is there and undamaged."""
        paths = paths_of(kind, records)
        written = records["time"].groupby(paths, observed=True).min().drop("", errors="ignore")
        return paths.isin(["", *self._files.whole_among(written.to_dict(), partial(parse_output, kind))])

    def table(self, kind: str, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A file of items or samples, or those of `columns` that it has."""
        try:
            table = self._files.read(f"{kind}/{name}", partial(from_parquet, columns=columns))
        except FileNotFoundError:
            table = None
        if table is None:
            raise self._spoiled(f"{kind}/{name}")
        return table

    def array(self, stored: StoredArray) -> np.ndarray:
        """An archive has a checksum of its own for each array, so only that one is read."""
        try:
            with self._files.folder.open(f"{ROOT}/arrays/{stored.file}") as file:
                return stored.read(file)
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error):
            raise self._spoiled(f"arrays/{stored.file}") from None

    def _write(self, kind: str, stem: str, suffix: str, content: bytes) -> str:
        return self._files.write(f"{kind}/{stem}", suffix, content).removeprefix(f"{kind}/")

    def _spoiled(self, path: str) -> StorageError:
        self._files.suspect(path)
        return StorageError(
            f"{self._files.folder.name}/{ROOT}/{path} turns out to be damaged or missing. Open the results "
            "again to leave it out, or run the sweep again, which computes only its cells."
        )


def paths_of(kind: str, records: pd.DataFrame) -> pd.Series:
    """Each record's file of this kind, or empty text. Format 1 names a file even where it wrote none."""
    if kind == "arrays":
        names = records["arrays"].map(lambda text: next((a.file for a in stored_arrays(text).values()), ""))
        is_used = records["arrays"] != ""
    elif kind == "items":
        names, is_used = records["file"], ~records["item_columns"].isin(["", "{}"])
    else:
        names, is_used = records["samples_file"], records["n_samples"] > 0
    names = names.astype("category")
    categories = ["", *(f"{kind}/{name}" for name in names.cat.categories)]
    codes = np.where(is_used, names.cat.codes.to_numpy(int) + 1, 0)
    return pd.Series(pd.Categorical.from_codes(codes, categories), records.index)


def parse_output(kind: str, content: bytes) -> bool:
    """Raises if a file cannot be parsed to its end."""
    if kind != "arrays":
        from_parquet(content).validate(full=True)
    elif damaged := zipfile.ZipFile(io.BytesIO(content)).testzip():
        raise ValueError(f"{damaged} is damaged.")
    return True


def remove_samples(folder: Folder, labels: Collection[str], cells: Sequence[CellResult]) -> None:
    """Remove the files of these labels that hold just these cells' samples."""
    names, contents = set(map(samples_file_name, labels)), set(map(samples_content, cells))
    for path in folder.files(""):
        if path.rpartition("/")[2] in names and folder.read(path) in contents:
            folder.remove(path)


def samples_content(cell: CellResult) -> bytes:
    return "".join(f"{line}\n" for line in cell.samples or ()).encode()


def samples_file_name(task: str) -> str:
    return safe_file_name(f"samples_{task}", ".jsonl")


def safe_file_name(text: str, suffix: str = "") -> str:
    """One harmless file name. A digest keeps apart those that had to be altered."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.', "_", text)
    name = name.encode()[:_LONGEST_NAME].decode(errors="ignore")
    return (name if name == text and name not in ("", ROOT) else f"{name}-{digest(text)[:8]}") + suffix
