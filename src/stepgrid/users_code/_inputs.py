"""The files that a task was made from, noted so that a change can be told later without running anything."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from stepgrid._support import digest, stamps_under
from stepgrid.users_code._fingerprint import content_of

Input = dict[
    str, Any
]  # Its `kind` ("data", "task" or "code"), `file` and `digest`, and for code its `names`.
_MOST_BYTES_HASHED = 256e6


def inputs_of(files: Iterable[str | Path], code: Mapping[str, Mapping[str, str]]) -> list[Input]:
    """`code` is as `describe_code` gives it. A file that is not there is left out."""
    names: dict[str, set[str]] = defaultdict(set)
    for name, described in code.items():
        names[described["file"]] |= set(name.partition("#")[0].split("."))
    inputs: list[Input] = [
        {"kind": "code", "file": file, "names": sorted(own)} for file, own in names.items()
    ]
    for file in dict.fromkeys(str(Path(file).absolute()) for file in files):
        if file not in names and not file.endswith(".py"):
            inputs.append({"kind": "task" if file.endswith((".yaml", ".yml")) else "data", "file": file})
    return [each | {"digest": state} for each in inputs if (state := digest_now(each))]


def digest_now(source: Input) -> str | None:
    """None if it cannot be read here. Data too large to read through is known by its size and time."""
    path = Path(source["file"])
    try:
        if source["kind"] == "code":
            return _digest_of_code(path.read_bytes(), set(source["names"])) if path.is_file() else None
        if not (stamps := stamps_under(path)):
            return None
        if sum(size for size, *_ in stamps.values()) > _MOST_BYTES_HASHED:
            return digest({name: stamp[:2] for name, stamp in stamps.items()})
        content = content_of(path)
    except OSError:
        return None
    return content if isinstance(content, str) else digest(content)


def _digest_of_code(source: bytes, names: set[str]) -> str:
    """Of the statements that define these names, or what those use in turn. Comments do not count."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return "unreadable"
    needed: list[ast.stmt] = []
    has_lambda = "<lambda>" in names
    while found := [each for each in statements if each not in needed and _defines(each, names, has_lambda)]:
        needed += found
        names |= {node.id for each in found for node in ast.walk(each) if isinstance(node, ast.Name)}
    return digest([ast.unparse(each) for each in statements if each in needed])


def _defines(node: ast.AST, names: set[str], has_lambda: bool) -> bool:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
            return name in names
        case (
            ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
        ):
            return name in names
        case ast.alias(name=name, asname=alias):
            return (alias or name.partition(".")[0]) in names
        case ast.Lambda():
            return has_lambda
    return any(_defines(child, names, has_lambda) for child in ast.iter_child_nodes(node))
