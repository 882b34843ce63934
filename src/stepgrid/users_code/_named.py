"""Functions and measures that are given by name, as `mine.py:name` or `package.module:name`."""

import importlib
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from stepgrid._support import nearest, reason, redact
from stepgrid.errors import InputError, NotFoundError

_NAMED = re.compile(r"(.+\.py|\w+(\.\w+)*):[^\W\d]\w*")


def names_code(text: str) -> bool:
    return _NAMED.fullmatch(text) is not None


class CodeLoader:
    """Loaded code can import the modules that lie beside it, as a script can.

    Those modules are seen only within `surroundings`. So two folders may each have a `utils.py`, and every
    sweep reads them afresh.
    """

    def __init__(self) -> None:
        self._modules: dict[Path, dict[str, ModuleType]] = defaultdict(dict)  # By folder, and then by name.

    @staticmethod
    def absolute(text: str) -> str:
        """The same name, whatever the working folder comes to be."""
        return str(Path(text).expanduser().absolute()) if ".py:" in text else text

    def load(self, text: str) -> Any:
        """Call it within `surroundings`."""
        place, _, name = text.rpartition(":")
        module = _run_file(Path(place).expanduser()) if place.endswith(".py") else _import(place)
        if not hasattr(module, name):
            offered = [key for key, value in vars(module).items() if _is_defined_in(module, value)]
            if_none = "Define a function or a measure of that name there."
            advice = nearest(name, offered) if offered else if_none
            raise InputError(f"{place} has nothing named {name!r}. {advice}")
        return getattr(module, name)

    @contextmanager
    def surroundings(self, text: str) -> Iterator[None]:
        place = text.rpartition(":")[0]
        folder = Path(place).expanduser().resolve().parent if place.endswith(".py") else Path.cwd()
        before, of_folder = set(sys.modules), self._modules[folder]
        importlib.invalidate_caches()
        sys.path.insert(0, str(folder))
        sys.modules.update(of_folder)
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            added = [name for name in set(sys.modules) - before if _lies_in(folder, name)]
            of_folder.update({name: sys.modules.pop(name) for name in added})


def _lies_in(folder: Path, module_name: str) -> bool:
    top = module_name.partition(".")[0]
    module = vars(sys.modules.get(top) or object)
    places = [module.get("__file__") or "", *module.get("__path__", ())]
    return any(
        folder / top == Path(place) or (place.endswith(".py") and Path(place).parent == folder)
        for place in places
    )


def _run_file(path: Path) -> ModuleType:
    """It is compiled from its source, since cached bytecode can miss an edit made within the same second."""
    if not path.is_file():
        raise NotFoundError(f"There is no file {path}. Check the path.")
    path = path.resolve()
    # The prefix keeps a file called random.py from replacing the module of that name.
    name = "stepgrid_tasks_" + re.sub(r"\W", "_", path.stem)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise _failed_to_load(path, error) from None
    return sys.modules[name]


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise NotFoundError(
                f"There is no module {name}. Install its package, or name a file, as in {name}.py:name."
            ) from None
        raise _failed_to_load(name, error) from None


def _is_defined_in(module: ModuleType, value: Any) -> bool:
    is_measure = callable(getattr(type(value), "run", None))
    return is_measure or (callable(value) and getattr(value, "__module__", "") == module.__name__)


def _failed_to_load(place: object, error: BaseException) -> InputError:
    users_frames = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, users_frames))
    return InputError(f"{place} failed as it was loaded. {reason(error)}\n{redact(trace)}")
