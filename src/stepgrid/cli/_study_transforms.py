"""The transforms of a grid in a study file."""

import inspect
from contextlib import ExitStack
from functools import partial
from typing import Any

from stepgrid import transforms
from stepgrid._support import nearest, reason
from stepgrid.checkpoints import Chain, GivenTransform
from stepgrid.cli._yaml import Entry
from stepgrid.transforms import Transform
from stepgrid.users_code import CodeLoader, names_code


def chain_in(entry: Entry, label: Entry | None) -> Chain:
    """One transform, or a list that is applied in order."""
    loader = CodeLoader()
    given = [_transform_in(member, loader) for member in entry.members()]
    with entry.blamed():
        return Chain(given, label.text() if label else None)


def _transform_in(entry: Entry, loader: CodeLoader) -> GivenTransform:
    """`NAME`, or `NAME: {arguments}`. An argument may name code too, as `heads: mine.py:induction` does."""
    if isinstance(entry.node, str):
        name, of_name = entry.text(), None
    elif len(keys := entry.entries()) == 1:
        [(name, of_name)] = keys.items()
    else:
        raise entry.error(
            "Give a transform with its arguments, as in `Quantize: {bits: 4}`. List several with dashes."
        )
    arguments = (
        {key: each.value for key, each in of_name.entries().items()} if of_name and of_name.node else {}
    )
    named = {
        text: loader.absolute(text)
        for text in (name, *arguments.values())
        if isinstance(text, str) and names_code(text)
    }
    with ExitStack() as stack:
        for text in named.values():
            stack.enter_context(loader.surroundings(text))
        with entry.blamed():
            code = {text: loader.load(absolute) for text, absolute in named.items()}
        maker = code[name] if name in code else _built_in(name, entry)
        arguments = {
            key: code.get(value, value) if isinstance(value, str) else value
            for key, value in arguments.items()
        }
        return GivenTransform(_made(entry, maker, arguments), loader, list(named.values()))


def _built_in(name: str, entry: Entry) -> Any:
    offered = {each: getattr(transforms, each) for each in transforms.__all__}
    kinds = {
        each: kind for each, kind in offered.items() if issubclass(kind, Transform) and kind is not Transform
    }
    if name not in kinds:
        raise entry.error(
            f"There is no transform {name!r}. {nearest(name, list(kinds))} Name your own as FILE.py:NAME."
        )
    return kinds[name]


def _made(entry: Entry, maker: Any, arguments: dict[str, Any]) -> Any:
    """`maker` is a transform's class, a transform, or a function of a checkpoint."""
    if not callable(maker) and not arguments:
        return maker
    try:
        if isinstance(maker, type):
            with entry.blamed():
                return maker(**arguments)
        inspect.signature(maker).bind("a checkpoint", **arguments)
    except TypeError as error:
        raise entry.error(f"The transform cannot take these values. {reason(error)}") from None
    return partial(maker, **arguments) if arguments else maker
