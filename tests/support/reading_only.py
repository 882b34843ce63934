"""Makes this process one in which only requirements-reading.txt, and what that requires, can be imported."""

import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def reading_requirements():
    lines = (ROOT / "requirements-reading.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def with_all_they_require(requirements):
    seen, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        requirement = waiting.pop()
        for extra in "", *requirement.extras:
            if (key := (canonicalize_name(requirement.name), extra)) not in seen:
                seen.add(key)
                needs = map(Requirement, metadata.requires(requirement.name) or [])
                waiting += [
                    need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in seen}


def hide_other_packages():
    installed = with_all_they_require(reading_requirements()) | {"stepgrid"}
    for module, distributions in metadata.packages_distributions().items():
        if not installed & set(map(canonicalize_name, distributions)):
            sys.modules.setdefault(module, None)  # Python's mark for a module that cannot be imported.
