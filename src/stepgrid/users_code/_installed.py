"""Installed libraries: telling them from a user's code, their releases, and what they read unseen."""

import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path

from stepgrid._support import digest

_STEPGRID = str(Path(__file__).parents[1])
_INSTALLED = [_STEPGRID, sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
_LIBRARY_FOLDERS = tuple(f"{Path(folder).resolve()}/" for folder in _INSTALLED)

# Nearly every task uses these, so keying on them would compute a whole store again at each upgrade.
_LEFT_OUT_OF_KEYS = frozenset(
    "accelerate dask datasets distributed huggingface_hub lm_eval matplotlib numpy pandas pyarrow "  # noqa: SIM905
    "safetensors scipy stepgrid tokenizers torch tqdm transformers xarray".split()
)

# A compiled library opens such files without telling Python. They are found by their names in the code.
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


def is_library(filename: str | None) -> bool:
    """A package that is installed as editable is the user's own. So is code typed into a notebook."""
    if not filename or filename.startswith("<frozen"):
        return True
    installed = "-packages/" in filename or str(Path(filename).resolve()).startswith(_LIBRARY_FOLDERS)
    return installed and not filename.startswith("<")


def is_stepgrid(filename: str) -> bool:
    return filename.startswith(f"{_STEPGRID}/")


def installed_releases(modules: Iterable[str]) -> dict[str, str]:
    """For each distribution that provides one of these modules, a text that changes when it is upgraded."""
    packages = {name.partition(".")[0] for name in modules} - _LEFT_OUT_OF_KEYS - sys.stdlib_module_names
    providers = metadata.packages_distributions() if packages else {}  # This takes a second or so.
    releases = {}
    for package in sorted(packages):
        for name in providers.get(package, ()):
            releases[name] = release_of(name)
            # In a notebook, the release that was imported stays in use after an upgrade.
            imported = getattr(sys.modules.get(package), "__version__", None)
            if isinstance(imported, str) and imported != metadata.version(name):
                releases[name] += f", imported as {imported}"
    return releases


def release_of(distribution: str) -> str:
    """Its version and a digest of its files, since a package is often reinstalled under one version."""
    try:
        installed = metadata.distribution(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"
    files = filter(_is_content, installed.files or ())
    return f"{installed.version}+{digest(sorted((str(f), f.hash and f.hash.value) for f in files))[:8]}"


def _is_content(file: metadata.PackagePath) -> bool:
    """Scripts, bytecode and pip's own notes differ between two installations of the same package."""
    return file.suffix != ".pyc" and not file.parts[0].endswith(("..", ".dist-info"))


def files_named_in(texts: Collection[str]) -> list[str]:
    """Those that exist, and whose format a compiled library reads. A name may be joined to a folder's."""
    names = [os.path.expanduser(text) for text in texts if text.endswith(READ_BY_COMPILED_CODE)]  # noqa: PTH111
    folders = [text for text in texts if names and os.path.isdir(text)]  # noqa: PTH112 (takes any text)
    joined = [f"{folder}/{name.lstrip('/')}" for folder in folders for name in names]
    return sorted(filter(os.path.isfile, {*names, *joined}))


def unseen_reads(libraries: Collection[str], names: Collection[str], files: Collection[str]) -> list[str]:
    """What some code reads with compiled libraries, though it names no file of their kind."""
    packages = {library.partition(".")[0] for library in libraries}
    return sorted(
        f"a file with {package}'s {reader}"
        for package, (readers, suffixes) in _READERS.items()
        for reader in readers.intersection(names)
        if package in packages and not any(file.endswith(suffixes) for file in files)
    )
