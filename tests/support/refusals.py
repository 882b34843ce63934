"""Skips the tests whose real model the hub refuses, and reports them where nobody can miss it."""

import re
from collections import Counter

import pytest

_SKIPPED = re.compile(r"the hub refused (\S+): (.*)", re.DOTALL)


def skip(model, reason):
    pytest.skip(f"the hub refused {model}: {reason}")


def report(terminal):
    """Prints each refused model with its reason and its number of skipped tests, if there is any."""
    tests, reasons = Counter(), {}
    for skipped in terminal.stats.get("skipped", []):
        _path, _line, message = skipped.longrepr
        if found := _SKIPPED.search(message):
            model, reason = found.groups()
            tests[model] += 1
            reasons.setdefault(model, reason)
    if not tests:
        return
    terminal.section("REAL MODELS NOT TESTED", sep="!", red=True, bold=True)
    for model, count in sorted(tests.items()):
        terminal.line(f"{model}: {_tests(count)} skipped", red=True, bold=True)
        terminal.line(f"    {reasons[model]}")
    terminal.line(f"{_tests(tests.total())} skipped in all, because the hub refused a model.", red=True)


def _tests(count):
    return "1 test" if count == 1 else f"{count} tests"
