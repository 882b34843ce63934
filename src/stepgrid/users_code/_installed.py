"""Telling a user's own code from installed libraries, and which release of a library is installed."""

import site
import sys
import sysconfig
from collections.abc import Iterable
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
