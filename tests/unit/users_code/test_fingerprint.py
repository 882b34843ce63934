"""The key of a user's function, which decides whether its stored results still stand."""

import functools
import importlib
import sys

import pytest

from stepgrid.users_code import Fingerprint

from support.keyed_script import FILES


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def of(old="", new=""):
        for name, text in FILES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new) if old else text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        fingerprint = Fingerprint()
        found = fingerprint.of(importlib.import_module("script").function)
        assert fingerprint.obstacles == []
        return found

    yield of
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((n, "99") for n in ("10", "20", "30", "40", "50", "70")),
        ("eel", "elk"),
        ('"z"', '"w"'),
        ("arange", "zeros"),
        ("ones(2)", "zeros(2)"),
        ('"q"', '"r"'),
        ("ab+", "ab*"),
        ("int = 1", "int = 2"),
        ("word in {", "word not in {"),
    ],
)
def test_the_key_follows_code_values_and_helpers(key, old, new):
    assert key(old, new) != key()


@pytest.mark.parametrize(("old", "new"), [("\n\n", "\n\n# a comment\n\n"), (", 5\n", ", 6\n"), ("60", "61")])
def test_the_key_ignores_what_is_not_read(key, old, new):
    assert key(old, new) == key()


def norm(checkpoint):
    return checkpoint.model.lm_head.weight.norm()


def test_the_key_follows_wrapped_callables():
    wrapped = [functools.update_wrapper(functools.partial(norm, n), norm) for n in (1, 2)]
    assert Fingerprint().of(wrapped[0]) != Fingerprint().of(wrapped[1])


def test_the_key_follows_a_module_that_is_handed_on_whole(key):
    whole = key("helper.f()", "vars(helper)")
    sys.modules["helper"].OFFSET += 1
    assert Fingerprint().of(sys.modules["script"].function) != whole
