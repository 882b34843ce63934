"""A program written against a release keeps working: its names, arguments and flags all stay."""

import json
from pathlib import Path

import pytest

from support import surface

HERE = Path(__file__).parent
SIGNATURES = json.loads((HERE / "signatures-192190f.json").read_text())
FLAGS = json.loads((HERE / "flags-192190f.json").read_text())


@pytest.fixture(scope="module")
def signatures():
    return surface.signatures()


@pytest.fixture(scope="module")
def flags():
    return surface.flags()


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_signature_gains_only_optional_keywords(signatures, name):
    released, current = SIGNATURES[name] or [], signatures[name] or []
    assert [parameter for parameter in current if parameter in released] == released
    for parameter in current:
        _, kind, default = parameter
        assert (
            parameter in released or kind == "VAR_KEYWORD" or (kind == "KEYWORD_ONLY" and default is not None)
        )


@pytest.mark.parametrize("command", FLAGS)
def test_a_released_command_gains_only_optional_flags(flags, command):
    released, current = FLAGS[command], flags[command]
    for flag, takes in released.items():
        assert current[flag] | {"choices": None} == takes | {"choices": None}, flag
        assert set(takes["choices"] or ()) <= set(current[flag]["choices"] or ()), flag
    assert not [flag for flag in current.keys() - released.keys() if current[flag]["required"]]
