"""A task's key: a digest of all that decides its numbers, apart from the checkpoint.

A stored result is reused while its key matches. Every measure's key is derived here.
"""

import dataclasses
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stepgrid._support import digest, listing, warn
from stepgrid.checkpoints import name_of
from stepgrid.measures import Description, Measure, is_built_in
from stepgrid.scoring import SAMPLING_METHOD
from stepgrid.store import KEY_LAYOUTS, is_store
from stepgrid.transforms import Transform
from stepgrid.users_code import Fingerprint, UsersCode, content_of, installed_releases


def derive_key(
    measure: Measure,
    description: Description,
    settings: Mapping[str, Any],
    member_keys: Sequence[str],
    label: str,
) -> tuple[str, UsersCode]:
    """The key of a prepared measure, and the user's code that was met in deriving it."""
    kind = type(measure)
    if is_built_in(kind):
        return _built_in_key(kind, description.content, dict(settings), member_keys), UsersCode()
    return _key_by_code(measure, description, settings, member_keys, label)


def key_of_transform(transform: Transform) -> tuple[str, UsersCode]:
    """Of a prepared one. Even a built-in may hold the user's code, such as a function that picks heads."""
    return _key_by_code(transform, Description(), {}, [], type(transform).__name__)


def key_of_function(function: Callable[..., Any]) -> tuple[str, UsersCode]:
    """Of one that is a transform."""
    fingerprint = Fingerprint()
    of_code = fingerprint.of(function)
    code = UsersCode.met_by(fingerprint, releases=installed_releases(fingerprint.libraries))
    if obstacles := [*fingerprint.obstacles, *code.unseen_reads]:
        return key_for_one_run(name_of(function), obstacles), code
    return digest(of_code, code.releases), code


def _key_by_code(
    measure: Any,
    description: Description,
    settings: Mapping[str, Any],
    member_keys: Sequence[str],
    label: str,
) -> tuple[str, UsersCode]:
    """`measure` may be a transform."""
    kind = type(measure)
    code, values = Fingerprint(), Fingerprint(paths_by_content=True)
    # The class is walked even if it states a version, to find the modules that must travel with it.
    of_class = kind.__name__ if is_built_in(kind) else code.of(kind)
    of_values = values.of(_values_of(measure, description))
    counted = [values] if _states_version(measure) else [code, values]
    releases = installed_releases(name for fingerprint in counted for name in fingerprint.libraries)
    met = UsersCode.met_by(code, values, releases=releases)
    obstacles = [obstacle for fingerprint in counted for obstacle in fingerprint.obstacles]
    if code in counted and not files_of(measure):
        obstacles += met.unseen_reads
    if obstacles:
        return key_for_one_run(label, obstacles), met
    versions = [vars(base).get("version") for base in kind.__mro__ if issubclass(base, Measure | Transform)]
    identity = of_class if code in counted else kind.__qualname__
    sampling = [SAMPLING_METHOD] if "do_sample" in code.keywords | values.keywords else []
    key = digest(identity, list(map(repr, versions)), settings, of_values, member_keys, releases, *sampling)
    return key, met


def _states_version(measure: Measure) -> bool:
    """A field that happens to be called `version`, such as that of a prompt, says nothing of the code."""
    return vars(type(measure)).get("version") is not None and "version" not in _fields_of(measure)


def key_for_one_run(label: str, obstacles: Sequence[str]) -> str:
    warn(
        f"{label} reads {listing(dict.fromkeys(obstacles))}, whose value cannot be "
        "compared between sweeps, so it is computed again in every one."
    )
    return uuid.uuid4().hex


def _built_in_key(
    kind: type[Measure], content: Any, settings: dict[str, Any], member_keys: Sequence[str]
) -> str:
    """A built-in states a version, and describes its content in values that JSON can hold."""
    assert kind.version is not None and content is not None, f"{kind.__name__} needs a version and content"
    if kind.version == 1 and (layout := KEY_LAYOUTS.get(kind.__name__)):
        return digest(*content, member_keys) if member_keys else digest(*layout(settings, content))
    return digest(kind.__name__, kind.version, settings, content, member_keys)


def _values_of(measure: Measure, description: Description) -> Any:
    """A user's measure's fields and prepared data, or the content that it describes in their place."""
    # A subclass of a built-in inherits a description that knows nothing of the subclass's own fields.
    extends_built_in = any(is_built_in(base) and base is not Measure for base in type(measure).__mro__)
    if description.content is not None and not extends_built_in:
        return description.content
    fields = _fields_of(measure)
    paths = {
        name: _files_named_by(value)
        for name, value in (_class_constants(measure) | fields).items()
        if name != "prepared"
    }
    return sorted(fields.items()), sorted(paths.items()), description.content


def _fields_of(measure: Any) -> dict[str, Any]:
    names = [*getattr(measure, "__dict__", ())]
    if dataclasses.is_dataclass(measure):
        names += [field.name for field in dataclasses.fields(measure)]
    return {name: getattr(measure, name, None) for name in names if name not in ("_limit", "_made_as")}


def _class_constants(measure: Measure) -> dict[str, Any]:
    """Without an annotation, `path = Path(...)` in a dataclass is no field, but is meant as one."""
    return {
        name: value
        for base in reversed(type(measure).__mro__)
        for name, value in vars(base).items()
        if isinstance(value, str | os.PathLike | list | tuple | dict) and not name.startswith("__")
    }


def files_of(measure: Any) -> list[Path]:
    """The files and folders that a measure's fields name."""
    values = [value for name, value in _fields_of(measure).items() if name != "prepared"]
    named = (each for value in values for each in (value if isinstance(value, list | tuple) else [value]))
    return [path.absolute() for path in map(_path_named_by, named) if path]


def definition_of(measure: Any) -> str:
    """The call that makes it. Text in a user's own measure may be a secret, so that is only hinted at."""
    if hasattr(measure, "_made_as"):
        return measure._made_as
    named = getattr(measure, "func", measure)  # A partial has no name of its own.
    fields = _fields_of(measure) if isinstance(measure, Measure) else getattr(measure, "keywords", {})

    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{listing(map(shown, value), 20)}]"
        if path := _path_named_by(value):
            return repr(str(path.absolute()))
        return repr(value) if isinstance(value, int | float | None) else f"<{type(value).__name__}>"

    arguments = ", ".join(f"{name}={shown(value)}" for name, value in fields.items())
    return f"{getattr(named, '__name__', type(named).__name__)}({arguments})"


def _files_named_by(value: Any) -> Any:
    """Any text in a field may be a path. If such a file or folder exists, its content counts as well."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = _fields_of(value)
    if isinstance(value, list | tuple | dict):
        return [_files_named_by(each) for each in (value.values() if isinstance(value, dict) else value)]
    return content_of(path) if (path := _path_named_by(value)) else None


def _path_named_by(value: Any) -> Path | None:
    # Unlike pathlib, os.path accepts any text.
    if not isinstance(value, str | os.PathLike) or not os.path.exists(text := os.path.expanduser(value)):  # noqa: PTH110, PTH111
        return None
    # Text such as "." or "results" is far more likely to be a word than the working or the output folder.
    is_a_word = Path.cwd().is_relative_to((path := Path(text)).resolve()) or is_store(path)
    return None if is_a_word else path
