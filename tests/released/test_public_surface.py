"""A program written against a release keeps working: its names, arguments and flags all stay."""

import json
from pathlib import Path

import pytest

from support import surface

HERE = Path(__file__).parent
RELEASES = "192190f", "265ee9c"


def each_released(what):
    """Each name of each release, with what it took then."""
    return [
        pytest.param(name, value, id=f"{release}-{name}")
        for release in RELEASES
        for name, value in json.loads((HERE / f"{what}-{release}.json").read_text()).items()
        if name != "stepgrid.measures.LoadedCheckpoint"  # Only a sweep makes one.
    ]


@pytest.fixture(scope="module")
def signatures():
    return surface.signatures()


@pytest.fixture(scope="module")
def flags():
    return surface.flags()


@pytest.mark.parametrize(("name", "then"), each_released("signatures"))
def test_a_released_signature_gains_only_optional_keywords(signatures, name, then):
    released, current = then or [], signatures[name] or []
    assert [parameter for parameter in current if parameter in released] == released
    for parameter in current:
        _, kind, default = parameter
        assert (
            parameter in released or kind == "VAR_KEYWORD" or (kind == "KEYWORD_ONLY" and default is not None)
        )


@pytest.mark.parametrize(("command", "then"), each_released("flags"))
def test_a_released_command_gains_only_optional_flags(flags, command, then):
    released, current = then, flags[command]
    for flag, takes in released.items():
        assert current[flag] | {"choices": None} == takes | {"choices": None}, flag
        assert set(takes["choices"] or ()) <= set(current[flag]["choices"] or ()), flag
    assert not [flag for flag in current.keys() - released.keys() if current[flag]["required"]]
