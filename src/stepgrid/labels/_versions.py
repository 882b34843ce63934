"""The version of a transformed checkpoint, such as `v3+transform-KEY(v1,v2)` for an average of three."""

import re
from collections.abc import Sequence

_TRANSFORM = "+transform-"


def with_transform(version: str, key: str, of_parents: Sequence[str]) -> str:
    return f"{version}{_TRANSFORM}{key}" + (f"({','.join(of_parents)})" if of_parents else "")


def ingredients_of(version: str) -> list[str]:
    """The version of each intact checkpoint in it. The first is that of its own files."""
    return [part.partition(_TRANSFORM)[0].rstrip(")") for part in re.split("[(,]", version)]


def transforms_in(version: str) -> str:
    """All that follows the version of its own files. It is empty for an intact checkpoint."""
    return version.partition(_TRANSFORM)[2]


def transform_keys_in(version: str) -> frozenset[str]:
    return frozenset(re.findall(rf"{re.escape(_TRANSFORM)}(\w+)", version))
