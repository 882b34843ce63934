"""A key for a user's function that lasts between runs and follows all that the function depends on.

It covers bytecode without line numbers or paths, the values that the code reads, and the user's
own functions, classes and modules that those lead to. Installed libraries are known by name.
"""

import copyreg
import dis
import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from stepgrid._support import digest

_PLAIN = (type(None), bool, int, float, complex, str, range, slice, type(...))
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
_INSTALLED = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
_LIBRARIES = tuple(f"{Path(folder).resolve()}/" for folder in [*_INSTALLED, str(Path(__file__).parents[1])])


def is_library(filename: str | None) -> bool:
    if not filename or filename.startswith("<frozen"):
        return True
    installed = "-packages/" in filename or str(Path(filename).resolve()).startswith(_LIBRARIES)
    return installed and not filename.startswith("<")


class Fingerprint:
    def __init__(self) -> None:
        self.modules: set[str] = set()  # the user's own, met on the way
        self.obstacles: list[str] = []
        self._seen: dict[int, tuple[Any, str]] = {}  # holds each value, so that its id stays its own

    def of(self, value: Any) -> str:
        """Meaningless if it adds to `obstacles`."""
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            try:
                self._seen[id(value)] = value, digest(self._describe(value))
            except Exception:  # pickling's protocol runs arbitrary code
                self.obstacles.append(f"a {type(value).__name__}")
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
        if isinstance(reduced, str):
            return getattr(value, "__module__", None), reduced
        return [self.of(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _function(self, function: types.FunctionType) -> Any:
        code = function.__code__
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        if is_library(code.co_filename):  # but a decorator's closure may hold the user's function
            return function.__globals__.get("__name__"), code.co_qualname, self.of(cells)
        self.modules.add(function.__module__)
        instructions = list(_instructions(code))
        names = sorted({i.argval for i in instructions if i.opcode in dis.hasname})

        # Only a module's named attributes count, unless it is handed on whole.
        handed_on = {
            one.argval
            for one, following in pairwise(instructions)
            if one.opname.startswith("LOAD_") and following.opname not in ("LOAD_ATTR", "LOAD_METHOD")
            if one.opcode not in dis.hasconst
        }

        def used(name: str, value: Any) -> Any:
            narrow = isinstance(value, types.ModuleType) and name not in handed_on
            return self._module(value, names) if narrow else self.of(value)

        read = {}
        for instruction in instructions:
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                read[name] = used(name, function.__globals__[name])
            elif instruction.opname == "IMPORT_NAME":
                read[f"import {name}"] = [used(name, module) for module in _own_modules(name, function)]
        values = function.__defaults__, function.__kwdefaults__, vars(function)
        return self.of(code), self.of(values), read, list(map(used, code.co_freevars, cells))

    def _module(self, module: types.ModuleType, names: list[str], above: tuple[str, ...] = ()) -> Any:
        """Of a user's module, those of `names` that it defines."""
        if not _is_own(module) or module.__name__ in above:
            return module.__name__
        self.modules.add(module.__name__)
        above = (*above, module.__name__)
        members = {name: vars(module)[name] for name in names if name in vars(module)}
        return {
            name: self._module(v, names, above) if isinstance(v, types.ModuleType) else self.of(v)
            for name, v in members.items()
        }

    def _class(self, kind: type) -> Any:
        module = sys.modules.get(kind.__module__)
        if module and not _is_own(module):
            return kind.__module__, kind.__qualname__
        self.modules.add(kind.__module__)
        members = {name: v for name, v in vars(kind).items() if name not in _CLASS_NOISE}
        return kind.__qualname__, self.of(kind.__bases__), self.of(members)


def _is_own(module: types.ModuleType) -> bool:
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), None)
    return module.__name__ == "__main__" or not is_library(place)


def _own_modules(name: str, function: types.FunctionType) -> Iterator[types.ModuleType]:
    """The user's module that an import statement in `function` names, absolutely or relatively."""
    package = function.__globals__.get("__package__")
    for full in filter(None, [name, package and f"{package}.{name}".rstrip(".")]):
        top = importlib.util.find_spec(full.partition(".")[0])
        place = top and (
            top.origin if top.has_location else next(iter(top.submodule_search_locations or []), None)
        )
        if place and not is_library(place):
            try:
                yield importlib.import_module(full)
            except ModuleNotFoundError:
                continue


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
