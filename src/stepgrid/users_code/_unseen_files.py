"""Files that a compiled library opens without telling Python. They are found by their names in the code."""

import os
from collections.abc import Collection

READ_BY_COMPILED_CODE = (
    *(".safetensors", ".gguf", ".onnx", ".bin", ".model", ".arpa", ".json"),
    *(".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".nc"),
)
_OF_TABLES = (".parquet", ".arrow", ".feather")
# The functions of each package that read a file in compiled code, and the suffixes of such files.
_READERS = {
    "safetensors": ({"load_file", "safe_open", "load_model"}, (".safetensors",)),
    "tokenizers": ({"from_file"}, (".json",)),
    "pyarrow": ({"read_table", "ParquetFile", "memory_map", "read_csv", "read_json"}, _OF_TABLES),
    "h5py": ({"File"}, (".h5", ".hdf5")),
    "xarray": ({"open_dataset", "open_dataarray", "load_dataset", "load_dataarray"}, (".nc", ".h5")),
    "polars": ({"read_csv", "read_parquet", "scan_csv", "scan_parquet"}, _OF_TABLES),
}


def files_named_in(texts: Collection[str]) -> list[str]:
    """Those that exist, and whose format such a library reads. A name may be joined to a folder's."""
    names = [os.path.expanduser(text) for text in texts if text.endswith(READ_BY_COMPILED_CODE)]  # noqa: PTH111
    folders = [text for text in texts if names and os.path.isdir(text)]  # noqa: PTH112 (takes any text)
    joined = [f"{folder}/{name.lstrip('/')}" for folder in folders for name in names]
    return sorted(filter(os.path.isfile, {*names, *joined}))


def unseen_reads(libraries: Collection[str], names: Collection[str], files: Collection[str]) -> list[str]:
    """What some code reads with such libraries, though it names no file of their kind."""
    packages = {library.partition(".")[0] for library in libraries}
    return sorted(
        f"a file with {package}'s {reader}"
        for package, (readers, suffixes) in _READERS.items()
        for reader in readers.intersection(names)
        if package in packages and not any(file.endswith(suffixes) for file in files)
    )
