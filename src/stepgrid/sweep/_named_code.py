"""Functions and measures that are given by name, as `mine.py:name` or `package.module:name`."""

import importlib
import inspect
import re
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from stepgrid._support import nearest, reason, redact
from stepgrid.errors import InputError, NotFoundError
from stepgrid.measures import Measure

_NAMED = re.compile(r"(.+\.py|\w+(\.\w+)*):[^\W\d]\w*")


def names_code(text: str) -> bool:
    return _NAMED.fullmatch(text) is not None


class CodeLoader(ExitStack):
    """Until it is closed, loaded code can import the modules that lie beside it, as a script can."""

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[Path, ModuleType] = {}

    def load(self, text: str) -> Any:
        place, _, name = text.rpartition(":")
        module = self._run_file(Path(place).expanduser()) if place.endswith(".py") else self._import(place)
        if not hasattr(module, name):
            offered = [key for key, value in vars(module).items() if _is_defined_in(module, value)]
            advice = (
                nearest(name, offered) if offered else "Define a function or a measure of that name there."
            )
            raise InputError(f"{place} has nothing named {name!r}. {advice}")
        return as_task(getattr(module, name), text)

    def _run_file(self, path: Path) -> ModuleType:
        """The file is run afresh for each sweep, with no cached bytecode, so an edit always counts."""
        if not path.is_file():
            raise NotFoundError(f"There is no file {path}. Check the path.")
        if (path := path.resolve()) not in self._files:
            self._allow_imports_from(path.parent)
            # The prefix keeps a file called random.py from replacing the module of that name.
            module = ModuleType("stepgrid_tasks_" + re.sub(r"\W", "_", path.stem))
            module.__file__ = str(path)
            sys.modules[module.__name__] = self._files[path] = module
            try:
                exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
            except (Exception, SystemExit) as error:
                raise _failed_to_load(path, error) from None
        return self._files[path]

    def _import(self, name: str) -> ModuleType:
        self._allow_imports_from(Path.cwd())
        try:
            return importlib.import_module(name)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                raise NotFoundError(
                    f"There is no module {name}. Install its package, or name a file, as in {name}.py:name."
                ) from None
            raise _failed_to_load(name, error) from None

    def _allow_imports_from(self, folder: Path) -> None:
        importlib.invalidate_caches()
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
            self.callback(sys.path.remove, str(folder))


def as_task(value: Any, given_as: str) -> Any:
    """A measure or a function. A name cannot carry arguments, so a class is made with none."""
    if isinstance(value, type) and issubclass(value, Measure):
        try:
            inspect.signature(value).bind()
            return value()
        except TypeError as error:
            raise InputError(
                f"{given_as} could not be made without arguments ({error}). Make it in a file, as in "
                f"`mine = {value.__name__}(...)`, and give that as FILE.py:mine."
            ) from None
    if isinstance(value, Measure) or (callable(value) and not isinstance(value, type)):
        return value
    raise InputError(
        f"{given_as} is {value!r:.60}, which is neither a function of a checkpoint nor a Measure."
    )


def _is_defined_in(module: ModuleType, value: Any) -> bool:
    return isinstance(value, Measure) or (
        callable(value) and getattr(value, "__module__", "") == module.__name__
    )


def _failed_to_load(place: object, error: BaseException) -> InputError:
    users_frames = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, users_frames))
    return InputError(f"{place} failed as it was loaded. {reason(error)}\n{redact(trace)}")
