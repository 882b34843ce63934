"""A single model or tokenizer that an argument names, fetched and checked as checkpoints are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepgrid._support import warn
from stepgrid.checkpoints import _layouts
from stepgrid.checkpoints._steps import step_in_name
from stepgrid.errors import InputError
from stepgrid.weights import Fetched, Fetcher, Location, has_tokenizer, has_weights, source_named

Name = str | os.PathLike[str]  # a folder, `repo` or `repo@revision`


@contextmanager
def fetch_named(name: Name, *, weights: bool = True) -> Iterator[Fetched]:
    source = source_named(name if isinstance(name, str) else Path(name))
    beside = base = None
    if isinstance(source, Path):
        names = [path.name for path in source.iterdir()]
        inner = [path for path in source.iterdir() if step_in_name(path) is not None]
        if inner and not has_weights(names) and (weights or not has_tokenizer(names)):
            last = max(inner, key=lambda path: step_in_name(path) or 0)
            raise InputError(f"{name} is a whole run. Name one of its checkpoints, such as {last}.")
        beside, base = _layouts.tokenizer_beside(source), _layouts.base_of(source)
    location = Location(source=source, tokenizer=beside, base=base)
    with Fetcher(location, weights).fetch() as fetched:
        for notice in fetched.notices:
            warn(notice)
        yield fetched
