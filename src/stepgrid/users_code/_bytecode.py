"""Reading which names and modules a function uses from its bytecode."""

import dis
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_IMPORTERS = ("import_module", "__import__")
_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL")


@dataclass
class Import:
    """One import statement inside a function."""

    module: str  # As it is written, without the dots of a relative import.
    level: int  # How many dots there are.
    members: list[str] = field(default_factory=list)  # The names after `from module import`.


class Bytecode:
    """A function's code, with that of the lambdas, comprehensions and functions inside it."""

    def __init__(self, code: types.CodeType) -> None:
        self._instructions = [i for i in _instructions(code) if i.opname != "EXTENDED_ARG"]

    @property
    def names(self) -> list[str]:
        """Every global and attribute that it mentions."""
        return sorted({i.argval for i in self._instructions if i.opcode in dis.hasname})

    @property
    def globals_read(self) -> list[str]:
        return [i.argval for i in self._instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")]

    @property
    def used_whole(self) -> set[str]:
        """Names whose value is passed on, as in `f(name)`, and not only asked for an attribute."""
        used = set()
        for one, following in pairwise(self._instructions):
            if one.opname.startswith("LOAD_") and one.opcode not in dis.hasconst:
                # Newer Pythons load two variables in one instruction.
                *earlier, last = one.argval if isinstance(one.argval, tuple) else [one.argval]
                used |= {*earlier, *([] if following.opname in _ATTRIBUTE_LOADS else [last])}
        # After `import a as b`, passing on b passes on a.
        for one, following in pairwise(self._instructions):
            if one.opname.startswith("IMPORT_") and following.opname in _STORES and following.argval in used:
                used.add(one.argval)
        return used

    @property
    def imports(self) -> list[Import]:
        found = []
        for number, instruction in enumerate(self._instructions):
            if instruction.opname == "IMPORT_NAME":
                level, members = (i.argval for i in self._instructions[number - 2 : number])
                found.append(Import(instruction.argval, level, list(members or ())))
        return found

    @property
    def imports_by_call(self) -> list[str | None]:
        """The module of each call like `import_module("name")`. None where the name is worked out."""
        steps = [i for i in self._instructions if i.opname not in ("PUSH_NULL", "PRECALL")]
        return [
            argument.argval if argument.opname == "LOAD_CONST" and after.opname == "CALL" else None
            for load, argument, after in zip(steps, steps[1:], steps[2:], strict=False)
            if load.opcode in dis.hasname and load.opname.startswith("LOAD_") and load.argval in _IMPORTERS
        ]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
