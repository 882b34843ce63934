"""A digest of any Python value that lasts between processes, and follows all that the value depends on.

For a function it covers bytecode without line numbers or paths, the values that the code reads, and the
user's own functions, classes and modules that those lead to. Installed libraries are known by name.

Stored keys are made of these digests, so a change to how a value is described recomputes users' results.
"""

import copyreg
import hashlib
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from stepgrid._support import digest, hash_files, logger, reason
from stepgrid.errors import StepgridWarning
from stepgrid.users_code._bytecode import Bytecode, Import
from stepgrid.users_code._installed import is_library

_PLAIN = (type(None), bool, int, float, complex, str, range, slice, type(...))
_LONGEST_PATH = 1024
_CACHED: Any = type(cache(len))
_CLASS_NOISE = {
    "__annotations__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "_abc_impl",
}


class Fingerprint:
    """Describes values, and notes what it meets on the way."""

    def __init__(
        self, *, paths_by_content: bool = False, is_library: Callable[[str | None], bool] = is_library
    ) -> None:
        self.own_modules: set[str] = set()
        self.own_code: list[types.FunctionType | type] = []
        self.imported_late: set[str] = set()  # Own modules that are imported only when a function runs.
        self.libraries: set[str] = set()  # Installed modules.
        self.obstacles: list[str] = []  # Values that cannot be compared between processes, such as locks.
        self.names: set[str] = set()  # Every global and attribute that the code mentions.
        self.keywords: set[str] = set()  # Every text met that could name an argument.
        self.texts: set[str] = set()  # Every text or path met that could name a file.
        self._paths_by_content, self._is_library = paths_by_content, is_library
        self._seen: dict[int, tuple[Any, str]] = {}  # It holds each value, so that its id stays its own.

    def of(self, value: Any) -> str:
        """The digest means nothing if this adds to `obstacles`."""
        if type(value) is str and value.isidentifier():
            self.keywords.add(value)
        if isinstance(value, PurePath) or (type(value) is str and len(value) < _LONGEST_PATH):
            self.texts.add(str(value))
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            try:
                self._seen[id(value)] = value, digest(self._describe(value))
            except StepgridWarning:  # The caller has turned warnings into errors.
                raise
            except Exception as error:  # Pickling's protocol runs arbitrary code.
                self.obstacles.append(f"a {type(value).__name__}")
                logger.debug("A %s cannot be fingerprinted. %s", type(value).__name__, reason(error))
        return self._seen[id(value)][1]

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return kind.__name__, [self.of(item) for item in value]
        if kind in (set, frozenset):
            return "set", sorted(self.of(item) for item in value)
        if kind in (dict, types.MappingProxyType):
            return "dict", [(self.of(key), self.of(item)) for key, item in value.items()]
        if kind in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.CodeType):
            parts = value.co_code, value.co_exceptiontable, value.co_consts, value.co_names
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars)
            return self.of(parts), arguments
        if isinstance(value, types.ModuleType):
            return self._module(value, [name for name in vars(value) if not name.startswith("__")])
        if isinstance(value, type):
            return self._class(value)
        if identify := getattr(kind, "_stepgrid_identity", None):  # A checkpoint is known by its weights.
            return identify(value)
        if self._paths_by_content and isinstance(value, os.PathLike) and Path(value).expanduser().exists():
            return content_of(Path(value).expanduser())
        return self._object(value)

    def _object(self, value: Any) -> Any:
        if isinstance(value, types.MethodType):
            return self.of((value.__func__, value.__self__))
        if isinstance(value, property):
            return self.of((value.fget, value.fset))
        if isinstance(value, cached_property):
            return self.of(value.func)
        if isinstance(value, types.MemberDescriptorType | types.GetSetDescriptorType):
            return value.__name__
        if isinstance(value, staticmethod | classmethod | _CACHED):
            return self.of((type(value), vars(value).get("__wrapped__") or value.__func__))
        if isinstance(value, np.ndarray):
            content = value.tolist() if value.dtype.hasobject else value.tobytes()
            return str(value.dtype), value.shape, self.of(content)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            content = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return str(value.dtype), list(value.shape), self.of(content)
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # It is pickled by name, as a compiled function is.
            self.libraries.add(getattr(value, "__module__", None) or "builtins")
            return getattr(value, "__module__", None), reduced
        return [self.of(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _function(self, function: types.FunctionType) -> Any:
        self.names.update(function.__code__.co_freevars)
        code = function.__code__
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        if self._is_library(code.co_filename):  # A decorator's closure may still hold the user's function.
            module_name = function.__globals__.get("__name__")
            self.libraries.add(module_name or "builtins")
            return module_name, code.co_qualname, self.of(cells)
        self.own_modules.add(function.__module__)
        self.own_code.append(function)
        bytecode = Bytecode(code)
        names, used_whole = bytecode.names, bytecode.used_whole
        self.names.update(names)

        def describe(name: str, value: Any) -> Any:
            """Of a module, only the attributes that the code names count, unless it is passed on whole."""
            if isinstance(value, types.ModuleType) and name not in used_whole:
                return self._module(value, names, used_whole)
            return self.of(value)

        globals_ = function.__globals__
        read = {name: describe(name, globals_[name]) for name in bytecode.globals_read if name in globals_}
        for statement in bytecode.imports:
            module = self._import(statement, globals_.get("__package__"))
            read[f"import {statement.module}"] = [describe(statement.module, module)] if module else []
            if module and "." in statement.module and not statement.members:
                # `import a.b` binds a, whose other attributes the code may use too.
                top, _, inner = statement.module.partition(".")
                others = [name for name in names if name != inner.partition(".")[0]]
                if described := self._module(sys.modules[top], others, used_whole):
                    read[f"import {top}"] = described
        for name in bytecode.imports_by_call:
            if name is None:
                self.obstacles.append("a module whose name it works out as it runs")
            elif module := self._import(Import(name, level=0), None):
                read[f"import_module {name}"] = self.of(module)
        values = function.__defaults__, function.__kwdefaults__, vars(function)
        return self.of(code), self.of(values), read, list(map(describe, code.co_freevars, cells))

    def _import(self, statement: Import, package: str | None) -> types.ModuleType | None:
        """Do what an import statement would, if it names a module of the user's own."""
        name = importlib.util.resolve_name("." * statement.level + statement.module, package)
        top = name.partition(".")[0]
        if not self._is_own_package(top):
            self.libraries.add(name)
            return None
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError:  # The function may be ready for that.
            return None
        parts = name.split(".")
        self.imported_late |= {".".join(parts[: depth + 1]) for depth in range(len(parts))}
        for member in statement.members:
            if not hasattr(module, member):  # A submodule is no attribute until it has been imported.
                with suppress(ModuleNotFoundError):
                    importlib.import_module(f"{name}.{member}")
            if f"{name}.{member}" in sys.modules:
                self.imported_late.add(f"{name}.{member}")
        return module

    def _module(
        self,
        module: types.ModuleType,
        names: list[str],
        used_whole: Collection[str] = (),
        above: tuple[str, ...] = (),
    ) -> Any:
        """Of a user's module, those of `names` that it defines. Of a library, its name."""
        if not self._is_own(module):
            self.libraries.add(module.__name__)
            return module.__name__
        if module.__name__ in above:
            return module.__name__
        self.own_modules.add(module.__name__)

        def describe(name: str, member: Any) -> Any:
            if isinstance(member, types.ModuleType) and not (name in used_whole and self._is_own(member)):
                return self._module(member, names, used_whole, (*above, module.__name__))
            return self.of(member)

        return {name: describe(name, vars(module)[name]) for name in names if name in vars(module)}

    def _class(self, kind: type) -> Any:
        module = sys.modules.get(kind.__module__)
        if module and not self._is_own(module):
            self.libraries.add(kind.__module__)
            return kind.__module__, kind.__qualname__
        self.own_modules.add(kind.__module__)
        self.own_code.append(kind)
        members = {name: v for name, v in vars(kind).items() if name not in _CLASS_NOISE}
        return kind.__qualname__, self.of(kind.__bases__), self.of(members)

    def _is_own(self, module: types.ModuleType) -> bool:
        place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), None)
        return module.__name__ == "__main__" or not self._is_library(place)

    def _is_own_package(self, name: str) -> bool:
        """Whether a top-level module is the user's own. Nothing is imported to find out."""
        if name in sys.modules:
            return self._is_own(sys.modules[name])
        if (spec := importlib.util.find_spec(name)) is None:
            return False
        place = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or []), None)
        return not self._is_library(place)


def content_of(path: Path) -> Any:
    """The hash of a file, or those of the files in a folder, apart from hidden ones and Python's caches."""
    if not path.is_dir():
        return hash_files(path.parent, [path.name])[path.name] if path.is_file() else str(path)
    names = []
    for folder, subfolders, files in os.walk(path, followlinks=True):
        subfolders[:] = [name for name in subfolders if _is_worth_entering(Path(folder, name))]
        inside = (Path(folder, name) for name in files if not name.startswith("."))
        names += [file.relative_to(path).as_posix() for file in inside if file.is_file()]
    return hash_files(path, names)


def _is_worth_entering(folder: Path) -> bool:
    is_loop = folder.parent.resolve().is_relative_to(folder.resolve())
    return not folder.name.startswith((".", "__pycache__")) and not is_loop
