"""Which of a local checkpoint's files decide its numbers."""

from pathlib import Path

from stepgrid.weights import _file_names
from stepgrid.weights._host_faults import NotHereError
from stepgrid.weights._location import Location
from stepgrid.weights.formats import SavedModel, files_under, format_of, json_in, names_in, repo_names_in


def is_saved_model(location: Location) -> bool:
    """Whether transformers reads its files itself."""
    if location.loader:
        return False
    return not isinstance(location.source, Path) or isinstance(format_of(location), SavedModel)


def local_files(location: Location, role: str) -> tuple[Path, list[str]]:
    """The folder and names of the files that decide a local part's version."""
    source = location.parts[role]
    assert isinstance(source, Path)
    if source.is_file():
        return source.parent, [source.name]
    if not source.is_dir():
        raise NotHereError(f"{source} does not exist here. Every worker must be able to read it.")
    names = repo_names_in(source)
    if role == "tokenizer":  # A run's folder gains the final model's config when training ends.
        return source, _file_names.tokenizer_files(names)
    if role == "model" and location.loader:
        return source, files_under(source)
    needed = _file_names.needed_files(
        names, weights=True, code=location.trust_remote_code, read_json=lambda name: json_in(source / name)
    )
    if role == "model" and not isinstance(form := format_of(location), SavedModel):
        needed += form.weight_files()
    return source, list(dict.fromkeys(needed))


def is_being_deleted(location: Location) -> bool:
    """Whether a local checkpoint lacks a part, and so is no new version of anything."""
    source = location.source
    if not isinstance(source, Path) or source.is_file():
        return False
    names, form = names_in(source), format_of(location)
    if not isinstance(form, SavedModel):
        return form.is_partial()
    if location.loader:
        return not names
    return not (_file_names.has_weights(names) and (location.config or _file_names.has_config(names)))
